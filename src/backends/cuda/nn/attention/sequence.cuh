// Which queries and keys an item of the batch has, which keys its queries see, and where those lie.
// All of that is read from the caller's indices. A bad one is a fault, and stands for no keys.
#pragma once

#include "backends/cuda/nn/attention/attention.cuh"

// A row of an operand. In a paged cache the item is a page. A negative row stands for zeros.
struct row_place {
    int item, head, row;
};

DEVICE char *row_of(const device_matrix &m, row_place at) {
    return m.data + at.item * m.batch[1] + at.head * m.batch[0] + at.row * m.row;
}

struct key_range {
    int begin, end;

    DEVICE bool is_empty() const { return end <= begin; }
    DEVICE bool has(uint32_t key) const { return key - begin < static_cast<uint32_t>(end - begin); }
    // This one may also be asked of a range whose end is before its beginning.
    DEVICE bool covers(int first, int count) const {
        return first >= begin && end - first >= count;
    }
};

// Any index that does not fit in an int becomes a negative one.
DEVICE int index_at(const device_matrix &m, int64_t row, int column = 0) {
    const int *const at = reinterpret_cast<const int *>(m.data + row * m.row + column * m.column);
    const int low = at[0];
    int high = 0;
    if (m.type == MULACC_S64)
        high = at[1];
    return high ? -1 : low;
}

DEVICE sequence sequence_of(const attention_problem &p, int item) {
    sequence s = {item, 0, p.queries, 0, p.keys};
    if (!p.has_indices)
        return s;
    if (p.query_start.data) {
        s.first_query = index_at(p.query_start, item);
        s.end_query = index_at(p.query_start, item + 1);
    }
    if (p.key_start.data) {
        s.first_key = index_at(p.key_start, item);
        s.end_key = index_at(p.key_start, item + 1);
    }
    const int count = p.key_count.data ? index_at(p.key_count, item) : 0;
    if ((s.first_query | s.first_key | count) < 0 || s.end_query < s.first_query ||
        s.end_query > p.queries || s.end_key < s.first_key || s.end_key > p.keys ||
        count > s.end_key - s.first_key) {
        p.faults[BAD_INDEX] = 1;
        return {item, 0, p.query_start.data ? 0 : p.queries, 0, 0};
    }
    s.end_key = p.key_count.data ? s.first_key + count : s.end_key;
    return s;
}

// Returns the last item of a ragged batch whose `place`, which grows with the item, is not past
// `wanted`; or 0.
template <class Place>
DEVICE int find_item(const attention_problem &p, int64_t wanted, Place place) {
    int low = 0, high = static_cast<int>(p.batch);
    while (high - low > 1) {
        const int middle = low + (high - low) / 2;
        (place(middle, index_at(p.query_start, middle)) <= wanted ? low : high) = middle;
    }
    return low;
}

// Returns what `causal` and the window let a query see. The last query has the place of the last
// key, and one before the sequence stands for its first.
DEVICE key_range keys_seen(const attention_problem &p, const sequence &s, int query) {
    const int later = s.end_query - 1 - max(query, s.first_query);
    return {max(s.first_key, max(s.end_key - 1 - later, 0) - p.behind),
            max(s.first_key, s.end_key - max(later - p.ahead, 0))};
}

// Returns where a key and its value lie, or zeros if it is not `wanted`.
DEVICE row_place place_of_key(const attention_problem &p, int item, int key_head, uint32_t key,
                              key_range wanted) {
    row_place at = {item, key_head, wanted.has(key) ? static_cast<int>(key) : -1};
    if (p.page_table.data && at.row >= 0) {
        int entry = at.row;
        at.row = p.by_page_size.take(entry);
        at.item = index_at(p.page_table, item, entry);
        if (at.item < 0 || at.item >= p.pages) {
            at.row = -1;
            p.faults[BAD_INDEX] = 1;
        }
    }
    return at;
}

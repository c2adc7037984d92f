// What the kernels of top-k share.
#pragma once

#include "backends/cuda/nn/keys.cuh"
#include "backends/cuda/nn/sorting.cuh"
#include "backends/cuda/nn/team.cuh"

namespace top_k {

// A thread takes this many elements at a time.
constexpr int EACH = 16;

// The keys of a chunk and twice this k fit in 99 KB of shared memory.
constexpr int LARGEST_SMALL_K = 2048, MOST_THREADS = 512;
constexpr int MOST_SORTED = SORTED_EACH * MOST_THREADS;

struct problem {
    device_groups g;
    loops groups;
    key_format format;
    int k;
    bool takes_packs;

    // A launch covers `length` elements or keys of each group, and writes `written` keys for each.
    uint32_t length, part_length;
    divisor parts;
    const uint64_t *from; // null for X
    uint64_t *to;         // null for the results
    uint32_t written;

    int wanted; // A search for the floor ends once at most this many keys reach it.

    DEVICE void write(const offsets &origin, int place, uint64_t key) const {
        const int64_t *const stride = g.within.stride[0];
        write_value(g, origin.of[AT_OUT] + place * stride[AT_OUT], format.value_in(key));
        write_index(g, AT_INDEX, origin.of[AT_INDEX] + place * stride[AT_INDEX],
                    format.number_in(key));
    }
};

// One thread's share of the elements from `first` up to `end`, of which a team takes EACH each.
struct chunk {
    float x[EACH];
    uint32_t start, near, far, end;

    DEVICE chunk(const problem &p, const offsets &origin, uint32_t first, uint32_t up_to, int rank,
                 int threads)
        : far(4 * threads), end(up_to) {
        const int64_t stride = p.g.within.stride[0][AT_X];
        const bool in_packs = p.takes_packs && (end % 4 == 0 || end - first >= EACH / 4 * far);
        start = first + (in_packs ? 4 * rank : rank);
        near = in_packs ? 1 : threads;
        const char *const from = p.g.data[AT_X] + origin.of[AT_X] + start * stride;
        const int64_t apart = (in_packs ? far : near) * stride;
        const auto where = [=](int i) { return from + i * apart; };
        const int present =
            start < end
                ? static_cast<int>((end - start - 1) >> (__ffs(in_packs ? far : near) - 1)) + 1
                : 0;
        if (in_packs)
            load_packs<4>(x, p.g.type[AT_X], false, present, where);
        else
            load_packs<1>(x, p.g.type[AT_X], false, present, where);
    }

    DEVICE uint32_t number(int i) const { return start + i / 4 * far + i % 4 * near; }
    DEVICE bool has(int i) const { return number(i) < end; }
    DEVICE uint64_t key(const problem &p, int i) const {
        return has(i) ? p.format.key_of(x[i], number(i)) : 0;
    }
};

// A quarter more keys than k usually end the search for the floor a digit or two sooner.
inline int with_slack(int k) { return k + k / 4; }

mulacc_status run_large_k(session &s, problem p);

} // namespace top_k

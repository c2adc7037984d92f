// What the tiled and decoding kernels share: a block's rows and keys, and what precedes the
// softmax.
#pragma once

#include "backends/cuda/nn/attention/products.cuh"

// Some rows of one key head.
struct tiled_rows {
    sequence of;
    int key_head, first, count; // None may be left for a block of a ragged batch.

    // A stream, its part aside, is a key head of an item, or of all those whose blocks are listed.
    DEVICE static tiled_rows find(const tiled_plan &plan, int stream, int block) {
        const attention_problem &p = plan.p;
        const int key_head = plan.by_key_heads.take(stream);
        const row_block b = p.blocks ? p.blocks[block] : row_block{sequence_of(p, stream), block};
        const int rows = (b.of.end_query - b.of.first_query) * p.group,
                  first = b.index * plan.block_rows;
        const bool is_left_out = plan.block_rows == DECODING_ROWS && rows > DECODING_ROWS;
        return {b.of, key_head, first, is_left_out ? 0 : min(rows - first, plan.block_rows)};
    }

    // A row past the end stands for the last one.
    DEVICE row_place place_of(const tiled_plan &plan, int row) const {
        int query = first + min(row, count - 1);
        const int head = key_head * plan.p.group + plan.by_group.take(query);
        return {of.item, head, of.first_query + query};
    }
    DEVICE key_range seen_by(const tiled_plan &plan, int row) const {
        return keys_seen(plan.p, of, place_of(plan, row).row);
    }
};

// Which work a block has. It needs no index, so a block finds it while the kernel before it ends.
struct block_place {
    int stream, part, block;

    // Blocks start in the order of their numbers. The streams of one section share L2, and under a
    // causal mask their last rows, which take longest, go first.
    DEVICE static block_place of_tiled(const tiled_plan &plan) {
        const int each = plan.section * plan.row_blocks, within = blockIdx.x % each;
        const int before = blockIdx.x / each * plan.section,
                  streams = min(plan.section, plan.streams - before);
        return in_stream(plan, before + within % streams, plan.row_blocks - 1 - within / streams);
    }
    DEVICE static block_place of_decoding(const tiled_plan &plan) {
        return in_stream(plan, blockIdx.x, 0);
    }

    DEVICE static block_place in_stream(const tiled_plan &plan, int stream, int block) {
        const int part = plan.by_parts.take(stream);
        return {stream, part, block};
    }
};

// This is what one block computes. Its tiles are counted from the sequence's first key, so that a
// row's bits do not depend on which rows share its block, or else back from the last that it sees.
template <int KEYS> struct tiled_job : tiled_rows {
    int origin, begin, end; // the first key of tile 0, and the part's tiles
    int first_partial;
    key_range seen_by_any, seen_by_all;

    DEVICE static tiled_job find(const tiled_plan &plan, block_place place,
                                 bool counts_back = false) {
        tiled_job job = {tiled_rows::find(plan, place.stream, place.block)};
        if (job.count <= 0)
            return job;
        job.first_partial = place.stream * plan.rows + place.block * plan.block_rows;
        const key_range top = job.seen_by(plan, 0), bottom = job.seen_by(plan, job.count);
        job.seen_by_any = {top.begin, bottom.end};
        job.seen_by_all = {bottom.begin, top.end};
        job.origin =
            counts_back ? bottom.end - round_up(static_cast<uint32_t>(bottom.end - top.begin), KEYS)
                        : job.of.first_key;
        const int begin = static_cast<uint32_t>(top.begin - job.origin) / KEYS,
                  end = div_up(static_cast<uint32_t>(bottom.end) - job.origin, KEYS);
        int tiles = end - begin + plan.parts - 1;
        plan.by_parts.take(tiles);
        tiles = plan.part_keys ? plan.part_keys / KEYS : tiles;
        const int first = (plan.part_keys ? 0 : begin) + place.part * tiles;
        job.begin = max(begin, first);
        job.end = min(end, first + tiles);
        return job;
    }

    DEVICE int first_key(int tile) const {
        return static_cast<uint32_t>(origin) + static_cast<uint32_t>(tile) * KEYS;
    }
};

// Stages ROWS of a tile's keys or values, from its `row` on.
template <class T, int WIDTH, int ROWS, bool PLAIN, int KEYS>
DEVICE void stage_keys(const attention_problem &p, const tiled_job<KEYS> &job, char *tile_memory,
                       const staged_operand &x, int tile, int row) {
    using layout = padded<T, WIDTH>;
    const uint32_t to = shared_address(tile_memory) + row * layout::PITCH,
                   first = static_cast<uint32_t>(job.first_key(tile)) + row;
    if (PLAIN || (x.how == staging::COPIED && !p.page_table.data))
        copy_band<T, WIDTH, ROWS, layout>(to, x,
                                          {job.of.item, job.key_head, static_cast<int>(first)},
                                          job.seen_by_any.end - first);
    else
        stage_band<T, WIDTH, ROWS, layout>(to, x,
                                           place_of_key(p, job.of.item, job.key_head,
                                                        first + threadIdx.x % ROWS,
                                                        job.seen_by_any));
}

template <class T, int WIDTH>
DEVICE void stage_queries(const tiled_plan &plan, const tiled_rows &rows, char *tile_memory,
                          int row) {
    using layout = padded<T, WIDTH>;
    const uint32_t to = shared_address(tile_memory) + row * layout::PITCH;
    stage_band<T, WIDTH, BAND, layout, sizeof(T) == 4>(
        to, plan.p.q, rows.place_of(plan, row + threadIdx.x % BAND));
    commit_copies();
    if (sizeof(T) == 4 && plan.p.q.how == staging::CONVERTED) {
        await_copies<0>();
        widen_in_place<T, WIDTH, BAND, layout, 8>(to, plan.p.q);
    }
}

template <class Element, int COUNT>
DEVICE void add_mask_of_type(float (&scores)[COUNT], const attention_problem &p, const char *row,
                             int half, uint32_t first, key_range seen) {
    UNROLL
    for (int i = 0; i < COUNT / 2; i++) {
        const uint32_t key = first + threadIdx.x % 4 * 2 + i / 2 * 8 + i % 2;
        const float x =
            seen.has(key)
                ? value_of<float>(*reinterpret_cast<const Element *>(row + key * p.mask.column))
                : 0;
        const float mask = sizeof(Element) > 1 ? x : x != 0 ? 0 : -INFINITY;
        float &score = scores[i / 2 * 4 + 2 * half + i % 2];
        score = mask == -INFINITY ? mask : score + mask;
    }
}

// Adds the mask's `row` to one half's scaled scores. A hidden key's score may have been NaN.
template <int COUNT>
DEVICE void add_mask(float (&scores)[COUNT], const attention_problem &p, const char *row, int half,
                     int first, key_range seen) {
    if (p.mask.type == MULACC_U8)
        add_mask_of_type<uint8_t>(scores, p, row, half, first, seen);
    else if (p.mask.type == MULACC_F32)
        add_mask_of_type<float>(scores, p, row, half, first, seen);
    else if (p.mask.type == MULACC_BF16)
        add_mask_of_type<__nv_bfloat16>(scores, p, row, half, first, seen);
    else
        add_mask_of_type<__half>(scores, p, row, half, first, seen);
}

// Turns the scores of a quad's `row`, and of the row 8 on, into weights.
template <bool PLAIN, class T, int KEYS>
DEVICE void weigh_tile(const tiled_plan &plan, const tiled_job<KEYS> &job, int row, int tile,
                       float (&scores)[KEYS / 2], online_softmax<T> &softmax) {
    const attention_problem &p = plan.p;
    const bool scales_first = sizeof(T) == 4 || (!PLAIN && plan.scales_first);
    const int first = job.first_key(tile);
    if (!PLAIN && p.soft_cap)
        cap_scores(scores, p.inner_scale);
    if (scales_first) {
        UNROLL
        for (float &score : scores)
            score *= p.scale;
        UNROLL
        for (int half = 0; half < 2; half++)
            if (p.mask.data)
                add_mask(scores, p, row_of(p.mask, job.place_of(plan, row + 8 * half)), half, first,
                         job.seen_by_any);
    }
    if (!job.seen_by_all.covers(first, KEYS))
        hide_unseen(scores, first, job.seen_by(plan, row), job.seen_by(plan, row + 8));
    softmax.weigh(scores, p.scale, scales_first);
}

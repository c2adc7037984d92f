// Attention on Hopper. Each block stays on its SM for many tiles of queries. One thread feeds it by
// TMA, and two or three warp groups own 64 queries each. A group starts the scores of one tile of
// keys and the values of the one before, and computes its softmax while they run. The groups issue
// their products in rotation, so that the Tensor Cores work for one while the others' softmax runs.
//
// Tiles are counted back from the last query, and from the last key that it sees. So a ragged tile
// has negative coordinates, where the TMA supplies zeros, and no key beyond those in use is read.
//
// A GENERAL kernel also takes soft caps and any mask. Its whole feeding warp group can stage the
// keys and values that the TMA cannot: pages, codes, and sequences with unused keys between them.
#pragma once

#include "backends/cuda/nn/attention/hopper_masks.cuh"
#include "backends/cuda/nn/attention/maps.cuh"
#include "backends/cuda/nn/attention/staging.cuh"
#include "backends/cuda/nn/attention/wgmma.cuh"

// Without a causal mask all tiles take equally long. With one, a block takes a head's longest and
// shortest tiles together. If all the keys fit in L2, it is better to deal out every head's tiles
// from the longest down, back and forth across the blocks, which also evens out a last round.
enum class tile_order { BY_HEAD, IN_PAIRS, LONGEST_FIRST };

struct hopper_plan {
    operand_map q, k, v;
    attention_problem p;
    tile_order order;
    bool has_key_maps, has_band_maps;
    int tiles, jobs; // of queries in a head; and the tiles, or their pairs, in all heads
    divisor by_inner, by_heads, by_group;
};

// The feeding thread finds each job ahead of time, and posts it in shared memory with its queries.
// The groups read it from there as they need it, since they have no registers to spare.
struct alignas(16) hopper_job {
    key_range keys;        // that any of its queries sees. Even none take a tile.
    int head, first_query; // The query is before the sequence's first in a ragged tile.
    sequence of;
};
constexpr int NO_MORE_JOBS = -1; // as the head

template <int ROWS, class Work> DEVICE void for_each_job(const hopper_plan &plan, Work work) {
    const bool pairs = plan.order == tile_order::IN_PAIRS,
               sorted = plan.order == tile_order::LONGEST_FIRST;
    await_inputs();
    ROLLED
    for (int round = 0;; round++) {
        int outer = (round >> pairs) * gridDim.x +
                    (sorted && round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        if (outer >= plan.jobs)
            return;
        const int inner = plan.by_inner.take(outer);
        int tile = sorted ? outer : inner;
        if (pairs && round % 2) {
            tile = plan.tiles - 1 - tile;
            if (tile == inner)
                continue;
        }
        hopper_job job;
        int item = sorted ? inner : outer;
        job.head = plan.by_heads.take(item);
        if (plan.p.blocks) {
            job.of = plan.p.blocks[tile].of;
            tile = plan.p.blocks[tile].index;
            if (job.of.end_query == job.of.first_query)
                continue;
        } else {
            job.of = sequence_of(plan.p, item);
        }
        job.first_query = job.of.end_query - ROWS * tile - ROWS;
        job.keys = {keys_seen(plan.p, job.of, job.first_query).begin,
                    keys_seen(plan.p, job.of, job.first_query + ROWS - 1).end};
        if (plan.has_band_maps && !job.keys.is_empty())
            job.keys.end = round_up(job.keys.end, BAND);
        work(job);
    }
}

// An operand lies in slabs of 64 columns, whose rows the TMA swizzles. Queries have one buffer, and
// keys and values two each. Every buffer has a barrier for when it is full, and one for when empty.
template <int WIDTH, int GROUPS, int KEYS> struct buffers {
    static constexpr int ROWS = 64 * GROUPS, SLABS = div_up(WIDTH, 64),
                         THREADS = 128 * (GROUPS + 1);
    static constexpr int Q_BYTES = SLABS * ROWS * 128, KEY_BYTES = SLABS * KEYS * 128;
    static constexpr int BARRIERS = Q_BYTES + 4 * KEY_BYTES, COUNT = 5,
                         JOBS = BARRIERS + 16 * COUNT, BYTES = JOBS + 2 * sizeof(hopper_job);
    static constexpr int GENERAL_BYTES = BYTES + 4 * GROUPS * mask_buffer<KEYS>::BYTES;

    struct buffer {
        uint32_t data, full, parity;

        DEVICE void await_full() const { barrier_wait(full, parity); }
        DEVICE void await_empty() const { barrier_wait(full + 8, parity ^ 1); }
        DEVICE void release() const { arrive(full + 8); }
        DEVICE static void arrive(uint32_t barrier) {
            if (threadIdx.x % 32 == 0)
                asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
        }
        template <int LINES> DEVICE void fill(const operand_map &from, row_place at) const {
            await_empty();
            barrier_expect(full, SLABS * LINES * 128);
            UNROLL
            for (int i = 0; i < SLABS; i++)
                load_box(data + i * LINES * 128, from.map, from.box_at(at, i), full, false);
        }
    };

    char *memory;
    uint32_t base; // its address

    // Every group has finished the job before the last by the time that it releases the last's
    // queries.
    DEVICE hopper_job &job(uint32_t number) const {
        return reinterpret_cast<hopper_job *>(memory + JOBS)[number % 2];
    }
    DEVICE void post(const hopper_plan &plan, uint32_t number, const hopper_job &next) const {
        queries(number).await_empty();
        job(number) = next;
        queries(number).template fill<ROWS>(plan.q, {next.of.item, next.head, next.first_query});
    }
    DEVICE void post_end(uint32_t number) const {
        queries(number).await_empty();
        job(number).head = NO_MORE_JOBS;
        barrier_expect(queries(number).full, 0);
    }

    // `use` counts the tiles that have passed through this block.
    DEVICE buffer queries(uint32_t use) const { return {base, base + BARRIERS + 64, use % 2}; }
    DEVICE buffer keys(uint32_t use) const { return pair(use % 2, use); }
    DEVICE buffer values(uint32_t use) const { return pair(2 + use % 2, use); }
    DEVICE buffer pair(uint32_t index, uint32_t use) const {
        return {base + Q_BYTES + index * KEY_BYTES, base + BARRIERS + 16 * index, use / 2 % 2};
    }
};

template <int WIDTH, int GROUPS, int KEYS>
DEVICE void produce(const hopper_plan &plan, buffers<WIDTH, GROUPS, KEYS> memory) {
    uint32_t jobs = 0, use = 0;
    for_each_job<64 * GROUPS>(plan, [&](const hopper_job &job) {
        row_place at = {job.of.item, job.head, job.keys.end - KEYS};
        plan.by_group.take(at.head);
        memory.keys(use).template fill<KEYS>(plan.k, at);
        memory.post(plan, jobs++, job);
        ROLLED
        for (bool more = true; more; use++, at.row -= KEYS) {
            more = at.row > job.keys.begin;
            if (more)
                memory.keys(use + 1).template fill<KEYS>(plan.k, {at.item, at.head, at.row - KEYS});
            memory.values(use).template fill<KEYS>(plan.v, at);
        }
    });
    memory.post_end(jobs);
}

// Two warps stage the keys and two the values, in the layout that the TMA would give them. If the
// pages are whole bands, so are the tiles, and the TMA loads all but the end of the last page.
constexpr int STAGING_WARPS = 2;

template <class T, int WIDTH, int GROUPS, int KEYS>
DEVICE void produce_by_warps(const hopper_plan &plan, buffers<WIDTH, GROUPS, KEYS> memory,
                             int warp) {
    constexpr int SHARE = KEYS / STAGING_WARPS;
    const attention_problem &p = plan.p;
    const bool has_values = warp >= STAGING_WARPS;
    const int first = warp % STAGING_WARPS * SHARE;
    uint32_t jobs = 0, use = 0;
    for_each_job<64 * GROUPS>(plan, [&](const hopper_job &job) {
        int key_head = job.head;
        plan.by_group.take(key_head);
        ROLLED
        for (int key = job.keys.end - KEYS;; key -= KEYS, use++) {
            const auto to = memory.pair(2 * has_values + use % 2, use);
            const staged_operand &x = has_values ? p.v : p.k;
            const key_range wanted = {job.keys.begin, min(job.keys.end, job.of.end_key)};
            const int lane = threadIdx.x % 32;
            if (plan.has_band_maps && key + first + SHARE <= wanted.end) {
                const operand_map &from = has_values ? plan.v : plan.k;
                const int row = first + lane % (SHARE / BAND) * BAND, slab = lane / (SHARE / BAND);
                const row_place at = place_of_band(p, job.of.item, key_head, key + row, wanted);
                to.await_empty();
                if (lane == 0)
                    barrier_expect(to.full, SHARE * WIDTH * sizeof(T));
                if (slab < WIDTH / 64)
                    load_box(to.data + (slab * KEYS + row) * 128, from.map, from.box_at(at, slab),
                             to.full, false);
            } else {
                const auto place = [&](int row) {
                    return place_of_key(p, job.of.item, key_head, key + first + row + lane, wanted);
                };
                const row_place places[] = {place(0), place(SHARE - 32)};
                to.await_empty();
                ROLLED
                for (int row = 0; row < SHARE; row += 32)
                    stage_band<T, WIDTH, 32, swizzled<KEYS>>(to.data + (first + row) * 128, x,
                                                             row ? places[1] : places[0]);
                commit_copies();
                await_copies<0>();
                finish_band<T, WIDTH, SHARE, swizzled<KEYS>>(to.data + first * 128, x);
                publish_shared();
                __syncwarp();
                to.arrive(to.full);
            }
            __syncwarp();
            if (warp == 0 && key == job.keys.end - KEYS && elected())
                memory.post(plan, jobs, job);
            __syncwarp();
            if (key <= job.keys.begin)
                break;
        }
        use++;
        jobs++;
    });
    if (warp == 0 && elected())
        memory.post_end(jobs);
}

// A group waits at its own named barrier for the group before it.
DEVICE void await_rotation(int group) {
    asm volatile("bar.sync %0, 256;" ::"r"(group + 1) : "memory");
}
DEVICE void let_issue(int group) {
    asm volatile("bar.arrive %0, 256;" ::"r"(group + 1) : "memory");
}

// This NaN, in either type, stands first in a row of the output that must be redone.
constexpr uint16_t DOUBTED = 0xffff;

// Returns whether the warp has marked any row so.
template <class T, bool GENERAL, int WIDTH, int GROUPS, int KEYS>
DEVICE bool consume(const hopper_plan &plan, buffers<WIDTH, GROUPS, KEYS> memory, int warp) {
    constexpr int ROWS = 64 * GROUPS;
    const attention_problem &p = plan.p;
    const int group = warp / 4, next_group = group + 1 == GROUPS ? 0 : group + 1;
    uint32_t use = 0;
    bool has_doubts = false;
    if (next_group == 0)
        let_issue(0);
    await_inputs();
    ROLLED
    for (uint32_t jobs = 0;; jobs++) {
        const auto queries = memory.queries(jobs);
        const hopper_job &job = memory.job(jobs);
        queries.await_full();
        if (__shfl_sync(~0U, job.head, 0) == NO_MORE_JOBS)
            return has_doubts;
        const auto own_query = [&](int half) {
            return job.first_query + 16 * warp + static_cast<int>(threadIdx.x % 32 / 4) + 8 * half;
        };
        const auto mask = [&] {
            const auto row = [&](int half) {
                return row_of(p.mask,
                              {job.of.item, job.head, max(own_query(half), job.of.first_query)});
            };
            return mask_buffer<KEYS>{memory.memory + memory.BYTES + warp * mask_buffer<KEYS>::BYTES,
                                     {row(0), row(1)}};
        };
        // These count a tile's first key from the first that the job needs.
        const int group_query = job.first_query + 64 * group;
        const auto uniform = [&](int key) { return __shfl_sync(~0U, key - job.keys.begin, 0); };
        const key_range seen_by_all = {uniform(keys_seen(p, job.of, group_query + 63).begin),
                                       uniform(keys_seen(p, job.of, group_query).end)};
        int left = uniform(job.keys.end) - KEYS;

        float scores[KEYS / 2], results[WIDTH / 2] = {};
        uint32_t weights[KEYS / 4];
        online_softmax<T> softmax;
        if (GENERAL && p.mask.data)
            mask().fetch(p, job.keys.begin + left);

        const auto start_scores = [&] {
            const uint64_t q = descriptor(queries.data + group * SLAB),
                           k = descriptor(memory.keys(use).data);
            wgmma_fence();
            UNROLL
            for (int i = 0; i < WIDTH / 16; i++)
                multiply_keys<T>(scores, q + i / 4 * ROWS * 8 + i % 4 * 2,
                                 k + i / 4 * KEYS * 8 + i % 4 * 2, i);
            wgmma_commit();
        };
        const auto weigh = [&] {
            pin(scores);
            memory.keys(use++).release();
            if (left <= 0)
                queries.release();
            bool scaled = false;
            if (GENERAL && p.soft_cap)
                cap_scores(scores, p.inner_scale);
            if (GENERAL && p.mask.data)
                scaled = mask().apply(p, job.keys.begin + left, scores, left > 0);
            else if (p.mask.data)
                hide_masked(scores, row_of(p.mask, {job.of.item, job.head, 0}), p.mask.column,
                            job.keys.begin + left);
            if (!seen_by_all.covers(left, KEYS))
                hide_unseen(scores, job.keys.begin + left, keys_seen(p, job.of, own_query(0)),
                            keys_seen(p, job.of, own_query(1)));
            softmax.weigh(scores, p.scale, scaled);
        };
        const auto start_values = [&](auto values) {
            // The next slab of the values is KEYS rows on, where `descriptor` assumes 64.
            const uint64_t v = descriptor(values.data) + ((KEYS - 64) * 8 << 16);
            softmax.rescale(results);
            pin(results);
            pin(weights);
            values.await_full();
            wgmma_fence();
            UNROLL
            for (int i = 0; i < KEYS / 16; i++)
                multiply_values<T>(results, weights + 4 * i, v + i * 16 * 8);
            wgmma_commit();
        };
        const auto finish_values = [&](auto values) {
            wgmma_wait<0>();
            pin(results);
            pin(weights);
            values.release();
        };

        memory.keys(use).await_full();
        start_scores();
        wgmma_wait<0>();
        weigh();
        pack_weights<T>(scores, weights);
        ROLLED
        while (left > 0) {
            left -= KEYS;
            const auto values = memory.values(use - 1);
            memory.keys(use).await_full();
            await_rotation(group);
            start_scores();
            start_values(values);
            let_issue(next_group);
            wgmma_wait<1>();
            weigh();
            pin(scores);
            finish_values(values);
            pack_weights<T>(scores, weights);
        }
        start_values(memory.values(use - 1));
        finish_values(memory.values(use - 1));

        UNROLL
        for (int half = 0; half < 2; half++) {
            const row_place at = {job.of.item, job.head, own_query(half)};
            const bool doubts = store_row<T>(p, results, half, softmax.row_total(half), at,
                                             !keys_seen(p, job.of, at.row).is_empty(),
                                             at.row >= job.of.first_query);
            __syncwarp();
            if (doubts)
                *reinterpret_cast<uint16_t *>(row_of(p.out, at)) = DOUBTED;
            has_doubts |= __any_sync(~0U, doubts);
        }
    }
}

// Goes through the block's jobs again, for the rows of this warp that it has marked. Redoing them
// at once would put a call in the main loop, which then loses its uniform registers and spills.
template <int ROWS> DEVICE void redo_marked(const hopper_plan &plan, int warp) {
    __syncwarp();
    for_each_job<ROWS>(plan, [&](const hopper_job &job) {
        ROLLED
        for (int half = 0; half < 2; half++) {
            const row_place at = {job.of.item, job.head,
                                  job.first_query + 16 * warp + 8 * half +
                                      static_cast<int>(threadIdx.x % 32 / 4)};
            const bool doubts =
                at.row >= job.of.first_query &&
                *reinterpret_cast<const uint16_t *>(row_of(plan.p.out, at)) == DOUBTED;
            redo_doubtful(plan.p, doubts, job.of, at.head, at.row);
        }
    });
}

template <class T, int WIDTH, int GROUPS, int KEYS, bool GENERAL>
__global__ __launch_bounds__(128 * (GROUPS + 1),
                             1) void hopper_attention(const __grid_constant__ hopper_plan plan) {
    using layout = buffers<WIDTH, GROUPS, KEYS>;
    extern __shared__ __align__(1024) char shared[];
    const layout memory = {shared, shared_address(shared)};
    const int warp = warp_number();
    const bool by_warps = GENERAL && !plan.has_key_maps;
    if (warp == 0 && elected()) {
        UNROLL
        for (int i = 0; i < layout::COUNT; i++) {
            barrier_init(memory.base + layout::BARRIERS + 16 * i,
                         by_warps && i < 4 ? STAGING_WARPS : 1);
            barrier_init(memory.base + layout::BARRIERS + 16 * i + 8, 4 * GROUPS);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    } else if (warp == 1 && elected()) {
        prefetch_map(plan.q.map);
        if (!by_warps) {
            prefetch_map(plan.k.map);
            prefetch_map(plan.v.map);
        }
    }
    __syncthreads();
    // The groups share the SM's 512 registers for each thread of a group.
    constexpr int FEEDING = GENERAL       ? 56
                            : GROUPS == 2 ? 24
                                          : 32,
                  COMPUTING = GENERAL       ? 224
                              : GROUPS == 2 ? 240
                                            : 160;
    if (warp >= 4 * GROUPS) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDING));
        if constexpr (GENERAL)
            if (by_warps)
                return produce_by_warps<T>(plan, memory, warp % 4);
        if (warp % 4 == 0 && elected())
            produce(plan, memory);
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COMPUTING));
        if (consume<T, GENERAL>(plan, memory, warp))
            redo_marked<layout::ROWS>(plan, warp);
    }
}

template <int WIDTH, int GROUPS, int KEYS, bool GENERAL = false>
constexpr hopper_shape shape_of(const char *name) {
    using layout = buffers<WIDTH, GROUPS, KEYS>;
    constexpr int BYTES = GENERAL ? layout::GENERAL_BYTES : layout::BYTES;
    static_assert(BYTES <= 227 * 1024);
    return {WIDTH,
            layout::ROWS,
            KEYS,
            layout::THREADS,
            BYTES,
            name,
            {hopper_attention<__nv_bfloat16, WIDTH, GROUPS, KEYS, GENERAL>,
             hopper_attention<__half, WIDTH, GROUPS, KEYS, GENERAL>}};
}

// general_hopper.cu: returns the narrowest GENERAL shape that has this width.
const hopper_shape &general_hopper_shape(int width);

// Attention for any GPU, within 99 KB of shared memory. A block owns some rows and streams a part
// of their keys, and the scores never leave its registers. The values of a tile arrive while its
// keys are multiplied, and the next keys while its values are.
#pragma once

#include "backends/cuda/nn/attention/partial.cuh"

// Each of WARPS warps has TILES times 16 rows. Two tiles leave registers only for a plain problem.
template <class T, int WIDTH, int WARPS, int TILES, int KEYS, bool PLAIN>
__global__
__launch_bounds__(32 * WARPS,
                  sizeof(T) == 2 && TILES == 1 && WIDTH <= 96
                      ? 3
                      : 2) void tiled_attention(const __grid_constant__ tiled_plan plan) {
    using element = typename products<T>::element;
    constexpr int ROWS = 16 * TILES * WARPS, ROW = padded<element, WIDTH>::PITCH;
    static_assert(KEYS == BAND * WARPS, "each warp stages one band");
    extern __shared__ __align__(16) char tiles[];
    char *const q = tiles, *const k = q + ROWS * ROW, *const v = k + KEYS * ROW;
    const attention_problem &p = plan.p;
    const int warp = warp_number(), own_row = warp * 16 * TILES + threadIdx.x % 32 / 4;
    const block_place place = block_place::of_tiled(plan);
    await_inputs();

    const auto job = tiled_job<KEYS>::find(plan, place);
    if (job.count <= 0)
        return;
    const auto stage = [&](char *to, const staged_operand &x, int tile) {
        if (tile < job.end)
            stage_keys<element, WIDTH, BAND, PLAIN>(p, job, to, x, tile, BAND * warp);
    };
    const auto await_tile = [&](char *tile, const staged_operand &x) {
        commit_copies();
        await_copies<0>();
        if (!PLAIN)
            finish_band<element, WIDTH, BAND>(shared_address(tile) + BAND * warp * ROW, x);
        __syncthreads();
    };
    stage(k, p.k, job.begin);
    UNROLL
    for (int i = 0; i < TILES; i++)
        if (job.begin < job.end)
            stage_queries<element, WIDTH>(plan, job, q, BAND * (TILES * warp + i));

    online_softmax<element> softmax[TILES];
    float results[TILES][WIDTH / 2] = {};
    ROLLED
    for (int tile = job.begin; tile < job.end; tile++) {
        await_tile(k, p.k);
        stage(v, p.v, tile);
        float scores[TILES][KEYS / 2] = {};
        products<T>::template add_scores<WIDTH>(scores, q + warp * 16 * TILES * ROW, k);
        await_tile(v, p.v);
        stage(k, p.k, tile + 1);
        UNROLL
        for (int i = 0; i < TILES; i++)
            weigh_tile<PLAIN>(plan, job, own_row + 16 * i, tile, scores[i], softmax[i]);
        products<T>::add_values(results, softmax, scores, v);
    }

    uint32_t doubts = 0;
    UNROLL
    for (int i = 0; i < 2 * TILES; i++) {
        const int row = own_row + 8 * i;
        const float total = softmax[i / 2].row_total(i % 2);
        if (plan.parts == 1)
            doubts |= store_row<element>(p, results[i / 2], i % 2, total, job.place_of(plan, row),
                                         !job.seen_by(plan, row).is_empty(), row < job.count)
                      << i;
        else if (row < job.count)
            store_partial(partial_of(plan, job.first_partial + row, place.part), results[i / 2],
                          i % 2, softmax[i / 2].shift[i % 2], total);
    }
    ROLLED
    for (int row = own_row; __any_sync(~0U, doubts); row += 8, doubts /= 2) {
        const row_place at = job.place_of(plan, row);
        redo_doubtful(p, doubts % 2, job.of, at.head, at.row);
    }
}

// Attention for up to 16 rows of a key head, on any GPU. It is bound by reading the keys, so a
// block's warps take their tiles in turn, each through buffers of its own and with no barrier.
// Their results meet in shared memory.
#pragma once

#include "backends/cuda/nn/attention/codes.cuh"
#include "backends/cuda/nn/attention/partial.cuh"

// The bytes of each of a warp's two buffers, which end up holding its partial results.
template <class T, int WIDTH, int KEYS, bool CODES>
constexpr int DECODING_TILE = std::max<int>(CODES ? code_tile<T, WIDTH, KEYS>::BYTES
                                                  : KEYS *padded<T, WIDTH>::PITCH,
                                            DECODING_ROWS *partial_floats(WIDTH) * sizeof(float) /
                                                2);

template <class T, int WIDTH, int WARPS, int KEYS, bool CODES>
__global__
__launch_bounds__(32 * WARPS, sizeof(T) == 2 && WIDTH <= 128 ? 3 : 2) void decode_attention(
    const __grid_constant__ tiled_plan plan) {
    using element = typename products<T>::element;
    using codes = code_tile<element, WIDTH, KEYS>;
    constexpr int TILE = DECODING_TILE<element, WIDTH, KEYS, CODES>;
    extern __shared__ __align__(16) char tiles[];
    const attention_problem &p = plan.p;
    const int warp = warp_number();
    char *const q = tiles + 2 * WARPS * TILE, *const k = tiles + 2 * warp * TILE,
                *const v = k + TILE;
    const block_place place = block_place::of_decoding(plan);
    await_inputs();

    const auto job = tiled_job<KEYS>::find(plan, place);
    if (job.count <= 0)
        return;
    if (warp == WARPS - 1)
        stage_queries<element, WIDTH>(plan, job, q, 0);
    const auto refill = [&](char *to, const staged_operand &x, int tile) {
        __syncwarp();
        if (tile < job.end && CODES)
            codes::stage(to, x,
                         place_of_key(p, job.of.item, job.key_head,
                                      job.first_key(tile) + threadIdx.x % KEYS, job.seen_by_any));
        else if (tile < job.end)
            stage_keys<element, WIDTH, KEYS, false>(p, job, to, x, tile, 0);
        commit_copies();
    };
    const auto await_tile = [](char *tile, const staged_operand &x) {
        await_copies<1>();
        if (!CODES)
            finish_band<element, WIDTH, KEYS>(shared_address(tile), x);
        __syncwarp();
    };

    online_softmax<element> softmax[1];
    float results[1][WIDTH / 2] = {};
    // The first round only fills the buffers.
    ROLLED
    for (int tile = job.begin + warp - WARPS; tile < max(job.end, job.begin); tile += WARPS) {
        const bool has_tile = tile >= job.begin;
        float scores[1][KEYS / 2] = {};
        if (has_tile) {
            await_tile(k, p.k);
            if constexpr (CODES)
                codes::add_scores(scores[0], q, k);
            else
                products<T>::template add_scores<WIDTH>(scores, q, k);
        }
        refill(k, p.k, tile + WARPS);
        if (has_tile) {
            weigh_tile<false>(plan, job, threadIdx.x % 32 / 4, tile, scores[0], softmax[0]);
            await_tile(v, p.v);
            if constexpr (CODES)
                codes::add_values(results[0], softmax[0], scores[0], v);
            else
                products<T>::add_values(results, softmax, scores, v);
        }
        refill(v, p.v, tile + WARPS);
        if (!has_tile) {
            await_copies<2>();
            __syncthreads();
        }
    }
    join_warps<WARPS, 2 * TILE, CODES>(
        plan, job.count, results[0], softmax[0], tiles, warp, [&](int row, const auto &sum) {
            if (plan.parts == 1)
                sum.template finish<element>(plan, job, row);
            else
                sum.store(partial_of(plan, job.first_partial + row, place.part));
        });
}

// Attention in f32, with a block for each query. Its warps take turns at 32 keys, and each keeps
// its greatest score and total so far. So a row's bits do not depend on the other rows.
#include "cuda/epilogue.cuh"
#include "nn/device.h"

namespace {

constexpr int WARPS = 8, AT_ONCE = 16;

DEVICE float across_warp(float x, bool greatest) {
    for (int apart = 16; apart; apart /= 2) {
        const float other = __shfl_xor_sync(~0U, x, apart);
        x = greatest ? fmaxf(x, other) : x + other;
    }
    return x;
}

// The sum of `count` elements, `step` apart, each times its weight.
DEVICE float weighed(const device_matrix &m, int64_t offset, int64_t step, int count,
                     const float *weights) {
    float sum = 0;
    for (int first = 0; first < count; first += AT_ONCE) {
        float v[AT_ONCE];
        load(m.data, m.type, offset + first * step, step, count - first, v);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            sum = first + i < count ? fmaf(v[i], weights[first + i], sum) : sum;
    }
    return sum;
}

DEVICE int keys_seen(const device_attention &p, const place &at, int *faults) {
    int64_t keys = p.key_count.data ? load_index(p.key_count.data + at.batch[1] * p.key_count.row,
                                                 p.key_count.type)
                                    : p.keys;
    if (keys < 0 || keys > p.keys) {
        faults[BAD_INDEX] = 1;
        keys = 0;
    }
    return static_cast<int>(p.causal ? max(keys - (p.queries - 1 - at.row), int64_t{0}) : keys);
}

__global__
__launch_bounds__(32 * WARPS) void attention_kernel(const __grid_constant__ device_attention p,
                                                    int *faults) {
    extern __shared__ float query[];
    __shared__ float weights[WARPS][32], greatests[WARPS], totals[WARPS];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int width = static_cast<int>(p.width), values = static_cast<int>(p.value_width);
    float *sums = query + width, *own = sums + warp * values;
    await_inputs();
    for (int64_t row = blockIdx.x; row < p.batch * p.heads * p.queries; row += gridDim.x) {
        const place at = {row % p.queries,
                          0,
                          {static_cast<int>(row / p.queries % p.heads),
                           static_cast<int>(row / p.queries / p.heads)}};
        const place head = {0, 0, {at.batch[0] / static_cast<int>(p.group), at.batch[1]}};
        const int keys = keys_seen(p, at, faults);
        __syncthreads();
        for (int i = threadIdx.x; i < width; i += 32 * WARPS)
            query[i] = load_one<float>(p.q.data, p.q.type, offset_of(p.q, at) + i * p.q.column);
        for (int i = lane; i < values; i += 32)
            own[i] = 0;
        __syncthreads();
        float greatest = -FLT_MAX, total = 0;
        for (int64_t first = 32 * warp; first < keys; first += 32 * WARPS) {
            const int64_t key = first + lane;
            float score = -INFINITY;
            if (key < keys) {
                float mask = p.mask.data
                                 ? load_one<float>(p.mask.data, p.mask.type,
                                                   offset_of(p.mask, at) + key * p.mask.column)
                                 : 0;
                mask = p.mask.type != MULACC_U8 ? mask : mask != 0 ? 0 : -INFINITY;
                if (mask != -INFINITY)
                    score = fmaf(weighed(p.k, offset_of(p.k, head) + key * p.k.row, p.k.column,
                                         width, query),
                                 p.scale, mask);
            }
            const float before = greatest;
            greatest = fmaxf(before, across_warp(score, true));
            const float kept = expf(before - greatest), weight = expf(score - greatest);
            total = fmaf(total, kept, across_warp(weight, false));
            __syncwarp();
            weights[warp][lane] = weight;
            __syncwarp();
            const int count = static_cast<int>(min(keys - first, int64_t{32}));
            for (int i = lane; i < values; i += 32)
                own[i] = fmaf(own[i], kept,
                              weighed(p.v, offset_of(p.v, head) + first * p.v.row + i * p.v.column,
                                      p.v.row, count, weights[warp]));
        }
        if (!lane) {
            greatests[warp] = greatest;
            totals[warp] = total;
        }
        __syncthreads();
        greatest = across_warp(greatests[lane % WARPS], true);
        for (int i = threadIdx.x; i < values; i += 32 * WARPS) {
            float y[] = {0}, all = 0;
            for (int other = 0; other < WARPS; other++) {
                const float kept = expf(greatests[other] - greatest);
                y[0] = fmaf(sums[other * values + i], kept, y[0]);
                all = fmaf(totals[other], kept, all);
            }
            y[0] = all == 0 ? 0 : y[0] / all;
            store(p.out.data + offset_of(p.out, at) + i * p.out.column, p.out.type, 0, 1, y);
        }
    }
}

} // namespace

mulacc_status run_attention(const device_call *call, const device_attention *p) {
    session s(call);
    TRY(s.begin());
    if (std::max(p->batch, p->heads) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on a GPU, the batch and the heads must be fewer than 2^31");
    const int bytes = static_cast<int>(sizeof(float) * (p->width + WARPS * p->value_width));
    return launch(s, attention_kernel, {p->batch * p->heads * p->queries, 32 * WARPS, bytes}, *p,
                  s.on->faults);
}

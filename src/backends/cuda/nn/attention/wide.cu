// Computes attention of any width in f32, with a block for each query. Its warps take 32 keys at a
// time, and each keeps its greatest score and total so far. So a row's bits do not depend on the
// other rows.
#include "backends/cuda/epilogue/epilogue.cuh"
#include "backends/cuda/nn/attention/row.cuh"

namespace {

constexpr int WARPS = 8, THREADS = 32 * WARPS, AT_ONCE = 16;

// The warps' accumulators are added to the block's after this many keys, so that no chain of
// roundings is long.
constexpr int SEGMENT = 64 * THREADS;

DEVICE float across_warp(float x, bool greatest) {
    for (int apart = 16; apart; apart /= 2) {
        const float other = __shfl_xor_sync(~0U, x, apart);
        x = greatest ? fmaxf(x, other) : x + other;
    }
    return x;
}

// Returns the sum of `count` elements, `step` apart, each times its weight.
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

// One query, and the block's shared memory for it.
struct row {
    const device_attention &p;
    place at, head;
    int keys, width, values;
    float *joined, *acc, *query; // `acc` has `values` for each warp

    DEVICE void write(int i, float value) const {
        const float y[] = {value};
        store(p.out.data + offset_of(p.out, at) + i * p.out.column, p.out.type, 0, 1, y);
    }
};

// The greatest score so far, and the sum of exp(score - greatest).
struct running {
    float greatest = -FLT_MAX, total = 0;
};

// Does a warp's share of the segment of keys from `begin` on.
DEVICE running attend(const row &r, int64_t begin) {
    __shared__ float weights[WARPS][32];
    const device_attention &p = r.p;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int end = static_cast<int>(min(begin + SEGMENT, int64_t{r.keys}));
    float *own = r.acc + warp * r.values;
    for (int i = lane; i < r.values; i += 32)
        own[i] = 0;
    running so_far;
    for (int64_t first = begin + 32 * warp; first < end; first += THREADS) {
        const int64_t key = first + lane;
        float score = key >= end ? -INFINITY
                      : p.mask.data
                          ? load_mask(p.mask.data + offset_of(p.mask, r.at) + key * p.mask.column,
                                      p.mask.type)
                          : 0;
        if (score != -INFINITY)
            score = fmaf(
                weighed(p.k, offset_of(p.k, r.head) + key * p.k.row, p.k.column, r.width, r.query),
                p.scale, score);
        const float greatest = fmaxf(so_far.greatest, across_warp(score, true));
        const float kept = expf(so_far.greatest - greatest), weight = expf(score - greatest);
        so_far = {greatest, fmaf(so_far.total, kept, across_warp(weight, false))};
        __syncwarp();
        weights[warp][lane] = weight;
        __syncwarp();
        const int count = static_cast<int>(min(end - first, int64_t{32}));
        for (int i = lane; i < r.values; i += 32)
            own[i] = fmaf(own[i], kept,
                          weighed(p.v, offset_of(p.v, r.head) + first * p.v.row + i * p.v.column,
                                  p.v.row, count, weights[warp]));
    }
    return so_far;
}

// Adds each warp's accumulators to `joined`, which with `before` covers the earlier segments. Only
// a thread that has an element of `joined` gets the total.
DEVICE running join_warps(const row &r, running own, running before) {
    __shared__ float greatests[WARPS], totals[WARPS];
    if (threadIdx.x % 32 == 0) {
        greatests[threadIdx.x / 32] = own.greatest;
        totals[threadIdx.x / 32] = own.total;
    }
    __syncthreads();
    running now = {fmaxf(before.greatest, across_warp(greatests[threadIdx.x % WARPS], true))};
    for (int i = threadIdx.x; i < r.values; i += THREADS) {
        float sum = 0, total = 0;
        for (int warp = 0; warp < WARPS; warp++) {
            const float kept = expf(greatests[warp] - now.greatest);
            sum = fmaf(r.acc[warp * r.values + i], kept, sum);
            total = fmaf(totals[warp], kept, total);
        }
        const float kept = expf(before.greatest - now.greatest);
        r.joined[i] = fmaf(r.joined[i], kept, sum);
        now.total = fmaf(before.total, kept, total);
    }
    return now;
}

__global__
__launch_bounds__(THREADS) void attention_kernel(const __grid_constant__ device_attention p,
                                                 int *faults) {
    extern __shared__ double memory[];
    const int width = static_cast<int>(p.width), values = static_cast<int>(p.value_width);
    float *joined = reinterpret_cast<float *>(memory), *acc = joined + values;
    await_inputs();
    for (int64_t number = blockIdx.x; number < p.batch * p.heads * p.queries; number += gridDim.x) {
        const place at = {number % p.queries,
                          0,
                          {static_cast<int>(number / p.queries % p.heads),
                           static_cast<int>(number / p.queries / p.heads)}};
        const place head = {0, 0, {at.batch[0] / static_cast<int>(p.group), at.batch[1]}};
        const row r = {p,
                       at,
                       head,
                       keys_seen(p, keys_in_use(p, at.batch[1], faults), static_cast<int>(at.row)),
                       width,
                       values,
                       joined,
                       acc,
                       acc + WARPS * values};
        __syncthreads();
        for (int i = threadIdx.x; i < width; i += THREADS)
            r.query[i] = load_one<float>(p.q.data, p.q.type, offset_of(p.q, at) + i * p.q.column);
        for (int i = threadIdx.x; i < values; i += THREADS)
            joined[i] = 0;
        running all;
        for (int64_t begin = 0; begin < r.keys; begin += SEGMENT) {
            __syncthreads();
            all = join_warps(r, attend(r, begin), all);
        }
        // Scores that all overflow to -infinity leave a total of 0, as hidden keys do.
        bool doubtful = false;
        for (int i = threadIdx.x; i < values; i += THREADS) {
            const float y = joined[i] / all.total;
            doubtful |= !isfinite(y);
            r.write(i, y);
        }
        if (__syncthreads_or(doubtful) && threadIdx.x < 32)
            attend_in_f64(p, {at.batch[1], at.batch[0], static_cast<int>(at.row)}, r.keys);
    }
}

} // namespace

mulacc_status run_wide_attention(const session &s, const device_attention &p) {
    if (std::max(p.batch, p.heads) > INT32_MAX)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the cuda back end, the batch and the heads must be fewer than 2^31");
    const int bytes = static_cast<int>(sizeof(float) * (p.width + (WARPS + 1) * p.value_width));
    return launch(s, attention_kernel, {p.batch * p.heads * p.queries, THREADS, bytes}, p,
                  s.on->faults);
}

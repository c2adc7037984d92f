// Computes attention of any width in f32, with a block for each query. Its warps take 32 keys at a
// time, and each keeps its greatest score and total so far. So a row's bits do not depend on the
// other rows.
#include "backends/cuda/nn/attention/softmax.cuh"

namespace {

constexpr int WARPS = 8, THREADS = 32 * WARPS;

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

// One query, and the block's shared memory for it.
struct row {
    const attention_problem &p;
    row_place at;
    key_range keys;
    int values;                  // the width of a value, padded to a multiple of 8
    float *joined, *acc, *query; // `acc` has `values` for each warp
};

DEVICE float dot_with_key(const row &r, row_place key) {
    float sum = 0;
    for (int column = 0; column < r.p.k.width; column += 8) {
        float k[8];
        load_eight(r.p.k, key, column, k);
        UNROLL
        for (int i = 0; i < 8; i++)
            sum = fmaf(k[i], r.query[column + i], sum);
    }
    return sum;
}

// The greatest score so far, and the sum of exp(score - greatest).
struct running {
    float greatest = -FLT_MAX, total = 0;
};

// Does a warp's share of the segment of keys from `begin` on.
DEVICE running attend(const row &r, int64_t begin) {
    const attention_problem &p = r.p;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, key_head = r.at.head / p.group;
    const int end = static_cast<int>(min(begin + SEGMENT, int64_t{r.keys.end}));
    float *own = r.acc + warp * r.values;
    for (int i = lane; i < r.values; i += 32)
        own[i] = 0;
    __syncwarp();
    running so_far;
    for (int64_t first = begin + 32 * warp; first < end; first += THREADS) {
        const int64_t key = first + lane;
        const float mask = key < end ? load_mask(p, r.at, key) : -INFINITY;
        const row_place place = place_of_key(p, r.at.item, key_head, static_cast<uint32_t>(key),
                                             mask == -INFINITY ? key_range{} : r.keys);
        float dot[] = {dot_with_key(r, place)};
        if (p.soft_cap)
            cap_scores(dot, p.inner_scale);
        const float score = mask == -INFINITY ? mask : fmaf(dot[0], p.scale, mask);
        const float greatest = fmaxf(so_far.greatest, across_warp(score, true));
        const float kept = expf(so_far.greatest - greatest), weight = expf(score - greatest);
        so_far = {greatest, fmaf(so_far.total, kept, across_warp(weight, false))};
        for (int column = 8 * lane; column - 8 * lane < r.values; column += 8 * 32) {
            float sums[8] = {};
            for (int j = 0; j < min(end - first, int64_t{32}); j++) {
                float v[8];
                load_eight(
                    p.v,
                    {__shfl_sync(~0U, place.item, j), key_head, __shfl_sync(~0U, place.row, j)},
                    column, v);
                const float next = __shfl_sync(~0U, weight, j);
                UNROLL
                for (int i = 0; i < 8; i++)
                    sums[i] = fmaf(v[i], next, sums[i]);
            }
            UNROLL
            for (int i = 0; i < 8; i++)
                if (column < r.values)
                    own[column + i] = fmaf(own[column + i], kept, sums[i]);
        }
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
__launch_bounds__(THREADS) void attention_kernel(const __grid_constant__ attention_problem p,
                                                 int64_t rows) {
    extern __shared__ double memory[];
    const int values = round_up(p.v.width, 8);
    float *joined = reinterpret_cast<float *>(memory), *acc = joined + values;
    await_inputs();
    for (int64_t number = blockIdx.x; number < rows; number += gridDim.x) {
        const int query = static_cast<int>(number % p.queries);
        const sequence s = sequence_of(
            p, p.query_start.data ? find_item(p, query, [](int, int first) { return first; })
                                  : static_cast<int>(number / p.queries / p.heads));
        if (query < s.first_query || query >= s.end_query)
            continue;
        const row r = {p,
                       {s.item, static_cast<int>(number / p.queries % p.heads), query},
                       keys_seen(p, s, query),
                       values,
                       joined,
                       acc,
                       acc + WARPS * values};
        __syncthreads();
        for (int i = threadIdx.x; i < round_up(p.q.width, 8); i += THREADS)
            r.query[i] =
                i < p.q.width ? load_float(element_of(p.q, r.at, i), p.q.elements.type) : 0;
        for (int i = threadIdx.x; i < values; i += THREADS)
            joined[i] = 0;
        running all;
        for (int64_t begin = r.keys.begin; begin < r.keys.end; begin += SEGMENT) {
            __syncthreads();
            all = join_warps(r, attend(r, begin), all);
        }
        // Scores that all overflow to -infinity leave a total of 0, as hidden keys do.
        bool doubtful = false;
        for (int i = threadIdx.x; i < p.v.width; i += THREADS) {
            const float y = joined[i] / all.total;
            doubtful |= !isfinite(y);
            store_float(row_of(p.out, r.at) + i * p.out.column, p.out.type, y);
        }
        if (__syncthreads_or(doubtful) && threadIdx.x < 32)
            attend_in_f64(p, r.at, r.keys);
    }
}

} // namespace

mulacc_status run_wide_attention(const session &s, const attention_problem &p) {
    const int64_t rows = (p.query_start.data ? 1 : p.batch) * p.heads * p.queries;
    const int floats = round_up(p.q.width, 8) + (WARPS + 1) * round_up(p.v.width, 8);
    return launch(s, attention_kernel, {rows, THREADS, floats * static_cast<int>(sizeof(float))}, p,
                  rows);
}

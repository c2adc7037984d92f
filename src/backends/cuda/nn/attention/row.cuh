// What every attention kernel knows of one query: which keys it sees, and its careful result.
#pragma once

#include "backends/cuda/nn/attention/attention.cuh"

struct query_place {
    int item, head, query;
};

DEVICE char *row_of(const device_matrix &m, int item, int head, int64_t row) {
    return m.data + item * m.batch[1] + head * m.batch[0] + row * m.row;
}
DEVICE char *row_of(const device_matrix &m, query_place at) {
    return row_of(m, at.item, at.head, at.query);
}

DEVICE float load_float(const char *from, mulacc_type type) {
    return type == MULACC_F32    ? *reinterpret_cast<const float *>(from)
           : type == MULACC_BF16 ? value_of<float>(*reinterpret_cast<const __nv_bfloat16 *>(from))
                                 : value_of<float>(*reinterpret_cast<const __half *>(from));
}

DEVICE void store_float(char *to, mulacc_type type, float value) {
    if (type == MULACC_F32)
        *reinterpret_cast<float *>(to) = value;
    else if (type == MULACC_BF16)
        *reinterpret_cast<__nv_bfloat16 *>(to) = __float2bfloat16_rn(value);
    else
        *reinterpret_cast<__half *>(to) = __float2half_rn(value);
}

// Returns how many of an item's keys are in use. A count out of range is a fault, and counts as 0.
DEVICE int keys_in_use(const device_attention &p, int item, int *faults) {
    if (!p.key_count.data)
        return static_cast<int>(p.keys);
    const int64_t keys = load_index(p.key_count.data + item * p.key_count.row, p.key_count.type);
    if (keys >= 0 && keys <= p.keys)
        return static_cast<int>(keys);
    faults[BAD_INDEX] = 1;
    return 0;
}

// Returns how many of those a query sees. They are always the first ones.
DEVICE int keys_seen(const device_attention &p, int in_use, int query) {
    return p.causal ? max(in_use - (static_cast<int>(p.queries) - 1 - query), 0) : in_use;
}

// Returns what to add to a score, which is -infinity for a hidden key. The mask must exist.
DEVICE float load_mask(const char *from, mulacc_type type) {
    return type != MULACC_U8 ? load_float(from, type) : *from ? 0 : -INFINITY;
}

// One warp computes a row in f64, where no score or sum overflows, and without reading the hidden
// keys or their values. The fast kernels come here with any row whose result they doubt.
static __device__ __noinline__ void attend_in_f64(const device_attention &p, query_place at,
                                                  int keys) {
    constexpr int EACH = WIDEST_TILED / 32;
    const int lane = threadIdx.x % 32, key_head = at.head / static_cast<int>(p.group);
    const char *const q = row_of(p.q, at);
    ROLLED
    for (int column = lane; column - lane < p.value_width; column += 32 * EACH) {
        double sums[EACH] = {}, greatest = -DBL_MAX, total = 0;
        ROLLED
        for (int64_t first = 0; first < keys && !isnan(total); first += 32) {
            const int64_t key = first + lane;
            double score = key >= keys ? -INFINITY
                           : p.mask.data
                               ? load_mask(row_of(p.mask, at) + key * p.mask.column, p.mask.type)
                               : 0;
            if (score != -INFINITY) {
                const char *const k = row_of(p.k, at.item, key_head, key);
                double dot = 0;
                ROLLED
                for (int i = 0; i < p.width; i++)
                    dot += double{load_float(q + i * p.q.column, p.q.type)} *
                           load_float(k + i * p.k.column, p.k.type);
                score += dot * p.scale;
            }
            ROLLED
            for (uint32_t seen = __ballot_sync(~0U, score != -INFINITY); seen; seen &= seen - 1) {
                const int j = __ffs(static_cast<int>(seen)) - 1;
                const double own = __shfl_sync(~0U, score, j), now = fmax(greatest, own);
                const double kept = expf(static_cast<float>(greatest - now)),
                             weight = expf(static_cast<float>(own - now));
                const char *const v = row_of(p.v, at.item, key_head, first + j);
                greatest = now;
                total = total * kept + weight;
                UNROLL
                for (int i = 0; i < EACH; i++)
                    if (column + 32 * i < p.value_width)
                        sums[i] = sums[i] * kept +
                                  weight * load_float(v + (column + 32 * i) * p.v.column, p.v.type);
            }
        }
        const double inverse = total == 0 ? 0 : 1 / total;
        UNROLL
        for (int i = 0; i < EACH; i++)
            if (column + 32 * i < p.value_width)
                store_float(row_of(p.out, at) + (column + 32 * i) * p.out.column, p.out.type,
                            static_cast<float>(sums[i] * inverse));
    }
}

// Redoes the row of each quad that doubts its own. All the warp's lanes must call this.
DEVICE void redo_doubtful(const device_attention &p, bool doubts, query_place at, int keys) {
    uint32_t quads = __ballot_sync(~0U, doubts);
    quads = (quads | quads >> 1 | quads >> 2 | quads >> 3) & 0x11111111;
    ROLLED
    for (; quads; quads &= quads - 1) {
        const int lane = __ffs(static_cast<int>(quads)) - 1;
        __syncwarp(); // The first results must be stored before these.
        attend_in_f64(p,
                      {__shfl_sync(~0U, at.item, lane), __shfl_sync(~0U, at.head, lane),
                       __shfl_sync(~0U, at.query, lane)},
                      __shfl_sync(~0U, keys, lane));
    }
}

// One query by itself: its operands element by element, and its careful result.
#pragma once

#include "backends/cuda/nn/attention/sequence.cuh"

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

DEVICE const char *element_of(const staged_operand &x, row_place at, int column) {
    return row_of(x.elements, at) + column * x.elements.column + (column >> x.group_shift) * x.gap;
}
DEVICE const char *scale_of(const staged_operand &x, row_place at, int column) {
    return row_of(x.scales, at) + (column >> x.group_shift) * x.scales.column;
}

// Loads the values of a row from a column that is a multiple of 8. Those past its end are zeros.
DEVICE void load_eight(const staged_operand &x, row_place at, int column, float (&values)[8]) {
    const int count = at.row < 0 ? 0 : x.width - column;
    const mulacc_type type = x.elements.type;
    const char *const from = element_of(x, at, column);
    if (count > 0 && type == MULACC_F32) {
        load_as<float>(from, x.elements.column, count, values);
    } else if (count > 0 && type == MULACC_BF16) {
        load_as<__nv_bfloat16>(from, x.elements.column, count, values);
    } else if (count > 0 && type == MULACC_F16) {
        load_as<__half>(from, x.elements.column, count, values);
    } else if (count > 0) {
        load_as<int8_t>(from, x.elements.column, count, values);
        if (x.scales.data) {
            const int64_t step = x.group_shift ? 0 : x.scales.column;
            float scales[8];
            if (x.scales.type == MULACC_F32)
                load_as<float>(scale_of(x, at, column), step, count, scales);
            else
                load_as<__half>(scale_of(x, at, column), step, count, scales);
            UNROLL
            for (int i = 0; i < 8; i++)
                values[i] *= scales[i];
        }
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        values[i] = i < count ? values[i] : 0;
}

// Returns what to add to a score, which is -infinity for a hidden key. `key` is a column of the
// mask.
DEVICE float load_mask(const attention_problem &p, row_place at, int64_t key) {
    if (!p.mask.data)
        return 0;
    const char *const from = row_of(p.mask, at) + key * p.mask.column;
    return p.mask.type != MULACC_U8 ? load_float(from, p.mask.type) : *from ? 0 : -INFINITY;
}

DEVICE float load_element(const staged_operand &x, row_place at, int column) {
    if (at.row < 0)
        return 0;
    const char *const from = element_of(x, at, column);
    if (x.elements.type != MULACC_S8)
        return load_float(from, x.elements.type);
    return *reinterpret_cast<const int8_t *>(from) *
           (x.scales.data ? load_float(scale_of(x, at, column), x.scales.type) : 1);
}

// Returns whether a row of the mask hides all these keys. A padded batch has many such rows, so a
// warp looks at many keys at once.
template <class Bits>
DEVICE bool hides_all(const char *row, int64_t step, key_range keys, Bits hidden) {
    constexpr int EACH = 8;
    uint32_t shown = 0;
    ROLLED
    for (uint32_t first = keys.begin; first < static_cast<uint32_t>(keys.end); first += 32 * EACH) {
        UNROLL
        for (int i = 0; i < EACH; i++)
            shown |=
                hidden ^ *reinterpret_cast<const Bits *>(
                             row + min(first + 32 * i + threadIdx.x % 32, keys.end - 1U) * step);
    }
    return !__any_sync(~0U, shown);
}

DEVICE bool hides_all(const attention_problem &p, row_place at, key_range keys) {
    const char *const row = row_of(p.mask, at);
    return p.mask.type == MULACC_U8 ? hides_all<uint8_t>(row, p.mask.column, keys, 0)
           : p.mask.type == MULACC_F32
               ? hides_all<uint32_t>(row, p.mask.column, keys, 0xff800000)
               : hides_all<uint16_t>(row, p.mask.column, keys,
                                     p.mask.type == MULACC_F16 ? 0xfc00 : 0xff80);
}

// One warp computes a row in f64, where no score or sum overflows, and without reading the hidden
// keys or their values. The fast kernels come here with any row whose result they doubt.
// Its registers count against its callers', so it reads an element at a time.
static __device__ __noinline__ void attend_in_f64(const attention_problem &p, row_place at,
                                                  key_range keys) {
    const int lane = threadIdx.x % 32, key_head = at.head / p.group;
    const int end = p.mask.data && hides_all(p, at, keys) ? 0 : keys.end;
    ROLLED
    for (int left = 0; left < p.v.width; left += 8 * 32) {
        const int column = left + lane;
        double sums[8] = {}, greatest = -DBL_MAX, total = 0;
        ROLLED
        for (int64_t first = keys.begin; first < end && !isnan(total); first += 32) {
            const int64_t key = first + lane;
            double score = key < keys.end ? load_mask(p, at, key) : -INFINITY;
            row_place own = {};
            if (score != -INFINITY) {
                own = place_of_key(p, at.item, key_head, static_cast<uint32_t>(key), keys);
                double dot = 0;
                ROLLED
                for (int i = 0; i < p.k.width; i++)
                    dot += double{load_element(p.q, at, i)} * load_element(p.k, own, i);
                dot *= p.given_scale;
                score += p.soft_cap
                             ? p.soft_cap * double{tanhf(static_cast<float>(dot / p.soft_cap))}
                             : dot;
            }
            ROLLED
            for (uint32_t seen = __ballot_sync(~0U, score != -INFINITY); seen; seen &= seen - 1) {
                const int j = __ffs(static_cast<int>(seen)) - 1;
                const double next = __shfl_sync(~0U, score, j), now = fmax(greatest, next);
                const double kept = expf(static_cast<float>(greatest - now)),
                             weight = expf(static_cast<float>(next - now));
                const row_place value = {__shfl_sync(~0U, own.item, j), key_head,
                                         __shfl_sync(~0U, own.row, j)};
                greatest = now;
                total = total * kept + weight;
                UNROLL
                for (int i = 0; i < 8; i++)
                    if (column + 32 * i < p.v.width)
                        sums[i] =
                            sums[i] * kept + weight * load_element(p.v, value, column + 32 * i);
            }
        }
        const double inverse = total == 0 ? 0 : 1 / total;
        UNROLL
        for (int i = 0; i < 8; i++)
            if (column + 32 * i < p.v.width)
                store_float(row_of(p.out, at) + (column + 32 * i) * p.out.column, p.out.type,
                            static_cast<float>(sums[i] * inverse));
    }
}

// Redoes the row of each quad that doubts its own. All the warp's lanes must call this.
DEVICE void redo_doubtful(const attention_problem &p, bool doubts, const sequence &s, int head,
                          int query) {
    uint32_t quads = __ballot_sync(~0U, doubts);
    quads = (quads | quads >> 1 | quads >> 2 | quads >> 3) & 0x11111111;
    ROLLED
    for (; quads; quads &= quads - 1) {
        const int lane = __ffs(static_cast<int>(quads)) - 1;
        const row_place at = {s.item, __shfl_sync(~0U, head, lane), __shfl_sync(~0U, query, lane)};
        __syncwarp(); // The first results must be stored before these.
        attend_in_f64(p, at, keys_seen(p, s, at.row));
    }
}

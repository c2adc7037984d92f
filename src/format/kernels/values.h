/* Between codes and f32 values: for one vector, and for runs. */
#ifndef MLA_FORMAT_KERNELS_VALUES_H
#define MLA_FORMAT_KERNELS_VALUES_H

#include "format/run.h"
#include "simd/narrow.h"

read_function PER_VARIANT(read);
write_function PER_VARIANT(write);
transpose_function PER_VARIANT(transpose);

/* With `for_narrower`, it gives f32 values that round to tf32, bf16 or f16 as the f64 ones would.
 */
void PER_VARIANT(read_f64)(const struct line *from, int64_t n, bool for_narrower, float *to);

INLINE void prefetch_later_values(const float *values) {
    prefetch_l2((const char *)values + 4 * KIB);
}

INLINE int lanes_left(int64_t n, int64_t i) { return (int)min64(LANES, n - i); }

/* Up to LANES elements of a constant type, as they are: no scale, zero point or table. */
INLINE vec v_load_as(mulacc_type type, const char *from, ptrdiff_t stride, int count) {
    if (type == MULACC_F16 && LIKELY(stride == 2 && count == LANES))
        return v_load_f16(from);
    const uvec codes = v_load_codes(type_bits(type), from, stride, count);
    if (is_integer(type))
        return v_to_float(is_unsigned(type) ? (ivec)codes : v_field(codes, 0, type_bits(type)));
    if (type == MULACC_F16)
        return v_from_f16(codes);
    return (vec)(type == MULACC_BF16 ? codes << 16 : codes);
}

typedef double wide __attribute__((vector_size(2 * VECTOR_BYTES), aligned(1), may_alias));

/* Rounding twice can go wrong, unless the first rounding is to odd and keeps two more bits than the
 * second. That is 12 bits of fraction, which fit in f32 even where TF32 is subnormal. */
INLINE vec v_load_f64(const char *from, bool for_narrower) {
    typedef uint64_t bits __attribute__((vector_size(VECTOR_BYTES)));
    typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
    typedef float floats __attribute__((vector_size(VECTOR_BYTES / 2)));
    const uint64_t dropped = for_narrower ? (UINT64_C(1) << 40) - 1 : 0;
    floats half[2];
    UNROLL
    for (int i = 0; i < 2; i++) {
        const bits x = (bits)v_load(from + i * VECTOR_BYTES);
        half[i] =
            __builtin_convertvector((doubles)((x | ((x & dropped) + dropped)) & ~dropped), floats);
    }
#if VECTOR_BYTES == 64
    return __builtin_shufflevector(half[0], half[1], 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13,
                                   14, 15);
#elif VECTOR_BYTES == 32
    return __builtin_shufflevector(half[0], half[1], 0, 1, 2, 3, 4, 5, 6, 7);
#else
    return __builtin_shufflevector(half[0], half[1], 0, 1, 2, 3);
#endif
}

INLINE vec v_without_nan(vec x) { return (vec)((ivec)x & ((ivec)v_abs(x) <= 0x7f800000)); }

/* saturate(round_even(x) + zero), where NaN counts as 0. */
INLINE uvec v_quantise(vec x, vec zero, vec lowest, vec highest) {
    return (uvec)v_to_int(v_round(v_clamp(v_without_nan(x), lowest - zero, highest - zero)) + zero);
}

/* The codes of a float type of up to 32 bits. */
INLINE uvec encode(mulacc_type type, vec x) {
    if (type == MULACC_BF16)
        return v_to_bf16(x);
    if (type == MULACC_F16)
        return v_to_f16(x);
    return (uvec)(type == MULACC_TF32 ? v_to_tf32(x) : x);
}

#endif

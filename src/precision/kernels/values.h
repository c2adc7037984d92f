/* Between codes and f32 values: for one vector, and for runs. */
#ifndef MLA_PRECISION_KERNELS_VALUES_H
#define MLA_PRECISION_KERNELS_VALUES_H

#include "precision/run.h"
#include "simd/narrow.h"

read_function PER_VARIANT(read);
write_function PER_VARIANT(write);

/* With `for_narrower`, it gives f32 values that round to tf32, bf16 or f16 as the f64 ones would.
 */
void PER_VARIANT(read_f64)(const struct line *from, int64_t n, bool for_narrower, float *to);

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

#endif

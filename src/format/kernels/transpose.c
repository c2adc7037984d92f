/* Copies and casts that also transpose a matrix, a square of vectors at a time. */
#include "simd/transpose.h"
#include "format/kernels/values.h"

/* With equal types the codes move as they are, which keeps the bits of a NaN. */
INLINE void cast_square(mulacc_type from_type, mulacc_type to_type, const char *from,
                        ptrdiff_t from_step, int rows, int columns, char *to, ptrdiff_t to_step) {
    const bool same = from_type == to_type;
    vec v[LANES];
    UNROLL
    for (int j = 0; j < LANES; j++, from += j < columns ? from_step : 0)
        v[j] = same ? (vec)v_load_codes(type_bits(from_type), from, type_bytes(from_type), rows)
                    : v_load_as(from_type, from, type_bytes(from_type), rows);
    v_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++)
        if (i < rows)
            v_store_codes(type_bits(to_type), to + i * to_step, type_bytes(to_type), columns,
                          same ? (uvec)v[i] : encode(to_type, v[i]));
}

/* Both sizes are at least LANES, unless both types are f32. The last squares overlap. */
INLINE void transpose_as(mulacc_type from_type, mulacc_type to_type, struct line from, int64_t rows,
                         int64_t columns, struct line to) {
    const bool masks = from_type == MULACC_F32 && to_type == MULACC_F32;
    ASSUME(masks || min64(rows, columns) >= LANES);
    const int height = masks ? lanes_left(rows, 0) : LANES,
              width = masks ? lanes_left(columns, 0) : LANES;
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t column = 0; column < columns; column += LANES) {
            const int64_t i = min64(row, rows - height), j = min64(column, columns - width);
            cast_square(from_type, to_type, from.data + i * type_bytes(from_type) + j * from.stride,
                        from.stride, height, width,
                        to.data + i * to.stride + j * type_bytes(to_type), to.stride);
        }
}

INLINE void transpose_from(mulacc_type type, const struct line *from, int64_t rows, int64_t columns,
                           const struct line *to) {
    if (to->type == MULACC_F32)
        transpose_as(type, MULACC_F32, *from, rows, columns, *to);
    else if (to->type == MULACC_BF16)
        transpose_as(type, MULACC_BF16, *from, rows, columns, *to);
    else
        transpose_as(type, MULACC_F16, *from, rows, columns, *to);
}

void PER_VARIANT(transpose)(const struct line *from, int64_t rows, int64_t columns,
                            const struct line *to) {
    ASSUME(is_short_float(from->type) && is_short_float(to->type));
    if (from->type == MULACC_F32)
        transpose_from(MULACC_F32, from, rows, columns, to);
    else if (from->type == MULACC_BF16)
        transpose_from(MULACC_BF16, from, rows, columns, to);
    else
        transpose_from(MULACC_F16, from, rows, columns, to);
}

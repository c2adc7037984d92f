/* The direct microkernels for an f32 A and a B of bf16, f16 or s8, which they widen in registers.
 * A code is scaled before it is multiplied, so no sum overflows unless that of the values does. */
#include "format/kernels/values.h"
#include "gemm/kernels/parts.h"
#include "simd/signed_bytes.h"

enum { A_BYTES = REAL_BYTES, INTEGERS = false };

INLINE vec load_row(const char *from, int count) {
    return count ? v_load_part(from, v_first(count)) : v_load(from);
}

INLINE vec column_scale(mulacc_type type, const struct microkernel_args *args, int64_t j) {
    const struct view scale = args->micropanels->scale;
    return v_splat(is_integer(type) && scale.data ? load_real(view_at(scale, 0, j).data) : 1);
}

INLINE vec column_scales(mulacc_type type, const struct microkernel_args *args, int64_t j,
                         int count) {
    const struct view scale = args->micropanels->scale;
    if (!scale.data || !scale.column)
        return column_scale(type, args, 0);
    return v_load_as(MULACC_F32, view_at(scale, 0, j).data, scale.column, count ? count : LANES);
}

/* Without masks this is a loop over the elements, which is not worth a copy in every tile. */
#ifdef MASKS_CODES
INLINE
#else
static __attribute__((noinline))
#endif
vec load_some(mulacc_type type, const char *from, int count) {
    return v_load_as(type, from, type_bytes(type), count);
}

INLINE vec load_column(mulacc_type type, const char *from, int count, vec scale) {
    const vec values = count                 ? load_some(type, from, count)
                       : type == MULACC_BF16 ? (vec)(v_load_16(from) << 16)
                       : type == MULACC_F16  ? v_load_f16(from)
                                             : v_load_s8(from);
    return is_integer(type) ? values * scale : values;
}

INLINE vec accumulate(vec sum, vec a, vec b) { return v_accumulate(sum, a, b); }

#include "gemm/kernels/axpys.h"
#include "gemm/kernels/dots.h"

INLINE void rows_of_any_type(int rows, struct microkernel_args *args, int64_t row, int64_t end) {
    if (args->micropanels->type == MULACC_BF16)
        rows_of_dots(MULACC_BF16, rows, WIDENING_DOT_ROWS, args, row, end);
    else if (args->micropanels->type == MULACC_F16)
        rows_of_dots(MULACC_F16, rows, WIDENING_DOT_ROWS, args, row, end);
    else
        rows_of_dots(MULACC_S8, rows, WIDENING_DOT_ROWS, args, row, end);
}

static void rows_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_any_type(1, args, row, end);
}
static void rows_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_any_type(2, args, row, end);
}
static void rows_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_any_type(3, args, row, end);
}
static void rows_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_any_type(4, args, row, end);
}

void PER_VARIANT(widening_dots)(struct microkernel_args *args) {
    static rows_function *const by_rows[] = {rows_1, rows_2, rows_3, rows_4};
    ASSUME(args->m > 0);
    split_rows(args, by_rows, WIDENING_DOT_ROWS);
}

void PER_VARIANT(lone_widening_dots)(struct microkernel_args *args) {
    if (args->micropanels->type == MULACC_BF16)
        lone_dots(MULACC_BF16, args);
    else if (args->micropanels->type == MULACC_F16)
        lone_dots(MULACC_F16, args);
    else
        lone_dots(MULACC_S8, args);
}

void PER_VARIANT(widening_axpys)(struct microkernel_args *args) {
    ASSUME(args->m > 0 && args->m <= WIDENING_AXPY_ROWS);
    UNROLL
    for (int rows = 1; rows <= WIDENING_AXPY_ROWS; rows++) {
        if (args->m != rows)
            continue;
        if (args->micropanels->type == MULACC_BF16)
            axpys(MULACC_BF16, rows, false, args);
        else if (args->micropanels->type == MULACC_F16)
            axpys(MULACC_F16, rows, false, args);
        else
            axpys(MULACC_S8, rows, false, args);
    }
}

/* Inner products with dot-product instructions, for operands that are both bf16 or both 8-bit. The
 * steps that lie side by side in a column of B are already the words that these multiply. */
#include "gemm/kernels/parts.h"
#include "simd/dot.h"

#ifdef DOT_BF16
enum { A_BYTES = 2, INTEGERS = false };
#define B_TYPE MULACC_BF16
#else
enum { A_BYTES = 1, INTEGERS = true };
#define B_TYPE MULACC_S8
#endif

INLINE vec load_row(const char *from, int count) {
    if (!count)
        return v_load(from);
    const int bytes = count * A_BYTES;
#ifdef ISA_AVX512
    return (vec)_mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
#else
    const int words = bytes / REAL_BYTES;
    uint32_t rest = 0;
    for (int i = bytes; i > words * REAL_BYTES; i--)
        rest = rest << 8 | (uint8_t)from[i - 1];
    const vec whole = words ? v_load_part(from, v_first(words)) : (vec){0};
    return (vec)((uvec)whole | ((uvec)(v_lane_numbers() == words) & rest));
#endif
}

INLINE vec column_scale(mulacc_type type, const struct microkernel_args *args, int64_t j) {
    (void)type, (void)args, (void)j;
    return (vec){0};
}

INLINE vec load_column(mulacc_type type, const char *from, int count, vec scale) {
    (void)type, (void)scale;
    return load_row(from, count);
}

INLINE vec accumulate(vec sum, vec a, vec b) {
#if defined(DOT_S16) && defined(ISA_NEON) /* whose v_dot takes only a's first word */
    const int8x16_t x = (int8x16_t)a, y = (int8x16_t)b;
    return (vec)vpadalq_s16(vpadalq_s16((int32x4_t)sum, vmull_s8(vget_low_s8(x), vget_low_s8(y))),
                            vmull_high_s8(x, y));
#elif defined(DOT_S16)
    sum = v_dot(sum, v_widen((uvec)a, 0), v_widen((uvec)b, 0));
    return v_dot(sum, v_widen((uvec)a, 1), v_widen((uvec)b, 1));
#else
    return v_dot(sum, (uvec)a, (uvec)b);
#endif
}

#include "gemm/kernels/dots.h"

/* Integers have a further row of accumulators, and widening them takes more registers still. */
enum { MOST_ROWS = INTEGERS ? DOT_ROWS * 2 / 3 / (4 / DOT_STEPS) : DOT_ROWS };

static void rows_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 1, MOST_ROWS, args, row, end);
}
static void rows_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 2, MOST_ROWS, args, row, end);
}
static void rows_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 3, MOST_ROWS, args, row, end);
}
static void rows_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 4, MOST_ROWS, args, row, end);
}
static void rows_5(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 5, MOST_ROWS, args, row, end);
}
static void rows_6(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(B_TYPE, 6, MOST_ROWS, args, row, end);
}

static void dots(struct microkernel_args *args) {
    static rows_function *const by_rows[] = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6};
    ASSUME(args->m > 0 && args->micropanels->type == B_TYPE);
    split_rows(args, by_rows, MOST_ROWS);
}

static void lone(struct microkernel_args *args) { lone_dots(B_TYPE, args); }

const struct direct_kernel PER_VARIANT(direct) = {
    .narrow = {dots, MOST_ROWS, lone, NULL, 0},
#if defined(DOT_BF16)
    .row_type = ROW_BF16,
    .multiply_to_bf16 = PER_VARIANT(multiply_to_bf16),
#elif defined(DOT_VNNI)
    .row_type = ROW_U8,
#else
    .row_type = ROW_S8,
#endif
};

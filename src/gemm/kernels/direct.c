/* The direct microkernels for real and complex operands of the accumulators' type, and a base
 * kernel's table of all its direct ones. */
#include "gemm/kernels/parts.h"

enum { A_BYTES = REAL_BYTES, INTEGERS = false };

INLINE vec load_row(const char *from, int count) {
    return count ? v_load_part(from, v_first(count)) : v_load(from);
}

INLINE vec column_scales(mulacc_type type, const struct microkernel_args *args, int64_t j,
                         int count) {
    (void)type, (void)args, (void)j, (void)count;
    return (vec){0};
}

INLINE vec column_scale(mulacc_type type, const struct microkernel_args *args, int64_t j) {
    return column_scales(type, args, j, 1);
}

INLINE vec load_column(mulacc_type type, const char *from, int count, vec scale) {
    (void)type, (void)scale;
    return load_row(from, count);
}

INLINE vec accumulate(vec sum, vec a, vec b) { return v_accumulate(sum, a, b); }

#include "gemm/kernels/axpys.h"
#include "gemm/kernels/dots.h"

#define COMPLEX_TYPE (REAL_BITS == 64 ? MULACC_CF64 : MULACC_CF32)

enum { COMPLEX_DOT_ROWS = DOT_ROWS / 2 };

/* Sums of rows hold at least four steps of each row of A in registers. */
enum { AXPY_ROWS = VECTOR_REGISTERS > 16 ? MOST_AXPY_HEIGHT : 3 };

/* One row, with no earlier chunks and nothing to prefetch. A tile of short columns has so few FMAs
 * that its tests and its set-up would take most of the time, so here they are made only once. The
 * sums are those of tile_of_dots. Returns the reals of the output that it has written. */
INLINE int64_t lean_dots(mulacc_type type, const struct microkernel_args *args) {
    const int parts = parts_of(type), width = DOT_COLUMNS * parts;
    const int64_t last = (args->steps - 1) & -LANES, n = args->n & -width;
    enum { PREFETCHED_COLUMNS = 32 };
    const ptrdiff_t column = parts * args->b_micropanel, ahead = PREFETCHED_COLUMNS * column;
    const vmask mask = v_first((int)(args->steps - last));
    const vec tail = v_load_part(args->a + last * REAL_BYTES, mask);
    const struct part_signs signs = parts == 2 ? signs_of(args->conjugate) : (struct part_signs){0};
    const ivec flip[] = {(ivec)with_signs((vec){0}, 0, signs.imaginary_pair),
                         (ivec)with_signs((vec){0}, signs.of_a, signs.of_b)};
    struct dot_operands o = {.a = args->a};
    const char *b = args->b;
    for (char *out = args->out, *const end = out + n * REAL_BYTES; out != end;
         out += (ptrdiff_t)width * REAL_BYTES) {
        dot_sums acc;
        UNROLL
        for (int j = 0; j < width; j++)
            acc[0][j] = (vec){0};
        UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++, b += column) {
            o.b[j] = b;
            if (!last) /* All its loads are masked, and the hardware does not follow those. */
                prefetch_l1(b + ahead);
        }
        for (int64_t l = 0; l < last; l += LANES)
            dot_step((struct dots){type, 1, DOT_COLUMNS, 1}, acc, &o, l, 0, 0);
        UNROLL
        for (int j = 0; j < width; j++) {
            const vec sum = accumulate(acc[0][j], j % parts ? v_swap(tail) : tail,
                                       v_load_part(o.b[j / parts] + last * REAL_BYTES, mask));
            acc[0][j] = parts == 2 ? (vec)((ivec)sum ^ flip[j % 2]) : sum;
        }
        UNROLL
        for (ptrdiff_t j = 0; j < width; j += PIECE_LANES)
            store_piece(out + j * REAL_BYTES, sum_lanes(&acc[0][j], PIECE_LANES));
    }
    return n;
}

INLINE int64_t lean_columns(mulacc_type type, const struct microkernel_args *args) {
    const bool is_lean = args->m == 1 && args->steps > 0 && !args->partial && !args->b_prefetch;
    return is_lean ? lean_dots(type, args) : 0;
}

static void real_1(struct microkernel_args *args, int64_t row, int64_t end) {
    for (; row < end; row++)
        row_of_dots(REAL_TYPE, 1, args, row, lean_columns(REAL_TYPE, args));
}
static void real_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(REAL_TYPE, 2, DOT_ROWS, args, row, end);
}
static void real_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(REAL_TYPE, 3, DOT_ROWS, args, row, end);
}
static void real_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(REAL_TYPE, 4, DOT_ROWS, args, row, end);
}
static void real_5(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(REAL_TYPE, 5, DOT_ROWS, args, row, end);
}
static void real_6(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(REAL_TYPE, 6, DOT_ROWS, args, row, end);
}

static void real_dots(struct microkernel_args *args) {
    static rows_function *const by_rows[] = {real_1, real_2, real_3, real_4, real_5, real_6};
    ASSUME(args->m > 0 && args->n >= 0 && args->steps >= 0);
    split_rows(args, by_rows, DOT_ROWS);
}

static void complex_1(struct microkernel_args *args, int64_t row, int64_t end) {
    for (; row < end; row++)
        row_of_dots(COMPLEX_TYPE, 1, args, row, lean_columns(COMPLEX_TYPE, args));
}
static void complex_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(COMPLEX_TYPE, 2, COMPLEX_DOT_ROWS, args, row, end);
}
static void complex_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(COMPLEX_TYPE, 3, COMPLEX_DOT_ROWS, args, row, end);
}

static void complex_dots(struct microkernel_args *args) {
    static rows_function *const by_rows[] = {complex_1, complex_2, complex_3};
    ASSUME(args->m > 0 && args->n % 2 == 0 && args->steps % 2 == 0);
    split_rows(args, by_rows, COMPLEX_DOT_ROWS);
}

INLINE vec load_steps(mulacc_type type, const char *from, ptrdiff_t step, int64_t left) {
    if (UNLIKELY(left < LANES))
        return step == REAL_BYTES ? load_row(from, (int)left)
                                  : load_some_strided(from, step, left, parts_of(type));
    return step == REAL_BYTES ? v_load(from) : load_strided(type, from, step);
}

INLINE void add_product(mulacc_type type, vec *sum, vec x, vec y) {
    sum[0] = accumulate(sum[0], x, y);
    if (parts_of(type) == 2)
        sum[1] = accumulate(sum[1], v_swap(x), y);
}

/* Gathering both operands in the loop keeps two streams of memory going, which a copy would not.
 * This also serves a sum that is too short to need several sets of accumulators. */
INLINE void strided_dot(mulacc_type type, vec *sum, const struct microkernel_args *args,
                        const char *a, const char *b) {
    const ptrdiff_t a_step = args->a_step, b_step = args->b_step;
    sum[0] = sum[1] = (vec){0};
    for (int64_t left = args->steps; left > 0;
         left -= LANES, a += LANES * a_step, b += LANES * b_step)
        add_product(type, sum, load_steps(type, a, a_step, left),
                    load_steps(type, b, b_step, left));
}

/* Lane i takes lane i + `places`, round the end. */
INLINE vec rotated(vec v, int64_t places) {
    static const real_bits lane[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return v_permute(v, ((ivec)v_load(lane) + (real_bits)places) & (LANES - 1));
}

/* Step l goes to lane l of all the sets together, round their end. Loads that straddle cache lines
 * are slow, so the vectors start where B is aligned. That only rotates the lanes, and adding up the
 * sets by halves commutes with it. So the bits do not depend on the address. */
INLINE void long_dot(mulacc_type type, vec *sum, const struct microkernel_args *args, const char *a,
                     const char *b) {
    enum { ROUND_BYTES = LONE_SETS * VECTOR_BYTES };
    const ptrdiff_t end = args->steps * REAL_BYTES, ahead = args->b_prefetch;
    const int64_t element_bytes = type_bytes(type);
    ASSUME(element_bytes > 0);
    const int64_t head = (int64_t)(-(uintptr_t)b % VECTOR_BYTES) / element_bytes * parts_of(type);
    vec acc[LONE_SETS][2] = {{{0}}};
    if (head)
        add_product(type, acc[LONE_SETS - 1], rotated(load_row(a, (int)head), head),
                    rotated(load_row(b, (int)head), head));
    ptrdiff_t at = head * REAL_BYTES;
    for (; at <= end - ROUND_BYTES; at += ROUND_BYTES) {
        if (ahead) {
            UNROLL
            for (ptrdiff_t line = 0; line < ROUND_BYTES; line += CACHE_LINE) {
                prefetch_l1(a + at + ahead + line);
                prefetch_l1(b + at + ahead + line);
            }
        }
        UNROLL
        for (ptrdiff_t set = 0; set < LONE_SETS; set++)
            add_product(type, acc[set], v_load(a + at + set * VECTOR_BYTES),
                        v_load(b + at + set * VECTOR_BYTES));
    }
    UNROLL
    for (int set = 0; set < LONE_SETS; set++, at += VECTOR_BYTES)
        if (at < end) {
            const vmask mask = v_first((int)min64(LANES, (end - at) / REAL_BYTES));
            add_product(type, acc[set], v_load_part(a + at, mask), v_load_part(b + at, mask));
        }
    /* Whether a lane has had a spare +0 added depends on the address, so now they all have. */
    UNROLL
    for (int p = 0; p < parts_of(type); p++)
        sum[p] = rotated((acc[0][p] + acc[2][p]) + (acc[1][p] + acc[3][p]) + (vec){0}, -head);
}

INLINE void lone_dots_with_any_strides(mulacc_type type, const struct microkernel_args *args) {
    const struct dots s = {type, 1, 1, 1};
    const bool is_long = args->a_step == REAL_BYTES && args->b_step == REAL_BYTES &&
                         args->steps > (int64_t)2 * LONE_SETS * LANES;
    for (int64_t row = 0; row < args->m; row++)
        for (int64_t first = 0; first < args->n; first += parts_of(type)) {
            const char *a = args->a + row * args->a_row, *b = args->b + first * args->b_micropanel;
            dot_sums acc;
            if (is_long)
                long_dot(type, acc[0], args, a, b);
            else
                strided_dot(type, acc[0], args, a, b);
            finish_lanes(s, acc, args, a);
            store_dots(s, acc, args, row, first, parts_of(type));
        }
}

static void lone_real_dots(struct microkernel_args *args) {
    lone_dots_with_any_strides(REAL_TYPE, args);
}

static void lone_complex_dots(struct microkernel_args *args) {
    lone_dots_with_any_strides(COMPLEX_TYPE, args);
}

static void real_axpys(struct microkernel_args *args) {
    ASSUME(args->m > 0 && args->m <= AXPY_ROWS);
    if (args->b_micropanel != REAL_BYTES) {
        ASSUME(args->m == 1);
        axpys(REAL_TYPE, 1, true, args);
        return;
    }
    UNROLL
    for (int rows = 1; rows <= AXPY_ROWS; rows++)
        if (args->m == rows)
            axpys(REAL_TYPE, rows, false, args);
}

static void complex_axpys(struct microkernel_args *args) {
    ASSUME(args->m == 1);
    if (args->b_micropanel == REAL_BYTES)
        axpys(COMPLEX_TYPE, 1, false, args);
    else
        axpys(COMPLEX_TYPE, 1, true, args);
}

const struct direct_kernel PER_VARIANT(direct) = {
#if REAL_BITS == 32
    .narrow = {PER_VARIANT(widening_dots), WIDENING_DOT_ROWS, PER_VARIANT(lone_widening_dots),
               PER_VARIANT(widening_axpys), WIDENING_AXPY_ROWS},
    .row_type = ROW_F32,
#endif
    .real = {real_dots, DOT_ROWS, lone_real_dots, real_axpys, AXPY_ROWS},
    .complex_numbers = {complex_dots, COMPLEX_DOT_ROWS, lone_complex_dots, complex_axpys, 1},
    .complex_tiles = PER_VARIANT(complex_tiles),
    .across = PER_VARIANT(across),
#ifdef HAS_LANE_SETS
    .short_rows = PER_VARIANT(short_rows),
    .reach = PERMUTED_VECTORS * LANES,
#endif
};

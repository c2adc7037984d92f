/* Inner products of a few rows of A with the columns of B, for operands that are contiguous along
 * k. B is read once, where it lies: with few rows, transposing it would cost more than the product.
 *
 * The file that includes this says how its types are loaded and multiplied. It first defines:
 *
 *   A_BYTES                          of one step of A
 *   INTEGERS                         whether the sums are s32, and A's rows have a zero point
 *   load_row(from, count)            a vector of A, or if `count` is not 0 only so many steps
 *   column_scale(type, args, j)      what load_column needs of column j
 *   load_column(type, from, count, scale)   as many steps of B
 *   accumulate(sum, a, b) */
#ifndef MLA_GEMM_KERNELS_DOTS_H
#define MLA_GEMM_KERNELS_DOTS_H

#include "gemm/kernels/complex_sums.h"

/* A tile's shape, which is constant wherever these functions are inlined. Only a tile of one output
 * has several sets of accumulators, which take the vectors of steps in turn. */
struct dots {
    mulacc_type type; /* of B */
    int rows, columns, sets;
};

enum { VECTOR_STEPS = VECTOR_BYTES / A_BYTES, LONE_SETS = 4 };

/* A complex output has two accumulators. Integers have a further row, for the sums of B's columns.
 */
typedef vec dot_sums[DOT_ROWS + 1][2 * DOT_COLUMNS];

struct dot_operands {
    const char *a, *b[DOT_COLUMNS];
    ptrdiff_t a_row;
    vec scale[DOT_COLUMNS];
};

INLINE void dot_step(struct dots s, dot_sums acc, const struct dot_operands *o, int64_t l,
                     int count, int set) {
    const int parts = parts_of(s.type);
    vec row[DOT_ROWS + 1];
    UNROLL
    for (int i = 0; i < s.rows; i++)
        row[i] = load_row(o->a + i * o->a_row + l * A_BYTES, count);
    row[s.rows] = (vec)((ivec){0} + 0x01010101);
    UNROLL
    for (int j = 0; j < s.columns; j++) {
        const vec column =
            load_column(s.type, o->b[j] + l * part_bytes(s.type), count, o->scale[j]);
        UNROLL
        for (int i = 0; i < s.rows + INTEGERS; i++) {
            vec *sum = &acc[i][(ptrdiff_t)(set + j) * parts];
            sum[0] = accumulate(sum[0], row[i], column);
            if (parts == 2)
                sum[1] = accumulate(sum[1], v_swap(row[i]), column);
        }
    }
}

/* Takes all the whole vectors of steps that it can while it prefetches, and returns how many steps.
 * Near the end of the tile's columns it prefetches the start of the next tile's. */
INLINE int64_t prefetching_steps(struct dots s, dot_sums acc, const struct dot_operands *o,
                                 const struct microkernel_args *args, int vectors) {
    const ptrdiff_t each = part_bytes(s.type), bytes = args->steps * each;
    const ptrdiff_t distance = min64(args->b_prefetch, bytes),
                    to_next = args->b_micropanel * DOT_COLUMNS * parts_of(s.type) - bytes;
    int64_t l = 0;
    for (const int64_t round = (int64_t)vectors * VECTOR_STEPS, last = args->steps - round;
         l <= last; l += round) {
        const ptrdiff_t ahead = l * each + distance;
        UNROLL
        for (int j = 0; j < s.columns; j++)
            prefetch_l1(o->b[j] + (ahead < bytes ? ahead : ahead + to_next));
        UNROLL
        for (int u = 0; u < vectors; u++)
            dot_step(s, acc, o, l + (int64_t)u * VECTOR_STEPS, 0, 0);
    }
    return l;
}

INLINE void prefetch_round(struct dots s, const struct dot_operands *o, int64_t l,
                           ptrdiff_t distance) {
    UNROLL
    for (ptrdiff_t line = 0; line < LONE_SETS * VECTOR_BYTES; line += CACHE_LINE) {
        prefetch_l1(o->a + l * A_BYTES + distance + line);
        if (line < part_bytes(s.type) * LONE_SETS * VECTOR_STEPS)
            prefetch_l1(o->b[0] + l * part_bytes(s.type) + distance + line);
    }
}

/* With fewer columns than any panel of a wide B, it is A that comes from afar. */
INLINE void prefetch_next_rows(struct dots s, const struct dot_operands *o, int64_t l) {
    UNROLL
    for (int i = 0; i < s.rows; i++)
        prefetch_l1(o->a + (s.rows + i) * o->a_row + l * A_BYTES);
}

INLINE void multiply_dots(struct dots s, dot_sums acc, const struct dot_operands *o,
                          const struct microkernel_args *args) {
    const int64_t steps = args->steps;
    int64_t l = 0;
    for (const int64_t round = (int64_t)s.sets * VECTOR_STEPS; s.sets > 1 && l + round <= steps;
         l += round) {
        if (args->b_prefetch) /* One row of A is as long a stream as the column. */
            prefetch_round(s, o, l, args->b_prefetch);
        UNROLL
        for (int set = 0; set < s.sets; set++)
            dot_step(s, acc, o, l + (int64_t)set * VECTOR_STEPS, 0, set);
    }
    /* A tile that widens B has loads to spare for prefetches, and so needs no second loop. */
    if (s.columns == DOT_COLUMNS && part_bytes(s.type) < A_BYTES) {
        l = prefetching_steps(s, acc, o, args, 1);
    } else {
        const bool is_tall = s.rows == DOT_ROWS && args->b_prefetch && args->n < 2 * DOT_COLUMNS;
        if (s.columns == DOT_COLUMNS && args->b_prefetch && !is_tall)
            l = prefetching_steps(s, acc, o, args, CACHE_LINE / VECTOR_BYTES);
        for (; l + VECTOR_STEPS <= steps; l += VECTOR_STEPS) {
            if (is_tall)
                prefetch_next_rows(s, o, l);
            dot_step(s, acc, o, l, 0, 0);
        }
    }
    const int left = (int)(steps - l);
    if (left > 0) {
        ASSUME(left < VECTOR_STEPS);
        dot_step(s, acc, o, l, left, s.sets - 1);
    }
}

/* Leaves one accumulator for each real of the output, whose lanes remain to be added up. */
INLINE void finish_lanes(struct dots s, dot_sums acc, const struct microkernel_args *args,
                         const char *a) {
    const int parts = parts_of(s.type);
    if (s.sets == LONE_SETS) {
        UNROLL
        for (int i = 0; i < s.rows + INTEGERS; i++) {
            UNROLL
            for (int p = 0; p < parts; p++)
                acc[i][p] = add_sums(INTEGERS, add_sums(INTEGERS, acc[i][p], acc[i][p + 2 * parts]),
                                     add_sums(INTEGERS, acc[i][p + parts], acc[i][p + 3 * parts]));
        }
    }
    UNROLL
    for (int i = 0; i < s.rows; i++, a += args->a_row) {
        UNROLL
        for (ptrdiff_t j = 0; j < s.columns; j++) {
            if (parts == 2) {
                const struct part_signs signs = signs_of(args->conjugate);
                acc[i][2 * j] = with_signs(acc[i][2 * j], 0, signs.imaginary_pair);
                acc[i][2 * j + 1] = with_signs(acc[i][2 * j + 1], signs.of_a, signs.of_b);
            } else if (INTEGERS) {
                typedef uint32_t wrapping __attribute__((vector_size(VECTOR_BYTES)));
                uint32_t zero;
                memcpy(&zero, a + args->form->summaries + offsetof(struct row_summary, zero),
                       sizeof zero);
                acc[i][j] = (vec)((wrapping)acc[i][j] - zero * (wrapping)acc[s.rows][j]);
            }
        }
    }
}

INLINE piece add_pieces(piece x, piece y) {
    typedef uint32_t wrapping __attribute__((vector_size(sizeof(piece))));
    return INTEGERS ? (piece)((wrapping)x + (wrapping)y) : x + y;
}

INLINE piece fold(vec v) {
    if (!INTEGERS)
        return v_fold(v);
    piece pieces[PIECES];
    memcpy(pieces, &v, sizeof v);
    UNROLL
    for (int p = 1; p < PIECES; p++)
        pieces[0] = add_pieces(pieces[0], pieces[p]);
    return pieces[0];
}

/* The sums of lanes that are half a piece apart, from x and y in turn. */
INLINE vec add_halves(vec x, vec y) {
    return add_sums(INTEGERS, v_zip_low(x, y), v_zip_high(x, y));
}

/* Lane j of the result is the sum of all the lanes of v[j]. Only the first `count` matter. */
INLINE piece sum_lanes(const vec *v, int count) {
    if (PIECE_LANES == 2)
        return fold(add_halves(v[0], v[count > 1]));
    const vec even = add_halves(v[0], v[count > 2 ? 2 : 0]);
    return fold(add_halves(even, count > 1 ? add_halves(v[1], v[count > 2 ? 3 : 1]) : even));
}

/* Stores the first `count` of a piece's sums, or all. */
INLINE void store_sums(piece sums, int count, char *out) {
    if (count >= PIECE_LANES) {
        store_piece(out, sums);
        return;
    }
    UNROLL
    for (ptrdiff_t j = 0; j < PIECE_LANES - 1; j++)
        if (j < count)
            store_real(out + j * REAL_BYTES, sums[j]);
}

typedef piece row_sums[2 * DOT_COLUMNS / PIECE_LANES];

/* The general way to the output, for `count` reals in each row. Its sums are long or rare. */
static __attribute__((noinline)) void add_and_store(const struct microkernel_args *args,
                                                    row_sums *sums, int64_t row, int64_t end,
                                                    int64_t first, int64_t count) {
    for (; row < end; row++, sums++)
        for (int64_t j = 0; j < count; j++) {
            const ptrdiff_t offset = (first + j) * REAL_BYTES;
            piece sum = {load_real((const char *)sums + j * REAL_BYTES)};
            if (args->partial)
                sum = add_pieces(
                    sum, (piece){load_real(args->partial + row * args->partial_row + offset)});
            store_real(args->out + row * args->out_row + offset, sum[0]);
        }
}

INLINE void store_dots(struct dots s, dot_sums acc, const struct microkernel_args *args,
                       int64_t row, int64_t first, int64_t count) {
    const int width = s.columns * parts_of(s.type);
    row_sums sums[DOT_ROWS];
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        UNROLL
        for (int j = 0; j < width; j += PIECE_LANES)
            sums[i][j / PIECE_LANES] = sum_lanes(&acc[i][j], width - j);
    }
    const ptrdiff_t out_row = args->out_row;
    char *const out = args->out + row * out_row + first * REAL_BYTES;
    /* Points in space make rows of three reals common. */
    const int most_missing = s.type == REAL_TYPE && s.columns == DOT_COLUMNS;
    UNROLL
    for (int missing = 0; missing < 2; missing++) {
        if (missing > most_missing || UNLIKELY(args->partial || count != width - missing))
            continue;
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            UNROLL
            for (int j = 0; j < width; j += PIECE_LANES)
                store_sums(sums[i][j / PIECE_LANES], width - missing - j,
                           out + i * out_row + j * REAL_BYTES);
        }
        return;
    }
    row_sums copy[DOT_ROWS];
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        UNROLL
        for (int j = 0; j < width; j += PIECE_LANES)
            copy[i][j / PIECE_LANES] = sums[i][j / PIECE_LANES];
    }
    add_and_store(args, copy, row, row + s.rows, first, count);
}

/* Computes the tile whose first real is in column `first`. Past n, it repeats the last column. */
INLINE void tile_of_dots(struct dots s, const struct microkernel_args *args, int64_t row,
                         int64_t first) {
    const int parts = parts_of(s.type), width = s.columns * parts;
    const int64_t count = s.columns < DOT_COLUMNS ? width : min64(width, args->n - first);
    struct dot_operands o = {.a = args->a + row * args->a_row, .a_row = args->a_row};
    UNROLL
    for (int64_t j = 0; j < s.columns; j++) {
        const int64_t column =
            first +
            (s.type == REAL_TYPE && j < DOT_COLUMNS - 1 ? j : min64(j * parts, count - parts));
        o.b[j] = args->b + column * args->b_micropanel;
        o.scale[j] = column_scale(s.type, args, column);
    }
    dot_sums acc;
    UNROLL
    for (int i = 0; i < s.rows + INTEGERS; i++) {
        UNROLL
        for (int j = 0; j < width * s.sets; j++)
            acc[i][j] = (vec){0};
    }
    multiply_dots(s, acc, &o, args);
    finish_lanes(s, acc, args, o.a);
    store_dots(s, acc, args, row, first, count);
}

/* Covers the columns from the real number `first` on. For a low-precision B there is no code for
 * fewer columns than a whole tile. */
INLINE void row_of_dots(mulacc_type type, int rows, const struct microkernel_args *args,
                        int64_t row, int64_t first) {
    const int64_t n = args->n, parts = parts_of(type),
                  left = real_type(type) == REAL_TYPE ? 2 * parts : 0;
    for (; first + left < n; first += DOT_COLUMNS * parts)
        tile_of_dots((struct dots){type, rows, DOT_COLUMNS, 1}, args, row, first);
    if (type == REAL_TYPE && first + 1 < n)
        tile_of_dots((struct dots){type, rows, 2, 1}, args, row, first);
    else
        for (; left && first < n; first += parts)
            tile_of_dots((struct dots){type, rows, 1, 1}, args, row, first);
}

/* As a rows_function. There is no code for more than `most` rows. */
INLINE void rows_of_dots(mulacc_type type, int rows, int most, const struct microkernel_args *args,
                         int64_t row, int64_t end) {
    for (; rows <= most && row < end; row += rows)
        row_of_dots(type, rows <= most ? rows : most, args, row, 0);
}

INLINE void lone_dots(mulacc_type type, const struct microkernel_args *args) {
    for (int64_t row = 0; row < args->m; row++)
        for (int64_t first = 0; first < args->n; first += parts_of(type))
            tile_of_dots((struct dots){type, 1, 1, LONE_SETS}, args, row, first);
}

#endif

/* Inner products of a few rows of A with the columns of B, for operands that are contiguous along
 * k. B is read once, where it lies: with few rows, transposing it would cost more than the product.
 */
#include "gemm/kernels/parts.h"

typedef vec accumulators[DOT_ROWS][DOT_COLUMNS];

INLINE void step(int rows, int columns, accumulators acc, const char *a, ptrdiff_t a_row,
                 const char *const b[DOT_COLUMNS], ptrdiff_t at, bool last, vmask mask) {
    vec row[DOT_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        row[i] = last ? v_load_part(a + i * a_row + at, mask) : v_load(a + i * a_row + at);
    UNROLL
    for (int j = 0; j < columns; j++) {
        const vec column = last ? v_load_part(b[j] + at, mask) : v_load(b[j] + at);
        UNROLL
        for (int i = 0; i < rows; i++)
            acc[i][j] = v_accumulate(acc[i][j], row[i], column);
    }
}

/* The sums of lanes that are half a piece apart, from x and y in turn. */
INLINE vec add_halves(vec x, vec y) { return v_zip_low(x, y) + v_zip_high(x, y); }

/* Lane j of the result is the sum of all the lanes of v[j]. Only the first `count` matter. */
INLINE piece sum_lanes(const vec *v, int count) {
    if (PIECE_LANES == 2)
        return v_fold(add_halves(v[0], v[count > 1]));
    const vec even = add_halves(v[0], v[count > 2 ? 2 : 0]);
    return v_fold(add_halves(even, count > 1 ? add_halves(v[1], v[count > 2 ? 3 : 1]) : even));
}

INLINE void store_sums(piece acc, int64_t count, const char *partial, char *out) {
    if (count >= PIECE_LANES) {
        store_piece(out, partial ? acc + load_piece(partial) : acc);
        return;
    }
    UNROLL
    for (ptrdiff_t j = 0; j < PIECE_LANES - 1; j++)
        if (j < count)
            store_real(out + j * REAL_BYTES,
                       partial ? acc[j] + load_real(partial + j * REAL_BYTES) : acc[j]);
}

/* Computes a tile of the `columns` from `first` on. Past n, it repeats the last column. */
INLINE void block_of_dots(int rows, int columns, const struct microkernel_args *args, int64_t row,
                          int64_t first) {
    const char *a = args->a + row * args->a_row, *b[DOT_COLUMNS];
    const ptrdiff_t bytes = args->steps * REAL_BYTES, a_row = args->a_row;
    const int64_t count = columns < DOT_COLUMNS ? columns : args->n - first;
    accumulators acc;
    UNROLL
    for (int j = 0; j < columns; j++) {
        b[j] = args->b +
               (first + (j < DOT_COLUMNS - 1 ? j : min64(j, count - 1))) * args->b_micropanel;
        UNROLL
        for (int i = 0; i < rows; i++)
            acc[i][j] = (vec){0};
    }

    ptrdiff_t at = 0;
    if (columns == DOT_COLUMNS && args->b_prefetch) {
        const ptrdiff_t distance = min64(args->b_prefetch, bytes),
                        to_next = DOT_COLUMNS * args->b_micropanel - bytes;
        while (at + CACHE_LINE <= bytes) {
            const ptrdiff_t prefetched =
                at + distance < bytes ? at + distance : at + distance + to_next;
            UNROLL
            for (int j = 0; j < columns; j++)
                prefetch_l1(b[j] + prefetched);
            UNROLL
            for (int u = 0; u < CACHE_LINE / VECTOR_BYTES; u++, at += VECTOR_BYTES)
                step(rows, columns, acc, a, a_row, b, at, false, 0);
        }
    }
    for (; at + VECTOR_BYTES <= bytes; at += VECTOR_BYTES)
        step(rows, columns, acc, a, a_row, b, at, false, 0);
    if (at < bytes)
        step(rows, columns, acc, a, a_row, b, at, true,
             v_first((int)((size_t)(bytes - at) / REAL_BYTES)));

    const ptrdiff_t out_row = args->out_row, partial_row = args->partial ? args->partial_row : 0;
    const char *partial =
        args->partial ? args->partial + row * partial_row + first * REAL_BYTES : NULL;
    char *out = args->out + row * out_row + first * REAL_BYTES;
    if (LIKELY(!partial && count >= columns)) {
        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < columns; j += PIECE_LANES)
                store_sums(sum_lanes(&acc[i][j], columns - j), columns - j, NULL,
                           out + i * out_row + j * REAL_BYTES);
        }
        return;
    }
    UNROLL
    for (int i = 0; i < rows; i++) {
        UNROLL
        for (int j = 0; j < columns; j += PIECE_LANES)
            store_sums(sum_lanes(&acc[i][j], columns - j), count - j,
                       partial ? partial + i * partial_row + j * REAL_BYTES : NULL,
                       out + i * out_row + j * REAL_BYTES);
    }
}

INLINE void rows_of_dots(int rows, const struct microkernel_args *args, int64_t row, int64_t end) {
    const int64_t n = args->n;
    const int height = rows <= DOT_ROWS ? rows : DOT_ROWS;
    for (; rows <= DOT_ROWS && row < end; row += rows) {
        int64_t first = 0;
        for (; first + 2 < n; first += DOT_COLUMNS)
            block_of_dots(height, DOT_COLUMNS, args, row, first);
        if (first + 1 < n)
            block_of_dots(height, 2, args, row, first);
        else if (first < n)
            block_of_dots(height, 1, args, row, first);
    }
}

static void rows_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(1, args, row, end);
}
static void rows_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(2, args, row, end);
}
static void rows_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(3, args, row, end);
}
static void rows_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(4, args, row, end);
}
static void rows_5(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(5, args, row, end);
}
static void rows_6(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_dots(6, args, row, end);
}

void PER_VARIANT(inner_products)(struct microkernel_args *args) {
    static rows_function *const by_rows[] = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6};
    ASSUME(args->m > 0 && args->n >= 0 && args->steps >= 0);
    split_rows(args, by_rows, DOT_ROWS);
}

/* Dot products of a few rows of A with the columns of B, for operands that are contiguous along k.
 * B is read once, where it lies: with few rows, transposing it would cost more than the product. */
#include "gemm/kernels/parts.h"

typedef vec sums[DOT_ROWS][DOT_COLUMNS];

INLINE void step(int rows, sums sum, const char *a, ptrdiff_t a_row,
                 const char *const b[DOT_COLUMNS], ptrdiff_t at, bool last, vmask mask) {
    vec row[DOT_ROWS];
    UNROLL
    for (int i = 0; i < rows; i++)
        row[i] = last ? v_load_part(a + i * a_row + at, mask) : v_load(a + i * a_row + at);
    UNROLL
    for (int j = 0; j < DOT_COLUMNS; j++) {
        const vec column = last ? v_load_part(b[j] + at, mask) : v_load(b[j] + at);
        UNROLL
        for (int i = 0; i < rows; i++)
            sum[i][j] = v_accumulate(sum[i][j], row[i], column);
    }
}

/* Lane j of the result is the sum of all the lanes of v[j]. */
INLINE piece sum_lanes(const vec *v) {
    vec t[PIECE_LANES];
    UNROLL
    for (int j = 0; j < PIECE_LANES; j++)
        t[j] = v[j];
    v_transpose_in_pieces(t);
    UNROLL
    for (int half = PIECE_LANES / 2; half; half /= 2) {
        UNROLL
        for (int j = 0; j < half; j++)
            t[j] += t[j + half];
    }
    return v_fold(t[0]);
}

INLINE void store_sums(piece sum, int64_t count, const char *partial, char *out) {
    if (count >= PIECE_LANES) {
        store_piece(out, partial ? sum + load_piece(partial) : sum);
        return;
    }
    UNROLL
    for (ptrdiff_t j = 0; j < PIECE_LANES - 1; j++)
        if (j < count)
            store_real(out + j * REAL_BYTES,
                       partial ? sum[j] + load_real(partial + j * REAL_BYTES) : sum[j]);
}

INLINE void row_of_dots(int rows, const struct tile *tile, int64_t row) {
    const struct tile t = *tile;
    const char *a = t.a + row * t.a_row;
    const ptrdiff_t bytes = t.steps * REAL_BYTES;
    const ptrdiff_t lead = min64(t.b_ahead, bytes),
                    to_next_columns = DOT_COLUMNS * t.b_strip - bytes;
    for (int64_t first = 0; first < t.n; first += DOT_COLUMNS) {
        const char *b[DOT_COLUMNS];
        sums sum;
        UNROLL
        for (int j = 0; j < DOT_COLUMNS; j++) {
            b[j] = t.b + min64(first + j, t.n - 1) * t.b_strip; /* past n, repeat the last one */
            UNROLL
            for (int i = 0; i < rows; i++)
                sum[i][j] = (vec){0};
        }

        ptrdiff_t at = 0;
        while (at + CACHE_LINE <= bytes) {
            const ptrdiff_t ahead = at + lead < bytes ? at + lead : at + lead + to_next_columns;
            UNROLL
            for (int j = 0; j < DOT_COLUMNS; j++)
                prefetch_l1(b[j] + ahead);
            UNROLL
            for (int u = 0; u < CACHE_LINE / VECTOR_BYTES; u++, at += VECTOR_BYTES)
                step(rows, sum, a, t.a_row, b, at, false, 0);
        }
        for (; at < bytes; at += VECTOR_BYTES)
            step(rows, sum, a, t.a_row, b, at, true,
                 v_first((int)min64(LANES, (bytes - at) / REAL_BYTES)));

        UNROLL
        for (int i = 0; i < rows; i++) {
            UNROLL
            for (int j = 0; j < DOT_COLUMNS; j += PIECE_LANES) {
                const ptrdiff_t offset = (first + j) * REAL_BYTES;
                store_sums(sum_lanes(&sum[i][j]), t.n - first - j,
                           t.partial ? t.partial + (row + i) * t.partial_row + offset : NULL,
                           t.out + (row + i) * t.out_row + offset);
            }
        }
    }
}

INLINE void rows_of_dots(int rows, const struct tile *t, int64_t row, int64_t end) {
    for (; rows <= DOT_ROWS && row < end; row += rows)
        row_of_dots(rows <= DOT_ROWS ? rows : DOT_ROWS, t, row);
}

static void rows_1(struct tile *t, int64_t row, int64_t end) { rows_of_dots(1, t, row, end); }
static void rows_2(struct tile *t, int64_t row, int64_t end) { rows_of_dots(2, t, row, end); }
static void rows_3(struct tile *t, int64_t row, int64_t end) { rows_of_dots(3, t, row, end); }
static void rows_4(struct tile *t, int64_t row, int64_t end) { rows_of_dots(4, t, row, end); }
static void rows_5(struct tile *t, int64_t row, int64_t end) { rows_of_dots(5, t, row, end); }
static void rows_6(struct tile *t, int64_t row, int64_t end) { rows_of_dots(6, t, row, end); }

void PER_VARIANT(dots)(struct tile *t) {
    static rows_function *const by_rows[] = {rows_1, rows_2, rows_3, rows_4, rows_5, rows_6};
    split_rows(t, by_rows, DOT_ROWS);
}

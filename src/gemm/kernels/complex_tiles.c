/* The FMA microkernel for complex operands as they lie. Each row of A is two rows of a real tile,
 * one for each part, which are combined after the last step. */
#include "gemm/kernels/complex_sums.h"
#include "gemm/kernels/fma_tile.h"

INLINE void tile(struct shape s, struct microkernel_args *args, int64_t row, const char *b,
                 ptrdiff_t offset) {
    const ptrdiff_t a_step = 2 * args->a_step, b_step = 2 * args->b_step,
                    b_prefetch = args->b_prefetch;
    struct cursor at = cursor_at(s.rows, args->a + row * args->a_row, args->a_row, b);
    accumulators acc, by_imaginary;
    clear_tile(s, acc);
    clear_tile(s, by_imaginary);
    for (int64_t steps = args->steps; steps; steps -= 2) {
        vec column[TILE_VECTORS];
        UNROLL
        for (int j = 0; j < s.vectors; j++) {
            column[j] = load_column(s, at.b, j);
            if (s.vectors == TILE_VECTORS && j * VECTOR_BYTES % CACHE_LINE == 0)
                prefetch_l1(at.b + b_prefetch + j * VECTOR_BYTES);
        }
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            add_multiple(s, acc[i], cursor_row(&at, i), column);
            add_multiple(s, by_imaginary[i], cursor_row(&at, i) + REAL_BYTES, column);
        }
        cursor_advance(&at, s.rows, a_step, b_step);
    }
    const struct part_signs signs = signs_of(args->conjugate);
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            acc[i][j] = complex_sum(acc[i][j], by_imaginary[i][j], signs);
    }
    store_tile(s, acc, args, row, offset);
}

INLINE void rows_of_tiles(int rows, struct microkernel_args *args, int64_t row, int64_t end) {
    for (; row < end; row += rows)
        row_of_tiles(rows, MR / 2, false, args, row);
}

static void rows_1(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(1, args, row, end);
}
static void rows_2(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(2, args, row, end);
}
static void rows_3(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(3, args, row, end);
}
static void rows_4(struct microkernel_args *args, int64_t row, int64_t end) {
    rows_of_tiles(4, args, row, end);
}

#ifdef HALF_WIDTH
microkernel_function HALF_WIDTH(complex_tiles);
#endif

void PER_VARIANT(complex_tiles)(struct microkernel_args *args) {
    static rows_function *const by_rows[MAX_TILE_ROWS / 2] = {rows_1, rows_2, rows_3, rows_4};
    ASSUME(args->m > 0 && args->n % 2 == 0 && args->steps % 2 == 0);
#ifdef HALF_WIDTH
    if (args->n <= LANES / 2) {
        HALF_WIDTH(complex_tiles)(args);
        return;
    }
#endif
    if (args->n <= NR - LANES)
        split_rows(args, by_rows, MAX_TILE_ROWS / 2);
    else
        split_rows(args, by_rows, MR / 2);
}

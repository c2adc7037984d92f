/* How a microkernel steps down the rows of its block, and along k. */
#ifndef MLA_GEMM_KERNELS_K_LOOP_H
#define MLA_GEMM_KERNELS_K_LOOP_H

#include "gemm/prefetch.h"
#include "simd/register_tile.h"

/* Computes the rows from `row` to `end` in tiles of one height. All but the tallest do one tile. */
typedef void rows_function(struct microkernel_args *args, int64_t row, int64_t end);

/* by_rows[r - 1] has tiles of r rows. The last two tiles share what is left, since one or two rows
 * have too few accumulators to cover the latency of an FMA. */
INLINE void split_rows(struct microkernel_args *t, rows_function *const *by_rows, int height) {
    const int64_t m = t->m;
    if (m <= height) {
        by_rows[m - 1](t, 0, m);
        return;
    }
    const int64_t left = m % height ? m % height + height : 0, row = m - left, half = left / 2;
    if (row)
        by_rows[height - 1](t, 0, row);
    if (left) {
        by_rows[left - half - 1](t, row, m - half);
        by_rows[half - 1](t, m - half, m);
    }
}

/* A place along k. x86 addresses three rows of A from one register; GCC would spend one on each. */
struct cursor {
    const char *a[3], *b;
    ptrdiff_t a_row;
};

INLINE struct cursor cursor_at(int rows, const char *a, ptrdiff_t a_row, const char *b) {
    return (struct cursor){
        {a, rows > 3 ? a + 3 * a_row : a, rows > 6 ? a + 6 * a_row : a}, b, a_row};
}

INLINE const char *cursor_row(const struct cursor *at, int i) {
    return at->a[i / 3] + i % 3 * at->a_row;
}

INLINE void cursor_advance(struct cursor *at, int rows, ptrdiff_t a_step, ptrdiff_t b_step) {
    UNROLL
    for (int i = 0; i * 3 < rows; i++)
        at->a[i] = in_register(at->a[i] + a_step);
    at->b = in_register(at->b + b_step);
}

#endif

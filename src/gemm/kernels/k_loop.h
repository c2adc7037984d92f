/* How every kernel walks: down the rows of a block, along k, and through the prefetch list. */
#ifndef MLA_GEMM_KERNELS_K_LOOP_H
#define MLA_GEMM_KERNELS_K_LOOP_H

#include "gemm/kernel.h"

/* Computes the rows from `row` to `end` in tiles of one height. All but the tallest do one tile. */
typedef void rows_function(struct microkernel_args *args, int64_t row, int64_t end);

/* by_rows[r - 1] has tiles of r rows. The last two tiles share what is left, since one or two rows
 * have too few sums to cover the latency of an FMA. */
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

/* Stops the compiler from folding a pointer into others, which costs it more registers. */
INLINE const char *in_register(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Leaves the registers to other values, where the compiler would spill the wrong ones. */
INLINE void in_memory(void *array) { __asm__ volatile("" : : "r"(array) : "memory"); }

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

/* Takes up to `most` adjacent lines from the tile's list. Returns how many. */
INLINE int64_t take_prefetches(struct microkernel_args *t, int64_t most, const char **line) {
    struct prefetch_stream *ahead = t->streams;
    const int64_t count = min64(most, min64(ahead->budget, ahead->run_left));
    *line = ahead->next;
    ahead->next += count * CACHE_LINE;
    if (!(ahead->run_left -= count)) {
        ahead->next = ahead->run_start += ahead->stride;
        ahead->run_left = ahead->run;
    }
    if (!(ahead->budget -= count))
        t->streams++;
    return count;
}

/* The same for a loop that prefetches at each of up to `steps` steps, and then moves on by `pace`.
 * Returns how many steps. */
INLINE int64_t take_paced(struct microkernel_args *t, int64_t steps, const char **line,
                          ptrdiff_t *pace) {
    const int each = t->backlog > 0 || steps < STEPS_PER_PREFETCH ? 1 : STEPS_PER_PREFETCH;
    const int64_t count = take_prefetches(t, each == 1 ? steps : steps / STEPS_PER_PREFETCH, line);
    t->backlog -= count;
    *pace = each == 1 ? CACHE_LINE : CACHE_LINE / STEPS_PER_PREFETCH;
    return count * each;
}

/* Likewise for rounds of STEPS_PER_PREFETCH steps. Once the list is done, `line` stays where it is.
 */
INLINE int64_t take_rounds(struct microkernel_args *t, int64_t steps, const char **line,
                           ptrdiff_t *pace) {
    const int64_t rounds = (int64_t)((uint64_t)steps / STEPS_PER_PREFETCH);
    *pace = t->streams == t->streams_end ? 0 : CACHE_LINE;
    return *pace ? take_prefetches(t, rounds, line) : rounds;
}

#endif

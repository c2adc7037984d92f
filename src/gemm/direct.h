/* The microkernels for products in which each element of B is used too seldom to repay packing it.
 * They keep the contract of kernel.h, and read B as the caller stores it.
 *
 * In those for complex numbers, n and `steps` count reals, and the strides between columns and
 * between steps are half of an element's, as in methods/complex.c. In those for a low-precision B,
 * `micropanels` has only B's type and its scales, one for each column, which may be absent. */
#ifndef MLA_GEMM_DIRECT_H
#define MLA_GEMM_DIRECT_H

#include "gemm/kernel.h"

/* For one kind of B. None of them fuses an epilogue, or keeps the order of k. */
struct direct_microkernels {
    /* Inner products, `dot_mr` rows at a time. A and B are both contiguous along k, and
     * `b_micropanel` leads from one column to the next. Each lane sums a share of the steps. */
    microkernel_function *dots;
    int dot_mr;

    /* The same for one output at a time, which it spreads over several accumulators. Unless B
     * is narrow, the steps of either operand may have any stride. */
    microkernel_function *lone_dots;

    /* Adds up multiples of B's rows, for at most `axpy_mr` rows of A. `b_micropanel` leads from one
     * column to the next, and they are adjacent if m is above 1 or B is narrow. The bits depend on
     * m. It may be NULL. */
    microkernel_function *axpys;
    int axpy_mr;
};

/* Whether an output of m by n reals has too few accumulators in `dots` to cover an FMA's latency.
 */
INLINE bool is_lone(int64_t m, int64_t n) { return m + n <= 3; }

/* The accumulators that `axpys` keeps in L1 while it reads a block of columns. */
enum { AXPY_BYTES = 16 * KIB };

/* Products of tiny matrices, with one in each lane. An element of a matrix is a plane: that element
 * of every item, side by side. The views lead from plane to plane. */
struct across_args {
    int64_t m, n, k;
    int64_t items; /* a multiple of the kernel's nr */
    struct view a, b, out;
    struct fused_epilogue epilogue;
    ptrdiff_t imaginary; /* from the plane of a real part to the other; 0 for real numbers */
    bool conjugate[2];
};

struct direct_kernel {
    /* For bf16, f16 and s8. A base kernel's A is f32, and another's has the kernel's own type. */
    struct direct_microkernels narrow;
    enum row_type row_type; /* of that A */

    /* The rest belongs to base kernels alone. */
    struct direct_microkernels real, complex_numbers;

    /* Like `multiply`, on tiles of half as many rows. Each part of an output is the sum of two
     * chains of FMAs in the order of k, which the transposed product shares. */
    microkernel_function *complex_tiles;

    /* It gives the bits of `multiply`, or of `complex_tiles`. */
    void (*across)(const struct across_args *args);

    /* Optional. It is `multiply`, with the same bits, but puts several rows of a dense output in
     * each vector where it can. One of its permutations reaches so many adjacent elements of A. */
    microkernel_function *short_rows;
    int reach;

    /* Optional, in a kernel for bf16. It is `multiply` without `partial`, and rounds to bf16. */
    microkernel_function *multiply_to_bf16;
};

/* `short_rows` spreads B over a vector for each step, so it takes at most this many. */
enum { MOST_SHORT_ROW_STEPS = 32 };

/* The rows that `short_rows` puts in a vector of so many lanes. With under two it is of no use. */
INLINE int64_t rows_in_a_vector(int64_t lanes, int64_t reach, int64_t bytes, int64_t n, int64_t k,
                                struct view a) {
    if (!reach || 2 * n > lanes || k < 1 || k > MOST_SHORT_ROW_STEPS)
        return 0;
    if (a.row == bytes)
        return lanes / n;
    if (a.row <= 0 || a.column <= 0 || (a.row | a.column) & (bytes - 1))
        return 0;
    const int64_t room = (reach - 1) * bytes - (k - 1) * a.column;
    return room < a.row ? 0 : min64(lanes / n, room / a.row + 1);
}

#endif

/* The kernels on one or two vectors, and the descriptor of this variant. */
#include "linalg/kernels/parts.h"
#include "simd/transpose.h"

enum { UNROLLED = 8, BLOCK = UNROLLED * ELEMENTS };

enum update { AXPY, SWAP, ROTATE, SCALE, SCALE_ON_REAL_AXIS, SCALE_BY_PARTS };

INLINE void update_vector(const enum update kind, const struct multiplier *by, scalar *x, scalar *y,
                          const int count) {
    const vec a = load(x, count), b = kind >= SCALE ? a : load(y, count);
    if (kind == AXPY) {
        store(y, count, add_product(b, a, *by));
    } else if (kind == SWAP) {
        store(x, count, b);
        store(y, count, a);
    } else if (kind == ROTATE) {
        store(x, count, v_fma(a, by[0].direct, b * by[0].crossed));
        store(y, count, v_fma(a, by[1].direct, b * by[1].crossed));
    } else if (kind == SCALE_ON_REAL_AXIS) {
        /* A product with 0 is exact, so fusing changes no bit. */
        store(x, count, product(a, *by));
    } else {
        /* Not fused, so that it rounds as the strided loop does: LAPACK's QR iterations scale a
         * row or a column by one factor, and expect the same bits from either. */
        store(x, count, kind == SCALE ? a * by->direct + v_swap(a) * by->crossed : a * by->direct);
    }
}

/* A store that crosses a cache line costs two, so the loop starts where the last operand is
 * aligned. An element's result does not depend on its lane. */
INLINE void update(const enum update kind, const struct multiplier *by, int64_t n, scalar *x,
                   scalar *y) {
    const int64_t head = n < 2 * BLOCK ? 0 : (int64_t)(-(uintptr_t)y % VECTOR_BYTES / SCALAR_BYTES);
    if (head)
        update_vector(kind, by, x, y, (int)head * PARTS);
    int64_t i = head;
    for (; i + BLOCK <= n; i += BLOCK) {
        UNROLL
        for (int64_t u = 0; u < BLOCK; u += ELEMENTS)
            update_vector(kind, by, x + i + u, y + i + u, 0);
    }
    for (; i + ELEMENTS <= n; i += ELEMENTS)
        update_vector(kind, by, x + i, y + i, 0);
    if (i < n)
        update_vector(kind, by, x + i, y + i, (int)(n - i) * PARTS);
}

static void axpy(int64_t n, scalar alpha, bool conjugate, const scalar *x, scalar *y) {
    const struct multiplier by = multiplier_of(alpha, conjugate);
    update(AXPY, &by, n, (scalar *)x, y);
}

static void scale(int64_t n, scalar alpha, bool by_parts, scalar *x) {
    const struct multiplier by = multiplier_of(alpha, false);
    if (PARTS == 1 || by_parts)
        update(SCALE_BY_PARTS, &by, n, x, x);
    else if (imaginary_part(alpha) == 0)
        update(SCALE_ON_REAL_AXIS, &by, n, x, x);
    else
        update(SCALE, &by, n, x, x);
}

static void swap(int64_t n, scalar *x, scalar *y) { update(SWAP, NULL, n, x, y); }

static void rotate(int64_t n, const real h[4], scalar *x, scalar *y) {
    const struct multiplier by[] = {{v_splat(h[0]), v_splat(h[1])}, {v_splat(h[2]), v_splat(h[3])}};
    update(ROTATE, by, n, x, y);
}

enum reduction { DOT, SIZES, SQUARES, LARGEST_PART, LARGEST_SIZE };

/* Enough to cover the latency of an FMA. A complex dot product has two for each vector. */
enum { CHAINS = 8 };

INLINE vec reduced(const enum reduction kind, vec so_far, vec x, vec y) {
    switch (kind) {
    case DOT:
        return v_fma(x, y, so_far);
    case SIZES:
        return so_far + v_abs(x);
    case SQUARES:
        return v_fma(x * y, x * y, so_far);
    default:
        return v_max(kind == LARGEST_SIZE ? v_abs(x) + v_swap(v_abs(x)) : v_abs(x), so_far);
    }
}

INLINE void reduce_vector(const enum reduction kind, vec *sum, const scalar *x, const scalar *y,
                          vec factor, const int count) {
    const vec a = load(x, count), b = kind == DOT ? load(y, count) : factor;
    sum[0] = reduced(kind, sum[0], a, b);
    if (kind == DOT && PARTS == 2)
        sum[1] = v_fma(a, v_swap(b), sum[1]);
}

/* Leaves the result in sum[0], and that of the swapped parts in sum[1]. */
INLINE void reduce(const enum reduction kind, vec sum[CHAINS], int64_t n, const scalar *x,
                   const scalar *y, vec factor) {
    const int each = 1 + (kind == DOT && PARTS == 2);
    const int64_t block = (int64_t)CHAINS / each * ELEMENTS;
    UNROLL
    for (int u = 0; u < CHAINS; u++)
        sum[u] = (vec){0};
    int64_t i = 0;
    for (; i + block <= n; i += block) {
        UNROLL
        for (int64_t u = 0; u < CHAINS / each; u++)
            reduce_vector(kind, sum + u * each, x + i + u * ELEMENTS, y + i + u * ELEMENTS, factor,
                          0);
    }
    for (; i + ELEMENTS <= n; i += ELEMENTS)
        reduce_vector(kind, sum, x + i, y + i, factor, 0);
    if (i < n)
        reduce_vector(kind, sum + each, x + i, y + i, factor, (int)(n - i) * PARTS);
    UNROLL
    for (int half = CHAINS / 2; half >= each; half /= 2) {
        UNROLL
        for (int u = 0; u < half; u++)
            sum[u] = kind >= LARGEST_PART ? v_max(sum[u], sum[u + half]) : sum[u] + sum[u + half];
    }
}

static scalar dot(int64_t n, bool conjugate, const scalar *x, const scalar *y) {
    vec sum[CHAINS];
    reduce(DOT, sum, n, x, y, (vec){0});
    return dot_from(sum[0], sum[1], conjugate);
}

static real sum_of_sizes(int64_t n, const scalar *x) {
    vec sum[CHAINS];
    reduce(SIZES, sum, n, x, x, (vec){0});
    return total_of(sum[0]);
}

static real sum_of_squares(int64_t n, real factor, const scalar *x) {
    vec sum[CHAINS];
    reduce(SQUARES, sum, n, x, x, v_splat(factor));
    return total_of(sum[0]);
}

static real largest(int64_t n, bool by_parts, const scalar *x) {
    vec most[CHAINS];
    if (PARTS == 2 && !by_parts)
        reduce(LARGEST_SIZE, most, n, x, x, (vec){0});
    else
        reduce(LARGEST_PART, most, n, x, x, (vec){0});
    real result = most[0][0];
    UNROLL
    for (int i = 1; i < LANES; i++)
        result = most[0][i] > result ? most[0][i] : result;
    return result;
}

#if PARTS == 1
static void transpose(const char *from, ptrdiff_t from_row, int64_t rows, int64_t columns, char *to,
                      ptrdiff_t to_row) {
    for (int64_t i = 0; i < rows; i += LANES)
        transpose_band(from + i * from_row, from_row, (int)min64(LANES, rows - i), columns,
                       to + i * REAL_BYTES, to_row, false);
}
#endif

const struct linalg_kernel PER_KERNEL() = {
    .features = ISA_FEATURES,
    .vector_bytes = VECTOR_BYTES,
    .axpy = axpy,
    .scale = scale,
    .swap = swap,
    .rotate = rotate,
    .dot = dot,
    .sum_of_sizes = sum_of_sizes,
    .sum_of_squares = sum_of_squares,
    .largest = largest,
    .panel = PER_KERNEL(panel),
    .substitute = PER_KERNEL(substitute),
#if PARTS == 1
    .transpose = transpose,
#endif
};

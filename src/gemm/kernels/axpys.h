/* A few rows of A times a row-major B, as sums of multiples of its rows.
 *
 * A pass holds a few steps of A in registers, and reads as many rows of B from end to end. That is
 * few enough streams for the hardware's prefetcher. Each pass sums its steps from zero before it
 * adds them to the accumulators in L1, so even one vector of columns waits for no long chain.
 *
 * The file that includes this first defines:
 *
 *   column_scales(type, args, j, count)     what load_column needs of a vector of columns
 *   load_column(type, from, count, scales)  a vector of B, or if `count` is not 0 so many lanes */
#ifndef MLA_GEMM_KERNELS_AXPYS_H
#define MLA_GEMM_KERNELS_AXPYS_H

#include "gemm/kernels/strided.h"

enum { MOST_AXPY_HEIGHT = 4, MOST_PASS_STEPS = 8, AXPY_VECTORS = AXPY_BYTES / VECTOR_BYTES };

/* Prefetching this far along the rows costs nothing in L1, and gains a sixth from L3. Zen 5. */
enum { AXPY_PREFETCH_BYTES = 256 };

/* These are constants wherever these functions are inlined. A complex row counts twice in `height`,
 * once for each part. A slot holds the accumulators of one vector of columns, and any scales. */
struct axpys {
    mulacc_type type; /* of B */
    int height, slot;
    bool strided; /* B's rows are not contiguous. */
};

INLINE ptrdiff_t column_bytes(struct axpys s, const struct microkernel_args *args) {
    return s.strided ? args->b_micropanel : part_bytes(s.type);
}

/* A block of columns. Loads that straddle cache lines cost double, so the vectors start at `start`,
 * where B's rows are aligned. The first and the last move inwards, over their neighbours. */
struct span {
    int64_t start,
        last; /* the columns at which those two would start, and at which the last does */
    int64_t vectors;
    int count; /* the columns, if they are less than a vector; else 0 */
};

INLINE int64_t column_of(struct span span, int64_t vector) {
    return min64(max64(span.start + vector * LANES, 0), span.last);
}

INLINE void add_vector(struct axpys s, int steps, vec weight[][MOST_PASS_STEPS], const char *b,
                       ptrdiff_t b_step, ptrdiff_t b_column, int count, vec *slot) {
    vec sum[MOST_AXPY_HEIGHT];
    const vec scales = slot[s.slot - 1];
    UNROLL
    for (int u = 0; u < steps; u++, b += b_step) {
        if (!count && !s.strided)
            prefetch_l1(b + AXPY_PREFETCH_BYTES);
        const vec column = !s.strided ? load_column(s.type, b, count, scales)
                           : count    ? load_some_strided(b, b_column, count, parts_of(s.type))
                                      : load_strided(s.type, b, b_column);
        UNROLL
        for (int i = 0; i < s.height; i++)
            sum[i] = u ? v_accumulate(sum[i], weight[i][u], column) : weight[i][0] * column;
    }
    UNROLL
    for (int i = 0; i < s.height; i++)
        slot[i] += sum[i];
}

INLINE void pass(struct axpys s, int steps, const struct microkernel_args *args, const char *a,
                 const char *b, struct span span, vec *total) {
    const int parts = parts_of(s.type);
    const ptrdiff_t a_step = parts * args->a_step, b_step = parts * args->b_step,
                    b_column = column_bytes(s, args);
    vec weight[MOST_AXPY_HEIGHT][MOST_PASS_STEPS];
    UNROLL
    for (int u = 0; u < steps; u++, a += a_step) {
        UNROLL
        for (int i = 0; i < s.height; i++)
            weight[i][u] = v_splat(load_real(a + i / parts * args->a_row + i % parts * REAL_BYTES));
    }
    if (span.count > 0) {
        ASSUME(span.count < LANES);
        add_vector(s, steps, weight, b, b_step, b_column, span.count, total);
        return;
    }
    for (int64_t j = 0; j < span.vectors; j++, total += s.slot)
        add_vector(s, steps, weight, b + column_of(span, j) * b_column, b_step, b_column, 0, total);
}

/* Vectors overlap and `out` may be `partial`, so a row is all read before any of it is written. */
static void store_row(const struct microkernel_args *args, int64_t row, int64_t first,
                      struct span span, vec *total, ptrdiff_t slot) {
    const vmask mask = v_first(span.count ? span.count : LANES);
    for (int64_t j = 0; args->partial && j < span.vectors; j++)
        total[j * slot] += v_load_part(args->partial + row * args->partial_row +
                                           (first + column_of(span, j)) * REAL_BYTES,
                                       mask);
    char *out = args->out + row * args->out_row + first * REAL_BYTES;
    if (span.count)
        v_store_part(out, mask, *total);
    else
        for (int64_t j = 0; j < span.vectors; j++)
            v_store(out + column_of(span, j) * REAL_BYTES, total[j * slot]);
}

/* With fewer vectors, the one that aligning adds costs more than it saves. An estimate. */
enum { VECTORS_TO_ALIGN = 6 };

INLINE struct span span_of(struct axpys s, const char *b, ptrdiff_t b_step, int64_t n) {
    const mulacc_type type = s.type;
    if (n < LANES)
        return (struct span){0, 0, 1, (int)n};
    const uintptr_t load_bytes = LANES * part_bytes(type);
    const bool aligns =
        !s.strided && n >= VECTORS_TO_ALIGN * LANES && (uintptr_t)b_step % load_bytes == 0;
    const int64_t early =
        aligns ? (int64_t)((uintptr_t)b % load_bytes) / type_bytes(type) * parts_of(type) : 0;
    return (struct span){-early, n - LANES, div_up(n + early, LANES), 0};
}

INLINE void axpys(mulacc_type type, int rows, bool strided, const struct microkernel_args *args) {
    const int parts = parts_of(type), height = rows * parts;
    const struct axpys s = {type, height, height + is_integer(type), strided};
    /* A's elements take at most three quarters of the registers. Strided loads take much code. */
    const int room = strided ? 4 : VECTOR_REGISTERS * 3 / 4 / height;
    const int together = room >= MOST_PASS_STEPS ? MOST_PASS_STEPS : room >= 4 ? 4 : 2;
    const int64_t most = (int64_t)(AXPY_VECTORS / s.slot) * LANES;
    vec total[AXPY_VECTORS + MOST_AXPY_HEIGHT + 1];
    for (int64_t first = 0; first < args->n; first += most) {
        const char *a = args->a, *b = args->b + first * column_bytes(s, args);
        const struct span span = span_of(s, b, parts * args->b_step, min64(most, args->n - first));
        for (int64_t j = 0; j < span.vectors; j++) {
            UNROLL
            for (int i = 0; i < s.slot; i++)
                total[j * s.slot + i] =
                    i < height ? (vec){0}
                               : column_scales(type, args, first + column_of(span, j), span.count);
            in_memory(total); /* or GCC calls memset, which a short row notices */
        }
        for (int64_t left = args->steps, steps; left; left -= steps) {
            steps = left >= (int64_t)together * parts ? together * parts : parts;
            if (steps > parts)
                pass(s, together, args, a, b, span, total);
            else
                pass(s, 1, args, a, b, span, total);
            a += steps * args->a_step;
            b += steps * args->b_step;
        }
        for (int i = 0; i < height; i += parts) {
            for (vec *sum = total + i; parts == 2 && sum < total + span.vectors * s.slot;
                 sum += s.slot)
                sum[0] = complex_sum(sum[0], sum[1], signs_of(args->conjugate));
            store_row(args, i / parts, first, span, total + i, s.slot);
        }
    }
}

#endif

/* The tile of accumulators of the FMA microkernels: its shape, its way to the output, and how
 * tiles cover a row.
 *
 * A shape's `rows` and `vectors` are constants wherever these functions are inlined. */
#ifndef MLA_GEMM_KERNELS_FMA_TILE_H
#define MLA_GEMM_KERNELS_FMA_TILE_H

#include "gemm/kernels/parts.h"

/* Vectors of half the width give the same bits. They cross fewer cache lines, and some CPUs issue
 * twice as many. This is the name of a microkernel that has them. */
#if defined(__AVX512F__) && REAL_BITS == 64
#define HALF_WIDTH(name) mla_##name##_avx2_f64
#elif defined(__AVX512F__)
#define HALF_WIDTH(name) mla_##name##_avx2_f32
#endif

typedef vec accumulators[MAX_TILE_ROWS][TILE_VECTORS];

/* A tile that is not a whole number of vectors wide moves its last vector left, over columns that
 * the one before it also computes. Only a tile of one vector needs a mask. */
struct shape {
    int rows, vectors;
    ptrdiff_t last; /* the offset of the last vector */
    vmask mask;
    bool lean; /* see fma.c's is_lean */
};

/* The tile of n columns, which need so many vectors. */
INLINE struct shape shape_of(int rows, int vectors, int64_t n, bool lean) {
    return vectors == 1 ? (struct shape){rows, 1, 0, v_first((int)n), lean}
                        : (struct shape){rows, vectors, (n - LANES) * REAL_BYTES, 0, lean};
}

INLINE vec load_column(struct shape s, const char *row, int j) {
    if (s.vectors == 1)
        return v_load_part(row, s.mask);
    return v_load(row + (j == s.vectors - 1 ? s.last : j * VECTOR_BYTES));
}

INLINE void store_column(struct shape s, char *row, int j, vec v) {
    if (s.vectors == 1)
        v_store_part(row, s.mask, v);
    else
        v_store(row + (j == s.vectors - 1 ? s.last : j * VECTOR_BYTES), v);
}

INLINE void clear_tile(struct shape s, accumulators acc) {
    UNROLL
    for (int i = 0; i < s.rows; i++) {
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            acc[i][j] = (vec){0};
    }
}

/* Adds a step of B, times the element at `a`, to a row of the tile. */
INLINE void add_multiple(struct shape s, vec *row, const char *a, const vec *column) {
    if (s.vectors == 1) {
        row[0] = v_accumulate_lone(row[0], a, column[0]);
        return;
    }
    const vec element = v_splat(load_real(a));
    UNROLL
    for (int j = 0; j < s.vectors; j++)
        row[j] = v_accumulate(row[j], element, column[j]);
}

INLINE void add_term(struct shape s, accumulators acc, const struct term *term, int64_t row,
                     ptrdiff_t offset) {
    const vec factor = v_splat((real)term->factor);
    const ptrdiff_t stride = term->view.row;
    const char *from = term->view.data + row * stride;
    if (s.lean || term->view.column) {
        UNROLL
        for (int i = 0; i < s.rows; i++, from += stride) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                acc[i][j] = v_accumulate(acc[i][j], factor, load_column(s, from + offset, j));
        }
        return;
    }
    UNROLL
    for (int i = 0; i < s.rows; i++, from += stride) {
        const vec element = v_splat(load_real(from));
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            acc[i][j] = v_accumulate(acc[i][j], factor, element);
    }
}

INLINE void apply_epilogue(struct shape s, accumulators acc, const struct microkernel_args *args,
                           int64_t row, ptrdiff_t offset) {
    if (!s.lean && args->partial) {
        const char *from = args->partial + row * args->partial_row + offset;
        UNROLL
        for (int i = 0; i < s.rows; i++, from += args->partial_row) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                acc[i][j] += load_column(s, from, j);
        }
    }
    if (args->epilogue.alpha != 1) {
        /* Adding -0 changes nothing. Adding +0 keeps x - x from becoming -0 by a change of sign. */
        const vec alpha = v_splat((real)args->epilogue.alpha);
        const vec zero =
            v_splat(!s.lean && args->epilogue.terms == STARTS_FROM_TERM ? 0 : (real)-0.0);
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                acc[i][j] = v_fma(acc[i][j], alpha, zero);
        }
    }
    for (int term = 0; term < args->epilogue.terms && (!s.lean || !term); term++)
        add_term(s, acc, &args->epilogue.term[term], row, offset);
    if (!s.lean && args->epilogue.clamp) {
        const vec low = v_splat((real)args->epilogue.low),
                  high = v_splat((real)args->epilogue.high);
        UNROLL
        for (int i = 0; i < s.rows; i++) {
            UNROLL
            for (int j = 0; j < s.vectors; j++)
                acc[i][j] = v_clamp(acc[i][j], low, high);
        }
    }
}

/* Stores the tile from `row` down and `offset` bytes along the rows of the output. */
INLINE void store_tile(struct shape s, accumulators acc, const struct microkernel_args *args,
                       int64_t row, ptrdiff_t offset) {
    if (!args->epilogue.plain)
        apply_epilogue(s, acc, args, row, offset);
    const ptrdiff_t out_row = args->out_row;
    char *out = args->out + row * out_row + offset;
    UNROLL
    for (int i = 0; i < s.rows; i++, out += out_row) {
        UNROLL
        for (int j = 0; j < s.vectors; j++)
            store_column(s, out, j, acc[i][j]);
    }
}

/* The file that includes this one defines it. It computes one tile, from `row` down and `offset`
 * bytes along the rows of the output. */
INLINE void tile(struct shape s, struct microkernel_args *args, int64_t row, const char *b,
                 ptrdiff_t offset);

/* Covers the columns with tiles of the full width, which have at most `most` rows, and then one as
 * narrow as will do. */
INLINE void row_of_tiles(int rows, int most, bool lean, struct microkernel_args *args,
                         int64_t row) {
    const char *b = args->b;
    ptrdiff_t offset = 0;
    int64_t n = args->n;
    if (rows <= most)
        for (; n > NR - LANES; n -= NR, b += args->b_micropanel, offset += NR_BYTES)
            tile(shape_of(rows, TILE_VECTORS, min64(n, NR), lean), args, row, b, offset);
    if (TILE_VECTORS > 3 && n > 2 * LANES)
        tile(shape_of(rows, TILE_VECTORS - 1, n, lean), args, row, b, offset);
    else if (TILE_VECTORS > 2 && n > LANES)
        tile(shape_of(rows, 2, n, lean), args, row, b, offset);
    else if (n > 0)
        tile(shape_of(rows, 1, n, lean), args, row, b, offset);
}

#endif

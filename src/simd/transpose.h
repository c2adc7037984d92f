/* Transposing a block of memory through registers. */
#ifndef MLA_SIMD_TRANSPOSE_H
#define MLA_SIMD_TRANSPOSE_H

#include "simd/simd.h"

INLINE void v_transpose(vec v[LANES]) {
    UNROLL
    for (ptrdiff_t p = 0; p < PIECES; p++)
        v_transpose_in_pieces(v + p * PIECE_LANES);
    UNROLL
    for (int i = 0; i < PIECE_LANES; i++) {
        vec across[PIECES];
        UNROLL
        for (int p = 0; p < PIECES; p++)
            across[p] = v[p * PIECE_LANES + i];
        v_transpose_of_pieces(across);
        UNROLL
        for (int p = 0; p < PIECES; p++)
            v[p * PIECE_LANES + i] = across[p];
    }
}

/* LANES by LANES elements, read as whole vectors: each cache line is then needed only once, which
 * matters when a power-of-two stride puts all the rows in one set of the cache. */
INLINE void transpose_square(const char *from, ptrdiff_t from_row, char *to, ptrdiff_t to_row) {
    vec v[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++, from += from_row)
        v[i] = v_load(from);
    v_transpose(v);
    UNROLL
    for (int i = 0; i < LANES; i++)
        v_store(to + i * to_row, v[i]);
}

/* A vector for each of PIECE_LANES columns, of up to LANES rows. Missing rows load as zeros. */
INLINE void load_strip(const char *from, ptrdiff_t from_row, int rows, vec v[PIECE_LANES]) {
    UNROLL
    for (int i = 0; i < PIECE_LANES; i++) {
        piece pieces[PIECES];
        UNROLL
        for (int p = 0; p < PIECES; p++) {
            const int row = p * PIECE_LANES + i;
            pieces[p] = row < rows ? load_piece(from + row * from_row) : (piece){0};
        }
        v[i] = v_join(pieces);
    }
    v_transpose_in_pieces(v);
}

INLINE void transpose_strip(const char *from, ptrdiff_t from_row, int rows, char *to,
                            ptrdiff_t to_row, bool padded) {
    vec v[PIECE_LANES];
    load_strip(from, from_row, rows, v);
    UNROLL
    for (int i = 0; i < PIECE_LANES; i++) {
        if (padded)
            v_store(to + i * to_row, v[i]);
        else
            v_store_part(to + i * to_row, v_first(rows), v[i]);
    }
}

/* Up to LANES rows by any number of columns: to[j][i] = from[i][j]. With `padded`, each row of `to`
 * has room for a whole vector. */
INLINE void transpose_band(const char *from, ptrdiff_t from_row, int rows, int64_t columns,
                           char *to, ptrdiff_t to_row, bool padded) {
    int64_t j = 0;
    if (rows == LANES)
        for (; j + LANES <= columns; j += LANES)
            transpose_square(from + j * REAL_BYTES, from_row, to + j * to_row, to_row);
    if (columns >= PIECE_LANES)
        for (; j < columns; j += PIECE_LANES) {
            const int64_t at = min64(j, columns - PIECE_LANES); /* the last strip overlaps */
            transpose_strip(from + at * REAL_BYTES, from_row, rows, to + at * to_row, to_row,
                            padded);
        }
    for (; j < columns; j++) {
        const char *element = from + j * REAL_BYTES;
        char *row = to + j * to_row;
        ptrdiff_t i = 0;
        for (; i + PIECE_LANES <= rows; i += PIECE_LANES) {
            piece gathered = {0};
            UNROLL
            for (int lane = 0; lane < PIECE_LANES; lane++, element += from_row)
                gathered[lane] = load_real(element);
            store_piece(row + i * REAL_BYTES, gathered);
        }
        for (; i < rows; i++, element += from_row)
            store_real(row + i * REAL_BYTES, load_real(element));
    }
}

#endif

/* How a [k, n] matrix in a block format is packed. Blocks go along k.
 *
 * It is cut into micro-panels of nr columns, and the columns past n are zeros. A micro-panel is a
 * sequence of block rows, each the nr blocks that cover the same steps of k. So a product with one
 * row of A reads a single stream, scales included. In a block row, each of these parts is nr
 * entries, one for each column, so that a vector's lanes are columns, as in the microkernels:
 *
 *     scale | offset | group 0 | group 1 | ... | slice 0 | slice 1 | ...
 *
 * A group is its scale and then its offset, or one byte for both. A slice is 32 steps of codes, in
 * `code_bits` parts whose entries are 32-bit words. A code of 3, 5 or 6 bits is split into a low
 * and a high plane, of 2 + 1, 4 + 1 or 4 + 2 bits, and the low plane's words come first.
 *
 * A quad is four consecutive steps, the unit of the int8 dot-product instructions. The bytes of a
 * word belong to steps 0 to 3 of a quad, and a plane of b bits has 8 / b quads in each word:
 *
 *                 byte 3      byte 2      byte 1      byte 0
 *     4 bits    [ 7   3 ]   [ 6   2 ]   [ 5   1 ]   [ 4   0 ]      (the numbers are steps)
 *     2 bits    [15 11 7 3] [14 10 6 2] [13 9 5 1]  [12 8 4 0]
 *
 * So one shift and one mask give a quad of each column, in order, ready for such an instruction.
 * Every part is as narrow as in a file, except that group scales are rounded up to whole bytes. */
#ifndef MLA_FORMAT_BLOCK_MATRIX_H
#define MLA_FORMAT_BLOCK_MATRIX_H

#include "format/block_format.h"

enum { SLICE_STEPS = 32, SLICE_QUADS = SLICE_STEPS / 4, MAX_BLOCK_NR = 64 };

struct block_matrix {
    const struct block_format *format;
    char *data;
    int nr;
    int block_shift, group_shift; /* the logarithms of the steps in each */

    /* The bytes from the start of a block row to these parts. The scales are at its start. */
    ptrdiff_t offset_at, groups_at, slices_at;

    ptrdiff_t group_bytes, slice_bytes, block_row_bytes, micropanel_bytes;

    /* Whether a scale or an offset is infinite, or a scale is over 2^LARGEST_USUAL_EXPONENT. */
    bool has_extreme_scales;
};

/* The product's fast microkernels multiply a scale by more than a level: by a bias, or by a sum of
 * products of bytes, which with a group's scale is below 2^29. Up to this power of two that is
 * finite. Weights with a larger scale are multiplied only as their values. */
enum { LARGEST_USUAL_EXPONENT = 96 };

/* The bits of a code that are in the low plane: the largest power of 2 that fits. */
static inline int low_plane_bits(int code_bits) {
    return code_bits >= 8 ? 8 : code_bits >= 4 ? 4 : 2;
}

/* The logarithm of the steps that a product adds up in integers: a group, but at most a slice. */
static inline int summed_group_shift(const struct block_format *format) {
    return __builtin_ctzll(min64(format->group_weights, SLICE_STEPS));
}

/* Returns the block row that holds step l of micro-panel number `index`. */
static inline char *block_row_at(const struct block_matrix *matrix, int64_t index, int64_t l) {
    return matrix->data + index * matrix->micropanel_bytes +
           (l >> matrix->block_shift) * matrix->block_row_bytes;
}

/* Returns the layout for k steps, a whole number of blocks, with `data` still NULL. */
struct block_matrix mla_block_matrix(const struct block_format *format, int64_t k, int nr);

/* Fills micro-panel number `index` from a file's blocks. `from` holds `columns` columns, at most
 * nr, one after another. Returns whether any of their scales is extreme. */
bool mla_pack_block_micropanel(const struct block_matrix *to, int64_t index, const uint8_t *from,
                               int columns);

#endif

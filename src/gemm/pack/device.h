/* Weights in a block format, as a back end takes them. It is C and C++. The back end keeps them in
 * a layout of its own. format/block_format.h defines the terms. */
#ifndef MLA_GEMM_PACK_DEVICE_H
#define MLA_GEMM_PACK_DEVICE_H

#include "gemm/device.h"

/* n columns of k weights, in one of GGUF's formats. A scale is an f16 or an exponent. */
struct device_blocks {
    char *data;
    int64_t n, k;
    const char *format;
    int weights, bytes; /* of a block in a file */
    int code_bits, zero, group_weights;
    bool has_table, has_exponents, has_offset, has_group_scales;
    int8_t table[16];
};

/* Says which bit of a file's block one bit of a field is. It is 0 for a bit that is always 0. */
typedef uint16_t block_bit;
enum { BLOCK_BIT_INDEX = 0x3fff, BLOCK_BIT_EXISTS = 0x4000, BLOCK_BIT_INVERTED = 0x8000 };

/* These are the members of a `block_parts`, each from its lowest bit. With them a back end can read
 * and write the blocks of any format. */
struct block_bits {
    block_bit code[256][8], group_scale[16][8], group_offset[16][8], scale[16], offset[16];
};

/* Fills `blocks` from a file's bytes, which are on the device and have any alignment, or with
 * `exports` does the reverse. A query, which may be of empty weights, only sets `*bytes` to the
 * memory that `blocks` needs. */
struct device_block_copy {
    struct device_blocks blocks;
    const struct block_bits *bits;
    char *file;
    bool exports;
    int64_t *bytes;
};

/* `b` takes the place of the product's, which is a single byte. k is not 0, and `a` is a float. */
struct device_block_product {
    struct device_product product;
    struct device_blocks b;
};

/* `from` takes the place of that of `rows`, which are its columns if they have `groups_in_rows`. */
struct device_block_rows {
    struct device_rows rows;
    struct device_blocks from;
};

#endif

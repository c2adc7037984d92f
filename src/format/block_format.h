/* The descriptor of a block format: weights that come in blocks of a fixed size, each with its own
 * scales among its codes, as in GGUF files. Every such format is a case of
 *
 *     weight = (scale * group scale) * level(code) + (offset * group offset)
 *
 * where each operation is rounded to f32. A format says which of those parts it has and how wide
 * they are, and takes one block of a file apart or puts it together. All else is shared, and driven
 * by the descriptor: the packed layout in block_matrix.h, and its decoding on each ISA in
 * kernels/blocks.h. */
#ifndef MLA_FORMAT_BLOCK_FORMAT_H
#define MLA_FORMAT_BLOCK_FORMAT_H

#include "base/base.h"
#include "mulacc/runtime.h"

enum { MAX_BLOCK_WEIGHTS = 256, MIN_GROUP_WEIGHTS = 16, MAX_GROUP_WEIGHTS = 128 };

/* One block, taken apart. Members that its format lacks are ignored. */
struct block_parts {
    uint8_t codes[MAX_BLOCK_WEIGHTS]; /* in the order of the weights; each below 2^code_bits */
    int8_t group_scales[MAX_BLOCK_WEIGHTS / MIN_GROUP_WEIGHTS];
    uint8_t group_offsets[MAX_BLOCK_WEIGHTS / MIN_GROUP_WEIGHTS];
    uint32_t scale;  /* the bits of a number of the format's scale_type, which may be negative */
    uint16_t offset; /* the bits of an f16 */
};

struct block_format {
    const char *name; /* as mulacc_pack_blocks takes it */
    int weights;      /* in a block: 32, 64, 128 or 256 */
    int bytes;        /* of a block in a file */

    /* Takes apart the block at `from`, which has any alignment. */
    void (*parse)(const uint8_t *restrict from, struct block_parts *restrict to);

    int code_bits; /* 2 to 6, or 8 */
    enum level_type {
        LEVEL_INTEGER, /* code - zero, modulo 256, as an s8 */
        LEVEL_TABLE,   /* table[code], for codes of 4 bits */
        LEVEL_E4M3,    /* the code is an 8-bit float: OCP's E4M3, which has no infinities */
        LEVEL_E5M2     /* the code is the upper byte of an f16 */
    } level_type;
    int zero;
    int8_t table[16];

    enum scale_type {
        SCALE_F16,
        SCALE_F32,
        SCALE_EXPONENT /* a byte e, which stands for 2^(e - 128) */
    } scale_type;
    bool has_offset; /* Then the levels are the codes themselves, and have at most 6 bits. */

    /* The second level of scales. With `has_offset` each group has an offset too. */
    int group_weights; /* 16 to 128, a power of 2; for NO_GROUP_SCALES, those of the block */
    enum group_type {
        NO_GROUP_SCALES, /* they count as 1 */
        GROUP_BYTES,     /* a scale is an s8, and an offset a u8 */
        GROUP_NIBBLES    /* both are 0 to 15, and are packed into one byte */
    } group_type;

    /* The bits that a file has for a group's scale, and for its offset. With `has_offset` both are
     * unsigned. Otherwise the scale is signed. */
    int group_bits;

    /* The inverse of `parse`: writes the block to `to`, which has any alignment. */
    void (*serialise)(const struct block_parts *restrict from, uint8_t *restrict to);
};

/* Whether the levels are s8, so that a quantised A can be multiplied by them as integers. */
static inline bool has_integer_levels(const struct block_format *format) {
    return format->level_type == LEVEL_INTEGER || format->level_type == LEVEL_TABLE;
}

/* Every format, and then NULL. */
extern const struct block_format *const mla_block_formats[];

/* Fails with a message that lists the names, if `name` is none of them. */
mulacc_status mla_find_block_format(const char *name, const struct block_format **format);

#endif

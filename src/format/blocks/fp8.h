/* The three layouts of an FP8 block, which E4M3 and E5M2 share: a scale, and then the codes. */
#ifndef MLA_FORMAT_BLOCKS_FP8_H
#define MLA_FORMAT_BLOCKS_FP8_H

#include "format/blocks/fields.h"

INLINE void read_fp8(int weights, const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le32(from);
    memcpy(to->codes, from + 4, weights);
}

INLINE void write_fp8(int weights, const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le32(to, from->scale);
    memcpy(to + 4, from->codes, weights);
}

static inline void parse_fp8_128(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_fp8(128, from, to);
}

static inline void serialise_fp8_128(const struct block_parts *restrict from,
                                     uint8_t *restrict to) {
    write_fp8(128, from, to);
}

static inline void parse_fp8_32(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_fp8(32, from, to);
}

static inline void serialise_fp8_32(const struct block_parts *restrict from, uint8_t *restrict to) {
    write_fp8(32, from, to);
}

/* An MXFP8 block's exponent has the bias 127, where SCALE_EXPONENT has 128 and no NaN. So a NaN
 * moves to the codes. This one is NaN both as E4M3 and as E5M2. */
static inline void parse_mxfp8(const uint8_t *restrict from, struct block_parts *restrict to) {
    const bool is_nan = from[0] == 255;
    to->scale = is_nan ? 128 : from[0] + 1;
    for (int i = 0; i < 32; i++)
        to->codes[i] = from[1 + i] | (is_nan ? 0x7f : 0);
}

static inline void serialise_mxfp8(const struct block_parts *restrict from, uint8_t *restrict to) {
    to[0] = from->scale ? from->scale - 1 : 0; /* Only a block of padding has the exponent 0. */
    memcpy(to + 1, from->codes, 32);
}

#endif

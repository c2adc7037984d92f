/* The fields that blocks are made of, for each format's `parse` and `serialise`. */
#ifndef MLA_FORMAT_BLOCKS_FIELDS_H
#define MLA_FORMAT_BLOCKS_FIELDS_H

#include <string.h>

#include "format/block_format.h"

enum { F16_SIGN = 0x8000 };

/* Files are little-endian. */
INLINE uint16_t load_le16(const uint8_t *from) { return from[0] | from[1] << 8; }
INLINE uint32_t load_le32(const uint8_t *from) {
    return load_le16(from) | (uint32_t)load_le16(from + 2) << 16;
}

INLINE void store_le16(uint8_t *to, uint16_t value) {
    to[0] = (uint8_t)value;
    to[1] = value >> 8;
}

INLINE void store_le32(uint8_t *to, uint32_t value) {
    store_le16(to, (uint16_t)value);
    store_le16(to + 2, value >> 16);
}

/* A plane holds the same few bits of each of some values. Its bytes come in runs. A run has as many
 * consecutive values in the lowest bits of its bytes, the next as many in the bits above, and so
 * on. With 4 bits and runs of 16, byte 0 has values 0 and 16, and byte 16 has values 32 and 48.
 *
 * Every member is a constant, so the loops below become a few vector instructions for each run. */
struct plane {
    int values;
    int first, bits; /* which bits of a value it has */
    int run;
};

/* Returns a byte's bits 0 to 7 in bytes 0 to 7. Compilers do not vectorise that by themselves. */
INLINE uint64_t spread_bits(uint8_t byte) {
    const uint64_t ones = 0x0101010101010101;
    return ((byte * ones & 0x8040201008040201) + 0x7f * ones) >> 7 & ones;
}

/* The plane that starts at bit 0 sets the values, and so comes first. Any other adds to them. */
INLINE void read_plane(struct plane p, const uint8_t *restrict from, uint8_t *restrict values) {
    const int per_byte = 8 / p.bits, mask = (1 << p.bits) - 1;
    if (p.bits == 1 && p.run == 1) {
        UNROLL
        for (int at = 0; at < p.values; at += 8) {
            uint64_t eight;
            memcpy(&eight, values + at, sizeof eight);
            eight |= spread_bits(from[at / 8]) << p.first;
            memcpy(values + at, &eight, sizeof eight);
        }
        return;
    }
    UNROLL
    for (int r = 0; r < p.values / p.run; r++, values += p.run) {
        const uint8_t *run = from + r / per_byte * p.run;
        for (int i = 0; i < p.run; i++)
            values[i] = (p.first ? values[i] : 0) | (run[i] >> r % per_byte * p.bits & mask)
                                                        << p.first;
    }
}

INLINE void write_plane(struct plane p, const uint8_t *restrict values, uint8_t *restrict to) {
    const int per_byte = 8 / p.bits, mask = (1 << p.bits) - 1;
    UNROLL
    for (int r = 0; r < p.values / p.run; r++, values += p.run) {
        uint8_t *run = to + r / per_byte * p.run;
        const int shift = r % per_byte * p.bits;
        for (int i = 0; i < p.run; i++)
            run[i] = (shift ? run[i] : 0) | (values[i] >> p.first & mask) << shift;
    }
}

/* Q4_K and Q5_K start with the same 16 bytes, which q4_k.c describes. */
INLINE void read_k_scales(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    to->offset = load_le16(from + 2) ^ F16_SIGN;
    const uint32_t s = load_le32(from + 4), m = load_le32(from + 8), both = load_le32(from + 12);
    const uint32_t six = 0x3f3f3f3f, low = 0x0f0f0f0f, high = 0x30303030;
    store_le32((uint8_t *)to->group_scales, s & six);
    store_le32((uint8_t *)to->group_scales + 4, (both & low) | (s >> 2 & high));
    store_le32(to->group_offsets, m & six);
    store_le32(to->group_offsets + 4, (both >> 4 & low) | (m >> 2 & high));
}

INLINE void write_k_scales(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    store_le16(to + 2, from->offset ^ F16_SIGN);
    const int8_t *s = from->group_scales;
    const uint8_t *m = from->group_offsets;
    for (int g = 0; g < 4; g++) {
        to[4 + g] = s[g] | s[4 + g] >> 4 << 6;
        to[8 + g] = m[g] | m[4 + g] >> 4 << 6;
        to[12 + g] = (s[4 + g] & 15) | m[4 + g] << 4;
    }
}

/* IQ4_NL has the same block as Q4_0, which q4_0.c describes. */
static const struct plane q4_0_codes = {.values = 32, .bits = 4, .run = 16};

static inline void parse_q4_0(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    read_plane(q4_0_codes, from + 2, to->codes);
}

static inline void serialise_q4_0(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    write_plane(q4_0_codes, from->codes, to + 2);
}

/* The levels of IQ4_NL and IQ4_XS, which are closer together near zero. */
#define IQ4_LEVELS                                                                                 \
    { -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113 }

#endif

/* GGUF's Q8_0. A block is 32 weights d q, in 34 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 33    q, each an s8
 *
 * Codes are unsigned in every format, so a code is q + 128. */
#include "format/blocks/fields.h"

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    for (int i = 0; i < 32; i++)
        to->codes[i] = from[2 + i] ^ 128;
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    for (int i = 0; i < 32; i++)
        to[2 + i] = from->codes[i] ^ 128;
}

const struct block_format mla_format_q8_0 = {
    .name = "q8_0",
    .weights = 32,
    .bytes = 34,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 8,
    .level_type = LEVEL_INTEGER,
    .zero = 128,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

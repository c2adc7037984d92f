/* GGUF's Q4_1. A block is 32 weights d q + m, in 20 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 3     m, an f16
 *     4 to 19    the codes q, as in Q4_0
 */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 32, .bits = 4, .run = 16};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    to->offset = load_le16(from + 2);
    read_plane(codes, from + 4, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    store_le16(to + 2, from->offset);
    write_plane(codes, from->codes, to + 4);
}

const struct block_format mla_format_q4_1 = {
    .name = "q4_1",
    .weights = 32,
    .bytes = 20,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 4,
    .level_type = LEVEL_INTEGER,
    .scale_type = SCALE_F16,
    .has_offset = true,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

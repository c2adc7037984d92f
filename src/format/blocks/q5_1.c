/* GGUF's Q5_1. A block is 32 weights d q + m, in 24 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 3     m, an f16
 *     4 to 23    the codes q, as in Q5_0
 */
#include "format/blocks/fields.h"

static const struct plane low = {.values = 32, .bits = 4, .run = 16};
static const struct plane high = {.values = 32, .first = 4, .bits = 1, .run = 1};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    to->offset = load_le16(from + 2);
    read_plane(low, from + 8, to->codes);
    read_plane(high, from + 4, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    store_le16(to + 2, from->offset);
    write_plane(low, from->codes, to + 8);
    write_plane(high, from->codes, to + 4);
}

const struct block_format mla_format_q5_1 = {
    .name = "q5_1",
    .weights = 32,
    .bytes = 24,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 5,
    .level_type = LEVEL_INTEGER,
    .scale_type = SCALE_F16,
    .has_offset = true,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

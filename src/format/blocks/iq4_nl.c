/* GGUF's IQ4_NL. A block is 32 weights d table[q], in 18 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 17    the codes q, as in Q4_0
 */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 32, .bits = 4, .run = 16};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    read_plane(codes, from + 2, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    write_plane(codes, from->codes, to + 2);
}

const struct block_format mla_format_iq4_nl = {
    .name = "iq4_nl",
    .weights = 32,
    .bytes = 18,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 4,
    .level_type = LEVEL_TABLE,
    .table = IQ4_LEVELS,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

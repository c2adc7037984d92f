/* GGUF's Q5_0. A block is 32 weights d (q - 16), in 22 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 5     the high bit of each code q, in order from bit 0 of the first byte
 *     6 to 21    their low four bits, as in Q4_0
 */
#include "format/blocks/fields.h"

static const struct plane low = {.values = 32, .bits = 4, .run = 16};
static const struct plane high = {.values = 32, .first = 4, .bits = 1, .run = 1};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    read_plane(low, from + 6, to->codes);
    read_plane(high, from + 2, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    write_plane(low, from->codes, to + 6);
    write_plane(high, from->codes, to + 2);
}

const struct block_format mla_format_q5_0 = {
    .name = "q5_0",
    .weights = 32,
    .bytes = 22,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 5,
    .level_type = LEVEL_INTEGER,
    .zero = 16,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

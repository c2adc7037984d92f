/* GGUF's IQ4_XS. A block is 256 weights d (s - 32) table[q], with an s for each 32 of them, in 136
 * bytes:
 *
 *     0 to 1      d, an f16
 *     2 to 3      the high two bits of each s
 *     4 to 7      their low four bits
 *     8 to 135    the codes q, each 32 as in Q4_0
 */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 256, .bits = 4, .run = 16};
static const struct plane low_scales = {.values = 8, .bits = 4, .run = 1};
static const struct plane high_scales = {.values = 8, .first = 4, .bits = 2, .run = 1};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = load_le16(from);
    uint8_t s[8];
    read_plane(low_scales, from + 4, s);
    read_plane(high_scales, from + 2, s);
    for (int g = 0; g < 8; g++)
        to->group_scales[g] = (int8_t)(s[g] - 32);
    read_plane(codes, from + 8, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    store_le16(to, from->scale);
    uint8_t s[8];
    for (int g = 0; g < 8; g++)
        s[g] = from->group_scales[g] + 32;
    write_plane(low_scales, s, to + 4);
    write_plane(high_scales, s, to + 2);
    write_plane(codes, from->codes, to + 8);
}

const struct block_format mla_format_iq4_xs = {
    .name = "iq4_xs",
    .weights = 256,
    .bytes = 136,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 4,
    .level_type = LEVEL_TABLE,
    .table = IQ4_LEVELS,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = GROUP_BYTES,
    .group_bits = 6,
};

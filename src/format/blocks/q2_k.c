/* GGUF's Q2_K. A block is 256 weights d s q - dmin m, with an s and an m for each 16 of them, in 84
 * bytes:
 *
 *      0 to 15    s in the low half of each byte, and m in the high
 *     16 to 79    the codes q
 *     80 to 81    d, an f16
 *     82 to 83    dmin, an f16
 */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 256, .bits = 2, .run = 32};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    for (int g = 0; g < 16; g++) {
        to->group_scales[g] = (int8_t)(from[g] & 15);
        to->group_offsets[g] = from[g] >> 4;
    }
    read_plane(codes, from + 16, to->codes);
    to->scale = load_le16(from + 80);
    to->offset = load_le16(from + 82) ^ F16_SIGN;
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    for (int g = 0; g < 16; g++)
        to[g] = from->group_scales[g] | from->group_offsets[g] << 4;
    write_plane(codes, from->codes, to + 16);
    store_le16(to + 80, from->scale);
    store_le16(to + 82, from->offset ^ F16_SIGN);
}

const struct block_format mla_format_q2_k = {
    .name = "q2_k",
    .weights = 256,
    .bytes = 84,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 2,
    .level_type = LEVEL_INTEGER,
    .scale_type = SCALE_F16,
    .has_offset = true,
    .group_weights = 16,
    .group_type = GROUP_NIBBLES,
    .group_bits = 4,
};

/* GGUF's Q3_K. A block is 256 weights d (s - 32) (q - 4), with an s for each 16 of them, in 110
 * bytes:
 *
 *       0 to 31     the high bit of each code q
 *      32 to 95     their low two bits
 *      96 to 103    the low four bits of each s
 *     104 to 107    their high two bits
 *     108 to 109    d, an f16
 */
#include "format/blocks/fields.h"

static const struct plane low = {.values = 256, .bits = 2, .run = 32};
static const struct plane high = {.values = 256, .first = 2, .bits = 1, .run = 32};
static const struct plane low_scales = {.values = 16, .bits = 4, .run = 8};
static const struct plane high_scales = {.values = 16, .first = 4, .bits = 2, .run = 4};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_plane(low, from + 32, to->codes);
    read_plane(high, from, to->codes);
    uint8_t s[16];
    read_plane(low_scales, from + 96, s);
    read_plane(high_scales, from + 104, s);
    for (int g = 0; g < 16; g++)
        to->group_scales[g] = (int8_t)(s[g] - 32);
    to->scale = load_le16(from + 108);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    write_plane(low, from->codes, to + 32);
    write_plane(high, from->codes, to);
    uint8_t s[16];
    for (int g = 0; g < 16; g++)
        s[g] = from->group_scales[g] + 32;
    write_plane(low_scales, s, to + 96);
    write_plane(high_scales, s, to + 104);
    store_le16(to + 108, from->scale);
}

const struct block_format mla_format_q3_k = {
    .name = "q3_k",
    .weights = 256,
    .bytes = 110,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 3,
    .level_type = LEVEL_INTEGER,
    .zero = 4,
    .scale_type = SCALE_F16,
    .group_weights = 16,
    .group_type = GROUP_BYTES,
    .group_bits = 6,
};

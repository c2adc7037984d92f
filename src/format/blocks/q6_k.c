/* GGUF's Q6_K. A block is 256 weights d s (q - 32), with an s for each 16 of them, in 210 bytes:
 *
 *       0 to 127    the low four bits of the codes q
 *     128 to 191    their high two bits
 *     192 to 207    s, each an s8
 *     208 to 209    d, an f16
 */
#include "format/blocks/fields.h"

static const struct plane low = {.values = 256, .bits = 4, .run = 64};
static const struct plane high = {.values = 256, .first = 4, .bits = 2, .run = 32};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_plane(low, from, to->codes);
    read_plane(high, from + 128, to->codes);
    memcpy(to->group_scales, from + 192, 16);
    to->scale = load_le16(from + 208);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    write_plane(low, from->codes, to);
    write_plane(high, from->codes, to + 128);
    memcpy(to + 192, from->group_scales, 16);
    store_le16(to + 208, from->scale);
}

const struct block_format mla_format_q6_k = {
    .name = "q6_k",
    .weights = 256,
    .bytes = 210,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 6,
    .level_type = LEVEL_INTEGER,
    .zero = 32,
    .scale_type = SCALE_F16,
    .group_weights = 16,
    .group_type = GROUP_BYTES,
    .group_bits = 8,
};

/* GGUF's Q5_K. A block is 256 weights d s q - dmin m, with an s and an m of six bits for each 32 of
 * them, in 176 bytes:
 *
 *      0 to 15     d, dmin, s and m, as in Q4_K
 *     16 to 47     the high bit of each code q
 *     48 to 175    their low four bits
 */
#include "format/blocks/fields.h"

static const struct plane low = {.values = 256, .bits = 4, .run = 32};
static const struct plane high = {.values = 256, .first = 4, .bits = 1, .run = 32};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_k_scales(from, to);
    read_plane(low, from + 48, to->codes);
    read_plane(high, from + 16, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    write_k_scales(from, to);
    write_plane(low, from->codes, to + 48);
    write_plane(high, from->codes, to + 16);
}

const struct block_format mla_format_q5_k = {
    .name = "q5_k",
    .weights = 256,
    .bytes = 176,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 5,
    .level_type = LEVEL_INTEGER,
    .scale_type = SCALE_F16,
    .has_offset = true,
    .group_weights = 32,
    .group_type = GROUP_BYTES,
    .group_bits = 6,
};

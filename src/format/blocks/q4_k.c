/* GGUF's Q4_K. A block is 256 weights d s q - dmin m, with an s and an m of six bits for each 32 of
 * them, in 144 bytes:
 *
 *      0 to 1      d, an f16
 *      2 to 3      dmin, an f16
 *      4 to 7      the first four s, each below the high two bits of one of the last four
 *      8 to 11     likewise m
 *     12 to 15     the low four bits of the last four s, each below those of its m
 *     16 to 143    the codes q
 */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 256, .bits = 4, .run = 32};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    read_k_scales(from, to);
    read_plane(codes, from + 16, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    write_k_scales(from, to);
    write_plane(codes, from->codes, to + 16);
}

const struct block_format mla_format_q4_k = {
    .name = "q4_k",
    .weights = 256,
    .bytes = 144,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 4,
    .level_type = LEVEL_INTEGER,
    .scale_type = SCALE_F16,
    .has_offset = true,
    .group_weights = 32,
    .group_type = GROUP_BYTES,
    .group_bits = 6,
};

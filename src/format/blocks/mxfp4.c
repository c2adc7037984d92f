/* GGUF's MXFP4. A block is 32 weights 2^(e - 127) q, in 17 bytes:
 *
 *     0          e
 *     1 to 16    the codes q, each an E2M1 float, placed as in Q4_0
 *
 * The levels are twice the floats, which makes them whole, and the scale is half as much. */
#include "format/blocks/fields.h"

static const struct plane codes = {.values = 32, .bits = 4, .run = 16};

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    to->scale = from[0];
    read_plane(codes, from + 1, to->codes);
}

static void serialise(const struct block_parts *restrict from, uint8_t *restrict to) {
    to[0] = (uint8_t)from->scale;
    write_plane(codes, from->codes, to + 1);
}

const struct block_format mla_format_mxfp4 = {
    .name = "mxfp4",
    .weights = 32,
    .bytes = 17,
    .parse = parse,
    .serialise = serialise,
    .code_bits = 4,
    .level_type = LEVEL_TABLE,
    .table = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
    .scale_type = SCALE_EXPONENT,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

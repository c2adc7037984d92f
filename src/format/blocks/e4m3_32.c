/* FP8. A block is 32 weights d q, in 36 bytes:
 *
 *     0 to 3     d, an f32
 *     4 to 35    the codes q, each an E4M3 float
 */
#include "format/blocks/fp8.h"

const struct block_format mla_format_e4m3_32 = {
    .name = "e4m3_32",
    .weights = 32,
    .bytes = 36,
    .parse = parse_fp8_32,
    .serialise = serialise_fp8_32,
    .code_bits = 8,
    .level_type = LEVEL_E4M3,
    .scale_type = SCALE_F32,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

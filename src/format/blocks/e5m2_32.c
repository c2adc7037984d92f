/* FP8. A block is 32 weights d q, in 36 bytes:
 *
 *     0 to 3     d, an f32
 *     4 to 35    the codes q, each an E5M2 float
 */
#include "format/blocks/fp8.h"

const struct block_format mla_format_e5m2_32 = {
    .name = "e5m2_32",
    .weights = 32,
    .bytes = 36,
    .parse = parse_fp8_32,
    .serialise = serialise_fp8_32,
    .code_bits = 8,
    .level_type = LEVEL_E5M2,
    .scale_type = SCALE_F32,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

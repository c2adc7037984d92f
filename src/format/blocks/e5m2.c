/* FP8. A block is 128 weights d q, in 132 bytes:
 *
 *     0 to 3      d, an f32
 *     4 to 131    the codes q, each an E5M2 float
 */
#include "format/blocks/fp8.h"

const struct block_format mla_format_e5m2 = {
    .name = "e5m2",
    .weights = 128,
    .bytes = 132,
    .parse = parse_fp8_128,
    .serialise = serialise_fp8_128,
    .code_bits = 8,
    .level_type = LEVEL_E5M2,
    .scale_type = SCALE_F32,
    .group_weights = 128,
    .group_type = NO_GROUP_SCALES,
};

/* OCP's MXFP8. A block is 32 weights 2^(e - 127) q, in 33 bytes:
 *
 *     0          e. The value 255 makes every weight NaN.
 *     1 to 32    the codes q, each an E5M2 float
 */
#include "format/blocks/fp8.h"

const struct block_format mla_format_mxfp8_e5m2 = {
    .name = "mxfp8_e5m2",
    .weights = 32,
    .bytes = 33,
    .parse = parse_mxfp8,
    .serialise = serialise_mxfp8,
    .code_bits = 8,
    .level_type = LEVEL_E5M2,
    .scale_type = SCALE_EXPONENT,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

/* GGUF's Q4_0. A block is 32 weights d (q - 8), in 18 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 17    the codes q. Byte i has weight i in its low half, and weight 16 + i in its high.
 */
#include "format/blocks/fields.h"

const struct block_format mla_format_q4_0 = {
    .name = "q4_0",
    .weights = 32,
    .bytes = 18,
    .parse = parse_q4_0,
    .serialise = serialise_q4_0,
    .code_bits = 4,
    .level_type = LEVEL_INTEGER,
    .zero = 8,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

/* GGUF's IQ4_NL. A block is 32 weights d table[q], in 18 bytes:
 *
 *     0 to 1     d, an f16
 *     2 to 17    the codes q, as in Q4_0
 */
#include "format/blocks/fields.h"

const struct block_format mla_format_iq4_nl = {
    .name = "iq4_nl",
    .weights = 32,
    .bytes = 18,
    .parse = parse_q4_0,
    .serialise = serialise_q4_0,
    .code_bits = 4,
    .level_type = LEVEL_TABLE,
    .table = IQ4_LEVELS,
    .scale_type = SCALE_F16,
    .group_weights = 32,
    .group_type = NO_GROUP_SCALES,
};

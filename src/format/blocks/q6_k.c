/* GGUF's Q6_K. A block is 256 weights d s (q - 32), with an s for each 16 of them, in 210 bytes:
 *
 *       0 to 127    the low four bits of the codes q
 *     128 to 191    their high two bits
 *     192 to 207    s, each an s8
 *     208 to 209    d, an f16
 *
 * Each half of the block has 64 of the low bytes and 32 of the high ones. Within a half, low byte i
 * serves weights i and 64 + i, and high byte i serves weights i, 32 + i, 64 + i and 96 + i. The
 * earlier weight always has the lower bits. */
#include <string.h>

#include "format/block_format.h"

static void parse(const uint8_t *restrict from, struct block_parts *restrict to) {
    UNROLL
    for (int first = 0; first < 256; first += 32) {
        const int half = first / 128, at = first % 128;
        const uint8_t *low = from + 64 * half + at % 64, *high = from + 128 + 32 * half;
        for (int i = 0; i < 32; i++)
            to->codes[first + i] = (low[i] >> at / 64 * 4 & 15) | (high[i] >> at / 32 * 2 & 3) << 4;
    }
    memcpy(to->group_scales, from + 192, 16);
    to->scale = load_le16(from + 208);
}

const struct block_format mla_format_q6_k = {
    .name = "q6_k",
    .weights = 256,
    .bytes = 210,
    .parse = parse,
    .code_bits = 6,
    .level_type = LEVEL_INTEGER,
    .zero = 32,
    .scale_type = SCALE_F16,
    .group_weights = 16,
    .group_type = GROUP_BYTES,
};

/* Checks the indices of a gather or a scatter, which takes a pass of its own because a refused call
 * must write nothing. */
#include "nn/kernels/common.h"

/* It looks at 32-bit words, so the upper half of an s64 must be 0. A word or its distance from the
 * limit is negative if it is out of range. */
bool PER_VARIANT(nn_are_below)(const char *indices, mulacc_type type, int64_t n, int64_t size) {
    enum { VECTORS = 4 };
    const int32_t highest = (int32_t)min64(size - 1, INT32_MAX);
    const int is_wide = type == MULACC_S64;
    const uvec limit = (uvec)(((v_lane_numbers() & is_wide) - 1) & highest);
    const int64_t words = n << is_wide;
    uvec signs = {0};
    int64_t i = 0;
    for (; i + VECTORS * LANES <= words; i += VECTORS * LANES) {
        uvec some = {0};
        UNROLL
        for (int j = 0; j < VECTORS; j++) {
            const uvec x = v_load_words(indices + (i + j * LANES) * REAL_BYTES);
            some |= x | (limit - x);
        }
        signs |= some;
    }
    for (; i < words; i += LANES) {
        const uvec x = (uvec)v_load_part(indices + i * REAL_BYTES, v_first(lanes_left(words, i)));
        signs |= x | (limit - x);
    }
    return !v_bits(v_exceeds((ivec){0}, (ivec)signs));
}

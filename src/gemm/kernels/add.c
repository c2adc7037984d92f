/* Adds up the accumulators of the chunks of k that different tasks have computed. */
#include "gemm/kernels/parts.h"

INLINE void add_parts(bool integers, char *total, int64_t bytes, const char *part, ptrdiff_t stride,
                      int64_t parts) {
    ASSUME(bytes % REAL_BYTES == 0);
    for (; parts > 0; parts--, part += stride)
        for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
            const vmask mask = v_first((int)min64(LANES, (bytes - at) / REAL_BYTES));
            v_store_part(
                total + at, mask,
                add_sums(integers, v_load_part(total + at, mask), v_load_part(part + at, mask)));
        }
}

void PER_VARIANT(add)(char *total, int64_t bytes, const char *part, ptrdiff_t stride,
                      int64_t parts) {
    add_parts(false, total, bytes, part, stride, parts);
}

#if REAL_BITS == 32
void PER_VARIANT(add_s32)(char *total, int64_t bytes, const char *part, ptrdiff_t stride,
                          int64_t parts) {
    add_parts(true, total, bytes, part, stride, parts);
}
#endif

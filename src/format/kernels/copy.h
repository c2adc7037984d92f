/* Copies rows that are too short to repay a call of memcpy. */
#ifndef MLA_FORMAT_KERNELS_COPY_H
#define MLA_FORMAT_KERNELS_COPY_H

#include "simd/simd.h"

/* For at least a vector's bytes. All the stores are aligned but the first and the last. */
INLINE void copy_vectors(char *to, const char *from, int64_t n) {
    v_store(to, v_load(from));
    for (int64_t i = VECTOR_BYTES - (int64_t)((uintptr_t)to % VECTOR_BYTES); i < n - VECTOR_BYTES;
         i += VECTOR_BYTES)
        v_store(to + i, v_load(from + i));
    v_store(to + n - VECTOR_BYTES, v_load(from + n - VECTOR_BYTES));
}

#endif

/* Loading any set of a vector's lanes, which x86 does with masks. With it, elements that lie a few
 * apart take a few loads and a permutation, and nothing between them is read. */
#ifndef MLA_SIMD_LANE_SETS_H
#define MLA_SIMD_LANE_SETS_H

#include "simd/interleave.h"

/* With fewer than eight lanes, loading the elements one by one is as fast. */
#if VECTOR_BYTES >= REAL_BITS
#define HAS_LANE_SETS

#ifdef ISA_AVX512
typedef vmask lane_set;
enum { PERMUTED_VECTORS = 2 };

INLINE lane_set v_lane_set(uint32_t bits) { return (lane_set)bits; }
INLINE vec v_load_lanes(const void *from, lane_set lanes) { return v_load_part(from, lanes); }

/* Lane i takes lane order[i] of all the vectors together. */
INLINE vec v_permute_all(const vec v[PERMUTED_VECTORS], ivec order) {
    return X86(permutex2var)(v[0], (__m512i)order, v[1]);
}
#else
typedef ivec lane_set;
enum { PERMUTED_VECTORS = 1 };

INLINE lane_set v_lane_set(uint32_t bits) {
    return ((ivec){1, 2, 4, 8, 16, 32, 64, 128} & (int32_t)bits) != 0;
}

INLINE vec v_load_lanes(const void *from, lane_set lanes) {
    return _mm256_maskload_ps(from, (__m256i)lanes);
}

INLINE vec v_permute_all(const vec v[PERMUTED_VECTORS], ivec order) {
    return v_permute(v[0], order);
}
#endif

/* The hardware's prefetcher does not follow masked loads. Zen 5. */
INLINE vec v_load_lanes_and_prefetch(const char *from, lane_set lanes) {
    enum { DISTANCE = 512 };
    prefetch_l1(from + DISTANCE);
    return v_load_lanes(from, lanes);
}

/* Every second or third real, for a constant `step`. Each load starts where its elements fall into
 * lanes that the others leave free. */
INLINE vec v_load_every(int step, const char *from) {
    ivec merged = {0}, order = {0};
    UNROLL
    for (int part = 0; part < step; part++) {
        const ptrdiff_t first = (ptrdiff_t)part * (step == 2 ? LANES - 1 : LANES);
        uint32_t bits = 0;
        UNROLL
        for (int i = 0; i < LANES; i++) {
            if (step * i / LANES != part)
                continue;
            order[i] = (real_bits)((ptrdiff_t)step * i - first);
            bits |= 1U << ((ptrdiff_t)step * i - first);
        }
        merged |= (ivec)v_load_lanes_and_prefetch(from + first * REAL_BYTES, v_lane_set(bits));
    }
    return v_permute((vec)merged, order);
}
#endif

/* The same as v_load_apart. */
INLINE vec v_load_strided(const char *from, ptrdiff_t stride) {
#ifdef HAS_LANE_SETS
    if (stride == 2 * (ptrdiff_t)REAL_BYTES)
        return v_load_every(2, from);
    if (stride == 3 * (ptrdiff_t)REAL_BYTES)
        return v_load_every(3, from);
#endif
    return v_load_apart(from, stride);
}

#endif

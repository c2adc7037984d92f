/* One small vector vocabulary. The build defines one ISA_* and REAL_BITS for each compilation.
 *
 * Arithmetic, comparison and bit operations are the compiler's own vector operators. Each
 * instruction set's header supplies only what those cannot say:
 *
 *   ISA_FEATURES, VECTOR_REGISTERS, FUSED, v_splat
 *   vmask, v_first(n)            the first n lanes, 1 <= n <= LANES
 *   v_load_part, v_store_part    touch only those lanes; the others load as zero
 *   v_fma(a, b, c)               a b + c, rounded once unless FUSED is 0
 *   v_accumulate(sum, a, b)      the same, for a main loop: `sum` stays in its register
 *   v_max(a, b), v_min(a, b)     a > b ? a : b and a < b ? a : b, so b wins if either is NaN
 *   v_trunc                      for magnitudes below 2^31
 *   v_permute(v, order)          lane i takes lane order[i]
 *   v_join(p)                    a vector from PIECES pieces, each 16 bytes, in registers
 *   v_fold(v)                    the sum of a vector's pieces
 *   v_zip_low, v_zip_high(a, b)  the lower or upper halves of each piece, interleaved
 *   v_transpose_in_pieces(v)     of PIECE_LANES vectors, each piece as a matrix of its own
 *   v_transpose_of_pieces(v)     of PIECES vectors, moving whole pieces */
#ifndef MLA_SIMD_H
#define MLA_SIMD_H

#include <string.h>

#include "base/base.h"
#include "mulacc/tensor.h"
#include "runtime/cpu.h"

#if REAL_BITS == 64
typedef double real;
typedef int64_t real_bits;
#define REAL_TYPE MULACC_F64
#else
typedef float real;
typedef int32_t real_bits;
#define REAL_TYPE MULACC_F32
#endif

#if defined(ISA_AVX512)
#define VECTOR_BYTES 64
#elif defined(ISA_AVX2)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

enum {
    REAL_BYTES = sizeof(real),
    LANES = VECTOR_BYTES / REAL_BYTES,
    PIECES = VECTOR_BYTES / 16,
    PIECE_LANES = 16 / REAL_BYTES
};

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits ivec __attribute__((vector_size(VECTOR_BYTES)));
typedef real piece __attribute__((vector_size(16)));

/* Callers' memory has no alignment and may have any declared type. */
typedef real any_real __attribute__((aligned(1), may_alias));
typedef vec any_vec __attribute__((aligned(1), may_alias));
typedef piece any_piece __attribute__((aligned(1), may_alias));

INLINE real load_real(const void *from) { return *(const any_real *)from; }
INLINE void store_real(void *to, real value) { *(any_real *)to = value; }
INLINE piece load_piece(const void *from) { return *(const any_piece *)from; }
INLINE void store_piece(void *to, piece value) { *(any_piece *)to = value; }
INLINE vec v_load(const void *from) { return *(const any_vec *)from; }
INLINE void v_store(void *to, vec value) { *(any_vec *)to = value; }

#if defined(ISA_AVX512)
#include "simd/avx512.h"
#elif defined(ISA_AVX2)
#include "simd/avx2.h"
#elif defined(ISA_NEON)
#include "simd/neon.h"
#else
#include "simd/portable.h"
#endif

/* A broadcast on its own takes a turn in the arithmetic units of AMD's cores. AVX-512 can fold it
 * into the FMA, which GCC 12 seldom does. */
INLINE vec v_accumulate_lone(vec sum, const char *from, vec b) {
#if defined(__AVX512F__) && REAL_BITS == 64
    __asm__ volatile("vfmadd231pd %1%{1to8%}, %2, %0"
                     : "+v"(sum)
                     : "m"(*(const any_real *)from), "v"(b));
#elif defined(__AVX512F__)
    __asm__ volatile("vfmadd231ps %1%{1to16%}, %2, %0"
                     : "+v"(sum)
                     : "m"(*(const any_real *)from), "v"(b));
#else
    sum = v_accumulate(sum, v_splat(load_real(from)), b);
#endif
    return sum;
}

INLINE vec v_select(ivec condition, vec yes, vec no) {
    return (vec)((condition & (ivec)yes) | (~condition & (ivec)no));
}

INLINE ivec v_sign_bit(vec x) { return (ivec)x & (ivec)v_splat((real)-0.0); }
INLINE vec v_abs(vec x) { return (vec)((ivec)x ^ v_sign_bit(x)); }

/* Keeps NaN. */
INLINE vec v_clamp(vec x, vec low, vec high) { return v_min(high, v_max(low, x)); }

INLINE void prefetch_l1(const void *address) { __builtin_prefetch(address, 0, 3); }
INLINE void prefetch_l2(const void *address) { __builtin_prefetch(address, 0, 2); }

/* The external name of something in a file that is compiled once for each VARIANT. */
#define PASTE(name, variant) mla_##name##_##variant
#define EXPAND_AND_PASTE(name, variant) PASTE(name, variant)
#define PER_VARIANT(name) EXPAND_AND_PASTE(name, VARIANT)
#define QUOTE(variant) #variant
#define EXPAND_AND_QUOTE(variant) QUOTE(variant)
#define VARIANT_NAME EXPAND_AND_QUOTE(VARIANT)

#endif

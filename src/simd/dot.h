/* Dot products within a lane. The build defines one DOT_* for each word kernel.
 *
 *   v_dot(sum, a, b)      adds the products of a word's elements: DOT_STEPS of them
 *   v_dot_full(sum, a, b) the same, where the elements of an s16 b may reach 255 too
 *   v_as_dot_b(words)     words with their elements in order, as v_dot's b
 *   v_widen(quads, half)  for DOT_S16: bytes 0 and 2, or 1 and 3, of each word, as v_dot's b
 *   v_dot_nibbles(sum, low, a_low, high, a_high)
 *                         adds two products of words of bytes, those of `low` and `high` 0 to 15
 *
 * The elements are s16 for DOT_S16, u8 in a and s8 in b for DOT_VNNI, s8 for DOT_SDOT and DOT_I8MM,
 * and bf16 with f32 sums for DOT_BF16. Integer sums wrap, and never saturate. */
#ifndef MLA_SIMD_DOT_H
#define MLA_SIMD_DOT_H

#include "simd/narrow.h"

#if defined(DOT_S16) || defined(DOT_BF16)
enum { DOT_STEPS = 2 };
#else
enum { DOT_STEPS = 4 };
#endif

/* A test can supply the instruction, to run a kernel on a CPU that lacks it. */
#if defined(STAND_IN)
#include STAND_IN

/* As with v_accumulate, the intrinsics would let GCC copy and spill the sums. */
#elif defined(DOT_VNNI)
#ifdef ISA_AVX512
#define DOT_FEATURES CPU_AVX512_VNNI
#define VPDPBUSD "vpdpbusd"
#else
#define DOT_FEATURES CPU_AVX_VNNI
#define VPDPBUSD "%{vex%} vpdpbusd"
#endif
INLINE vec v_dot(vec sum, uvec a, uvec b) {
    __asm__ volatile(VPDPBUSD " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#elif defined(DOT_BF16) && defined(ISA_AVX512)
#define DOT_FEATURES CPU_AVX512_BF16
INLINE vec v_dot(vec sum, uvec a, uvec b) {
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* Assembly on Arm too, since compilers differ in which options unlock these intrinsics. */
#elif defined(DOT_BF16)
#define DOT_FEATURES CPU_NEON_BF16
INLINE vec v_dot(vec sum, uvec a, uvec b) {
    __asm__ volatile("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

#elif defined(DOT_SDOT) || defined(DOT_I8MM)
INLINE vec v_dot(vec sum, uvec a, uvec b) {
    __asm__ volatile("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
#ifdef DOT_I8MM
#define DOT_FEATURES (CPU_DOTPROD | CPU_I8MM)
/* Each half of a and of b is eight steps. Lane 2i + j of the sum takes a's half i times b's half j.
 */
INLINE vec v_dot_2x2(vec sum, uvec a, uvec b) {
    __asm__ volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}
#else
#define DOT_FEATURES CPU_DOTPROD
#endif
#endif

#ifdef DOT_S16
#define DOT_FEATURES 0

typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));

INLINE uvec widen_in_place(uvec quads, int half) {
    return (uvec)((shorts)((unsigned_shorts)quads << (half ? 0 : 8)) >> 8);
}

#if defined(ISA_AVX512) || defined(ISA_AVX2)
INLINE uvec v_widen(uvec quads, int half) { return widen_in_place(quads, half); }

INLINE vec v_dot(vec sum, uvec a, uvec b) {
    uvec products;
    __asm__ volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(a), "v"(b));
    return sum;
}

/* vpmaddubsw saturates at 32767, and four of these products reach only 4 x 15 x 128. */
INLINE vec v_dot_nibbles(vec sum, uvec low, uvec a_low, uvec high, uvec a_high) {
    shorts first, second;
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(first) : "v"(low), "v"(a_low));
    __asm__("vpmaddubsw %2, %1, %0" : "=v"(second) : "v"(high), "v"(a_high));
    return v_dot(sum, (uvec)(first + second), (uvec){0} + 0x10001);
}

#elif defined(ISA_NEON)
/* The four columns' first steps, and then their second, as the widening multiplies want them. */
#define OWN_ORDER
INLINE uvec v_as_dot_b(uvec words) {
    static const uint8_t order[] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    return (uvec)vqtbl1q_u8((uint8x16_t)words, vld1q_u8(order));
}

INLINE uvec v_widen(uvec quads, int half) { return v_as_dot_b(widen_in_place(quads, half)); }

INLINE vec v_dot(vec sum, uvec a, uvec b) {
    __asm__ volatile("smlal %0.4s, %2.4h, %1.h[0]\n\tsmlal2 %0.4s, %2.8h, %1.h[1]"
                     : "+&w"(sum)
                     : "x"(a), "w"(b));
    return sum;
}

INLINE vec v_dot_nibbles(vec sum, uvec low, uvec a_low, uvec high, uvec a_high) {
    const int8x16_t b0 = (int8x16_t)low, a0 = (int8x16_t)a_low;
    const int8x16_t b1 = (int8x16_t)high, a1 = (int8x16_t)a_high;
    const int16x8_t left =
        vmlal_s8(vmull_s8(vget_low_s8(b0), vget_low_s8(a0)), vget_low_s8(b1), vget_low_s8(a1));
    const int16x8_t right = vmlal_high_s8(vmull_high_s8(b0, a0), b1, a1);
    return (vec)vpadalq_s16((int32x4_t)sum, vpaddq_s16(left, right));
}

#else
INLINE uvec v_widen(uvec quads, int half) { return widen_in_place(quads, half); }

INLINE vec add_pairs(vec sum, shorts x) {
    return (vec)((uvec)sum + (uvec)(v_field((uvec)x, 0, 16) + v_field((uvec)x, 16, 16)));
}

/* The widest product, 255 x -128, fits in 16 bits. */
INLINE vec v_dot(vec sum, uvec a, uvec b) { return add_pairs(sum, (shorts)a * (shorts)b); }

#define OWN_FULL_RANGE
INLINE vec v_dot_full(vec sum, uvec a, uvec b) {
    return (vec)((uvec)sum + (uvec)(v_field(a, 0, 16) * v_field(b, 0, 16) +
                                    v_field(a, 16, 16) * v_field(b, 16, 16)));
}

INLINE vec v_dot_nibbles(vec sum, uvec low, uvec a_low, uvec high, uvec a_high) {
    shorts products = {0};
    for (int half = 0; half < 2; half++)
        products += (shorts)v_widen(low, half) * (shorts)v_widen(a_low, half) +
                    (shorts)v_widen(high, half) * (shorts)v_widen(a_high, half);
    return add_pairs(sum, products);
}
#endif

#else
INLINE vec v_dot_nibbles(vec sum, uvec low, uvec a_low, uvec high, uvec a_high) {
    return v_dot(v_dot(sum, low, a_low), high, a_high);
}
#endif

#ifndef OWN_ORDER
INLINE uvec v_as_dot_b(uvec words) { return words; }
#endif
#ifndef OWN_FULL_RANGE
INLINE vec v_dot_full(vec sum, uvec a, uvec b) { return v_dot(sum, a, b); }
#endif

INLINE uvec v_splat_word(const void *from) { return (uvec)v_splat(load_real(from)); }

#endif

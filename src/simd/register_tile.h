/* The tile of accumulators that fills an ISA's vector registers, and what helps a compiler to keep
 * it there. The FMA microkernels of products, convolutions and triangular solves all have it. */
#ifndef MLA_SIMD_REGISTER_TILE_H
#define MLA_SIMD_REGISTER_TILE_H

#include "simd/simd.h"

/* The accumulators, one row of B and one element of A take 24 + 4 + 1 registers, or 12 + 2 + 1. A
 * tile that is a vector or more narrower than NR has room for MAX_TILE_ROWS. */
enum {
    MR = 6,
    MAX_TILE_ROWS = 8,
    TILE_VECTORS = VECTOR_REGISTERS / 8,
    NR = TILE_VECTORS * LANES,
    NR_BYTES = TILE_VECTORS * VECTOR_BYTES
};

/* Stops the compiler from folding a pointer into others, which costs it more registers. */
INLINE const char *in_register(const char *pointer) {
    __asm__("" : "+r"(pointer));
    return pointer;
}

/* Keeps an array out of the registers, where the compiler would spill the wrong values for it. */
INLINE void in_memory(void *array) { __asm__ volatile("" : : "r"(array) : "memory"); }

/* Adds accumulators that hold either reals, or integers that wrap. */
INLINE vec add_sums(bool integers, vec x, vec y) {
    typedef uint32_t wrapping __attribute__((vector_size(VECTOR_BYTES)));
    return integers ? (vec)((wrapping)x + (wrapping)y) : x + y;
}

#endif

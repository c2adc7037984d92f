/* Moves between LANES records of 2 to 4 reals, which lie one after another, and a vector for each
 * of their fields. A record's length is a constant wherever these functions are inlined. */
#ifndef MLA_SIMD_INTERLEAVE_H
#define MLA_SIMD_INTERLEAVE_H

#include "simd/simd.h"

enum { LONGEST_RECORD = 4 };

/* Lane i takes lane order[i] of a and then b. Compilers pick the instructions for the order. */
INLINE vec v_pick(vec a, vec b, ivec order) {
#ifdef __clang__
    vec picked = a;
    UNROLL
    for (int i = 0; i < LANES; i++)
        picked[i] = order[i] < LANES ? a[order[i]] : b[order[i] - LANES];
    return picked;
#else
    return __builtin_shuffle(a, b, order);
#endif
}

INLINE vec v_alternate_lanes(vec a, vec b, int first) {
    ivec order = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = 2 * i + first;
    return v_pick(a, b, order);
}

INLINE vec v_zip_half(vec a, vec b, int half) {
    ivec order = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[i] = i % 2 * LANES + half * LANES / 2 + i / 2;
    return v_pick(a, b, order);
}

/* Lane i of v[s] is field (s LANES + i) % 3 of some record, and so each field has each lane once in
 * the three vectors. This blends them into the one of field `wanted`, or back into v[wanted]. */
INLINE vec v_blend_thirds(const vec v[3], int wanted, bool into_field) {
    vec blended = v[0];
    UNROLL
    for (int from = 1; from < 3; from++) {
        const int s = into_field ? from : wanted, field = into_field ? wanted : from;
        ivec order = {0};
        UNROLL
        for (int i = 0; i < LANES; i++)
            order[i] = (s * LANES + i) % 3 == field ? LANES + i : i;
        blended = v_pick(blended, v[from], order);
    }
    return blended;
}

/* Puts a blended field in the order of the records, or the reverse. */
INLINE vec v_sort_thirds(vec v, int field, bool into_field) {
    ivec order = {0};
    UNROLL
    for (int i = 0; i < LANES; i++) {
        const int lane = (3 * i + field) % LANES;
        order[into_field ? i : lane] = into_field ? lane : i;
    }
    return v_pick(v, v, order);
}

INLINE void v_load_fields(int length, const char *from, vec field[LONGEST_RECORD]) {
    vec v[LONGEST_RECORD];
    UNROLL
    for (ptrdiff_t s = 0; s < length; s++) {
        v[s] = v_load(from + s * VECTOR_BYTES);
#ifdef __AVX512F__ /* or GCC loads it again for each use, across two cache lines */
        __asm__("" : "+v"(v[s]));
#endif
    }
    UNROLL
    for (int f = 0; f < length; f++)
        field[f] = length == 2   ? v_alternate_lanes(v[0], v[1], f)
                   : length == 3 ? v_sort_thirds(v_blend_thirds(v, f, true), f, true)
                                 : v_alternate_lanes(v_alternate_lanes(v[0], v[1], f % 2),
                                                     v_alternate_lanes(v[2], v[3], f % 2), f / 2);
}

INLINE void v_store_fields(int length, char *to, const vec field[LONGEST_RECORD]) {
    vec v[3];
    UNROLL
    for (int f = 0; f < 3; f++)
        v[f] = length == 3 ? v_sort_thirds(field[f], f, false) : (vec){0};
    UNROLL
    for (int s = 0; s < length; s++, to += VECTOR_BYTES)
        v_store(to, length == 2   ? v_zip_half(field[0], field[1], s)
                    : length == 3 ? v_blend_thirds(v, s, false)
                                  : v_zip_half(v_zip_half(field[0], field[2], s / 2),
                                               v_zip_half(field[1], field[3], s / 2), s % 2));
}

/* LANES reals that are `stride` bytes apart. Gather instructions are slower on AMD's cores. */
INLINE vec v_load_apart(const char *from, ptrdiff_t stride) {
    piece pieces[PIECES];
    UNROLL
    for (int p = 0; p < PIECES; p++, from += PIECE_LANES * stride)
#if REAL_BITS == 64
        pieces[p] = (piece){load_real(from), load_real(from + stride)};
#else
        pieces[p] = (piece){load_real(from), load_real(from + stride), load_real(from + 2 * stride),
                            load_real(from + 3 * stride)};
#endif
    return v_join(pieces);
}

/* The same for pairs of adjacent reals. Those from number `count` on are not read, and are zeros.
 */
INLINE vec v_load_pairs_apart(const char *from, ptrdiff_t stride, int count) {
    piece pieces[PIECES];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
#if REAL_BITS == 64
        pieces[p] = p < count ? load_piece(from + p * stride) : (piece){0};
#else
        typedef double two __attribute__((vector_size(sizeof(piece))));
        double low = 0, high = 0;
        if (2 * p < count)
            memcpy(&low, from + 2 * stride * p, sizeof low);
        if (2 * p + 1 < count)
            memcpy(&high, from + 2 * stride * p + stride, sizeof high);
        pieces[p] = (piece)(two){low, high};
#endif
    }
    return v_join(pieces);
}

#endif

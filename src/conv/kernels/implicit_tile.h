/* The register tile of implicit GEMM, and the stores with which a dot kernel converts it. */
#ifndef MLA_CONV_KERNELS_IMPLICIT_TILE_H
#define MLA_CONV_KERNELS_IMPLICIT_TILE_H

#include "conv/kernels/conversion.h"
#include "conv/kernels/multiply.h"

/* Converting in every tile takes much code, so it is left out where few calls come: the portable
 * kernels, and AVX-512's for 16-bit integers. */
#if defined(ISA_SCALAR) || defined(ISA_SCALAR_UNFUSED) || (defined(ISA_AVX512) && defined(DOT_S16))
#define CONVERTS 0
#else
#define CONVERTS 1
#endif

/* A tile of one vector loads an element for each FMA, and with only MAX_TILE_ROWS accumulators it
 * never catches up after a stall. This many rows' pointers just fit in the general registers. */
enum { THIN_TILE_ROWS = 12 };

typedef vec tile_accumulators[THIN_TILE_ROWS][TILE_VECTORS];

/* A tile's columns: the first channel, and the lanes of the last vector. */
struct columns {
    int64_t channel;
    int last;
};

INLINE int lanes_in(int vectors, struct columns c, int j) {
    return j == vectors - 1 ? c.last : LANES;
}

#ifdef DOT_KERNEL
INLINE void store_converted(mulacc_type type, int rows, int vectors, tile_accumulators acc,
                            char *const *out, ptrdiff_t offset, struct columns c) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        char *to = out[i] + offset + c.channel * type_bytes(type);
        UNROLL
        for (int j = 0; j < vectors; j++)
            store_codes(type, to + j * LANES * type_bytes(type), lanes_in(vectors, c, j),
                        type == MULACC_BF16 ? float_codes(type, acc[i][j]) : acc[i][j]);
    }
}

#if defined(DOT_BF16) && defined(__AVX512BF16__)
static __attribute__((noinline, cold)) void round_exactly(int rows, int vectors,
                                                          tile_accumulators acc, char *const *out,
                                                          ptrdiff_t offset, struct columns c) {
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < vectors; j++)
            store_codes(MULACC_BF16, out[i] + offset + 2 * (c.channel + j * LANES),
                        lanes_in(vectors, c, j), float_codes(MULACC_BF16, acc[i][j]));
}

/* The instruction that rounds flushes subnormals. No dot product gives one, but an addition may. */
INLINE void store_bf16(int rows, int vectors, tile_accumulators acc, bool may_be_subnormal,
                       char *const *out, ptrdiff_t offset, struct columns c) {
    const uint32_t last_pair = 0xffffU | (uint32_t)v_first(c.last) << LANES;
    UNROLL
    for (int i = 0; i < rows; i++) {
        char *to = out[i] + offset + 2 * c.channel;
        UNROLL
        for (int j = 0; j + 1 < vectors; j += 2, to += VECTOR_BYTES)
            _mm512_mask_storeu_epi16(to, j + 2 == vectors ? last_pair : ~0U,
                                     (__m512i)_mm512_cvtne2ps_pbh(acc[i][j + 1], acc[i][j]));
        if (vectors % 2)
            _mm256_mask_storeu_epi16(to, v_first(c.last),
                                     (__m256i)_mm512_cvtneps_pbh(acc[i][vectors - 1]));
    }
    if (!may_be_subnormal)
        return;
    vmask any = 0;
    UNROLL
    for (int i = 0; i < rows; i++)
        any = _kor_mask16(any, subnormal_lanes(vectors, acc[i]));
    if (LIKELY(!any))
        return;
    tile_accumulators copy;
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        copy[i / vectors][i % vectors] = acc[i / vectors][i % vectors];
    round_exactly(rows, vectors, copy, out, offset, c);
}
#else
INLINE void store_bf16(int rows, int vectors, tile_accumulators acc, bool may_be_subnormal,
                       char *const *out, ptrdiff_t offset, struct columns c) {
    (void)may_be_subnormal;
    store_converted(MULACC_BF16, rows, vectors, acc, out, offset, c);
}
#endif

/* Replaces integer accumulators by the codes of bytes. Each step takes the whole tile, so that its
 * test is made once. */
INLINE void to_bytes_in_tile(int rows, int vectors, tile_accumulators acc,
                             const struct output_view *out, struct columns c) {
    vec y[THIN_TILE_ROWS * TILE_VECTORS];
    UNROLL
    for (int j = 0; j < vectors; j++) {
        const vec scale = v_load_part(out->conversion.scale + c.channel + j * LANES,
                                      v_first(lanes_in(vectors, c, j)));
        UNROLL
        for (int i = 0; i < rows; i++)
            y[j * rows + i] = v_to_float((ivec)acc[i][j]) * scale;
    }
    keep_zero_sums(&out->conversion, rows * vectors, y);
    if (out->epilogue.bias) {
        UNROLL
        for (int j = 0; j < vectors; j++) {
            const vec bias = v_load_part(out->epilogue.bias + (c.channel + j * LANES) * REAL_BYTES,
                                         v_first(lanes_in(vectors, c, j)));
            UNROLL
            for (int i = 0; i < rows; i++)
                y[j * rows + i] += bias;
        }
    }
    to_byte_codes(&out->conversion, rows * vectors, y);
    UNROLL
    for (int i = 0; i < rows * vectors; i++)
        acc[i % rows][i / rows] = y[i];
}
#endif

#endif

/* Quantises rows of A for weights in a block format. A row becomes, for each group, its steps and
 * then its block_summary. Reductions across lanes are the slow part, so they are done for a
 * vector's worth of blocks or groups at once. */
#include <float.h>
#include <math.h>

#include "format/kernels/values.h"
#include "gemm/kernels/blocks/integers.h"

/* As integers, magnitudes have their usual order, with NaN above infinity. */
INLINE vec larger_magnitude(vec a, vec b) {
#if defined(ISA_AVX512)
    return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(ISA_AVX2)
    return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return v_select((ivec)a > (ivec)b, a, b);
#endif
}

INLINE vec combine(bool sums, vec a, vec b) {
    return sums ? add_sums(true, a, b) : larger_magnitude(a, b);
}

/* Lane i of the result is the largest magnitude in v[i]. With `sums` it is the sum of the first two
 * lanes of each four, plus 2^16 times that of the other two. */
INLINE uvec reduce_each(bool sums, const vec v[LANES]) {
    vec pieces[PIECES];
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        vec four[4] = {v[4 * p], v[4 * p + 1], v[4 * p + 2], v[4 * p + 3]};
        v_transpose_in_pieces(four);
        const uvec high = (uvec)combine(sums, four[2], four[3]) << (sums ? 16 : 0);
        pieces[p] = combine(sums, combine(sums, four[0], four[1]), (vec)high);
    }
    v_transpose_of_pieces(pieces);
    UNROLL
    for (int p = 1; p < PIECES; p++)
        pieces[0] = combine(sums, pieces[0], pieces[p]);
    return (uvec)pieces[0];
}

/* Of up to LANES blocks. One that is not finite has the inverse 0, and the scale NaN, which reaches
 * its whole row. */
struct scales {
    float scale[LANES], inverse[LANES];
};

INLINE void find_scales(const char *x, int blocks, int weights, struct scales *to) {
    vec largest[LANES];
    for (int b = 0; b < LANES; b++) {
        vec most = {0};
        for (int l = 0; b < blocks && l < weights; l += SLICE_STEPS) {
            UNROLL
            for (int at = 0; at < SLICE_STEPS; at += LANES, x += VECTOR_BYTES)
                most = larger_magnitude(most, v_abs(v_load(x)));
        }
        largest[b] = most;
    }
    const ivec size = (ivec)reduce_each(false, largest), finite = size < 0x7f800000;
    const vec scale = v_max((vec)(size & finite) / (real)LARGEST_A, v_splat(FLT_MIN));
    v_store(to->inverse, (vec)((ivec)(1 / scale) & finite));
    /* Products with a scale of FLT_MIN would be subnormal, and slow. */
    v_store(to->scale, v_select(finite, (vec)((ivec)scale & (size != 0)), v_splat(NAN)));
}

/* Rounds to nearest even, whatever the mode. */
INLINE uvec nearest_integers(vec x) {
#if defined(ISA_AVX512)
    return (uvec)_mm512_cvt_roundps_epi32(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#else
    return (uvec)v_to_int(v_round(x));
#endif
}

/* Puts each four in the order 0 2 1 3, in which a quad of B is widened. */
INLINE uvec in_widened_order(uvec codes) {
    const ivec lane = v_lane_numbers();
    return (uvec)v_permute((vec)codes, (lane & ~3) | (lane << 1 & 2) | (lane >> 1 & 1));
}

/* Returns the codes, added lane by lane. */
INLINE vec quantise_group(const char *x, int steps, float inverse, char *to) {
    static const float zeros[SLICE_STEPS];
    x = LIKELY(inverse != 0) ? x : (const char *)zeros;
    uvec sum = {0};
    UNROLL
    for (int l = 0; l < steps; l += LANES) {
        const uvec codes = nearest_integers(v_load(x + l * REAL_BYTES) * inverse);
        if (A_STEP_BYTES == 2)
            v_store_16(to + 2 * l, in_widened_order(codes) & 0xffff);
        else
            v_store_8(to + l, codes & 0xff);
        sum += codes;
    }
    return (vec)sum;
}

/* What every row of a call shares. */
struct recipe {
    int weights, groups_shift; /* of a block: its steps, and the logarithm of its groups */
    uint32_t bias, anchor_bits;
};

/* Quantises up to LANES blocks of adjacent f32 values, in groups of `steps`. */
INLINE char *quantise_blocks(int steps, struct recipe r, const char *x, int blocks, char *to) {
    const int codes_bytes = steps * A_STEP_BYTES, group_bytes = codes_bytes + SUMMARY_BYTES;
    struct scales scales;
    find_scales(x, blocks, r.weights, &scales);
    for (int first = 0, groups = blocks << r.groups_shift; first < groups; first += LANES) {
        const int count = lanes_left(groups, first);
        vec sums[LANES];
        for (int g = 0; g < count; g++, x += steps * REAL_BYTES)
            sums[g] = quantise_group(x, steps, scales.inverse[(first + g) >> r.groups_shift],
                                     to + g * group_bytes);
        for (int g = count; g < LANES; g++)
            sums[g] = (vec){0};
        const uvec both = reduce_each(true, sums), low = (uvec)v_field(both, 0, 16);
        const uvec high = (uvec)v_field(both - low, 16, 16), sum = low + high;
        uint32_t start[LANES];
        float value[LANES];
        v_store_words(start, IN_HALVES ? (-(low * r.bias) & 0xffff) | -(high * r.bias) << 16
                                       : r.anchor_bits - sum * r.bias);
        v_store(value, v_to_float((ivec)sum));
        for (int g = 0; g < count; g++, to += group_bytes) {
            memcpy(to + codes_bytes + START, &start[g], sizeof start[g]);
            store_real(to + codes_bytes + SUM, value[g]);
            store_real(to + codes_bytes + SCALE, scales.scale[(first + g) >> r.groups_shift]);
        }
    }
    return to;
}

INLINE void gather_as(mulacc_type type, const char *from, ptrdiff_t stride, int count, float *to) {
    for (int l = 0; l < count; l += LANES)
        v_store(to + l, v_load_as(type, from + l * stride, stride, LANES));
}

static void gather(mulacc_type type, const char *from, ptrdiff_t stride, int count, float *to) {
    if (type == MULACC_BF16)
        gather_as(MULACC_BF16, from, stride, count, to);
    else if (type == MULACC_F16)
        gather_as(MULACC_F16, from, stride, count, to);
    else
        gather_as(MULACC_F32, from, stride, count, to);
}

void PER_VARIANT(quantise_for_blocks)(const struct operand_block *a, int64_t m, int64_t k,
                                      const struct row_form *form, char *to, ptrdiff_t row) {
    const struct block_format *format = form->blocks;
    const int block_shift = __builtin_ctz(format->weights);
    ASSUME(k % format->weights == 0 && !is_integer(a->type));
    const struct recipe r = {format->weights, block_shift - form->group_shift,
                             lowers_levels(format) ? LOWERING : bias_of(format),
                             anchor_bits_of(format)};
    const bool in_place = a->type == MULACC_F32 && a->codes.column == REAL_BYTES;
    _Alignas(CACHE_LINE) float values[LANES * MAX_BLOCK_WEIGHTS];
    for (int64_t i = 0; i < m; i++) {
        char *at = to + i * row;
        for (int64_t l = 0; l < k; l += LANES * r.weights) {
            const int blocks = lanes_left((k - l) >> block_shift, 0);
            const char *x = view_at(a->codes, i, l).data;
            if (!in_place) {
                gather(a->type, x, a->codes.column, blocks * r.weights, values);
                x = (const char *)values;
            }
            at = 1 << form->group_shift == SLICE_STEPS
                     ? quantise_blocks(SLICE_STEPS, r, x, blocks, at)
                     : quantise_blocks(MIN_GROUP_WEIGHTS, r, x, blocks, at);
        }
    }
}

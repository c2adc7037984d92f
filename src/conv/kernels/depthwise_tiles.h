/* The tiles of depthwise convolution and narrow groups. Each lane is an output channel, and a
 * register tile is a run of pixels along the width. An input vector is loaded once for three taps.
 */
#ifndef MLA_CONV_KERNELS_DEPTHWISE_TILES_H
#define MLA_CONV_KERNELS_DEPTHWISE_TILES_H

#include "conv/kernels/conversion.h"

enum { SHORT_RUN = 8, LONG_RUN = VECTOR_REGISTERS > 16 ? 14 : SHORT_RUN, AT_ONCE = 3 };

/* These are constants wherever the functions below are inlined. */
struct shape {
    mulacc_type type; /* of x and the output: the real type, bf16, or u8 for either byte */
    int run;
    int slide;     /* tap steps from one output to the next, or 0 if that is not 1 or 2 */
    bool permutes; /* else lane i takes input i */
    bool interior; /* a flat kernel AT_ONCE wide, and a run that meets padding only at its very ends
                    */
};

struct pick {
    vmask mask;
    int64_t pairs_from; /* Taps share their loads in threes up to here, and then in pairs. */
    ivec order;
    ivec exponent; /* With these bits flipped, a byte is a real that is too large by `excess`. */
    vec excess;
};

INLINE struct pick pick_for(const struct depthwise_args *r) {
    enum { BITS_OF_2_TO_THE_23 = 0x4b000000 };
    const int flip = r->type == MULACC_S8 ? 128 : 0;
    const int64_t taps = r->width.taps, spare = taps % AT_ONCE;
    return (struct pick){0, taps - (spare == 1 ? AT_ONCE + 1 : spare), (ivec)v_load(r->order),
                         (ivec){0} + (BITS_OF_2_TO_THE_23 | flip),
                         v_splat((real)((1 << 23) + flip + r->zero))};
}

/* Without free masks, only the tiles that permute take a part of a vector. Even with them, a load
 * that widens is faster without. */
INLINE bool takes_whole_vectors(struct shape s) {
    return !s.permutes && (!FREE_MASKS || (s.interior && s.type != REAL_TYPE));
}

INLINE vec load_input(struct shape s, const char *from, const struct pick *pick) {
#if REAL_BITS == 32
    if (s.type != MULACC_F32) {
        const vmask *mask = takes_whole_vectors(s) ? NULL : &pick->mask;
        return s.type == MULACC_BF16
                   ? load_bf16(from, mask)
                   : (vec)((ivec)load_bytes(from, mask) ^ pick->exponent) - pick->excess;
    }
#endif
    const vec input = takes_whole_vectors(s) ? v_load(from) : v_load_part(from, pick->mask);
    return s.permutes ? v_permute(input, pick->order) : input;
}

/* Returns a bit for each input of a run but its first and its last two. */
INLINE uint32_t middle_of(struct shape s) {
    const int end = (s.run - 1) * s.slide + AT_ONCE - 2;
    ASSUME(end > 0);
    return (1U << end) - 2;
}

/* Bit j of `present` says whether the input at x + j * step exists, unless the constant `sure`
 * does. A branch on it skips the padding, and costs less than a mask. */
INLINE void multiply_taps(struct shape s, int taps, vec *acc, const char *x, ptrdiff_t step,
                          const char *w, ptrdiff_t w_step, uint32_t present, uint32_t sure,
                          const struct pick *pick) {
    const int slide = taps == 1 ? 1 : s.slide;
    vec weight[AT_ONCE];
    UNROLL
    for (int t = 0; t < taps; t++)
        weight[t] = v_load(w + t * w_step);
    UNROLL
    for (int j = 0; j < (s.run - 1) * slide + taps; j++, x = in_register(x + step)) {
        if (!(sure >> j & 1) && UNLIKELY(!(present & 1U << j)))
            continue;
        const vec input = load_input(s, x, pick);
        UNROLL
        for (int t = 0; t < taps; t++)
            if (j >= t && (j - t) % slide == 0 && (j - t) / slide < s.run)
                acc[(j - t) / slide] = v_accumulate(acc[(j - t) / slide], input, weight[t]);
    }
}

INLINE void multiply(struct shape s, vec *acc, const struct depthwise_args *r, const char *x,
                     const char *w, const uint32_t *present, const struct pick *first) {
    ASSUME(s.run >= SHORT_RUN);
    const int cg = s.permutes ? r->cg : 1;
    const int64_t taps = r->width.taps;
    const ptrdiff_t w_step = (ptrdiff_t)cg * VECTOR_BYTES, tap_step = r->x.tap_step[WIDTH];
    if (s.interior) {
        for (int64_t h = r->heights; h; h--, x += r->x.tap_step[HEIGHT], w += AT_ONCE * w_step)
            multiply_taps(s, AT_ONCE, acc, x, tap_step, w, w_step, *present, middle_of(s), first);
        return;
    }
    const int64_t pairs_from = first->pairs_from;
    for (int64_t d = 0; d < r->depths; d++, x += r->x.tap_step[DEPTH], w += r->w_depth)
        for (int64_t h = 0; h < r->heights; h++)
            for (int c = 0; c < cg; c++) {
                struct pick pick = *first;
                pick.order += c;
                const char *from = x + h * r->x.tap_step[HEIGHT];
                const char *weights = w + h * taps * w_step + c * VECTOR_BYTES;
                int64_t t = 0;
                for (; s.slide && t < pairs_from; t += AT_ONCE)
                    multiply_taps(s, AT_ONCE, acc, from + t * tap_step, tap_step,
                                  weights + t * w_step, w_step, present[t], 0, &pick);
                for (; s.slide && t + 1 < taps; t += 2)
                    multiply_taps(s, 2, acc, from + t * tap_step, tap_step, weights + t * w_step,
                                  w_step, present[t], 0, &pick);
                for (const uint32_t middle = (1U << (s.run - 2)) - 2; t < taps; t++)
                    if (!s.slide && !(middle & ~present[t]))
                        multiply_taps(s, 1, acc, from + t * tap_step, r->x.out_step[WIDTH],
                                      weights + t * w_step, w_step, present[t], middle, &pick);
                    else
                        multiply_taps(s, 1, acc, from + t * tap_step, r->x.out_step[WIDTH],
                                      weights + t * w_step, w_step, present[t], 0, &pick);
            }
}

/* Applies the epilogue to `channels` lanes from this channel on. Bytes become their codes. */
INLINE void finish_run(struct shape s, const struct depthwise_args *r, vec *acc, int64_t channel,
                       int channels) {
#if REAL_BITS == 32
    if (s.type == MULACC_U8) {
        const vec scale = v_load_part(r->out.conversion.scale + channel, v_first(channels));
        UNROLL
        for (int i = 0; i < s.run; i++)
            acc[i] *= scale;
        keep_zero_sums(&r->out.conversion, s.run, acc);
        if (r->out.epilogue.bias) {
            const vec bias =
                v_load_part(r->out.epilogue.bias + channel * REAL_BYTES, v_first(channels));
            UNROLL
            for (int i = 0; i < s.run; i++)
                acc[i] += bias;
        }
        to_byte_codes(&r->out.conversion, s.run, acc);
        return;
    }
#endif
    if (s.type == MULACC_F32 && r->to_integers) {
        UNROLL
        for (int i = 0; i < s.run; i++)
            acc[i] = (vec) __builtin_convertvector(acc[i], ivec);
    } else if (!r->out.epilogue.plain) {
        const struct v_bias_clamp e =
            load_bias_clamp(&r->out.epilogue, channel * REAL_BYTES, v_first(channels));
        UNROLL
        for (int i = 0; i < s.run; i++)
            acc[i] = apply_bias_clamp(&e, acc[i]);
    }
}

#ifdef __AVX512BF16__
static __attribute__((noinline, cold)) void round_exactly(const vec *acc, int count, char *out,
                                                          ptrdiff_t step, int channels) {
    for (int i = 0; i < count; i++, out += step)
        store_codes(MULACC_BF16, out, channels, float_codes(MULACC_BF16, acc[i]));
}
#endif

/* Stores the first `count` pixels. A variant with an instruction for bf16 has no other type. */
INLINE void store_run(struct shape s, const vec *acc, int count, char *out, ptrdiff_t step,
                      int channels) {
#ifdef __AVX512BF16__
    if (UNLIKELY(subnormal_lanes(s.run, acc))) {
        vec copy[LONG_RUN];
        UNROLL
        for (int i = 0; i < s.run; i++)
            copy[i] = acc[i];
        round_exactly(copy, count, out, step, channels);
        return;
    }
#endif
    UNROLL
    for (int i = 0; i < s.run; i++, out += step)
        if ((s.interior && i < s.run - 2) || LIKELY(i < count))
#ifdef __AVX512BF16__
            _mm256_mask_storeu_epi16(out, v_first(channels), (__m256i)_mm512_cvtneps_pbh(acc[i]));
#else
            store_codes(s.type, out, channels,
                        s.type == MULACC_U8 ? acc[i] : float_codes(s.type, acc[i]));
#endif
}

/* Fetches the next run's outputs, and its new rows of inputs, if all its pixels are dense. Each
 * vector of channels takes its share in the order of the addresses, as the hardware's prefetchers
 * like, and not its own lines. */
INLINE void prefetch_run(struct shape s, const struct depthwise_args *r, int64_t first,
                         int64_t group) {
    const ptrdiff_t share = s.run * group * type_bytes(s.type),
                    bytes = s.run * LANES * type_bytes(s.type);
    const char *x = r->x.data + (first + s.run) * r->x.out_step[WIDTH] + share * r->width.stride +
                    (r->width.taps - 1) * r->x.tap_step[WIDTH] +
                    (r->depths - 1) * r->x.tap_step[DEPTH];
    const char *out = r->out.data + (first + s.run) * r->out.step[WIDTH] + share;
    for (int64_t h = r->heights - r->new_rows; h < r->heights; h++)
        for (ptrdiff_t at = 0; at < bytes * r->width.stride; at += CACHE_LINE)
            prefetch_l2(x + h * r->x.tap_step[HEIGHT] + at);
    for (ptrdiff_t at = 0; at < bytes; at += CACHE_LINE)
        prefetch_l2(out + at);
}

/* Computes `count` outputs from number `first` of the row, for the groups from `group` to `end`. */
INLINE void tiles_of(struct shape s, const struct depthwise_args *r, int64_t first, int count,
                     int64_t group, int64_t end, const uint32_t *present, struct pick pick) {
    const int per_vector = s.permutes ? r->per_vector : LANES;
    const int cg = s.permutes ? r->cg : 1, kg = s.permutes ? r->kg : 1;
    const ptrdiff_t out_step = r->out.step[WIDTH], bytes = type_bytes(s.type);
    const char *w = r->w + (group ? group / per_vector * r->w_vector : 0);
    for (; group < end; group += per_vector, w += r->w_vector) {
        const int groups = takes_whole_vectors(s) ? LANES : (int)min64(per_vector, end - group);
        const char *x = r->x.data + first * r->x.out_step[WIDTH] + group * cg * bytes;
        char *out = r->out.data + first * out_step + group * kg * bytes;
        if (!s.permutes && UNLIKELY(r->new_rows))
            prefetch_run(s, r, first, group);
        vec acc[LONG_RUN];
        UNROLL
        for (int i = 0; i < s.run; i++)
            acc[i] = (vec){0};
        pick.mask = v_first(groups * cg);
        multiply(s, acc, r, x, w, present, &pick);
        finish_run(s, r, acc, group * kg, groups * kg);
        store_run(s, acc, count, out, out_step, groups * kg);
    }
}

static uint32_t bits_of(struct range range) {
    return (uint32_t)((UINT64_C(1) << range.end) - (UINT64_C(1) << range.begin));
}

INLINE void tiles_running(mulacc_type type, int run, int slide, const struct depthwise_args *r,
                          int64_t first, int count, const uint32_t *present, struct pick pick) {
    const struct shape interior = {type, run, slide, false, true};
    const int64_t whole = r->cg == 1 && r->kg == 1 ? r->groups & (FREE_MASKS ? -1 : -LANES) : 0;
    const bool is_interior = slide && r->width.taps == AT_ONCE && r->depths == 1 &&
                             count >= run - 2 && !(middle_of(interior) & ~*present);
    const int64_t done = !is_interior ? 0 : takes_whole_vectors(interior) ? whole & -LANES : whole;
    if (is_interior)
        tiles_of(interior, r, first, count, 0, done, present, pick);
    tiles_of((struct shape){type, run, slide, false, false}, r, first, count, done, whole, present,
             pick);
    if (type == REAL_TYPE && whole < r->groups)
        tiles_of((struct shape){type, run, slide, true, false}, r, first, count, whole, r->groups,
                 present, pick);
}

INLINE void row_sliding(mulacc_type type, int slide, const struct depthwise_args *r) {
    const struct pick pick = pick_for(r);
    const struct axis *axis = &r->width;
    uint32_t present[MAX_DEPTHWISE_WIDTH];
    int count;
    for (int64_t first = 0; first < r->count; first += count) {
        const int64_t left = r->count - first;
        count = left > LONG_RUN && left <= 2 * SHORT_RUN ? SHORT_RUN : (int)min64(LONG_RUN, left);
        int64_t t = 0;
        do {
            const int64_t input = input_of(axis, r->first + first, t);
            const int taps = !slide                ? 1
                             : t < pick.pairs_from ? AT_ONCE
                             : t + 1 < axis->taps  ? 2
                                                   : 1;
            present[t] =
                bits_of(taps > 1 ? inside(axis, input, axis->dilation, (count - 1) * slide + taps)
                                 : inside(axis, input, axis->stride, count));
            t += taps;
        } while (t < axis->taps);
        if (count > SHORT_RUN && LONG_RUN > SHORT_RUN)
            tiles_running(type, LONG_RUN, slide, r, first, count, present, pick);
        else
            tiles_running(type, SHORT_RUN, slide, r, first, count, present, pick);
    }
}

/* Returns how many tap steps lie between outputs, or 0 if that is not 1 or 2. */
INLINE int slide_of(const struct depthwise_args *r) {
    const struct axis *axis = &r->width;
    ASSUME(axis->taps <= MAX_DEPTHWISE_WIDTH);
    if (r->x.out_step[WIDTH] * axis->dilation != r->x.tap_step[WIDTH] * axis->stride)
        return 0;
    return axis->stride == axis->dilation ? 1 : axis->stride == 2 * axis->dilation ? 2 : 0;
}

#endif

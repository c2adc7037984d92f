/* The kernel for depthwise convolution and narrow groups. Each lane is an output channel, and a
 * register tile is a run of pixels along the width. An input vector is loaded once for three taps.
 */
#include "conv/kernels/parts.h"

enum { SHORT_RUN = 8, LONG_RUN = VECTOR_REGISTERS > 16 ? 14 : SHORT_RUN, AT_ONCE = 3 };

/* AVX-512 masks cost nothing. Elsewhere only the tiles that permute take a part of a vector. */
enum { FREE_MASKS = VECTOR_BYTES == 64 };

/* These are constants wherever the functions below are inlined. */
struct shape {
    int run;
    int slide;     /* tap steps from one output to the next, or 0 if that is not 1 or 2 */
    bool permutes; /* else lane i takes input i */
    bool interior; /* a flat kernel AT_ONCE wide, and a run that meets padding only at its very ends
                    */
};

struct pick {
    vmask mask;
    ivec order;
};

INLINE vec load_input(struct shape s, const char *from, const struct pick *pick) {
    const vec input = s.permutes || FREE_MASKS ? v_load_part(from, pick->mask) : v_load(from);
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
                     const char *w, const uint32_t *present, vmask mask, ivec order) {
    ASSUME(s.run >= SHORT_RUN);
    const int cg = s.permutes ? r->cg : 1;
    const int64_t taps = r->width.taps;
    const ptrdiff_t w_step = (ptrdiff_t)cg * VECTOR_BYTES, tap_step = r->x.tap_step[WIDTH];
    if (s.interior) {
        for (int64_t h = r->heights; h; h--, x += r->x.tap_step[HEIGHT], w += AT_ONCE * w_step)
            multiply_taps(s, AT_ONCE, acc, x, tap_step, w, w_step, *present, middle_of(s),
                          &(struct pick){.mask = mask});
        return;
    }
    for (int64_t d = 0; d < r->depths; d++, x += r->x.tap_step[DEPTH], w += r->w_depth)
        for (int64_t h = 0; h < r->heights; h++)
            for (int c = 0; c < cg; c++) {
                const struct pick pick = {mask, order + c};
                const char *from = x + h * r->x.tap_step[HEIGHT];
                const char *weights = w + h * taps * w_step + c * VECTOR_BYTES;
                int64_t t = 0;
                for (; s.slide && t + AT_ONCE <= taps; t += AT_ONCE)
                    multiply_taps(s, AT_ONCE, acc, from + t * tap_step, tap_step,
                                  weights + t * w_step, w_step, present[t], 0, &pick);
                for (const uint32_t middle = (1U << (s.run - 2)) - 2; t < taps; t++)
                    if (!s.slide && !(middle & ~present[t]))
                        multiply_taps(s, 1, acc, from + t * tap_step, r->x.out_step[WIDTH],
                                      weights + t * w_step, w_step, present[t], middle, &pick);
                    else
                        multiply_taps(s, 1, acc, from + t * tap_step, r->x.out_step[WIDTH],
                                      weights + t * w_step, w_step, present[t], 0, &pick);
            }
}

/* Computes `count` outputs from number `first` of the row, for the groups from `group` to `end`. */
INLINE void tiles_of(struct shape s, const struct depthwise_args *r, int64_t first, int count,
                     int64_t group, int64_t end, const uint32_t *present, ivec order) {
    const int per_vector = s.permutes ? r->per_vector : LANES;
    const int cg = s.permutes ? r->cg : 1, kg = s.permutes ? r->kg : 1;
    const ptrdiff_t out_step = r->out.step[WIDTH];
    const char *w = r->w + (group ? group / per_vector * r->w_vector : 0);
    for (; group < end; group += per_vector, w += r->w_vector) {
        const int groups = s.permutes || FREE_MASKS ? (int)min64(per_vector, end - group) : LANES;
        const ptrdiff_t offset = group * kg * REAL_BYTES;
        const vmask outputs = v_first(groups * kg);
        vec acc[LONG_RUN];
        UNROLL
        for (int i = 0; i < s.run; i++)
            acc[i] = (vec){0};
        multiply(s, acc, r, r->x.data + first * r->x.out_step[WIDTH] + group * cg * REAL_BYTES, w,
                 present, v_first(groups * cg), order);
        if (REAL_BITS == 32 && r->to_integers) {
            UNROLL
            for (int i = 0; i < s.run; i++)
                acc[i] = (vec) __builtin_convertvector(acc[i], ivec);
        } else if (!r->out.epilogue.plain) {
            const struct v_bias_clamp e = load_bias_clamp(&r->out.epilogue, offset, outputs);
            UNROLL
            for (int i = 0; i < s.run; i++)
                acc[i] = apply_bias_clamp(&e, acc[i]);
        }
        char *out = r->out.data + first * out_step + offset;
        UNROLL
        for (int i = 0; i < s.run; i++, out += out_step)
            if ((s.interior && i < s.run - 2) || LIKELY(i < count))
                v_store_part(out, outputs, acc[i]);
    }
}

static uint32_t bits_of(struct range range) {
    return (uint32_t)((UINT64_C(1) << range.end) - (UINT64_C(1) << range.begin));
}

INLINE void tiles_running(int run, int slide, const struct depthwise_args *r, int64_t first,
                          int count, const uint32_t *present, ivec order) {
    const struct shape interior = {run, slide, false, true};
    const int64_t whole = r->cg == 1 && r->kg == 1 ? r->groups & (FREE_MASKS ? -1 : -LANES) : 0;
    if (slide && r->width.taps == AT_ONCE && r->depths == 1 && count >= run - 2 &&
        !(middle_of(interior) & ~*present))
        tiles_of(interior, r, first, count, 0, whole, present, order);
    else
        tiles_of((struct shape){run, slide, false, false}, r, first, count, 0, whole, present,
                 order);
    if (whole < r->groups)
        tiles_of((struct shape){run, slide, true, false}, r, first, count, whole, r->groups,
                 present, order);
}

INLINE void row_sliding(int slide, const struct depthwise_args *r, ivec order) {
    const struct axis *axis = &r->width;
    uint32_t present[MAX_DEPTHWISE_WIDTH];
    for (int64_t first = 0; first < r->count; first += LONG_RUN) {
        const int count = (int)min64(LONG_RUN, r->count - first);
        int64_t t = 0;
        do {
            const int64_t input = input_of(axis, r->first + first, t);
            const bool together = slide && t + AT_ONCE <= axis->taps;
            present[t] = bits_of(
                together ? inside(axis, input, axis->dilation, (count - 1) * slide + AT_ONCE)
                         : inside(axis, input, axis->stride, count));
            t += together ? AT_ONCE : 1;
        } while (t < axis->taps);
        if (count > SHORT_RUN && LONG_RUN > SHORT_RUN)
            tiles_running(LONG_RUN, slide, r, first, count, present, order);
        else
            tiles_running(SHORT_RUN, slide, r, first, count, present, order);
    }
}

static __attribute__((noinline)) void row_by_1(const struct depthwise_args *r, ivec order) {
    row_sliding(1, r, order);
}
static __attribute__((noinline)) void row_by_2(const struct depthwise_args *r, ivec order) {
    row_sliding(2, r, order);
}
static __attribute__((noinline)) void row_by_any(const struct depthwise_args *r, ivec order) {
    row_sliding(0, r, order);
}

void PER_VARIANT(conv_depthwise)(const struct depthwise_args *r) {
    ASSUME(r->width.taps <= MAX_DEPTHWISE_WIDTH);
    const ivec order = (ivec)v_load(r->order);
    const struct axis *axis = &r->width;
    const bool is_dense =
        r->x.out_step[WIDTH] * axis->dilation == r->x.tap_step[WIDTH] * axis->stride;
    if (is_dense && axis->stride == axis->dilation)
        row_by_1(r, order);
    else if (is_dense && axis->stride == 2 * axis->dilation)
        row_by_2(r, order);
    else
        row_by_any(r, order);
}

/* The steps go to four accumulators in turn, whatever the width of a vector. */
void PER_VARIANT(depthwise_gradient)(const char *x, const char *y, int64_t steps, int64_t n,
                                     char *acc) {
    for (int64_t j = 0; j < n; j += LANES) {
        const vmask mask = v_first((int)min64(LANES, n - j));
        vec chain[4] = {{0}};
        for (int64_t l = 0; l < steps; l += 4) {
            UNROLL
            for (int u = 0; u < 4; u++) {
                const ptrdiff_t at = (l + u) * NR_BYTES + j * REAL_BYTES;
                if (l + u < steps)
                    chain[u] =
                        v_fma(v_load_part(x + at, mask), v_load_part(y + at, mask), chain[u]);
            }
        }
        char *at = acc + j * REAL_BYTES;
        v_store_part(at, mask,
                     v_load_part(at, mask) + ((chain[0] + chain[1]) + (chain[2] + chain[3])));
    }
}

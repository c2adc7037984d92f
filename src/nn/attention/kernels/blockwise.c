/* What the blockwise method does to a tile between its products. A lane is a key, and it is
 * compiled for f32 and for f64. */
#include <math.h>

#include "nn/attention/blockwise/kernel.h"
#include "simd/line_sum.h"

#if REAL_BITS == 32
#include "simd/elementary.h"
INLINE vec exp_of(vec x) { return v_quick_exp(x); }
#else
#include "simd/activation.h"
INLINE vec exp_of(vec x) { return v_times_exp(v_splat(1), x); }
#endif

INLINE ivec lane_numbers(void) {
    static const real_bits numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (ivec)v_load(numbers);
}

INLINE vec only_where(ivec holds, vec x) { return (vec)((ivec)x & holds); }

/* The vector of a row from element i on, with zeros past its end. */
INLINE vec load_from(const char *row, int64_t i, int64_t width) {
    return i + LANES <= width ? v_load(row + i * REAL_BYTES)
                              : v_load_part(row + i * REAL_BYTES, v_first((int)(width - i)));
}

/* Adding 1 to an exponent of all ones carries into the sign, and raises no flag. */
static bool is_spoiled(const char *row, ptrdiff_t pitch, int64_t rows, int64_t width) {
    typedef uint64_t words __attribute__((vector_size(VECTOR_BYTES)));
    const words exponent = (words)v_splat(INFINITY);
    const words one = (words)((ivec){0} + ((real_bits)1 << FRACTION_BITS));
    words signs = {0};
    for (; rows; rows--, row += pitch)
        for (int64_t i = 0; i < width; i += LANES)
            signs |= ((words)load_from(row, i, width) & exponent) + one;
    signs = (words)v_sign_bit((vec)signs);
    uint64_t any = 0;
    UNROLL
    for (int i = 0; i < VECTOR_BYTES / 8; i++)
        any |= signs[i];
    return any;
}

static uint64_t find_spoiled(const struct dense_rows *x, int64_t rows) {
    ASSUME(rows <= 64);
    uint64_t spoiled = 0;
    if (UNLIKELY(is_spoiled(x->data, x->pitch, rows, x->width)))
        for (int64_t row = 0; row < rows; row++)
            spoiled |= (uint64_t)is_spoiled(x->data + row * x->pitch, 0, 1, x->width) << row;
    return spoiled;
}

static void find_mean_slopes(const struct dense_rows *out, const struct dense_rows *dy,
                             int64_t rows, struct query_state *state) {
    const int64_t width = out->width;
    for (int64_t row = 0; row < rows; row++) {
        const char *a = out->data + row * out->pitch, *b = dy->data + row * dy->pitch;
        struct line_sum sum = {0};
        for (int64_t first = 0; first < width; first += LINE_LANES) {
            UNROLL
            for (int j = 0; j < LINE_VECTORS; j++) {
                const int64_t i = first + j * LANES;
                if (i < width)
                    sum.part[j] =
                        v_fma(load_from(a, i, width), load_from(b, i, width), sum.part[j]);
            }
        }
        state[row].mean_slope = line_total(sum);
    }
}

/* A vector of scores. Where a key is hidden, the others mean nothing but are finite. */
struct scores {
    vec value;
    vec slope; /* the derivative by the product */
    ivec seen;
};

/* With `plain`, the row sees every lane, and there is no mask and no cap. */
INLINE struct scores scores_at(const struct score_tile *t, bool plain, int64_t row, int64_t key) {
    const ptrdiff_t offset = row * t->pitch + key * REAL_BYTES;
    const vec scale = v_splat((real)t->scale);
    if (plain)
        return (struct scores){v_load(t->products + offset) * scale, scale, ~(ivec){0}};
    const ivec place = lane_numbers() + (real_bits)key;
    ivec seen = (place >= (real_bits)(t->begin[row] - t->first_key)) &
                (place < (real_bits)min64(t->keys, t->end[row] - t->first_key));
    vec bias = {0};
    if (t->mask) {
        const vec mask = only_where(seen, v_load(t->mask + offset));
        seen &= (ivec)mask != (ivec)v_splat(t->mask_only_hides ? 0 : -INFINITY);
        bias = t->mask_only_hides ? bias : only_where(seen, mask);
    }
    const vec product = only_where(seen, v_load(t->products + offset));
    if (t->soft_cap == 0)
        return (struct scores){product * scale + bias, scale, seen};
    const vec ratio = v_tanh(product * (real)(t->scale / t->soft_cap));
    return (struct scores){ratio * (real)t->soft_cap + bias,
                           v_fma(-ratio, ratio, v_splat(1)) * scale, seen};
}

INLINE bool is_plain(const struct score_tile *t) {
    return t->sees_all && !t->mask && t->soft_cap == 0 && t->keys % LANES == 0;
}

/* Replaces a row's products by its scores, and raises its maximum. Returns what rescales its sums.
 */
INLINE real find_maximum(const struct score_tile *t, bool plain, int64_t row,
                         struct query_state *state) {
    const vec before = v_splat((real)state->maximum);
    vec maximum = before;
    for (int64_t key = 0; key < t->keys; key += LANES) {
        const struct scores s = scores_at(t, plain, row, key);
        const vec score = v_select(s.seen, s.value, v_splat(-INFINITY));
        v_store(t->products + row * t->pitch + key * REAL_BYTES, score);
        maximum = v_max(score, maximum);
    }
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        maximum = v_max(maximum, v_permute(maximum, lane_numbers() ^ half));
    state->maximum = maximum[0];
    return exp_of(before - maximum)[0];
}

static void softmax(const struct score_tile *tile, struct query_state *state,
                    const struct dense_rows *accumulators) {
    const struct score_tile t = *tile;
    const struct dense_rows sums = *accumulators;
    for (int64_t row = 0; row < t.rows; row++) {
        const real rescale = is_plain(&t) ? find_maximum(&t, true, row, &state[row])
                                          : find_maximum(&t, false, row, &state[row]);
        state[row].denominator *= rescale;
        for (int64_t i = 0; i < sums.width; i += LANES) {
            char *at = sums.data + row * sums.pitch + i * REAL_BYTES;
            v_store(at, v_load(at) * rescale);
        }
    }
    for (int64_t row = 0; row < t.rows; row++) {
        const real maximum = (real)state[row].maximum;
        struct line_sum sum = {0};
        for (int64_t first = 0; first < t.keys; first += LINE_LANES) {
            UNROLL
            for (int j = 0; j < LINE_VECTORS; j++) {
                char *at = t.products + row * t.pitch + (first + j * LANES) * REAL_BYTES;
                if (first + j * LANES >= t.keys)
                    continue;
                const vec weight = exp_of(v_load(at) - maximum);
                v_store(at, weight);
                sum.part[j] += weight;
            }
        }
        state[row].denominator += line_total(sum);
    }
}

/* A score may pass the maximum by a rounding, since another call has found that. */
INLINE void differentiate_rows(const struct score_tile t, bool plain,
                               const struct query_state *state, char *slopes, char *dmask) {
    for (int64_t row = 0; row < t.rows; row++) {
        const real maximum = (real)state[row].maximum, mean = (real)state[row].mean_slope;
        const real inverse = 1 / (real)state[row].denominator;
        for (int64_t key = 0; key < t.keys; key += LANES) {
            const ptrdiff_t offset = row * t.pitch + key * REAL_BYTES;
            const struct scores s = scores_at(&t, plain, row, key);
            const vec weight =
                only_where(s.seen, exp_of(v_min(v_splat(0), s.value - maximum)) * inverse);
            const vec gradient =
                weight * only_where(s.seen, only_where(s.seen, v_load(slopes + offset)) - mean);
            v_store(t.products + offset, weight);
            v_store(slopes + offset, gradient * s.slope);
            if (dmask)
                v_store(dmask + offset, gradient);
        }
    }
}

static void differentiate(const struct score_tile *tile, const struct query_state *state,
                          char *slopes, char *dmask) {
    if (is_plain(tile) && !dmask)
        differentiate_rows(*tile, true, state, slopes, NULL);
    else
        differentiate_rows(*tile, false, state, slopes, dmask);
}

const struct blockwise_kernel PER_VARIANT(blockwise) = {.name = VARIANT_NAME,
                                                        .features = ISA_FEATURES,
                                                        .type = REAL_TYPE,
                                                        .reproducible = FUSED,
                                                        .find_spoiled = find_spoiled,
                                                        .find_mean_slopes = find_mean_slopes,
                                                        .softmax = softmax,
                                                        .differentiate = differentiate};

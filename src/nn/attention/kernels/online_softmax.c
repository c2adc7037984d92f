/* The online softmax between attention's two products. See struct softmax_step. */
#include "nn/attention/problem.h"
#include "nn/kernels/common.h"

void PER_VARIANT(nn_read_scaled)(const struct line *line, const char *at, int64_t n, float scale,
                                 float *to) {
    const float *x = values_at(line, at, n, to);
    for (int64_t i = 0; i < n; i += LANES)
        v_store(to + i, v_load(x + i) * scale);
}

unsigned PER_VARIANT(nn_read_mask)(const struct line *line, const char *at, int64_t n, float *to) {
    const vec hidden = v_splat(-INFINITY);
    const float *x = values_at(line, at, n, to);
    ivec shows = {0}, adds = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        vec v = v_load(x + i);
        if (line->type == MULACC_U8)
            v = (vec)((ivec)hidden & (v == 0));
        shows |= (ivec)v ^ (ivec)hidden;
        adds |= (ivec)v;
        v_store(to + i, v);
    }
    return (v_total(shows != 0) ? MASK_SHOWS : 0) |
           (v_total((ivec)v_abs((vec)adds) != 0) ? MASK_ADDS : 0);
}

/* Adding 0 x turns a score that has overflowed into NaN, which sends its row to f64. */
void PER_VARIANT(nn_scale_scores)(float *scores, int64_t lines, int64_t n, int64_t pitch,
                                  float factor, float cap) {
    for (int64_t i = 0; i < n; i += LANES) {
        const vmask used = v_first(lanes_left(n, i));
        for (int64_t line = 0; line < lines; line++) {
            float *at = scores + line * pitch + i;
            const vec x = v_load_part(at, used) * factor;
            v_store(at, v_fma(x, v_splat(0), cap != 0 ? v_tanh(x) * cap : x));
        }
    }
}

void PER_VARIANT(nn_round_weights)(float *weights, int64_t keys, int64_t rows, int64_t pitch) {
    for (int64_t key = 0; key < keys; key += 2)
        for (int64_t row = 0; row < rows; row += LANES) {
            const float *from = weights + key * pitch + row;
            const uvec second = key + 1 < keys ? v_to_bf16(v_load(from + pitch)) : (uvec){0};
            v_store_words(weights + key / 2 * pitch + row, v_to_bf16(v_load(from)) | second << 16);
        }
}

/* A hidden key stays hidden even if its score is NaN. */
INLINE vec masked(vec score, vec mask) {
    return v_select((ivec)mask == (ivec)v_splat(-INFINITY), mask, score + mask);
}

/* Each lane is a row, so nothing passes between lanes, and a row's bits do not depend on the
 * others. A block in which it sees no key multiplies its accumulators by exactly 1 and adds 0. */
INLINE void softmax_lanes(const struct softmax_step *step, int64_t row, bool whole) {
    const struct softmax_step s = *step;
    const vmask used = v_first(whole ? LANES : (int)(s.rows - row));
    float *scores = s.scores + row;
    for (int64_t key = 0; key < s.keys && (!whole || s.mask || s.begin); key++) {
        vec score = v_load_part(scores + key * s.pitch, used);
        if (s.mask)
            score = masked(score, v_load_part(s.mask + row + key * s.pitch, used));
        if (s.begin) {
            const int32_t number = s.first_key + (int32_t)key;
            score = v_select(((ivec)v_load_part(s.begin + row, used) <= number) &
                                 ((ivec)v_load_part(s.end + row, used) > number),
                             score, v_splat(-INFINITY));
        }
        v_store(scores + key * s.pitch, score);
    }

    const vec before = v_load(s.maximum + row);
    /* Four chains hide the latency of a maximum. */
    vec chain[4] = {before, before, before, before};
    for (int64_t key = 0; key < s.keys; key += 4) {
        UNROLL
        for (int i = 0; i < 4; i++)
            chain[i] = v_max(v_load(scores + min64(key + i, s.keys - 1) * s.pitch), chain[i]);
    }
    const vec maximum = v_max(v_max(chain[0], chain[1]), v_max(chain[2], chain[3]));
    vec total = {0};
    for (int64_t key = 0; key < s.keys; key++) {
        const vec weight = v_quick_exp(v_load(scores + key * s.pitch) - maximum);
        total += weight;
        v_store(scores + key * s.pitch, weight);
    }
    const vec rescale = v_quick_exp(before - maximum);
    v_store(s.denominator + row, v_fma(v_load(s.denominator + row), rescale, total));
    v_store(s.maximum + row, maximum);
    if (v_total(rescale != 1))
        for (int64_t i = 0; i < s.width; i++)
            v_store(s.accumulators + row + i * s.pitch,
                    v_load(s.accumulators + row + i * s.pitch) * rescale);
}

void PER_VARIANT(nn_softmax_many)(const struct softmax_step *s) {
    ASSUME(s->keys > 0 && s->rows <= s->pitch && s->pitch % LANES == 0);
    int64_t row = 0;
    for (; row + LANES <= s->rows; row += LANES)
        softmax_lanes(s, row, true);
    if (row < s->rows)
        softmax_lanes(s, row, false);
}

void PER_VARIANT(nn_softmax_one)(const struct softmax_step *step) {
    const struct softmax_step s = *step;
    const vec before = v_splat(*s.maximum);
    vec maximum = before, total = {0};
    const int32_t begin = *s.begin - s.first_key,
                  end = (int32_t)min64(s.keys, *s.end - s.first_key);
    const bool hides = s.mask || begin > 0 || end < round_up(s.keys, LANES);
    for (int32_t key = 0; key < s.keys; key += LANES) {
        vec score = v_load(s.scores + key);
        if (hides) {
            const ivec numbers = v_lane_numbers() + key;
            const ivec seen = (numbers >= begin) & (numbers < end);
            score = (vec)((ivec)score & seen); /* Spare lanes may hold anything. */
            score = v_select(seen, s.mask ? masked(score, v_load(s.mask + key)) : score,
                             v_splat(-INFINITY));
            v_store(s.scores + key, score);
        }
        maximum = v_max(score, maximum);
    }
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        maximum = v_max(maximum, v_permute(maximum, v_lane_numbers() ^ half));
    for (int64_t key = 0; key < s.keys; key += LANES) {
        const vec weight = v_quick_exp(v_load(s.scores + key) - maximum);
        total += weight;
        v_store(s.scores + key, weight);
    }
    const vec rescale = v_quick_exp(before - maximum);
    const piece sum = v_fold(total);
    for (int64_t i = 0; i < s.width; i += LANES)
        v_store(s.accumulators + i, v_load(s.accumulators + i) * rescale);
    *s.denominator = *s.denominator * rescale[0] + ((sum[0] + sum[1]) + (sum[2] + sum[3]));
    *s.maximum = maximum[0];
}

void PER_VARIANT(nn_merge_partials)(float *partial, const float *other, int64_t width) {
    const int64_t m = maximum_at(width), d = denominator_at(width);
    const float maximum = other[m] > partial[m] ? other[m] : partial[m];
    const vec ours = v_quick_exp(v_splat(partial[m] - maximum));
    const vec theirs = v_quick_exp(v_splat(other[m] - maximum));
    for (int64_t i = 0; i < width; i += LANES) {
        const vmask used = v_first(lanes_left(width, i));
        v_store(partial + i,
                v_fma(v_load_part(partial + i, used), ours, v_load_part(other + i, used) * theirs));
    }
    partial[m] = maximum;
    partial[d] = partial[d] * ours[0] + other[d] * theirs[0];
}

bool PER_VARIANT(nn_divide_partial)(float *partial, int64_t width) {
    const float denominator = partial[denominator_at(width)];
    if (denominator == 0) /* every key is hidden, or every score has overflowed */
        return false;
    const float inverse = 1 / denominator;
    ivec not_finite = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        /* Adding 0 gives a zero the same sign whether or not hidden keys have been added to it. */
        const vec result = v_load_part(partial + i, v_first(lanes_left(width, i))) * inverse + 0.0F;
        not_finite |= v_is_not_finite(result);
        v_store(partial + i, result);
    }
    return !v_total(not_finite);
}

/* The running softmax between attention's two products. */
#include "nn/kernels/common.h"

void PER_VARIANT(nn_read_scaled)(const struct line *line, const char *at, int64_t n, float scale,
                                 float *to) {
    const float *x = values_at(line, at, n, to);
    for (int64_t i = 0; i < n; i += LANES)
        v_store(to + i, v_load(x + i) * scale);
}

bool PER_VARIANT(nn_read_mask)(const struct line *line, const char *at, int64_t n, float *to) {
    const vec hidden = v_splat(-INFINITY);
    const float *x = values_at(line, at, n, to);
    ivec any = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        vec v = v_load(x + i);
        if (line->type == MULACC_U8)
            v = (vec)((ivec)hidden & (v == 0));
        any |= (ivec)v != (ivec)hidden;
        v_store(to + i, v);
    }
    return v_total(any);
}

/* A hidden key stays hidden even if its score is NaN. */
INLINE vec masked(vec score, vec mask) {
    return v_select((ivec)mask == (ivec)v_splat(-INFINITY), mask, score + mask);
}

/* Each lane is a query, so nothing passes between lanes, and a query's bits do not depend on the
 * others. A block in which it sees no key multiplies its sums by exactly 1 and adds 0. */
INLINE void weigh_vector(const struct weighing *given, int64_t query, bool whole) {
    const struct weighing w = *given;
    const vmask used = v_first(whole ? LANES : (int)(w.queries - query));
    float *scores = w.scores + query;
    for (int64_t key = 0; key < w.keys && (!whole || w.mask || w.visible); key++) {
        vec score = v_load_part(scores + key * w.pitch, used);
        if (w.mask)
            score = masked(score, v_load_part(w.mask + query + key * w.pitch, used));
        if (w.visible)
            score =
                v_select((ivec)v_load_part(w.visible + query, used) > w.first_key + (int32_t)key,
                         score, v_splat(-INFINITY));
        v_store(scores + key * w.pitch, score);
    }

    const vec before = v_load(w.greatest + query);
    vec most[4] = {before, before, before, before};
    for (int64_t key = 0; key < w.keys; key += 4) {
        UNROLL
        for (int i = 0; i < 4; i++)
            most[i] = v_max(v_load(scores + min64(key + i, w.keys - 1) * w.pitch), most[i]);
    }
    const vec greatest = v_max(v_max(most[0], most[1]), v_max(most[2], most[3]));
    vec total = {0};
    for (int64_t key = 0; key < w.keys; key++) {
        const vec weight = v_quick_exp(v_load(scores + key * w.pitch) - greatest);
        total += weight;
        v_store(scores + key * w.pitch, weight);
    }
    const vec factor = v_quick_exp(before - greatest);
    v_store(w.total + query, v_fma(v_load(w.total + query), factor, total));
    v_store(w.greatest + query, greatest);
    if (v_total(factor != 1))
        for (int64_t i = 0; i < w.width; i++)
            v_store(w.sums + query + i * w.pitch, v_load(w.sums + query + i * w.pitch) * factor);
}

void PER_VARIANT(nn_weigh_queries)(const struct weighing *w) {
    int64_t query = 0;
    for (; query + LANES <= w->queries; query += LANES)
        weigh_vector(w, query, true);
    if (query < w->queries)
        weigh_vector(w, query, false);
}

void PER_VARIANT(nn_weigh_one)(const struct weighing *given) {
    const struct weighing w = *given;
    const vec before = v_splat(*w.greatest);
    vec greatest = before, total = {0};
    for (int64_t key = 0; key < w.keys; key += LANES) {
        const int count = lanes_left(w.keys, key);
        vec score = v_load_part(w.scores + key, v_first(count));
        if (w.mask)
            score = masked(score, v_load(w.mask + key));
        score = v_select(v_lane_numbers() <
                             (int)max64(0, min64(count, (int64_t)*w.visible - w.first_key - key)),
                         score, v_splat(-INFINITY));
        greatest = v_max(score, greatest);
        v_store(w.scores + key, score);
    }
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        greatest = v_max(greatest, v_permute(greatest, v_lane_numbers() ^ half));
    for (int64_t key = 0; key < w.keys; key += LANES) {
        const vec weight = v_quick_exp(v_load(w.scores + key) - greatest);
        total += weight;
        v_store(w.scores + key, weight);
    }
    const vec factor = v_quick_exp(before - greatest);
    const piece sum = v_fold(total);
    for (int64_t i = 0; i < w.width; i += LANES)
        v_store(w.sums + i, v_load(w.sums + i) * factor);
    *w.total = *w.total * factor[0] + ((sum[0] + sum[1]) + (sum[2] + sum[3]));
    *w.greatest = greatest[0];
}

void PER_VARIANT(nn_join_parts)(float *part, const float *other, int64_t width) {
    float *notes = part + notes_after(width);
    const float *other_notes = other + notes_after(width);
    const float greatest = other_notes[0] > notes[0] ? other_notes[0] : notes[0];
    const vec ours = v_quick_exp(v_splat(notes[0] - greatest));
    const vec theirs = v_quick_exp(v_splat(other_notes[0] - greatest));
    for (int64_t i = 0; i < width; i += LANES) {
        const vmask used = v_first(lanes_left(width, i));
        v_store(part + i,
                v_fma(v_load_part(part + i, used), ours, v_load_part(other + i, used) * theirs));
    }
    notes[0] = greatest;
    notes[1] = notes[1] * ours[0] + other_notes[1] * theirs[0];
}

bool PER_VARIANT(nn_settle)(float *part, int64_t width) {
    const float total = part[notes_after(width) + 1];
    if (total == 0) /* every key is hidden, or every score has overflowed */
        return false;
    const float share = 1 / total;
    ivec not_finite = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        /* Adding 0 gives a zero the same sign whether or not hidden keys have been added to it. */
        const vec result = v_load_part(part + i, v_first(lanes_left(width, i))) * share + 0.0F;
        not_finite |= v_is_not_finite(result);
        v_store(part + i, result);
    }
    return !v_total(not_finite);
}

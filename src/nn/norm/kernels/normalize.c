/* Softmax and the norms: statistics of a bundle, and then a pass that applies them. */
#include "nn/kernels/slice_block.h"

INLINE packet spread(const struct bundle *b, packet p) { return b->g->across ? p : filled(p.v[0]); }

INLINE vec exp_of(vec x) { return v_times_exp(v_splat(1), x); }

/* With `keeps`, the terms are left in the output. */
INLINE packet sum_of_exps(const struct bundle *b, packet greatest, bool keeps) {
    packet recent = filled(v_splat(0)), total = recent, buffer[2];
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, -INFINITY, &buffer[0]);
        float *out = keeps ? target(&c, &buffer[1]) : NULL;
        EACH_VECTOR(j) {
            if (j * LANES >= c.count && !b->g->across)
                continue;
            const vec term = exp_of(v_load(x + j * LANES) - greatest.v[j]);
            recent.v[j] += term;
            if (keeps)
                v_store(out + j * LANES, term);
        }
        if (keeps)
            written(&c, out, &buffer[1]);
        carry_sums(&c, &recent, &total);
    }
    return folded(b, FOLD_SUM, whole_sums(recent, &total));
}

/* 2^64 exp(x) for x <= 0. The factor keeps every term that matters normal, in one step. */
INLINE vec raised_exp(vec x) {
    vec n;
    const vec p = v_reduced_expm1(v_max(v_splat(-131), x), &n);
    const vec power = (vec)((uvec)(n + (0x1p23F + EXPONENT_BIAS + 64)) << FRACTION_BITS);
    return v_fma(p, power, power);
}

/* The sum of exps less the greatest element's term. That 1 would round away the small terms, which
 * are all of that element's logarithm, so the terms of 1 are counted apart. */
INLINE packet sum_of_other_exps(const struct bundle *b, packet greatest) {
    packet recent = filled(v_splat(0)), total = recent, ones = recent, buffer;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, -INFINITY, &buffer);
        EACH_VECTOR(j) {
            if (j * LANES >= c.count && !b->g->across)
                continue;
            const vec d = v_load(x + j * LANES) - greatest.v[j];
            const ivec is_one = d == 0;
            recent.v[j] += (vec)((ivec)raised_exp(d) & ~is_one);
            ones.v[j] = (vec)((uvec)ones.v[j] - (uvec)is_one);
        }
        carry_sums(&c, &recent, &total);
    }
    EACH_VECTOR(j) ones.v[j] = v_to_float((ivec)ones.v[j]);
    ones = folded(b, FOLD_SUM, ones);
    total = folded(b, FOLD_SUM, whole_sums(recent, &total));
    for (int j = 0; j < distinct(b); j++)
        total.v[j] = total.v[j] * 0x1p-64F + (ones.v[j] - 1);
    return spread(b, total);
}

/* log(1 + x) for x >= 0. The second term puts back what rounding 1 + x has lost. */
INLINE vec log_of_one_plus(vec x) {
    const vec sum = x + 1;
    return v_log(sum) + (x - (sum - 1)) / sum;
}

/* Writes the losses, and returns the labels. */
static packet write_losses(const struct bundle *b, const packet *greatest, const packet *others) {
    const struct groups *g = b->g;
    packet labels = filled(v_splat(0)), loss = labels, chosen;
    for (int i = 0; i < b->width; i++) {
        const int64_t label = load_index(group_address(b, INDEX, i), g->line[INDEX].type);
        store_index((char *)&labels + i * REAL_BYTES, MULACC_S32, label);
        const char *at = group_address(b, X, i) + label * g->reduced.axis[0].stride[X];
        PER_VARIANT(nn_read)(&g->line[X], at, 1, (float *)&chosen);
        loss.v[i / LANES][i % LANES] = greatest->v[i / LANES][i % LANES] - chosen.v[0][0];
    }
    for (int j = 0; j < distinct(b); j++)
        loss.v[j] += log_of_one_plus(others->v[j]);
    PER_VARIANT(nn_write)
    ((const float *)&loss, b->width, &g->line[EXTRA], group_address(b, EXTRA, 0));
    return g->across ? labels : filled((vec)((ivec){0} + ((ivec)labels.v[0])[0]));
}

INLINE void softmax(const struct bundle *b, enum normalization kind, bool keeps, float scale) {
    const packet greatest = folded(b, FOLD_MAX, accumulated(b, FOLD_MAX, false));
    const packet sum =
        kind == SOFTMAX ? sum_of_exps(b, greatest, keeps) : sum_of_other_exps(b, greatest);
    packet total = sum, labels = sum, buffer[2];
    if (kind == CROSS_ENTROPY) {
        labels = write_losses(b, &greatest, &sum);
        if (!b->g->line[OUTPUT].data)
            return;
    }
    for (int j = 0; j < distinct(b); j++)
        total.v[j] = kind == LOG_SOFTMAX ? log_of_one_plus(sum.v[j])
                                         : 1 / (kind == SOFTMAX ? sum.v[j] : sum.v[j] + 1);
    total = spread(b, total);
    EACH_STEP(c, b) {
        const float *x = read_step(&c, keeps ? OUTPUT : X, keeps ? 0 : -INFINITY, &buffer[0]);
        float *out = target(&c, &buffer[1]);
        EACH_VECTOR(j) {
            if (j * LANES >= c.count)
                continue;
            vec y = v_load(x + j * LANES);
            if (kind == LOG_SOFTMAX) {
                y = y - greatest.v[j] - total.v[j];
            } else if (kind == SOFTMAX) {
                y = (keeps ? y : exp_of(y - greatest.v[j])) * total.v[j];
            } else { /* 1 is taken from the label's term, since a probability near 1 would cancel */
                y = exp_of(y - greatest.v[j]);
                y = v_select(positions(&c, j) == (ivec)labels.v[j], y - 1 - sum.v[j], y) *
                    total.v[j] * scale;
            }
            v_store(out + j * LANES, y);
        }
        written(&c, out, &buffer[1]);
    }
}

/* A first mean takes out nearly all of a large offset. What its rounding leaves is measured along
 * with the variance, and taken out afterwards. Returns the groups that need the careful path. */
INLINE uint64_t norm(const struct bundle *b, bool centers, float eps) {
    const struct line *line = b->g->line;
    const float share = 1 / (float)b->g->reduced.count;
    packet mean = filled(v_splat(0)), sums[2], buffer[4];
    if (centers) {
        mean = folded(b, FOLD_SUM, accumulated(b, FOLD_SUM, false));
        EACH_VECTOR(j) mean.v[j] *= share;
    }
    moments(b, mean, false, sums);
    packet rest = centers ? folded(b, FOLD_SUM, sums[0]) : mean;
    packet factor = folded(b, FOLD_SUM, sums[1]), doubtful;
    for (int j = 0; j < distinct(b); j++) {
        rest.v[j] *= share;
        const vec excess = rest.v[j] * rest.v[j];
        const vec variance = v_max(v_splat(0), factor.v[j] * share - excess) + eps;
        /* Squares have overflowed or underflowed, or most of their mean has cancelled. */
        doubtful.v[j] = (vec)(v_is_not_finite(variance) | (variance < excess + 0x1p-100F));
        factor.v[j] = 1 / v_sqrt(variance);
    }
    const uint64_t careful = groups_where(b, &doubtful);
    if (UNLIKELY(careful))
        return careful;
    rest = spread(b, rest);
    factor = spread(b, factor);
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, mean.v[0][0], &buffer[0]);
        const float *weight = line[WEIGHT].data ? read_step(&c, WEIGHT, 0, &buffer[1]) : NULL;
        const float *bias = line[OFFSET].data ? read_step(&c, OFFSET, 0, &buffer[2]) : NULL;
        float *out = target(&c, &buffer[3]);
        EACH_VECTOR(j) {
            vec y = v_load(x + j * LANES);
            y = (centers ? y - mean.v[j] - rest.v[j] : y) * factor.v[j];
            y = weight ? y * v_load(weight + j * LANES) : y;
            v_store(out + j * LANES, bias ? y + v_load(bias + j * LANES) : y);
        }
        written(&c, out, &buffer[3]);
    }
    return 0;
}

uint64_t PER_VARIANT(nn_normalize)(const struct normalize_problem *p, struct range groups) {
    const struct bundle b = bundle_of(&p->groups, groups);
    if (p->kind == LAYER_NORM)
        return norm(&b, true, (float)p->constant);
    if (p->kind == RMS_NORM)
        return norm(&b, false, (float)p->constant);
    if (p->kind == SOFTMAX && is_plain(&b.g->line[OUTPUT]))
        softmax(&b, SOFTMAX, true, 1);
    else
        softmax(&b, p->kind, false, (float)p->constant);
    return 0;
}

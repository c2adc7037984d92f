/* Softmax and the norms. Each finds the statistics of a block of slices, and then applies them. */
#include "nn/kernels/slice_block.h"
#include "nn/norm/problem.h"

/* Completes a statistic of which only the distinct vectors have been worked out. */
INLINE packet broadcast_first(const struct slice_block *b, packet p) {
    return b->slices->across ? p : packet_of(p.v[0]);
}

INLINE vec exp_of(vec x) { return v_times_exp(v_splat(1), x); }

/* Sums exp(x - maximum). With `stores_exps`, the terms are left in the output for the last pass. */
INLINE packet sum_of_exps(const struct slice_block *b, packet maximum, bool stores_exps) {
    packet recent = packet_of(v_splat(0)), total = recent, buffer[2];
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, -INFINITY, &buffer[0]);
        float *out = stores_exps ? output_buffer(&c, &buffer[1]) : NULL;
        EACH_VECTOR(j) {
            if (j * LANES >= c.count && !b->slices->across)
                continue;
            const vec term = exp_of(v_load(x + j * LANES) - maximum.v[j]);
            recent.v[j] += term;
            if (stores_exps)
                v_store(out + j * LANES, term);
        }
        if (stores_exps)
            write_step(&c, out, &buffer[1]);
        carry_sums(&c, &recent, &total);
    }
    return fold_lanes(b, FOLD_SUM, add_levels(recent, &total));
}

/* Returns 2^64 exp(x) for x <= 0. With that factor the result is a normal number, so one scaling
 * serves. x is raised to -131, below which it would not be, and where no term matters any more. */
INLINE vec scaled_exp(vec x) {
    vec n;
    const vec p = v_reduced_expm1(v_max(v_splat(-131), x), &n);
    const vec power = (vec)((uvec)(n + (0x1p23F + EXPONENT_BIAS + 64)) << FRACTION_BITS);
    return v_fma(p, power, power);
}

/* Sums exp(x - maximum) without the maximum's own term. That 1 would round away the small terms,
 * which are all of that element's logarithm, so the terms of 1 are counted apart. */
INLINE packet sum_of_other_exps(const struct slice_block *b, packet maximum) {
    packet recent = packet_of(v_splat(0)), total = recent, ones = recent, buffer;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, -INFINITY, &buffer);
        EACH_VECTOR(j) {
            if (j * LANES >= c.count && !b->slices->across)
                continue;
            const vec d = v_load(x + j * LANES) - maximum.v[j];
            const ivec is_one = d == 0;
            recent.v[j] += (vec)((ivec)scaled_exp(d) & ~is_one);
            ones.v[j] = (vec)((uvec)ones.v[j] - (uvec)is_one);
        }
        carry_sums(&c, &recent, &total);
    }
    EACH_VECTOR(j) ones.v[j] = v_to_float((ivec)ones.v[j]);
    ones = fold_lanes(b, FOLD_SUM, ones);
    total = fold_lanes(b, FOLD_SUM, add_levels(recent, &total));
    for (int j = 0; j < distinct_vectors(b); j++)
        total.v[j] = total.v[j] * 0x1p-64F + (ones.v[j] - 1);
    return broadcast_first(b, total);
}

/* Returns log(1 + x) for x >= 0. The second term puts back what rounding 1 + x has lost. */
INLINE vec log_of_one_plus(vec x) {
    const vec sum = x + 1;
    return v_log(sum) + (x - (sum - 1)) / sum;
}

/* Writes the losses, and returns the labels. */
static packet write_losses(const struct slice_block *b, const packet *maximum,
                           const packet *others) {
    const struct slices *s = b->slices;
    packet labels = packet_of(v_splat(0)), loss = labels, chosen;
    for (int i = 0; i < b->width; i++) {
        const int64_t label = load_index(slice_address(b, INDEX, i), s->line[INDEX].type);
        store_index((char *)&labels + i * REAL_BYTES, MULACC_S32, label);
        const char *at = slice_address(b, X, i) + label * s->reduced.axis[0].stride[X];
        PER_VARIANT(nn_read)(&s->line[X], at, 1, (float *)&chosen);
        loss.v[i / LANES][i % LANES] = maximum->v[i / LANES][i % LANES] - chosen.v[0][0];
    }
    for (int j = 0; j < distinct_vectors(b); j++)
        loss.v[j] += log_of_one_plus(others->v[j]);
    char *to = slice_address(b, EXTRA, 0);
    PER_VARIANT(nn_write)((const float *)&loss, b->width, &s->line[EXTRA], to);
    return s->across ? labels : packet_of((vec)((ivec){0} + ((ivec)labels.v[0])[0]));
}

/* Softmax and its two relatives. `scale` is that of a cross-entropy's gradient. */
INLINE void softmax(const struct slice_block *b, enum normalization kind, bool stores_exps,
                    float scale) {
    const packet maximum = fold_lanes(b, FOLD_MAX, accumulate(b, FOLD_MAX, false));
    const packet sum =
        kind == SOFTMAX ? sum_of_exps(b, maximum, stores_exps) : sum_of_other_exps(b, maximum);
    packet total = sum, labels = sum, buffer[2];
    if (kind == CROSS_ENTROPY) {
        labels = write_losses(b, &maximum, &sum);
        if (!b->slices->line[OUTPUT].data)
            return;
    }
    for (int j = 0; j < distinct_vectors(b); j++)
        total.v[j] = kind == LOG_SOFTMAX ? log_of_one_plus(sum.v[j])
                                         : 1 / (kind == SOFTMAX ? sum.v[j] : sum.v[j] + 1);
    total = broadcast_first(b, total);
    EACH_STEP(c, b) {
        const float *x =
            read_step(&c, stores_exps ? OUTPUT : X, stores_exps ? 0 : -INFINITY, &buffer[0]);
        float *out = output_buffer(&c, &buffer[1]);
        EACH_VECTOR(j) {
            if (j * LANES >= c.count)
                continue;
            vec y = v_load(x + j * LANES);
            switch (kind) {
            case SOFTMAX:
                y = (stores_exps ? y : exp_of(y - maximum.v[j])) * total.v[j];
                break;
            case LOG_SOFTMAX:
                y = y - maximum.v[j] - total.v[j];
                break;
            case CROSS_ENTROPY:
                /* 1 is taken from the label's term, since a probability near 1 would cancel. */
                y = exp_of(y - maximum.v[j]);
                y = v_select(positions(&c, j) == (ivec)labels.v[j], y - 1 - sum.v[j], y) *
                    total.v[j] * scale;
                break;
            case LAYER_NORM:
            case RMS_NORM:
                __builtin_unreachable();
            }
            v_store(out + j * LANES, y);
        }
        write_step(&c, out, &buffer[1]);
    }
}

/* Layer norm, or without `centers` RMS norm. A first mean takes out nearly all of a large offset.
 * What its rounding leaves is measured along with the variance, and taken out afterwards. Returns
 * the slices that need f64. */
INLINE uint64_t norm(const struct slice_block *b, bool centers, float eps) {
    const struct line *line = b->slices->line;
    const float inverse_count = 1 / (float)b->slices->reduced.count;
    packet mean = packet_of(v_splat(0)), sums[2], buffer[4];
    if (centers) {
        mean = fold_lanes(b, FOLD_SUM, accumulate(b, FOLD_SUM, false));
        EACH_VECTOR(j) mean.v[j] *= inverse_count;
    }
    moments(b, mean, false, sums);
    packet mean_low = centers ? fold_lanes(b, FOLD_SUM, sums[0]) : mean;
    packet scale = fold_lanes(b, FOLD_SUM, sums[1]), unsafe;
    for (int j = 0; j < distinct_vectors(b); j++) {
        mean_low.v[j] *= inverse_count;
        const vec excess = mean_low.v[j] * mean_low.v[j];
        const vec variance = v_max(v_splat(0), scale.v[j] * inverse_count - excess) + eps;
        /* Squares have overflowed or underflowed, or most of their mean has cancelled. */
        unsafe.v[j] = (vec)(v_is_not_finite(variance) | (variance < excess + 0x1p-100F));
        scale.v[j] = 1 / v_sqrt(variance);
    }
    const uint64_t needs_f64 = slices_where(b, &unsafe);
    if (UNLIKELY(needs_f64))
        return needs_f64;
    mean_low = broadcast_first(b, mean_low);
    scale = broadcast_first(b, scale);
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, mean.v[0][0], &buffer[0]);
        const float *weight = line[WEIGHT].data ? read_step(&c, WEIGHT, 0, &buffer[1]) : NULL;
        const float *bias = line[OFFSET].data ? read_step(&c, OFFSET, 0, &buffer[2]) : NULL;
        float *out = output_buffer(&c, &buffer[3]);
        EACH_VECTOR(j) {
            vec y = v_load(x + j * LANES);
            y = (centers ? y - mean.v[j] - mean_low.v[j] : y) * scale.v[j];
            y = weight ? y * v_load(weight + j * LANES) : y;
            v_store(out + j * LANES, bias ? y + v_load(bias + j * LANES) : y);
        }
        write_step(&c, out, &buffer[3]);
    }
    return 0;
}

uint64_t PER_VARIANT(nn_normalize)(const struct normalize_problem *p, struct range slices) {
    const struct slice_block b = slice_block_of(&p->slices, slices);
    switch (p->kind) {
    case LAYER_NORM:
        return norm(&b, true, (float)p->constant);
    case RMS_NORM:
        return norm(&b, false, (float)p->constant);
    case SOFTMAX:
    case LOG_SOFTMAX:
    case CROSS_ENTROPY:
        /* Only an f32 output can hold the terms without rounding them. */
        if (p->kind == SOFTMAX && is_dense_32(&b.slices->line[OUTPUT]))
            softmax(&b, SOFTMAX, true, 1);
        else
            softmax(&b, p->kind, false, (float)p->constant);
        return 0;
    }
    __builtin_unreachable();
}

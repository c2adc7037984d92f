/* One row of attention in f64, for a row whose result in f32 is not finite or has no weight. Its
 * scores or sums may have overflowed, or a hidden value may be NaN, which a weight of 0 spreads. */
#include <float.h>
#include <math.h>

#include "nn/attention/task.h"

/* The kernel's exp and tanh have the same bits everywhere, unlike libm's. */

/* Replaces each x <= 0 by exp(x). */
static void exponentiate(const struct nn_kernel *kernel, float *x, int32_t count) {
    kernel->softmax_few(&(struct softmax_step){.scores = x,
                                               .maximum = &(float){0},
                                               .denominator = &(float){0},
                                               .keys = count,
                                               .begin = &(int32_t){0},
                                               .end = &count,
                                               .rows = 1});
}

static double capped(const struct nn_kernel *kernel, double score, float cap) {
    const double far = 20, ratio = score / cap; /* tanh 20 rounds to 1 */
    float x[MOST_LANES] = {(float)(fabs(ratio) > far ? copysign(far, ratio) : ratio)};
    kernel->scale_scores(x, 1, 1, 0, 1, cap);
    return x[0];
}

static void read_key(const struct task *t, const struct cache *cache, int64_t key_head, int64_t key,
                     float *to) {
    struct key_tile tile;
    mla_attention_find_tile(t->p, &t->sequence, cache, key_head, (struct range){key, key + 1},
                            &tile);
    t->kernel->read_tile(&tile, 0, NULL, to, 0);
}

static double score_of(const struct task *t, const float *q, const float *key) {
    const struct attention_problem *p = t->p;
    double dot = 0;
    for (int64_t i = 0; i < p->k.width; i++)
        dot += (double)q[i] * key[i];
    return p->soft_cap != 0 ? capped(t->kernel, dot * p->scale, p->soft_cap) : dot * p->scale;
}

void mla_attention_row_in_f64(const struct task *t, int64_t row) {
    const struct attention_problem *p = t->p;
    const struct nn_kernel *kernel = t->kernel;
    const struct place at = place_of(t, row);
    const struct range keys = keys_of_query(p, &t->sequence, at.query);
    const int64_t width = p->v.width;
    ASSUME(max64(p->k.width, width) <= MULACC_MAX_ATTENTION_WIDTH);
    float q[MULACC_MAX_ATTENTION_WIDTH], buffer[MULACC_MAX_ATTENTION_WIDTH];
    double accumulator[MULACC_MAX_ATTENTION_WIDTH], maximum = -DBL_MAX, denominator = 0;
    memset(accumulator, 0, width * sizeof *accumulator);
    kernel->read(&p->q.line, row_at(t, &p->q, at), p->k.width, q);
    for (int64_t first = keys.begin; first < keys.end && !isnan(denominator); first += PACKET) {
        const int count = (int)min64(PACKET, keys.end - first);
        float mask[PACKET] = {0}, weight[2 * PACKET] = {0};
        if (p->mask.line.data &&
            !(mla_attention_read_mask(t, row, 1, (struct range){first, first + count}, mask) &
              MASK_SHOWS))
            continue;
        /* The weight of the earlier maximum rescales what has been summed so far. */
        double score[PACKET + 1];
        score[count] = maximum;
        for (int key = 0; key < count; key++) {
            score[key] = mask[key];
            if (mask[key] != -INFINITY) {
                read_key(t, &p->k, at.key_head, first + key, buffer);
                score[key] += score_of(t, q, buffer);
            }
            maximum = fmax(maximum, score[key]);
        }
        for (int key = 0; key <= count; key++)
            weight[key] = (float)(score[key] - maximum);
        exponentiate(kernel, weight, count + 1);
        denominator *= weight[count];
        for (int64_t i = 0; i < width; i++)
            accumulator[i] *= weight[count];
        for (int key = 0; key < count; key++) {
            if (mask[key] == -INFINITY)
                continue;
            read_key(t, &p->v, at.key_head, first + key, buffer);
            denominator += weight[key];
            for (int64_t i = 0; i < width; i++)
                accumulator[i] += (double)weight[key] * buffer[i];
        }
    }
    for (int64_t i = 0; i < width; i++)
        buffer[i] = denominator == 0 ? 0 : (float)(accumulator[i] / denominator);
    kernel->write(buffer, width, &p->out.line, row_at(t, &p->out, at));
    if (p->log_sum_exp.line.data)
        mla_attention_write_log_sum_exp(t, at, maximum, denominator);
}

/* One row of attention in f64, for a row whose result in f32 is not finite or has no weight. Its
 * scores or sums may have overflowed, or a hidden value may be NaN, which a weight of 0 spreads. */
#include <float.h>
#include <math.h>

#include "nn/attention/task.h"

/* Replaces each x <= 0 by exp(x). The kernel's exp has the same bits everywhere, unlike libm's. */
static void exponentiate(const struct nn_kernel *kernel, float *x, int32_t count) {
    kernel->softmax_one(&(struct softmax_step){.scores = x,
                                               .maximum = &(float){0},
                                               .denominator = &(float){0},
                                               .keys = count,
                                               .visible = &count});
}

void mla_attention_row_in_f64(const struct task *t, int64_t row, int64_t keys) {
    const struct attention_problem *p = t->p;
    const struct nn_kernel *kernel = t->kernel;
    ASSUME(max64(p->width, p->value_width) <= MULACC_MAX_ATTENTION_WIDTH && keys <= p->keys);
    float q[MULACC_MAX_ATTENTION_WIDTH], buffer[MULACC_MAX_ATTENTION_WIDTH];
    double accumulator[MULACC_MAX_ATTENTION_WIDTH], maximum = -DBL_MAX, denominator = 0;
    memset(accumulator, 0, p->value_width * sizeof *accumulator);
    kernel->read(&p->q.line, row_of(t, &p->q, row), p->width, q);
    for (int64_t first = 0; first < keys && !isnan(denominator); first += PACKET) {
        const int count = (int)min64(PACKET, keys - first);
        const char *k = head_of(t, &p->k) + first * p->k.row;
        const char *v = head_of(t, &p->v) + first * p->v.row;
        float mask[PACKET] = {0}, weight[2 * PACKET] = {0};
        if (!read_mask(t, row, 1, (struct range){first, first + count}, mask))
            continue;
        /* The weight of the earlier maximum rescales what has been summed so far. */
        double score[PACKET + 1];
        score[count] = maximum;
        for (int key = 0; key < count; key++) {
            double dot = 0;
            if (mask[key] != -INFINITY) {
                kernel->read(&p->k.line, k + key * p->k.row, p->width, buffer);
                for (int64_t i = 0; i < p->width; i++)
                    dot += (double)q[i] * buffer[i];
            }
            score[key] = dot * p->scale + mask[key];
            maximum = fmax(maximum, score[key]);
        }
        for (int key = 0; key <= count; key++)
            weight[key] = (float)(score[key] - maximum);
        exponentiate(kernel, weight, count + 1);
        denominator *= weight[count];
        for (int64_t i = 0; i < p->value_width; i++)
            accumulator[i] *= weight[count];
        for (int key = 0; key < count; key++) {
            if (mask[key] == -INFINITY)
                continue;
            kernel->read(&p->v.line, v + key * p->v.row, p->value_width, buffer);
            denominator += weight[key];
            for (int64_t i = 0; i < p->value_width; i++)
                accumulator[i] += (double)weight[key] * buffer[i];
        }
    }
    for (int64_t i = 0; i < p->value_width; i++)
        buffer[i] = denominator == 0 ? 0 : (float)(accumulator[i] / denominator);
    kernel->write(buffer, p->value_width, &p->out.line, row_of(t, &p->out, row));
}

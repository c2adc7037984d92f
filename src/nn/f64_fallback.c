/* The careful path, in f64. */
#include "nn/f64_fallback.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { RUN = 4 * PACKET };

struct group mla_nn_group_at(const struct nn_kernel *kernel, const struct groups *g,
                             int64_t index) {
    struct group group = {.kernel = kernel, .loops = &g->reduced};
    ptrdiff_t offset[SLOTS] = {0};
    axes_move(&g->kept, 0, index, offset);
    for (int slot = 0; slot < SLOTS; slot++)
        if (g->line[slot].data)
            group.line[slot] =
                (struct line){g->line[slot].data + offset[slot], g->reduced.axis[0].stride[slot],
                              g->line[slot].type, false};
    return group;
}

/* Some consecutive elements along a group's first loop. */
struct stretch {
    int64_t first, n;
    ptrdiff_t offset[SLOTS];
};

static bool next_stretch(const struct group *g, struct stretch *s) {
    const int64_t first = s->first + s->n, length = g->loops->axis[0].size;
    if (first == g->loops->count)
        return false;
    *s = (struct stretch){.first = first, .n = min64(RUN, length - first % length)};
    axes_move(g->loops, 0, first, s->offset);
    return true;
}

/* Returns whether the operand is present. */
static bool read_stretch(const struct group *g, const struct stretch *s, enum slot slot,
                         float to[RUN]) {
    const struct line *line = &g->line[slot];
    if (line->data)
        g->kernel->read(line, line->data + s->offset[slot], s->n, to);
    return line->data;
}

double mla_nn_careful_sum(const struct group *g, enum slot slot) {
    double total = 0;
    float x[RUN] = {0};
    for (struct stretch s = {0}; !isnan(total) && next_stretch(g, &s);) {
        read_stretch(g, &s, slot, x);
        double sum = 0;
        for (int64_t i = 0; i < s.n; i++)
            sum += x[i];
        total += sum;
    }
    return total;
}

double mla_nn_careful_moment(const struct group *g, double center, bool with_y) {
    double total = 0;
    float x[RUN] = {0}, y[RUN] = {0};
    for (struct stretch s = {0}; !isnan(total) && next_stretch(g, &s);) {
        read_stretch(g, &s, X, x);
        if (with_y)
            read_stretch(g, &s, Y, y);
        double sum = 0;
        for (int64_t i = 0; i < s.n; i++)
            sum += (x[i] - center) * (with_y ? y[i] : x[i] - center);
        total += sum;
    }
    return total;
}

void mla_nn_careful_map(const struct group *g, struct affine_map map) {
    float in[RUN];
    double result[RUN];
    for (struct stretch s = {0}; next_stretch(g, &s);) {
        const bool has_x = read_stretch(g, &s, X, in);
        for (int64_t i = 0; i < s.n; i++)
            result[i] = has_x ? (in[i] - map.center) * map.factor + map.shift : map.shift;
        if (read_stretch(g, &s, Y, in))
            for (int64_t i = 0; i < s.n; i++)
                result[i] += in[i] * map.gain;
        if (read_stretch(g, &s, WEIGHT, in))
            for (int64_t i = 0; i < s.n; i++)
                result[i] *= in[i];
        const bool has_offset = read_stretch(g, &s, OFFSET, in);
        for (int64_t i = 0; i < s.n; i++)
            in[i] = (float)(has_offset ? result[i] + in[i] : result[i]);
        g->kernel->write(in, s.n, &g->line[OUTPUT], g->line[OUTPUT].data + s.offset[OUTPUT]);
    }
}

/* Replaces each x <= 0 by exp(x). The kernel's exp has the same bits everywhere, and libm's not. */
static void exponentiate(const struct nn_kernel *kernel, float *x, int32_t count) {
    kernel->weigh_one(&(struct weighing){.scores = x,
                                         .greatest = &(float){0},
                                         .total = &(float){0},
                                         .keys = count,
                                         .visible = &count});
}

void mla_nn_careful_attention(const struct nn_kernel *kernel, const struct attention_problem *p,
                              const struct query *query) {
    float q[MULACC_MAX_ATTENTION_WIDTH], row[MULACC_MAX_ATTENTION_WIDTH];
    double sums[MULACC_MAX_ATTENTION_WIDTH], greatest = -DBL_MAX, total = 0;
    memset(sums, 0, p->value_width * sizeof *sums);
    kernel->read(&p->q.line, query->q, p->width, q);
    for (int64_t first = 0; first < query->keys && !isnan(total); first += PACKET) {
        const int count = (int)min64(PACKET, query->keys - first);
        float mask[PACKET] = {0}, weight[2 * PACKET] = {0};
        if (query->mask &&
            !kernel->read_mask(&p->mask.line, query->mask + first * p->mask.line.stride, count,
                               mask))
            continue;
        double score[PACKET + 1];
        score[count] = greatest; /* whose weight rescales what has been summed so far */
        for (int key = 0; key < count; key++) {
            double dot = 0;
            if (mask[key] != -INFINITY) {
                kernel->read(&p->k.line, query->k + (first + key) * p->k.row, p->width, row);
                for (int64_t i = 0; i < p->width; i++)
                    dot += (double)q[i] * row[i];
            }
            score[key] = dot * p->scale + mask[key];
            greatest = fmax(greatest, score[key]);
        }
        for (int key = 0; key <= count; key++)
            weight[key] = (float)(score[key] - greatest);
        exponentiate(kernel, weight, count + 1);
        total *= weight[count];
        for (int64_t i = 0; i < p->value_width; i++)
            sums[i] *= weight[count];
        for (int key = 0; key < count; key++) {
            if (mask[key] == -INFINITY)
                continue;
            kernel->read(&p->v.line, query->v + (first + key) * p->v.row, p->value_width, row);
            total += weight[key];
            for (int64_t i = 0; i < p->value_width; i++)
                sums[i] += (double)weight[key] * row[i];
        }
    }
    for (int64_t i = 0; i < p->value_width; i++)
        row[i] = total == 0 ? 0 : (float)(sums[i] / total);
    kernel->write(row, p->value_width, &p->out.line, query->out);
}

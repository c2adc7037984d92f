/* Reads an attention task's queries and mask, and writes its results. */
#include "nn/attention/task.h"

#include "nn/attention/log_sum_exp.h"

void mla_attention_read_queries(const struct task *t, int64_t first_row, int64_t rows, float *to) {
    const struct attention_problem *p = t->p;
    const int64_t pitch = pitch_of(p->k.width);
    struct place at = place_of(t, first_row);
    for (int64_t row = 0; row < rows; row++, at = place_after(t, at))
        t->kernel->read_scaled(&p->q.line, row_at(t, &p->q, at), p->k.width, p->scale,
                               to + row * pitch);
}

unsigned mla_attention_read_mask(const struct task *t, int64_t first_row, int64_t rows,
                                 struct range keys, float *to) {
    const struct line *line = &t->p->mask.line;
    ASSUME(line->data && rows <= 64);
    unsigned effect = 0;
    uint64_t repeats = 0; /* the rows that share the mask of the row before, as heads mostly do */
    const char *previous = NULL;
    struct place place = place_of(t, first_row);
    for (int64_t row = 0; row < rows; row++, place = place_after(t, place)) {
        const char *at = mask_at(t, place) + keys.begin * line->stride;
        if (at == previous)
            repeats |= UINT64_C(1) << row;
        else
            effect |= t->kernel->read_mask(line, at, length_of(keys), to + row * KEY_BLOCK);
        previous = at;
    }
    for (; repeats && effect == (MASK_SHOWS | MASK_ADDS); repeats &= repeats - 1) {
        float *row = to + __builtin_ctzll(repeats) * KEY_BLOCK;
        memcpy(row, row - KEY_BLOCK, round_up(length_of(keys), MOST_LANES) * F32_BYTES);
    }
    return effect;
}

void mla_attention_write_log_sum_exp(const struct task *t, struct place at, double maximum,
                                     double denominator) {
    store_log_sum_exp(t->p, row_at(t, &t->p->log_sum_exp, at), log_sum_exp(maximum, denominator));
}

void mla_attention_write_rows(const struct task *t, int64_t first_row, int64_t rows,
                              float *partials) {
    const struct attention_problem *p = t->p;
    const int64_t pitch = partial_pitch(p->v.width);
    struct place at = place_of(t, first_row);
    for (int64_t row = 0; row < rows; row++, partials += pitch, at = place_after(t, at)) {
        if (p->log_sum_exp.line.data)
            mla_attention_write_log_sum_exp(t, at, partials[maximum_at(p->v.width)],
                                            partials[denominator_at(p->v.width)]);
        if (LIKELY(t->kernel->divide_partial(partials, p->v.width)))
            t->kernel->write(partials, p->v.width, &p->out.line, row_at(t, &p->out, at));
        else
            mla_attention_row_in_f64(t, first_row + row);
    }
}

/* Reads an attention task's queries and mask, and writes its results. */
#include "nn/attention/task.h"

void mla_attention_read_queries(const struct task *t, int64_t first_row, int64_t rows, float *to) {
    const struct attention_problem *p = t->p;
    for (int64_t row = 0; row < rows; row++)
        t->kernel->read_scaled(&p->q.line, row_at(t, &p->q, place_of(t, first_row + row)),
                               p->k.width, p->scale, to + row * pitch_of(p->k.width));
}

unsigned mla_attention_read_mask(const struct task *t, int64_t first_row, int64_t rows,
                                 struct range keys, float *to) {
    const struct line *line = &t->p->mask.line;
    ASSUME(line->data && rows <= 64);
    unsigned effect = 0;
    uint64_t repeats = 0; /* the rows that share the mask of the row before, as heads mostly do */
    const char *previous = NULL;
    for (int64_t row = 0; row < rows; row++) {
        const char *at = mask_at(t, place_of(t, first_row + row)) + keys.begin * line->stride;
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

void mla_attention_write_row(const struct task *t, int64_t row, float *partial) {
    const struct attention_problem *p = t->p;
    if (LIKELY(t->kernel->divide_partial(partial, p->v.width)))
        t->kernel->write(partial, p->v.width, &p->out.line, row_at(t, &p->out, place_of(t, row)));
    else
        mla_attention_row_in_f64(t, row);
}

/* A validated rotary position embedding. A row is one head of one token. */
#ifndef MLA_NN_ROPE_PROBLEM_H
#define MLA_NN_ROPE_PROBLEM_H

#include "base/indices.h"
#include "nn/problem.h"

/* The tables take two of the slots that an operator may name. */
enum { COSINES = WEIGHT, SINES = OFFSET };

struct rope_problem {
    /* The loops over rows. Without positions, a row's offset in INDEX is its position. */
    struct axes rows;
    struct line line[SLOTS]; /* along the width, or along the pairs of a table */
    ptrdiff_t cosines_row, sines_row;
    int64_t pairs, width;
    bool adjacent;
    bool turns_back;  /* by the opposite angles, as the gradient does */
    bool copies_rest; /* There are elements after the pairs, and the output is not the input. */
};

/* Goes through rows in order. Only when the innermost loop wraps do offsets take divisions. */
struct rope_cursor {
    int64_t row, left;
    ptrdiff_t offset[SLOTS];
};

struct rope_row {
    const char *x, *cosines, *sines;
    char *out;
};

/* Returns the cursor's row, and moves on. A new cursor has only its `row`. */
INLINE struct rope_row next_rope_row(const struct rope_problem *p, struct rope_cursor *c) {
    const struct loop *inner = &p->rows.axis[0];
    if (UNLIKELY(!c->left)) {
        memset(c->offset, 0, sizeof c->offset);
        axes_move(&p->rows, 0, c->row, c->offset);
        c->left = inner->size - c->row % inner->size;
    }
    const struct line *places = &p->line[INDEX];
    const int64_t position =
        places->data ? load_index(places->data + c->offset[INDEX], places->type) : c->offset[INDEX];
    const struct rope_row row = {
        p->line[X].data + c->offset[X], p->line[COSINES].data + position * p->cosines_row,
        p->line[SINES].data + position * p->sines_row, p->line[OUTPUT].data + c->offset[OUTPUT]};
    c->offset[X] += inner->stride[X];
    c->offset[OUTPUT] += inner->stride[OUTPUT];
    c->offset[INDEX] += inner->stride[INDEX];
    c->row++;
    c->left--;
    return row;
}

struct nn_call;

/* Runs it on checked operands, of which X is not empty. INDEX has the positions, or is absent. */
mulacc_status mla_nn_rope(struct nn_call *call, const slots tensor, bool adjacent, bool turns_back);

#endif

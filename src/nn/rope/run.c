/* Shares the rows of a rotary position embedding among the threads, and rotates those of f64. */
#include "nn/call.h"
#include "nn/rope/problem.h"

struct job {
    const struct nn_kernel *kernel;
    struct rope_problem p;
};

static double load_f64(const char *row, const struct line *line, int64_t i) {
    double value;
    memcpy(&value, row + i * line->stride, sizeof value);
    return value;
}

static void store_f64(char *row, const struct line *line, int64_t i, double value) {
    memcpy(row + i * line->stride, &value, sizeof value);
}

/* The network kernels are compiled only for f32, and this is plain C for every CPU. */
static void rotate_f64(const struct rope_problem *p, struct range rows) {
    const struct line x = p->line[X], out = p->line[OUTPUT], cosines = p->line[COSINES],
                      sines = p->line[SINES];
    const int64_t pairs = p->pairs, step = p->adjacent ? 2 : 1, apart = p->adjacent ? 1 : pairs;
    const double sign = p->turns_back ? -1 : 1;
    for (struct rope_cursor at = {.row = rows.begin}; at.row < rows.end;) {
        const struct rope_row row = next_rope_row(p, &at);
        for (int64_t i = 0; i < pairs; i++) {
            const double u = load_f64(row.x, &x, i * step),
                         v = load_f64(row.x, &x, i * step + apart);
            const double c = load_f64(row.cosines, &cosines, i),
                         s = load_f64(row.sines, &sines, i) * sign;
            store_f64(row.out, &out, i * step, u * c - v * s);
            store_f64(row.out, &out, i * step + apart, v * c + u * s);
        }
        for (int64_t i = 2 * pairs; p->copies_rest && i < p->width; i++)
            store_f64(row.out, &out, i, load_f64(row.x, &x, i));
    }
}

static void run_range(const void *argument, struct range rows, void *memory) {
    (void)memory;
    const struct job *job = argument;
    (job->p.line[X].type == MULACC_F64 ? rotate_f64 : job->kernel->rope)(&job->p, rows);
}

/* Returns the positions as [batch, 1, tokens, 1]. Without any, it is a tensor of bytes with no data
 * and a stride of 1, whose offsets are then the numbers of the tokens. */
static mulacc_tensor positions_of_rows(const mulacc_tensor *positions, int64_t tokens) {
    if (!positions)
        return (mulacc_tensor){NULL, MULACC_U8, 2, NULL, {tokens, 1}, {1, 0}};
    mulacc_tensor view = {positions->data, positions->type, 4, NULL, {1, 1, 1, 1}, {0}};
    for (int axis = positions->rank - 1, to = 2; axis >= 0; axis--, to -= 2) {
        view.size[to] = positions->size[axis];
        view.stride[to] = positions->stride[axis];
    }
    return view;
}

/* Adjacent pairs of tokens that follow each other, in the tables too, are those of one longer row.
 */
static void join_tokens(const struct nn_call *call, struct rope_problem *p) {
    struct loop *tokens = &p->rows.axis[0];
    const struct line *line = p->line;
    if (!p->adjacent || line[INDEX].data || tokens->stride[INDEX] != 1 ||
        2 * p->pairs != p->width || tokens->stride[X] != p->width * line[X].stride ||
        tokens->stride[OUTPUT] != p->width * line[OUTPUT].stride ||
        p->cosines_row != p->pairs * line[COSINES].stride ||
        p->sines_row != p->pairs * line[SINES].stride)
        return;
    const int64_t rows = p->rows.count / tokens->size;
    const int threads = mla_nn_threads_for(call, (double)p->rows.count * (double)p->width);
    if (rows % threads && rows < 4 * threads) /* They would be too few to share evenly. */
        return;
    p->pairs *= tokens->size;
    p->width *= tokens->size;
    p->rows.count = rows;
    tokens->size = 1;
}

mulacc_status mla_nn_rope(struct nn_call *call, const slots tensor, bool adjacent,
                          bool turns_back) {
    const mulacc_tensor *x = tensor[X], *out = tensor[OUTPUT];
    const mulacc_tensor positions = positions_of_rows(tensor[INDEX], x->size[2]);
    struct job job = {call->kernel,
                      {.pairs = tensor[COSINES]->size[1],
                       .width = x->size[3],
                       .adjacent = adjacent,
                       .turns_back = turns_back}};
    struct rope_problem *p = &job.p;
    const bool in_place = x->data == out->data && x->type == out->type;
    p->copies_rest = !in_place && 2 * p->pairs < p->width;
    if (call->context->backend)
        return mla_nn_device_rope(
            call,
            (slots){out,
                    x, [COSINES] = tensor[COSINES], [SINES] = tensor[SINES], [INDEX] = &positions},
            p->copies_rest ? p->width : 2 * p->pairs, adjacent);
    mla_find_axes((slots){out, x, [INDEX] = &positions}, OUTPUT, ALL_AXES - 1, BY_STRIDE, 0,
                  &p->rows);
    for (int slot = 0; slot < INDEX; slot++)
        if (tensor[slot])
            p->line[slot] = (struct line){tensor[slot]->data, broadcast_stride(tensor[slot], 0),
                                          tensor[slot]->type, false};
    p->line[INDEX] = (struct line){positions.data, 0, positions.type, false};
    if (p->pairs) {
        p->cosines_row = broadcast_stride(tensor[COSINES], 1);
        p->sines_row = broadcast_stride(tensor[SINES], 1);
    } else { /* Empty tables may have no data, and nothing is read from them. */
        p->line[COSINES].data = p->line[SINES].data = x->data;
    }
    join_tokens(call, p);
    return mla_nn_parallel_for(call, p->rows.count, p->width, 0, run_range, &job);
}

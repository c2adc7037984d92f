/* The pass for operands of different types, or with scales. Part of a row at a time, it converts
 * each term to f32, applies the steps, and converts the result. */
#include "epilogue/kernels/mixed.h"

/* Part of a row of a term or of B's scales, as f32. */
struct row_buffer {
    const float *values; /* NULL until it is read, and for one that is absent */
    _Alignas(VECTOR_BYTES) float buffer[RUN_BLOCK];
};

static void read_row(const struct run *run, int64_t n, struct row_buffer *row) {
    const bool in_place = run->codes.type == MULACC_F32 && run->codes.stride == REAL_BYTES;
    row->values = in_place ? (const float *)run->codes.data : row->buffer;
    if (!in_place)
        PER_VARIANT(read)(run, n, row->buffer);
}

/* A term that is the same in every row, as a bias usually is, is read only for the first. */
static void read_term(const struct epilogue_call *call, int term, int64_t i, int64_t j, int64_t n,
                      struct row_buffer *row) {
    if (!call->view[term].data || (row->values && is_same_in_every_row(call->view, term)))
        return;
    const struct run run = run_at(call, term, i, j);
    read_row(&run, n, row);
}

struct row_inputs {
    bool integers; /* The accumulators are s32, and take the scales of A's row and B's columns. */
    float row_scale;
    struct row_buffer column_scale, term[TERMS];
};

struct term_cursor {
    const float *term[TERMS], *column_scale;
    int64_t j;
    vmask mask;
};

INLINE bool has_term(const struct term_cursor *at, int term) { return at->term[term - FIRST_TERM]; }

INLINE vec load_term(const struct term_cursor *at, int term) {
    return v_load_part(at->term[term - FIRST_TERM] + at->j, at->mask);
}

INLINE void one_vector(struct steps steps, mulacc_activation activation,
                       const struct term_cursor *at, bool integers, vec row_scale, const char *from,
                       float *to) {
    vec y = v_load_part(from + at->j * REAL_BYTES, at->mask);
    if (integers)
        y = scaled_sums(y, at->column_scale
                               ? row_scale * v_load_part(at->column_scale + at->j, at->mask)
                               : row_scale);
    steps.activation = activation;
    v_store_part(to + at->j, at->mask, apply_steps(&steps, at, y));
}

static void one_row(const struct epilogue *e, const struct row_inputs *in, const char *from,
                    int64_t n, float *to) {
    const struct steps steps = steps_of(e);
    struct term_cursor at = {.column_scale = in->column_scale.values, .mask = v_first(LANES)};
    UNROLL
    for (int i = 0; i < TERMS; i++)
        at.term[i] = in->term[i].values;
    const vec scale = v_splat(in->row_scale);
    const bool integers = in->integers;
    if (steps.activation == MULACC_IDENTITY)
        for (; at.j + LANES <= n; at.j += LANES)
            one_vector(steps, MULACC_IDENTITY, &at, integers, scale, from, to);
    if (steps.activation == MULACC_CLAMP)
        for (; at.j + LANES <= n; at.j += LANES)
            one_vector(steps, MULACC_CLAMP, &at, integers, scale, from, to);
    for (; at.j < n; at.j += LANES) {
        at.mask = v_first(lanes_left(n, at.j));
        one_vector(steps, steps.activation, &at, integers, scale, from, to);
    }
}

/* For at most RUN_BLOCK columns. */
static void general_rows(const struct epilogue_call *call, const struct accumulators *block) {
    const struct accumulators b = *block;
    const struct view *view = call->view;
    struct row_inputs in;
    _Alignas(VECTOR_BYTES) float result[RUN_BLOCK];
    in.integers = call->accumulator == MULACC_S32;
    const bool only_converts = !in.integers && is_plain(call->epilogue, view);
    const bool direct = call->type_of[OUT] == MULACC_F32 && view[OUT].column == REAL_BYTES;
    in.column_scale.values = NULL;
    for (int term = 0; term < TERMS; term++)
        in.term[term].values = NULL;
    if (in.integers && view[SCALES + B].data) {
        struct run scales = {.codes = line_at(call, SCALES + B, 0, b.j)};
        scales.codes.type = MULACC_F32;
        read_row(&scales, b.n, &in.column_scale);
    }
    const char *from = b.data;
    for (int64_t i = b.i; i < b.i + b.m; i++, from += b.row) {
        const struct run out = run_at(call, OUT, i, b.j);
        if (only_converts) {
            PER_VARIANT(write)((const float *)from, b.n, &out);
            continue;
        }
        in.row_scale = view[SCALES + A].data ? load_real(view_at(view[SCALES + A], i, 0).data) : 1;
        UNROLL
        for (int term = 0; term < TERMS; term++)
            read_term(call, FIRST_TERM + term, i, b.j, b.n, &in.term[term]);
        one_row(call->epilogue, &in, from, b.n, direct ? (float *)out.codes.data : result);
        if (!direct)
            PER_VARIANT(write)(result, b.n, &out);
    }
}

/* Runs `pass` on these columns of the block, as many at a time as its buffers hold. */
INLINE void in_runs(epilogue_pass *pass, const struct epilogue_call *call,
                    const struct accumulators *b, struct range columns) {
    for (int64_t j = columns.begin; j < columns.end; j += RUN_BLOCK)
        pass(call, &(struct accumulators){b->i, b->j + j, b->m, min64(RUN_BLOCK, columns.end - j),
                                          b->data + j * REAL_BYTES, b->row});
}

static void mixed_rows(const struct epilogue_call *call, const struct accumulators *b) {
    const int64_t dense = PER_VARIANT(epilogue_dense_columns)(call, b->m, b->n);
    in_runs(PER_VARIANT(epilogue_dense_rows), call, b, (struct range){0, dense});
    in_runs(general_rows, call, b, (struct range){dense, b->n});
}

/* The dense loops take only a bias that is the same in every row, but they take any such C. */
static __attribute__((noinline)) void run_with_bias_as_c(const struct epilogue_call *call,
                                                         const struct accumulators *block) {
    struct view view[VIEWS];
    mulacc_type type_of[VIEWS];
    memcpy(view, call->view, sizeof view);
    memcpy(type_of, call->type_of, sizeof type_of);
    for (int part = 0; part < VIEWS; part += OPERANDS) {
        view[part + C] = view[part + BIAS];
        type_of[part + C] = type_of[part + BIAS];
        view[part + BIAS] = (struct view){0};
    }
    struct epilogue epilogue = *call->epilogue;
    epilogue.beta = 1;
    const struct epilogue_call restated = {&epilogue, view, type_of, VIEWS, call->accumulator};
    PER_VARIANT(epilogue_oriented)(mixed_rows, false, &restated, block);
}

void PER_VARIANT(epilogue_for_mixed)(const struct epilogue_call *call,
                                     const struct accumulators *block) {
    ASSUME(call->views == VIEWS);
    const struct view bias = call->view[BIAS];
    if (bias.data && bias.row && bias.column && !call->view[C].data && block->m > 1)
        run_with_bias_as_c(call, block);
    else
        PER_VARIANT(epilogue_oriented)(mixed_rows, false, call, block);
}

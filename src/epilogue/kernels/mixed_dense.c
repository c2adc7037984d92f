/* The common case of the pass for mixed types, in one loop that converts in registers. The output
 * and every term but the bias are contiguous along the rows, and all else is the same in every
 * row. It gives the same bits as the general case. */
#include "epilogue/kernels/mixed.h"

extern const struct epilogue_kernel PER_VARIANT(epilogue);

static bool is_simple(const struct epilogue_call *call) {
    return call->epilogue->alpha == 1 && at_most_clamps(call->epilogue) &&
           has_only_terms(call->view, 1 << BIAS);
}

/* Only the commonest loops have the code for a vector that ends past the row. */
INLINE bool takes_partial_vector(mulacc_type out, bool simple) { return simple && !is_byte(out); }

int64_t PER_VARIANT(epilogue_dense_columns)(const struct epilogue_call *call, int64_t m,
                                            int64_t n) {
    const struct view *view = call->view;
    const mulacc_type *type_of = call->type_of;
    bool dense = view[OUT].column == type_bytes(type_of[OUT]) && type_of[OUT] != MULACC_TF32 &&
                 (m == 1 || (is_same_in_every_row(view, BIAS) && !view[SCALES + OUT].row &&
                             !view[ZEROS + OUT].row));
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        for (int part = 0; part < VIEWS && term != BIAS && view[term].data; part += OPERANDS)
            dense &= part ? !view[part + term].row && !view[part + term].column
                          : view[term].column == type_bytes(type_of[term]) &&
                                type_of[term] != MULACC_S32;
    return !dense ? 0 : takes_partial_vector(type_of[OUT], is_simple(call)) ? n : n & -LANES;
}

/* Reads n entries of one view as f32, or gives `absent` for each. */
static void read_view(const struct epilogue_call *call, int which, int64_t i, int64_t j, int64_t n,
                      float absent, float *to) {
    struct line line = line_at(call, which, i, j);
    line.type = which >= SCALES && which < ZEROS ? MULACC_F32 : line.type;
    if (line.data && line.stride) {
        PER_VARIANT(read)(&(struct run){.codes = line}, n, to);
        return;
    }
    if (line.data)
        PER_VARIANT(read)(&(struct run){.codes = line}, 1, to);
    const vec same = v_splat(line.data ? *to : absent);
    for (int64_t at = 0; at < n; at += LANES)
        v_store(to + at, same);
}

/* A term with contiguous rows, one scale and one zero point. */
struct dense_term {
    struct view view;
    mulacc_type type;
    float scale, zero;
};

static struct dense_term dense_term(const struct epilogue_call *call, int term, int64_t i,
                                    int64_t j) {
    if (!call->view[term].data)
        return (struct dense_term){0};
    float scale[LANES], zero[LANES];
    read_view(call, SCALES + term, 0, 0, 1, 1, scale);
    read_view(call, ZEROS + term, 0, 0, 1, 0, zero);
    return (struct dense_term){view_at(call->view[term], i, j), call->type_of[term], scale[0],
                               zero[0]};
}

struct term_cursor {
    struct dense_term term[TERMS]; /* The bias's entry is not used. */
    const float *bias;             /* It is -0 if absent, which adds nothing. */
    bool only_bias;
    int64_t i, j;
};

INLINE bool has_term(const struct term_cursor *at, int term) {
    return term == BIAS || (!at->only_bias && at->term[term - FIRST_TERM].view.data);
}

INLINE vec load_term(const struct term_cursor *at, int term) {
    const int64_t j = at->j;
    if (term == BIAS)
        return v_load(at->bias + j);
    const struct dense_term *t = &at->term[term - FIRST_TERM];
    const char *row = t->view.data + at->i * t->view.row;
    if (t->type == MULACC_F32 || t->type == MULACC_TF32)
        return v_load(row + 4 * j);
    if (t->type == MULACC_BF16)
        return v_load_as(MULACC_BF16, row + 2 * j, 2, LANES);
    if (t->type == MULACC_F16)
        return v_load_as(MULACC_F16, row + 2 * j, 2, LANES);
    const vec codes = t->type == MULACC_U8 ? v_load_as(MULACC_U8, row + j, 1, LANES)
                                           : v_load_as(MULACC_S8, row + j, 1, LANES);
    return (codes - t->zero) * t->scale;
}

struct dense_block {
    const struct epilogue *epilogue;
    int64_t m, n;
    struct view from, out, row_scale;
    struct dense_term term[TERMS];
    bool integers;         /* The accumulators are s32. */
    bool simple;           /* Alpha is 1, and there is at most a bias and a clamp. */
    float lowest, highest; /* of an 8-bit output */
    const float *scale, *bias, *out_scale, *out_zero; /* of each column */
};

/* Its only activation is a clamp. */
INLINE void dense_loop(const mulacc_type type, const bool integers, const bool simple,
                       const struct dense_block *d) {
    struct steps steps = steps_of(d->epilogue);
    steps.activation = MULACC_CLAMP;
    steps.scales = !simple;
    struct term_cursor at = {.bias = d->bias, .only_bias = simple};
    UNROLL
    for (int term = 0; term < TERMS; term++)
        at.term[term] = d->term[term];
    const vec lowest = v_splat(d->lowest), highest = v_splat(d->highest);
    const float *const scale = d->scale, *const out_scale = d->out_scale,
                       *const out_zero = d->out_zero;
    for (int64_t i = 0, m = d->m, n = d->n; i < m; i++) {
        const char *from = d->from.data + i * d->from.row;
        char *out = d->out.data + i * d->out.row;
        const vec row_scale =
            v_splat(d->row_scale.data ? load_real(d->row_scale.data + i * d->row_scale.row) : 1);
        int64_t j = 0;
        for (; j + LANES <= n; j += LANES) {
            vec y = v_load(from + j * REAL_BYTES);
            if (integers)
                y = scaled_sums(y, row_scale * v_load(scale + j));
            at.i = i;
            at.j = j;
            y = apply_steps(&steps, &at, y);
            const uvec codes = is_byte(type) ? v_quantise(y / v_load(out_scale + j),
                                                          v_load(out_zero + j), lowest, highest) &
                                                   0xff
                                             : encode(type, y);
            v_store_codes(type_bits(type), out + j * type_bytes(type), type_bytes(type), LANES,
                          codes);
        }
        if (takes_partial_vector(type, simple) && j < n) {
            const int count = (int)(n - j) % LANES;
            vec y = v_load_part(from + j * REAL_BYTES, v_first(count));
            if (integers)
                y = scaled_sums(y, row_scale * v_load(scale + j));
            at.j = j;
            v_store_codes(type_bits(type), out + j * type_bytes(type), type_bytes(type), count,
                          encode(type, apply_steps(&steps, &at, y)));
        }
    }
}

INLINE void dense_to(const mulacc_type type, const struct dense_block *d) {
    if (d->integers && d->simple)
        dense_loop(type, true, true, d);
    else if (d->integers)
        dense_loop(type, true, false, d);
    else if (d->simple)
        dense_loop(type, false, true, d);
    else
        dense_loop(type, false, false, d);
}

static __attribute__((noinline)) void run_dense(mulacc_type type, const struct dense_block *d) {
    if (is_byte(type)) {
        dense_to(MULACC_U8, d);
    } else if (type == MULACC_BF16) {
        dense_to(MULACC_BF16, d);
    } else if (type == MULACC_F16) {
        dense_to(MULACC_F16, d);
    } else {
        ASSUME(type == MULACC_F32);
        dense_to(MULACC_F32, d);
    }
}

/* Each loop above would need a copy for every other activation, or a call for each vector. So a few
 * rows at a time go to f32, then through the pass for reals, and then on to the output. */
static __attribute__((noinline)) void run_in_stages(mulacc_type type, const struct dense_block *d) {
    enum { STAGED = 4 * RUN_BLOCK, AFTER = ADDEND - FIRST_TERM };
    _Static_assert(AFTER == TERMS - 1, "Only the addend follows the activation.");
    _Alignas(VECTOR_BYTES) float values[STAGED], no_bias[RUN_BLOCK];
    for (int64_t j = 0; j < d->n; j += LANES)
        v_store(no_bias + j, v_splat(-0.0F));
    const struct view staged = {(char *)values, d->n * REAL_BYTES, REAL_BYTES};
    const struct epilogue scaling = {.alpha = d->epilogue->alpha, .beta = d->epilogue->beta},
                          activating = {.alpha = 1, .activation = d->epilogue->activation},
                          nothing = {.alpha = 1};
    struct dense_block before = *d, after = *d;
    before.epilogue = &scaling;
    before.out = after.from = staged;
    before.term[AFTER].view.data = after.term[C - FIRST_TERM].view.data = NULL;
    before.simple = scaling.alpha == 1 && !d->term[C - FIRST_TERM].view.data;
    after.epilogue = &nothing;
    after.bias = no_bias;
    after.integers = false;
    after.row_scale.data = NULL;
    after.simple = !d->term[AFTER].view.data;
    const struct view view[OPERANDS] = {[OUT] = staged};
    const mulacc_type type_of[OPERANDS] = {[OUT] = MULACC_F32};
    const struct epilogue_call call = {&activating, view, type_of, OPERANDS, MULACC_F32};
    for (int64_t i = 0, most = STAGED / d->n; i < d->m; i += most) {
        before.m = after.m = min64(most, d->m - i);
        before.from = view_at(d->from, i, 0);
        after.out = view_at(d->out, i, 0);
        if (d->row_scale.data)
            before.row_scale = view_at(d->row_scale, i, 0);
        for (int term = 0; term < TERMS; term++)
            if (d->term[term].view.data)
                (term == AFTER ? &after : &before)->term[term].view =
                    view_at(d->term[term].view, i, 0);
        run_dense(MULACC_F32, &before);
        PER_VARIANT(epilogue).for_reals(
            &call, &(struct accumulators){0, 0, 1, before.m * d->n, staged.data, staged.row});
        run_dense(type, &after);
    }
}

void PER_VARIANT(epilogue_dense_rows)(const struct epilogue_call *call,
                                      const struct accumulators *block) {
    const int64_t i = block->i, j = block->j, n = block->n;
    ASSUME(n > 0 && n <= RUN_BLOCK);
    const struct view *view = call->view;
    const struct epilogue *e = call->epilogue;
    const mulacc_type type = call->type_of[OUT];
    _Alignas(VECTOR_BYTES) float scale[RUN_BLOCK], bias[RUN_BLOCK], out_scale[RUN_BLOCK],
        out_zero[RUN_BLOCK];
    struct dense_block d;
    d.scale = scale;
    d.bias = bias;
    d.out_scale = out_scale;
    d.out_zero = out_zero;
    d.epilogue = e;
    d.m = block->m;
    d.n = n;
    d.from = (struct view){(char *)block->data, block->row, REAL_BYTES};
    d.out = view_at(view[OUT], i, j);
    d.row_scale = view[SCALES + A].data ? view_at(view[SCALES + A], i, 0) : (struct view){0};
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        d.term[term - FIRST_TERM] =
            term == BIAS ? (struct dense_term){0} : dense_term(call, term, i, j);
    d.integers = call->accumulator == MULACC_S32;
    d.simple = is_simple(call);
    d.lowest = type == MULACC_S8 ? -128 : 0;
    d.highest = d.lowest + 255;
    if (d.integers)
        read_view(call, SCALES + B, 0, j, n, 1, scale);
    if (view[BIAS].data) {
        const struct run given = run_at(call, BIAS, i, j);
        PER_VARIANT(read)(&given, n, bias);
    } else {
        read_view(call, BIAS, i, j, n, -0.0F, bias);
    }
    if (is_byte(type)) {
        read_view(call, SCALES + OUT, i, j, n, 1, out_scale);
        read_view(call, ZEROS + OUT, i, j, n, 0, out_zero);
    }
    (at_most_clamps(e) ? run_dense : run_in_stages)(type, &d);
}

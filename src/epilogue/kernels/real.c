/* The pass for operands that all have the accumulators' real type, and this variant's descriptor.
 */
#include "epilogue/kernels/steps.h"

static vec gather(const char *from, ptrdiff_t stride, int count) {
    vec v = {0};
    for (int lane = 0; lane < count; lane++)
        v[lane] = load_real(from + lane * stride);
    return v;
}

static void scatter(char *to, ptrdiff_t stride, int count, vec v) {
    for (int lane = 0; lane < count; lane++)
        store_real(to + lane * stride, v[lane]);
}

/* A row of each term, from the block's first column. */
struct term_cursor {
    struct view term[TERMS];
    int64_t j;
    int count;
    bool contiguous; /* They all are. It is a constant wherever these functions are inlined. */
};

INLINE bool has_term(const struct term_cursor *at, int term) {
    return at->term[term - FIRST_TERM].data;
}

INLINE vec load_term(const struct term_cursor *at, int term) {
    const struct view row = at->term[term - FIRST_TERM];
    if (at->contiguous)
        return v_load(row.data + at->j * REAL_BYTES);
    const char *from = view_at(row, 0, at->j).data;
    if (row.column == REAL_BYTES)
        return v_load_part(from, v_first(at->count));
    return row.column ? gather(from, row.column, at->count) : v_splat(load_real(from));
}

INLINE struct term_cursor terms_at(const struct view *view, int64_t i, int64_t j) {
    struct term_cursor at = {0};
    UNROLL
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        if (view[term].data)
            at.term[term - FIRST_TERM] = view_at(view[term], i, j);
    return at;
}

/* The first n columns, which are whole vectors, where all the rows are contiguous. Each activation
 * has a loop of its own, which keeps its constants in registers. */
INLINE void whole_vectors(mulacc_activation activation, const struct epilogue_call *call,
                          struct accumulators b, int64_t n) {
    struct steps steps = steps_of(call->epilogue);
    steps.activation = activation;
    for (int64_t i = b.i; i < b.i + b.m; i++, b.data += b.row) {
        struct term_cursor at = terms_at(call->view, i, b.j);
        char *const out = view_at(call->view[OUT], i, b.j).data;
        for (at.contiguous = true; at.j < n; at.j += LANES)
            v_store(out + at.j * REAL_BYTES,
                    apply_steps(&steps, &at, v_load(b.data + at.j * REAL_BYTES)));
    }
}

#define RUN_WHOLE_VECTORS(NAME, ...)                                                               \
    case MULACC_##NAME:                                                                            \
        whole_vectors(MULACC_##NAME, call, *block, n);                                             \
        return n;

/* Returns how many columns it has taken. */
static int64_t contiguous_columns(const struct epilogue_call *call,
                                  const struct accumulators *block) {
    const int64_t n = block->n & -LANES;
    for (int i = OUT; i < OPERANDS; i++)
        if (!n || (call->view[i].data && call->view[i].column != REAL_BYTES))
            return 0;
    switch (call->epilogue->activation) {
        EACH_ACTIVATION(RUN_WHOLE_VECTORS) /* NOLINT(bugprone-branch-clone): ReLU is a clamp */
    default:
        __builtin_unreachable();
    }
}

static void real_rows(const struct epilogue_call *call, const struct accumulators *block) {
    const int64_t first = contiguous_columns(call, block);
    const struct accumulators b = *block;
    const struct view *view = call->view;
    const struct steps steps = steps_of(call->epilogue);
    const char *from = b.data;
    for (int64_t i = b.i; first < b.n && i < b.i + b.m; i++, from += b.row) {
        struct term_cursor at = terms_at(view, i, b.j);
        for (at.j = first; at.j < b.n; at.j += LANES) {
            at.count = (int)min64(LANES, b.n - at.j);
            const vec y =
                apply_steps(&steps, &at, v_load_part(from + at.j * REAL_BYTES, v_first(at.count)));
            const struct view out = view_at(view[OUT], i, b.j + at.j);
            if (out.column == REAL_BYTES)
                v_store_part(out.data, v_first(at.count), y);
            else
                scatter(out.data, out.column, at.count, y);
        }
    }
}

static void for_reals(const struct epilogue_call *call, const struct accumulators *b) {
    const struct view *view = call->view;
    const bool transposes =
        view[OUT].column != REAL_BYTES || (b->n == 1 && view[OUT].row == REAL_BYTES);
    struct view oriented[OPERANDS];
    for (int operand = OUT; operand < OPERANDS; operand++)
        oriented[operand] = transposes ? view_transposed(view[operand]) : view[operand];
    if (!is_fusable(call->epilogue, oriented, REAL_BYTES)) {
        PER_VARIANT(epilogue_oriented)(real_rows, true, call, b);
        return;
    }
    struct fused_epilogue fused;
    fuse_epilogue(&fused, call->epilogue, oriented, transposes ? b->j : b->i,
                  transposes ? b->i : b->j);
    const struct view by_rows = {(char *)b->data, b->row, REAL_BYTES},
                      from = transposes ? view_transposed(by_rows) : by_rows;
    const int64_t m = transposes ? b->n : b->m, n = transposes ? b->m : b->n;
    char *out = view_at(view[OUT], b->i, b->j).data;
    PER_VARIANT(epilogue_fused)(&fused, m, n, &from, out, oriented[OUT].row);
}

static void ragged(const struct epilogue *e, struct view out, int64_t m,
                   const struct range *columns, const char *accumulators, ptrdiff_t row) {
    ASSUME(e->activation == MULACC_IDENTITY);
    const vec alpha = v_splat((real)e->alpha), beta = v_splat((real)e->beta);
    const bool adds = e->beta != 0;
    for (; m; m--, columns++, accumulators += row, out.data += out.row)
        for (int64_t j = columns->begin, end = columns->end; j < end; j += LANES) {
            const vmask mask = v_first((int)min64(LANES, end - j));
            const vec y = alpha * v_load_part(accumulators + j * REAL_BYTES, mask);
            char *to = out.data + j * REAL_BYTES;
            v_store_part(to, mask, adds ? v_fma(beta, v_load_part(to, mask), y) : y);
        }
}

const struct epilogue_kernel PER_VARIANT(epilogue) = {
    .for_reals = for_reals,
    .for_complex = PER_VARIANT(epilogue_for_complex),
#if REAL_BITS == 32
    .for_mixed = PER_VARIANT(epilogue_for_mixed),
    .for_s32 = PER_VARIANT(epilogue_for_s32),
#endif
    .fused = PER_VARIANT(epilogue_fused),
    .ragged = ragged,
    .gate = PER_VARIANT(epilogue_gate),
};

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

struct term_cursor {
    const struct view *view;
    int64_t i, j;
    int count;
};

INLINE bool has_term(const struct term_cursor *at, int term) { return at->view[term].data; }

INLINE vec load_term(const struct term_cursor *at, int term) {
    const struct view from = view_at(at->view[term], at->i, at->j);
    if (from.column == REAL_BYTES)
        return v_load_part(from.data, v_first(at->count));
    return from.column ? gather(from.data, from.column, at->count) : v_splat(load_real(from.data));
}

static void real_rows(const struct epilogue_call *call, const struct accumulators *block) {
    const struct accumulators b = *block;
    const struct view *view = call->view;
    const struct steps steps = steps_of(call->epilogue);
    const char *from = b.data;
    for (int64_t i = b.i; i < b.i + b.m; i++, from += b.row)
        for (int64_t done = 0; done < b.n; done += LANES) {
            const struct term_cursor at = {view, i, b.j + done, (int)min64(LANES, b.n - done)};
            const vec y =
                apply_steps(&steps, &at, v_load_part(from + done * REAL_BYTES, v_first(at.count)));
            const struct view out = view_at(view[OUT], i, at.j);
            if (out.column == REAL_BYTES)
                v_store_part(out.data, v_first(at.count), y);
            else
                scatter(out.data, out.column, at.count, y);
        }
}

void PER_VARIANT(epilogue_transpose)(const char *from, ptrdiff_t from_row, int64_t rows,
                                     int64_t columns, char *to, ptrdiff_t to_row) {
    for (int64_t i = 0; i < rows; i += LANES)
        transpose_band(from + i * from_row, from_row, (int)min64(LANES, rows - i), columns,
                       to + i * REAL_BYTES, to_row, false);
}

void PER_VARIANT(epilogue_oriented)(epilogue_pass *by_rows, bool same_type,
                                    const struct epilogue_call *call,
                                    const struct accumulators *block) {
    const struct view *view = call->view;
    const int64_t bytes = type_bytes(call->type_of[OUT]);
    if (view[OUT].column == bytes || view[OUT].row != bytes) {
        by_rows(call, block);
        return;
    }

    /* In the transpose of a product, A and B trade places. */
    struct view transposed_view[VIEWS];
    ASSUME(call->views == OPERANDS || call->views == VIEWS);
    for (int part = 0; part < call->views; part += OPERANDS)
        for (int operand = 0; operand < OPERANDS; operand++)
            transposed_view[part + (operand < OUT ? A + B - operand : operand)] =
                view_transposed(view[part + operand]);
    struct epilogue_call transposed_call = *call;
    transposed_call.view = transposed_view;

    enum { TALL = 128, WIDE = 16 };
    _Alignas(VECTOR_BYTES) real transposed[WIDE][TALL];
    const struct accumulators b = *block;
    const bool copies = same_type && is_plain(call->epilogue, view);
    for (int64_t column = 0; column < b.n; column += WIDE)
        for (int64_t row = 0; row < b.m; row += TALL) {
            const int64_t rows = min64(TALL, b.m - row), columns = min64(WIDE, b.n - column);
            const char *from = b.data + row * b.row + column * REAL_BYTES;
            if (copies) {
                const struct view out = view_at(view[OUT], b.i + row, b.j + column);
                PER_VARIANT(epilogue_transpose)(from, b.row, rows, columns, out.data, out.column);
                continue;
            }
            const struct accumulators part = {b.j + column, b.i + row,          columns,
                                              rows,         (char *)transposed, sizeof *transposed};
            PER_VARIANT(epilogue_transpose)
            (from, b.row, rows, columns, (char *)transposed, part.row);
            by_rows(&transposed_call, &part);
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

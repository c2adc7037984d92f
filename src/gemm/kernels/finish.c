/* The epilogue in full, for all that a tile does not do itself: any activation and any strides. */
#include "gemm/kernels/parts.h"
#include "gemm/run/small.h"
#include "simd/activation.h"
#include "simd/transpose.h"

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

INLINE vec fetch(const struct view *view, int64_t i, int64_t j, int count) {
    const char *from = view_at(*view, i, j).data;
    if (view->column == REAL_BYTES)
        return v_load_part(from, v_first(count));
    return view->column ? gather(from, view->column, count) : v_splat(load_real(from));
}

static void finish_rows(const struct gemm_problem *p, const struct view *view, int64_t first_row,
                        int64_t first_column, int64_t m, int64_t n, const char *sums,
                        ptrdiff_t sums_row) {
    const struct epilogue *e = &p->epilogue;
    const vec alpha = v_splat((real)e->alpha), beta = v_splat((real)e->beta);
    const vec low = v_splat((real)e->low), high = v_splat((real)e->high);
    for (int64_t i = first_row; i < first_row + m; i++, sums += sums_row)
        for (int64_t done = 0; done < n; done += LANES) {
            const int64_t j = first_column + done;
            const int count = (int)min64(LANES, n - done);
            vec y = alpha * v_load_part(sums + done * REAL_BYTES, v_first(count));
            if (view[C].data)
                y = v_fma(beta, fetch(&view[C], i, j, count), y);
            if (view[BIAS].data)
                y += fetch(&view[BIAS], i, j, count);
            y = v_activate(y, e->activation, low, high);
            if (view[ADDEND].data)
                y += fetch(&view[ADDEND], i, j, count);

            const struct view out = view_at(view[OUT], i, j);
            if (out.column == REAL_BYTES)
                v_store_part(out.data, v_first(count), y);
            else
                scatter(out.data, out.column, count, y);
        }
}

static void transpose(const char *from, ptrdiff_t from_row, int64_t rows, int64_t columns, char *to,
                      ptrdiff_t to_row) {
    for (int64_t i = 0; i < rows; i += LANES)
        transpose_band(from + i * from_row, from_row, (int)min64(LANES, rows - i), columns,
                       to + i * REAL_BYTES, to_row, false);
}

void PER_VARIANT(finish_along)(finish_function *by_rows, const struct gemm_problem *p,
                               const struct view *view, int64_t i, int64_t j, int64_t m, int64_t n,
                               const char *sums, ptrdiff_t sums_row) {
    const int64_t bytes = type_bytes(p->type_of[OUT]);
    if (view[OUT].column == bytes || view[OUT].row != bytes) {
        by_rows(p, view, i, j, m, n, sums, sums_row);
        return;
    }

    /* The output is contiguous down its columns, so turn the sums to match, a few at a time. */
    enum { TALL = 128, WIDE = 16 };
    _Alignas(VECTOR_BYTES) real turned[WIDE][TALL];
    struct view turned_view[VIEWS];
    ASSUME(p->views >= OPERANDS);
    for (int operand = 0; operand < p->views; operand++)
        turned_view[operand % OPERANDS < OUT ? operand ^ 1 : operand] =
            view_transposed(view[operand]);
    const bool copies = !p->mixed_epilogue && is_plain(&p->epilogue, view);
    for (int64_t column = 0; column < n; column += WIDE)
        for (int64_t row = 0; row < m; row += TALL) {
            const int64_t rows = min64(TALL, m - row), columns = min64(WIDE, n - column);
            const char *from = sums + row * sums_row + column * REAL_BYTES;
            if (copies) {
                const struct view out = view_at(view[OUT], i + row, j + column);
                transpose(from, sums_row, rows, columns, out.data, out.column);
            } else {
                transpose(from, sums_row, rows, columns, (char *)turned, sizeof turned[0]);
                by_rows(p, turned_view, j + column, i + row, columns, rows, (char *)turned,
                        sizeof turned[0]);
            }
        }
}

INLINE real fma_of(real a, real b, real c) {
#if FUSED
    return REAL_BITS == 64 ? (real)__builtin_fma(a, b, c)
                           : __builtin_fmaf((float)a, (float)b, (float)c);
#else
    return a * b + c;
#endif
}

/* One element at a time, with the bits that a tile gives. */
INLINE void end_each(const int terms, const bool clamp, const int64_t n,
                     const struct microkernel_args *t, ptrdiff_t partial_column) {
    const real alpha = t->plain ? 1 : (real)t->alpha, low = clamp ? (real)t->low : 0,
               high = clamp ? (real)t->high : 0;
    const ptrdiff_t partial_row = t->partial_row, out_row = t->out_row;
    const char *from = t->partial;
    char *to = t->out;
    struct view term[COUNT(t->term)];
    real factor[COUNT(t->term)];
    for (int q = 0; q < terms; q++) {
        term[q] = t->term[q].view;
        factor[q] = (real)t->term[q].factor;
    }
    for (int64_t i = 0, m = t->m; i < m; i++, from += partial_row, to += out_row)
        for (int64_t j = 0; j < n; j++) {
            real y = alpha * load_real(from + j * partial_column);
            for (int q = 0; q < terms; q++)
                y = fma_of(factor[q], load_real(view_at(term[q], i, j).data), y);
            y = clamp && low > y ? low : y;
            store_real(to + j * REAL_BYTES, clamp && high < y ? high : y);
        }
}

INLINE void end_narrow(const int terms, const struct microkernel_args *t,
                       ptrdiff_t partial_column) {
    UNROLL
    for (int n = 1; n <= NARROW_ROW; n++)
        if (t->n == n)
            end_each(terms, false, n, t, partial_column);
}

/* A tile of no steps loads all its rows before it stores one. Going row by row, each load would
 * wait for the masked store before it, which seems to overlap. */
static void end_by_tiles(struct microkernel_args *t) {
    t->a = t->b = t->partial;
    t->steps = t->a_row = t->a_step = t->b_step = t->b_micropanel = t->b_prefetch = 0;
    t->streams = t->streams_end = NULL;
    const bool plain = t->plain;
    if (plain) {
        t->alpha = 1;
        t->terms = 0;
        t->plain = t->clamp = false;
    }
    PER_VARIANT(multiply)(t);
    t->plain = plain;
}

static __attribute__((noinline)) void end_turned(const struct microkernel_args *whole,
                                                 ptrdiff_t partial_column) {
    enum { TALL = 32, WIDE = 64 };
    _Alignas(VECTOR_BYTES) real turned[TALL][WIDE];
    struct microkernel_args t = *whole;
    t.partial = (char *)turned;
    t.partial_row = sizeof turned[0];
    for (int64_t i = 0; i < whole->m; i += TALL)
        for (int64_t j = 0; j < whole->n; j += WIDE) {
            t.m = min64(TALL, whole->m - i);
            t.n = min64(WIDE, whole->n - j);
            t.out = whole->out + i * t.out_row + j * REAL_BYTES;
            const char *from = whole->partial + j * partial_column + i * REAL_BYTES;
            if (t.plain) {
                transpose(from, partial_column, t.n, t.m, t.out, t.out_row);
                continue;
            }
            transpose(from, partial_column, t.n, t.m, (char *)turned, t.partial_row);
            for (int q = 0; q < t.terms; q++)
                t.term[q].view = view_at(whole->term[q].view, i, j);
            end_by_tiles(&t);
        }
}

void PER_VARIANT(end)(struct microkernel_args *t, ptrdiff_t partial_column) {
    const bool scales = t->plain || (!t->terms && !t->clamp);
    if (t->n <= NARROW_ROW && scales)
        end_narrow(0, t, partial_column);
    else if (t->n <= NARROW_ROW && t->terms == 1 && !t->clamp)
        end_narrow(1, t, partial_column);
    else if (partial_column == REAL_BYTES)
        end_by_tiles(t);
    else if (t->m * t->n > 64)
        end_turned(t, partial_column);
    else
        end_each(scales ? 0 : t->terms, !scales && t->clamp, t->n, t, partial_column);
}

void PER_VARIANT(finish)(const struct gemm_problem *p, const struct view *view, int64_t i,
                         int64_t j, int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row) {
    const bool turns = view[OUT].column != REAL_BYTES || (n == 1 && view[OUT].row == REAL_BYTES);
    struct view own[OPERANDS];
    for (int operand = OUT; operand < OPERANDS; operand++)
        own[operand] = turns ? view_transposed(view[operand]) : view[operand];
    if (!tile_can_end(&p->epilogue, own, REAL_BYTES)) {
        PER_VARIANT(finish_along)(finish_rows, p, view, i, j, m, n, sums, sums_row);
        return;
    }
    struct microkernel_args t;
    t.partial = NULL;
    set_tile_epilogue(&t, &p->epilogue, own, turns ? j : i, turns ? i : j);
    t.m = turns ? n : m;
    t.n = turns ? m : n;
    t.partial = sums;
    t.partial_row = turns ? REAL_BYTES : sums_row;
    PER_VARIANT(end)(&t, turns ? sums_row : REAL_BYTES);
}

void PER_VARIANT(add)(char *sums, int64_t bytes, const char *part, ptrdiff_t stride,
                      int64_t parts) {
    add_parts(false, sums, bytes, part, stride, parts);
}

void PER_VARIANT(finish_ranges)(const struct epilogue *e, struct view out, int64_t m,
                                const struct range *columns, const char *sums, ptrdiff_t sums_row) {
    const vec alpha = v_splat((real)e->alpha), beta = v_splat((real)e->beta);
    const bool adds = e->beta != 0;
    for (; m; m--, columns++, sums += sums_row, out.data += out.row)
        for (int64_t j = columns->begin, end = columns->end; j < end; j += LANES) {
            const vmask mask = v_first((int)min64(LANES, end - j));
            const vec y = alpha * v_load_part(sums + j * REAL_BYTES, mask);
            char *to = out.data + j * REAL_BYTES;
            v_store_part(to, mask, adds ? v_fma(beta, v_load_part(to, mask), y) : y);
        }
}

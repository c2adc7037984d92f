/* The epilogue in full, for all that a tile does not do itself: any activation and any strides. */
#include "gemm/kernels/parts.h"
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

void PER_VARIANT(finish)(const struct gemm_problem *p, const struct view *view, int64_t i,
                         int64_t j, int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row) {
    PER_VARIANT(finish_along)(finish_rows, p, view, i, j, m, n, sums, sums_row);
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

/* The epilogue for operands of different types. */
#include <math.h>

#include "gemm/kernels/finish_mixed.h"
#include "simd/activation.h"

/* Part of a row of something that is added or multiplied in, as f32. */
struct part_row {
    const float *values; /* NULL if it is absent */
    _Alignas(VECTOR_BYTES) float buffer[RUN_BLOCK];
};

static void fetch(const struct run *run, int64_t n, struct part_row *row) {
    const bool in_place = run->codes.type == MULACC_F32 && run->codes.stride == REAL_BYTES;
    row->values = in_place ? (const float *)run->codes.data : row->buffer;
    if (!in_place)
        PER_VARIANT(read)(run, n, row->buffer);
}

/* A term that is the same in every row, as a bias is, is fetched for the first. */
static void fetch_term(const struct gemm_problem *p, const struct view *view, int which, int64_t i,
                       int64_t j, int64_t n, struct part_row *row) {
    if (!view[which].data ||
        (row->values && !view[which].row && !view[SCALES + which].row && !view[ZEROS + which].row))
        return;
    const struct run run = run_at(p, view, which, i, j);
    fetch(&run, n, row);
}

struct inputs {
    bool integers;
    float row_scale;
    struct part_row column_scale, c, bias, addend;
};

INLINE void finish_vector(const struct epilogue *e, mulacc_activation activation,
                          const float *const term[4], bool integers, vec row_scale,
                          const char *sums, int64_t j, vmask mask, float *to) {
    vec y = v_load_part(sums + j * REAL_BYTES, mask);
    if (integers)
        y = v_to_float((ivec)y) *
            (term[0] ? row_scale * v_load_part(term[0] + j, mask) : row_scale);
    y *= (real)e->alpha;
    if (term[1])
        y = v_fma(v_splat((real)e->beta), v_load_part(term[1] + j, mask), y);
    if (term[2])
        y += v_load_part(term[2] + j, mask);
    y = v_activate(y, activation, v_splat((real)e->low), v_splat((real)e->high));
    if (term[3])
        y += v_load_part(term[3] + j, mask);
    v_store_part(to + j, mask, y);
}

static void finish_row(const struct epilogue *given, const struct inputs *in, const char *sums,
                       int64_t n, float *to) {
    const struct epilogue e = *given;
    const float *const term[] = {in->column_scale.values, in->c.values, in->bias.values,
                                 in->addend.values};
    const vec scale = v_splat(in->row_scale);
    const bool integers = in->integers;
    const vmask all = v_first(LANES);
    int64_t j = 0;
    if (e.activation == MULACC_IDENTITY)
        for (; j + LANES <= n; j += LANES)
            finish_vector(&e, MULACC_IDENTITY, term, integers, scale, sums, j, all, to);
    if (e.activation == MULACC_CLAMP)
        for (; j + LANES <= n; j += LANES)
            finish_vector(&e, MULACC_CLAMP, term, integers, scale, sums, j, all, to);
    for (; j < n; j += LANES)
        finish_vector(&e, e.activation, term, integers, scale, sums, j, v_first(lanes_left(n, j)),
                      to);
}

static void any_rows(const struct gemm_problem *p, const struct view *view, int64_t first_row,
                     int64_t first_column, int64_t m, int64_t n, const char *sums,
                     ptrdiff_t sums_row) {
    struct inputs in;
    _Alignas(VECTOR_BYTES) float result[RUN_BLOCK];
    in.integers = p->type == MULACC_S32;
    const bool unchanged = !in.integers && is_plain(&p->epilogue, view);
    const bool direct = p->type_of[OUT] == MULACC_F32 && view[OUT].column == REAL_BYTES;
    for (int64_t done = 0; done < n; done += RUN_BLOCK) {
        const int64_t j = first_column + done, count = min64(RUN_BLOCK, n - done);
        in.column_scale.values = in.c.values = in.bias.values = in.addend.values = NULL;
        if (in.integers && view[SCALES + B].data)
            fetch(&(struct run){.codes = {view_at(view[SCALES + B], 0, j).data,
                                          view[SCALES + B].column, MULACC_F32, false}},
                  count, &in.column_scale);
        for (int64_t i = first_row; i < first_row + m; i++) {
            const char *from = sums + (i - first_row) * sums_row + done * REAL_BYTES;
            const struct run out = run_at(p, view, OUT, i, j);
            if (unchanged) {
                PER_VARIANT(write)((const float *)from, count, &out);
                continue;
            }
            in.row_scale =
                view[SCALES + A].data ? load_real(view_at(view[SCALES + A], i, 0).data) : 1;
            fetch_term(p, view, C, i, j, count, &in.c);
            fetch_term(p, view, BIAS, i, j, count, &in.bias);
            fetch_term(p, view, ADDEND, i, j, count, &in.addend);
            finish_row(&p->epilogue, &in, from, count, direct ? (float *)out.codes.data : result);
            if (!direct)
                PER_VARIANT(write)(result, count, &out);
        }
    }
}

static void mixed_rows(const struct gemm_problem *p, const struct view *view, int64_t i, int64_t j,
                       int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row) {
    const int64_t whole = PER_VARIANT(is_usual)(p, view, m) ? n & -LANES : 0;
    for (int64_t done = 0; done < whole; done += RUN_BLOCK)
        PER_VARIANT(usual_rows)
    (p, view, i, j + done, m, min64(RUN_BLOCK, whole - done), sums + done * REAL_BYTES, sums_row);
    if (whole < n)
        any_rows(p, view, i, j + whole, m, n - whole, sums + whole * REAL_BYTES, sums_row);
}

INLINE uvec integers_at(const struct view *view, int64_t i, int64_t j, int count) {
    if (!view->data)
        return (uvec){0};
    return v_load_codes(32, view_at(*view, i, j).data, view->column, count);
}

static ivec bound(double x) { return (ivec){0} + (int32_t)fmax(INT32_MIN, fmin(x, INT32_MAX)); }

static void integer_rows(const struct gemm_problem *p, const struct view *view, int64_t first_row,
                         int64_t first_column, int64_t m, int64_t n, const char *sums,
                         ptrdiff_t sums_row) {
    const struct epilogue *e = &p->epilogue;
    const uint32_t alpha = (int32_t)e->alpha, beta = (int32_t)e->beta;
    const bool clamps = e->activation == MULACC_CLAMP;
    const ivec low = bound(clamps ? e->low : -INFINITY), high = bound(clamps ? e->high : INFINITY);
    for (int64_t i = first_row; i < first_row + m; i++, sums += sums_row)
        for (int64_t done = 0; done < n; done += LANES) {
            const int64_t j = first_column + done;
            const int count = lanes_left(n, done);
            uvec y = alpha * v_load_codes(32, sums + done * REAL_BYTES, REAL_BYTES, count) +
                     beta * integers_at(&view[C], i, j, count) +
                     integers_at(&view[BIAS], i, j, count);
            y = v_choose((ivec)y < low, (uvec)low, v_choose((ivec)y > high, (uvec)high, y));
            y += integers_at(&view[ADDEND], i, j, count);
            v_store_codes(32, view_at(view[OUT], i, j).data, view[OUT].column, count, y);
        }
}

static void finish(const struct gemm_problem *p, const struct view *view, int64_t i, int64_t j,
                   int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row) {
    PER_VARIANT(finish_along)(mixed_rows, p, view, i, j, m, n, sums, sums_row);
}

static void finish_integers(const struct gemm_problem *p, const struct view *view, int64_t i,
                            int64_t j, int64_t m, int64_t n, const char *sums, ptrdiff_t sums_row) {
    PER_VARIANT(finish_along)(integer_rows, p, view, i, j, m, n, sums, sums_row);
}

const struct mixed_parts PER_VARIANT(mixed) = {PER_VARIANT(store_b), PER_VARIANT(convert_a),
                                               PER_VARIANT(round_to_tf32), finish, finish_integers};

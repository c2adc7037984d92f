/* The usual mixed epilogue in one loop: the output and the terms are contiguous along the rows, and
 * all else is the same in every row. It gives the same bits as the general one. */
#include <math.h>

#include "gemm/kernels/finish_mixed.h"
#include "simd/activation.h"

static bool same_in_rows(const struct view *view, int which) {
    return !view[which].row && !view[SCALES + which].row && !view[ZEROS + which].row;
}

bool PER_VARIANT(is_usual)(const struct gemm_problem *p, const struct view *view, int64_t m) {
    bool usual =
        view[OUT].column == type_bytes(p->type_of[OUT]) && p->type_of[OUT] != MULACC_TF32 &&
        (m == 1 || (same_in_rows(view, BIAS) && !view[SCALES + OUT].row && !view[ZEROS + OUT].row));
    for (int which = C; which <= ADDEND; which += ADDEND - C)
        for (int part = 0; part < VIEWS && view[which].data; part += OPERANDS)
            usual &= part ? !view[part + which].row && !view[part + which].column
                          : view[which].column == type_bytes(p->type_of[which]) &&
                                p->type_of[which] != MULACC_S32;
    return usual;
}

/* n entries of one view, or `absent` for each. */
static void read_view(const struct gemm_problem *p, const struct view *view, int which, int64_t i,
                      int64_t j, int64_t n, float absent, float *to) {
    struct line line = line_at(p, view, which, i, j);
    line.type = which / OPERANDS == 1 ? MULACC_F32 : line.type;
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

struct dense_term {
    struct view view;
    mulacc_type type;
    float scale, zero;
};

static struct dense_term dense_term(const struct gemm_problem *p, const struct view *view,
                                    int which, int64_t i, int64_t j) {
    if (!view[which].data)
        return (struct dense_term){0};
    float scale[LANES], zero[LANES];
    read_view(p, view, SCALES + which, 0, 0, 1, 1, scale);
    read_view(p, view, ZEROS + which, 0, 0, 1, 0, zero);
    return (struct dense_term){view_at(view[which], i, j), p->type_of[which], scale[0], zero[0]};
}

INLINE vec term_at(const struct dense_term *t, int64_t i, int64_t j) {
    const char *row = t->view.data + i * t->view.row;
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

struct usual {
    struct epilogue e;
    struct view sums, out, row_scale;
    struct dense_term c, addend;
    bool integers;
    float lowest, highest; /* of an 8-bit output */
    _Alignas(VECTOR_BYTES) float scale[RUN_BLOCK], bias[RUN_BLOCK], out_scale[RUN_BLOCK],
        out_zero[RUN_BLOCK];
};

static __attribute__((noinline)) vec activated(vec y, mulacc_activation activation) {
    return v_activate(y, activation, y, y);
}

/* With `simple`, alpha is 1, and there is only a bias and a clamp. */
INLINE void usual_as(mulacc_type type, bool integers, bool simple, const struct usual *u, int64_t m,
                     int64_t n) {
    const bool clamps = u->e.activation == MULACC_CLAMP;
    const vec low = v_splat(clamps ? (real)u->e.low : -INFINITY),
              high = v_splat(clamps ? (real)u->e.high : INFINITY);
    const vec alpha = v_splat((real)u->e.alpha), beta = v_splat((real)u->e.beta);
    const vec lowest = v_splat(u->lowest), highest = v_splat(u->highest);
    const struct dense_term c = u->c, addend = u->addend;
    const mulacc_activation activation = u->e.activation;
    for (int64_t i = 0; i < m; i++) {
        const char *sums = u->sums.data + i * u->sums.row;
        char *out = u->out.data + i * u->out.row;
        const vec row_scale =
            v_splat(u->row_scale.data ? load_real(u->row_scale.data + i * u->row_scale.row) : 1);
        for (int64_t j = 0; j < n; j += LANES) {
            vec y = v_load(sums + j * REAL_BYTES);
            if (integers)
                y = v_to_float((ivec)y) * (row_scale * v_load(u->scale + j));
            if (!simple)
                y *= alpha;
            if (!simple && c.view.data)
                y = v_fma(beta, term_at(&c, i, j), y);
            y += v_load(u->bias + j);
            y = simple || LIKELY(activation <= MULACC_CLAMP) ? v_clamp(y, low, high)
                                                             : activated(y, activation);
            if (!simple && addend.view.data)
                y += term_at(&addend, i, j);
            const uvec codes = is_byte(type)
                                   ? v_quantise(y / v_load(u->out_scale + j),
                                                v_load(u->out_zero + j), lowest, highest) &
                                         0xff
                                   : encode(type, y);
            v_store_codes(type_bits(type), out + j * type_bytes(type), type_bytes(type), LANES,
                          codes);
        }
    }
}

INLINE void usual_to(mulacc_type type, const struct usual *u, int64_t m, int64_t n) {
    const bool simple = u->e.alpha == 1 && u->e.activation <= MULACC_CLAMP && !u->c.view.data &&
                        !u->addend.view.data;
    if (u->integers && simple)
        usual_as(type, true, true, u, m, n);
    else if (u->integers)
        usual_as(type, true, false, u, m, n);
    else if (simple)
        usual_as(type, false, true, u, m, n);
    else
        usual_as(type, false, false, u, m, n);
}

void PER_VARIANT(usual_rows)(const struct gemm_problem *p, const struct view *view, int64_t i,
                             int64_t j, int64_t m, int64_t n, const char *sums,
                             ptrdiff_t sums_row) {
    const mulacc_type type = p->type_of[OUT];
    struct usual u;
    u.e = p->epilogue;
    u.sums = (struct view){(char *)sums, sums_row, REAL_BYTES};
    u.out = view_at(view[OUT], i, j);
    u.integers = p->type == MULACC_S32;
    u.row_scale = view[SCALES + A].data ? view_at(view[SCALES + A], i, 0) : (struct view){0};
    u.c = dense_term(p, view, C, i, j);
    u.addend = dense_term(p, view, ADDEND, i, j);
    u.lowest = type == MULACC_S8 ? -128 : 0;
    u.highest = u.lowest + 255;
    if (u.integers)
        read_view(p, view, SCALES + B, 0, j, n, 1, u.scale);
    if (view[BIAS].data) {
        const struct run bias = run_at(p, view, BIAS, i, j);
        PER_VARIANT(read)(&bias, n, u.bias);
    } else {
        read_view(p, view, BIAS, i, j, n, -0.0F, u.bias); /* which adds nothing */
    }
    if (is_byte(type)) {
        read_view(p, view, SCALES + OUT, i, j, n, 1, u.out_scale);
        read_view(p, view, ZEROS + OUT, i, j, n, 0, u.out_zero);
        usual_to(MULACC_U8, &u, m, n);
    } else if (type == MULACC_BF16) {
        usual_to(MULACC_BF16, &u, m, n);
    } else if (type == MULACC_F16) {
        usual_to(MULACC_F16, &u, m, n);
    } else {
        usual_to(MULACC_F32, &u, m, n);
    }
}

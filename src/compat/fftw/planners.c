/* The basic, advanced and guru planners. Their flags only say how hard to search and what may be
 * destroyed, so they are ignored: plans are chosen by rule, and keep their input. */
#include "compat/fftw/shim.h"

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* One side of the advanced interface. */
struct array {
    void *data;
    const int *embed;
    int stride, distance;
};

/* The length of the array that holds an axis. In place, a real row has room for its spectrum. */
static ptrdiff_t extent(const struct request *r, struct array a, int axis, bool is_output) {
    const ptrdiff_t n = r->dim[axis].n;
    if (a.embed || axis < r->rank - 1 || r->family == COMPLEX || r->family == REAL_TO_REAL)
        return a.embed ? a.embed[axis] : n;
    if (is_output == (r->family == REAL_TO_COMPLEX))
        return n / 2 + 1;
    return r->in == r->out ? n / 2 * 2 + 2 : n;
}

static shim_plan *many(enum family family, int sign, const int *kinds, int rank, const int *n,
                       int count, struct array in, struct array out) {
    if (rank < 0 || rank >= MAX_DIMS)
        return NULL;
    struct request r = {family, sign, kinds, in.data, out.data, rank, .batch_rank = 1};
    r.dim[rank] = (struct dim){count, in.distance, out.distance};
    ptrdiff_t from = in.stride, to = out.stride;
    for (int axis = rank - 1; axis >= 0; axis--) {
        r.dim[axis] = (struct dim){n[axis], from, to};
        if (axis && (__builtin_mul_overflow(from, extent(&r, in, axis, false), &from) ||
                     __builtin_mul_overflow(to, extent(&r, out, axis, true), &to)))
            return NULL;
    }
    return FFTW(mulacc_plan)(&r);
}

static shim_plan *basic(enum family family, int sign, const int *kinds, int rank, const int *n,
                        void *in, void *out) {
    return many(family, sign, kinds, rank, n, 1, (struct array){in, NULL, 1, 0},
                (struct array){out, NULL, 1, 0});
}

struct narrow_dim {
    int n, in, out;
};

static shim_plan *guru(enum family family, int sign, const int *kinds, bool wide, int rank,
                       const void *dims, int batch_rank, const void *batch_dims, void *in,
                       void *out) {
    if (rank < 0 || batch_rank < 0 || rank > MAX_DIMS - batch_rank)
        return NULL;
    struct request r = {family, sign, kinds, in, out, rank, .batch_rank = batch_rank};
    for (int i = 0; i < rank + batch_rank; i++) {
        const void *list = i < rank ? dims : batch_dims;
        const int at = i < rank ? i : i - rank;
        const struct narrow_dim *narrow = (const struct narrow_dim *)list + at;
        r.dim[i] = wide ? ((const struct dim *)list)[at]
                        : (struct dim){narrow->n, narrow->in, narrow->out};
    }
    return FFTW(mulacc_plan)(&r);
}

MULACC_API shim_plan *FFTW(plan_dft)(int rank, const int *n, void *in, void *out, int sign,
                                     unsigned flags) {
    return basic(COMPLEX, sign, NULL, rank, n, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_1d)(int n0, void *in, void *out, int sign, unsigned flags) {
    return basic(COMPLEX, sign, NULL, 1, (int[]){n0}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_2d)(int n0, int n1, void *in, void *out, int sign,
                                        unsigned flags) {
    return basic(COMPLEX, sign, NULL, 2, (int[]){n0, n1}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_3d)(int n0, int n1, int n2, void *in, void *out, int sign,
                                        unsigned flags) {
    return basic(COMPLEX, sign, NULL, 3, (int[]){n0, n1, n2}, in, out);
}

MULACC_API shim_plan *FFTW(plan_many_dft)(int rank, const int *n, int count, void *in,
                                          const int *in_embed, int in_stride, int in_distance,
                                          void *out, const int *out_embed, int out_stride,
                                          int out_distance, int sign, unsigned flags) {
    return many(COMPLEX, sign, NULL, rank, n, count,
                (struct array){in, in_embed, in_stride, in_distance},
                (struct array){out, out_embed, out_stride, out_distance});
}

MULACC_API shim_plan *FFTW(plan_guru_dft)(int rank, const void *dims, int batch_rank,
                                          const void *batch_dims, void *in, void *out, int sign,
                                          unsigned flags) {
    return guru(COMPLEX, sign, NULL, false, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_guru64_dft)(int rank, const void *dims, int batch_rank,
                                            const void *batch_dims, void *in, void *out, int sign,
                                            unsigned flags) {
    return guru(COMPLEX, sign, NULL, true, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_r2c)(int rank, const int *n, void *in, void *out,
                                         unsigned flags) {
    return basic(REAL_TO_COMPLEX, -1, NULL, rank, n, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_r2c_1d)(int n0, void *in, void *out, unsigned flags) {
    return basic(REAL_TO_COMPLEX, -1, NULL, 1, (int[]){n0}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_r2c_2d)(int n0, int n1, void *in, void *out, unsigned flags) {
    return basic(REAL_TO_COMPLEX, -1, NULL, 2, (int[]){n0, n1}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_r2c_3d)(int n0, int n1, int n2, void *in, void *out,
                                            unsigned flags) {
    return basic(REAL_TO_COMPLEX, -1, NULL, 3, (int[]){n0, n1, n2}, in, out);
}

MULACC_API shim_plan *FFTW(plan_many_dft_r2c)(int rank, const int *n, int count, void *in,
                                              const int *in_embed, int in_stride, int in_distance,
                                              void *out, const int *out_embed, int out_stride,
                                              int out_distance, unsigned flags) {
    return many(REAL_TO_COMPLEX, -1, NULL, rank, n, count,
                (struct array){in, in_embed, in_stride, in_distance},
                (struct array){out, out_embed, out_stride, out_distance});
}

MULACC_API shim_plan *FFTW(plan_guru_dft_r2c)(int rank, const void *dims, int batch_rank,
                                              const void *batch_dims, void *in, void *out,
                                              unsigned flags) {
    return guru(REAL_TO_COMPLEX, -1, NULL, false, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_guru64_dft_r2c)(int rank, const void *dims, int batch_rank,
                                                const void *batch_dims, void *in, void *out,
                                                unsigned flags) {
    return guru(REAL_TO_COMPLEX, -1, NULL, true, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_c2r)(int rank, const int *n, void *in, void *out,
                                         unsigned flags) {
    return basic(COMPLEX_TO_REAL, 1, NULL, rank, n, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_c2r_1d)(int n0, void *in, void *out, unsigned flags) {
    return basic(COMPLEX_TO_REAL, 1, NULL, 1, (int[]){n0}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_c2r_2d)(int n0, int n1, void *in, void *out, unsigned flags) {
    return basic(COMPLEX_TO_REAL, 1, NULL, 2, (int[]){n0, n1}, in, out);
}

MULACC_API shim_plan *FFTW(plan_dft_c2r_3d)(int n0, int n1, int n2, void *in, void *out,
                                            unsigned flags) {
    return basic(COMPLEX_TO_REAL, 1, NULL, 3, (int[]){n0, n1, n2}, in, out);
}

MULACC_API shim_plan *FFTW(plan_many_dft_c2r)(int rank, const int *n, int count, void *in,
                                              const int *in_embed, int in_stride, int in_distance,
                                              void *out, const int *out_embed, int out_stride,
                                              int out_distance, unsigned flags) {
    return many(COMPLEX_TO_REAL, 1, NULL, rank, n, count,
                (struct array){in, in_embed, in_stride, in_distance},
                (struct array){out, out_embed, out_stride, out_distance});
}

MULACC_API shim_plan *FFTW(plan_guru_dft_c2r)(int rank, const void *dims, int batch_rank,
                                              const void *batch_dims, void *in, void *out,
                                              unsigned flags) {
    return guru(COMPLEX_TO_REAL, 1, NULL, false, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_guru64_dft_c2r)(int rank, const void *dims, int batch_rank,
                                                const void *batch_dims, void *in, void *out,
                                                unsigned flags) {
    return guru(COMPLEX_TO_REAL, 1, NULL, true, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_r2r)(int rank, const int *n, void *in, void *out, const int *kinds,
                                     unsigned flags) {
    return basic(REAL_TO_REAL, 0, kinds, rank, n, in, out);
}

MULACC_API shim_plan *FFTW(plan_r2r_1d)(int n0, void *in, void *out, int kind0, unsigned flags) {
    return basic(REAL_TO_REAL, 0, (int[]){kind0}, 1, (int[]){n0}, in, out);
}

MULACC_API shim_plan *FFTW(plan_r2r_2d)(int n0, int n1, void *in, void *out, int kind0, int kind1,
                                        unsigned flags) {
    return basic(REAL_TO_REAL, 0, (int[]){kind0, kind1}, 2, (int[]){n0, n1}, in, out);
}

MULACC_API shim_plan *FFTW(plan_r2r_3d)(int n0, int n1, int n2, void *in, void *out, int kind0,
                                        int kind1, int kind2, unsigned flags) {
    return basic(REAL_TO_REAL, 0, (int[]){kind0, kind1, kind2}, 3, (int[]){n0, n1, n2}, in, out);
}

MULACC_API shim_plan *FFTW(plan_many_r2r)(int rank, const int *n, int count, void *in,
                                          const int *in_embed, int in_stride, int in_distance,
                                          void *out, const int *out_embed, int out_stride,
                                          int out_distance, const int *kinds, unsigned flags) {
    return many(REAL_TO_REAL, 0, kinds, rank, n, count,
                (struct array){in, in_embed, in_stride, in_distance},
                (struct array){out, out_embed, out_stride, out_distance});
}

MULACC_API shim_plan *FFTW(plan_guru_r2r)(int rank, const void *dims, int batch_rank,
                                          const void *batch_dims, void *in, void *out,
                                          const int *kinds, unsigned flags) {
    return guru(REAL_TO_REAL, 0, kinds, false, rank, dims, batch_rank, batch_dims, in, out);
}

MULACC_API shim_plan *FFTW(plan_guru64_r2r)(int rank, const void *dims, int batch_rank,
                                            const void *batch_dims, void *in, void *out,
                                            const int *kinds, unsigned flags) {
    return guru(REAL_TO_REAL, 0, kinds, true, rank, dims, batch_rank, batch_dims, in, out);
}

/* Separate real and imaginary arrays are not supported, so there is never such a plan to execute. A
 * callee may leave out the arguments that it does not use. */
MULACC_API shim_plan *FFTW(plan_guru_split_dft)(void) { return NULL; }
MULACC_API shim_plan *FFTW(plan_guru_split_dft_r2c)(void) { return NULL; }
MULACC_API shim_plan *FFTW(plan_guru_split_dft_c2r)(void) { return NULL; }
MULACC_API shim_plan *FFTW(plan_guru64_split_dft)(void) { return NULL; }
MULACC_API shim_plan *FFTW(plan_guru64_split_dft_r2c)(void) { return NULL; }
MULACC_API shim_plan *FFTW(plan_guru64_split_dft_c2r)(void) { return NULL; }
MULACC_API void FFTW(execute_split_dft)(void) {}
MULACC_API void FFTW(execute_split_dft_r2c)(void) {}
MULACC_API void FFTW(execute_split_dft_c2r)(void) {}
/* NOLINTEND(misc-unused-parameters) */

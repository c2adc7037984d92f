/* The basic, advanced and guru planners. Their flags only say how hard to search and what may be
 * destroyed, so they are ignored: plans are chosen by rule, and keep their input. */
#include "compat/fftw/shim.h"

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

/* The length of the array that holds an axis. In place, a real row has room for its spectrum. */
static ptrdiff_t extent(const struct request *r, struct array a, int axis, bool is_output) {
    const ptrdiff_t n = r->dim[axis].n;
    if (a.embed || axis < r->rank - 1 || r->family == COMPLEX || r->family == REAL_TO_REAL)
        return a.embed ? a.embed[axis] : n;
    if (is_output == (r->family == REAL_TO_COMPLEX))
        return n / 2 + 1;
    return r->in == r->out ? n / 2 * 2 + 2 : n;
}

shim_plan *FFTW(mulacc_many)(enum family family, int sign, const int *kinds, int rank, const int *n,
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
    return FFTW(mulacc_many)(family, sign, kinds, rank, n, 1, (struct array){in, NULL, 1, 0},
                             (struct array){out, NULL, 1, 0});
}

struct narrow_dim {
    int n, in, out;
};

/* Fills in the axes of a request. They are FFTW's iodim64 if `wide`, and else its iodim. */
static bool read_dims(struct request *r, bool wide, const void *dims, const void *batch_dims) {
    if (r->rank < 0 || r->batch_rank < 0 || r->rank > MAX_DIMS - r->batch_rank)
        return false;
    for (int i = 0; i < r->rank + r->batch_rank; i++) {
        const void *list = i < r->rank ? dims : batch_dims;
        const int at = i < r->rank ? i : i - r->rank;
        const struct narrow_dim *narrow = (const struct narrow_dim *)list + at;
        r->dim[i] = wide ? ((const struct dim *)list)[at]
                         : (struct dim){narrow->n, narrow->in, narrow->out};
    }
    return true;
}

static shim_plan *guru(enum family family, int sign, const int *kinds, bool wide, int rank,
                       const void *dims, int batch_rank, const void *batch_dims, void *in,
                       void *out) {
    struct request r = {family, sign, kinds, in, out, rank, .batch_rank = batch_rank};
    return read_dims(&r, wide, dims, batch_dims) ? FFTW(mulacc_plan)(&r) : NULL;
}

static shim_plan *split(enum family family, bool wide, int rank, const void *dims, int batch_rank,
                        const void *batch_dims, struct split_arrays arrays) {
    struct request r = {family, .rank = rank, .batch_rank = batch_rank};
    return read_dims(&r, wide, dims, batch_dims) ? FFTW(mulacc_plan_split)(&r, arrays) : NULL;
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
    return FFTW(mulacc_many)(COMPLEX, sign, NULL, rank, n, count,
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
    return FFTW(mulacc_many)(REAL_TO_COMPLEX, -1, NULL, rank, n, count,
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
    return FFTW(mulacc_many)(COMPLEX_TO_REAL, 1, NULL, rank, n, count,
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
    return FFTW(mulacc_many)(REAL_TO_REAL, 0, kinds, rank, n, count,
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

MULACC_API shim_plan *FFTW(plan_guru_split_dft)(int rank, const void *dims, int batch_rank,
                                                const void *batch_dims, real *ri, real *ii,
                                                real *ro, real *io, unsigned flags) {
    return split(COMPLEX, false, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){ri, ii, ro, io});
}

MULACC_API shim_plan *FFTW(plan_guru64_split_dft)(int rank, const void *dims, int batch_rank,
                                                  const void *batch_dims, real *ri, real *ii,
                                                  real *ro, real *io, unsigned flags) {
    return split(COMPLEX, true, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){ri, ii, ro, io});
}

MULACC_API shim_plan *FFTW(plan_guru_split_dft_r2c)(int rank, const void *dims, int batch_rank,
                                                    const void *batch_dims, real *in, real *ro,
                                                    real *io, unsigned flags) {
    return split(REAL_TO_COMPLEX, false, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){in, NULL, ro, io});
}

MULACC_API shim_plan *FFTW(plan_guru64_split_dft_r2c)(int rank, const void *dims, int batch_rank,
                                                      const void *batch_dims, real *in, real *ro,
                                                      real *io, unsigned flags) {
    return split(REAL_TO_COMPLEX, true, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){in, NULL, ro, io});
}

MULACC_API shim_plan *FFTW(plan_guru_split_dft_c2r)(int rank, const void *dims, int batch_rank,
                                                    const void *batch_dims, real *ri, real *ii,
                                                    real *out, unsigned flags) {
    return split(COMPLEX_TO_REAL, false, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){ri, ii, out, NULL});
}

MULACC_API shim_plan *FFTW(plan_guru64_split_dft_c2r)(int rank, const void *dims, int batch_rank,
                                                      const void *batch_dims, real *ri, real *ii,
                                                      real *out, unsigned flags) {
    return split(COMPLEX_TO_REAL, true, rank, dims, batch_rank, batch_dims,
                 (struct split_arrays){ri, ii, out, NULL});
}
/* NOLINTEND(misc-unused-parameters) */

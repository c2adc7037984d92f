/* FFTW's legacy Fortran interface. Every argument comes by address, a result goes to the first, and
 * the axes of a column-major array are listed in the opposite order from C's. */
#include <stdio.h>

#include "compat/fftw/shim.h"

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#if REAL_BITS == 64
#define PREFIXED(name) dfftw_##name
#define PREFIX "dfftw_"
#else
#define PREFIXED(name) sfftw_##name
#define PREFIX "sfftw_"
#endif

/* Begins a subroutine. Compilers add one underscore to its name, or under g77's rules two. */
#define SUBROUTINE(name, ...)                                                                      \
    MULACC_API void PREFIXED(name##_)(__VA_ARGS__);                                                \
    MULACC_API void PREFIXED(name##__)(__VA_ARGS__) __attribute__((alias(PREFIX #name "_")));      \
    void PREFIXED(name##_)(__VA_ARGS__)

typedef const int *integer;

/* ---- Planners ---- */

/* `rank` is less than MAX_DIMS. */
static const int *reversed(int rank, const int *values, int copy[MAX_DIMS]) {
    for (int i = 0; values && i < rank; i++)
        copy[i] = values[rank - 1 - i];
    return values ? copy : NULL;
}

static shim_plan *many(enum family family, int sign, const int *kinds, int rank, const int *n,
                       int count, struct array in, struct array out) {
    if (rank >= MAX_DIMS)
        return NULL;
    int copy[4][MAX_DIMS];
    in.embed = reversed(rank, in.embed, copy[0]);
    out.embed = reversed(rank, out.embed, copy[1]);
    return FFTW(mulacc_many)(family, sign, reversed(rank, kinds, copy[2]), rank,
                             reversed(rank, n, copy[3]), count, in, out);
}

static shim_plan *basic(enum family family, int sign, const int *kinds, int rank, const int *n,
                        void *in, void *out) {
    return many(family, sign, kinds, rank, n, 1, (struct array){in, NULL, 1, 0},
                (struct array){out, NULL, 1, 0});
}

/* Fortran passes a list of FFTW's iodim as three arrays. */
struct dims {
    int rank;
    const int *n, *in, *out;
};

/* `split` is NULL for interleaved arrays. FFTW's guru subroutines reverse the kinds but not the
 * axes, and programs are written to match. */
static shim_plan *guru(struct request r, struct dims axes, struct dims batch,
                       const struct split_arrays *split) {
    if (axes.rank < 0 || batch.rank < 0 || axes.rank >= MAX_DIMS - batch.rank)
        return NULL;
    int kinds[MAX_DIMS];
    r.kinds = reversed(axes.rank, r.kinds, kinds);
    r.rank = axes.rank;
    r.batch_rank = batch.rank;
    for (int i = 0; i < axes.rank; i++)
        r.dim[i] = (struct dim){axes.n[i], axes.in[i], axes.out[i]};
    for (int i = 0; i < batch.rank; i++)
        r.dim[axes.rank + i] = (struct dim){batch.n[i], batch.in[i], batch.out[i]};
    return split ? FFTW(mulacc_plan_split)(&r, *split) : FFTW(mulacc_plan)(&r);
}

/* The arguments that every advanced planner has, and every guru one; and the same as values. */
#define MANY_PARAMETERS                                                                            \
    shim_plan **plan, integer rank, integer n, integer count, void *in, integer in_embed,          \
        integer in_stride, integer in_distance, void *out, integer out_embed, integer out_stride,  \
        integer out_distance
#define MANY_VALUES                                                                                \
    *rank, n, *count, (struct array){in, in_embed, *in_stride, *in_distance}, (struct array) {     \
        out, out_embed, *out_stride, *out_distance                                                 \
    }
#define GURU_PARAMETERS                                                                            \
    shim_plan **plan, integer rank, integer n, integer in_strides, integer out_strides,            \
        integer batch_rank, integer counts, integer in_distances, integer out_distances
#define GURU_VALUES                                                                                \
    (struct dims){*rank, n, in_strides, out_strides}, (struct dims) {                              \
        *batch_rank, counts, in_distances, out_distances                                           \
    }

SUBROUTINE(plan_dft, shim_plan **plan, integer rank, integer n, void *in, void *out, integer sign,
           integer flags) {
    *plan = basic(COMPLEX, *sign, NULL, *rank, n, in, out);
}
SUBROUTINE(plan_dft_1d, shim_plan **plan, integer nx, void *in, void *out, integer sign,
           integer flags) {
    *plan = basic(COMPLEX, *sign, NULL, 1, (int[]){*nx}, in, out);
}
SUBROUTINE(plan_dft_2d, shim_plan **plan, integer nx, integer ny, void *in, void *out, integer sign,
           integer flags) {
    *plan = basic(COMPLEX, *sign, NULL, 2, (int[]){*nx, *ny}, in, out);
}
SUBROUTINE(plan_dft_3d, shim_plan **plan, integer nx, integer ny, integer nz, void *in, void *out,
           integer sign, integer flags) {
    *plan = basic(COMPLEX, *sign, NULL, 3, (int[]){*nx, *ny, *nz}, in, out);
}
SUBROUTINE(plan_many_dft, MANY_PARAMETERS, integer sign, integer flags) {
    *plan = many(COMPLEX, *sign, NULL, MANY_VALUES);
}
SUBROUTINE(plan_guru_dft, GURU_PARAMETERS, void *in, void *out, integer sign, integer flags) {
    *plan = guru((struct request){COMPLEX, *sign, NULL, in, .out = out}, GURU_VALUES, NULL);
}

SUBROUTINE(plan_dft_r2c, shim_plan **plan, integer rank, integer n, void *in, void *out,
           integer flags) {
    *plan = basic(REAL_TO_COMPLEX, -1, NULL, *rank, n, in, out);
}
SUBROUTINE(plan_dft_r2c_1d, shim_plan **plan, integer nx, void *in, void *out, integer flags) {
    *plan = basic(REAL_TO_COMPLEX, -1, NULL, 1, (int[]){*nx}, in, out);
}
SUBROUTINE(plan_dft_r2c_2d, shim_plan **plan, integer nx, integer ny, void *in, void *out,
           integer flags) {
    *plan = basic(REAL_TO_COMPLEX, -1, NULL, 2, (int[]){*nx, *ny}, in, out);
}
SUBROUTINE(plan_dft_r2c_3d, shim_plan **plan, integer nx, integer ny, integer nz, void *in,
           void *out, integer flags) {
    *plan = basic(REAL_TO_COMPLEX, -1, NULL, 3, (int[]){*nx, *ny, *nz}, in, out);
}
SUBROUTINE(plan_many_dft_r2c, MANY_PARAMETERS, integer flags) {
    *plan = many(REAL_TO_COMPLEX, -1, NULL, MANY_VALUES);
}
SUBROUTINE(plan_guru_dft_r2c, GURU_PARAMETERS, void *in, void *out, integer flags) {
    *plan = guru((struct request){REAL_TO_COMPLEX, -1, NULL, in, .out = out}, GURU_VALUES, NULL);
}

SUBROUTINE(plan_dft_c2r, shim_plan **plan, integer rank, integer n, void *in, void *out,
           integer flags) {
    *plan = basic(COMPLEX_TO_REAL, 1, NULL, *rank, n, in, out);
}
SUBROUTINE(plan_dft_c2r_1d, shim_plan **plan, integer nx, void *in, void *out, integer flags) {
    *plan = basic(COMPLEX_TO_REAL, 1, NULL, 1, (int[]){*nx}, in, out);
}
SUBROUTINE(plan_dft_c2r_2d, shim_plan **plan, integer nx, integer ny, void *in, void *out,
           integer flags) {
    *plan = basic(COMPLEX_TO_REAL, 1, NULL, 2, (int[]){*nx, *ny}, in, out);
}
SUBROUTINE(plan_dft_c2r_3d, shim_plan **plan, integer nx, integer ny, integer nz, void *in,
           void *out, integer flags) {
    *plan = basic(COMPLEX_TO_REAL, 1, NULL, 3, (int[]){*nx, *ny, *nz}, in, out);
}
SUBROUTINE(plan_many_dft_c2r, MANY_PARAMETERS, integer flags) {
    *plan = many(COMPLEX_TO_REAL, 1, NULL, MANY_VALUES);
}
SUBROUTINE(plan_guru_dft_c2r, GURU_PARAMETERS, void *in, void *out, integer flags) {
    *plan = guru((struct request){COMPLEX_TO_REAL, 1, NULL, in, .out = out}, GURU_VALUES, NULL);
}

SUBROUTINE(plan_r2r, shim_plan **plan, integer rank, integer n, void *in, void *out, integer kinds,
           integer flags) {
    *plan = basic(REAL_TO_REAL, 0, kinds, *rank, n, in, out);
}
SUBROUTINE(plan_r2r_1d, shim_plan **plan, integer nx, void *in, void *out, integer kind_x,
           integer flags) {
    *plan = basic(REAL_TO_REAL, 0, (int[]){*kind_x}, 1, (int[]){*nx}, in, out);
}
SUBROUTINE(plan_r2r_2d, shim_plan **plan, integer nx, integer ny, void *in, void *out,
           integer kind_x, integer kind_y, integer flags) {
    *plan = basic(REAL_TO_REAL, 0, (int[]){*kind_x, *kind_y}, 2, (int[]){*nx, *ny}, in, out);
}
SUBROUTINE(plan_r2r_3d, shim_plan **plan, integer nx, integer ny, integer nz, void *in, void *out,
           integer kind_x, integer kind_y, integer kind_z, integer flags) {
    *plan = basic(REAL_TO_REAL, 0, (int[]){*kind_x, *kind_y, *kind_z}, 3, (int[]){*nx, *ny, *nz},
                  in, out);
}
SUBROUTINE(plan_many_r2r, MANY_PARAMETERS, integer kinds, integer flags) {
    *plan = many(REAL_TO_REAL, 0, kinds, MANY_VALUES);
}
SUBROUTINE(plan_guru_r2r, GURU_PARAMETERS, void *in, void *out, integer kinds, integer flags) {
    *plan = guru((struct request){REAL_TO_REAL, 0, kinds, in, .out = out}, GURU_VALUES, NULL);
}

SUBROUTINE(plan_guru_split_dft, GURU_PARAMETERS, real *ri, real *ii, real *ro, real *io,
           integer flags) {
    *plan = guru((struct request){.family = COMPLEX}, GURU_VALUES,
                 &(struct split_arrays){ri, ii, ro, io});
}
SUBROUTINE(plan_guru_split_dft_r2c, GURU_PARAMETERS, real *in, real *ro, real *io, integer flags) {
    *plan = guru((struct request){.family = REAL_TO_COMPLEX}, GURU_VALUES,
                 &(struct split_arrays){in, NULL, ro, io});
}
SUBROUTINE(plan_guru_split_dft_c2r, GURU_PARAMETERS, real *ri, real *ii, real *out, integer flags) {
    *plan = guru((struct request){.family = COMPLEX_TO_REAL}, GURU_VALUES,
                 &(struct split_arrays){ri, ii, out, NULL});
}

/* ---- Plans ---- */

SUBROUTINE(execute, shim_plan **plan) { FFTW(execute)(*plan); }
SUBROUTINE(execute_dft, shim_plan **plan, void *in, void *out) { FFTW(mulacc_run)(*plan, in, out); }
SUBROUTINE(execute_dft_r2c, shim_plan **plan, void *in, void *out) {
    FFTW(mulacc_run)(*plan, in, out);
}
SUBROUTINE(execute_dft_c2r, shim_plan **plan, void *in, void *out) {
    FFTW(mulacc_run)(*plan, in, out);
}
SUBROUTINE(execute_r2r, shim_plan **plan, void *in, void *out) { FFTW(mulacc_run)(*plan, in, out); }
SUBROUTINE(execute_split_dft, shim_plan **plan, real *ri, real *ii, real *ro, real *io) {
    FFTW(mulacc_run_split)(*plan, &(struct split_arrays){ri, ii, ro, io});
}
SUBROUTINE(execute_split_dft_r2c, shim_plan **plan, real *in, real *ro, real *io) {
    FFTW(mulacc_run_split)(*plan, &(struct split_arrays){in, NULL, ro, io});
}
SUBROUTINE(execute_split_dft_c2r, shim_plan **plan, real *ri, real *ii, real *out) {
    FFTW(mulacc_run_split)(*plan, &(struct split_arrays){ri, ii, out, NULL});
}

SUBROUTINE(destroy_plan, shim_plan **plan) { FFTW(destroy_plan)(*plan); }
SUBROUTINE(cost, double *cost, shim_plan **plan) { *cost = FFTW(cost)(*plan); }
SUBROUTINE(estimate_cost, double *cost, shim_plan **plan) { *cost = FFTW(estimate_cost)(*plan); }
SUBROUTINE(flops, shim_plan **plan, double *additions, double *products, double *fused) {
    FFTW(flops)(*plan, additions, products, fused);
}

/* Fortran's own output does not go through C's buffer. */
SUBROUTINE(print_plan, shim_plan **plan) {
    FFTW(print_plan)(*plan);
    fflush(stdout);
}

/* ---- Threads and wisdom ---- */

SUBROUTINE(init_threads, int *succeeded) { *succeeded = 1; }
SUBROUTINE(plan_with_nthreads, integer count) { FFTW(plan_with_nthreads)(*count); }
SUBROUTINE(planner_nthreads, int *count) { *count = FFTW(planner_nthreads)(); }
SUBROUTINE(set_timelimit, const double *seconds) {}
SUBROUTINE(cleanup_threads, void) { FFTW(cleanup_threads)(); }
SUBROUTINE(cleanup, void) { FFTW(forget_wisdom)(); }
SUBROUTINE(forget_wisdom, void) { FFTW(forget_wisdom)(); }
SUBROUTINE(import_system_wisdom, int *succeeded) { *succeeded = FFTW(import_system_wisdom)(); }

/* The writer's letter is a CHARACTER, whose length follows as a hidden argument. */
typedef void fortran_writer(const char *letter, void *data, size_t length);
typedef void fortran_reader(int *letter, void *data);

struct callback {
    fortran_writer *write;
    fortran_reader *read;
    void *data;
};

static void write_letter(char letter, void *data) {
    const struct callback *callback = data;
    callback->write(&letter, callback->data, 1);
}

static int read_letter(void *data) {
    const struct callback *callback = data;
    int letter = EOF;
    callback->read(&letter, callback->data);
    return letter < 0 ? EOF : letter;
}

SUBROUTINE(export_wisdom, fortran_writer *write, void *data) {
    FFTW(export_wisdom)(write_letter, &(struct callback){.write = write, .data = data});
}
SUBROUTINE(import_wisdom, int *succeeded, fortran_reader *read, void *data) {
    *succeeded = FFTW(import_wisdom)(read_letter, &(struct callback){.read = read, .data = data});
}
/* NOLINTEND(misc-unused-parameters) */

/* Planning through FFTW 3's advanced interface, whose three precisions differ only in a prefix. */
#include "fftw.h"

#include "harness/support.h"

#include <dlfcn.h>
#include <stdio.h>

enum { FORWARD = -1, MEASURE = 0, ESTIMATE = 1 << 6 };

typedef void *complex_planner(int rank, const int *n, int count, void *in, const int *in_embed,
                              int in_stride, int in_distance, void *out, const int *out_embed,
                              int out_stride, int out_distance, int sign, unsigned flags);
typedef void *real_planner(int rank, const int *n, int count, void *in, const int *in_embed,
                           int in_stride, int in_distance, void *out, const int *out_embed,
                           int out_stride, int out_distance, unsigned flags);

static void *function(const peer *library, int bytes, const char *stem) {
    char name[48];
    snprintf(name, sizeof name, "fftw%s_%s", bytes == 4 ? "f" : bytes == 8 ? "" : "l", stem);
    return peer_function(library, name);
}

const peer *system_fftw(int bytes) {
    static peer libraries[] = {{.path = "libfftw3f_omp.so.3", .name = "fftw"},
                               {.path = "libfftw3_omp.so.3", .name = "fftw"},
                               {.path = "libfftw3l_omp.so.3", .name = "fftw"}};
    peer *p = &libraries[bytes / 8];
    if (!p->library) {
        p->library = dlopen(p->path, RTLD_NOW | RTLD_LOCAL);
        if (!p->library)
            fail("cannot load FFTW: %s", dlerror());
        ((int (*)(void))function(p, bytes, "init_threads"))();
        snprintf(p->description, sizeof p->description, "%s",
                 (char *)function(p, bytes, "version"));
    }
    return p;
}

fftw_call fftw_prepare(const peer *library, const transform *t, int bytes, int threads,
                       bool measure, void *in, void *out) {
    const unsigned flags = measure ? MEASURE : ESTIMATE;
    const int from = (int)t->in_elements, to = (int)t->out_elements;
    fftw_call call = {NULL, (void (*)(void *))function(library, bytes, "execute"),
                      (void (*)(void *))function(library, bytes, "destroy_plan")};
    ((void (*)(int))function(library, bytes, "plan_with_nthreads"))(threads);
    if (t->kind == C2C)
        call.plan = ((complex_planner *)function(library, bytes, "plan_many_dft"))(
            t->rank, t->size, t->batch, in, NULL, 1, from, out, NULL, 1, to, FORWARD, flags);
    else
        call.plan = ((real_planner *)function(
            library, bytes, t->kind == R2C ? "plan_many_dft_r2c" : "plan_many_dft_c2r"))(
            t->rank, t->size, t->batch, in, NULL, 1, from, out, NULL, 1, to, flags);
    if (!call.plan)
        fail("%s could not plan the transform", library->path);
    return call;
}

/* MKL's bf16, f16 and u8 by s8 products, with B packed beforehand. */
#include "entrant.h"
#include "gemm/cblas.h"
#include "harness/support.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { PACKED = 151, B_MATRIX = 162, ONE_OFFSET = 173 };

typedef size_t size_function(int matrix, int m, int n, int k);
typedef void pack_function(int layout, int matrix, int trans, int m, int n, int k, const void *from,
                           int ld, void *to);
typedef void float_function(int layout, int trans_a, int trans_b, int m, int n, int k, float alpha,
                            const void *a, int lda, const void *b, int ldb, float beta, void *c,
                            int ldc);
typedef void integer_function(int layout, int trans_a, int trans_b, int offsets, int m, int n,
                              int k, float alpha, const void *a, int lda, int8_t a_zero,
                              const void *b, int ldb, int8_t b_zero, float beta, void *c, int ldc,
                              const int32_t *c_offset);

typedef struct state {
    mixed_product product;
    void *compute;
    void *weights[];
} state;

static int trans_of(const mulacc_tensor *t) {
    return t->stride[1] == 1 ? CBLAS_NO_TRANS : CBLAS_TRANS;
}

static int leading(const mulacc_tensor *t) { return (int)t->size[t->stride[1] == 1]; }

static void run(void *data, int copy) {
    const state *s = data;
    const mulacc_tensor *a = &s->product.a, *b = &s->product.b;
    const int m = (int)a->size[0], n = (int)b->size[1], k = (int)a->size[1];
    if (a->type == MULACC_U8)
        ((integer_function *)s->compute)(CBLAS_ROW_MAJOR, trans_of(a), PACKED, ONE_OFFSET, m, n, k,
                                         1, a->data, leading(a), 0, s->weights[copy], leading(b), 0,
                                         0, s->product.out.data, n, &(int32_t){0});
    else
        ((float_function *)s->compute)(CBLAS_ROW_MAJOR, trans_of(a), PACKED, m, n, k, 1, a->data,
                                       leading(a), s->weights[copy], leading(b), 0,
                                       s->product.out.data, n);
}

static void destroy(void *data) {
    state *s = data;
    for (int i = 0; i < s->product.copies; i++)
        buffer_destroy(s->weights[i], 0);
    free(s);
}

static void *function(const peer *rival, mulacc_type type, const char *step) {
    const char *types = type == MULACC_U8    ? "s8u8s32"
                        : type == MULACC_F16 ? "f16f16f32"
                                             : "bf16bf16f32";
    char name[64];
    snprintf(name, sizeof name, "cblas_gemm_%s_%s", types, step);
    return peer_function(rival, name);
}

bool enter_mkl(const peer *rival, const mixed_product *product, entrant *result) {
    const mulacc_tensor *a = &product->a, *b = &product->b;
    if (!dlsym(rival->library, "MKL_Get_Version") || a->type == MULACC_S8)
        return false;
    const int m = (int)a->size[0], n = (int)b->size[1], k = (int)a->size[1];
    state *s = resize(NULL, 1, sizeof *s + product->copies * sizeof s->weights[0]);
    s->product = *product;
    s->compute = function(rival, a->type, "compute");
    const size_t bytes =
        ((size_function *)function(rival, a->type, "pack_get_size"))(B_MATRIX, m, n, k);
    for (int i = 0; i < product->copies; i++) {
        s->weights[i] = buffer_create(bytes, 0);
        ((pack_function *)function(rival, a->type, "pack"))(
            CBLAS_ROW_MAJOR, B_MATRIX, trans_of(b), m, n, k, b->data, leading(b), s->weights[i]);
    }
    *result = (entrant){s, run, destroy};
    return true;
}

/* A whole program that does one f32 product, built once on mulacc and once on OpenBLAS. */
#include <err.h>
#include <stdlib.h>

#ifdef USE_OPENBLAS
#include "gemm/cblas.h"

cblas_sgemm_function cblas_sgemm;

static void multiply(int n, const float *a, const float *b, float *c) {
    cblas_sgemm(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_NO_TRANS, n, n, n, 1, a, n, b, n, 0, c, n);
}
#else
#include <mulacc/mulacc.h>

static void multiply(int n, const float *a, const float *b, float *c) {
    const mulacc_tensor left = mulacc_matrix(a, MULACC_F32, n, n);
    const mulacc_tensor right = mulacc_matrix(b, MULACC_F32, n, n);
    const mulacc_tensor out = mulacc_matrix(c, MULACC_F32, n, n);
    if (mulacc_gemm(NULL, &left, &right, &out, NULL, NULL) != MULACC_OK)
        errx(2, "%s", mulacc_error_message());
}
#endif

enum { MAX_SIZE = 16384 };

int main(int argc, char **argv) {
    char *end = NULL;
    const long n = argc == 2 ? strtol(argv[1], &end, 10) : 0;
    if (n < 1 || n > MAX_SIZE || *end)
        errx(2, "takes one argument: the size of the square matrices, from 1 to %d", MAX_SIZE);

    float *a = calloc(3 * n * n, sizeof *a);
    if (!a)
        errx(2, "no memory for three matrices of size %ld", n);
    float *b = a + n * n, *c = b + n * n;

    /* Scattered whole numbers from -8 to 7, whose sums of products are exact in any order. */
    for (unsigned i = 0; i < 2 * n * n; i++)
        a[i] = (float)(int)(i * 2654435761U >> 28) - 8;

    multiply((int)n, a, b, c);

    /* A few elements only, or the check would cost more than the product. */
    for (long i = 0; i < n; i += 1 + n / 8) {
        const long j = n - 1 - i;
        float expected = 0;
        for (long p = 0; p < n; p++)
            expected += a[i * n + p] * b[p * n + j];
        if (c[i * n + j] != expected)
            errx(1, "element (%ld, %ld) is %g instead of %g", i, j, c[i * n + j], expected);
    }
    free(a);
    return 0;
}

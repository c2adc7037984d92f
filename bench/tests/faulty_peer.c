/* A peer whose sgemm has the fault that PEER_FAULT names, to show that the benchmark notices. */
#include "gemm/cblas.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

cblas_sgemm_function cblas_sgemm;

static bool has_fault(const char *name) {
    const char *fault = getenv("PEER_FAULT");
    return fault && strcmp(fault, name) == 0;
}

/* Only for row-major operands, of which A is not transposed. */
void cblas_sgemm(int layout, int trans_a, int trans_b, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc) {
    static int calls;
    if (layout != CBLAS_ROW_MAJOR || trans_a != CBLAS_NO_TRANS)
        abort();
    if (calls++ > 0 && has_fault("works-once"))
        return;
    const int terms = has_fault("loses-a-term") ? k - 1 : k;
    const int skipped = has_fault("skips-an-element") ? m * n / 2 + 1 : -1;
    const bool reads_c = beta != 0 && !has_fault("ignores-beta");

    for (int i = 0; i < m; i++) {
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int p = 0; p < terms; p++)
                sum += a[i * lda + p] * b[trans_b == CBLAS_NO_TRANS ? p * ldb + j : j * ldb + p];
            if (i * n + j != skipped)
                c[i * ldc + j] = alpha * sum + (reads_c ? beta * c[i * ldc + j] : 0);
        }
    }
}

/* A plug-in that links the static library, for unload.c. */
#include <mulacc/mulacc.h>

enum { N = 300 };

/* Returns the last element of a threaded product of ones. */
__attribute__((visibility("default"))) float plug_in_multiply(void) {
    static float ones[N * N], product[N * N];
    for (int i = 0; i < N * N; i++)
        ones[i] = 1;
    const mulacc_tensor x = mulacc_matrix(ones, MULACC_F32, N, N);
    const mulacc_tensor out = mulacc_matrix(product, MULACC_F32, N, N);
    if (mulacc_set_num_threads(2) || mulacc_gemm(NULL, &x, &x, &out, NULL, NULL))
        return -1;
    return product[N * N - 1];
}

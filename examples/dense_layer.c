/* One dense layer of a neural network, y = relu(x w + bias), as a single call. */
#include <mulacc/mulacc.h>
#include <stdio.h>

enum { M = 2, K = 3, N = 2 };

int main(void) {
    const float x[M][K] = {{1, 2, 3}, {4, 5, 6}};
    const float w[K][N] = {{1, -1}, {0, 2}, {1, 0}};
    const float bias[N] = {0.5F, -4};
    const float expected[M][N] = {{4.5F, 0}, {10.5F, 2}};
    float y[M][N];

    const mulacc_tensor x_tensor = mulacc_matrix(x, MULACC_F32, M, K);
    const mulacc_tensor w_tensor = mulacc_matrix(w, MULACC_F32, K, N);
    const mulacc_tensor y_tensor = mulacc_matrix(y, MULACC_F32, M, N);
    const mulacc_tensor bias_tensor = mulacc_vector(bias, MULACC_F32, N);

    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.bias = &bias_tensor;
    epilogue.activation = MULACC_RELU;

    if (mulacc_gemm(NULL, &x_tensor, &w_tensor, &y_tensor, &epilogue, NULL) != MULACC_OK) {
        fprintf(stderr, "mulacc_gemm: %s\n", mulacc_error_message());
        return 1;
    }

    int wrong = 0;
    for (int i = 0; i < M; i++) {
        for (int j = 0; j < N; j++) {
            printf("%6.1f", y[i][j]);
            wrong += y[i][j] != expected[i][j];
        }
        printf("\n");
    }
    return wrong != 0;
}

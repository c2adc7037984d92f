/* An f32 kernel in the style of BLIS, which docs/dev/adding-a-kernel.md takes as its example. Both
 * operands are packed, and neither side of its tile is a power of two. */
#include <string.h>

#include "check/kernels/test_only.h"
#include "gemm/kernel.h"

enum { MR = 5, NR = 24, K_UNIT = 4 };

/* Each MR rows become a micro-panel, in which the MR elements of a step are adjacent. */
static void pack_a(const struct view *a, int64_t m, int64_t k, char *to, ptrdiff_t row) {
    for (int64_t i = 0; i < m; i += MR) {
        float(*steps)[MR] = (void *)(to + i * row);
        memset(steps, 0, round_up(k, K_UNIT) * sizeof *steps);
        for (int64_t r = 0; r < min64(MR, m - i); r++)
            for (int64_t l = 0; l < k; l++)
                memcpy(&steps[l][r], view_at(*a, i + r, l).data, sizeof(float));
    }
}

static void pack_b(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                   ptrdiff_t micropanel) {
    for (int64_t l = 0; l < k; l++)
        for (int64_t j = 0; j < n; j++)
            memcpy(to + j / NR * micropanel + l * step + j % NR * sizeof(float),
                   view_at(*b, l, j).data, sizeof(float));
}

static void multiply_tile(const struct microkernel_args *args, int64_t row, int64_t column) {
    const float *a = (const float *)(args->a + row * args->a_row);
    const float *b = (const float *)(args->b + column / NR * args->b_micropanel);
    float accumulator[MR][NR] = {{0}};
    for (int64_t l = 0; l < round_up(args->steps, K_UNIT); l++, a += MR, b += NR) {
        require(l < args->steps || b[0] == 0, "B is padded with zeros to the k unit");
        for (int i = 0; i < MR; i++)
            for (int j = 0; j < NR; j++)
                accumulator[i][j] += a[i] * b[j];
    }
    for (int64_t i = row; i < min64(args->m, row + MR); i++)
        for (int64_t j = column; j < min64(args->n, column + NR); j++) {
            float sum = accumulator[i - row][j - column];
            if (args->partial)
                sum += ((const float *)(args->partial + i * args->partial_row))[j];
            memcpy(args->out + i * args->out_row + j * sizeof sum, &sum, sizeof sum);
        }
}

static void multiply(struct microkernel_args *args) {
    require(args->b_step == NR * sizeof(float), "B's micro-panels are nr wide");
    for (int64_t row = 0; row < args->m; row += MR)
        for (int64_t column = 0; column < args->n; column += NR)
            multiply_tile(args, row, column);
}

const struct gemm_kernel mla_gemm_test_5x24 = {
    .name = "test_5x24",
    .features = CPU_TEST_ONLY,
    .type = MULACC_F32,
    .max_m = 64,
    .speed = 1,
    .mr = MR,
    .nr = NR,
    .k_unit = K_UNIT,
    .multiply = multiply,
    .pack_a = pack_a,
    .pack_b = pack_b,
};

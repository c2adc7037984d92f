/* An 8-bit kernel that brings nothing but a microkernel with a long k unit. It borrows the portable
 * base kernel's layouts, and leaves few rows to the next row of the table, on the same weights. */
#include "check/kernels/test_only.h"
#include "gemm/kernel.h"
#include "simd/register_tile.h"

enum { ROWS = 16, K_UNIT = 64, MIN_M = 4 };

/* sum (a - za) (b - zb) = sum a b - zb sum a - za sum (b - zb), modulo 2^32. */
static uint32_t sum_of(const struct microkernel_args *args, int64_t i, int64_t j) {
    const struct micropanels *stored = args->micropanels;
    const uint8_t *a = (const uint8_t *)args->a + i * args->a_row;
    const int8_t *b = (const int8_t *)args->b + j / NR * args->b_micropanel + j % NR * 4;
    uint32_t sum = 0;
    for (int64_t l = 0; l < round_up(args->steps, K_UNIT); l++) {
        const int8_t code = b[l / 4 * args->b_step + l % 4];
        require(l < args->steps || (!a[l] && !code), "A and B are padded to the k unit");
        sum += (uint32_t)(a[l] * code);
    }
    const struct row_summary *summary = (const void *)(a + args->form->summaries);
    if (stored->zero.data)
        sum -= (uint32_t)((int8_t *)view_at(stored->zero, 0, j / NR).data)[j % NR] * summary->sum;
    if (stored->sums)
        sum -= (uint32_t)stored->sums[j] * summary->zero;
    return sum;
}

static void multiply(struct microkernel_args *args) {
    for (int64_t i = 0; i < args->m; i++)
        for (int64_t j = 0; j < args->n; j++) {
            uint32_t sum = sum_of(args, i, j);
            if (args->partial)
                sum += ((const uint32_t *)(args->partial + i * args->partial_row))[j];
            memcpy(args->out + i * args->out_row + j * sizeof sum, &sum, sizeof sum);
        }
}

const struct gemm_kernel mla_gemm_test_borrowing = {
    .name = "test_borrowing",
    .features = CPU_TEST_ONLY,
    .type = MULACC_S8,
    .min_m = MIN_M,
    .reproducible = true,
    .speed = 1,
    .mr = ROWS,
    .nr = NR,
    .k_unit = K_UNIT,
    .multiply = multiply,
    .row_type = ROW_U8,
};

/* A kernel for one block format. It reads Q4_0 weights where they are packed, with their scales
 * among their codes, and multiplies them by an A that is quantised on the fly. */
#include "check/kernels/test_only.h"
#include "format/block_matrix.h"
#include "gemm/kernel.h"
#include "simd/narrow.h"
#include "simd/register_tile.h"

enum { ROWS = 3, BLOCK = 32, ZERO_CODE = 8 };

static bool reads_blocks(const struct block_format *format) {
    return strcmp(format->name, "q4_0") == 0;
}

static float sum_of(const struct microkernel_args *args, int64_t i, int64_t j) {
    const int8_t *a = (const int8_t *)args->a + i * args->a_row;
    const struct row_summary *group = (const void *)(a + args->form->summaries);
    const char *block_row = args->b + j / NR * args->b_micropanel;
    const int64_t column = j % NR;
    float sum = 0;
    for (int64_t l = 0; l < args->steps; l += BLOCK, block_row += args->b_step, group++) {
        const uint8_t *words = (const uint8_t *)block_row + args->blocks->slices_at + column * 4;
        int32_t dot = -ZERO_CODE * group->sum;
        for (int64_t s = 0; s < BLOCK; s++)
            dot += a[l + s] * (words[s / 8 * NR_BYTES + s % 4] >> (s & 4) & 15);
        const vec scales = v_load_f16(block_row + (column - column % LANES) * 2);
        sum += (float)dot * scales[column % LANES] * group->scale;
    }
    return sum;
}

static void multiply(struct microkernel_args *args) {
    require(args->steps % BLOCK == 0 && 1 << args->form->group_shift == BLOCK,
            "a chunk is whole blocks, and A has B's groups");
    for (int64_t i = 0; i < args->m; i++)
        for (int64_t j = 0; j < args->n; j++) {
            float sum = sum_of(args, i, j);
            if (args->partial)
                sum += ((const float *)(args->partial + i * args->partial_row))[j];
            memcpy(args->out + i * args->out_row + j * sizeof sum, &sum, sizeof sum);
        }
}

const struct gemm_kernel mla_gemm_test_q4_0 = {
    .name = "test_q4_0",
    .features = CPU_TEST_ONLY,
    .type = MULACC_S8,
    .speed = 1,
    .mr = ROWS,
    .nr = NR,
    .k_unit = BLOCK,
    .few_rows_of_blocks = {multiply, ROWS, .few_rows = ROWS},
    .row_type = ROW_S8,
    .reads_blocks = reads_blocks,
};

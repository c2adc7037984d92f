/* A bf16 kernel with the habits of AMX, in plain C. It multiplies whole 32 x 32 tiles, 32 steps at
 * a time, has layouts of its own for both operands, and works only between its hooks. */
#include <stdatomic.h>
#include <string.h>

#include "check/kernels/test_only.h"
#include "gemm/kernel.h"

enum { MR = 32, NR = 32, K_UNIT = 32, MAX_M = 96 };

typedef uint16_t bf16;
typedef bf16 a_tile[MR][K_UNIT];
typedef bf16 b_word_row[NR][2];

static _Thread_local bool is_entered;
static atomic_long enters, leaves, calls;

static void enter(void) {
    require(!is_entered, "hooks do not nest");
    is_entered = true;
    enters++;
}

static void leave(void) {
    require(is_entered, "a thread leaves only after it has entered");
    is_entered = false;
    leaves++;
}

__attribute__((destructor)) static void report_counts(void) {
    require(enters == leaves, "each thread that enters also leaves");
    if (calls)
        printf("test_32x32 was entered and left %ld times, for %ld calls\n", enters, calls);
}

static bf16 element_or_zero(struct view v, int64_t i, int64_t j, int64_t rows, int64_t columns) {
    bf16 x = 0;
    if (i < rows && j < columns)
        memcpy(&x, view_at(v, i, j).data, sizeof x);
    return x;
}

/* Each MR rows become a run of tiles, one for each K_UNIT steps. */
static void convert_a(const struct operand_block *a, int64_t m, int64_t k,
                      const struct row_form *form, char *to, ptrdiff_t row) {
    require(a->type == MULACC_BF16 && form->type == ROW_BF16, "A has the kernel's type");
    for (int64_t i = 0; i < round_up(m, MR); i++) {
        a_tile *tiles = (a_tile *)(to + (i - i % MR) * row);
        for (int64_t l = 0; l < round_up(k, K_UNIT); l++)
            tiles[l / K_UNIT][i % MR][l % K_UNIT] = element_or_zero(a->codes, i, l, m, k);
    }
}

static void store_b(const struct operand_block *b, int64_t k, int64_t n,
                    const struct micropanels *to) {
    require(b->type == MULACC_BF16 && to->words.row == sizeof(b_word_row), "B is nr words wide");
    for (int64_t j = 0; j < round_up(n, NR); j++) {
        b_word_row *rows = (b_word_row *)view_at(to->words, 0, j / NR).data;
        for (int64_t l = 0; l < round_up(k, 2); l++)
            rows[l / 2][j % NR][l % 2] = element_or_zero(b->codes, l, j, k, n);
    }
}

static float widen(bf16 x) {
    float wide;
    memcpy(&wide, &(uint32_t){(uint32_t)x << 16}, sizeof wide);
    return wide;
}

static void multiply_tile(const struct microkernel_args *args, int64_t row, int64_t column) {
    const a_tile *a = (const a_tile *)(args->a + row * args->a_row);
    const b_word_row *b = (const b_word_row *)(args->b + column / NR * args->b_micropanel);
    float accumulator[MR][NR] = {{0}};
    for (int64_t l = 0; l < round_up(args->steps, K_UNIT); l++) {
        float b_row[NR];
        for (int j = 0; j < NR; j++) {
            b_row[j] = widen(b[l / 2][j][l % 2]);
            require(l < args->steps || b_row[j] == 0, "B is padded with zeros to the k unit");
        }
        for (int i = 0; i < MR; i++)
            for (int j = 0; j < NR; j++)
                accumulator[i][j] += widen(a[l / K_UNIT][i][l % K_UNIT]) * b_row[j];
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
    require(is_entered, "a microkernel runs between its hooks");
    require(args->m >= 1 && args->m <= MAX_M, "m is within the kernel's range");
    calls++;
    for (int64_t row = 0; row < args->m; row += MR)
        for (int64_t column = 0; column < args->n; column += NR)
            multiply_tile(args, row, column);
}

const struct gemm_kernel mla_gemm_test_32x32 = {
    .name = "test_32x32",
    .features = CPU_TEST_ONLY,
    .type = MULACC_BF16,
    .max_m = MAX_M,
    .speed = 1,
    .mr = MR,
    .nr = NR,
    .k_unit = K_UNIT,
    .multiply = multiply,
    .row_type = ROW_BF16,
    .convert_a = convert_a,
    .store_b = store_b,
    .enter = enter,
    .leave = leave,
};

/* What only a C caller can do with a gated or a grouped product. Python's tests have the rest. */
#include "support/assertions.h"

static const mulacc_epilogue gated = {sizeof gated, MULACC_RELU, 1, .gated = 1};

Test(gated, reads_and_writes_only_its_operands) {
    for (int trial = 0; trial < 150; trial++) {
        const int64_t m = random_between(1, 40), n = random_between(1, 150),
                      k = random_between(1, 40);
        const layout guard = trial % 2 ? GUARD_AFTER : GUARD_BEFORE;
        const mulacc_type type = trial % 3 ? MULACC_F32 : MULACC_BF16;
        const mulacc_tensor a =
            operand(MULACC_F32, SHAPE(m, k), guard | random_input_layout(), INTEGERS);
        const mulacc_tensor b =
            operand(type, SHAPE(k, 2 * n), guard | random_input_layout(), INTEGERS);
        const mulacc_tensor bias = operand(MULACC_F32, SHAPE(2 * n), guard, INTEGERS);
        const mulacc_tensor out =
            operand(MULACC_F32, SHAPE(m, n), guard | random_output_layout(), UNSET);
        const snapshot before = snapshot_take(&out);
        mulacc_epilogue epilogue = gated;
        epilogue.bias = &bias;
        assert_ok(mulacc_gemm(NULL, &a, &b, &out, &epilogue, NULL));
        const double *x = values_of(&a), *w = values_of(&b), *shift = values_of(&bias),
                     *got = values_of(&out);
        bool right = snapshot_holds(&before, &out);
        for (int64_t i = 0; i < m * n; i++) {
            double gate = shift[i % n], value = shift[n + i % n];
            for (int64_t l = 0; l < k; l++) {
                gate += x[i / n * k + l] * w[2 * n * l + i % n];
                value += x[i / n * k + l] * w[2 * n * l + n + i % n];
            }
            right &= got[i] == (gate > 0 ? gate * value : 0);
        }
        cr_assert(right, "trial %d", trial);
        operands_release();
    }
}

Test(gated, is_refused_where_it_means_nothing) {
    const mulacc_tensor a = operand(MULACC_F32, SHAPE(4, 4), ROW_MAJOR, ONES),
                        out = operand(MULACC_F32, SHAPE(4, 4), ROW_MAJOR, UNSET),
                        half = block(out, 0, 0, 4, 2),
                        image = mulacc_dense(a.data, MULACC_F32, 3, (int64_t[]){1, 1, 4}),
                        pixel = mulacc_dense(out.data, MULACC_F32, 3, (int64_t[]){1, 1, 1});
    const snapshot before = snapshot_take(&out);
    mulacc_epilogue epilogue = gated;
    epilogue.activation = MULACC_IDENTITY; /* With these shapes, only `gated` stops the shortcut. */
    assert_refused(mulacc_gemm(NULL, &a, &a, &out, &epilogue, NULL), MULACC_ERROR_ARGUMENT,
                   "twice");
    assert_refused(mulacc_conv(NULL, &image, &image, &pixel, NULL, &gated, NULL),
                   MULACC_ERROR_UNSUPPORTED, "gated");
    assert_refused(mulacc_conv_filter_gradient(NULL, &image, &image, &pixel, NULL, &gated, NULL),
                   MULACC_ERROR_UNSUPPORTED, "gated");
    epilogue.gated = 2;
    assert_refused(mulacc_gemm(NULL, &a, &a, &half, &epilogue, NULL), MULACC_ERROR_ARGUMENT,
                   "gated");
    cr_assert(snapshot_holds(&before, NULL));
}

Test(grouped, looks_only_at_experts_with_rows) {
    const mulacc_tensor a = operand(MULACC_F32, SHAPE(3, 5), GUARD_AFTER, ONES),
                        b = operand(MULACC_F16, SHAPE(5, 2), GUARD_AFTER, ONES),
                        absent = unmapped(MULACC_F32, SHAPE(5, 2), 1),
                        out = operand(MULACC_F32, SHAPE(3, 2), GUARD_AFTER, UNSET);
    int32_t rows[] = {0, 2, 0, 1};
    const mulacc_tensor counts = mulacc_vector(rows, MULACC_S32, 4);
    const mulacc_tensor *const experts[] = {&absent, &b, NULL, &b};
    assert_ok(mulacc_grouped_gemm(NULL, &a, experts, 4, &counts, &out, NULL, NULL, NULL));
    cr_assert(all_equal(&out, 5));

    fill(&out, ONES);
    rows[2] = 1;
    rows[3] = 0;
    const mulacc_status argument = MULACC_ERROR_ARGUMENT;
    assert_refused(mulacc_grouped_gemm(NULL, &a, experts, 4, &counts, &out, NULL, NULL, NULL),
                   argument, "expert 2");
    assert_refused(mulacc_grouped_gemm(NULL, &a, experts, 3, &counts, &out, NULL, NULL, NULL),
                   argument, "counts");
    assert_refused(mulacc_grouped_gemm(NULL, &a, NULL, 4, &counts, &out, NULL, NULL, NULL),
                   argument, "experts");
    assert_refused(mulacc_grouped_gemm(NULL, &a, experts, 4, NULL, &out, NULL, NULL, NULL),
                   argument, "counts");
    cr_assert(all_equal(&out, 1));
}

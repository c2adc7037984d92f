/* Descriptors at the ends of what the rules allow. The sanitized build sees any overflow. */
#include "support/assertions.h"

#include <stdlib.h>

#define POWER(n) (INT64_C(1) << (n))

enum { STEP = MULACC_MAX_CONV_STEP };

TestSuite(extremes, .timeout = 60);

static mulacc_tensor ones(shape extent) { return operand(MULACC_F32, extent, ROW_MAJOR, ONES); }
static mulacc_tensor unset(shape extent) { return operand(MULACC_F32, extent, ROW_MAJOR, UNSET); }

static void assert_packs(const mulacc_tensor *b, mulacc_type type) {
    const mulacc_pack_params params = {sizeof params, .type = type};
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, b, &params, NULL, &packed));
    cr_assert_arr_eq(mulacc_packed_tensor(packed)->size, b->size, 2 * sizeof b->size[0]);
    mulacc_packed_destroy(packed);
}

Test(extremes, strides_that_lead_to_no_element) {
    const mulacc_tensor one = with_strides(ones(SHAPE(1, 1)), INT64_MIN), sum = unset(SHAPE(1, 1));
    assert_packs(&one, MULACC_BF16);
    assert_ok(mulacc_signal_convolve(NULL, &one, &one, &sum, NULL, NULL));
    cr_assert(all_equal(&sum, 1));

    const mulacc_tensor empty = with_strides(unmapped(MULACC_F32, SHAPE(2, 2, 0, 2), 0), INT64_MIN);
    const mulacc_tensor q = ones(SHAPE(2, 2, 1, 2)), out = unset(SHAPE(2, 2, 1, 2));
    const mulacc_tensor dbias = unset(SHAPE(2));
    assert_ok(mulacc_attention(NULL, &q, &empty, &empty, &out, NULL, NULL));
    assert_ok(mulacc_conv_bias_gradient(NULL, &empty, &dbias, NULL, NULL));
    cr_assert(all_equal(&out, 0) && all_equal(&dbias, 0));
}

Test(extremes, huge_sizes_beside_a_zero) {
    const mulacc_tensor wide = unmapped(MULACC_F32, SHAPE(0, INT64_MAX), 0);
    const mulacc_tensor tall = transposed(wide);
    assert_packs(&wide, MULACC_U4);
    assert_packs(&tall, MULACC_BF16);

    const mulacc_tensor dy = unmapped(MULACC_F32, SHAPE(POWER(50), 2, POWER(50), 0), 0);
    const mulacc_tensor dbias = unset(SHAPE(2));
    assert_ok(mulacc_conv_bias_gradient(NULL, &dy, &dbias, NULL, NULL));
    cr_assert(all_equal(&dbias, 0));

    const mulacc_tensor x = unmapped(MULACC_F32, SHAPE(0, 1, INT64_MAX), 0);
    const mulacc_tensor w = ones(SHAPE(1, 1, 1));
    mulacc_conv_params conv = MULACC_CONV_PARAMS_INIT;
    conv.pad_after[0] = 1;
    assert_refused(mulacc_conv_output_size(&x, &w, &conv, (int64_t[3]){0}), MULACC_ERROR_ARGUMENT,
                   "2^59");
    const mulacc_signal_params signal = {sizeof signal, .batch_axes = 1};
    assert_refused(mulacc_signal_convolve(NULL, &wide, &wide, &wide, &signal, NULL),
                   MULACC_ERROR_ARGUMENT, "2^59");

    const mulacc_tensor batch = unmapped(MULACC_F32, SHAPE(INT64_MAX, 0, 1), 0);
    const mulacc_tensor no_weights = unmapped(MULACC_F32, SHAPE(0, 0, 1), 0);
    assert_ok(mulacc_conv(NULL, &batch, &no_weights, &batch, NULL, NULL, NULL));
}

Test(extremes, empty_weights_may_have_empty_scales) {
    const mulacc_tensor scale = unmapped(MULACC_F32, SHAPE(2, 0, 1), 0);
    const mulacc_tensor zero = unmapped(MULACC_S8, SHAPE(2, 0, 1), 0);
    const mulacc_tensor x = unmapped(MULACC_S8, SHAPE(1, 0, 3), 0), out = unset(SHAPE(1, 2, 3));
    mulacc_tensor w = zero;
    w.quantization = &(mulacc_quantization){sizeof(mulacc_quantization), 0, &scale, &zero, 0, NULL};
    assert_ok(mulacc_conv(NULL, &x, &w, &out, NULL, NULL, NULL));
    cr_assert(all_equal(&out, 0));
}

Test(extremes, costs_of_the_largest_problems) {
    mulacc_choice choice = MULACC_CHOICE_INIT;
    const mulacc_tensor a = unmapped(MULACC_BF16, SHAPE(POWER(56), 1), 1);
    const mulacc_tensor b = operand(MULACC_BF16, SHAPE(1, 1), ROW_MAJOR, ONES);
    const mulacc_tensor out = unmapped(MULACC_F32, SHAPE(POWER(56), 1), 3);
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, &b, NULL, NULL, &packed));
    assert_ok(mulacc_gemm_query(NULL, &a, mulacc_packed_tensor(packed), &out, NULL, NULL, &choice));
    cr_assert(choice.workspace_bytes < (uint64_t)choice.threads * 8 * MIB);
    mulacc_packed_destroy(packed);

    const mulacc_tensor dy = unmapped(MULACC_F32, SHAPE(1, POWER(58)), 1);
    const mulacc_tensor dbias = unmapped(MULACC_F32, SHAPE(POWER(58)), 3);
    assert_ok(mulacc_conv_bias_gradient_query(NULL, &dy, &dbias, NULL, NULL, &choice));
    cr_assert(choice.workspace_bytes < (uint64_t)choice.threads * 8 * MIB);

    const mulacc_tensor x = ones(SHAPE(1, 1, 1, 1, 1)), w = ones(SHAPE(1, 1, 3, 3, 3));
    mulacc_conv_params padded = MULACC_CONV_PARAMS_INIT;
    padded.algorithm = MULACC_CONV_FAST;
    for (int i = 0; i < 3; i++)
        padded.pad_before[i] = STEP;
    mulacc_conv_plan *plan;
    assert_ok(mulacc_conv_plan_create(NULL, &x, &w, &padded, NULL, &plan));
    mulacc_conv_plan_destroy(plan);
}

static void *allocate_a_little(void *user, size_t size, size_t alignment) {
    (void)user;
    cr_assert(size < (size_t)POWER(62));
    return size < MIB ? aligned_alloc(alignment, round_up((int64_t)size, CACHE_LINE)) : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

Test(extremes, sizes_that_reach_the_allocator) {
    const mulacc_context_options options = {sizeof options, .allocate = allocate_a_little,
                                            .release = release};
    mulacc_context *context;
    assert_ok(mulacc_context_create(&options, &context));
    const mulacc_tensor line = unmapped(MULACC_CF32, SHAPE(POWER(MULACC_MAX_FFT_LOG2)), 0);
    mulacc_fft_plan *plan;
    assert_refused(mulacc_fft_plan_create(context, &line, &line, NULL, NULL, &plan),
                   MULACC_ERROR_MEMORY, "memory");
    const mulacc_tensor taps = with_strides(unmapped(MULACC_F64, SHAPE(POWER(59) - 1), 1), 0);
    mulacc_fir *fir;
    assert_refused(mulacc_fir_create(context, &taps, NULL, NULL, &fir), MULACC_ERROR_MEMORY,
                   "memory");
    mulacc_context_destroy(context);
}

Test(extremes, a_query_skips_the_phases_that_meet_no_tap) {
    const mulacc_tensor x = ones(SHAPE(1, 1, 2, 2)), w = ones(SHAPE(1, 1, 3, 3));
    const mulacc_tensor out = unmapped(MULACC_F32, SHAPE(1, 1, STEP + 3, STEP + 3), 1);
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    params.transposed = 1;
    params.stride[0] = params.stride[1] = STEP;
    assert_ok(mulacc_conv_query(NULL, &x, &w, &out, &params, NULL, NULL,
                                &(mulacc_choice)MULACC_CHOICE_INIT));
}

Test(extremes, a_query_weighs_a_long_kernel_against_its_padding) {
    const mulacc_tensor x = with_strides(unmapped(MULACC_F32, SHAPE(1, 3, POWER(33)), 1), 0),
                        w = with_strides(unmapped(MULACC_F32, SHAPE(3, 1, POWER(32)), 2), 0),
                        out = unmapped(MULACC_F32, SHAPE(1, 1, 3 * POWER(32) - 1), 3);
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    params.algorithm = MULACC_CONV_IMPLICIT;
    params.transposed = 1;
    assert_ok(mulacc_conv_query(NULL, &x, &w, &out, &params, NULL, NULL,
                                &(mulacc_choice)MULACC_CHOICE_INIT));
}

/* Along each axis, the first window ends on the first element, and the second holds the rest. */
Test(extremes, pooling_skips_the_padding) {
    enum { SIDE = 33 };
    const mulacc_tensor x = ones(SHAPE(1, 1, SIDE, SIDE, SIDE)), out = unset(SHAPE(1, 1, 2, 2, 2));
    mulacc_pool_params params = MULACC_POOL_PARAMS_INIT;
    params.kind = MULACC_POOL_AVERAGE;
    for (int i = 0; i < 3; i++) {
        params.window[i] = STEP;
        params.pad_before[i] = params.pad_after[i] = STEP - 1;
    }
    assert_ok(mulacc_pool(NULL, &x, &out, NULL, &params, NULL));
    cr_assert(all_equal(&out, 1));
    assert_ok(mulacc_pool_gradient(NULL, &out, NULL, &x, &params, NULL));
    const double *dx = values_of(&x);
    for (int i = 0; i < SIDE * SIDE * SIDE; i++) {
        const int long_axes = (i % SIDE > 0) + (i / SIDE % SIDE > 0) + (i / SIDE / SIDE > 0);
        cr_assert(dx[i] == 1.0 / (1 << 5 * long_axes), "element %d is %g", i, dx[i]);
    }
}

Test(extremes, a_broadcast_output_is_refused_whatever_its_other_strides) {
    const int64_t m = POWER(36), n = 1048280;
    const mulacc_tensor a = unmapped(MULACC_F32, SHAPE(m, 1), 1), b = ones(SHAPE(1, n));
    mulacc_tensor out = unmapped(MULACC_F32, SHAPE(2, m, n), 3);
    out.stride[0] = 0;
    out.stride[2] = m;
    mulacc_choice choice = MULACC_CHOICE_INIT;
    assert_refused(mulacc_gemm_query(NULL, &a, &b, &out, NULL, NULL, &choice),
                   MULACC_ERROR_ARGUMENT, "overlaps");
}

Test(extremes, an_output_size_needs_a_shape) {
    const mulacc_tensor x = unmapped(MULACC_F32, SHAPE(-1, 1, 4), 0);
    assert_refused(mulacc_pool_output_size(&x, NULL, 0, (int64_t[3]){0}), MULACC_ERROR_ARGUMENT,
                   "negative");
}

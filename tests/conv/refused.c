/* Each broken rule of a convolution gives a message with the numbers, and writes nothing. */
#include "support/assertions.h"
#include "support/convolution.h"

static convolution valid(mulacc_type type) {
    convolution c =
        convolution_of(operand(type, SHAPE(2, 6, 7, 9), ROW_MAJOR, REALS),
                       operand(type, SHAPE(4, 6, 3, 5), ROW_MAJOR, REALS),
                       (mulacc_conv_params)MULACC_CONV_PARAMS_INIT, MULACC_F32, ROW_MAJOR);
    cr_assert_null(convolution_fault(&c));
    return c;
}

static void refused(const convolution *c, mulacc_status expected, const char *word) {
    mulacc_choice choice;
    assert_refused(convolution_query(&c->p, &choice), expected, word);
    const snapshot before = snapshot_take(&c->p.out);
    assert_refused(convolution_run(&c->p), expected, word);
    cr_assert(snapshot_holds(&before, NULL));
}

/* As a convolution, and as its filter gradient. */
static void both_refused(convolution c, const char *word) {
    refused(&c, MULACC_ERROR_ARGUMENT, word);
    c.p = product_of(c.p.a, c.p.out, c.p.b, REALS);
    c.is_gradient = true;
    refused(&c, MULACC_ERROR_ARGUMENT, word);
}

#define REFUSED_WITH(change, word)                                                                 \
    do {                                                                                           \
        convolution c = valid(MULACC_F32);                                                         \
        change;                                                                                    \
        both_refused(c, word);                                                                     \
    } while (0)

Test(conv_refused, parameters_and_shapes) {
    REFUSED_WITH(c.params.groups = 3, "4 output channels are not divisible by the 3 groups");
    REFUSED_WITH(c.params.groups = 4, "6 channels are not divisible by the 4 groups");
    REFUSED_WITH(c.params.groups = 2, "take 6 in each of 2 groups");
    REFUSED_WITH(c.params.groups = 0, "groups is 0");
    REFUSED_WITH(c.params.stride[1] = 0, "stride[1] is 0");
    REFUSED_WITH(c.params.dilation[0] = INT64_MAX, "dilation[0] is 9223372036854775807");
    REFUSED_WITH(c.params.pad_after[0] = -1, "pad_after[0] is -1");
    REFUSED_WITH(c.params.dilation[1] = 3, "spans 13, but x has the size 9");
    REFUSED_WITH(c.params.algorithm = 99, "99");
    REFUSED_WITH(c.params.transposed = 2, "transposed is 2");
    REFUSED_WITH(c.p.out.size[3] = 4, "[2, 4, 5, 4], but the convolution gives [2, 4, 5, 5]");
    REFUSED_WITH(c.p.a.rank = 3, "[2, 6, 7]");
    REFUSED_WITH(c.p.b.rank = 2, "[4, 6]");
    REFUSED_WITH(c.p.b.size[2] = 0, "empty");
    REFUSED_WITH(c.p.out.data = c.p.b.data = c.p.a.data, "overlaps");
}

Test(conv_refused, an_algorithm_that_does_not_fit) {
    convolution c = valid(MULACC_F32);
    const int algorithms[] = {MULACC_CONV_POINTWISE, MULACC_CONV_DEPTHWISE, MULACC_CONV_WINOGRAD_2,
                              MULACC_CONV_WINOGRAD_4};
    for (int i = 0; i < COUNT(algorithms); i++) {
        c.params.algorithm = algorithms[i];
        refused(&c, MULACC_ERROR_UNSUPPORTED, "[4, 6, 3, 5]");
    }
    c.params.algorithm = MULACC_CONV_FFT;
    c.p.options.flags = MULACC_REPRODUCIBLE;
    refused(&c, MULACC_ERROR_UNSUPPORTED, "reproducible");
    c = valid(MULACC_S8);
    c.params.algorithm = MULACC_CONV_PLANAR;
    refused(&c, MULACC_ERROR_UNSUPPORTED, "floats");
}

Test(conv_refused, types_and_scales) {
    convolution c = valid(MULACC_S8);
    c.p.a.type = MULACC_F16;
    refused(&c, MULACC_ERROR_TYPE, "f16");
    c = valid(MULACC_S8);
    const mulacc_tensor by_input = operand(MULACC_F32, SHAPE(6, 1, 1), ROW_MAJOR, ONES);
    const mulacc_quantization q = {sizeof q, .scale = &by_input};
    c.p.a.quantization = &q;
    refused(&c, MULACC_ERROR_UNSUPPORTED, "x.quantization.scale");
    c.p.b.quantization = &q;
    refused(&c, MULACC_ERROR_UNSUPPORTED, "w.quantization.scale");
    const mulacc_tensor x = operand(MULACC_U8, SHAPE(1, 11009, 3), ROW_MAJOR, ONES);
    c = convolution_of(x, x, c.params, MULACC_S32, ROW_MAJOR);
    refused(&c, MULACC_ERROR_UNSUPPORTED, "33027");
}

Test(conv_refused, misuse_of_a_plan) {
    convolution c = valid(MULACC_F32);
    mulacc_conv_plan *plan;
    assert_refused(mulacc_conv_plan_create(NULL, &c.p.a, &c.p.b, NULL, NULL, NULL),
                   MULACC_ERROR_ARGUMENT, "plan");
    assert_refused(mulacc_conv_plan_run(NULL, NULL, &c.p.a, &c.p.out, NULL, NULL),
                   MULACC_ERROR_ARGUMENT, "plan");
    assert_ok(mulacc_conv_plan_create(NULL, &c.p.a, &c.p.b, NULL, NULL, &plan));
    assert_refused(mulacc_conv_plan_repack(NULL, plan, &c.p.a, NULL), MULACC_ERROR_ARGUMENT,
                   "[4, 6, 3, 5]");
    mulacc_tensor narrow = c.p.b;
    narrow.type = MULACC_F16;
    assert_refused(mulacc_conv_plan_repack(NULL, plan, &narrow, NULL), MULACC_ERROR_TYPE, "f32");
    c.plan = plan;
    cr_assert_null(convolution_fault(&c));
    c.p.options.flags = MULACC_REPRODUCIBLE;
    refused(&c, MULACC_ERROR_ARGUMENT, "flags");
    c.p.options.flags = 0;
    c.p.a.type = MULACC_BF16;
    refused(&c, MULACC_ERROR_TYPE, "bf16");
    mulacc_conv_plan_destroy(plan);
    mulacc_conv_plan_destroy(NULL);
}

Test(conv_refused, an_export_of_transformed_weights_or_into_another_shape) {
    const mulacc_tensor x = operand(MULACC_F32, SHAPE(1, 2, 5, 5), ROW_MAJOR, ONES),
                        w = operand(MULACC_F32, SHAPE(4, 2, 3, 3), ROW_MAJOR, ONES),
                        out = operand(MULACC_F32, SHAPE(4, 2, 3, 3), ROW_MAJOR, UNSET);
    const snapshot before = snapshot_take(&out);
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    mulacc_conv_plan *plan;
    assert_ok(mulacc_conv_plan_create(NULL, &x, &w, &params, NULL, &plan));
    assert_refused(mulacc_conv_plan_export(NULL, plan, &x, NULL, NULL, NULL), MULACC_ERROR_ARGUMENT,
                   "codes");
    assert_refused(mulacc_conv_plan_export(NULL, plan, &out, &x, NULL, NULL), MULACC_ERROR_ARGUMENT,
                   "scale");
    mulacc_conv_plan_destroy(plan);
    for (params.algorithm = MULACC_CONV_WINOGRAD_2; params.algorithm <= MULACC_CONV_FFT;
         params.algorithm++) {
        assert_ok(mulacc_conv_plan_create(NULL, &x, &w, &params, NULL, &plan));
        assert_refused(mulacc_conv_plan_export(NULL, plan, &out, NULL, NULL, NULL),
                       MULACC_ERROR_UNSUPPORTED, "transform");
        mulacc_conv_plan_destroy(plan);
    }
    cr_assert(snapshot_holds(&before, NULL));
}

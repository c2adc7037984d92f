/* Each broken rule about types and quantisation gives a message, and writes nothing. */
#include "support/assertions.h"
#include "support/quantized.h"

#include <math.h>

static product of_types(mulacc_type a, mulacc_type b, mulacc_type out) {
    return product_of(any_operand(a, SHAPE(4, 64), ROW_MAJOR),
                      any_operand(b, SHAPE(64, 6), ROW_MAJOR),
                      any_operand(out, SHAPE(4, 6), ROW_MAJOR), REALS);
}

Test(low_precision_refused, types_that_do_not_go_together) {
    const struct {
        mulacc_type a, b, out;
        const char *word;
    } table[] = {
        {MULACC_S8, MULACC_F32, MULACC_F32, "f32"},    {MULACC_U8, MULACC_S4, MULACC_S32, "s4"},
        {MULACC_S4, MULACC_S4, MULACC_S32, "s4"},      {MULACC_F16, MULACC_F16, MULACC_S32, "s32"},
        {MULACC_F64, MULACC_BF16, MULACC_F64, "bf16"}, {MULACC_S8, MULACC_S8, MULACC_F64, "f64"}};
    for (int i = 0; i < COUNT(table); i++) {
        const product p = of_types(table[i].a, table[i].b, table[i].out);
        product_refused(&p, MULACC_ERROR_TYPE, table[i].word);
    }
}

Test(low_precision_refused, quantization_of_b) {
    product p = of_types(MULACC_F32, MULACC_S4, MULACC_F32);
    mulacc_tensor scale = operand(MULACC_F32, SHAPE(2, 6), ROW_MAJOR, ONES);
    mulacc_quantization q = {sizeof q, 0, &scale, NULL, 32, NULL};
    p.b.quantization = &q;
    product_check(&p);

    const snapshot before = snapshot_take(&p.out);
    const double bad_scales[] = {0, -1, NAN, INFINITY};
    for (int i = 0; i < COUNT(bad_scales); i++) {
        element_of(MULACC_F32)->store(element_at(&scale, 1, 5), bad_scales[i]);
        assert_refused(product_run(&p), MULACC_ERROR_ARGUMENT, "scale");
    }
    fill(&scale, ONES);
    const mulacc_tensor zero = operand_from(MULACC_S8, SHAPE(1), (double[]){8});
    q.zero = &zero;
    assert_refused(product_run(&p), MULACC_ERROR_ARGUMENT, "zero");
    cr_assert(snapshot_holds(&before, NULL));

    q.zero = NULL;
    q.group_size = 48;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "48");
    q.group_size = 128;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "scale");
    q.group_size = 0;
    scale = operand(MULACC_F32, SHAPE(64, 1), ROW_MAJOR, ONES);
    product_refused(&p, MULACC_ERROR_UNSUPPORTED, "k");
    q.scale = NULL;
    q.table = (const float[16]){0};
    product_refused(&p, MULACC_ERROR_TYPE, "table");
    p.b.type = MULACC_U4;
    p.options.flags = MULACC_QUANTIZE_A;
    product_refused(&p, MULACC_ERROR_UNSUPPORTED, "table");
    p.b.stride[0] = 5;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "even");
}

Test(low_precision_refused, an_s32_output_that_would_not_be_exact) {
    product p = of_types(MULACC_U8, MULACC_S8, MULACC_S32);
    p.alpha = 0.5;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "alpha");
    p.alpha = 1;
    p.activation = MULACC_GELU;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "activation");
    p.activation = MULACC_RELU;
    p.bias = operand(MULACC_F32, SHAPE(6), ROW_MAJOR, ONES);
    product_refused(&p, MULACC_ERROR_TYPE, "bias");
}

Test(low_precision_refused, values_that_are_not_finite) {
    const mulacc_tensor in = operand(MULACC_F32, SHAPE(70, 9), ROW_MAJOR, REALS);
    const mulacc_tensor scale = operand(MULACC_F32, SHAPE(9), ROW_MAJOR, ONES);
    mulacc_tensor out = operand(MULACC_S8, SHAPE(70, 9), ROW_MAJOR, UNSET);
    out.quantization = &(mulacc_quantization){sizeof(mulacc_quantization), .scale = &scale};
    const snapshot before = snapshot_take(&out);
    mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
    options.type = MULACC_S4;
    mulacc_packed *packed = NULL;
    for (int i = 0; i < 2; i++) {
        element_of(MULACC_F32)->store(element_at(&in, 69, 8), i ? NAN : -INFINITY);
        assert_refused(mulacc_convert(NULL, &in, &out, NULL), MULACC_ERROR_ARGUMENT, "finite");
        assert_refused(mulacc_choose_scales(NULL, &in, &out, NULL), MULACC_ERROR_ARGUMENT,
                       "finite");
        assert_refused(mulacc_pack(NULL, &in, &options, NULL, &packed), MULACC_ERROR_ARGUMENT,
                       "finite");
    }
    cr_assert(snapshot_holds(&before, NULL) && all_equal(&scale, 1) && !packed);
}

Test(low_precision_refused, unpacking) {
    const mulacc_tensor b = operand(MULACC_F16, SHAPE(5, 7), ROW_MAJOR, REALS);
    const mulacc_tensor out = operand(MULACC_F32, SHAPE(2, 7), ROW_MAJOR, UNSET);
    const mulacc_tensor indices = mulacc_vector((int32_t[]){0, 5}, MULACC_S32, 2);
    const snapshot before = snapshot_take(&out);
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, &b, NULL, NULL, &packed));
    assert_refused(mulacc_unpack(NULL, packed, 0, &indices, &out, NULL), MULACC_ERROR_INDEX, "5");
    assert_refused(mulacc_unpack(NULL, packed, 1, &indices, &out, NULL), MULACC_ERROR_ARGUMENT,
                   "out");
    assert_refused(mulacc_unpack(NULL, packed, 2, NULL, &out, NULL), MULACC_ERROR_ARGUMENT, "axis");
    assert_refused(mulacc_unpack(NULL, NULL, 0, NULL, &out, NULL), MULACC_ERROR_ARGUMENT, "packed");
    cr_assert(snapshot_holds(&before, NULL));
    mulacc_packed_destroy(packed);
}

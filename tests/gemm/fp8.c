/* FP8 through the C interface: conversions, a scaled product, and what is refused. */
#include "mulacc/mulacc.h"
#include "support/assertions.h"

#include <math.h>

Test(fp8, casts_overflow_and_scales_saturate) {
    const float x[] = {1, -0.0F, 0x1p-9F, 464, -465, 61440, NAN}, one = 1;
    const mulacc_tensor in = mulacc_vector(x, MULACC_F32, COUNT(x)),
                        scale = mulacc_vector(&one, MULACC_F32, 1);
    const mulacc_quantization q = {sizeof q, .scale = &scale};
    const struct {
        const mulacc_quantization *quantization;
        mulacc_type type;
        uint8_t codes[COUNT(x)];
    } table[] = {{NULL, MULACC_E4M3, {0x38, 0x80, 0x01, 0x7e, 0xff, 0x7f, 0x7f}},
                 {&q, MULACC_E4M3, {0x38, 0x80, 0x01, 0x7e, 0xfe, 0x7e, 0x7f}},
                 {NULL, MULACC_E5M2, {0x3c, 0x80, 0x18, 0x5f, 0xdf, 0x7c, 0x7f}},
                 {&q, MULACC_E5M2, {0x3c, 0x80, 0x18, 0x5f, 0xdf, 0x7b, 0x7f}}};
    for (int i = 0; i < COUNT(table); i++) {
        uint8_t codes[COUNT(x)];
        mulacc_tensor out = mulacc_vector(codes, table[i].type, COUNT(x));
        out.quantization = table[i].quantization;
        assert_ok(mulacc_convert(NULL, &in, &out, NULL));
        cr_assert_arr_eq(codes, table[i].codes, sizeof codes, "row %d", i);
    }
}

Test(fp8, both_factors_may_have_groups) {
    enum { K = 70 };
    const uint8_t one_e4m3 = 0x38, two_e5m2 = 0x40;
    const float of_a[] = {1, 10, 100}, of_b[] = {1, 0.5F};
    const mulacc_tensor a_scale = mulacc_matrix(of_a, MULACC_F32, 1, 3),
                        b_scale = mulacc_matrix(of_b, MULACC_F32, 2, 1);
    mulacc_tensor a = mulacc_strided_matrix(&one_e4m3, MULACC_E4M3, 1, K, 0, 0),
                  b = mulacc_strided_matrix(&two_e5m2, MULACC_E5M2, K, 1, 0, 0);
    a.quantization =
        &(mulacc_quantization){sizeof(mulacc_quantization), 1, &a_scale, NULL, 32, NULL};
    b.quantization =
        &(mulacc_quantization){sizeof(mulacc_quantization), 0, &b_scale, NULL, 64, NULL};
    float sum = NAN;
    const mulacc_tensor out = mulacc_matrix(&sum, MULACC_F32, 1, 1);
    assert_ok(mulacc_gemm(NULL, &a, &b, &out, NULL, NULL));
    cr_assert_eq(sum, 2 * (32 + 32 * 10 + 6 * 100 * 0.5F));
}

Test(fp8, is_refused_where_it_is_not_offered) {
    float memory[3][4] = {{0}};
    const mulacc_tensor fp8 = mulacc_matrix(memory[0], MULACC_E4M3, 2, 2),
                        bytes = mulacc_matrix(memory[1], MULACC_S8, 2, 2),
                        floats = mulacc_matrix(memory[1], MULACC_F32, 2, 2),
                        out = mulacc_matrix(memory[2], MULACC_F32, 2, 2);
    mulacc_tensor with_zero = fp8;
    with_zero.quantization = &(mulacc_quantization){sizeof(mulacc_quantization), .zero = &bytes};
    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.bias = &fp8;
    mulacc_packed *packed = NULL;
    assert_refused(mulacc_convert(NULL, &with_zero, &out, NULL), MULACC_ERROR_TYPE, "zero");
    assert_refused(mulacc_gemm(NULL, &fp8, &bytes, &out, NULL, NULL), MULACC_ERROR_TYPE, "FP8");
    assert_refused(mulacc_gemm(NULL, &bytes, &fp8, &out, NULL, NULL), MULACC_ERROR_TYPE, "FP8");
    assert_refused(mulacc_gemm(NULL, &floats, &floats, &fp8, NULL, NULL), MULACC_ERROR_TYPE, "FP8");
    assert_refused(mulacc_gemm(NULL, &floats, &floats, &out, &epilogue, NULL), MULACC_ERROR_TYPE,
                   "FP8");
    assert_refused(mulacc_pack(NULL, &fp8, NULL, NULL, &packed), MULACC_ERROR_TYPE, "FP8");
    const mulacc_pack_params params = {sizeof params, .type = MULACC_E5M2};
    assert_refused(mulacc_pack(NULL, &floats, &params, NULL, &packed), MULACC_ERROR_TYPE, "FP8");
    assert_ok(mulacc_pack(NULL, &floats, NULL, NULL, &packed));
    assert_refused(mulacc_gemm(NULL, &fp8, mulacc_packed_tensor(packed), &out, NULL, NULL),
                   MULACC_ERROR_TYPE, "packed");
    mulacc_packed_destroy(packed);
}

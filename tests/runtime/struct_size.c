/* Structs from a newer header, and structs that were never initialised. */
#include "support/assertions.h"

#include <string.h>

enum { TAIL = 24 };

static product small(void) { return dense_product(MULACC_F32, (sizes){2, 3, 4}, 0, ONES); }

static mulacc_status with_context_options(void *options) {
    mulacc_context *context = NULL;
    mulacc_status status = mulacc_context_create(options, &context);
    mulacc_context_destroy(context);
    return status;
}

static mulacc_status with_pack_params(void *options) {
    product p = small();
    mulacc_packed *packed = NULL;
    mulacc_status status = mulacc_pack(NULL, &p.b, options, NULL, &packed);
    mulacc_packed_destroy(packed);
    return status;
}

static mulacc_status multiply(const mulacc_epilogue *epilogue, const mulacc_options *options) {
    product p = small();
    mulacc_status status = mulacc_gemm(NULL, &p.a, &p.b, &p.out, epilogue, options);
    cr_assert(all_equal(&p.out, 4) == (status == MULACC_OK));
    return status;
}

static mulacc_status with_quantization(void *quantization) {
    mulacc_tensor in = operand(MULACC_S8, SHAPE(3), ROW_MAJOR, ONES);
    const mulacc_tensor out = operand(MULACC_F32, SHAPE(3), ROW_MAJOR, UNSET);
    in.quantization = quantization;
    return mulacc_convert(NULL, &in, &out, NULL);
}

static mulacc_status with_conv_params(void *params) {
    const mulacc_tensor x = operand(MULACC_F32, SHAPE(1, 1, 3), ROW_MAJOR, ONES);
    return mulacc_conv_output_size(&x, &x, params, (int64_t[3]){0});
}

static mulacc_status with_fir_params(void *params) {
    const mulacc_tensor taps = operand(MULACC_F32, SHAPE(3), ROW_MAJOR, ONES);
    mulacc_fir *fir = NULL;
    const mulacc_status status = mulacc_fir_create(NULL, &taps, params, NULL, &fir);
    mulacc_fir_destroy(fir);
    return status;
}

static mulacc_status with_cross_entropy_params(void *params) {
    const mulacc_tensor x = operand(MULACC_F32, SHAPE(1, 3), ROW_MAJOR, ONES),
                        labels = operand(MULACC_S32, SHAPE(1), ROW_MAJOR, ONES),
                        loss = operand(MULACC_F32, SHAPE(1), ROW_MAJOR, UNSET);
    return mulacc_cross_entropy(NULL, &x, &labels, &loss, NULL, params, NULL);
}

static mulacc_status with_epilogue(void *epilogue) { return multiply(epilogue, NULL); }
static mulacc_status with_options(void *options) { return multiply(NULL, options); }
static mulacc_status with_info(void *info) { return mulacc_get_info(NULL, info); }

static mulacc_status with_choice(void *choice) {
    product p = small();
    return mulacc_gemm_query(NULL, &p.a, &p.b, &p.out, NULL, NULL, choice);
}

/* `initial` as a struct of `bytes` bytes, in memory of just that size for the sanitizer to watch.
 */
static unsigned char *resized(const void *initial, uint32_t bytes) {
    uint32_t known = *(const uint32_t *)initial;
    unsigned char *copy = operand_memory(bytes < sizeof bytes ? sizeof bytes : bytes);
    memcpy(copy, initial, bytes < known ? bytes : known);
    return memcpy(copy, &bytes, sizeof bytes);
}

static void check_rules(mulacc_status (*call)(void *), const void *initial) {
    uint32_t known = *(const uint32_t *)initial;
    unsigned char *longer = resized(initial, known + TAIL);
    assert_ok(call(longer));
    cr_assert(*(uint32_t *)longer == known + TAIL);
    cr_assert(memcmp(longer + known, (char[TAIL]){0}, TAIL) == 0);

    for (int i = 0; i < TAIL; i++) {
        longer = resized(initial, known + TAIL);
        longer[known + i] = 1;
        assert_refused(call(longer), MULACC_ERROR_UNSUPPORTED, "struct_size");
    }
    assert_refused(call(resized(initial, 0)), MULACC_ERROR_ARGUMENT, "struct_size");
    assert_refused(call(resized(initial, 4)), MULACC_ERROR_ARGUMENT, "struct_size");
    if (*(const uint32_t *)initial > 8)
        assert_refused(call(resized(initial, 8)), MULACC_ERROR_ARGUMENT, "struct_size");
}

Test(struct_size, context_options) {
    check_rules(with_context_options, &(mulacc_context_options)MULACC_CONTEXT_OPTIONS_INIT);
}

Test(struct_size, context_options_from_before_they_had_a_pool) {
    const mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    const uint32_t first_size = offsetof(mulacc_context_options, run_team);
    assert_ok(with_context_options(resized(&options, first_size)));
    assert_refused(with_context_options(resized(&options, first_size + sizeof(void *))),
                   MULACC_ERROR_ARGUMENT, "struct_size");
}

Test(struct_size, pack_params) {
    check_rules(with_pack_params, &(mulacc_pack_params)MULACC_PACK_PARAMS_INIT);
}

Test(struct_size, pack_params_from_before_they_had_a_format) {
    const mulacc_pack_params params = MULACC_PACK_PARAMS_INIT;
    assert_ok(with_pack_params(resized(&params, offsetof(mulacc_pack_params, format))));
}

Test(struct_size, quantization) {
    check_rules(with_quantization, &(mulacc_quantization)MULACC_QUANTIZATION_INIT);
}

Test(struct_size, conv_params) {
    check_rules(with_conv_params, &(mulacc_conv_params)MULACC_CONV_PARAMS_INIT);
}

Test(struct_size, fir_params) {
    check_rules(with_fir_params, &(mulacc_fir_params)MULACC_FIR_PARAMS_INIT);
}

Test(struct_size, cross_entropy_params) {
    check_rules(with_cross_entropy_params,
                &(mulacc_cross_entropy_params)MULACC_CROSS_ENTROPY_PARAMS_INIT);
}

Test(struct_size, epilogue) { check_rules(with_epilogue, &(mulacc_epilogue)MULACC_EPILOGUE_INIT); }

Test(struct_size, epilogue_from_before_it_could_be_gated) {
    const mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    void *first = resized(&epilogue, offsetof(mulacc_epilogue, gated));
    assert_ok(multiply(first, NULL));
    assert_ok(multiply(first, &(mulacc_options)MULACC_OPTIONS_INIT)); /* This takes no shortcut. */
}

Test(struct_size, options) { check_rules(with_options, &(mulacc_options)MULACC_OPTIONS_INIT); }
Test(struct_size, info) { check_rules(with_info, &(mulacc_info)MULACC_INFO_INIT); }
Test(struct_size, choice) { check_rules(with_choice, &(mulacc_choice)MULACC_CHOICE_INIT); }

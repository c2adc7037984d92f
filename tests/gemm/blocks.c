/* mulacc_pack_blocks as C calls it. The values of each format are tested from Python. */
#include "support/assertions.h"
#include "support/quantized.h"

/* A block of Q4_0 with the scale -0.5, whose codes count up from 0 and then down from 15. */
static const uint8_t *one_block(void) {
    uint8_t *block = guarded_memory(18, true);
    element_of(MULACC_F16)->store(block, -0.5);
    for (int i = 0; i < 16; i++)
        block[2 + i] = i | (15 - i) << 4;
    return block;
}

Test(blocks, a_block_gives_its_values) {
    mulacc_packed *packed;
    assert_ok(mulacc_pack_blocks(NULL, one_block(), 18, "q4_0", 1, 32, NULL, &packed));
    const mulacc_tensor out = operand(MULACC_F32, SHAPE(32, 1), GUARD_AFTER, UNSET);
    assert_ok(mulacc_unpack(NULL, packed, 0, NULL, &out, NULL));
    const double *values = values_of(&out);
    for (int i = 0; i < 32; i++)
        cr_assert_eq(values[i], -0.5 * ((i < 16 ? i : 31 - i) - 8));
    mulacc_packed_destroy(packed);
}

Test(blocks, null_arguments_are_refused) {
    mulacc_packed *packed = NULL;
    assert_refused(mulacc_pack_blocks(NULL, NULL, 18, "q4_0", 1, 32, NULL, &packed),
                   MULACC_ERROR_ARGUMENT, "data");
    assert_refused(mulacc_pack_blocks(NULL, one_block(), 18, NULL, 1, 32, NULL, &packed),
                   MULACC_ERROR_ARGUMENT, "format");
    assert_refused(mulacc_pack_blocks(NULL, one_block(), 18, "q4_0", 1, 32, NULL, NULL),
                   MULACC_ERROR_ARGUMENT, "packed");
    cr_assert_null(packed);
}

Test(blocks, a_refused_product_names_the_format) {
    mulacc_packed *packed;
    assert_ok(mulacc_pack_blocks(NULL, one_block(), 18, "q4_0", 1, 32, NULL, &packed));
    for (int i = 0; i < 2; i++) {
        const mulacc_tensor a = operand(i ? MULACC_F64 : MULACC_S8, SHAPE(2, 32), ROW_MAJOR, ONES);
        const mulacc_tensor out =
            operand(i ? MULACC_F64 : MULACC_S32, SHAPE(2, 1), ROW_MAJOR, UNSET);
        assert_refused(mulacc_gemm(NULL, &a, mulacc_packed_tensor(packed), &out, NULL, NULL),
                       MULACC_ERROR_TYPE, "q4_0");
    }
    mulacc_packed_destroy(packed);
}

Test(blocks, packing_floats_gives_the_weights_of_their_encoded_bytes) {
    const mulacc_tensor b = operand(MULACC_BF16, SHAPE(512, 19), TRANSPOSED | GUARD_AFTER, REALS);
    uint64_t bytes;
    assert_ok(mulacc_blocks_size("q4_k", 19, 512, &bytes));
    cr_assert_eq(bytes, 19 * 2 * 144);
    uint8_t *data = guarded_memory(bytes, true);
    assert_ok(mulacc_encode_blocks(NULL, &b, "q4_k", data, bytes, NULL));
    mulacc_pack_params params = MULACC_PACK_PARAMS_INIT;
    params.format = "q4_k";
    mulacc_packed *packed[2];
    assert_ok(mulacc_pack(NULL, &b, &params, NULL, &packed[0]));
    assert_ok(mulacc_pack_blocks(NULL, data, bytes, "q4_k", 19, 512, NULL, &packed[1]));
    mulacc_tensor out[2];
    for (int i = 0; i < 2; i++) {
        out[i] = operand(MULACC_F32, SHAPE(19, 512), ROW_MAJOR, UNSET);
        assert_ok(mulacc_unpack(NULL, packed[i], 1, NULL, &out[i], NULL));
        mulacc_packed_destroy(packed[i]);
    }
    cr_assert(same_bits(&out[0], &out[1]));
}

Test(blocks, a_refused_encoding_writes_nothing) {
    const mulacc_status argument = MULACC_ERROR_ARGUMENT;
    const mulacc_tensor b = operand(MULACC_F32, SHAPE(64, 40), ROW_MAJOR, REALS),
                        codes = operand(MULACC_S8, SHAPE(64, 40), ROW_MAJOR, ONES),
                        out = operand(MULACC_U8, SHAPE(40 * 36), ROW_MAJOR, UNSET);
    const uint64_t bytes = out.size[0];
    assert_refused(mulacc_encode_blocks(NULL, &b, "q4_0", out.data, bytes - 1, NULL), argument,
                   "bytes");
    assert_refused(mulacc_encode_blocks(NULL, &b, "q4_0", NULL, bytes, NULL), argument, "data");
    assert_refused(mulacc_encode_blocks(NULL, &b, "q4_0", b.data, bytes, NULL), argument, "data");
    assert_refused(mulacc_encode_blocks(NULL, &b, "q4_k", out.data, bytes, NULL), argument, "256");
    assert_refused(mulacc_encode_blocks(NULL, &codes, "q4_0", out.data, bytes, NULL),
                   MULACC_ERROR_TYPE, "s8");
    *(float *)element_at(&b, 63, 39) = 1e6F;
    assert_refused(mulacc_encode_blocks(NULL, &b, "q4_0", out.data, bytes, NULL), argument,
                   "overflow");
    cr_assert(all_equal(&out, 255));
}

Test(blocks, fp8_scales_must_suit_the_format) {
    const mulacc_tensor codes = operand(MULACC_U8, SHAPE(3, 128), ROW_MAJOR, ONES),
                        scale = operand(MULACC_F32, SHAPE(3, 4), ROW_MAJOR, ONES);
    mulacc_packed *packed = NULL;
    assert_refused(mulacc_pack_fp8(NULL, &codes, &scale, "e4m3", NULL, &packed),
                   MULACC_ERROR_ARGUMENT, "32");
    assert_refused(mulacc_pack_fp8(NULL, &codes, &scale, "q8_0", NULL, &packed),
                   MULACC_ERROR_ARGUMENT, "FP8");
    assert_refused(mulacc_pack_fp8(NULL, &codes, &scale, "mxfp8_e4m3", NULL, &packed),
                   MULACC_ERROR_TYPE, "u8");
    assert_refused(mulacc_pack_fp8(NULL, &scale, &scale, "e4m3", NULL, &packed), MULACC_ERROR_TYPE,
                   "f32");
    cr_assert_null(packed);
}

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

/* Exports of packed weights as C calls them. The block formats' bytes are tested from Python. */
#include "support/assertions.h"
#include "support/quantized.h"

#include <string.h>

static bool same_part(const mulacc_tensor *x, const mulacc_tensor *y, tensor_part part) {
    const shape extent = shape_of(x);
    return memcmp(spread(x, part, extent), spread(y, part, extent),
                  shape_count(extent) * sizeof(double)) == 0;
}

Test(export, gives_what_was_packed_in_any_layout) {
    const mulacc_type types[] = {MULACC_F64, MULACC_F32, MULACC_BF16, MULACC_F16,
                                 MULACC_S8,  MULACC_U8,  MULACC_S4,   MULACC_U4};
    const mulacc_context *contexts[] = {NULL, context_with(1, "avx2"), context_with(1, "scalar")};
    for (int i = 0; i < 400; i++) {
        const mulacc_type type = types[i % COUNT(types)];
        const sizes size = random_sizes(150);
        const shape extent = SHAPE(size.k, size.n);
        const int64_t group_size = element_of(type)->roundoff ? 0 : ONE_OF(0, 32, 64, 128);
        mulacc_tensor b = any_operand(type, extent, random_input_layout());
        mulacc_quantization q = MULACC_QUANTIZATION_INIT;
        if (!element_of(type)->roundoff)
            q = *add_random_quantization(&b, 0.1, 1, group_size);
        mulacc_packed *packed;
        assert_ok(mulacc_pack(contexts[i % COUNT(contexts)], &b, NULL, NULL, &packed));

        mulacc_packed_info info = MULACC_PACKED_INFO_INIT;
        assert_ok(mulacc_get_packed_info(packed, &info));
        cr_assert(info.type == type && info.group_size == group_size && !info.format);
        cr_assert(info.has_scales == !!q.scale && info.has_zeros == !!q.zero);
        cr_assert(!info.table == !q.table);
        for (int entry = 0; q.table && entry < 16; entry++)
            cr_assert(info.table[entry] == q.table[entry]);

        const shape grid = SHAPE(group_size ? div_up(size.k, group_size) : !!size.k, size.n);
        mulacc_tensor codes = any_operand(type, extent, random_output_layout() | GUARD_AFTER);
        const mulacc_tensor scale = operand(MULACC_F32, grid, random_output_layout(), UNSET),
                            zero = operand(MULACC_S32, grid, random_output_layout(), UNSET);
        q.scale = q.scale ? &scale : NULL;
        q.zero = q.zero ? &zero : NULL;
        codes.quantization = b.quantization ? &q : NULL;
        const snapshot scales = snapshot_take(&scale), zeros = snapshot_take(&zero);
        assert_ok(mulacc_packed_export(NULL, packed, &codes, q.scale, q.zero, NULL));
        for (tensor_part part = ITS_CODES; part <= ITS_ZEROS; part++)
            cr_assert(same_part(&codes, &b, part), "case %d, part %d", i, part);
        cr_assert(snapshot_holds(&scales, q.scale) && snapshot_holds(&zeros, q.zero));
        mulacc_packed_destroy(packed);
        operands_release();
    }
}

Test(export, keeps_the_spare_half_of_a_byte) {
    const uint8_t given[] = {0x21, 0x03};
    const mulacc_tensor b = mulacc_strided_matrix(given, MULACC_U4, 3, 1, 1, 4);
    uint8_t written[] = {0xee, 0xee};
    const mulacc_tensor codes = mulacc_strided_matrix(written, MULACC_U4, 3, 1, 1, 4);
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, &b, NULL, NULL, &packed));
    assert_ok(mulacc_packed_export(NULL, packed, &codes, NULL, NULL, NULL));
    cr_assert(written[0] == 0x21 && written[1] == 0xe3);
    mulacc_packed_destroy(packed);
}

Test(export, refuses_outputs_that_are_not_what_is_held) {
    const mulacc_tensor b = operand(MULACC_F32, SHAPE(40, 3), ROW_MAJOR, REALS);
    const mulacc_pack_params params = {sizeof params, MULACC_S8, .group_size = 32};
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, &b, &params, NULL, &packed));
    const mulacc_tensor codes = operand(MULACC_S8, SHAPE(40, 3), ROW_MAJOR, UNSET),
                        scale = operand(MULACC_F32, SHAPE(2, 3), ROW_MAJOR, UNSET),
                        zero = operand(MULACC_S32, SHAPE(2, 3), ROW_MAJOR, UNSET),
                        one_group = block(scale, 0, 0, 1, 3), repeated = with_strides(codes, 0),
                        over_codes = mulacc_matrix(codes.data, MULACC_F32, 2, 3);
    const struct {
        const mulacc_tensor *codes, *scale, *zero;
        mulacc_status status;
        const char *word;
    } table[] = {{NULL, &scale, NULL, MULACC_ERROR_ARGUMENT, "codes"},
                 {&b, &scale, NULL, MULACC_ERROR_TYPE, "s8"},
                 {&repeated, &scale, NULL, MULACC_ERROR_ARGUMENT, "itself"},
                 {&codes, NULL, NULL, MULACC_ERROR_ARGUMENT, "scales"},
                 {&codes, &zero, NULL, MULACC_ERROR_TYPE, "f32"},
                 {&codes, &one_group, NULL, MULACC_ERROR_ARGUMENT, "shape"},
                 {&codes, &over_codes, NULL, MULACC_ERROR_ARGUMENT, "codes"},
                 {&codes, &scale, &zero, MULACC_ERROR_ARGUMENT, "zero"}};
    const snapshot before[] = {snapshot_take(&codes), snapshot_take(&scale)};
    for (int i = 0; i < COUNT(table); i++)
        assert_refused(
            mulacc_packed_export(NULL, packed, table[i].codes, table[i].scale, table[i].zero, NULL),
            table[i].status, table[i].word);
    assert_refused(mulacc_packed_export(NULL, NULL, &codes, &scale, NULL, NULL),
                   MULACC_ERROR_ARGUMENT, "packed");
    assert_refused(mulacc_packed_export_blocks(NULL, packed, codes.data, 120, NULL),
                   MULACC_ERROR_TYPE, "mulacc_packed_export");
    assert_refused(mulacc_get_packed_info(packed, NULL), MULACC_ERROR_ARGUMENT, "info");
    cr_assert(snapshot_holds(&before[0], NULL) && snapshot_holds(&before[1], NULL));
    mulacc_packed_destroy(packed);
}

Test(export, of_blocks_needs_exactly_their_bytes) {
    enum { BYTES = 3 * 2 * 18 };
    const mulacc_tensor file = operand(MULACC_U8, SHAPE(BYTES), ROW_MAJOR, REALS);
    mulacc_packed *packed;
    assert_ok(mulacc_pack_blocks(NULL, file.data, BYTES, "q4_0", 3, 64, NULL, &packed));
    mulacc_packed_info info = MULACC_PACKED_INFO_INIT;
    assert_ok(mulacc_get_packed_info(packed, &info));
    cr_assert(info.type == 0 && strcmp(info.format, "q4_0") == 0 && info.block_bytes == BYTES);
    void *data = guarded_memory(BYTES, true);
    assert_refused(mulacc_packed_export_blocks(NULL, packed, data, BYTES + 1, NULL),
                   MULACC_ERROR_ARGUMENT, "108");
    assert_refused(mulacc_packed_export_blocks(NULL, packed, NULL, BYTES, NULL),
                   MULACC_ERROR_ARGUMENT, "data");
    assert_refused(mulacc_packed_export(NULL, packed, &file, NULL, NULL, NULL), MULACC_ERROR_TYPE,
                   "q4_0");
    assert_ok(mulacc_packed_export_blocks(NULL, packed, data, BYTES, NULL));
    cr_assert(memcmp(data, file.data, BYTES) == 0);
    mulacc_packed_destroy(packed);
}

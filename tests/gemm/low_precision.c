/* Faults that low precision has had in other libraries, each with its right answer. */
#include "support/assertions.h"
#include "support/quantized.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

static mulacc_tensor filled(mulacc_type type, int64_t rows, int64_t columns, double value) {
    const mulacc_tensor matrix = operand(type, SHAPE(rows, columns), ROW_MAJOR, UNSET);
    for (int64_t i = 0; i < rows * columns; i++)
        element_of(type)->store(element_at(&matrix, i / columns, i % columns), value);
    return matrix;
}

/* With and without the dot-product instructions, and with and without packing. */
static void assert_all_outputs(mulacc_tensor a, mulacc_tensor b, mulacc_type type, double value) {
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.disable = "avx_vnni avx512_vnni avx512_bf16 dotprod neon_bf16";
    mulacc_context *plain;
    assert_ok(mulacc_context_create(&options, &plain));
    mulacc_packed *packed;
    assert_ok(mulacc_pack(plain, &b, NULL, NULL, &packed));
    product p = product_of(a, b, operand(type, SHAPE(a.size[0], b.size[1]), 0, UNSET), INTEGERS);
    for (int i = 0; i < 4; i++) {
        p.context = i & 1 ? plain : NULL;
        p.packed = i & 2 ? packed : NULL;
        const mulacc_tensor out = product_result(p);
        cr_assert(all_equal(&out, value), "%g, not %g\n%s", values_of(&out)[0], value,
                  product_text(&p));
    }
    mulacc_packed_destroy(packed);
    mulacc_context_destroy(plain);
}

Test(low_precision, integers_never_saturate) {
    for (int64_t m = 1; m <= 64; m *= 64)
        for (int64_t n = 1; n <= 64; n *= 64) {
            assert_all_outputs(filled(MULACC_U8, m, 2, 250), filled(MULACC_S8, 2, n, 120),
                               MULACC_S32, 60000);
            assert_all_outputs(filled(MULACC_U8, m, 64, 255), filled(MULACC_S8, 64, n, -128),
                               MULACC_S32, -2088960);
        }
}

Test(low_precision, the_longest_integer_sums_are_exact_and_longer_ones_refused) {
    const struct {
        mulacc_type a, b;
        int64_t k;
    } table[] = {{MULACC_S8, MULACC_S8, 131071},
                 {MULACC_U8, MULACC_S8, 65793},
                 {MULACC_S8, MULACC_U8, 65793},
                 {MULACC_U8, MULACC_U8, 33025}};
    for (int i = 0; i < COUNT(table); i++) {
        const double a = table[i].a == MULACC_U8 ? 255 : -128;
        const double b = table[i].b == MULACC_U8 ? 255 : -128;
        const int64_t k = table[i].k;
        const product p =
            product_of(filled(table[i].a, 2, k + 1, a), filled(table[i].b, k + 1, 3, b),
                       filled(MULACC_S32, 2, 3, 0), INTEGERS);
        product_refused(&p, MULACC_ERROR_UNSUPPORTED, "overflow");
        assert_all_outputs(block(p.a, 0, 0, 2, k), block(p.b, 0, 0, k, 3), MULACC_S32, a * b * k);
    }
}

Test(low_precision, partial_sums_are_not_rounded) {
    for (int64_t m = 1; m <= 64; m *= 64) {
        const mulacc_tensor a = filled(MULACC_BF16, m, 4097, 0x1p-8);
        for (int64_t i = 0; i < m; i++)
            element_of(MULACC_BF16)->store(element_at(&a, i, 0), 1024);
        assert_all_outputs(a, filled(MULACC_BF16, 4097, m, 1), MULACC_BF16, 1040);
    }
}

static uint16_t narrowed(uint32_t bits, mulacc_type type) {
    uint32_t in[37];
    uint16_t out[COUNT(in)];
    for (int i = 0; i < COUNT(in); i++)
        in[i] = bits;
    const mulacc_tensor from = mulacc_vector(in, MULACC_F32, COUNT(in));
    const mulacc_tensor to = mulacc_vector(out, type, COUNT(in));
    assert_ok(mulacc_convert(NULL, &from, &to, NULL));
    cr_assert(out[0] == out[COUNT(in) - 1]);
    return out[0];
}

Test(low_precision, conversions_round_to_even_and_keep_special_values) {
    cr_assert(narrowed(0x33000000, MULACC_F16) == 0x0000);
    cr_assert(narrowed(0x33000001, MULACC_F16) == 0x0001);
    cr_assert(narrowed(0x477FEFFF, MULACC_F16) == 0x7BFF);
    cr_assert(narrowed(0x477FF000, MULACC_F16) == 0x7C00);
    cr_assert(narrowed(0x3F808000, MULACC_BF16) == 0x3F80);
    cr_assert(narrowed(0x3F818000, MULACC_BF16) == 0x3F82);
    cr_assert((narrowed(0x7F800001, MULACC_BF16) & 0x7FFF) > 0x7F80);
    cr_assert(narrowed(0x00400000, MULACC_BF16) == 0x0040);
}

Test(low_precision, a_group_of_zeros_gives_zeros) {
    const mulacc_type types[] = {MULACC_S8, MULACC_U8, MULACC_S4, MULACC_U4};
    for (int i = 0; i < 4 * COUNT(types); i++) {
        mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
        options.type = types[i / 4];
        options.group_size = 32;
        const int64_t m = i & 1 ? 40 : 1;
        product p =
            product_of(filled(MULACC_F32, m, 70, i & 2 ? 0 : 1), filled(MULACC_F32, 70, 9, 0),
                       operand(MULACC_F32, SHAPE(m, 9), ROW_MAJOR, UNSET), INTEGERS);
        mulacc_packed *packed;
        assert_ok(mulacc_pack(NULL, &p.b, &options, NULL, &packed));
        p.packed = packed;
        p.options.flags = i & 2 ? MULACC_QUANTIZE_A : 0;
        assert_ok(product_run(&p));
        cr_assert(all_equal(&p.out, 0), "%s", product_text(&p));
        mulacc_packed_destroy(packed);
    }
}

Test(low_precision, unused_lanes_raise_no_flag_and_stale_scratch_does_not_leak) {
    const mulacc_type types[] = {MULACC_BF16, MULACC_F16, MULACC_S8, MULACC_U8};
    for (int i = 0; i < 4 * COUNT(types); i++) {
        const mulacc_type b = types[i / 4], a = i & 1 ? b : MULACC_F32;
        const int64_t m = i & 2 ? 53 : 3;
        product p = dense_product(MULACC_F32, (sizes){200, 200, 200}, 3, UNSET);
        assert_ok(product_run(&p));
        p = product_of(filled(a, m, 33, 1), filled(b, 33, 33, 1), filled(MULACC_F32, m, 33, 0),
                       ONES);
        feclearexcept(FE_ALL_EXCEPT);
        assert_ok(product_run(&p));
        cr_assert(!fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), "%s", product_text(&p));
        cr_assert(all_equal(&p.out, 33), "%s", product_text(&p));
    }
}

Test(low_precision, a_reproducible_row_is_the_same_within_any_m) {
    for (int i = 0; i < 4 * MIXTURES; i++) {
        product all =
            mixed_product(i % MIXTURES, (sizes){70, 90, 700}, 0, (layout[3]){0, i & 1, 0});
        all.options.flags |= MULACC_REPRODUCIBLE;
        all.c = all.addend = all.bias = (mulacc_tensor){0};
        all.beta = 0;
        all.a.quantization = all.out.quantization = NULL;
        assert_ok(product_run(&all));
        for (int64_t m = 1; m < 70; m = 3 * m + 1) {
            product some = all;
            some.a = block(all.a, 0, 0, m, 700);
            some.out = block(all.out, 0, 0, m, 90);
            const mulacc_tensor actual = product_result(some);
            cr_assert(same_bits(&actual, &some.out), "%s", product_text(&some));
        }
        operands_release();
    }
}

Test(low_precision, packed_weights_take_at_most_a_tenth_more_than_their_bits_and_scales) {
    const struct {
        mulacc_type type;
        int group_size;
        double bits;
    } table[] = {{MULACC_BF16, 0, 16}, {MULACC_F16, 0, 16},    {MULACC_S8, 0, 8},
                 {MULACC_S4, 0, 4},    {MULACC_S4, 32, 4 + 1}, {MULACC_U4, 128, 4 + 36 / 128.0}};
    const mulacc_tensor b = operand(MULACC_F32, SHAPE(1025, 1025), ROW_MAJOR, REALS);
    for (int i = 0; i < COUNT(table); i++) {
        mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
        options.type = table[i].type;
        options.group_size = table[i].group_size;
        mulacc_packed *packed;
        assert_ok(mulacc_pack(NULL, &b, &options, NULL, &packed));
        cr_expect(mulacc_packed_bytes(packed) <= 1.1 * 1025 * 1025 * table[i].bits / 8, "row %d",
                  i);
        mulacc_packed_destroy(packed);
    }
}

Test(low_precision, conversion_and_unpacking_give_the_decoded_values) {
    const mulacc_type types[] = {MULACC_BF16, MULACC_F16, MULACC_S8,
                                 MULACC_U8,   MULACC_S4,  MULACC_U4};
    for (int i = 0; i < 300; i++) {
        const sizes size = random_sizes(150);
        const shape extent = SHAPE(size.k, size.n);
        mulacc_tensor b = any_operand(types[i % 6], extent, random_input_layout() | GUARD_AFTER);
        if (i % 6 >= 2)
            add_random_quantization(&b, 0.1, 1, i / 6 % 4 ? 16 << i / 6 % 4 : 0);
        const mulacc_tensor expected = operand_from(MULACC_F32, extent, decode(&b, extent));
        mulacc_tensor out = operand(MULACC_F32, extent, random_output_layout(), UNSET);
        const snapshot before = snapshot_take(&out);
        assert_ok(mulacc_convert(NULL, &b, &out, NULL));
        cr_assert(same_values(&out, &expected), "case %d", i);

        mulacc_packed *packed;
        assert_ok(mulacc_pack(NULL, &b, NULL, NULL, &packed));
        for (int axis = 0; axis < 2; axis++) {
            fill(&out, UNSET);
            const mulacc_tensor to = axis ? transposed(out) : out;
            assert_ok(mulacc_unpack(NULL, packed, axis, NULL, &to, NULL));
            cr_assert(same_values(&out, &expected), "case %d, axis %d", i, axis);
        }
        cr_assert(snapshot_holds(&before, &out));
        mulacc_packed_destroy(packed);
        operands_release();
    }
}

/* With MULACC_REPRODUCIBLE, an output's bits depend only on the values that it is made from. */
#include "support/assertions.h"

static product reproducible(mulacc_type type, sizes size) {
    product p = dense_product(type, size, 0, REALS);
    p.options.flags = MULACC_REPRODUCIBLE;
    return p;
}

static void assert_gives(product p, mulacc_tensor expected) {
    mulacc_tensor actual = product_result(p);
    cr_assert(same_bits(&actual, &expected), "%s", product_text(&p));
}

Test(reproducible, one_row_within_any_m) {
    const int64_t rows[] = {2, 7, 64, 257}, n = 1000, k = 1000;
    for (int t = 0; t < FLOAT_TYPES; t++) {
        product all = reproducible(float_types[t], (sizes){257, n, k}), one = all;
        one.a = block(all.a, 256, 0, 1, k);
        one.out = operand(one.a.type, SHAPE(1, n), ROW_MAJOR, UNSET);
        product_check(&one);
        for (int i = 0; i < COUNT(rows); i++) {
            product some = all;
            some.a = block(all.a, 257 - rows[i], 0, rows[i], k);
            some.out = block(all.out, 0, 0, rows[i], n);
            mulacc_tensor last_row = block(product_result(some), rows[i] - 1, 0, 1, n);
            cr_assert(same_bits(&last_row, &one.out), "%s", product_text(&some));
        }
    }
}

Test(reproducible, any_block_of_the_output_alone) {
    const sizes list[] = {{40, 90, 700}, {33, 40, 4500}, {20, 18, 40000}};
    for (int i = 0; i < FLOAT_TYPES * COUNT(list); i++) {
        sizes size = list[i / FLOAT_TYPES];
        product all = reproducible(float_types[i % FLOAT_TYPES], size);
        assert_ok(product_run(&all));
        for (int trial = 0; trial < 6; trial++) {
            int64_t m = trial & 1 ? random_between(1, 9) : 1, row = random_between(0, size.m - m);
            int64_t n = trial & 2 ? random_between(1, 9) : 1,
                    column = random_between(0, size.n - n);
            product part = all;
            part.a = block(all.a, row, 0, m, size.k);
            part.b = block(all.b, 0, column, size.k, n);
            part.out = block(all.out, row, column, m, n);
            assert_gives(part, part.out);
        }
    }
}

Test(reproducible, one_matrix_within_a_batch) {
    product one = reproducible(MULACC_F32, (sizes){3, 5, 20000}), batch = one;
    product_check(&one);
    batch.out = operand(MULACC_F32, SHAPE(40, 3, 5), ROW_MAJOR, UNSET);
    assert_ok(product_run(&batch));
    mulacc_tensor rows = mulacc_matrix(batch.out.data, MULACC_F32, 40 * 3, 5);
    for (int i = 0; i < 40; i++) {
        mulacc_tensor matrix = block(rows, 3 * i, 0, 3, 5);
        cr_assert(same_bits(&matrix, &one.out), "matrix %d", i);
    }
}

/* Varies all that must not matter. */
static void check_variants(product p, const mulacc_context *const *contexts, int count) {
    product_check(&p);
    for (int i = 0; i < count; i++) {
        product variant = p;
        variant.context = contexts[i];
        variant.a = operand_copy(&p.a, random_output_layout());
        variant.b = operand_copy(&p.b, random_output_layout());
        variant.out = operand_copy(&p.out, random_between(ROW_MAJOR, TRANSPOSED));
        assert_gives(variant, p.out);
        mulacc_packed *packed;
        assert_ok(mulacc_pack(variant.context, &variant.b, NULL, NULL, &packed));
        variant.packed = packed;
        assert_gives(variant, p.out);
        mulacc_packed_destroy(packed);
    }
    operands_release();
}

Test(reproducible, across_layouts_packing_and_instruction_sets) {
    const mulacc_context *contexts[] = {context_with(1, "scalar"), context_with(2, "avx2"),
                                        context_with(3, "avx512"), context_with(2, "neon")};
    for (int i = 0; i < METHOD_SHAPES + 200; i++) {
        sizes size = i < METHOD_SHAPES ? method_shapes[i] : random_sizes(80);
        product p = reproducible(float_types[i % FLOAT_TYPES], size);
        if (i % 3)
            add_random_epilogue(&p, false);
        check_variants(p, contexts, COUNT(contexts));
    }
}

/* Scaling, c, bias, activation and addend, alone and together, against the reference. */
#include "support/assertions.h"

#include <math.h>

Test(epilogue, by_hand) {
    mulacc_type type = MULACC_F32;
    product p = dense_product(type, (sizes){2, 2, 3}, 0, ONES);
    p.alpha = 2;
    p.beta = 10;
    p.c = operand_from(type, SHAPE(2, 1), (double[]){1, -1});
    p.bias = operand_from(type, SHAPE(2), (double[]){1, 5});
    p.activation = MULACC_RELU;
    p.addend = operand_from(type, SHAPE(1), (double[]){-100});
    mulacc_tensor expected = operand_from(type, SHAPE(2, 2), (double[]){-83, -79, -100, -99});
    assert_ok(product_run(&p));
    cr_assert(same_bits(&p.out, &expected));
}

Test(epilogue, random_parts_and_layouts) {
    for (int i = 0; i < 2500; i++) {
        product p = strided_product(float_types[i % FLOAT_TYPES], random_sizes(100), REALS);
        add_random_epilogue(&p, true);
        product_check(&p);
        operands_release();
    }
}

Test(epilogue, each_part_in_each_broadcast_form) {
    const int64_t m = 19, n = 71;
    const shape forms[] = {{0, {0}},       SHAPE(1),      SHAPE(n),    SHAPE(1, n),
                           SHAPE(m, 1),    SHAPE(m, n),   SHAPE(1, 1), SHAPE(3, 1, 1),
                           SHAPE(3, 1, n), SHAPE(3, m, n)};
    for (int i = 0; i < COUNT(forms); i++)
        for (int part = 0; part < 3; part++)
            for (layout order = 0; order < 4; order++) {
                product p = dense_product(random_float_type(), (sizes){m, n, 5}, 0, REALS);
                p.out = operand(p.out.type, SHAPE(3, m, n), order & TRANSPOSED, UNSET);
                *(mulacc_tensor *[]){&p.c, &p.bias, &p.addend}[part] =
                    operand(p.out.type, forms[i], order / 2, REALS);
                p.beta = part == 0 ? 0.5 : 0;
                p.activation = MULACC_RELU;
                product_check(&p);
                operands_release();
            }
}

Test(epilogue, on_every_method) {
    const mulacc_context *context = context_with(3, NULL);
    for (int i = 0; i < 3 * METHOD_SHAPES; i++) {
        product p = strided_product(random_float_type(), method_shapes[i / 3], INTEGERS);
        p.context = context;
        add_random_epilogue(&p, true);
        p.alpha /= 256; /* so that the activations do not saturate */
        product_check(&p);
        operands_release();
    }
}

/* Partial sums kept in the output between k blocks would destroy these terms. */
Test(epilogue, in_place_terms_survive_a_long_k) {
    const sizes list[] = {{20, 70, 4100}, {1, 300, 4100}, {3, 4, 70000}};
    for (int i = 0; i < COUNT(list); i++)
        for (int parts = 0; parts < 8; parts++) {
            product p = dense_product(random_float_type(), list[i], random_between(0, 7), INTEGERS);
            fill(&p.out, REALS);
            p.alpha = 0.125;
            p.beta = parts == 0 || parts & 1 ? -3 : 0;
            p.c = parts & 1 ? p.out : p.c;
            p.bias = parts & 2 ? p.out : p.bias;
            p.addend = parts & 4 ? p.out : p.addend;
            p.activation = parts % 3 ? MULACC_RELU : MULACC_IDENTITY;
            product_check(&p);
            operands_release();
        }
}

Test(epilogue, terms_may_be_the_factors) {
    product p = dense_product(MULACC_F32, (sizes){50, 50, 50}, 0, REALS);
    p.beta = 2;
    p.c = p.b;
    p.addend = p.a;
    product_check(&p);
}

Test(epilogue, runs_without_a_product) {
    for (int i = 0; i < 200; i++) {
        sizes size = random_sizes(100);
        size.k *= i % 2;
        product p = strided_product(random_float_type(), size, UNSET);
        add_random_epilogue(&p, true);
        p.alpha = size.k ? 0 : p.alpha;
        product_check(&p);
        operands_release();
    }
}

Test(epilogue, beta_zero_does_not_read_c) {
    product p = dense_product(MULACC_F32, (sizes){20, 70, 9}, 0, REALS);
    p.c = operand(MULACC_F32, SHAPE(20, 70), ROW_MAJOR, UNSET);
    product_check(&p);
}

Test(epilogue, clamp_bounds_may_be_equal_or_infinite) {
    const double bounds[][2] = {
        {0.5, 0.5}, {-INFINITY, 0.5}, {-0.5, INFINITY}, {-INFINITY, INFINITY}};
    for (int i = 0; i < FLOAT_TYPES * COUNT(bounds); i++) {
        product p = dense_product(float_types[i % FLOAT_TYPES], (sizes){9, 35, 9}, 0, REALS);
        p.activation = MULACC_CLAMP;
        p.clamp_min = bounds[i / FLOAT_TYPES][0];
        p.clamp_max = bounds[i / FLOAT_TYPES][1];
        product_check(&p);
    }
}

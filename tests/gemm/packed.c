/* Weights packed once and used many times. */
#include "support/callers.h"

#include <string.h>

static mulacc_packed *pack(const mulacc_context *context, const mulacc_tensor *b) {
    mulacc_packed *packed = NULL;
    assert_ok(mulacc_pack(context, b, NULL, NULL, &packed));
    return packed;
}

static void check_packed(product p) {
    mulacc_packed *packed = pack(NULL, &p.b);
    p.packed = packed;
    product_check(&p);
    mulacc_packed_destroy(packed);
    operands_release();
}

Test(packed, random_sizes_strides_and_epilogues) {
    for (int i = 0; i < 800; i++) {
        product p = strided_product(float_types[i % FLOAT_TYPES], random_sizes(140), REALS);
        if (random_between(0, 1))
            add_random_epilogue(&p, true);
        check_packed(p);
    }
}

Test(packed, large_and_empty_weights) {
    const sizes list[] = {{9, 2051, 530}, {9, 67, 4100}, {2, 3, 70001}, {4, 5, 0}, {4, 0, 5}};
    for (int i = 0; i < COUNT(list); i++)
        for (int t = 0; t < FLOAT_TYPES; t++)
            check_packed(dense_product(float_types[t], list[i], random_between(0, 7), INTEGERS));
}

Test(packed, one_copy_serves_any_m_and_batches_without_the_original) {
    const int64_t n = 100, k = 530, rows[] = {0, 1, 2, 3, 5, 6, 7, 8, 13, 16, 17, 64, 257};
    for (int t = 0; t < FLOAT_TYPES; t++) {
        mulacc_type type = float_types[t];
        mulacc_tensor b = operand(type, SHAPE(k, n), TRANSPOSED, INTEGERS);
        mulacc_tensor original = operand_copy(&b, ROW_MAJOR);
        mulacc_packed *packed = pack(NULL, &original);
        fill(&original, UNSET);
        for (int i = 0; i < COUNT(rows); i++) {
            int64_t batch = 1 + i % 3;
            mulacc_tensor a = operand(type, SHAPE(batch, rows[i], k), i % 4, INTEGERS);
            product p =
                product_of(a, b, operand(type, SHAPE(batch, rows[i], n), 0, UNSET), INTEGERS);
            p.packed = packed;
            product_check(&p);
        }
        mulacc_packed_destroy(packed);
    }
}

Test(packed, many_threads_share_one_copy) {
    product serial = dense_product(MULACC_F32, (sizes){64, 300, 400}, 0, INTEGERS), part[16];
    product_check(&serial);
    mulacc_packed *packed = pack(NULL, &serial.b);
    for (int i = 0; i < COUNT(part); i++) {
        int64_t m = 1 + 4 * i;
        part[i] = product_of(block(serial.a, 0, 0, m, 400), serial.b,
                             operand(MULACC_F32, SHAPE(m, 300), ROW_MAJOR, UNSET), INTEGERS);
        part[i].packed = packed;
    }
    run_products_on_threads(part, COUNT(part));
    for (int i = 0; i < COUNT(part); i++) {
        mulacc_tensor expected = block(serial.out, 0, 0, part[i].out.size[0], 300);
        cr_assert(same_values(&part[i].out, &expected), "thread %d", i);
    }
    mulacc_packed_destroy(packed);
}

Test(packed, describes_itself) {
    mulacc_tensor b = operand(MULACC_F64, SHAPE(500, 1000), ROW_MAJOR, ONES);
    mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
    options.type = MULACC_F64;
    mulacc_packed *packed;
    assert_ok(mulacc_pack(NULL, &b, &options, NULL, &packed));
    const mulacc_tensor *tensor = mulacc_packed_tensor(packed);
    cr_assert(tensor->type == MULACC_PACKED && tensor->rank == 2);
    cr_assert(tensor->size[0] == 500 && tensor->size[1] == 1000);
    double growth = mulacc_packed_bytes(packed) / (500.0 * 1000 * sizeof(double));
    cr_assert(growth >= 1 && growth < 1.1, "%g times the original's size", growth);
    mulacc_packed_destroy(packed);

    cr_assert(mulacc_packed_tensor(NULL) == NULL && mulacc_packed_bytes(NULL) == 0);
    mulacc_packed_destroy(NULL);
}

Test(packed, a_higher_cap_takes_it_and_a_lower_one_refuses_it) {
    const mulacc_context *scalar = context_with(0, "scalar");
    product p = dense_product(MULACC_F32, (sizes){9, 70, 30}, 0, REALS);
    mulacc_packed *portable = pack(scalar, &p.b), *best = pack(NULL, &p.b);
    p.packed = portable;
    product_check(&p);

    mulacc_info info = MULACC_INFO_INIT;
    assert_ok(mulacc_get_info(NULL, &info));
    p.context = scalar;
    p.packed = best;
    if (strcmp(info.isa, "scalar") == 0)
        product_check(&p);
    else
        product_refused(&p, MULACC_ERROR_ARGUMENT, info.isa);
    mulacc_packed_destroy(portable);
    mulacc_packed_destroy(best);
}

Test(packed, is_refused_where_it_does_not_fit) {
    const product good = dense_product(MULACC_F32, (sizes){6, 6, 6}, 0, REALS);
    mulacc_packed *packed = pack(NULL, &good.b), *twice = NULL;
    const mulacc_tensor *tensor = mulacc_packed_tensor(packed);
    product p = good;
    p.a = *tensor;
    product_refused(&p, MULACC_ERROR_TYPE, "a");
    p = good;
    p.bias = *tensor;
    product_refused(&p, MULACC_ERROR_TYPE, "bias");
    assert_refused(mulacc_gemm(NULL, &good.a, &good.b, tensor, NULL, NULL), MULACC_ERROR_TYPE,
                   "out");
    assert_refused(mulacc_pack(NULL, tensor, NULL, NULL, &twice), MULACC_ERROR_TYPE, "b");

    const struct {
        mulacc_type type;
        sizes size;
        mulacc_status status;
    } misfits[] = {{MULACC_F64, {6, 6, 6}, MULACC_ERROR_TYPE},
                   {MULACC_F32, {6, 6, 7}, MULACC_ERROR_ARGUMENT},
                   {MULACC_F32, {6, 7, 6}, MULACC_ERROR_ARGUMENT}};
    for (int i = 0; i < COUNT(misfits); i++) {
        p = dense_product(misfits[i].type, misfits[i].size, 0, REALS);
        p.packed = packed;
        product_refused(&p, misfits[i].status, "b");
    }
    mulacc_packed_destroy(packed);
}

static void pack_refused(const mulacc_tensor *b, const mulacc_pack_params *options,
                         mulacc_status status, const char *word) {
    mulacc_packed *packed = NULL;
    assert_refused(mulacc_pack(NULL, b, options, NULL, &packed), status, word);
    cr_assert(packed == NULL);
}

Test(packed, bad_input) {
    mulacc_tensor b = operand(MULACC_F32, SHAPE(4, 5), ROW_MAJOR, ONES);
    mulacc_tensor batch = operand(MULACC_F32, SHAPE(2, 4, 5), ROW_MAJOR, ONES);
    mulacc_tensor no_data = mulacc_matrix(NULL, MULACC_F32, 4, 5);
    mulacc_tensor negative = mulacc_matrix(b.data, MULACC_F32, -4, 5);
    const mulacc_tensor *bad[] = {NULL, &batch, &no_data, &negative};
    for (int i = 0; i < COUNT(bad); i++)
        pack_refused(bad[i], NULL, MULACC_ERROR_ARGUMENT, "b");
    assert_refused(mulacc_pack(NULL, &b, NULL, NULL, NULL), MULACC_ERROR_ARGUMENT, "packed");

    mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
    options.type = 99;
    pack_refused(&b, &options, MULACC_ERROR_TYPE, "99");
    const mulacc_options on_stream = {sizeof on_stream, .stream = &b};
    mulacc_packed *packed = NULL;
    assert_refused(mulacc_pack(NULL, &b, NULL, &on_stream, &packed), MULACC_ERROR_ARGUMENT,
                   "stream");
}

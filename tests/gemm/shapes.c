/* Plain products of every shape and layout, against the reference. */
#include "support/assertions.h"

static void check_and_release(product p) {
    product_check(&p);
    operands_release();
}

Test(shapes, a_product_by_hand) {
    const float a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12};
    float out[4];
    mulacc_tensor ta = mulacc_matrix(a, MULACC_F32, 2, 3), tb = mulacc_matrix(b, MULACC_F32, 3, 2);
    mulacc_tensor tout = mulacc_matrix(out, MULACC_F32, 2, 2);
    assert_ok(mulacc_gemm(NULL, &ta, &tb, &tout, NULL, NULL));
    cr_assert(out[0] == 58 && out[1] == 64 && out[2] == 139 && out[3] == 154);
}

Test(shapes, random_sizes_in_each_transposition) {
    for (int i = 0; i < 800; i++)
        check_and_release(
            dense_product(float_types[i / 8 % FLOAT_TYPES], random_sizes(140), i % 8, REALS));
}

Test(shapes, random_sizes_and_strides) {
    for (int i = 0; i < 2000; i++)
        check_and_release(strided_product(float_types[i % FLOAT_TYPES], random_sizes(140), REALS));
}

Test(shapes, each_layout_bit_on_each_operand_of_each_method) {
    for (int s = 0; s < METHOD_SHAPES; s++) {
        product dense = dense_product(random_float_type(), method_shapes[s], 0, INTEGERS);
        product_check(&dense);
        for (layout bit = TRANSPOSED; bit <= FLIP_ROWS; bit *= 2)
            for (int which = 0; which < 3 && bit != BATCH_INNER; which++) {
                product p = dense;
                mulacc_tensor *moved = (mulacc_tensor *[]){&p.a, &p.b, &p.out}[which];
                *moved = operand_copy(moved, bit);
                mulacc_tensor expected = dense.out;
                p.out = which == 2 ? p.out : operand_copy(&expected, ROW_MAJOR);
                fill(&p.out, UNSET);
                assert_ok(product_run(&p));
                cr_assert(same_values(&p.out, &expected), "%s", product_text(&p));
            }
        operands_release();
    }
}

/* Integers, because the error bound of a long sum would hide a lost term. */
static void check_large(const sizes *list, int count) {
    for (int i = 0; i < count; i++) {
        int transposes = random_between(0, 7);
        check_and_release(dense_product(MULACC_F32, list[i], transposes, INTEGERS));
        check_and_release(dense_product(MULACC_F64, list[i], 7 - transposes, INTEGERS));
    }
}

Test(shapes, k_crosses_cache_blocks) {
    const sizes list[] = {{37, 70, 511},   {37, 70, 512},  {37, 70, 513},
                          {67, 131, 1025}, {29, 67, 4097}, {13, 35, 8200}};
    check_large(list, COUNT(list));
}

Test(shapes, m_and_n_cross_cache_blocks) {
    const sizes list[] = {
        {2051, 35, 270}, {35, 2051, 270}, {4100, 70, 9}, {70, 4100, 9}, {301, 530, 130}};
    check_large(list, COUNT(list));
}

Test(shapes, m_and_n_both_past_2000) {
    check_and_release(dense_product(MULACC_F32, (sizes){2003, 2051, 3}, 0, INTEGERS));
}

Test(shapes, skinny_in_each_direction_and_transposition) {
    const int64_t thin[] = {1, 2, 3, 5, 8, 16, 17};
    for (int i = 0; i < COUNT(thin); i++)
        for (int transposes = 0; transposes < 4; transposes++) {
            const sizes list[] = {{thin[i], 333, 530}, {333, thin[i], 530}, {130, 333, thin[i]}};
            for (int j = 0; j < COUNT(list); j++)
                check_and_release(
                    dense_product(random_float_type(), list[j], transposes, INTEGERS));
        }
}

Test(shapes, long_vectors) {
    const sizes list[] = {{1, 20011, 33}, {20011, 1, 33}, {1, 67, 9001},
                          {67, 1, 9001},  {1, 100003, 1}, {100003, 1, 1}};
    check_large(list, COUNT(list));
}

Test(shapes, tiny_output_with_long_k) {
    const sizes list[] = {{1, 1, 1000003}, {8, 8, 100000}, {3, 2, 65537}, {17, 19, 30011}};
    check_large(list, COUNT(list));
    for (int i = 0; i < 10; i++)
        check_and_release(strided_product(random_float_type(), (sizes){2, 3, 20000 + i}, INTEGERS));
}

static mulacc_tensor batched(mulacc_type type, shape batch, int64_t rows, int64_t columns,
                             layout order, contents values) {
    batch.size[batch.rank++] = rows;
    batch.size[batch.rank++] = columns;
    return operand(type, batch, order, values);
}

static product random_batch(shape batch, sizes size, contents values) {
    mulacc_type type = random_float_type();
    shape of_a = random_broadcast(batch, 0), of_b = random_broadcast(batch, 0);
    mulacc_tensor a = batched(type, of_a, size.m, size.k, random_input_layout(), values);
    mulacc_tensor b = batched(type, of_b, size.k, size.n, random_input_layout(), values);
    mulacc_tensor out = batched(type, batch, size.m, size.n, random_output_layout(), UNSET);
    return product_of(a, b, out, values);
}

Test(batches, random_ranks_with_broadcast) {
    for (int i = 0; i < 900; i++) {
        shape batch = {1 + i % (MULACC_MAX_RANK - 2), {0}};
        for (int axis = 0; axis < batch.rank; axis++)
            batch.size[axis] = random_between(1, batch.rank < 3 ? 5 : 2);
        product p = random_batch(batch, random_sizes(40), REALS);
        if (random_between(0, 1))
            add_random_epilogue(&p, true);
        check_and_release(p);
    }
}

Test(batches, large_enough_for_threads) {
    const mulacc_context *context = context_with(3, NULL);
    const struct {
        int64_t count;
        sizes size;
    } list[] = {{2500, {4, 5, 6}}, {12, {40, 50, 64}}, {2, {70, 90, 600}}, {3, {2, 3, 40000}}};
    for (int i = 0; i < 4 * COUNT(list); i++) {
        product p = random_batch(SHAPE(2, list[i / 4].count), list[i / 4].size, INTEGERS);
        p.context = context;
        add_random_epilogue(&p, true);
        check_and_release(p);
    }
}

Test(shapes, empty_ones) {
    const sizes list[] = {{0, 4, 5}, {3, 0, 5}, {3, 4, 0}, {0, 0, 0}, {200, 300, 0}};
    for (int i = 0; i < COUNT(list); i++) {
        product p = dense_product(random_float_type(), list[i], 0, REALS);
        p.a.data = list[i].m && list[i].k ? p.a.data : NULL;
        p.b.data = list[i].k && list[i].n ? p.b.data : NULL;
        product_check(&p);
        p.out.data = list[i].m && list[i].n ? p.out.data : NULL;
        assert_ok(product_run(&p));
    }
    check_and_release(random_batch(SHAPE(3, 0), (sizes){4, 5, 6}, REALS));
}

Test(shapes, entries_past_the_rank_and_strides_of_single_rows_are_ignored) {
    product p = dense_product(MULACC_F32, (sizes){1, 9, 7}, 0, REALS);
    for (int axis = 2; axis < MULACC_MAX_RANK; axis++)
        p.a.size[axis] = p.b.stride[axis] = p.out.size[axis] = p.out.stride[axis] = INT64_MIN;
    p.a.stride[0] = p.out.stride[0] = 0;
    product_check(&p);
}

Test(sharing, a_and_b_may_be_one_matrix) {
    product p = dense_product(MULACC_F64, (sizes){90, 90, 70}, 0, REALS);
    p.b = transposed(p.a);
    product_check(&p);
}

/* The trailing update of an LU factorisation. */
Test(sharing, disjoint_blocks_of_one_matrix) {
    for (layout order = ROW_MAJOR; order <= (TRANSPOSED | PADDED); order++) {
        mulacc_tensor all = operand(random_float_type(), SHAPE(130, 150), order, REALS);
        product p = product_of(block(all, 32, 0, 98, 32), block(all, 0, 32, 32, 118),
                               block(all, 32, 32, 98, 118), REALS);
        p.alpha = -1;
        p.beta = 1;
        product_check(&p);
    }
}

Test(sharing, interleaved_columns_of_one_matrix) {
    mulacc_tensor all = operand(MULACC_F32, SHAPE(40, 120), ROW_MAJOR, REALS), third[3];
    for (int i = 0; i < 3; i++)
        third[i] = mulacc_strided_matrix(element_at(&all, 0, i), all.type, 40, 40, 120, 3);
    check_and_release(product_of(third[0], third[2], third[1], REALS));
}

Test(sharing, inputs_may_overlap_themselves) {
    product p = dense_product(MULACC_F32, (sizes){60, 70, 50}, 0, REALS);
    p.a.stride[0] = p.b.stride[0] = 1;
    product_check(&p);
}

/* Any options turn the shortcut off. */
Test(shapes, the_shortcut_gives_the_bits_of_the_full_path) {
    const mulacc_options options = MULACC_OPTIONS_INIT;
    for (int i = 0; i < 3000; i++) {
        const product p = dense_product(float_types[i / 4 % FLOAT_TYPES],
                                        random_sizes(i % 3 ? 40 : 400), i % 4, REALS);
        assert_ok(mulacc_gemm(NULL, &p.a, &p.b, &p.out, NULL, NULL));
        const snapshot first = snapshot_take(&p.out);
        fill(&p.out, UNSET);
        assert_ok(mulacc_gemm(NULL, &p.a, &p.b, &p.out, NULL, &options));
        cr_assert(snapshot_holds(&first, NULL), "%s", product_text(&p));
        operands_release();
    }
}

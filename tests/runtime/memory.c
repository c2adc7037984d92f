/* Products, plans and BLAS when allocations fail, and the calls that need none. */
#include "mulacc/blas/cblas.h"
#include "support/allocations.h"
#include "support/assertions.h"
#include "support/convolution.h"

/* A threaded product of ones that needs scratch. */
static product with_scratch(sizes size) {
    product p = dense_product(MULACC_F32, size, 3, ONES);
    p.context = context_with(4, NULL);
    mulacc_choice choice;
    assert_ok(product_query(&p, &choice));
    cr_assert(choice.workspace_bytes > 0, "%s", product_text(&p));
    return p;
}

static void check_no_memory(sizes size) {
    product p = with_scratch(size);
    snapshot before = snapshot_take(&p.out);
    fail_allocations(1, INT32_MAX);
    assert_refused(product_run(&p), MULACC_ERROR_MEMORY, "bytes");
    cr_assert(snapshot_holds(&before, NULL));

    /* The caller's arena comes before a team. Threads that get nothing leave the tasks to it. */
    fail_allocations(3, INT32_MAX);
    assert_ok(product_run(&p));
    cr_assert(all_equal(&p.out, size.k));

    count_allocations();
    fill(&p.out, UNSET);
    product_check(&p);
}

Test(no_memory, fails_a_tiled_product_only_on_the_calling_thread) {
    check_no_memory((sizes){300, 300, 200});
}

Test(no_memory, fails_a_split_sum_only_on_the_calling_thread) {
    check_no_memory((sizes){8, 8, 100000});
}

Test(no_memory, to_grow_the_arena_leaves_it_usable) {
    product small = with_scratch((sizes){70, 70, 70}), large = with_scratch((sizes){900, 900, 900});
    product_check(&small);
    fail_allocations(1, INT32_MAX);
    mulacc_status status = product_run(&large);
    count_allocations();
    cr_assert(status == MULACC_OK ? all_equal(&large.out, 900) : status == MULACC_ERROR_MEMORY);
    fill(&small.out, UNSET);
    product_check(&small);
}

Test(no_memory, for_a_context_or_packed_weights) {
    mulacc_tensor b = operand(MULACC_F32, SHAPE(40, 50), ROW_MAJOR, ONES);
    mulacc_context *context = NULL;
    mulacc_packed *packed = NULL;
    fail_allocations(1, INT32_MAX);
    assert_refused(mulacc_context_create(NULL, &context), MULACC_ERROR_MEMORY, "bytes");
    assert_refused(mulacc_pack(NULL, &b, NULL, NULL, &packed), MULACC_ERROR_MEMORY, "bytes");
    count_allocations();
    cr_assert(!context && !packed);
}

Test(no_memory, at_each_step_of_a_convolution_and_none_is_needed_once_it_has_a_plan) {
    convolution c =
        convolution_of(operand(MULACC_F32, SHAPE(1, 8, 9, 9), ROW_MAJOR, ONES),
                       operand(MULACC_F32, SHAPE(20, 8, 3, 3), ROW_MAJOR, ONES),
                       (mulacc_conv_params)MULACC_CONV_PARAMS_INIT, MULACC_F32, ROW_MAJOR);
    const snapshot before = snapshot_take(&c.p.out);
    for (int failing = 1; failing <= 2; failing++) { /* the weights, and then the arena */
        fail_allocations(failing, failing);
        assert_refused(convolution_run(&c.p), MULACC_ERROR_MEMORY, "bytes");
    }
    count_allocations();
    cr_assert(snapshot_holds(&before, NULL));
    mulacc_conv_plan *plan;
    assert_ok(mulacc_conv_plan_create(NULL, &c.p.a, &c.p.b, NULL, NULL, &plan));
    c.plan = plan;
    assert_ok(convolution_run(&c.p));
    count_allocations();
    assert_ok(mulacc_conv_plan_repack(NULL, plan, &c.p.b, NULL));
    assert_ok(convolution_run(&c.p));
    cr_assert(allocation_count() == 0 && all_equal(&c.p.out, 72));
    mulacc_conv_plan_destroy(plan);
}

Test(no_memory, does_not_stop_blas) {
    enum { N = 500 };
    const mulacc_tensor a = operand(MULACC_F64, SHAPE(N, N), ROW_MAJOR, ONES);
    const mulacc_tensor c = operand(MULACC_F64, SHAPE(N, N), ROW_MAJOR, UNSET),
                        y = block(c, 0, 0, 1, N);
    assert_ok(mulacc_set_num_threads(4));
    fail_allocations(1, INT32_MAX);
    cblas_dsymm(CblasRowMajor, CblasLeft, CblasUpper, N, N, 1, a.data, N, a.data, N, 0, c.data, N);
    cblas_dtrsm(CblasRowMajor, CblasLeft, CblasLower, CblasNoTrans, CblasUnit, N, N, 1, a.data, N,
                c.data, N);
    cblas_dsymv(CblasRowMajor, CblasLower, N, 1, a.data, N, a.data, 1, 1, y.data, 1);
    cr_assert(allocation_count() > 0);
    count_allocations();
    const mulacc_tensor rest = block(c, 1, 0, N - 1, N);
    cr_assert(all_equal(&y, 2 * N) && all_equal(&rest, 0));
}

Test(allocation, none_with_a_workspace) {
    product p = with_scratch((sizes){300, 300, 200});
    mulacc_choice choice;
    assert_ok(product_query(&p, &choice));
    p.options.workspace = operand_memory(choice.workspace_bytes);
    p.options.workspace_bytes = choice.workspace_bytes;
    count_allocations();
    assert_ok(product_run(&p));
    cr_assert(allocation_count() == 0 && all_equal(&p.out, 200));
}

Test(allocation, none_once_the_arena_is_warm) {
    product list[METHOD_SHAPES];
    for (int i = 0; i < METHOD_SHAPES; i++) {
        list[i] = dense_product(MULACC_F64, method_shapes[i], 3, ONES);
        list[i].context = context_with(1, NULL);
        assert_ok(product_run(&list[i]));
    }
    count_allocations();
    for (int i = 0; i < METHOD_SHAPES; i++)
        assert_ok(product_run(&list[i]));
    cr_assert(allocation_count() == 0);
}

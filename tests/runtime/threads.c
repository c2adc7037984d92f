/* Results do not depend on threads, on the team that OpenMP grants, or on the calling thread. */
#include "support/callers.h"
#include "support/quantized.h"

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

static void check_thread_counts(product p) {
    static const mulacc_context *contexts[8];
    for (int i = 0; i < COUNT(contexts); i++)
        contexts[i] = contexts[i] ? contexts[i] : context_with(i + 1, NULL);
    p.context = contexts[0];
    product_check(&p);
    for (int i = 1; i < COUNT(contexts); i++) {
        p.context = contexts[i];
        mulacc_tensor actual = product_result(p);
        cr_assert(same_bits(&actual, &p.out), "%s", product_text(&p));
    }
    operands_release();
}

Test(threads, one_to_eight_give_the_same_bits) {
    const sizes list[] = {{1, 444, 56}, {8, 8, 100000}, {1, 1, 1000000}};
    for (int i = 0; i < FLOAT_TYPES * COUNT(list); i++)
        check_thread_counts(
            dense_product(float_types[i % FLOAT_TYPES], list[i / FLOAT_TYPES], 0, REALS));
}

Test(threads, one_to_eight_give_the_same_bits_on_every_method) {
    for (int i = 0; i < 2 * METHOD_SHAPES; i++) {
        product p = dense_product(random_float_type(), method_shapes[i / 2], i % 4, REALS);
        add_random_epilogue(&p, false);
        check_thread_counts(p);
    }
}

/* With an epilogue that does not read the output, so that it can be run again. */
static product repeatable_mixed_product(int number) {
    const layout order[] = {number % 3 == 0, number % 2, ROW_MAJOR};
    product p = mixed_product(number % MIXTURES, method_shapes[number % 6], 0, order);
    p.c = p.addend = p.bias = (mulacc_tensor){0};
    p.beta = 0;
    return p;
}

Test(threads, one_to_eight_give_the_same_bits_with_mixed_types) {
    for (int i = 0; i < 6 * MIXTURES; i++)
        check_thread_counts(repeatable_mixed_product(i));
}

Test(threads, mixed_types_fit_128_kib_stacks) {
    for (int i = 0; i < 6 * MIXTURES; i++) {
        product p = repeatable_mixed_product(i);
        const mulacc_tensor expected = product_result(p);
        run_products_on_threads(&p, 1);
        cr_assert(same_bits(&p.out, &expected), "%s", product_text(&p));
        operands_release();
    }
}

/* Copies of one threaded product, each with an output of its own. Returns the right result. */
static mulacc_tensor make_copies(product *copies, int count, sizes size) {
    product p = dense_product(random_float_type(), size, random_between(0, 3), REALS);
    p.context = context_with(4, NULL);
    p.activation = MULACC_GELU;
    for (int i = 0; i < count; i++) {
        copies[i] = p;
        copies[i].out = operand(p.out.type, shape_of(&p.out), ROW_MAJOR, UNSET);
    }
    product_check(&p);
    return p.out;
}

static void assert_copies(const product *copies, int count, mulacc_tensor expected) {
    for (int i = 0; i < count; i++)
        cr_assert(same_bits(&copies[i].out, &expected), "copy %d of %s", i, product_text(copies));
}

Test(threads, calls_inside_a_parallel_region) {
    for (int s = 0; s < METHOD_SHAPES; s++) {
        product copies[3];
        mulacc_tensor expected = make_copies(copies, COUNT(copies), method_shapes[s]);
        int failures = 0;
#pragma omp parallel for num_threads(3) reduction(+ : failures)
        for (int i = 0; i < COUNT(copies); i++)
            failures += product_run(&copies[i]) != MULACC_OK;
        cr_assert(failures == 0);
        assert_copies(copies, COUNT(copies), expected);
    }
}

Test(threads, concurrent_calls_from_128_kib_stacks) {
    for (int s = 0; s < METHOD_SHAPES; s++) {
        product copies[3];
        mulacc_tensor expected = make_copies(copies, COUNT(copies), method_shapes[s]);
        run_products_on_threads(copies, COUNT(copies));
        assert_copies(copies, COUNT(copies), expected);
    }
}

Test(threads, openmp_settings_are_left_alone) {
    omp_set_num_threads(3);
    int dynamic = omp_get_dynamic(), levels = omp_get_max_active_levels();
    assert_ok(mulacc_set_num_threads(5));
    product p = dense_product(MULACC_F32, (sizes){256, 256, 256}, 0, ONES);
    assert_ok(product_run(&p));
    cr_assert(omp_get_max_threads() == 3);
    cr_assert(omp_get_dynamic() == dynamic && omp_get_max_active_levels() == levels);
}

static bool gives_all(const product *p, double value) {
    fill(&p->out, UNSET);
    return product_run(p) == MULACC_OK && all_equal(&p->out, value);
}

Test(threads, both_sides_of_a_fork_go_on_working) {
    product p = dense_product(MULACC_F32, (sizes){512, 512, 512}, 0, ONES);
    p.context = context_with(4, NULL);
    cr_assert(gives_all(&p, 512));
    pid_t child = fork();
    if (child == 0) {
        alarm(100); /* so that a child that hangs does not outlive the test */
        _exit(!gives_all(&p, 512));
    }
    cr_assert(gives_all(&p, 512));
    int status;
    cr_assert(child > 0 && waitpid(child, &status, 0) == child);
    cr_assert(status == 0, "the child's wait status is %#x", status);
}

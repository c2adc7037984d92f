/* mulacc_gemm_query, and scratch memory that the caller provides. */
#include "support/assertions.h"

#include <string.h>

/* Gives `p` a workspace of exactly the size that it needs, `offset` bytes into `memory`. */
static snapshot give_workspace(product *p, int64_t offset, mulacc_tensor *used) {
    mulacc_choice choice;
    assert_ok(product_query(p, &choice));
    int64_t floats = choice.workspace_bytes / sizeof(float);
    *used = operand(MULACC_F32, SHAPE(floats), ROW_MAJOR, UNSET);
    snapshot before = snapshot_take(used);
    used->data = (char *)used->data + offset;
    p->options.workspace = used->data;
    p->options.workspace_bytes = choice.workspace_bytes;
    return before;
}

Test(workspace, of_the_exact_size_at_any_alignment_gives_the_same_bits) {
    const mulacc_context *contexts[] = {context_with(1, NULL), context_with(5, NULL)};
    for (int i = 0; i < 6 * METHOD_SHAPES; i++) {
        product p = strided_product(random_float_type(), method_shapes[i / 6], REALS);
        p.context = contexts[i % 2];
        add_random_epilogue(&p, false);
        mulacc_tensor expected = product_result(p), used;
        p.out = expected; /* the size depends on the layouts */
        snapshot before = give_workspace(&p, random_between(0, 63), &used);
        mulacc_tensor actual = product_result(p);
        cr_assert(same_bits(&actual, &expected), "%s", product_text(&p));
        cr_assert(snapshot_holds(&before, &used), "overran the workspace\n%s", product_text(&p));
        operands_release();
    }
}

Test(workspace, one_byte_too_small_is_refused_but_not_by_the_query) {
    product p = dense_product(MULACC_F32, (sizes){300, 300, 300}, 3, ONES);
    mulacc_tensor used;
    snapshot before = give_workspace(&p, 0, &used);
    cr_assert(p.options.workspace_bytes > 0);
    p.options.workspace_bytes--;
    snapshot output = snapshot_take(&p.out);
    assert_refused(product_run(&p), MULACC_ERROR_ARGUMENT, "workspace");
    cr_assert(snapshot_holds(&before, NULL) && snapshot_holds(&output, NULL));
    mulacc_choice choice;
    assert_ok(product_query(&p, &choice));
}

/* The operands lie at addresses that cannot be read, 2^52 bytes apart. */
static product imaginary(mulacc_type type, sizes size, int transposes) {
    const int64_t rows[] = {size.m, size.k, size.m}, columns[] = {size.k, size.n, size.n};
    mulacc_tensor t[3];
    for (int i = 0; i < 3; i++) {
        void *data = (void *)((uintptr_t)(i + 1) << 52); // NOLINT(performance-no-int-to-ptr)
        t[i] = transposes >> i & 1 ? transposed(mulacc_matrix(data, type, columns[i], rows[i]))
                                   : mulacc_matrix(data, type, rows[i], columns[i]);
    }
    return product_of(t[0], t[1], t[2], REALS);
}

Test(workspace, stays_under_8_mib_a_thread_at_any_size) {
    const int64_t size[] = {1, 7, 16, 40, 300, 5000, 100000, 1 << 24};
    const mulacc_context *contexts[] = {context_with(1, NULL), context_with(2, NULL),
                                        context_with(64, NULL)};
    for (int i = 0; i < 8 * 8 * 8; i++)
        for (int variant = 0; variant < 8 * 2 * 2 * COUNT(contexts); variant++) {
            sizes mnk = {size[i % 8], size[i / 8 % 8], size[i / 64]};
            product p = imaginary(float_types[variant / 8 % 2], mnk, variant % 8);
            p.options.flags = variant / 16 % 2 ? MULACC_REPRODUCIBLE : 0;
            p.context = contexts[variant / 32];
            p.addend = i % 3 ? p.addend : p.out;
            mulacc_choice choice;
            assert_ok(product_query(&p, &choice));
            cr_assert(choice.workspace_bytes < (uint64_t)choice.threads << 23, "%.0f bytes for %s",
                      (double)choice.workspace_bytes, product_text(&p));
        }
}

Test(workspace, stays_under_8_mib_a_thread_with_mixed_types) {
    const int64_t size[] = {1, 7, 16, 40, 300, 5000, 30000, 1 << 24};
    const mulacc_type types[][2] = {{MULACC_BF16, MULACC_BF16}, {MULACC_F16, MULACC_F32},
                                    {MULACC_F32, MULACC_F16},   {MULACC_F32, MULACC_S8},
                                    {MULACC_BF16, MULACC_U8},   {MULACC_U8, MULACC_S8}};
    const mulacc_context *contexts[] = {context_with(1, NULL), context_with(64, NULL)};
    for (int i = 0; i < 8 * 8 * 7; i++)
        for (int variant = 0; variant < 8 * 2 * 2 * COUNT(types); variant++) {
            sizes mnk = {size[i % 8], size[i / 8 % 8], size[i / 64]};
            product p = imaginary(MULACC_F32, mnk, variant % 8);
            p.options.flags = variant / 8 % 2 ? MULACC_QUANTIZE_A : 0;
            p.context = contexts[variant / 16 % 2];
            p.a.type = types[variant / 32][0];
            p.b.type = types[variant / 32][1];
            mulacc_choice choice;
            assert_ok(product_query(&p, &choice));
            cr_assert(choice.workspace_bytes < (uint64_t)choice.threads << 23, "%.0f bytes for %s",
                      (double)choice.workspace_bytes, product_text(&p));
        }
}

Test(query, names_the_choice_and_uses_threads_only_for_large_work) {
    mulacc_info info = MULACC_INFO_INIT;
    assert_ok(mulacc_get_info(NULL, &info));
    const mulacc_context *context = context_with(4, NULL);
    for (int t = 0; t < FLOAT_TYPES; t++)
        for (int large = 0; large < 2; large++) {
            int64_t size = large ? 2000 : 8;
            product p = imaginary(float_types[t], (sizes){size, size, size}, 0);
            p.context = context;
            mulacc_choice choice;
            assert_ok(product_query(&p, &choice));
            cr_assert(choice.threads == (large ? 4 : 1), "%s", product_text(&p));
            cr_assert(strstr(choice.kernel, info.isa), "%s", choice.kernel);
            cr_assert(strstr(choice.kernel, element_of(p.a.type)->name), "%s", choice.kernel);
            cr_assert(choice.method[0] != '\0');
        }
}

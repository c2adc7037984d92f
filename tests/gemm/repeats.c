/* A call like a recent one takes that one's plan, with its own addresses and its own refusals. */
#include "support/assertions.h"

static product with_terms(mulacc_type type, sizes size, int kind) {
    product p = dense_product(type, size, kind % 8, REALS);
    if (kind & 8)
        p.bias = operand(type, SHAPE(size.n), ROW_MAJOR, REALS);
    if (kind & 16) {
        p.beta = -2;
        fill(&p.out, REALS);
    }
    if (kind & 32)
        p.c = operand(type, SHAPE(size.m, size.n), ROW_MAJOR, REALS);
    return p;
}

/* Each call differs from the one before in its addresses, and perhaps in one thing more. */
Test(repeats, use_their_own_operands_and_scalars) {
    for (int i = 0; i < 60; i++) {
        const mulacc_type type = random_float_type();
        sizes size = random_sizes(9);
        *(int64_t *[]){&size.m, &size.n, &size.k}[i % 3] = random_between(1, 3000);
        int kind = (int)random_between(0, 63);
        for (int call = 0; call < 6; call++) {
            kind ^= call % 3 == 2 ? 1 << random_between(0, 5) : 0;
            product p = with_terms(type, size, kind);
            p.alpha = call == 4 ? 3 : 1;
            const char *fault = product_fault(&p, product_run);
            cr_assert(!fault, "%s\n%s", fault, product_text(&p));
        }
        operands_release();
    }
}

Test(repeats, are_refused_for_bad_addresses) {
    product p = with_terms(MULACC_F32, (sizes){200, 3, 5}, 8);
    for (int i = 0; i < 4; i++) {
        assert_ok(product_run(&p));
        product bad = p;
        if (i == 0)
            bad.b.data = NULL;
        else if (i == 1)
            bad.out.data = (float *)p.a.data + 999;
        else if (i == 2)
            bad.bias.data = (float *)p.out.data + 599;
        else
            bad.a.data = (void *)(UINTPTR_MAX - 1023); /* NOLINT(performance-no-int-to-ptr) */
        assert_refused(product_run(&bad), MULACC_ERROR_ARGUMENT,
                       i == 0   ? "NULL"
                       : i == 3 ? "address space"
                                : "overlaps");
    }
}

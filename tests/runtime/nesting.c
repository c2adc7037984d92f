/* An operator that holds scratch calls another, as a blocked factorisation calls GEMM. */
#include "base/error.h"
#include "runtime/scratch.h"
#include "support/allocations.h"
#include "support/assertions.h"

#include <string.h>

/* One level of the operator below. The sizes lie on both sides of that of a thread's own arenas. */
static struct scratch need_at(int level) {
    return (struct scratch){.threads = 1, .shared_bytes = level % 2 ? 4 * KIB : MIB};
}

static int64_t workspace_for(int levels, const product *p) {
    mulacc_choice choice;
    assert_ok(product_query(p, &choice));
    cr_assert(choice.workspace_bytes > 0);
    int64_t bytes = (int64_t)choice.workspace_bytes;
    for (int level = 1; level <= levels; level++) {
        const struct scratch own = need_at(level);
        bytes += mla_workspace_bytes(&own);
    }
    return bytes;
}

/* Each level fills its scratch and calls the next, and the last runs the product. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static mulacc_status nest(int level, product p) {
    if (!level)
        return product_run(&p);
    struct scratch own = need_at(level);
    const mulacc_options given = p.options;
    TRY(mla_acquire_outer_scratch(p.context, &own, &given, workspace_for(level - 1, &p),
                                  &p.options));
    memset(own.shared, level, own.shared_bytes);
    const mulacc_status status = nest(level - 1, p);
    cr_expect(own.shared[0] == level && !memcmp(own.shared, own.shared + 1, own.shared_bytes - 1),
              "level %d lost its scratch", level);
    mla_release_scratch(&own);
    return status;
}

enum { LEVELS = 4, K = 200 };

static product inner_product(int threads) {
    product p = dense_product(MULACC_F32, (sizes){300, 300, K}, 3, ONES);
    p.context = context_with(threads, NULL);
    return p;
}

Test(nested_scratch, in_arenas_allocates_nothing_once_warm) {
    const product p = inner_product(1);
    assert_ok(nest(LEVELS, p));
    fill(&p.out, UNSET);
    count_allocations();
    assert_ok(nest(LEVELS, p));
    cr_assert(allocation_count() == 0 && all_equal(&p.out, K));
}

Test(nested_scratch, in_arenas_with_a_team) {
    const product p = inner_product(4);
    assert_ok(nest(LEVELS, p));
    cr_assert(all_equal(&p.out, K));
}

Test(nested_scratch, in_a_workspace_never_allocates) {
    product p = inner_product(4);
    const int64_t bytes = workspace_for(LEVELS, &p);
    p.options.workspace = (char *)operand_memory(bytes + 1) + 1;
    p.options.workspace_bytes = bytes - 1;
    assert_refused(nest(LEVELS, p), MULACC_ERROR_ARGUMENT, "workspace_bytes");
    p.options.workspace_bytes = bytes;
    count_allocations();
    assert_ok(nest(LEVELS, p));
    cr_assert(allocation_count() == 0 && all_equal(&p.out, K));
}

Test(nested_scratch, survives_each_failed_allocation) {
    const product p = inner_product(1);
    int refusals = 0;
    for (mulacc_status status = MULACC_ERROR_MEMORY; status != MULACC_OK;) {
        fail_allocations(3, 3); /* Each attempt keeps what it got, and so comes further. */
        status = nest(LEVELS, p);
        refusals += status == MULACC_ERROR_MEMORY;
        cr_assert(status == MULACC_OK || (status == MULACC_ERROR_MEMORY && refusals < 20));
    }
    count_allocations();
    cr_assert(refusals > 1 && all_equal(&p.out, K));
}

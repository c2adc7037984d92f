/* Very many callers, and very many calls. */
#include "support/allocations.h"
#include "support/callers.h"
#include "support/operators.h"

#include <sys/resource.h>

enum { CALLERS = 300 };

static call small_results[OPERATORS], large_results[OPERATORS];

static void run_each(const operands *shared, call *calls) {
    for (int i = 0; i < OPERATORS; i++) {
        calls[i] = call_of(shared, i, NULL);
        assert_ok(call_run(&calls[i]));
    }
}

typedef struct {
    call small, large;
} caller;

static bool agrees(const call *c, const call *results) {
    call_clear(c);
    return call_run(c) == MULACC_OK && same_outputs(c, &results[c->name]);
}

/* One large call, with a team of its own, between two rounds of small ones. */
static mulacc_status make_calls(void *item) {
    caller *c = item;
    for (int i = 0; i < 2 * OPERATORS; i++) {
        c->small.name = (c->large.name + i) % OPERATORS;
        if (!agrees(&c->small, small_results) ||
            (i == OPERATORS && !agrees(&c->large, large_results)))
            return MULACC_ERROR_ARGUMENT;
    }
    return MULACC_OK;
}

Test(endurance, three_hundred_threads_share_contexts_plans_and_weights) {
    const operands small = operands_for(SMALL), large = operands_for(LARGE);
    const mulacc_context *pair = context_with(2, NULL);
    run_each(&small, small_results);
    run_each(&large, large_results);
    static caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        callers[i] = (caller){call_of(&small, 0, NULL), call_of(&large, i % OPERATORS, pair)};
    run_on_threads(make_calls, callers, sizeof *callers, CALLERS);
    operands_destroy(&small);
    operands_destroy(&large);
}

static long peak_kib(void) {
    struct rusage usage;
    cr_assert(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

static void make_too_deep(mulacc_tensor *t) { t->rank = MULACC_MAX_RANK + 1; }

/* Mostly small calls, with some that are large and some that are refused. */
static void make_mixed_calls(int count) {
    for (int i = 0; i < count; i++) {
        call c = (i % 1000 ? small_results : large_results)[random_between(0, OPERATORS - 1)];
        c.spoil = i % 10 == 1 && c.name != FFT_PLAN ? make_too_deep : NULL;
        if (call_run(&c) != (c.spoil ? MULACC_ERROR_ARGUMENT : MULACC_OK))
            cr_assert_fail("call %d, of operator %d: %s", i, c.name, mulacc_error_message());
    }
}

Test(endurance, a_million_mixed_calls_leave_memory_flat) {
    const operands small = operands_for(SMALL), large = operands_for(LARGE);
    assert_ok(mulacc_set_num_threads(2));
    run_each(&small, small_results);
    run_each(&large, large_results);
    make_mixed_calls(100000);
    const long blocks = blocks_in_use(), kib = peak_kib();
    make_mixed_calls(1000000);
    cr_assert(blocks_in_use() == blocks, "%ld blocks became %ld", blocks, blocks_in_use());
    cr_assert(peak_kib() < kib + 2048, "%ld KiB became %ld", kib, peak_kib());
    operands_destroy(&small);
    operands_destroy(&large);
}

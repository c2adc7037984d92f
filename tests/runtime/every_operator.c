/* Every operator gives the same bits, or fails cleanly, whatever the process around it is doing. */
#include "support/allocations.h"
#include "support/callers.h"
#include "support/operators.h"

#include <sys/wait.h>
#include <unistd.h>

static operands shared;
static call expected[OPERATORS];

/* What one thread gives. */
static void set_up(void) {
    const mulacc_context *alone = context_with(1, NULL);
    shared = operands_for(LARGE);
    for (int i = 0; i < OPERATORS; i++) {
        expected[i] = call_of(&shared, i, alone);
        cr_assert(call_run(&expected[i]) == MULACC_OK, "operator %d: %s", i,
                  mulacc_error_message());
    }
}

static void tear_down(void) { operands_destroy(&shared); }

TestSuite(every_operator, .init = set_up, .fini = tear_down);

/* Returns the first operator that fails or differs, or -1. */
static int first_fault(call c) {
    for (c.name = 0; c.name < OPERATORS; c.name++) {
        call_clear(&c);
        if (call_run(&c) != MULACC_OK || !same_outputs(&c, &expected[c.name]))
            return c.name;
    }
    return -1;
}

static mulacc_status check_all(void *c) {
    const int fault = first_fault(*(call *)c);
    cr_expect(fault < 0, "operator %d", fault);
    return MULACC_OK;
}

Test(every_operator, from_a_128_kib_stack) {
    call c = call_of(&shared, 0, context_with(3, NULL));
    run_on_threads(check_all, &c, sizeof c, 1);
}

Test(every_operator, inside_a_parallel_region) {
    const mulacc_context *team = context_with(4, NULL);
    const call calls[] = {call_of(&shared, 0, team), call_of(&shared, 0, team)};
    int faults[COUNT(calls)];
#pragma omp parallel for num_threads(2)
    for (int i = 0; i < COUNT(calls); i++)
        faults[i] = first_fault(calls[i]);
    cr_assert(faults[0] < 0 && faults[1] < 0, "operators %d and %d", faults[0], faults[1]);
}

Test(every_operator, on_both_sides_of_a_fork) {
    call c = call_of(&shared, 0, context_with(4, NULL));
    check_all(&c);
    const pid_t child = fork();
    if (child == 0) {
        alarm(200); /* so that a child that hangs does not outlive the test */
        _exit(1 + first_fault(c));
    }
    check_all(&c);
    int status;
    cr_assert(child > 0 && waitpid(child, &status, 0) == child);
    cr_assert(status == 0, "the child's wait status is %#x", status);
}

typedef struct {
    call call;
    int failing, attempts;
    mulacc_status status;
} attempt;

static mulacc_status run_attempt(void *item) {
    attempt *a = item;
    fail_allocations(a->failing, a->failing);
    a->status = call_run(&a->call);
    a->attempts = allocation_count();
    count_allocations();
    if (a->status) {
        assert_refused(a->status, MULACC_ERROR_MEMORY, "memory");
        assert_refused(a->status, MULACC_ERROR_MEMORY, "bytes");
    }
    return MULACC_OK;
}

/* Each attempt has a new thread, which starts with no arena and frees its own when it exits. */
static void fail_each_allocation(int threads) {
    const call untouched = call_of(&shared, 0, NULL);
    attempt a = {.call = call_of(&shared, 0, context_with(threads, NULL))};
    run_on_threads(check_all, &a.call, sizeof a.call, 1); /* which takes the idle arenas with it */
    const long blocks = blocks_in_use();
    for (int name = 0; name < OPERATORS; name++) {
        a.call.name = name;
        a.failing = 0;
        do {
            a.failing++;
            call_clear(&a.call);
            run_on_threads(run_attempt, &a, sizeof a, 1);
            cr_assert(same_outputs(&a.call, a.status ? &untouched : &expected[name]),
                      "operator %d, with allocation %d failed", name, a.failing);
            cr_assert(threads > 1 || (a.status == MULACC_OK) == (a.attempts < a.failing),
                      "operator %d, with allocation %d failed", name, a.failing);
            /* Workers may outlive their caller for a moment. */
            cr_assert(threads > 1 || blocks_in_use() == blocks, "operator %d leaks", name);
        } while (a.attempts >= a.failing);
        cr_assert(a.status == MULACC_OK && (name < FIRST_THAT_ALLOCATES || a.failing > 1),
                  "operator %d", name);
    }
}

Test(every_operator, with_each_allocation_failed_in_turn) { fail_each_allocation(1); }
Test(every_operator, with_each_of_a_teams_allocations_failed_in_turn) { fail_each_allocation(2); }

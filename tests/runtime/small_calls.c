/* Small calls of every family ask nothing of the system. */
#include "support/allocations.h"
#include "support/operators.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int count_threads(void) {
    struct dirent **entries;
    int count = scandir("/proc/self/task", &entries, NULL, NULL);
    cr_assert(count > 0);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count;
}

/* From here on, any system call of this thread but the one to exit kills the process. */
static void forbid_system_calls(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {COUNT(code), code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) != 0 ||
        prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program) != 0)
        cr_skip_test("this kernel has no seccomp filters");
}

enum { CALLS_WERE_CLEAN = 42 };

/* Criterion cannot report without system calls, so the verdict is the exit code. */
Test(small_calls, need_no_system_call_allocation_or_thread, .exit_code = CALLS_WERE_CLEAN) {
    assert_ok(mulacc_set_num_threads(4));
    int threads = count_threads();
    product list[8];
    for (int i = 0; i < COUNT(list); i++) {
        list[i] = dense_product(float_types[i / 4], (sizes){8, 8, 8}, i % 4, ONES);
        product_check(&list[i]);
    }
    const operands shared = operands_for(SMALL);
    call calls[OPERATORS];
    for (int i = 0; i < OPERATORS; i++) {
        calls[i] = call_of(&shared, i, NULL);
        assert_ok(call_run(&calls[i]));
    }
    cr_assert(count_threads() == threads);

    count_allocations();
    forbid_system_calls();
    bool right = true;
    for (int i = 0; i < 10000; i++)
        right &= product_run(&list[i % 8]) == MULACC_OK && all_equal(&list[i % 8].out, 8);
    for (int i = 0; i < 100 * FIRST_THAT_ALLOCATES; i++)
        right &= call_run(&calls[i % FIRST_THAT_ALLOCATES]) == MULACC_OK;
    syscall(SYS_exit_group, right && allocation_count() == 0 ? CALLS_WERE_CLEAN : EXIT_FAILURE);
}

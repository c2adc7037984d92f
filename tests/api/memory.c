/* What the library asks of the system: allocations that fail, and calls that need none. */
#include "callers.h"
#include "mulacc/blas/cblas.h"
#include "support/convolution.h"
#include "support/signals.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static atomic_int allocations;
static atomic_int first_failure, last_failure; /* counted from 1 */

static bool allowed(void) {
    int number = ++allocations;
    return number < first_failure || number > last_failure;
}

/* The linker's --wrap sends this executable's allocations here, and fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_malloc(size_t size);
void *__real_realloc(void *memory, size_t size);

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return allowed() ? __real_aligned_alloc(alignment, size) : NULL;
}
void *__wrap_calloc(size_t count, size_t size) {
    return allowed() ? __real_calloc(count, size) : NULL;
}
void *__wrap_malloc(size_t size) { return allowed() ? __real_malloc(size) : NULL; }
void *__wrap_realloc(void *memory, size_t size) {
    return allowed() ? __real_realloc(memory, size) : NULL;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* Counts allocations afresh, and makes those numbered `first` to `last` fail. */
static void fail_allocations(int first, int last) {
    allocations = 0;
    first_failure = first;
    last_failure = last;
}

static void count_allocations(void) { fail_allocations(0, 0); }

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

    /* The caller's arena comes first. Workers that get none leave the tasks to it. */
    fail_allocations(2, INT32_MAX);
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

Test(no_memory, at_each_step_of_quantising_weights) {
    const mulacc_tensor b = operand(MULACC_F32, SHAPE(70, 50), ROW_MAJOR, REALS);
    mulacc_pack_params options = MULACC_PACK_PARAMS_INIT;
    options.type = MULACC_U4;
    options.group_size = 32;
    mulacc_packed *packed = NULL;
    int failing = 1;
    for (;; failing++) {
        fail_allocations(failing, failing);
        const mulacc_status status = mulacc_pack(NULL, &b, &options, NULL, &packed);
        count_allocations();
        if (status == MULACC_OK)
            break;
        assert_refused(status, MULACC_ERROR_MEMORY, "bytes");
        cr_assert_null(packed);
    }
    cr_assert(failing > 1);
    mulacc_packed_destroy(packed);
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
    cr_assert(allocations == 0 && all_equal(&c.p.out, 72));
    mulacc_conv_plan_destroy(plan);
}

static mulacc_status spectral_call(int which, const mulacc_tensor *x, const mulacc_tensor *out) {
    const mulacc_tensor taps = mulacc_vector(x->data, x->type, 600),
                        image = {x->data, MULACC_F32, 3, NULL, {1, 2, 40}, {0, 40, 1}};
    const mulacc_tensor sum = {out->data, MULACC_F32, 3, NULL, {1, 1, 1}, {0}};
    const mulacc_tensor window = mulacc_vector(x->data, MULACC_F32, 16),
                        frames = mulacc_matrix(out->data, x->type, 70, 16);
    mulacc_conv_params by_fft = MULACC_CONV_PARAMS_INIT;
    by_fft.algorithm = MULACC_CONV_FFT;
    mulacc_fir *fir = NULL;
    const mulacc_status status =
        which < 2 ? mulacc_fft(NULL, x, out, NULL, NULL)
        : which == 2
            ? mulacc_signal_convolve(
                  NULL, &taps, x, &(mulacc_tensor){out->data, x->type, 1, NULL, {600}, {1}},
                  &(mulacc_signal_params){sizeof(mulacc_signal_params), MULACC_SIGNAL_FFT,
                                          MULACC_SIGNAL_SAME, 1, 0},
                  NULL)
        : which == 3
            ? mulacc_fir_create(NULL, &taps,
                                &(mulacc_fir_params){sizeof(mulacc_fir_params), MULACC_SIGNAL_FFT},
                                NULL, &fir)
        : which == 4 ? mulacc_stft(NULL, x, &window, &frames, NULL, NULL)
                     : mulacc_conv(NULL, &image, &image, &sum, &by_fft, NULL, NULL);
    mulacc_fir_destroy(fir);
    return status;
}

/* Rader's algorithm, Bluestein's, and each operator that makes plans. The sanitizer sees any leak.
 */
Test(no_memory, at_each_step_of_planning_a_transform) {
    assert_ok(mulacc_set_num_threads(1));
    for (int which = 0; which < 6; which++) {
        const mulacc_tensor x =
            signal_operand(MULACC_CF32, SHAPE(which ? 1319 : 1009), ROW_MAJOR, REALS);
        const mulacc_tensor out = signal_operand(MULACC_CF32, shape_of(&x), ROW_MAJOR, UNSET);
        const snapshot before = snapshot_take(&out);
        int failing = 1;
        for (;; failing++) {
            fail_allocations(failing, failing);
            const mulacc_status status = spectral_call(which, &x, &out);
            const int attempts = allocations;
            count_allocations();
            cr_assert((status == MULACC_OK) == (attempts < failing));
            if (status == MULACC_OK)
                break;
            assert_refused(status, MULACC_ERROR_MEMORY, "bytes");
            cr_assert(snapshot_holds(&before, NULL));
        }
        cr_assert(failing > 4);
    }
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
    cr_assert(allocations > 0);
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
    cr_assert(allocations == 0 && all_equal(&p.out, 200));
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
    cr_assert(allocations == 0);
}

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
    cr_assert(count_threads() == threads);

    count_allocations();
    forbid_system_calls();
    bool right = true;
    for (int i = 0; i < 10000; i++)
        right &= product_run(&list[i % 8]) == MULACC_OK && all_equal(&list[i % 8].out, 8);
    syscall(SYS_exit_group, right && allocations == 0 ? CALLS_WERE_CLEAN : EXIT_FAILURE);
}

/* Workers adopt the caller's floating-point mode for a call, and nobody's mode is changed. */
#include "support/assertions.h"

#include <fenv.h>
#include <omp.h>

enum { THREADS = 4 };

/* C has no names for flushing subnormals, but glibc's fenv_t holds the control register. */
#ifdef __x86_64__
#define CONTROL __mxcsr
enum { FLUSH_BITS = 0x8040, FLAG_BITS = 0x3F };
#else
#define CONTROL __fpcr
enum { FLUSH_BITS = 1 << 24, FLAG_BITS = 0 };
#endif

static unsigned mode(void) {
    fenv_t environment;
    fegetenv(&environment);
    return environment.CONTROL & ~FLAG_BITS;
}

static void flush_subnormals(void) {
    fenv_t environment;
    fegetenv(&environment);
    environment.CONTROL |= FLUSH_BITS;
    fesetenv(&environment);
}

static void round_upward(void) { fesetround(FE_UPWARD); }

static void check_mode(product p, void (*change_mode)(void)) {
    const mulacc_context *serial = context_with(1, NULL), *team = context_with(THREADS, NULL);
    unsigned usual_mode = mode();
    omp_set_num_threads(THREADS); /* so that the calls run on the team that is examined below */
    /* Threads inherit their creator's mode, so the pool must exist before it changes. */
    p.context = team;
    mulacc_tensor usual = product_result(p);
    cr_assert(mode() == usual_mode);

    change_mode();
    unsigned changed_mode = mode();
    p.context = serial;
    mulacc_tensor expected = product_result(p);
    cr_assert(!same_bits(&expected, &usual), "the mode had no effect");
    p.context = team;
    /* Several times, since on a busy machine the caller may take every task itself. */
    for (int i = 0; i < 5; i++) {
        mulacc_tensor actual = product_result(p);
        cr_assert(same_bits(&actual, &expected), "%s", product_text(&p));
        cr_assert(mode() == changed_mode);
    }

    fesetenv(FE_DFL_ENV);
    int changed_workers = 0;
#pragma omp parallel num_threads(THREADS) reduction(+ : changed_workers)
    changed_workers += mode() != usual_mode;
    cr_assert(changed_workers == 0);
}

Test(float_mode, rounding) {
    check_mode(dense_product(MULACC_F32, (sizes){400, 400, 200}, 0, REALS), round_upward);
    check_mode(dense_product(MULACC_F64, (sizes){8, 8, 100000}, 0, REALS), round_upward);
}

/* Only the last step is subnormal, because some CPUs are a hundred times slower on those. */
Test(float_mode, flush_to_zero) {
    product p = dense_product(MULACC_F32, (sizes){400, 400, 200}, 0, REALS);
    p.alpha = 0x1p-126;
    check_mode(p, flush_subnormals);
}

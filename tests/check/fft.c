/* Drives an FFT kernel, and the signal kernel that goes with it, through random calls. Half of them
 * are told of a cache so small that short transforms take the paths of long ones. */
#include "check.h"

#include <string.h>

#include "base/type.h"
#include "runtime/context.h"
#include "support/signals.h"

int check_fft_kernel(const struct fft_kernel *kernel, check_options options) {
    static signal_trial *const trials[] = {convolve_fault, convolve_fault, fir_fault, stft_fault,
                                           polyval_fault};
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features =
        kernel->features | (kernel->features ? base->cpu.features & CPU_AVX2 : 0);
    random_restart();
    /* A paired kernel has the split one's context, so skip ahead to other calls. */
    for (int i = 0; kernel->paired && i < 1 << 25; i++)
        random_between(0, 1);
    const int transforms = options.quick ? 250 : 2000,
              signals = kernel->paired ? 0 : transforms / 5;
    int seen = 0;
    for (int i = 0; i < transforms + signals; i++) {
        const layout guard = !options.guard_pages   ? 0
                             : random_between(0, 3) ? GUARD_AFTER
                                                    : GUARD_BEFORE;
        context.cpu.l2_bytes = random_between(0, 1) ? MIB : KIB << random_between(2, 7);
        context.threads = ONE_OF(1, 1, 2, 5);
        const char *fault, *text = "a signal operator";
        if (i < transforms) {
            transform t = random_transform(kernel->type,
                                           i % 16          ? 2500
                                           : options.quick ? 20000
                                                           : 150000,
                                           guard);
            mulacc_choice choice = {.kernel = ""};
            t.context = &context;
            fault = transform_fault(&t, &choice);
            text = transform_text(&t);
            seen += strcmp(choice.kernel, kernel->name) == 0;
        } else {
            const mulacc_type type = i % 2 ? kernel->type : complex_type(kernel->type);
            fault = trials[i % COUNT(trials)](&context, type, guard);
        }
        operands_release();
        if (fault) {
            printf("\ncase %d, with %d bytes of L2: %s\n%s\n", i, (int)context.cpu.l2_bytes, fault,
                   text);
            return 0;
        }
    }
    if (seen < transforms / 50)
        printf("\nonly %d of %d transforms chose this kernel\n", seen, transforms);
    return seen < transforms / 50 ? 0 : seen + signals;
}

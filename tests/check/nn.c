/* Drives a network kernel through random calls of every operator. */
#include "check.h"

#include <stdio.h>
#include <string.h>

#include "nn/kernel.h"
#include "runtime/context.h"
#include "support/network.h"

int check_nn_kernel(const struct nn_kernel *kernel, check_options options) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features = kernel->features;
    random_restart();
    const int calls = NETWORK_TRIALS * (options.quick ? 12 : 150);
    for (int i = 0; i < calls; i++) {
        trial t = {.context = &context, .options = MULACC_OPTIONS_INIT};
        if (options.guard_pages)
            t.guard = random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE;
        /* Only that flag chooses the fused portable kernel over the unfused one. */
        if (kernel->reproducible && (!kernel->features || !random_between(0, 3)))
            t.options.flags = MULACC_REPRODUCIBLE;
        context.threads = ONE_OF(1, 1, 2, 5);
        const char *fault = network_fault(i % NETWORK_TRIALS, &t);
        operands_release();
        if (fault) {
            printf("\ncase %d, of kind %d: %s\n", i, i % NETWORK_TRIALS, fault);
            return 0;
        }
    }
    return calls;
}

int check_attention_on(const struct gemm_kernel *kernel, check_options options) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    random_restart();
    int chosen = 0;
    for (int i = 0; i < (options.quick ? 24 : 200); i++) {
        trial t = {.context = &context, .options = MULACC_OPTIONS_INIT, .only_bf16 = true};
        if (options.guard_pages)
            t.guard = random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE;
        t.options.flags = i % 12 == 0 ? MULACC_REPRODUCIBLE : 0;
        context.cpu.features = kernel->features | (i % 12 == 1 ? kernel->slow_with : 0);
        context.threads = ONE_OF(1, 1, 2, 5);
        const char *fault = attention_fault(&t);
        const bool used = !fault && strcmp(t.kernel, kernel->name) == 0;
        if (used && (t.options.flags || context.cpu.features & kernel->slow_with))
            fault = "the kernel is ruled out, but was chosen";
        chosen += used;
        fault = fault || i % 2 == 0 ? fault : attention_gradient_fault(&t);
        operands_release();
        if (fault) {
            printf("\ncase %d: %s\n", i, fault);
            return 0;
        }
    }
    return chosen;
}

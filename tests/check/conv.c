/* Drives a convolution kernel through random shapes of every
 * algorithm. Half of the calls are told of a cache so small that little operands cross every block.
 */
#include "check.h"

#include <string.h>

#include "conv/kernel.h"
#include "check/kernels/test_only.h"
#include "runtime/context.h"
#include "support/convolution.h"

const struct conv_kernel *conv_kernel_at(int i, const char **name, uint32_t *features) {
    const struct conv_kernel *kernel = mla_conv_kernels[i];
    if (kernel) {
        *name = kernel->name;
        *features = kernel->features;
    }
    return kernel;
}

static conv_types types_for(const struct conv_kernel *kernel, int i) {
    switch (kernel->type) {
    case MULACC_F64:
        return ALL_F64;
    case MULACC_BF16:
        return ALL_BF16;
    case MULACC_S8:
        return ALL_BYTES;
    default:
        return (conv_types[]){ALL_F32, MIXED_FLOATS, ALL_F32, ALL_BYTES}[i % 4];
    }
}

/* In a workspace of just the size that it asks for. Says whether the kernel was the wanted one. */
static const char *fault_in_workspace(convolution *c, const struct conv_kernel *kernel, bool guard,
                                      int *seen) {
    mulacc_choice choice;
    if (convolution_query(&c->p, &choice) != MULACC_OK)
        return mulacc_error_message();
    *seen += strcmp(choice.kernel, kernel->name) == 0;
    c->p.options.workspace_bytes = choice.workspace_bytes;
    c->p.options.workspace =
        guarded_memory(choice.workspace_bytes + (guard ? 0 : CACHE_LINE), guard);
    return convolution_fault(c);
}

int check_conv_kernel(const struct conv_kernel *kernel, check_options options) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    mulacc_context context = *base;
    context.cpu.features = kernel->features;
    guard_convolutions = options.guard_pages;
    random_restart();
    const bool words = type_bits(kernel->type) < 32;
    const struct conv_kernel *first_choice = kernel;
    if (!words && mla_conv_base_kernel(kernel->features, kernel->type, false, &first_choice))
        return 0;
    const bool second_choice = first_choice != kernel;
    const int cases = (words                        ? 300
                       : kernel->type == MULACC_F64 ? 450
                                                    : 1080) /
                      (options.quick ? 10 : 1);
    int seen = 0;
    for (int i = 0; i < cases; i++) {
        const conv_family family = !words ? i % FAMILIES : i % 6 ? ONLY_IMPLICIT : ONLY_POINTWISE;
        convolution c = random_convolution(family, types_for(kernel, i / FAMILIES), kernel->lanes);
        context.cpu.l2_bytes = random_between(0, 1) ? MIB : KIB << random_between(2, 7);
        /* At times the product's table offers kernels of other shapes first. */
        context.cpu.features = kernel->features | (random_between(0, 3) ? 0 : CPU_TEST_ONLY);
        context.threads = ONE_OF(1, 1, 2, 5);
        c.p.context = &context;
        if (second_choice && family == ONLY_FFT)
            c.params.algorithm = MULACC_CONV_IMPLICIT;
        c.p.options.flags |= second_choice ? MULACC_REPRODUCIBLE : 0;
        const char *fault = fault_in_workspace(&c, kernel, options.guard_pages, &seen);
        if (fault)
            printf("\ncase %d, with %d bytes of L2: %s\n%s\n", i, (int)context.cpu.l2_bytes, fault,
                   convolution_text(&c));
        operands_release();
        if (fault)
            return 0;
    }
    guard_convolutions = false;
    if (seen < cases / 8)
        printf("\nonly %d of %d convolutions chose this kernel\n", seen, cases);
    return seen < cases / 8 ? 0 : seen;
}

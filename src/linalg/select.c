/* Chooses the kernels that one element type's routines use on a machine. */
#include "linalg/linalg.h"

/* Folding a wider vector than this takes longer than it saves on a short sum. */
enum { WIDEST_FOR_SHORT_SUMS = 32 };

static const struct linalg_kernel *first_kernel(const struct cpu *cpu, int most_vector_bytes) {
    for (const struct linalg_kernel *const *k = PER_TYPE(kernels); *k; k++)
        if (!((*k)->features & ~cpu->features) && (*k)->vector_bytes <= most_vector_bytes)
            return *k;
    return NULL;
}

struct linalg PER_TYPE(select)(const mulacc_context *context) {
    const struct cpu *cpu = &context->cpu;
    const struct linalg la = {.context = context,
                              .kernel = first_kernel(cpu, INT32_MAX),
                              .for_short_sums = first_kernel(cpu, WIDEST_FOR_SHORT_SUMS),
                              .gemm = find_kernel(cpu->features, REAL_TYPE, false)};
    ASSUME(la.kernel && la.for_short_sums && la.gemm); /* The portable ones need no feature. */
    return la;
}

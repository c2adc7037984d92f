/* Chooses the loops of an element-wise call, and shares them among the threads. */
#include "nn/call.h"
#include "nn/elementwise/problem.h"

/* Starting the innermost loop costs about as much as gathering twenty strided elements. So a loop
 * shorter than SHORT_LOOP gives way to one that is over LONGER_BY times as long, whatever its
 * strides. Both are estimates from that cost. */
enum { SHORT_LOOP = 16, LONGER_BY = 4 };

struct job {
    const struct nn_kernel *kernel;
    const struct elementwise_problem *p;
};

static void run_range(const void *argument, struct range positions, void *memory) {
    (void)memory;
    const struct job *job = argument;
    job->kernel->elementwise(job->p, positions);
}

void mla_nn_elementwise(struct nn_call *call, const slots tensor, struct elementwise_problem *p) {
    ASSUME(!call->context->backend && !p->random == !tensor[INDEX]);
    struct axes *axes = &p->axes;
    mla_find_axes(tensor, OUTPUT, ALL_AXES, BY_STRIDE, 0, axes);
    for (int i = 1; i < axes->rank && axes->axis[0].size < SHORT_LOOP; i++)
        if (axes->axis[i].size > LONGER_BY * axes->axis[0].size) {
            const struct loop first = axes->axis[0];
            axes->axis[0] = axes->axis[i];
            axes->axis[i] = first;
        }
    lines_along(tensor, &axes->axis[0], p->line);
    (void)mla_nn_parallel_for(call, axes->count, 1, 0, run_range, &(struct job){call->kernel, p});
}

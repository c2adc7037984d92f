/* What every network operator does: begin, check its operands, run tasks, and end. */
#include "nn/call.h"

#include "runtime/sharing.h"
#include "runtime/trace.h"

/* The fastest kernel that the CPU can run and that suits the call, or NULL. */
static const struct nn_kernel *find_kernel(uint32_t features, bool reproducible) {
    const struct nn_kernel *const *k = mla_nn_kernels;
    while (*k && ((*k)->features & ~features || (reproducible && !(*k)->reproducible)))
        k++;
    return *k;
}

mulacc_status mla_nn_begin(const char *name, const mulacc_context *context,
                           const mulacc_options *options, struct nn_call *call) {
    TRY(mla_require_cpu(context, name));
    return mla_nn_begin_on_any_device(name, context, options, call);
}

mulacc_status mla_nn_begin_on_any_device(const char *name, const mulacc_context *context,
                                         const mulacc_options *options, struct nn_call *call) {
    TRY(mla_resolve_context(&context));
    call->name = name;
    call->context = context;
    call->start = context->verbose ? mla_now() : 0;
    call->threads = 1;
    call->in_task = false;
    TRY(mla_read_options(context, options, &call->options));
    call->reproducible = call->options.flags & MULACC_REPRODUCIBLE;
    call->kernel = find_kernel(context->cpu.features, call->reproducible);
    if (!call->kernel)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "this build has no kernel for %s on this CPU", name);
    return MULACC_OK;
}

mulacc_status mla_nn_end(const struct nn_call *call, const mulacc_tensor *x) {
    if (call->context->verbose)
        mla_trace(call->start, call->threads, "%s %s %s kernel=%s", call->name,
                  mla_shape_text(x).text, type_name(x->type),
                  call->context->backend ? call->context->backend_name : call->kernel->name);
    return MULACC_OK;
}

struct shared_job {
    range_task *run;
    const void *job;
    int64_t count, tasks;
};

static void run_range(const void *argument, int64_t task, void *memory) {
    const struct shared_job *s = argument;
    s->run(s->job, even_share(s->count, 1, task, s->tasks), memory);
}

/* A short call's operands are likely to be in the caller's cache, so it is shared later than
 * others. */
int mla_nn_threads_for(const struct nn_call *call, double elements) {
    const double ns = elements / ELEMENTS_A_NS;
    return call->in_task || ns < 2 * LEAST_SHARED_NS
               ? 1
               : threads_for(ns, mla_context_threads(call->context));
}

mulacc_status mla_nn_parallel_for(struct nn_call *call, int64_t count, int64_t elements,
                                  int64_t thread_bytes, range_task *run, const void *job) {
    const double all = (double)count * (double)elements;
    struct scratch team = {.threads = count > 1 ? mla_nn_threads_for(call, all) : 1,
                           .thread_bytes = round_up(thread_bytes, CACHE_LINE)};
    if (team.threads == 1 && !thread_bytes) {
        run(job, (struct range){0, count}, NULL);
        return MULACC_OK;
    }
    const struct shared_job shared = {run, job, count,
                                      tasks_for(all / ELEMENTS_A_NS, team.threads, count)};
    TRY(mla_acquire_scratch(call->context, &team, NULL));
    call->threads = team.threads > call->threads ? team.threads : call->threads;
    mla_parallel(&team, shared.tasks, run_range, &shared);
    mla_release_scratch(&team);
    return MULACC_OK;
}

mulacc_status mla_nn_check_float(const char *name, const mulacc_tensor *t,
                                 struct operand *operand) {
    TRY(mla_check_tensor(name, t, operand));
    if (!is_short_float(t->type) || t->quantization)
        return FAIL(MULACC_ERROR_TYPE,
                    "%s is %s; it must be f32, bf16 or f16, with no quantization", name,
                    type_name(t->type));
    return MULACC_OK;
}

mulacc_status mla_nn_check_optional(const char *name, const mulacc_tensor *t,
                                    struct operand *operand) {
    *operand = (struct operand){name, NULL, 0, 0};
    return t ? mla_nn_check_float(name, t, operand) : MULACC_OK;
}

mulacc_status mla_nn_check_like(const char *name, const mulacc_tensor *t, const char *leader,
                                bool is_f64, struct operand *operand) {
    TRY(mla_check_tensor(name, t, operand));
    ASSUME(t);
    if ((t->type == MULACC_F64) != is_f64)
        return FAIL(MULACC_ERROR_TYPE, "%s is %s, but %s is %sf64; f64 goes only with f64", name,
                    type_name(t->type), leader, is_f64 ? "" : "not ");
    if (!is_f64 && is_short_float(t->type) && !t->quantization)
        return MULACC_OK;
    return (is_f64 ? mla_check_real_or_complex : mla_nn_check_float)(name, t, operand);
}

mulacc_status mla_nn_check_shape(const struct operand *operand, const mulacc_tensor *shape) {
    const mulacc_tensor *t = operand->tensor;
    bool fits = !t || t->rank == shape->rank;
    for (int axis = 0; t && fits && axis < t->rank; axis++)
        fits = t->size[axis] == shape->size[axis];
    if (!fits)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; it must be %s", operand->name,
                    mla_shape_text(t).text, mla_shape_text(shape).text);
    return MULACC_OK;
}

mulacc_status mla_nn_check_axis(const struct operand *x, int32_t *axis) {
    const int rank = x->tensor->rank;
    if (*axis < -rank || *axis >= rank)
        return FAIL(MULACC_ERROR_ARGUMENT, "axis is %d, but %s has the shape %s", *axis, x->name,
                    mla_shape_text(x->tensor).text);
    *axis += *axis < 0 ? rank : 0;
    return MULACC_OK;
}

mulacc_status mla_nn_check_overlap(const struct operand *operand, int count, int outputs,
                                   int in_place) {
    for (int out = 0; out < outputs; out++) {
        if (!operand[out].tensor)
            continue;
        TRY(mla_check_self_overlap(&operand[out]));
        for (int i = out + 1; i < count; i++) {
            const bool may_be_same = out == 0 && i >= outputs && i < outputs + in_place;
            if (operand[i].tensor)
                TRY((may_be_same ? mla_check_disjoint_or_same : mla_check_disjoint)(&operand[out],
                                                                                    &operand[i]));
        }
    }
    return MULACC_OK;
}

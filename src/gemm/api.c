/* The exported product: validate, select, run. */
#include "mulacc/gemm.h"

#include "base/error.h"
#include "base/tensor.h"
#include "gemm/methods/methods.h"
#include "gemm/methods/strips.h"
#include "gemm/recent.h"
#include "gemm/run/shortcut.h"
#include "gemm/validate.h"
#include "runtime/trace.h"

struct call {
    mulacc_options options;
    struct gemm_problem problem;
    struct gemm_plan plan;
    struct strips strips; /* if the epilogue is gated */
    struct gram gram;
    int threads;
    mulacc_choice on_device;
};

static mulacc_status read_options(const mulacc_context *context, const mulacc_options *options,
                                  bool runs, struct call *call) {
    TRY(mla_read_options(context, options, &call->options));
    call->threads = context->backend ? 1 : mla_call_threads(context, runs ? &call->options : NULL);
    call->gram.size = 0;
    return MULACC_OK;
}

/* The call has its options. On a GPU, `runs` also enqueues the product. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *a,
                             const mulacc_tensor *b, const mulacc_tensor *out,
                             const mulacc_epilogue *epilogue, bool runs, struct call *call) {
    TRY(mla_gemm_validate(context, a, b, out, epilogue, call->options.flags,
                          runs && !context->backend, &call->problem));
    if (call->problem.batch && context->backend)
        return mla_device_gemm(context, &call->problem, b->type == MULACC_PACKED ? b->data : NULL,
                               &call->options, runs, &call->on_device);
    if (!call->problem.batch)
        return MULACC_OK;
    if (call->problem.epilogue.gated)
        mla_strips_select(&call->problem, &context->cpu, call->threads, &call->strips, &call->plan);
    else if (call->options.flags & MULACC_STRASSEN && mla_strassen_suits(&call->problem))
        mla_strassen_select(&call->problem, &context->cpu, call->threads, &call->plan);
    else if (!mla_gram_select(&call->problem, &context->cpu, call->threads, &call->gram,
                              &call->plan))
        mla_gemm_select(&call->problem, &context->cpu, call->threads, &call->plan);
    return MULACC_OK;
}

static mulacc_choice choice_of(const mulacc_context *context, const struct call *call) {
    if (!call->problem.batch)
        return (mulacc_choice){.threads = 1, .kernel = "none", .method = "empty"};
    if (context->backend)
        return call->on_device;
    return (mulacc_choice){.threads = call->plan.scratch.threads,
                           .workspace_bytes = mla_workspace_bytes(&call->plan.scratch),
                           .kernel = call->plan.kernel->name,
                           .method = mla_gemm_method_name(&call->plan)};
}

/* Those that mulacc_gemm does not try itself: for complex numbers, and for a lone thread. */
static bool try_other_shortcuts(const mulacc_context *context, const struct gemm_arguments *given) {
    const bool serial = mla_context_threads(context) == 1;
    return given->out->type == MULACC_CF32 || given->out->type == MULACC_CF64
               ? try_shortcut(context, given->a, given->b, given->out, given->epilogue, serial, 2)
               : serial && try_shortcut(context, given->a, given->b, given->out, given->epilogue,
                                        true, 1);
}

/* Whether its plan says all that there is to do. */
static bool is_ordinary(const struct call *call) {
    return !call->problem.epilogue.gated && call->plan.method != STRASSEN && !call->gram.size;
}

static __attribute__((noinline)) mulacc_status
any_product(const mulacc_context *context, const mulacc_tensor *a, const mulacc_tensor *b,
            const mulacc_tensor *out, const mulacc_epilogue *epilogue,
            const mulacc_options *options) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    struct call call;
    TRY(read_options(context, options, true, &call));
    const struct gemm_arguments arguments = {&context->cpu, call.threads, call.options.flags, a, b,
                                             out,           epilogue};
    if (!context->takes_shortcuts || !mla_gemm_recall(&arguments, &call.problem, &call.plan)) {
        if (context->takes_shortcuts && !options && out && try_other_shortcuts(context, &arguments))
            return MULACC_OK;
        TRY(prepare(context, a, b, out, epilogue, true, &call));
        if (context->takes_shortcuts && call.problem.batch && is_ordinary(&call))
            mla_gemm_remember(&arguments, &call.problem, &call.plan);
    }
    const bool runs_here = call.problem.batch && !context->backend;
    if (runs_here) {
        TRY(mla_acquire_scratch(context, &call.plan.scratch, &call.options));
        if (call.problem.epilogue.gated)
            mla_strips_run(&call.strips, &call.plan);
        else if (call.plan.method == STRASSEN)
            mla_strassen_run(&call.problem, &context->cpu, call.threads, &call.plan);
        else
            mla_gemm_run(&call.problem, &call.plan);
        if (call.gram.size)
            mla_gram_mirror(&call.gram, &call.problem, &call.plan);
        mla_release_scratch(&call.plan.scratch);
    }
    if (context->verbose) {
        const mulacc_choice choice = choice_of(context, &call);
        mla_trace(start, choice.threads, "gemm %s x %s kernel=%s method=%s%s",
                  mla_shape_text(a).text, mla_shape_text(b).text, choice.kernel, choice.method,
                  runs_here && call.plan.orientation == TRANSPOSED_PROBLEM ? " (transposed)" : "");
    }
    return MULACC_OK;
}

mulacc_status mulacc_gemm(const mulacc_context *context, const mulacc_tensor *a,
                          const mulacc_tensor *b, const mulacc_tensor *out,
                          const mulacc_epilogue *epilogue, const mulacc_options *options) {
    const mulacc_context *known = context ? context : mla_default_context;
    if (known && known->takes_shortcuts && !options &&
        try_shortcut(known, a, b, out, epilogue, false, 1))
        return MULACC_OK;
    return any_product(context, a, b, out, epilogue, options);
}

mulacc_status mulacc_gemm_query(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *epilogue, const mulacc_options *options,
                                mulacc_choice *choice) {
    TRY(mla_resolve_context(&context));
    struct call call;
    TRY(read_options(context, options, false, &call));
    TRY(prepare(context, a, b, out, epilogue, false, &call));
    const mulacc_choice ours = choice_of(context, &call);
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

/* The exported convolution and its plans. */
#include "mulacc/conv.h"

#include <string.h>

#include "base/error.h"
#include "conv/scatter.h"
#include "conv/validate.h"
#include "device/device.h"
#include "mulacc/fft.h"
#include "runtime/trace.h"

static const char *const weight_names[NAMES] = PART_NAMES("w");

mulacc_status mulacc_conv_output_size(const mulacc_tensor *x, const mulacc_tensor *w,
                                      const mulacc_conv_params *params, int64_t *size) {
    mulacc_tensor input, weights;
    struct geometry g;
    struct axis axis[AXES];
    TRY(check_result("size", size));
    TRY(mla_conv_check_shape("x", x, &input));
    TRY(mla_conv_check_shape("w", w, &weights));
    TRY(mla_conv_check_geometry("w", &weights, params, &g));
    TRY(mla_conv_check_input(&g, &input, true, axis));
    for (int a = DEPTH; a < AXES; a++)
        if (axis[a].out < 0)
            return FAIL(
                MULACC_ERROR_ARGUMENT,
                "along axis %d the padding cuts off more than there is, and leaves %lld outputs",
                a + g.rank - AXES, (long long)axis[a].out);
    size[0] = axis[BATCH].out;
    size[1] = g.groups * g.kg;
    for (int at = 2; at < g.rank; at++)
        size[at] = axis[at + AXES - g.rank].out;
    return MULACC_OK;
}

/* No output has been checked yet, so the sizes that guide a plan may be negative, or too large. */
static void bound_sizes(struct axis axis[AXES]) {
    int64_t left = INT64_C(1) << 59;
    for (int a = WIDTH; a >= BATCH; left /= axis[a--].out)
        axis[a].out = max64(1, min64(axis[a].out, left));
}

/* Makes all of a plan but its memory. */
static mulacc_status draft(const mulacc_context *context, const mulacc_tensor *x,
                           const mulacc_tensor *w, const mulacc_conv_params *params, uint32_t flags,
                           struct quantised *weights, mulacc_conv_plan *plan) {
    mulacc_tensor input;
    struct axis axis[AXES];
    *plan = (mulacc_conv_plan){.flags = flags, .allocator = context->allocator};
    TRY(mla_conv_check_shape("x", x, &input));
    TRY(mla_check_quantised(weight_names, w, weights));
    TRY(mla_conv_check_geometry("w", w, params, &plan->geometry));
    TRY(mla_conv_check_input(&plan->geometry, &input, false, axis));
    bound_sizes(axis);
    TRY(mla_conv_check_weights(&plan->geometry, weights, input.type));
    TRY(mla_conv_check_shape("w", w, &plan->w));
    plan->w.type = as_input(w->type);
    plan->x_type = as_input(input.type);
    plan->has_scales = weights->part[SCALE].tensor;
    plan->has_zeros = weights->part[ZERO].tensor;
    return context->backend ? mla_device_conv_draft(context, weights, plan)
                            : mla_conv_select(plan, axis, &context->cpu);
}

static mulacc_status build(const mulacc_context *context, const mulacc_conv_plan *drafted,
                           const struct quantised *weights, mulacc_conv_plan **plan, int *threads) {
    void *memory;
    TRY(mla_check_values(context, weights));
    TRY(mla_allocate(context, "a convolution's weights", drafted->bytes, &memory));
    mulacc_conv_plan *placed = mla_conv_place(drafted, memory);
    const mulacc_status status =
        placed->algorithm->init ? placed->algorithm->init(context, placed) : MULACC_OK;
    if (status) {
        mulacc_conv_plan_destroy(placed);
        return status;
    }
    *threads = mla_conv_pack(context, placed, weights);
    *plan = placed;
    return MULACC_OK;
}

static void trace_call(const mulacc_context *context, const mulacc_conv_plan *plan,
                       const mulacc_tensor *x, const mulacc_choice *choice, int64_t start) {
    if (context->verbose)
        mla_trace(start, choice->threads, "conv%s %s * %s kernel=%s method=%s",
                  plan->geometry.params.transposed ? " (transposed)" : "", mla_shape_text(x).text,
                  mla_shape_text(&plan->w).text, choice->kernel, choice->method);
}

/* With `choice` this only says what it would do. */
static mulacc_status use(const mulacc_context *context, const mulacc_conv_plan *plan,
                         const mulacc_tensor *x, const mulacc_tensor *out,
                         const mulacc_epilogue *epilogue, const mulacc_options *options,
                         mulacc_choice *choice, int64_t start) {
    struct gemm_problem kind;
    struct conv_problem problem;
    mulacc_choice ours;
    TRY(mla_conv_validate(context, plan, x, out, epilogue, !choice && !context->backend, &kind,
                          &problem));
    TRY((context->backend ? mla_device_conv : mla_conv_run)(
        context, plan, &problem, choice ? NULL : options, choice ? choice : &ours));
    if (!choice)
        trace_call(context, plan, x, &ours, start);
    return MULACC_OK;
}

/* Runs a call that has no plan yet, or with `choice` only says what that would do. */
static mulacc_status use_once(const mulacc_context *context, const mulacc_tensor *x,
                              const mulacc_tensor *w, const mulacc_tensor *out,
                              const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
                              const mulacc_options *given, mulacc_choice *choice) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options options;
    struct quantised weights;
    struct operand written;
    struct gemm_problem kind;
    struct conv_problem problem;
    mulacc_conv_plan drafted, *plan;
    TRY(mla_read_options(context, given, &options));
    TRY(draft(context, x, w, params, options.flags, &weights, &drafted));
    TRY(mla_conv_validate(context, &drafted, x, out, epilogue, false, &kind, &problem));
    TRY(mla_check_tensor("out", out, &written));
    TRY(mla_check_disjoint(&written, weights.part));
    TRY(mla_check_parts_disjoint(&written, &weights));
    if (!context->backend && mla_conv_suits_scattering(&drafted, w, &problem)) {
        mulacc_choice ours;
        TRY(mla_conv_scatter(context, &drafted, w, &problem, choice ? NULL : &options,
                             choice ? choice : &ours));
        if (!choice)
            trace_call(context, &drafted, x, &ours, start);
        return MULACC_OK;
    }
    if (choice || context->backend)
        return use(context, &drafted, x, out, epilogue, &options, choice, start);
    TRY(build(context, &drafted, &weights, &plan, &(int){0}));
    const mulacc_status status = use(context, plan, x, out, epilogue, &options, NULL, start);
    mulacc_conv_plan_destroy(plan);
    return status;
}

mulacc_status mulacc_conv(const mulacc_context *context, const mulacc_tensor *x,
                          const mulacc_tensor *w, const mulacc_tensor *out,
                          const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
                          const mulacc_options *given) {
    return use_once(context, x, w, out, params, epilogue, given, NULL);
}

mulacc_status mulacc_conv_query(const mulacc_context *context, const mulacc_tensor *x,
                                const mulacc_tensor *w, const mulacc_tensor *out,
                                const mulacc_conv_params *params, const mulacc_epilogue *epilogue,
                                const mulacc_options *given, mulacc_choice *choice) {
    mulacc_choice ours;
    TRY(use_once(context, x, w, out, params, epilogue, given, &ours));
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

static void trace_packing(const mulacc_context *context, const mulacc_conv_plan *plan,
                          int64_t start, int threads) {
    if (context->verbose)
        mla_trace(start, threads, "conv pack %s kernel=%s method=%s", mla_shape_text(&plan->w).text,
                  context->backend ? context->backend_name : plan->kernel->name,
                  context->backend ? "copy" : plan->algorithm->name);
}

mulacc_status mulacc_conv_plan_create(const mulacc_context *context, const mulacc_tensor *x,
                                      const mulacc_tensor *w, const mulacc_conv_params *params,
                                      const mulacc_options *given, mulacc_conv_plan **plan) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    TRY(check_result("plan", plan));
    mulacc_options options;
    struct quantised weights;
    mulacc_conv_plan drafted;
    int threads = 1;
    TRY(mla_read_options(context, given, &options));
    TRY(draft(context, x, w, params, options.flags, &weights, &drafted));
    TRY(context->backend ? mla_device_conv_build(&drafted, &weights, options.stream, plan)
                         : build(context, &drafted, &weights, plan, &threads));
    trace_packing(context, *plan, start, threads);
    return MULACC_OK;
}

static mulacc_status check_plan(const mulacc_context **context, const mulacc_conv_plan *plan,
                                const mulacc_options *given, mulacc_options *options) {
    TRY(mla_resolve_context(context));
    if (!plan)
        return FAIL(MULACC_ERROR_ARGUMENT, "plan is NULL");
    TRY(mla_check_same_device(*context, "the plan was made", &plan->on_device.context));
    if (plan->kernel && plan->kernel->features & ~(*context)->cpu.features)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "the plan was made for %s, which the context does not allow",
                    plan->kernel->name);
    TRY(mla_read_options(*context, given, options));
    if (options->flags & ~plan->flags)
        return FAIL(MULACC_ERROR_ARGUMENT, "options.flags is 0x%x, but the plan was made with 0x%x",
                    options->flags, plan->flags);
    return MULACC_OK;
}

mulacc_status mulacc_conv_plan_run(const mulacc_context *context, const mulacc_conv_plan *plan,
                                   const mulacc_tensor *x, const mulacc_tensor *out,
                                   const mulacc_epilogue *epilogue, const mulacc_options *given) {
    mulacc_options options;
    TRY(check_plan(&context, plan, given, &options));
    return use(context, plan, x, out, epilogue, &options, NULL, context->verbose ? mla_now() : 0);
}

mulacc_status mulacc_conv_plan_query(const mulacc_context *context, const mulacc_conv_plan *plan,
                                     const mulacc_tensor *x, const mulacc_tensor *out,
                                     const mulacc_epilogue *epilogue, const mulacc_options *given,
                                     mulacc_choice *choice) {
    mulacc_options options;
    mulacc_choice ours;
    TRY(check_plan(&context, plan, given, &options));
    TRY(use(context, plan, x, out, epilogue, &options, &ours, 0));
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

mulacc_status mulacc_conv_plan_repack(const mulacc_context *context, mulacc_conv_plan *plan,
                                      const mulacc_tensor *w, const mulacc_options *given) {
    mulacc_options options;
    struct quantised weights;
    TRY(check_plan(&context, plan, given, &options));
    const int64_t start = context->verbose ? mla_now() : 0;
    TRY(mla_check_quantised(weight_names, w, &weights));
    if (w->rank != plan->w.rank || memcmp(w->size, plan->w.size, w->rank * sizeof w->size[0]) != 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "w has the shape %s, but the plan was made for %s",
                    mla_shape_text(w).text, mla_shape_text(&plan->w).text);
    if (as_input(w->type) != plan->w.type || !weights.part[SCALE].tensor == plan->has_scales ||
        !weights.part[ZERO].tensor == plan->has_zeros)
        return FAIL(MULACC_ERROR_TYPE,
                    "w must be as the plan's was: %s, %s scales and %s zero points",
                    type_name(plan->w.type), plan->has_scales ? "with" : "without",
                    plan->has_zeros ? "with" : "without");
    TRY(mla_conv_check_weights(&plan->geometry, &weights, plan->x_type));
    if (context->backend)
        return mla_device_conv_pack(plan, &weights, options.stream);
    TRY(mla_check_values(context, &weights));
    trace_packing(context, plan, start, mla_conv_pack(context, plan, &weights));
    return MULACC_OK;
}

mulacc_status mulacc_conv_plan_export(const mulacc_context *context, const mulacc_conv_plan *plan,
                                      const mulacc_tensor *codes, const mulacc_tensor *scale,
                                      const mulacc_tensor *zero, const mulacc_options *given) {
    mulacc_options options;
    TRY(check_plan(&context, plan, given, &options));
    const int64_t start = context->verbose ? mla_now() : 0;
    TRY(mla_conv_export(context, plan, (const mulacc_tensor *const[]){codes, scale, zero},
                        options.stream));
    if (context->verbose)
        mla_trace(start, 1, "conv export %s", mla_shape_text(&plan->w).text);
    return MULACC_OK;
}

uint64_t mulacc_conv_plan_bytes(const mulacc_conv_plan *plan) { return plan ? plan->bytes : 0; }

void mulacc_conv_plan_destroy(mulacc_conv_plan *plan) {
    if (!plan)
        return;
    if (plan->on_device.context.backend)
        (void)mulacc_free(&plan->on_device.context, plan->weights, MULACC_ALL_STREAMS);
    for (int i = 0; i < COUNT(plan->fft.plans); i++)
        mulacc_fft_plan_destroy(plan->fft.plans[i]);
    plan->allocator.release(plan->allocator.user, plan);
}

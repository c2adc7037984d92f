/* The exported product: validate, select, run. */
#include "mulacc/gemm.h"

#include "gemm/plan.h"
#include "gemm/small.h"
#include "gemm/validate.h"
#include "runtime/error.h"
#include "runtime/tensor.h"
#include "runtime/trace.h"

struct call {
    mulacc_options options;
    struct gemm_problem problem;
    struct gemm_plan plan;
};

static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *a,
                             const mulacc_tensor *b, const mulacc_tensor *out,
                             const mulacc_epilogue *epilogue, const mulacc_options *options,
                             struct call *call) {
    TRY(mla_read_options(options, &call->options));
    TRY(mla_gemm_validate(context, a, b, out, epilogue, &call->problem));
    call->problem.reproducible = call->options.flags & MULACC_REPRODUCIBLE;
    if (call->problem.batch)
        mla_gemm_select(&call->problem, &context->cpu, mla_context_threads(context), &call->plan);
    return MULACC_OK;
}

static mulacc_choice choice_of(const struct call *call) {
    if (!call->problem.batch)
        return (mulacc_choice){.threads = 1, .kernel = "none", .method = "empty"};
    return (mulacc_choice){.threads = call->plan.scratch.threads,
                           .workspace_bytes = mla_workspace_bytes(&call->plan.scratch),
                           .kernel = call->plan.kernel->name,
                           .method = mla_gemm_method_name(&call->plan)};
}

static __attribute__((noinline)) mulacc_status
any_product(const mulacc_context *context, const mulacc_tensor *a, const mulacc_tensor *b,
            const mulacc_tensor *out, const mulacc_epilogue *epilogue,
            const mulacc_options *options) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    struct call call;
    TRY(prepare(context, a, b, out, epilogue, options, &call));
    if (call.problem.batch) {
        TRY(mla_acquire_scratch(&call.plan.scratch, &call.options));
        mla_gemm_run(&call.problem, &call.plan);
    }
    if (context->verbose) {
        const mulacc_choice choice = choice_of(&call);
        mla_trace(start, choice.threads, "gemm %s x %s kernel=%s method=%s%s",
                  mla_shape_text(a).text, mla_shape_text(b).text, choice.kernel,
                  choice.method, call.problem.batch && call.plan.swapped ? " (transposed)" : "");
    }
    return MULACC_OK;
}

/* Whether a tensor is a matrix of this type, with sizes from 1 to SMALL_SIZE and strides that are
 * not negative and cannot overflow. */
INLINE bool is_small_matrix(const mulacc_tensor *t, mulacc_type type) {
    return t->rank == 2 && t->type == type && !t->quantization && t->data &&
           (((uint64_t)t->size[0] - 1) | ((uint64_t)t->size[1] - 1)) < SMALL_SIZE &&
           (uint64_t)(t->stride[0] | t->stride[1]) <= UINT32_MAX;
}

INLINE struct view view_in_bytes(const mulacc_tensor *t, int64_t bytes) {
    return (struct view){t->data, t->stride[0] * bytes, t->stride[1] * bytes};
}

INLINE bool lies_before(struct view v, int64_t m, int64_t n, int64_t bytes, const char *address) {
    return (uintptr_t)v.data + (m - 1) * v.row + (n - 1) * v.column + bytes <= (uintptr_t)address;
}

/* A 4x4x4 product takes less time than validating in full. This runs the small calls that are
 * plainly valid, with the same result, and leaves every other call and every refusal alone. */
INLINE bool try_small_product(const mulacc_context *context, const mulacc_tensor *a,
                              const mulacc_tensor *b, const mulacc_tensor *out,
                              const mulacc_epilogue *given) {
    if (!a || !b || !out || !is_small_matrix(a, out->type) || !is_small_matrix(b, out->type) ||
        !is_small_matrix(out, out->type))
        return false;
    const int64_t m = a->size[0], n = b->size[1], k = a->size[1];
    if (b->size[0] != k || out->size[0] != m || out->size[1] != n || out->stride[1] != 1 ||
        out->stride[0] < n || !is_small(m, n, k, b->stride[1] == 1))
        return false;
    const struct gemm_kernel *kernel = find_kernel(context->cpu.features, out->type, false);
    if (!kernel)
        return false;

    const int64_t bytes = kernel->bytes;
    struct view view[OPERANDS] = {view_in_bytes(a, bytes), view_in_bytes(b, bytes), view_in_bytes(out, bytes)};
    if (!(lies_before(view[A], m, k, bytes, out->data) || lies_before(view[OUT], m, n, bytes, a->data)) ||
        !(lies_before(view[B], k, n, bytes, out->data) || lies_before(view[OUT], m, n, bytes, b->data)))
        return false;

    struct epilogue epilogue = {.alpha = 1};
    if (given) {
        if (given->struct_size != sizeof *given || given->activation || given->alpha == 0 ||
            given->c || given->bias || given->addend)
            return false;
        epilogue.alpha = given->alpha;
        epilogue.beta = given->beta;
        if (given->beta != 0)
            view[C] = view[OUT];
    }
    run_small(kernel, m, n, k, &epilogue, view);
    return true;
}

mulacc_status mulacc_gemm(const mulacc_context *context, const mulacc_tensor *a,
                          const mulacc_tensor *b, const mulacc_tensor *out,
                          const mulacc_epilogue *epilogue, const mulacc_options *options) {
    const mulacc_context *known = context ? context : mla_default_context;
    if (known && !known->verbose && !options && try_small_product(known, a, b, out, epilogue))
        return MULACC_OK;
    return any_product(context, a, b, out, epilogue, options);
}

mulacc_status mulacc_gemm_query(const mulacc_context *context, const mulacc_tensor *a,
                                const mulacc_tensor *b, const mulacc_tensor *out,
                                const mulacc_epilogue *epilogue, const mulacc_options *options,
                                mulacc_choice *choice) {
    TRY(mla_resolve_context(&context));
    struct call call;
    TRY(prepare(context, a, b, out, epilogue, options, &call));
    const mulacc_choice ours = choice_of(&call);
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

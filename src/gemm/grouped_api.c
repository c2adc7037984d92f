/* The exported grouped product, and its checks. */
#include <stdio.h>

#include "base/error.h"
#include "epilogue/validate.h"
#include "gemm/methods/grouped.h"
#include "mulacc/gemm.h"
#include "runtime/context.h"
#include "runtime/trace.h"

/* ---- One expert's operands ---- */

struct item {
    mulacc_tensor part[PARTS];
    mulacc_quantization quantization;
};

/* Returns one position of the first of `rank` axes. A tensor without that axis broadcasts. */
static const mulacc_tensor *part_of_item(const mulacc_tensor *t, int rank, int64_t index,
                                         mulacc_tensor *to) {
    if (!t || t->rank < rank)
        return t;
    *to = (mulacc_tensor){t->data, t->type, rank - 1, .quantization = NULL};
    if (has_elements(t))
        to->data = address_after(t->data, t->type, index * broadcast_stride(t, rank - 1));
    for (int axis = 1; axis < rank; axis++) {
        to->size[axis - 1] = t->size[axis];
        to->stride[axis - 1] = t->stride[axis];
    }
    return to;
}

/* The same for a tensor together with its scales and zero points. */
static const mulacc_tensor *item_of(const struct quantised *all, int rank, int64_t index,
                                    struct item *to) {
    const mulacc_tensor *whole = all->part[CODES].tensor;
    const mulacc_tensor *item = part_of_item(whole, rank, index, &to->part[CODES]);
    if (item == whole || !whole->quantization)
        return item;
    to->quantization =
        (mulacc_quantization){sizeof to->quantization,
                              -1 - all->group_from_end,
                              part_of_item(all->part[SCALE].tensor, rank, index, &to->part[SCALE]),
                              part_of_item(all->part[ZERO].tensor, rank, index, &to->part[ZERO]),
                              all->group_shift ? INT64_C(1) << all->group_shift : 0,
                              all->table};
    to->part[CODES].quantization = &to->quantization;
    return item;
}

static __attribute__((cold, noinline)) mulacc_status blame_expert(mulacc_status status,
                                                                  int64_t expert) {
    char reason[448];
    (void)snprintf(reason, sizeof reason, "%s", mulacc_error_message());
    return FAIL(status, "with expert %lld as b: %s", (long long)expert, reason);
}

mulacc_status mla_grouped_problem(const struct grouped_call *call, int64_t expert,
                                  unsigned read_values, struct gemm_problem *problem) {
    struct item weights, bias;
    const mulacc_tensor *b =
        call->list ? call->list[expert] : item_of(&call->stack, 3, expert, &weights);
    mulacc_epilogue epilogue = call->epilogue;
    epilogue.bias = item_of(&call->bias, 2, expert, &bias);
    const mulacc_status status = mla_gemm_validate_expert(
        call->context, call->a, b, call->out, &epilogue, call->flags, read_values, problem);
    return status ? blame_expert(status, expert) : MULACC_OK;
}

/* ---- What all the experts share ---- */

static mulacc_status check_rank(const struct operand *operand, int rank) {
    if (operand->tensor->rank != rank)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s; in a grouped product it must be a %s", operand->name,
                    mla_shape_text(operand->tensor).text, rank == 1 ? "vector" : "matrix");
    return MULACC_OK;
}

/* Checks a vector of indices, but not their values. */
static mulacc_status check_list(const char *name, const mulacc_tensor *t, const struct operand *out,
                                struct operand *operand, struct row_list *list) {
    TRY(mla_check_indices(name, t, operand));
    TRY(check_rank(operand, 1));
    *list = (struct row_list){t->data, broadcast_stride(t, 0), t->type};
    return mla_check_disjoint(out, operand);
}

/* Checks a tensor whose first of `rank` axes goes over the experts, if it has so many. */
static mulacc_status check_stack(const char *const names[NAMES], const mulacc_tensor *t, int rank,
                                 struct quantised *stack) {
    TRY(mla_check_quantised(names, t, stack));
    if (t->rank != rank)
        return MULACC_OK;
    if (stack->group_from_end == rank - 1)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "%s has groups along axis 0, which is the experts'",
                    names[CODES]);
    if (has_elements(t) && broadcast_stride(t, rank - 1) % elements_per_byte(t->type))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "%s.stride[0] is 1, so its experts share bytes; each must start a byte",
                    names[CODES]);
    return MULACC_OK;
}

static mulacc_status check_experts(const mulacc_tensor *const *experts, int64_t tensors,
                                   struct grouped_call *call) {
    static const char *const names[NAMES] = PART_NAMES("experts[0]");
    if (!experts && tensors)
        return FAIL(MULACC_ERROR_ARGUMENT, "experts is NULL, but tensors is %lld",
                    (long long)tensors);
    const bool is_stack = tensors == 1 && experts[0] && experts[0]->rank == 3;
    call->list = is_stack ? NULL : experts;
    if (is_stack)
        TRY(check_stack(names, experts[0], 3, &call->stack));
    const int64_t given = is_stack ? experts[0]->size[0] : tensors;
    if (given != call->experts)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "there are %lld experts, but counts has %lld elements; it needs one for each",
                    (long long)given, (long long)call->experts);
    const mulacc_tensor *bias = call->epilogue.bias;
    if (!bias)
        return MULACC_OK;
    TRY(check_stack(mla_term_names[BIAS - FIRST_TERM], bias, 2, &call->bias));
    if (bias->rank > 2 || (bias->rank == 2 && bias->size[0] != 1 && bias->size[0] != call->experts))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "epilogue.bias has the shape %s; it must have one row, or one for each of the "
                    "%lld experts",
                    mla_shape_text(bias).text, (long long)call->experts);
    return MULACC_OK;
}

static mulacc_status check_counts(const struct grouped_call *call, const struct operand *counts,
                                  int64_t rows) {
    int64_t left = rows, expert = 0;
    for (; expert < call->experts; expert++) {
        const int64_t count = listed_row(call->counts, expert);
        if (count < 0 || count > left)
            break;
        left -= count;
    }
    if (expert == call->experts && !left)
        return MULACC_OK;
    TRY(mla_check_index_range(counts, 0, rows, rows, "rows"));
    if (expert < call->experts)
        return FAIL(MULACC_ERROR_ARGUMENT, "counts adds up to more than the %lld rows",
                    (long long)rows);
    return FAIL(MULACC_ERROR_ARGUMENT, "counts adds up to %lld, but there are %lld rows",
                (long long)(rows - left), (long long)rows);
}

/* Two tasks that wrote one row would race. */
static mulacc_status check_distinct(const struct grouped_call *call, int64_t rows) {
    struct scratch scratch = {.threads = 1,
                              .shared_bytes = round_up(div_up(call->out->size[0], 8), CACHE_LINE)};
    TRY(mla_acquire_scratch(call->context, &scratch, NULL));
    unsigned char *seen = (unsigned char *)scratch.shared;
    for (int64_t i = 0; i < rows; i++)
        seen[listed_row(call->out_rows, i) / 8] = 0;
    mulacc_status status = MULACC_OK;
    for (int64_t i = 0; i < rows && !status; i++) {
        const int64_t row = listed_row(call->out_rows, i);
        if (seen[row / 8] >> row % 8 & 1)
            status = FAIL(MULACC_ERROR_INDEX,
                          "out_rows[%lld] is %lld, as is an earlier one; no two may be equal",
                          (long long)i, (long long)row);
        seen[row / 8] |= 1 << row % 8;
    }
    mla_release_scratch(&scratch);
    return status;
}

static mulacc_status check_rows(const mulacc_grouped_params *params, const struct operand *counts,
                                const struct operand *out, struct grouped_call *call) {
    struct operand from = {"a", call->a, 0, 0}, to = *out;
    if (params->a_rows)
        TRY(check_list("a_rows", params->a_rows, out, &from, &call->a_rows));
    if (params->out_rows)
        TRY(check_list("out_rows", params->out_rows, out, &to, &call->out_rows));
    const int64_t rows = from.tensor->size[0], in_a = call->a->size[0], in_out = call->out->size[0];
    if (to.tensor->size[0] != rows)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "%s has the shape %s and %s the shape %s; they must have as many rows",
                    from.name, mla_shape_text(from.tensor).text, to.name,
                    mla_shape_text(to.tensor).text);
    call->rows = rows;
    if (call->context->backend)
        return MULACC_OK;
    TRY(check_counts(call, counts, rows));
    if (params->a_rows)
        TRY(mla_check_index_range(&from, 0, in_a - 1, in_a, "rows of a"));
    if (!params->out_rows)
        return MULACC_OK;
    TRY(mla_check_index_range(&to, 0, in_out - 1, in_out, "rows of out"));
    return rows > 1 && has_elements(call->out) ? check_distinct(call, rows) : MULACC_OK;
}

mulacc_status mulacc_grouped_gemm(const mulacc_context *context, const mulacc_tensor *a,
                                  const mulacc_tensor *const *experts, int64_t tensors,
                                  const mulacc_tensor *counts, const mulacc_tensor *out,
                                  const mulacc_grouped_params *given,
                                  const mulacc_epilogue *epilogue,
                                  const mulacc_options *given_options) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options options;
    mulacc_grouped_params params = MULACC_GROUPED_PARAMS_INIT;
    TRY(mla_read_options(context, given_options, &options));
    TRY(mla_read_struct("params", given, &params, sizeof params));
    struct grouped_call call = {context, options.flags, a, out, .list = NULL};
    TRY(mla_read_epilogue(epilogue, &call.epilogue));

    struct operand input, output, sizes;
    TRY(mla_check_tensor("a", a, &input));
    TRY(check_rank(&input, 2));
    TRY(mla_check_tensor("out", out, &output));
    TRY(check_rank(&output, 2));
    TRY(mla_check_self_overlap(&output));
    TRY(check_list("counts", counts, &output, &sizes, &call.counts));
    call.experts = counts->size[0];
    TRY(check_experts(experts, tensors, &call));
    TRY(check_rows(&params, &sizes, &output, &call));
    int threads = 1;
    TRY(context->backend ? mla_device_grouped(&call, &output, &options)
                         : mla_grouped_run(&call, &threads));
    if (context->verbose)
        mla_trace(start, threads, "grouped_gemm %s x %lld experts to %s", mla_shape_text(a).text,
                  (long long)call.experts, mla_shape_text(out).text);
    return MULACC_OK;
}

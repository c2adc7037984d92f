/* Hands a grouped product to a back end. */
#include "gemm/device_grouped.h"

#include "base/error.h"
#include "device/device.h"
#include "gemm/methods/grouped.h"
#include "gemm/pack/packed.h"
#include "gemm/validate.h"

static mulacc_status describe_expert(const struct grouped_call *call, int64_t expert,
                                     struct device_product *product) {
    struct gemm_problem p;
    TRY(mla_grouped_problem(call, expert, 0, &p));
    if (p.type == MULACC_S32 || p.quantizes_a)
        return mla_require_cpu(call->context, "grouped product of integer or quantised rows");
    const mulacc_tensor *b = call->list ? call->list[expert] : NULL;
    const mulacc_packed *packed = b && b->type == MULACC_PACKED ? b->data : NULL;
    if (blocks_of(packed))
        return mla_require_cpu(call->context, "grouped product of block formats");
    mla_describe_product(&p, call->flags, 0, product);
    product->is_packed = packed;
    return MULACC_OK;
}

static struct device_expert distance(const struct device_operand *from,
                                     const struct device_operand *to) {
    return (struct device_expert){
        (int64_t)((uintptr_t)to->codes.data - (uintptr_t)from->codes.data),
        (int64_t)((uintptr_t)to->scale.data - (uintptr_t)from->scale.data),
        (int64_t)((uintptr_t)to->zero.data - (uintptr_t)from->zero.data)};
}

static bool lie_alike(const struct device_matrix *x, const struct device_matrix *y) {
    return !x->data == !y->data && x->type == y->type && x->row == y->row && x->column == y->column;
}

static bool are_alike(const struct device_product *x, const struct device_product *y) {
    const struct device_quantization *p = &x->quantization, *q = &y->quantization;
    bool same = x->is_packed == y->is_packed && p->group_shift == q->group_shift &&
                p->has_table == q->has_table;
    for (int i = 0; i < COUNT(p->table); i++)
        same &= p->table[i] == q->table[i];
    return same && lie_alike(&x->b.codes, &y->b.codes) && lie_alike(&x->b.scale, &y->b.scale) &&
           lie_alike(&x->b.zero, &y->b.zero);
}

static mulacc_status list_experts(const struct grouped_call *call, const struct device_grouped *g,
                                  struct device_expert *list) {
    for (int64_t expert = 0; expert < call->experts; expert++) {
        struct device_product own;
        TRY(describe_expert(call, expert, &own));
        if (!are_alike(&g->first, &own))
            return FAIL(MULACC_ERROR_UNSUPPORTED,
                        "experts[%lld] differs from the first in its strides or quantization; on a "
                        "GPU they must all be alike",
                        (long long)expert);
        for (int view = B; view < VIEWS && own.k; view += OPERANDS) {
            const struct device_matrix *m = mla_device_view(&own, view);
            if (m->data)
                TRY(mla_check_on_device(call->context, "an expert", m->data, m->type));
        }
        list[expert] = distance(&g->first.b, &own.b);
    }
    return MULACC_OK;
}

static mulacc_status describe_list(const mulacc_context *context, const char *name,
                                   struct row_list list, struct device_matrix *m) {
    *m = (struct device_matrix){(char *)list.data, list.stride, .type = list.type};
    return list.data ? mla_check_on_device(context, name, list.data, list.type) : MULACC_OK;
}

/* Every expert of a stack is like the first but for its place. */
static mulacc_status check_apart(const struct operand *out, const struct quantised *stack) {
    for (int part = 0; part < PARTS; part++)
        if (stack->part[part].tensor)
            TRY(mla_check_disjoint(out, &stack->part[part]));
    return MULACC_OK;
}

mulacc_status mla_device_grouped(const struct grouped_call *call, const struct operand *out,
                                 const mulacc_options *options) {
    const mulacc_context *context = call->context;
    if (!call->rows || !has_elements(call->out))
        return MULACC_OK;
    if (!call->experts)
        return FAIL(MULACC_ERROR_ARGUMENT, "there are %lld rows, but no experts",
                    (long long)call->rows);
    struct device_grouped g = {
        .experts = call->experts, .rows = call->rows, .rows_of_a = call->a->size[0]};
    struct device_product second;
    TRY(describe_expert(call, 0, &g.first));
    TRY(describe_expert(call, call->experts > 1, &second));
    TRY(check_apart(out, &call->stack));
    TRY(check_apart(out, &call->bias));
    g.step = distance(&g.first.b, &second.b);
    g.bias_step = distance(&g.first.bias, &second.bias);
    const type_set types = mla_product_types(&g.first);
    TRY(mla_check_served(context, BACKEND_GROUPED_GEMM, types));
    TRY(mla_check_product_places(context, mla_gemm_rules.names, &g.first));
    TRY(describe_list(context, "counts", call->counts, &g.counts));
    TRY(describe_list(context, "a_rows", call->a_rows, &g.a_rows));
    TRY(describe_list(context, "out_rows", call->out_rows, &g.out_rows));
    if (!call->list)
        return mla_device_run(context, BACKEND_GROUPED_GEMM, types, &g, options, NULL);

    struct scratch table = {.threads = 1,
                            .shared_bytes =
                                round_up(call->experts * (int64_t)sizeof *g.list, CACHE_LINE)};
    TRY(mla_acquire_scratch(context, &table, NULL));
    g.list = (struct device_expert *)table.shared;
    mulacc_status status = list_experts(call, &g, (struct device_expert *)table.shared);
    if (!status)
        status = mla_device_run(context, BACKEND_GROUPED_GEMM, types, &g, options, NULL);
    mla_release_scratch(&table);
    return status;
}

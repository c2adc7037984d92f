/* Runs a product on the kernel under test, with the plan that selection makes or a changed one. */
#include "planned.h"

#include <stdio.h>

#include "base/error.h"
#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"
#include "gemm/validate.h"

const struct gemm_kernel *wanted;
mulacc_context context;
check_options options;
unsigned methods_seen;
int cases, cases_on_wanted;

void use_kernel(const struct gemm_kernel *kernel) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    wanted = kernel;
    context = *base;
    context.cpu.features = kernel->features;
    context.threads = 1;
}

bool is_second_choice(void) {
    return wanted->is_base && find_kernel(wanted->features, wanted->type, false) != wanted;
}

bool is_low_precision(void) { return type_bits(wanted->type) < 32; }

static bool is_in_range(int64_t m) {
    return m >= wanted->min_m && (!wanted->max_m || m <= wanted->max_m);
}

product for_kernel(product p) {
    p.context = &context;
    p.options.flags |= is_second_choice() ? MULACC_REPRODUCIBLE : 0;
    return p;
}

/* Makes random changes to the plan, of the kinds that any kernel must accept. */
static void shrink_blocks(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    if (plan->method == ACROSS) {
        plan->nc = min64(plan->nc, kernel->nr * random_between(1, 2));
        return;
    }
    if (kernel->direct && plan->multiply == kernel->direct->multiply_to_bf16) { /* for one chunk */
        plan->multiply = kernel->multiply;
        plan->write_out = THROUGH_SCRATCH;
    }
    const bool grouped = p->quantizes_a || p->group_shift != ONE_GROUP;
    const bool packs_tiles = !kernel->is_base && (kernel->pack_a || kernel->convert_a);
    const struct block_matrix *blocks = blocks_of(p->packed);
    plan->kc =
        max64(grouped ? 128 : KC_UNIT, kernel->k_unit) * (grouped ? 1 : random_between(1, 3));
    if (blocks)
        plan->kc = max64(blocks->format->weights, kernel->k_unit) * random_between(1, 3);
    plan->nc = column_unit(plan) * random_between(1, 2);
    plan->group = round_up(random_between(1, 20), packs_tiles ? plan->mr : 1);
    plan->mc = random_between(1, 40);
    plan->prefetch.streams =
        plan->method == TILED && random_between(0, 1) ? NEXT_PANEL_AND_ROWS : NO_STREAMS;
    plan->prefetch.in_windows = random_between(0, 1);
    if (random_between(0, 3) == 0)
        plan->write_out = THROUGH_SCRATCH;
    if (plan->a.packing == A_IN_PLACE && random_between(0, 3) == 0)
        plan->a.packing = has_low_precision_b(p) ? A_CONVERTED : A_PACKED;
    plan->a.reuse = plan->a.packing == A_IN_PLACE
                        ? FOR_ONE_PANEL
                        : (enum a_reuse)ONE_OF(FOR_ONE_PANEL, FOR_ONE_CHUNK, FOR_ALL_PANELS);
    plan->sweep = plan->a.reuse == FOR_ALL_PANELS ? 1 : random_between(1, 3);
    if (plan->b.source == B_IN_PLACE && plan->method == TILED && random_between(0, 1))
        plan->b.source = B_PACKED;
    if (plan->b.source == B_PREPACKED && p->type_of[B] != MULACC_F16 && !blocks &&
        random_between(0, 3) == 0)
        plan->b.source = B_REPACKED;
    plan->prefetch.packs_ahead = plan->kernel->is_base && !has_low_precision_b(p) &&
                                 plan->b.source == B_PACKED && !plan->b.conversion &&
                                 p->view[B].column == plan->base->bytes && random_between(0, 1);
    plan->row_tasks = random_between(1, min64(3, div_up(p->m, plan->mr)));
    plan->column_tasks = random_between(1, min64(3, div_up(p->n, column_unit(plan))));
    plan->split_chunks = p->k > plan->kc && random_between(0, 3) == 0 ? random_between(1, 4) : 0;
    plan->runs =
        p->batch == 1 && plan->method == TILED && !plan->split_chunks && random_between(0, 1)
            ? plan->column_tasks + random_between(1, 5)
            : 0;
    plan->band = random_between(1, 3);
    plan->adding_tasks = random_between(1, 9);
    mla_gemm_lay_out(p, plan);
}

/* Whether selection kept to the wanted kernel's range of m. Small real products may stay with the
 * base kernel, which also has the only sums of rows. */
static bool chose_rightly(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (plan->kernel == wanted)
        return is_in_range(p->m);
    return !wanted->is_base &&
           (!is_in_range(p->m) || plan->method == AXPY || plan->method == ACROSS ||
            (!is_low_precision() && !p->packed && is_small(p->m, p->n, p->k)));
}

/* Another kernel may need no more features than the wanted base kernel, and would take its cases.
 * So once that has been found, the rest of selection is told of no features. */
static void select_on_base(struct gemm_problem *problem, struct gemm_plan *plan) {
    struct cpu plain = context.cpu;
    plain.features = 0;
    *plan = (struct gemm_plan){.base = base_kernel_of(problem, context.cpu.features)};
    if (!problem->k || !mla_across_select(problem, &plain, 1, plan))
        mla_gemm_plan(problem, &plain, 1, plan);
}

static mulacc_status run_planned(const product *p, bool shrink) {
    const mulacc_epilogue epilogue = epilogue_of(p);
    struct gemm_problem problem;
    struct gemm_plan plan;
    TRY(mla_gemm_validate(&context, &p->a, b_of(p), &p->out, &epilogue, p->options.flags, true,
                          &problem));
    const bool strassen = p->options.flags & MULACC_STRASSEN;
    if (strassen)
        mla_strassen_select(&problem, &context.cpu, 1, &plan);
    else if (wanted->is_base)
        select_on_base(&problem, &plan);
    else
        mla_gemm_select(&problem, &context.cpu, 1, &plan);
    if (!chose_rightly(&problem, &plan))
        return FAIL(MULACC_ERROR_UNSUPPORTED, "%s was chosen", plan.kernel->name);
    methods_seen |= (unsigned)(plan.kernel == wanted) << plan.method;
    cases_on_wanted += plan.kernel == wanted;
    if (shrink && plan.method != SMALL)
        shrink_blocks(&problem, &plan);

    mulacc_options call = p->options;
    call.workspace_bytes = mla_workspace_bytes(&plan.scratch);
    call.workspace = guarded_memory(call.workspace_bytes + (options.guard_pages ? 0 : CACHE_LINE),
                                    options.guard_pages);
    TRY(mla_acquire_scratch(&context, &plan.scratch, &call));
    if (strassen)
        mla_strassen_run(&problem, &context.cpu, 1, &plan);
    else
        mla_gemm_run(&problem, &plan);
    return MULACC_OK;
}

mulacc_status run_as_chosen(const product *p) { return run_planned(p, false); }
mulacc_status run_in_tiny_blocks(const product *p) { return run_planned(p, true); }

bool passes(const product *p, mulacc_status (*run)(const product *)) {
    const char *fault = product_fault(p, run);
    if (fault)
        printf("\n%s\n%s\n", fault, product_text(p));
    operands_release();
    cases++;
    return !fault;
}

layout random_guard(void) {
    return !options.guard_pages ? 0 : random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE;
}

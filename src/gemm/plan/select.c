/* Plans a real product for the driver, from its sizes and strides and a description of the CPU. */
#include "gemm/plan/select.h"

/* The transpose of a product is better where it has this many times more columns. An estimate. */
enum { MUCH_WIDER = 4 };

void mla_gemm_transpose(struct gemm_problem *p) {
    const int64_t m = p->m;
    p->m = p->n;
    p->n = m;
    for (int i = 0; i < p->views; i += OPERANDS) {
        const struct view a = p->view[i + A];
        p->view[i + A] = p->view[i + B];
        p->view[i + B] = a;
        const mulacc_type type = p->type_of[i + A];
        p->type_of[i + A] = p->type_of[i + B];
        p->type_of[i + B] = type;
        for (int axis = 0; axis < p->batch_rank; axis++) {
            const ptrdiff_t stride = p->batch_stride[axis][i + A];
            p->batch_stride[axis][i + A] = p->batch_stride[axis][i + B];
            p->batch_stride[axis][i + B] = stride;
        }
    }
    for (int i = 0; i < p->views; i++)
        p->view[i] = view_transposed(p->view[i]);
}

/* The rule for a product with a low-precision operand. With few columns, the lanes are better spent
 * on the rows, so an unpacked B may trade places with an A of its kind, unless k is too short
 * to repay transposing the output, which may spare transposing A. So may one whose output is
 * column-major. */
static bool is_better_transposed(const struct gemm_problem *p, int nr) {
    const int64_t out_bytes = type_bytes(p->type_of[OUT]);
    if (p->packed || is_integer(p->type_of[A]) != is_integer(p->type_of[B]))
        return false;
    const bool transposes_a = p->view[A].row == type_bytes(p->type_of[A]);
    if (p->n < nr / 2 || p->m < nr / 2)
        return p->m > MUCH_WIDER * p->n &&
               (p->n <= NARROW_ROW || p->k >= (transposes_a ? 1 : MUCH_WIDER) * p->n ||
                p->view[OUT].column != out_bytes);
    return p->view[OUT].column != out_bytes && p->view[OUT].row == out_bytes;
}

/* Clearing the whole plan would add a tenth to the time of a small product. */
void mla_gemm_set_defaults(const struct gemm_problem *p, struct gemm_plan *plan) {
    plan->kernel = plan->base;
    plan->orientation = AS_GIVEN;
    plan->a = (struct a_plan){.packing = A_IN_PLACE, .reuse = FOR_ONE_PANEL};
    plan->b = (struct b_plan){.source = B_IN_PLACE, .conversion = B_UNCONVERTED};
    plan->write_out = FROM_REGISTERS;
    plan->prefetch.packs_ahead = false;
    plan->epilogue = epilogue_pass_for(plan->base->epilogue, p->structure.is_complex,
                                       p->mixed_epilogue, p->type_of[OUT]);
    plan->row_tasks = plan->column_tasks = plan->band = plan->adding_tasks = plan->item_tasks = 1;
    plan->sweep = 1;
    plan->runs = plan->split_chunks = plan->sharers = 0;
    plan->scratch = (struct scratch){.threads = 1};
}

/* An item of a batch is one group if L1 can hold its packed rows and its accumulators. It then runs
 * with little set-up, and an operand that the items share is packed only once. */
static void join_groups(const struct gemm_problem *p, struct gemm_plan *plan) {
    if (p->batch == 1 || p->n > plan->nc || p->k > plan->kc || plan->overrides.writer ||
        plan->prefetch.streams != NO_STREAMS)
        return;
    const int64_t row =
        odd_lines(p->k * plan->a.step_bytes) + odd_lines(plan->nc * plan->base->bytes);
    if (p->m <= 2 * L1_BUDGET / row)
        plan->group = max64(plan->group, round_up(p->m, plan->mr));
}

void mla_gemm_finish_plan(const struct gemm_problem *p, const struct cpu *cpu, double item_cost,
                          int threads, struct gemm_plan *plan) {
    mla_gemm_choose_tasks(p, cpu, item_cost, threads, plan);
    if (has_no_blocks(plan))
        return;
    join_groups(p, plan);
    mla_gemm_choose_rows(p, cpu, plan);
    mla_gemm_lay_out(p, plan);
}

void mla_gemm_plan(struct gemm_problem *p, const struct cpu *cpu, int threads,
                   struct gemm_plan *plan) {
    mla_gemm_set_defaults(p, plan);
    if ((has_low_precision_b(p) || type_bits(p->type_of[A]) < 32) &&
        is_better_transposed(p, plan->base->nr)) {
        plan->orientation = TRANSPOSED_PROBLEM;
        mla_gemm_transpose(p);
    }
    const double cost = blocks_of(p->packed)     ? mla_gemm_select_blocks(p, cpu, plan)
                        : has_low_precision_b(p) ? mla_gemm_select_low_precision(p, cpu, plan)
                                                 : mla_gemm_select_real(p, cpu, threads, plan);
    mla_gemm_finish_plan(p, cpu, cost, threads, plan);
}

const char *mla_gemm_method_name(const struct gemm_plan *plan) {
    static const char *const names[][2] = {[SMALL] = {"small", "small"},
                                           [TILED] = {"tiled", "tiled, split k"},
                                           [STREAMED] = {"streamed", "streamed, split k"},
                                           [DOT] = {"dot", "dot, split k"},
                                           [AXPY] = {"axpy", "axpy, split k"},
                                           [ACROSS] = {"across", "across"},
                                           [NARROW] = {"narrow", "narrow, split k"},
                                           [STRASSEN] = {"Strassen", "Strassen"}};
    return names[plan->method][plan->split_chunks > 0];
}

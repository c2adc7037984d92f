/* Chooses how to run a product whose B is packed weights in a block format. */
#include "gemm/plan/select.h"

enum {
    /* The steps of a chunk whose panel is expanded, for an A of bytes. Chosen on Ice Lake. */
    TILED_KC_BYTES = 2 * KIB,
    /* Weights that are read once are best read from end to end. A's rows then come from L2. */
    NARROW_KC = 16 * KIB,
    /* Several tiles read a chunk of a micro-panel in turn, while the next one arrives. */
    SHARED_KC = KIB,
    /* Such weights are not kept, so a panel's width only bounds the accumulators. */
    NARROW_COLUMNS = 2 * KIB,
    /* The head start that memory needs where they are fetched as one stream. Chosen on Zen 5. */
    STREAM_LEAD_BYTES = 6 * KIB
};

/* Of a byte of weights from memory, at about 20 GB/s. An estimate. */
static const double byte_cost = 0.25;

static void choose_microkernel(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct special_microkernel *few = &kernel->few_rows_of_blocks;
    /* A base kernel's microkernel for few rows may round a weight otherwise than the formula, and
     * overflow on the way to it. */
    const bool needs_formula =
        kernel->is_base && (p->reproducible || p->packed->blocks.has_extreme_scales);
    const bool narrow = !kernel->expand_blocks || (p->m <= few->few_rows && !needs_formula);
    plan->method = narrow ? NARROW : TILED;
    plan->multiply = narrow ? few->multiply : kernel->multiply;
    plan->mr = narrow ? few->mr : tile_height(kernel, p->n);
}

static void choose_forms(const struct gemm_problem *p, const struct block_format *format,
                         struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    plan->a.form = (struct row_form){.type = kernel->row_type, .k_unit = kernel->k_unit};
    if (p->quantizes_a) {
        plan->a.form.group_shift = summed_group_shift(format);
        plan->a.form.blocks = format;
        plan->b.scale_rows = 1 + format->has_offset;
    }
    plan->a.step_bytes = row_step_bytes(kernel->row_type);
    const bool is_ready =
        !p->quantizes_a && p->type_of[A] == MULACC_F32 && p->view[A].column == sizeof(float);
    plan->a.packing = is_ready ? A_IN_PLACE : A_CONVERTED;
    plan->b.source = B_PREPACKED;
    plan->b.conversion = plan->method == TILED ? B_EXPANDED : B_UNCONVERTED;
    plan->b.step = kernel->nr * INT64_C(4);
}

static int64_t longest_chunk(const struct gemm_problem *p, const struct gemm_plan *plan,
                             int64_t panel_bytes) {
    if (p->reproducible)
        return REPRODUCIBLE_KC;
    if (plan->method == NARROW)
        return p->m > plan->mr ? SHARED_KC : p->quantizes_a ? NARROW_KC : LONGEST_KC;
    return max64(KIB, min64(TILED_KC_BYTES, panel_bytes / LEAST_PANEL_COLUMNS)) /
           plan->a.step_bytes;
}

static void choose_panel(const struct gemm_problem *p, const struct block_format *format,
                         int64_t l2_bytes, struct gemm_plan *plan) {
    const int64_t panel_bytes = usual_panel_bytes(l2_bytes);
    plan->kc = even_block(p->k, longest_chunk(p, plan, panel_bytes),
                          max64(format->weights, plan->kernel->k_unit));
    const int64_t columns = plan->method == NARROW
                                ? NARROW_COLUMNS
                                : panel_bytes * plan->kernel->nr / micropanel_bytes(plan, plan->kc);
    plan->nc =
        even_panel(p, plan, min64(columns, GROUP_OUTPUT_BYTES / plan->base->bytes / plan->group));
}

static struct prefetch_plan choose_prefetches(const struct gemm_plan *plan, const struct cpu *cpu) {
    if (plan->method == NARROW)
        return (struct prefetch_plan){.b_bytes = STREAM_LEAD_BYTES,
                                      .in_windows = !cpu->prefers_one_stream};
    /* No microkernel but the base kernel's takes a distance. */
    return (struct prefetch_plan){
        NEXT_PANEL_AND_ROWS,
        .b_steps = plan->multiply == plan->base->multiply ? B_PREFETCH_STEPS : 0};
}

double mla_gemm_select_blocks(const struct gemm_problem *p, const struct cpu *cpu,
                              struct gemm_plan *plan) {
    const struct block_format *format = p->packed->blocks.format;
    plan->kernel =
        p->quantizes_a ? mla_gemm_choose_kernel(p, cpu->features, plan->base) : plan->base;
    choose_microkernel(p, plan);
    choose_forms(p, format, plan);
    plan->write_out = write_out_of(p, plan);
    plan->group = plan->method == NARROW ? p->m : rows_together(p, plan->mr, true);
    choose_panel(p, format, cpu->l2_bytes, plan);
    plan->prefetch = choose_prefetches(plan, cpu);

    const double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    return n / plan->base->lanes * m * (k / plan->kernel->speed + WRITE_OUT_STEPS) +
           byte_cost * n * k * format->bytes / format->weights;
}

/* Chooses how to run a product whose B is 16 bits wide or less. */
#include "gemm/plan/select.h"

/* An A that is quantised on the fly has B's groups, but none of more than 128 steps. A chunk holds
 * whole groups. */
enum { LONGEST_GROUP_SHIFT = 7, GROUPED_KC_UNIT = 1 << LONGEST_GROUP_SHIFT };

/* Chooses the microkernel and the method. For few rows, widening each code once a tile costs less
 * than a trip through a panel. */
static void choose_microkernel(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct special_microkernel *special = p->quantizes_a ? &kernel->quantised_a
                                                : is_integer(p->type_of[B])
                                                    ? &kernel->few_rows_of_codes
                                                    : &kernel->few_rows_of_floats;
    /* A base kernel's microkernels for few rows split a sum, and scale it by groups. */
    const bool keeps_order = !p->reproducible || !kernel->is_base;
    plan->method = p->m <= special->few_rows && keeps_order ? NARROW : TILED;
    const bool is_special = plan->method == NARROW || p->quantizes_a;
    plan->multiply = is_special ? special->multiply : kernel->multiply;
    plan->mr = is_special ? special->mr : tile_height(kernel, p->n);
}

/* Whether the caller's rows are what convert_a would write, and no summary is needed. */
static bool reads_a_in_place(const struct gemm_problem *p, const struct gemm_plan *plan,
                             bool a_zeros) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct row_form *form = &plan->a.form;
    if (p->view[A].column != type_bytes(p->type_of[A]))
        return false;
    if (kernel->is_base)
        return p->type_of[A] == MULACC_F32 && plan->method == TILED;
    return !kernel->convert_a && p->k % kernel->k_unit == 0 &&
           (form->type == ROW_BF16 ||
            (p->type == MULACC_S32 && form->type != ROW_S16 && !a_zeros && !form->sums));
}

/* Chooses the forms in which the microkernel reads A and B, and how they get there. */
static void choose_forms(const struct gemm_problem *p, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const mulacc_type a = p->type_of[A], b = p->type_of[B];
    const bool exact = p->type == MULACC_S32;
    struct row_form *form = &plan->a.form;
    form->type = kernel->matrix_steps && a == MULACC_S8 ? ROW_S8 : kernel->row_type;
    form->k_unit = kernel->k_unit;
    if (p->quantizes_a) {
        form->type = word_steps(b) == 8 ? ROW_OCTETS : form->type == ROW_S16 ? ROW_S16 : ROW_S8;
        form->group_shift = (int)min64(p->group_shift, LONGEST_GROUP_SHIFT);
    }
    const bool b_zeros = p->packed ? p->packed->has_zeros : p->view[ZEROS + B].data != NULL;
    const bool a_zeros = p->view[ZEROS + A].data || (a == MULACC_U8) != (form->type == ROW_U8);
    form->sums = b_zeros || b == MULACC_U8;
    plan->a.step_bytes = row_step_bytes(form->type);
    plan->a.packing = reads_a_in_place(p, plan, a_zeros) ? A_IN_PLACE : A_CONVERTED;

    plan->b.form = (struct micropanels_form){.type = b,
                                             .nr = kernel->nr,
                                             .k_unit = kernel->k_unit,
                                             .group_shift = p->group_shift,
                                             .scales = is_integer(b) && !exact,
                                             .zeros = b_zeros,
                                             .sums = exact && a_zeros && form->type != ROW_S16,
                                             .table = p->table};
    plan->b.source = p->packed ? mla_gemm_source_of_packed(p, kernel) : B_PACKED;
    if (plan->method == TILED && kernel->expand && !p->quantizes_a)
        plan->b.conversion = B_EXPANDED;
}

/* All of these were chosen on Zen 5. */
enum {
    /* A row of a tile's A is between these lengths. Eight of the longest fill L1_BUDGET. */
    SHORTEST_CHUNK_BYTES = KIB,
    LONGEST_CHUNK_BYTES = L1_BUDGET / 8,
    /* A single tile of rows reads packed weights once, so its chunks need only stay in L1. */
    ONE_TILE_CHUNK_BYTES = 8 * KIB,
    /* Such weights are not kept, so a panel's width only bounds the accumulators. */
    UNKEPT_PANEL_COLUMNS = 2 * KIB,
    /* For few rows, a B that is contiguous along n is stored in panels of this many long rows. */
    ROW_MAJOR_KC = 64,
    /* Packed weights that are read once come from memory, which needs this much of a head start. */
    UNCACHED_PREFETCH_BYTES = 4 * KIB
};

/* A matrix unit can load only one operand from L2 at its own pace, so a tile's rows of A stay in
 * L1. This is three quarters of the L1 of the cores with AMX. */
enum { MATRIX_ROWS_BYTES = 36 * KIB };

/* The limits of a panel. */
struct panel_size {
    int64_t steps, bits;
};

static struct panel_size panel_size_of(const struct gemm_problem *p, const struct gemm_plan *plan,
                                       int64_t b_bits, int64_t l2_bytes) {
    const int64_t a_bytes = plan->a.step_bytes;
    if (plan->kernel->matrix_steps)
        return (struct panel_size){MATRIX_ROWS_BYTES / plan->mr / a_bytes,
                                   8 * spare_l2_bytes(l2_bytes)};
    const int64_t bytes = packs_b(plan) ? spare_l2_bytes(l2_bytes) : usual_panel_bytes(l2_bytes);
    int64_t steps =
        max64(SHORTEST_CHUNK_BYTES, min64(LONGEST_CHUNK_BYTES, bytes / LEAST_PANEL_COLUMNS)) /
        a_bytes;
    if (plan->method == TILED) {
        /* If A stays in L2, a narrow panel costs nothing more. */
        const bool a_stays = p->m <= spare_l2_bytes(l2_bytes) / (steps * a_bytes);
        return (struct panel_size){steps, 8 * (a_stays ? spare_l2_bytes(l2_bytes) : bytes)};
    }
    if (!packs_b(plan)) {
        steps = p->m > plan->mr ? steps : ONE_TILE_CHUNK_BYTES / a_bytes;
        return (struct panel_size){steps, UNKEPT_PANEL_COLUMNS * steps * b_bits};
    }
    /* The panel stays in L1, and is long in the direction in which B is contiguous. */
    if (p->view[B].row == type_bytes(p->type_of[B]))
        return (struct panel_size){8 * L1_BUDGET / plan->kernel->nr / b_bits, 8 * L1_BUDGET};
    return (struct panel_size){ROW_MAJOR_KC, 8 * L1_BUDGET};
}

static void choose_panel(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    const int64_t b_bits =
        plan->b.conversion == B_EXPANDED ? 8 * plan->a.step_bytes : code_bits(p->type_of[B]);
    const struct panel_size size = panel_size_of(p, plan, b_bits, l2_bytes);
    const bool exact = p->type == MULACC_S32, grouped = is_integer(p->type_of[B]) && !exact;
    const int64_t unit = max64(plan->kernel->k_unit, plan->kernel->matrix_steps);
    plan->kc = even_block(p->k, p->reproducible && !exact ? REPRODUCIBLE_KC : size.steps,
                          max64(grouped ? GROUPED_KC_UNIT : KC_UNIT, unit));
    plan->nc = even_panel(
        p, plan,
        min64(size.bits / b_bits / plan->kc, GROUP_OUTPUT_BYTES / plan->base->bytes / plan->group));
}

static struct prefetch_plan choose_prefetches(const struct gemm_problem *p,
                                              const struct gemm_plan *plan, const struct cpu *cpu) {
    const int64_t l2_bytes = cpu->l2_bytes;
    if (reads_weights_once(plan))
        return (struct prefetch_plan){.b_bytes = UNCACHED_PREFETCH_BYTES,
                                      .in_windows = !cpu->prefers_one_stream &&
                                                    p->packed->bytes > 2 * l2_bytes};
    const double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    const double bytes = m * k * (double)type_bytes(p->type_of[A]) +
                         k * n * type_bits(p->type_of[B]) / 8 + m * n * plan->base->bytes;
    const bool streams =
        plan->method == TILED && bytes > (double)l2_bytes && !streams_by_itself(p, plan);
    return (struct prefetch_plan){streams ? NEXT_PANEL_AND_ROWS : NO_STREAMS,
                                  .b_steps = B_PREFETCH_STEPS};
}

/* A pass that only rounds to bf16 takes as long as a short sum does. */
static bool rounds_in_registers(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct direct_kernel *direct = plan->kernel->direct;
    return direct && direct->multiply_to_bf16 && p->k <= plan->kc && !plan->overrides.runs_blocks &&
           p->type_of[OUT] == MULACC_BF16 && p->view[OUT].column == type_bytes(MULACC_BF16) &&
           is_plain(&p->epilogue, p->view);
}

double mla_gemm_select_low_precision(const struct gemm_problem *p, const struct cpu *cpu,
                                     struct gemm_plan *plan) {
    plan->kernel = mla_gemm_choose_kernel(p, cpu->features, plan->base);
    const double direct_cost = mla_gemm_try_direct(p, cpu->l2_bytes, plan);
    if (direct_cost > 0)
        return direct_cost;
    choose_microkernel(p, plan);
    choose_forms(p, plan);
    plan->write_out = write_out_of(p, plan);
    plan->group = plan->method == NARROW ? p->m : rows_together(p, plan->mr, true);
    choose_panel(p, cpu->l2_bytes, plan);
    plan->prefetch = choose_prefetches(p, plan, cpu);
    if (plan->method == TILED && plan->write_out == THROUGH_SCRATCH &&
        plan->kc * plan->a.step_bytes <= SHORTEST_CHUNK_BYTES)
        plan->group = widened_group(p, plan);
    if (rounds_in_registers(p, plan)) {
        plan->multiply = plan->kernel->direct->multiply_to_bf16;
        plan->write_out = FROM_REGISTERS;
        if (plan->a.packing == A_IN_PLACE && plan->prefetch.streams == NO_STREAMS)
            plan->group = p->m; /* There is nothing to do between groups. */
    }

    /* Storing B transposes words, which hold at least two steps. */
    const double m = (double)p->m, moving = packs_b(plan) ? TRANSPOSE_COST / 2.0 : 1;
    return (double)p->n / plan->base->lanes *
           ((double)p->k * (m / plan->kernel->speed + moving) + WRITE_OUT_STEPS * m);
}

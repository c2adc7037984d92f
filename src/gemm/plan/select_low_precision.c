/* Chooses how to run a product whose B is 16 bits wide or less. */
#include "gemm/pack/packed.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"

static const struct gemm_kernel *choose_kernel(const struct gemm_problem *p, uint32_t features,
                                               const struct gemm_kernel *real) {
    const struct gemm_kernel *words = NULL;
    if (p->type == MULACC_S32 || p->quantizes_a)
        words = find_word_kernel(features, MULACC_S8, real);
    else if (p->type_of[A] == MULACC_BF16 && p->type_of[B] == MULACC_BF16 && !p->reproducible)
        words = find_word_kernel(features, MULACC_BF16, real);
    return words ? words : real;
}

/* Up to this many rows, widening each code once a tile costs less than a trip through a panel. */
static int64_t few_rows(const struct gemm_problem *p, const struct gemm_plan *plan) {
    if (plan->kernel != plan->real)
        return 3 * (int64_t)plan->height;
    if (p->reproducible) /* those tiles split a sum, and scale it by groups */
        return 0;
    return is_integer(p->type_of[B]) ? 16 : 48;
}

/* What the tiles need of A and of B. */
static void choose_forms(const struct gemm_problem *p, struct gemm_plan *plan) {
    const mulacc_type a = p->type_of[A], b = p->type_of[B];
    const bool exact = p->type == MULACC_S32;
    struct row_form *form = &plan->form;
    form->type = plan->kernel->row_type;
    if (p->quantizes_a) {
        form->type = word_steps(b) == 8 ? ROW_OCTETS : form->type == ROW_S16 ? ROW_S16 : ROW_S8;
        form->group_shift = (int)min64(p->group_shift, 7);
    }
    const bool b_zeros = p->packed ? p->packed->has_zeros : p->view[ZEROS + B].data != NULL;
    const bool a_zeros = p->view[ZEROS + A].data || (a == MULACC_U8) != (form->type == ROW_U8);
    form->sums = b_zeros || b == MULACC_U8;
    plan->micropanels = (struct micropanels_form){.type = b,
                                                  .nr = plan->kernel->nr,
                                                  .group_shift = p->group_shift,
                                                  .scales = is_integer(b) && !exact,
                                                  .zeros = b_zeros,
                                                  .sums = exact && a_zeros && form->type != ROW_S16,
                                                  .table = p->table};
    plan->store_b = !p->packed;
    plan->pack_b = plan->method == TILED && plan->kernel->expand && !p->quantizes_a;

    /* The f32 tile takes any strides, and a word tile whole words, unless it needs the summaries.
     */
    const bool in_rows = p->view[A].column == type_bytes(a);
    const bool as_it_is = a == MULACC_F32          ? plan->pack_b
                          : form->type == ROW_BF16 ? p->k % 2 == 0
                                                   : exact && form->type != ROW_S16 && !a_zeros &&
                                                         !form->sums && p->k % 4 == 0;
    plan->convert_a = true;
    plan->pack_a = !in_rows || !as_it_is;
}

static void choose_panel(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    const int64_t nr = plan->kernel->nr, a_bytes = step_bytes(plan);
    const int64_t b_bits = plan->pack_b ? 8 * a_bytes : code_bits(p->type_of[B]);
    int64_t panel_bits = 8 * (plan->store_b ? l2_bytes / 4 : l2_bytes * 3 / 8);
    int64_t most =
        max64(KIB, min64(L1_BYTES_FOR_A / MAX_TILE_ROWS, panel_bits / 8 / 128)) / a_bytes;
    if (plan->method == NARROW && !plan->store_b) {
        most = p->m > plan->height ? most : LONGEST_KC * 4 / a_bytes;
        panel_bits = 2 * KIB * most * b_bits; /* nothing is kept, so this only bounds the sums */
    } else if (plan->method == NARROW) {
        /* A panel that stays in L1, and is long in the direction in which B is contiguous. */
        panel_bits = 8 * L1_BYTES_FOR_A;
        most = p->view[B].row == type_bytes(p->type_of[B]) ? panel_bits / nr / b_bits : 128;
        panel_bits *= most == 128 ? 8 : 1;
    } else if (p->m <= l2_bytes / 4 / (most * a_bytes)) {
        panel_bits = 8 * l2_bytes / 4; /* A stays in L2, so a narrow panel costs nothing more */
    }
    if (p->reproducible && p->type != MULACC_S32)
        most = REPRODUCIBLE_KC;
    const bool grouped = is_integer(p->type_of[B]) && p->type != MULACC_S32;
    plan->kc = even_block(p->k, most, grouped ? 128 : 16);
    const int64_t most_nc = min64(panel_bits / b_bits / plan->kc, 96 * KIB / 4 / plan->group);
    plan->nc = even_block(p->n, max64(nr, most_nc & -nr), nr);
}

double mla_gemm_select_low_precision(struct gemm_problem *p, const struct cpu *cpu,
                                     struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel = choose_kernel(p, cpu->features, plan->real);
    plan->height = p->quantizes_a ? SHORT_TILE_ROWS : kernel->mr;
    plan->method = p->m <= few_rows(p, plan) ? NARROW : TILED;
    plan->multiply = p->quantizes_a           ? kernel->multiply_groups
                     : plan->method == NARROW ? kernel->multiply_stored
                                              : kernel->multiply;
    plan->add = p->type == MULACC_S32 ? kernel->add : plan->real->add;
    const bool is_f32_tile = plan->multiply == plan->real->multiply;
    if (kernel == plan->real)
        plan->height = is_f32_tile ? tile_height(kernel, p->n) : SHORT_TILE_ROWS;
    plan->staged = is_f32_tile ? !tile_can_finish(p, kernel->bytes) : !sums_are_output(p);
    plan->group = plan->method == NARROW ? p->m : rows_together(p, plan->height, true);
    choose_forms(p, plan);
    choose_panel(p, cpu->l2_bytes, plan);

    const double m = (double)p->m, n = (double)p->n, k = (double)p->k;
    const double footprint = m * k * (double)type_bytes(p->type_of[A]) +
                             k * n * type_bits(p->type_of[B]) / 8 + m * n * 4;
    plan->prefetch =
        plan->method == TILED && footprint > (double)cpu->l2_bytes && !streams_by_itself(p, plan);
    if (plan->method == TILED && plan->staged && plan->kc * step_bytes(plan) <= KIB)
        plan->group = widened_group(plan);
    const double steps_at_once = kernel == plan->real ? 1 : kernel->expand ? 1.5 : 3;
    const double moving = plan->store_b ? transpose_cost / 2 : 1;
    return n / kernel->lanes * (k * (m / steps_at_once + moving) + 4 * m);
}

/* Chooses the blocks for the microkernels of direct.h, and when they suit a low-precision B. */
#include <math.h>

#include "gemm/plan/select.h"

/* ---- The blocks ---- */

/* All of these were chosen on Zen 5. */
enum {
    /* Inner products read a panel again for each tile of rows, so it stays near L1. */
    REREAD_PANEL_BYTES = 64 * KIB,
    /* From beyond L2, they prefetch this far along each column. */
    DOT_PREFETCH_BYTES = KIB,
    LONE_PREFETCH_BYTES = 256,
    /* Columns this close together are one stream, which the hardware prefetches. */
    SHORT_COLUMN_BYTES = KIB,
    /* For sums of rows, a chunk covers about this much of B, which is enough for a task. */
    AXPY_CHUNK_BYTES = 256 * KIB,
    SHORTEST_AXPY_CHUNK = 128
};

static bool takes_lone_dots(const struct gemm_problem *p) {
    const int shift = p->structure.is_complex;
    const struct view a = {NULL, p->view[A].row, p->view[A].column * (1 + shift)};
    return is_lone(p->m, p->n) ||
           (shift && is_strided_along_k(a, p->n >> shift, 2 * type_bytes(p->type)));
}

static void choose_dot_blocks(const struct gemm_problem *p, int64_t l2_bytes,
                              struct gemm_plan *plan) {
    const int64_t a_bytes = plan->a.step_bytes, b_bytes = type_bytes(p->type_of[B]);
    ASSUME(b_bytes > 0);
    const int shift = p->structure.is_complex;
    const bool any_strides = takes_lone_dots(p) && !has_low_precision_b(p);
    if (plan->a.packing == A_IN_PLACE && p->view[A].column != a_bytes && !any_strides)
        plan->a.packing = A_PACKED;
    plan->b.source = p->view[B].row == b_bytes || any_strides ? B_IN_PLACE : B_PACKED;

    /* L1 holds a tile's rows of A, and any copy of B. A lone tile reads nothing twice. */
    const int64_t copied = packs_b(plan) ? min64(p->n, column_unit(plan)) >> shift : 0;
    int64_t most = L1_BUDGET / (min64(p->m, plan->mr) * a_bytes + copied * b_bytes);
    if (is_lone(p->m, p->n) && !copied && plan->a.packing == A_IN_PLACE)
        most = max64(most, LONGEST_KC / 2 * (int64_t)plan->base->lanes);
    plan->kc = even_block(p->k, most, max64(KC_UNIT, CACHE_LINE / a_bytes));

    const int64_t panel_bytes = copied            ? L1_BUDGET
                                : p->m > plan->mr ? REREAD_PANEL_BYTES
                                                  : usual_panel_bytes(l2_bytes);
    plan->group = rows_together(p, plan->mr, plan->a.packing != A_IN_PLACE);
    plan->nc = even_panel(p, plan,
                          min64((panel_bytes << shift) / (plan->kc * b_bytes),
                                GROUP_OUTPUT_BYTES / (plan->group * plan->base->bytes)));
    const bool is_one_stream = p->m == 1 && !has_low_precision_b(p) && !is_lone(p->m, p->n) &&
                               abs64(p->view[B].column) << shift <= SHORT_COLUMN_BYTES;
    const bool is_near =
        (copied && p->m <= p->n) || fits_l2(p, plan, l2_bytes << shift) || is_one_stream;
    const int distance = is_lone(p->m, p->n) ? LONE_PREFETCH_BYTES : DOT_PREFETCH_BYTES;
    plan->prefetch = (struct prefetch_plan){.b_bytes = is_near ? 0 : distance};
    if (plan->a.packing == A_IN_PLACE && plan->write_out == FROM_REGISTERS)
        plan->group = p->m; /* There is nothing to do between groups. */
    else if (plan->a.packing == A_IN_PLACE || plan->kc * a_bytes * TRANSPOSED_ROWS <= L1_BUDGET)
        plan->group = widened_group(p, plan);
}

static void choose_axpy_blocks(const struct gemm_problem *p, int64_t l2_bytes,
                               struct gemm_plan *plan) {
    const int shift = p->structure.is_complex;
    const int64_t sums = (p->m << shift) + is_integer(p->type_of[B]);
    plan->group = p->m;
    plan->nc = even_panel(p, plan, AXPY_BYTES / (sums * plan->base->bytes));
    const int64_t steps = AXPY_CHUNK_BYTES / (plan->nc * type_bytes(p->type_of[B]));
    plan->kc =
        even_block(p->k, min64(LONGEST_KC, max64(SHORTEST_AXPY_CHUNK, steps)) << shift, KC_UNIT);
    /* The microkernel always prefetches. The distance only tells tasks.c that B comes from afar. */
    plan->prefetch =
        (struct prefetch_plan){.b_bytes = fits_l2(p, plan, l2_bytes << shift) ? 0 : CACHE_LINE};
}

void mla_gemm_choose_direct(const struct gemm_problem *p, const struct direct_microkernels *kind,
                            int64_t l2_bytes, struct gemm_plan *plan) {
    plan->multiply = plan->method == AXPY ? kind->axpys
                     : takes_lone_dots(p) ? kind->lone_dots
                                          : kind->dots;
    plan->mr = plan->method == AXPY ? kind->axpy_mr : kind->dot_mr;
    plan->write_out = write_out_of(p, plan);
    if (plan->method == AXPY)
        choose_axpy_blocks(p, l2_bytes, plan);
    else
        choose_dot_blocks(p, l2_bytes, plan);
}

/* ---- A low-precision B ---- */

/* Estimates in the time of a vector FMA, from Zen 5: of widening a vector, of storing a vector of
 * words in a micro-panel, and of completing a micro-panel. */
static const double widening_cost = 1.5, storing_cost = 9, micropanel_cost = 300;

static bool can_read_in_place(const struct gemm_problem *p, const struct gemm_kernel *kernel) {
    const mulacc_type b = p->type_of[B];
    return kernel->direct && !p->packed && !p->quantizes_a && p->group_shift == ONE_GROUP &&
           !p->view[ZEROS + B].data && (is_short_float(b) || b == MULACC_S8) &&
           (!p->reproducible || p->type == MULACC_S32);
}

static double steps_in_a_lane(const struct gemm_problem *p, const struct gemm_kernel *kernel) {
    return kernel->is_base ? 1 : word_steps(p->type_of[B]);
}

static double narrow_dots_cost(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const double m = (double)p->m, k = (double)p->k;
    const double tiles = (double)div_up(p->m, kernel->direct->narrow.dot_mr);
    const double vectors = ceil(k / steps_in_a_lane(p, kernel) / plan->base->lanes);
    const double copying = p->view[B].row == type_bytes(p->type_of[B]) ? 0 : element_cost * k;
    return (double)p->n * (vectors * (m + tiles * widening_cost) + m * summing_cost + copying);
}

/* Micro-panels are always nr wide. */
static double stored_tiles_cost(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const int64_t bytes = type_bytes(p->type_of[B]), micropanels = div_up(p->n, plan->kernel->nr);
    const double k = (double)p->k, m = (double)p->m;
    const double vectors = (double)(micropanels * plan->kernel->nr) / plan->base->lanes;
    const double storing = p->view[B].row == bytes || p->view[B].column == bytes
                               ? vectors * storing_cost / word_steps(p->type_of[B])
                               : 2 * element_cost * (double)p->n;
    return k * (storing + vectors * m / steps_in_a_lane(p, plan->kernel)) +
           vectors * m * WRITE_OUT_STEPS + (double)micropanels * micropanel_cost;
}

double mla_gemm_try_direct(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    if (!can_read_in_place(p, plan->kernel))
        return 0;
    const mulacc_type a = p->type_of[A], b = p->type_of[B];
    const bool sums_rows = p->type != MULACC_S32 && p->view[B].column == type_bytes(b) &&
                           p->m <= plan->base->direct->narrow.axpy_mr;
    const double other = sums_rows ? (double)p->k * ((double)p->m + widening_cost) *
                                         (1 + vectors_of(p->n, plan->base))
                                   : stored_tiles_cost(p, plan);
    const double dots = may_use_dots(p->m, p->n) ? narrow_dots_cost(p, plan) : INFINITY;
    if (!sums_rows && other <= dots)
        return 0;
    plan->method = dots < other ? DOT : AXPY;
    plan->kernel = plan->method == DOT ? plan->kernel : plan->base;

    const struct direct_kernel *direct = plan->kernel->direct;
    plan->a.form = (struct row_form){.type = direct->row_type, .k_unit = 1};
    plan->a.step_bytes = row_step_bytes(direct->row_type);
    const bool a_suits = !is_integer(a) && type_bytes(a) == plan->a.step_bytes &&
                         (plan->method == AXPY || p->view[A].column == plan->a.step_bytes);
    plan->a.packing = a_suits ? A_IN_PLACE : A_CONVERTED;
    /* A copy of B takes no more room than such micro-panels would. */
    plan->b.form =
        (struct micropanels_form){.type = b, .nr = plan->kernel->nr, .group_shift = ONE_GROUP};
    mla_gemm_choose_direct(p, &direct->narrow, l2_bytes, plan);
    return fmin(dots, other);
}

/* What the steps of making a plan share. Costs are in the time of one vector FMA.
 *
 * The name of a CPU beside a constant in this folder says where its value was chosen, by running
 * mulacc-bench with alternatives. No tool fits these values. */
#ifndef MLA_GEMM_PLAN_SELECT_H
#define MLA_GEMM_PLAN_SELECT_H

#include "gemm/pack/packed.h"
#include "gemm/plan/blocking.h"
#include "gemm/plan/cost.h"
#include "gemm/plan/plan.h"

enum {
    /* Chunks of k are whole multiples of this: a cache line of f32. It decides the bits. */
    KC_UNIT = 16,
    /* Three quarters of the smallest L1, which an operand may take while the other passes through.
     */
    L1_BUDGET = 24 * KIB,
    /* The accumulators of a group of rows, which are prefetched and must not crowd L2. Zen 5. */
    GROUP_OUTPUT_BYTES = 96 * KIB,
    /* The least common multiple of a vector of f32 and of the base kernels' tile heights. */
    TRANSPOSED_ROWS = 48,
    /* A chunk is short enough for a panel to have this many columns. Zen 5. */
    LEAST_PANEL_COLUMNS = 128,
    /* A microkernel prefetches B this many steps ahead, which covers a miss to L2. Zen 5. */
    B_PREFETCH_STEPS = 8,
    /* The accumulators of a widened group, which stay in L1. */
    WIDENED_GROUP_BYTES = 16 * KIB
};

/* The part of L2 that a panel of B takes. The rest is for A, the accumulators and the next panel as
 * it arrives. Zen 5. */
static inline int64_t usual_panel_bytes(int64_t l2_bytes) { return l2_bytes * 3 / 8; }

/* The part of L2 that can hold something else beside a panel: all of A, or a second panel. Zen 5.
 */
static inline int64_t spare_l2_bytes(int64_t l2_bytes) { return l2_bytes / 4; }

/* Whether L2 holds all three matrices of one item, in the accumulators' type. */
static inline bool fits_l2(const struct gemm_problem *p, const struct gemm_plan *plan,
                           int64_t l2_bytes) {
    const double m = (double)p->m, n = (double)p->n;
    return ((m + n) * (double)p->k + m * n) * plan->base->bytes <= (double)l2_bytes;
}

/* Transposing, on the way in or out, wants whole vectors of rows. */
static inline int64_t rows_together(const struct gemm_problem *p, int mr, bool packs_a) {
    const bool transposes = (packs_a && p->view[A].column != type_bytes(p->type_of[A])) ||
                            p->view[OUT].column != type_bytes(p->type_of[OUT]);
    return transposes ? round_up(TRANSPOSED_ROWS, mr) : mr;
}

/* Short rows are taken in larger groups, to repay each group's set-up. Packed rows of A must stay
 * in L1 too. */
static inline int64_t widened_group(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const int64_t packed = plan->a.packing == A_IN_PLACE ? 0 : plan->kc * plan->a.step_bytes;
    const int64_t row =
        plan->base->bytes * min64(p->n, plan->nc) + (packed ? odd_lines(packed) : 0);
    const int64_t usual =
        min64(TRANSPOSED_ROWS, WIDENED_GROUP_BYTES / (int64_t)sizeof(float) / plan->nc);
    const int64_t rows =
        plan->prefetch.streams == NO_STREAMS && !plan->overrides.writer
            ? max64(usual, WIDENED_GROUP_BYTES / row / TRANSPOSED_ROWS * TRANSPOSED_ROWS)
            : usual;
    return max64(plan->group, rows / plan->mr * plan->mr);
}

/* The width of equal panels of at most about `most` columns. */
static inline int64_t even_panel(const struct gemm_problem *p, const struct gemm_plan *plan,
                                 int64_t most) {
    const int64_t unit = column_unit(plan);
    return even_block(p->n, max64(unit, unit & (unit - 1) ? most / unit * unit : most & -unit),
                      unit);
}

/* Whether there is one panel, the output is one run of memory, and so is A but for short gaps, or
 * each of its few columns is. The hardware prefetches those for less than a microkernel would
 * spend. */
static inline bool streams_by_itself(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const int64_t bytes = type_bytes(p->type_of[A]), out = type_bytes(p->type_of[OUT]);
    const struct view a = p->view[A];
    const bool is_one_run = a.row > 0 && a.column > 0 && a.column <= CACHE_LINE &&
                            a.row <= p->k * a.column + CACHE_LINE;
    return p->k <= plan->kc && p->n <= plan->nc &&
           (a.row == bytes ? p->k <= FEW_STREAMS : is_one_run) && p->view[OUT].column == out &&
           p->view[OUT].row == p->n * out;
}

/* Whether the accumulators in scratch are so few to a row that they lie with no gaps, which lets
 * the epilogue take several rows as one. */
static inline bool has_dense_accumulators(const struct gemm_problem *p,
                                          const struct gemm_plan *plan) {
    enum { FEW_VECTORS = 4 };
    return p->n < (int64_t)FEW_VECTORS * plan->base->lanes && p->n <= plan->nc &&
           p->k <= plan->kc && !plan->overrides.writer &&
           p->view[OUT].column == type_bytes(p->type_of[OUT]);
}

/* A microkernel that fuses no epilogue can still write an output that is just the accumulators. */
static inline enum write_out write_out_of(const struct gemm_problem *p,
                                          const struct gemm_plan *plan) {
    const int bytes = plan->base->bytes;
    const bool fuses = (plan->kernel->fuses_epilogue && plan->multiply == plan->kernel->multiply) ||
                       plan->multiply == plan->base->direct->complex_tiles ||
                       plan->multiply == plan->base->direct->short_rows;
    const bool can = fuses ? p->type != MULACC_S32 && is_fusable(&p->epilogue, p->view, bytes)
                           : is_plain(&p->epilogue, p->view) && p->view[OUT].column == bytes;
    return can && !p->mixed_epilogue ? FROM_REGISTERS : THROUGH_SCRATCH;
}

/* The base kernel of a real or complex problem. Packed weights tie it to their ISA. */
static inline const struct gemm_kernel *base_kernel_of(const struct gemm_problem *p,
                                                       uint32_t features) {
    return find_kernel(p->packed ? p->packed->kernel->features : features,
                       real_type(p->type) == MULACC_F64 ? MULACC_F64 : MULACC_F32, p->reproducible);
}

/* select.c: plans a real problem for the driver. The plan has its `base` and its `overrides`. */
void mla_gemm_plan(struct gemm_problem *p, const struct cpu *cpu, int threads,
                   struct gemm_plan *plan);

/* Its first and last steps, for a method that chooses the rest. The first sets the members that are
 * left alone in the usual case. The last chooses the tasks, the rows and the scratch. */
void mla_gemm_set_defaults(const struct gemm_problem *p, struct gemm_plan *plan);
void mla_gemm_finish_plan(const struct gemm_problem *p, const struct cpu *cpu, double item_cost,
                          int threads, struct gemm_plan *plan);

/* Replaces a problem by its transpose. Its structure is left to the caller. */
void mla_gemm_transpose(struct gemm_problem *p);

/* choose_kernel.c: the first kernel in the table that suits a product, or else `base`. */
const struct gemm_kernel *mla_gemm_choose_kernel(const struct gemm_problem *p, uint32_t features,
                                                 const struct gemm_kernel *base);

/* Where a kernel gets its micro-panels of a packed B from. */
enum b_source mla_gemm_source_of_packed(const struct gemm_problem *p,
                                        const struct gemm_kernel *kernel);

/* select_real.c, select_low_precision.c and select_blocks.c: each chooses the kernel, the method
 * and the panels for its types of B, given the base kernel. It returns the cost of one item of the
 * batch. */
double mla_gemm_select_real(struct gemm_problem *p, const struct cpu *cpu, int threads,
                            struct gemm_plan *plan);
double mla_gemm_select_low_precision(const struct gemm_problem *p, const struct cpu *cpu,
                                     struct gemm_plan *plan);
double mla_gemm_select_blocks(const struct gemm_problem *p, const struct cpu *cpu,
                              struct gemm_plan *plan);

/* select_real.c: chooses the method and the blocks for `complex_tiles`, as it would for reals. With
 * `ordered`, a short k is not cut. */
void mla_gemm_choose_complex_tiles(const struct gemm_problem *p, bool ordered, int64_t l2_bytes,
                                   struct gemm_plan *plan);

/* select_direct.c: the first chooses the microkernel and the blocks of a direct method. The second
 * plans a low-precision product for one if that is best, and returns its cost, or else 0. */
void mla_gemm_choose_direct(const struct gemm_problem *p, const struct direct_microkernels *kind,
                            int64_t l2_bytes, struct gemm_plan *plan);
double mla_gemm_try_direct(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan);

/* tasks.c: chooses how many of the threads get work, and shares it among them. */
void mla_gemm_choose_tasks(const struct gemm_problem *p, const struct cpu *cpu, double item_cost,
                           int offered, struct gemm_plan *plan);

/* layout.c: the first chooses mc and whether to keep packed rows. The second sets the sizes and the
 * layout of scratch from the plan's other members. */
void mla_gemm_choose_rows(const struct gemm_problem *p, const struct cpu *cpu,
                          struct gemm_plan *plan);
void mla_gemm_lay_out(const struct gemm_problem *p, struct gemm_plan *plan);

#endif

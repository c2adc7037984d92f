/* Chooses how to run a product whose B is f32 or f64. */
#include "gemm/plan/select.h"
#include "gemm/run/driver.h"
#include "gemm/run/small.h"

static bool has_overrides(const struct gemm_plan *plan) {
    return plan->overrides.packer[A] || plan->overrides.packer[B] || plan->overrides.writer;
}

/* ---- The method and the kernel ---- */

enum {
    /* Setting up a small product costs about this much. An estimate. */
    SMALL_SET_UP_COST = 100,
    /* With this many items a thread, a batch balances without cutting any of them. An estimate. */
    ITEMS_TO_BALANCE = 4,
    /* A row of B this long is a stream that the hardware's prefetcher follows. Zen 5. */
    LONG_ROW_BYTES = KIB
};

static bool needs_no_blocks(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct gemm_kernel *base = plan->base;
    if (plan->a.packing == A_CONVERTED || !is_small(p->m, p->n, p->k) || p->mixed_epilogue ||
        !is_fusable(&p->epilogue, p->view, base->bytes) ||
        (p->reproducible && p->k > REPRODUCIBLE_KC))
        return false;
    struct microkernel_args args;
    set_operands(&args, base, p->m, p->n, p->k, p->view[A], p->view[B]);
    args.out = p->view[OUT].data;
    args.out_row = p->view[OUT].row;
    args.epilogue.terms = 0;
    const bool suits = suits_microkernel(base, &args, p->view[B].column);
    if (p->batch == 1)
        return suits || mla_gemm_small_fits(base, &args, p->view[B].column, p->reproducible);
    /* The items of a batch share one plan, which repays comparing the ways. */
    const struct orientation o = {p->m, p->n, p->k, p->view[A], p->view[B], p->view[OUT]};
    const bool has_dots_in_place = o.a.column == base->bytes && o.b.row == base->bytes;
    return suits &&
           !(has_dots_in_place && best_as_given(&o, base, p->reproducible).kind == BY_DOTS);
}

/* Whether A is at most two tiles high, so that each element of B is used too seldom to pack it. */
static bool has_few_rows(const struct gemm_problem *p, const struct gemm_kernel *base) {
    return p->m << p->structure.is_complex <= 2 * (int64_t)base->mr;
}

static bool has_long_rows_of_b(const struct gemm_problem *p, const struct gemm_kernel *base) {
    return p->view[B].column == base->bytes && p->n * base->bytes >= LONG_ROW_BYTES;
}

static bool suits_streaming(const struct gemm_problem *p, const struct gemm_kernel *base) {
    return has_few_rows(p, base) && has_long_rows_of_b(p, base);
}

/* Chooses the method, the orientation and the kernel. Returns the cost of one item of the batch on
 * the base kernel. */
static double choose_method(struct gemm_problem *p, uint32_t features, int threads,
                            struct gemm_plan *plan) {
    const struct gemm_kernel *base = plan->base;
    const struct view *v = p->view;
    const double work =
        (double)p->m * (double)p->n * (double)(p->k + WRITE_OUT_STEPS) / base->lanes;
    plan->method = TILED;
    if (p->k == 0 || p->rounds_to_tf32 || has_overrides(plan))
        return work * computed_share(plan);
    if (p->packed && 2 * p->n <= base->lanes && weight_layout_of(p->packed).packer == base) {
        /* Tiles would leave most lanes empty, and a lone micro-panel is a plain matrix. */
        p->packed = NULL;
        p->view[B].column = base->bytes;
    }
    if (p->packed) {
        plan->kernel = mla_gemm_choose_kernel(p, features, base);
        return work;
    }
    if (needs_no_blocks(p, plan)) {
        if (!plan->overrides.runs_blocks &&
            (threads == 1 || p->batch >= ITEMS_TO_BALANCE * (int64_t)threads ||
             !is_worth_sharing(p->m, p->n, p->k)))
            plan->method = SMALL; /* It gives the same bits as TILED. */
        return work + SMALL_SET_UP_COST;
    }

    const struct orientation given = {p->m, p->n, p->k, v[A], v[B], v[OUT]};
    const struct way way = plan->a.packing == A_CONVERTED
                               ? best_as_given(&given, base, p->reproducible)
                               : best_way(&given, base, p->reproducible);
    if (way.transposed) {
        plan->orientation = TRANSPOSED_PROBLEM;
        mla_gemm_transpose(p);
    }
    plan->kernel = mla_gemm_choose_kernel(p, features, base);
    if (plan->kernel == base && way.kind != BY_TILES)
        plan->method = way.kind == BY_DOTS ? DOT : AXPY;
    else if (plan->kernel == base && !p->reproducible && suits_streaming(p, base))
        plan->method = STREAMED;
    return way.cost;
}

static bool suits_short_rows(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct orientation o = {p->m, p->n, p->k, p->view[A], p->view[B], p->view[OUT]};
    return plan->kernel == plan->base && plan->a.packing == A_IN_PLACE && !has_overrides(plan) &&
           short_rows_cost(&o, plan->base) <
               tiles_cost(&o, plan->base) + narrow_row_cost * (double)p->m;
}

/* ---- What to pack ---- */

enum {
    /* For more rows than this, packing B pays even where it is compact. Skylake. */
    MANY_ROWS = 64,
    /* A micro-panel this wide uses several cache lines of each row of B that it visits. Skylake. */
    WIDE_MICROPANEL_BYTES = 4 * CACHE_LINE,
    /* A strided A is packed once it would be read for more micro-panels than this. Zen 5. */
    MICROPANELS_TO_PACK_A = 4
};

/* Whether k rows, `stride` apart, can be read over and over without a copy: they are near enough
 * for the TLB and the cache, and do not crowd into a few of its sets. */
static bool is_compact(int64_t k, ptrdiff_t stride, int64_t l2_bytes) {
    return abs64(stride) <= spare_l2_bytes(l2_bytes) / max64(k, 1) &&
           (stride % ALIASING_STRIDE != 0 || k <= ROWS_THAT_NEVER_ALIAS);
}

/* Whether so few rows of A share a B of long rows that packing it would not pay. A narrow
 * micro-panel loses more to the strides. */
static bool reads_long_rows_in_place(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    return kernel->is_base &&
           p->m <=
               (kernel->nr * kernel->bytes >= WIDE_MICROPANEL_BYTES ? MANY_ROWS : MANY_ROWS / 2) &&
           has_long_rows_of_b(p, kernel) && !p->reproducible && !p->packed &&
           !has_overrides(plan) && !is_small(p->m, p->n, p->k);
}

static enum a_packing choose_a_packing(const struct gemm_problem *p, const struct gemm_plan *plan,
                                       int64_t l2_bytes) {
    const struct gemm_kernel *kernel = plan->kernel;
    const ptrdiff_t stride = p->view[A].column;
    if (plan->overrides.packer[A])
        return A_BY_METHOD;
    if (!kernel->is_base)
        return A_PACKED;
    const bool pays =
        p->m > kernel->thin_mr && p->k > FEW_STREAMS &&
        plan->multiply != kernel->direct->short_rows &&
        (!is_compact(plan->kc, stride, l2_bytes) ||
         (plan->kc > ROWS_THAT_NEVER_ALIAS && p->n > MICROPANELS_TO_PACK_A * (int64_t)kernel->nr));
    return stride != kernel->bytes && pays ? A_PACKED : A_IN_PLACE;
}

static enum b_source choose_b_source(const struct gemm_problem *p, const struct gemm_plan *plan,
                                     int64_t l2_bytes) {
    const struct gemm_kernel *kernel = plan->kernel;
    if (plan->overrides.packer[B])
        return B_BY_METHOD;
    if (p->packed)
        return p->rounds_to_tf32 ? B_REPACKED : mla_gemm_source_of_packed(p, kernel);
    if (plan->method != TILED || p->k == 0)
        return B_IN_PLACE;
    if (!kernel->is_base || p->rounds_to_tf32 || p->view[B].column != kernel->bytes)
        return B_PACKED;
    if (has_few_rows(p, kernel) || reads_long_rows_in_place(p, plan))
        return B_IN_PLACE;
    return p->m > MANY_ROWS || !is_compact(plan->kc, p->view[B].row, l2_bytes) ? B_PACKED
                                                                               : B_IN_PLACE;
}

/* ---- The blocks ---- */

/* The rows of B that the streamed method reads side by side. Beyond L2 each is a stream for the
 * hardware's prefetcher, and rows whole pages apart also compete for one set of L1, which only a
 * very short A makes up for with more chunks. Skylake. */
static int64_t streamed_chunk(const struct gemm_problem *p, int64_t bytes, int64_t l2_bytes) {
    enum { FROM_L2 = 32, FROM_MEMORY = 16, IN_ONE_SET = 8, VERY_FEW_ROWS = 4, PAGE = 4 * KIB };
    if (p->k <= l2_bytes / bytes / p->n)
        return p->k <= 2 * FROM_L2 ? 2 * FROM_L2 : FROM_L2;
    if (p->m <= VERY_FEW_ROWS && p->view[B].row % PAGE == 0)
        return IN_ONE_SET;
    return p->k <= FROM_L2 ? FROM_L2 : FROM_MEMORY; /* A lone chunk needs no accumulators. */
}

enum {
    /* The rows of an unpacked B that the TLB holds, and L2 whatever their stride. Skylake. */
    IN_PLACE_KC = 64,
    /* A row of a tile's A is at most this long, so that the tile's rows stay in L1. Zen 5. */
    CHUNK_BYTES = 2 * KIB,
    /* Below this, the trips of the accumulators cost more than a wider panel saves. Zen 3. */
    SHORTEST_KC = 192
};

/* Each chunk costs a trip of the accumulators through the cache, but a longer one leaves a panel
 * room for fewer columns. */
static int64_t choose_chunk(const struct gemm_problem *p, const struct gemm_plan *plan,
                            int64_t l2_bytes) {
    const int64_t bytes = plan->base->bytes, panel_bytes = usual_panel_bytes(l2_bytes);
    if (plan->method == STREAMED)
        return streamed_chunk(p, bytes, l2_bytes);
    int64_t most = REPRODUCIBLE_KC;
    if (reads_long_rows_in_place(p, plan)) {
        most = IN_PLACE_KC;
    } else if (!p->reproducible && p->k > SHORTEST_KC) {
        const int64_t usual = min64(CHUNK_BYTES, panel_bytes / LEAST_PANEL_COLUMNS) / bytes;
        const int64_t for_all_columns = panel_bytes / round_up(p->n * bytes, CACHE_LINE);
        most = min64(LONGEST_KC, max64(max64(SHORTEST_KC, usual), for_all_columns));
    }
    return even_block(max64(p->k, 1), most, max64(KC_UNIT, plan->kernel->k_unit));
}

/* Whether packing a few steps of B takes as long as its few rows' FMAs. The panel then stays in L1,
 * and reading B overlaps writing the output. */
static bool packs_short_columns(const struct gemm_problem *p, const struct gemm_plan *plan) {
    return plan->b.source == B_PACKED && has_few_rows(p, plan->base) && p->k > 0 &&
           p->k <= FEW_STREAMS;
}

static int64_t choose_panel_bytes(const struct gemm_problem *p, const struct gemm_plan *plan,
                                  int64_t l2_bytes) {
    const struct packer *packer = plan->overrides.packer[B];
    /* With twice as much to read, memory is the limit, and A should pass less often. Skylake. */
    if (packer && packer->sources > 1)
        return l2_bytes / 2;
    if (packs_short_columns(p, plan))
        return L1_BUDGET / 2 * plan->kc / p->k;
    /* If A stays in L2, a narrow panel costs nothing more. */
    const bool a_stays =
        (plan->a.packing == A_IN_PLACE || plan->a.packing == A_CONVERTED) &&
        (double)p->m * (double)(plan->kc * plan->base->bytes) <= (double)spare_l2_bytes(l2_bytes);
    return a_stays ? spare_l2_bytes(l2_bytes) : usual_panel_bytes(l2_bytes);
}

/* B is prefetched far enough ahead to cover a miss: to memory where it is read once, and else to
 * L2. That costs more than it saves where B is near or very short. Zen 5, and Skylake for the last.
 */
static void choose_prefetches(const struct gemm_problem *p, int64_t l2_bytes,
                              struct gemm_plan *plan) {
    enum { STREAMED_BYTES = 512, VERY_SHORT_K = 32 };
    const bool fits = fits_l2(p, plan, l2_bytes);
    const bool tiled = plan->method == TILED;
    const bool needs_no_streams =
        plan->multiply == plan->base->direct->short_rows || packs_short_columns(p, plan);
    plan->prefetch.streams = tiled && !fits && !needs_no_streams && !streams_by_itself(p, plan)
                                 ? NEXT_PANEL_AND_ROWS
                                 : NO_STREAMS;
    plan->prefetch.b_bytes = tiled || fits ? 0 : STREAMED_BYTES;
    plan->prefetch.b_steps = tiled && p->k > VERY_SHORT_K && !(fits && plan->b.source == B_IN_PLACE)
                                 ? B_PREFETCH_STEPS
                                 : 0;
    plan->prefetch.in_windows = false;
}

/* With a shorter chunk, a tile of rows is too little work to repay its set-up. Zen 3. */
enum { KC_THAT_REPAYS_A_GROUP = 256 };

static void choose_blocks(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct packer *a_packer = plan->overrides.packer[A];
    const struct writer *writer = plan->overrides.writer;
    plan->kc = choose_chunk(p, plan, l2_bytes);
    if (plan->a.packing != A_CONVERTED)
        plan->a.packing = choose_a_packing(p, plan, l2_bytes);
    plan->b.source = choose_b_source(p, plan, l2_bytes);
    plan->write_out =
        writer && writer->needs_accumulators ? THROUGH_SCRATCH : write_out_of(p, plan);

    const bool packs_a = plan->a.packing != A_IN_PLACE;
    plan->group =
        a_packer && a_packer->transposes ? TRANSPOSED_ROWS : rows_together(p, plan->mr, packs_a);
    const int64_t row_bytes = min64(choose_panel_bytes(p, plan, l2_bytes) / plan->kc,
                                    GROUP_OUTPUT_BYTES / max64(plan->group, kernel->mr));
    plan->nc = even_panel(p, plan, row_bytes >> __builtin_ctz(plan->base->bytes));
    choose_prefetches(p, l2_bytes, plan);

    const bool stages = plan->write_out == THROUGH_SCRATCH;
    if (plan->prefetch.streams == NO_STREAMS && !packs_a && !stages && !writer)
        plan->group = p->m; /* There is nothing to do between groups. */
    else if (plan->method == TILED && (stages || plan->kc < KC_THAT_REPAYS_A_GROUP))
        plan->group = widened_group(p, plan);
}

/* Packing among the FMAs asks for up to a line from memory at every step. AMD's cores have the miss
 * buffers for that; see STEPS_PER_PREFETCH for Intel's. */
static bool can_pack_ahead(const struct gemm_problem *p, const struct cpu *cpu,
                           const struct gemm_plan *plan) {
    const int bytes = plan->base->bytes;
    return cpu->prefers_one_stream && plan->prefetch.streams == NEXT_PANEL_AND_ROWS &&
           plan->kernel->is_base && !plan->overrides.writer && plan->b.source == B_PACKED &&
           plan->b.conversion == B_UNCONVERTED && p->view[B].column == bytes &&
           (plan->a.packing != A_IN_PLACE || p->view[A].column == bytes);
}

void mla_gemm_choose_complex_tiles(const struct gemm_problem *p, bool ordered, int64_t l2_bytes,
                                   struct gemm_plan *plan) {
    plan->method = !ordered && suits_streaming(p, plan->base) ? STREAMED : TILED;
    plan->multiply = plan->base->direct->complex_tiles;
    plan->mr = tile_height(plan->base, p->n) / 2;
    choose_blocks(p, l2_bytes, plan);
    plan->prefetch.streams = NO_STREAMS; /* which it ignores */
}

double mla_gemm_select_real(struct gemm_problem *p, const struct cpu *cpu, int threads,
                            struct gemm_plan *plan) {
    plan->a.step_bytes = plan->base->bytes;
    plan->a.form.type = p->rounds_to_tf32 ? ROW_TF32 : ROW_F32;
    if (p->rounds_to_tf32 || p->type_of[A] != p->type_of[B])
        plan->a.packing = A_CONVERTED;
    if (p->rounds_to_tf32)
        plan->b.conversion = B_ROUNDED_TO_TF32;
    const double cost = choose_method(p, cpu->features, threads, plan);
    if (plan->method == SMALL)
        return cost;
    if (is_direct(plan)) {
        mla_gemm_choose_direct(p, &plan->base->direct->real, cpu->l2_bytes, plan);
        return cost;
    }
    plan->multiply =
        suits_short_rows(p, plan) ? plan->base->direct->short_rows : plan->kernel->multiply;
    plan->mr = tile_height(plan->kernel, p->n);
    choose_blocks(p, cpu->l2_bytes, plan);
    plan->prefetch.packs_ahead = can_pack_ahead(p, cpu, plan);
    return cost / plan->kernel->speed;
}

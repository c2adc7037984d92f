/* Chooses how to run a product, from its sizes and strides and a description of the CPU. */
#include "gemm/plan/select.h"

#include "gemm/pack/packed.h"
#include "gemm/pack/structure.h"
#include "gemm/run/small.h"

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

static bool needs_no_plan(const struct gemm_problem *p, const struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    if (plan->convert_a || !is_small(p->m, p->n, p->k) || !tile_can_finish(p, kernel->bytes) ||
        (p->reproducible && p->k > REPRODUCIBLE_KC))
        return false;
    struct microkernel_args args;
    set_operands(&args, kernel, p->m, p->n, p->k, p->view[A], p->view[B]);
    args.out = p->view[OUT].data;
    args.out_row = p->view[OUT].row;
    args.epilogue.terms = 0;
    return suits_microkernel(kernel, &args, p->view[B].column) ||
           mla_gemm_small_fits(kernel, &args, p->view[B].column, p->reproducible);
}

/* Chooses the method and the orientation, and returns the cost of one item of the batch. */
static double choose_method(struct gemm_problem *p, int threads, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct view *v = p->view;
    const double work = (double)p->m * (double)p->n * (double)(p->k + 4) / kernel->lanes;
    plan->method = TILED;
    if (p->packed || p->k == 0 || p->rounds_to_tf32 || has_structure(p))
        return p->structure.triangle ? work / 2 : work;
    if (needs_no_plan(p, plan)) {
        if (threads == 1 || p->batch >= 4 * threads || !is_worth_sharing(p->m, p->n, p->k))
            plan->method = SMALL; /* with the same bits as TILED */
        return work + 100;
    }

    const struct orientation given = {p->m, p->n, p->k, v[A], v[B], v[OUT]};
    const struct way way = plan->convert_a ? best_as_given(&given, kernel, p->reproducible)
                                           : best_way(&given, kernel, p->reproducible);
    plan->swapped = way.transposed;
    if (way.transposed)
        mla_gemm_transpose(p);
    if (way.dots)
        plan->method = DOT;
    else if (!p->reproducible && v[B].column == kernel->bytes && p->m <= 2 * (int64_t)kernel->mr &&
             p->n * kernel->bytes >= KIB)
        plan->method = STREAMED;
    return way.cost;
}

/* Whether k rows, `stride` apart, can be read over and over without a copy: they are near enough
 * for the TLB and the cache, and do not crowd into a few of its sets. */
static bool is_compact(int64_t k, ptrdiff_t stride, int64_t l2_bytes) {
    return abs64(stride) <= l2_bytes / 4 / max64(k, 1) && (stride % 1024 != 0 || k <= 32);
}

/* For more rows than this, packing B pays even where it is compact. */
enum { MANY_ROWS = 64 };

/* Whether so few rows share a B of long rows that packing it would not pay. A narrow tile loses
 * more to the strides. */
static bool reads_b_in_place(const struct gemm_problem *p, const struct gemm_kernel *kernel) {
    const int64_t bytes = kernel->bytes;
    return p->m <= (kernel->nr * bytes == MAX_NR_BYTES ? MANY_ROWS : MANY_ROWS / 2) &&
           p->view[B].column == bytes && p->n * bytes >= KIB && !p->reproducible && !p->packed &&
           !has_structure(p) && !is_small(p->m, p->n, p->k);
}

static bool packing_b_pays(const struct gemm_problem *p, const struct gemm_plan *plan,
                           int64_t l2_bytes) {
    if (p->m <= 2 * (int64_t)plan->kernel->mr || reads_b_in_place(p, plan->kernel))
        return false;
    return p->m > MANY_ROWS || !is_compact(plan->kc, p->view[B].row, l2_bytes);
}

/* Rows of B that are read side by side. Beyond L2 each is a stream for the hardware's prefetcher,
 * and rows whole pages apart also compete for one set of L1. */
static int64_t streamed_chunk(const struct gemm_problem *p, int64_t bytes, int64_t l2_bytes) {
    if (p->k <= l2_bytes / bytes / p->n)
        return 32;
    return p->m <= 4 && p->view[B].row % (4 * KIB) == 0 ? 8 : 16;
}

/* Each chunk costs a trip of the sums through the cache, but a longer one leaves a panel room for
 * fewer columns. */
static int64_t choose_chunk(const struct gemm_problem *p, const struct gemm_plan *plan,
                            int64_t panel_bytes, int64_t l2_bytes) {
    const struct gemm_kernel *kernel = plan->kernel;
    if (plan->method == STREAMED)
        return streamed_chunk(p, kernel->bytes, l2_bytes);
    int64_t most = REPRODUCIBLE_KC;
    if (plan->method == DOT) {
        most = L1_BYTES_FOR_A / kernel->bytes / min64(p->m, kernel->dot_rows);
    } else if (reads_b_in_place(p, kernel)) {
        most = 64; /* rows that the TLB holds, and L2 whatever their stride */
    } else if (!p->reproducible) {
        most = max64(192, min64(2 * KIB, panel_bytes / 128) / kernel->bytes);
        most = min64(LONGEST_KC,
                     max64(most, panel_bytes / round_up(p->n * kernel->bytes, CACHE_LINE)));
    }
    return even_block(max64(p->k, 1), most, 16);
}

static void choose_blocks(const struct gemm_problem *p, int64_t l2_bytes, struct gemm_plan *plan) {
    const struct gemm_kernel *kernel = plan->kernel;
    const struct view a = p->view[A], b = p->view[B];
    const int64_t bytes = kernel->bytes, unit = column_unit(plan);
    /* The rest of L2 is for A, the sums and the next panel as it arrives. */
    int64_t panel_bytes = l2_bytes * 3 / 8;
    const int64_t kc = plan->kc = choose_chunk(p, plan, panel_bytes, l2_bytes);

    if (plan->method == DOT) {
        plan->height = kernel->dot_rows;
        plan->pack_a = a.column != bytes;
        plan->staged = !sums_are_output(p);
        if (p->m > plan->height)
            panel_bytes = 64 * KIB;
    } else {
        plan->height = tile_height(kernel, p->n);
        plan->pack_a =
            a.column != bytes && p->m > MAX_TILE_ROWS &&
            (!is_compact(kc, a.column, l2_bytes) || (kc > 32 && p->n > 4 * (int64_t)kernel->nr));
        plan->pack_b = !p->packed && plan->method == TILED && p->k > 0 &&
                       (b.column != bytes || packing_b_pays(p, plan, l2_bytes));
        plan->pack_a |= p->k && has_form(p, A) && (a.column != bytes || p->structure.form[A].kind);
        plan->pack_b |= p->k && has_form(p, B);
        plan->staged = !tile_can_finish(p, kernel->bytes);
        if (p->m <= l2_bytes / 4 / (kc * bytes) && !plan->pack_a)
            panel_bytes = l2_bytes / 4; /* A stays in L2, so a narrow panel costs nothing more */
    }

    plan->pack_a |= plan->convert_a || has_twin(p, A);
    plan->pack_b |= p->rounds_to_tf32 || has_twin(p, B);
    plan->staged |= has_twin(p, OUT);
    if (has_twin(p, B)) /* with twice as much to read and write, memory is the limit */
        panel_bytes = l2_bytes / 2;

    plan->group = p->structure.form[A].kind ? 48 : rows_together(p, plan->height, plan->pack_a);
    /* A group of rows of the output, fetched ahead, must not crowd L2 either. */
    const int64_t most_nc = min64(panel_bytes / kc, 96 * KIB / max64(plan->group, 6)) / bytes;
    plan->nc = even_block(p->n, max64(unit, most_nc & -unit), unit);

    const double footprint =
        ((double)p->m + (double)p->n) * (double)p->k + (double)p->m * (double)p->n;
    plan->prefetch = plan->method == TILED && footprint * (double)bytes > (double)l2_bytes &&
                     !streams_by_itself(p, plan);
    plan->in_cache =
        plan->method == TILED ? p->k <= 32 : footprint * (double)bytes <= (double)l2_bytes;
    if (plan->method == TILED && (plan->staged || kc < 256))
        plan->group = widened_group(plan);
    if (!plan->prefetch && !plan->pack_a && !plan->staged && !p->structure.triangle)
        plan->group = p->m;
}

/* For a B of f32 or f64. Returns the cost of one item of the batch. */
static double choose_for_real(struct gemm_problem *p, const struct cpu *cpu, int threads,
                              struct gemm_plan *plan) {
    plan->convert_a = p->rounds_to_tf32 || p->type_of[A] != p->type_of[B];
    plan->form.type = p->rounds_to_tf32 ? ROW_TF32 : ROW_F32;
    const double cost = choose_method(p, threads, plan);
    plan->multiply = plan->method == DOT ? plan->kernel->inner_products : plan->kernel->multiply;
    if (plan->method != SMALL)
        choose_blocks(p, cpu->l2_bytes, plan);
    return cost;
}

/* With few columns, the lanes are better spent on the rows. An unpacked B may then trade places
 * with an A of its kind. So may one whose output is column-major. */
static bool is_better_transposed(const struct gemm_problem *p, int nr) {
    const int64_t out_bytes = type_bytes(p->type_of[OUT]);
    if (p->packed || is_integer(p->type_of[A]) != is_integer(p->type_of[B]))
        return false;
    if (p->n < nr / 2 || p->m < nr / 2)
        return p->m > 4 * p->n;
    return p->view[OUT].column != out_bytes && p->view[OUT].row == out_bytes;
}

void mla_gemm_select(struct gemm_problem *p, const struct cpu *cpu, int threads,
                     struct gemm_plan *plan) {
    *plan = (struct gemm_plan){.row_tasks = 1, .column_tasks = 1, .scratch.threads = 1};
    const struct gemm_kernel *real =
        find_kernel(p->packed ? p->packed->kernel->features : cpu->features,
                    real_type(p->type) == MULACC_F64 ? MULACC_F64 : MULACC_F32, p->reproducible);
    if (is_complex(p->type))
        plan->swapped = mla_gemm_as_real(p, real);
    plan->kernel = plan->real = real;
    plan->add = real->add;
    plan->finish = finish_for(real, p);
    if ((has_low_precision_b(p) || type_bits(p->type_of[A]) < 32) &&
        is_better_transposed(p, real->nr)) {
        plan->swapped = true;
        mla_gemm_transpose(p);
    }
    const double cost = has_low_precision_b(p) ? mla_gemm_select_low_precision(p, cpu, plan)
                                               : choose_for_real(p, cpu, threads, plan);
    mla_gemm_choose_tasks(p, cost, threads, plan);
    if (plan->method == SMALL)
        return;
    mla_gemm_choose_rows(p, plan);
    mla_gemm_lay_out(p, plan);
}

const char *mla_gemm_method_name(const struct gemm_plan *plan) {
    static const char *const names[][2] = {[SMALL] = {"small", "small"},
                                           [TILED] = {"tiled", "tiled, split k"},
                                           [STREAMED] = {"streamed", "streamed, split k"},
                                           [DOT] = {"dot", "dot, split k"},
                                           [NARROW] = {"narrow", "narrow, split k"},
                                           [STRASSEN] = {"Strassen", "Strassen"}};
    return names[plan->method][plan->split_chunks > 0];
}

/* One level of Strassen's algorithm: seven products of halves in place of eight.
 *
 * Each is a run of the driver. Its packers add two quadrants of an operand as they pack them, and
 * its writer adds the product to a second quadrant of the output. So nothing of a quadrant's size
 * is stored, and the scratch is as small as any product's. */
#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"

/* Below this, the extra packing takes longer than the product that is saved. Chosen on Skylake. */
enum { LEAST_SIZE = 2048 };

/* One of the products that make up the whole. */
struct part {
    struct gemm_problem problem;
    struct gemm_plan plan;
    struct second_block second[OUT + 1]; /* for A, B and the output; a sign of 0 means none */
};

/* ---- The steps of the driver that it replaces ---- */

static const struct second_block *second_of(const struct block *b, enum gemm_operand which) {
    const struct part *part = b->plan->overrides.state;
    return &part->second[which];
}

static struct view second_view(const struct block *b, enum gemm_operand which, struct region r) {
    struct view v = view_at(b->view[which], r.i, r.j);
    v.data += second_of(b, which)->offset;
    return v;
}

/* Rows of A are micro-panels of one step each, side by side. */
static void pack_sum(const struct block *b, enum gemm_operand which, struct region r,
                     struct view to) {
    const struct gemm_kernel *base = b->plan->base;
    const struct view first = view_at(b->view[which], r.i, r.j);
    base->pack_sum(&first, second_of(b, which), r.rows, r.columns, to.data, to.row,
                   which == A ? (ptrdiff_t)base->nr * base->bytes : to.column);
}

static struct prefetch_stream stream_of(const struct block *b, struct view v, struct region r) {
    return prefetch_stream_of(v, r.rows, r.columns, b->plan->base->bytes);
}

static void list_both(const struct block *b, enum gemm_operand which, struct region r,
                      struct prefetch_stream *list) {
    list[0] = list[1] = stream_of(b, view_at(b->view[which], r.i, r.j), r);
    list[1].next = list[1].run_start = second_view(b, which, r).data;
}

static void run_group_for_both(const struct block *b, struct panel p, struct microkernel_args *args,
                               int64_t i, char *accumulators) {
    mla_gemm_run_group(b, p, args, i, accumulators);
    if (!is_last_chunk(b, p))
        return;
    const struct gemm_kernel *base = b->plan->base;
    const struct view from = {accumulators, b->plan->accumulators_row, base->bytes};
    const struct view out = second_view(b, OUT, (struct region){i, p.j, args->m, p.n});
    const struct fused_epilogue adds = {
        .alpha = b->epilogue->alpha * second_of(b, OUT)->sign, .terms = 1, .term = {{out, 1}}};
    base->epilogue->fused(&adds, args->m, p.n, &from, out.data, out.row);
}

static struct prefetch_stream second_output(const struct block *b, struct region r) {
    return stream_of(b, second_view(b, OUT, r), r);
}

static const struct packer adding_packer = {pack_sum, list_both, .sources = 2};
static const struct writer double_writer = {.run_group = run_group_for_both,
                                            .other_output = second_output,
                                            .share = 1,
                                            .needs_accumulators = true};

/* ---- The parts ---- */

/* Quadrants are numbered by rows. `second` counts with `sign`, unless that is 0. */
struct quadrants {
    int8_t first, second, sign;
};

/* For A, B and the output. The first four products each start a quadrant of the output. */
static const struct quadrants products[][OUT + 1] = {
    {{1, 3, -1}, {2, 3, 1}, {0, 0, 0}}, {{2, 0, -1}, {0, 1, 1}, {3, 0, 0}},
    {{2, 3, 1}, {0, 0, 0}, {2, 3, -1}}, {{0, 0, 0}, {1, 3, -1}, {1, 3, 1}},
    {{0, 3, 1}, {0, 3, 1}, {0, 3, 1}},  {{3, 0, 0}, {2, 0, -1}, {0, 2, 1}},
    {{0, 1, 1}, {3, 0, 0}, {1, 0, -1}}};

/* After the seven products come three for what odd sizes leave over. */
enum { STARTING_PRODUCTS = 4, LAST_STEP = COUNT(products), LAST_COLUMN, LAST_ROW, PARTS_OF_WHOLE };

static bool is_contiguous(struct view v, int64_t bytes) {
    return v.row == bytes || v.column == bytes;
}

bool mla_strassen_suits(const struct gemm_problem *p) {
    const int64_t bytes = type_bytes(p->type);
    return min64(min64(p->m, p->n), p->k) >= LEAST_SIZE && p->views == OPERANDS &&
           !is_complex(p->type) && !p->packed && !p->reproducible &&
           p->epilogue.activation == MULACC_IDENTITY &&
           has_only_terms(p->view, 1 << C | 1 << BIAS | 1 << ADDEND) &&
           is_contiguous(p->view[A], bytes) && is_contiguous(p->view[B], bytes) &&
           is_contiguous(p->view[OUT], bytes);
}

/* Makes an operand start at (i, j). The epilogue's terms move with the output. */
static void start_at(struct gemm_problem *p, int operand, int64_t i, int64_t j) {
    for (int last = operand == OUT ? OPERANDS - 1 : operand; operand <= last; operand++)
        if (p->view[operand].data)
            p->view[operand] = view_at(p->view[operand], i, j);
}

static void add_to_output(struct gemm_problem *p) {
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        p->view[term] = (struct view){0};
    p->view[C] = p->view[OUT];
    p->type_of[C] = p->type;
    p->epilogue.beta = 1;
}

static void restrict_to_halves(struct part *part, const struct quadrants *quadrants) {
    struct gemm_problem *p = &part->problem;
    p->m /= 2;
    p->n /= 2;
    p->k /= 2;
    for (int operand = A; operand <= OUT; operand++) {
        const struct quadrants q = quadrants[operand];
        const int64_t rows = operand == B ? p->k : p->m, columns = operand == A ? p->k : p->n;
        const char *second =
            view_at(p->view[operand], q.second / 2 * rows, q.second % 2 * columns).data;
        start_at(p, operand, q.first / 2 * rows, q.first % 2 * columns);
        part->second[operand] = (struct second_block){second - p->view[operand].data, q.sign};
    }
}

static void restrict_to_part(struct part *part, int number) {
    struct gemm_problem *p = &part->problem;
    const int64_t m = p->m & -2, n = p->n & -2, k = p->k & -2;
    if (number < LAST_STEP) {
        restrict_to_halves(part, products[number]);
    } else if (number == LAST_STEP) {
        start_at(p, A, 0, k);
        start_at(p, B, k, 0);
        p->m = m;
        p->n = n;
        p->k -= k;
    } else if (number == LAST_COLUMN) {
        start_at(p, B, 0, n);
        start_at(p, OUT, 0, n);
        p->m = m;
        p->n -= n;
    } else {
        start_at(p, A, m, 0);
        start_at(p, OUT, m, 0);
        p->m -= m;
    }
    if (number >= STARTING_PRODUCTS && number <= LAST_STEP)
        add_to_output(p);
}

/* Returns false for an empty part. */
static bool plan_part(const struct gemm_problem *whole, int number, const struct cpu *cpu,
                      int threads, struct part *part) {
    struct gemm_problem *p = &part->problem;
    *part = (struct part){.problem = *whole};
    if (p->view[OUT].column != type_bytes(p->type))
        mla_gemm_transpose(p);
    restrict_to_part(part, number);
    if (!p->m || !p->n || !p->k)
        return false;
    part->plan.base = base_kernel_of(p, cpu->features);
    part->plan.overrides =
        (struct driver_overrides){.packer = {part->second[A].sign ? &adding_packer : NULL,
                                             part->second[B].sign ? &adding_packer : NULL},
                                  .writer = part->second[OUT].sign ? &double_writer : NULL,
                                  .state = part};
    mla_gemm_plan(p, cpu, threads, &part->plan);
    return true;
}

void mla_strassen_select(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                         struct gemm_plan *plan) {
    *plan = (struct gemm_plan){
        .kernel = base_kernel_of(problem, cpu->features), .method = STRASSEN, .scratch.threads = 1};
    struct scratch *all = &plan->scratch;
    for (int number = 0; number < PARTS_OF_WHOLE; number++) {
        struct part part;
        if (!plan_part(problem, number, cpu, threads, &part))
            continue;
        all->threads = (int)max64(all->threads, part.plan.scratch.threads);
        all->thread_bytes = max64(all->thread_bytes, part.plan.scratch.thread_bytes);
        all->shared_bytes = max64(all->shared_bytes, part.plan.scratch.shared_bytes);
    }
}

void mla_strassen_run(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                      const struct gemm_plan *plan) {
    for (int number = 0; number < PARTS_OF_WHOLE; number++) {
        struct part part;
        if (!plan_part(problem, number, cpu, threads, &part))
            continue;
        const int team = part.plan.scratch.threads;
        part.plan.scratch = plan->scratch;
        part.plan.scratch.threads = team;
        mla_gemm_run(&part.problem, &part.plan);
    }
}

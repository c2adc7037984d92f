/* One level of Strassen's algorithm. The driver adds two quadrants as it packs them, and adds each
 * product to two quadrants as it ends it, so nothing of a quadrant's size is stored. */
#include "gemm/methods/strassen.h"

#include "gemm/plan/select.h"
#include "gemm/run/small.h"

/* Below this, the extra packing takes longer than the product that is saved. */
enum { LEAST_SIZE = 2048 };

/* Quadrants are numbered by rows. `second` counts with `sign`, unless that is 0. */
struct quadrants {
    int8_t first, second, sign;
};

/* By operand. The first four each start a quadrant of the output. */
static const struct quadrants products[][OUT + 1] = {
    {{1, 3, -1}, {2, 3, 1}, {0, 0, 0}}, {{2, 0, -1}, {0, 1, 1}, {3, 0, 0}},
    {{2, 3, 1}, {0, 0, 0}, {2, 3, -1}}, {{0, 0, 0}, {1, 3, -1}, {1, 3, 1}},
    {{0, 3, 1}, {0, 3, 1}, {0, 3, 1}},  {{3, 0, 0}, {2, 0, -1}, {0, 2, 1}},
    {{0, 1, 1}, {3, 0, 0}, {1, 0, -1}}};

enum { STARTING_PRODUCTS = 4, LAST_STEP = COUNT(products), LAST_COLUMN, LAST_ROW, PARTS_OF_WHOLE };

static bool is_contiguous(struct view v, int64_t bytes) {
    return v.row == bytes || v.column == bytes;
}

bool mla_strassen_suits(const struct gemm_problem *p) {
    const int64_t bytes = type_bytes(p->type);
    return min64(min64(p->m, p->n), p->k) >= LEAST_SIZE && p->views == OPERANDS &&
           !is_complex(p->type) && !p->packed && !p->reproducible &&
           p->epilogue.activation == MULACC_IDENTITY && is_contiguous(p->view[A], bytes) &&
           is_contiguous(p->view[B], bytes) && is_contiguous(p->view[OUT], bytes);
}

/* Narrows an operand to start at (i, j). */
static void start_at(struct gemm_problem *p, int operand, int64_t i, int64_t j) {
    for (int last = operand == OUT ? ADDEND : operand; operand <= last; operand++)
        if (p->view[operand].data)
            p->view[operand] = view_at(p->view[operand], i, j);
}

static void add_to_output(struct gemm_problem *p) {
    p->view[C] = p->view[OUT];
    p->view[BIAS] = p->view[ADDEND] = (struct view){0};
    p->type_of[C] = p->type;
    p->epilogue.beta = 1;
}

static void narrow_to_halves(struct gemm_problem *p, const struct quadrants *quadrants) {
    p->m /= 2;
    p->n /= 2;
    p->k /= 2;
    for (int operand = A; operand <= OUT; operand++) {
        const struct quadrants q = quadrants[operand];
        const int64_t rows = operand == B ? p->k : p->m, columns = operand == A ? p->k : p->n;
        const char *second =
            view_at(p->view[operand], q.second / 2 * rows, q.second % 2 * columns).data;
        start_at(p, operand, q.first / 2 * rows, q.first % 2 * columns);
        p->structure.twin[operand] = (struct twin){second - p->view[operand].data, q.sign};
    }
}

/* The seven products, and then what odd sizes leave over. Returns false for an empty part. */
static bool narrow_to_part(struct gemm_problem *p, int part) {
    const int64_t m = p->m & -2, n = p->n & -2, k = p->k & -2;
    if (part < LAST_STEP) {
        narrow_to_halves(p, products[part]);
    } else if (part == LAST_STEP) {
        start_at(p, A, 0, k);
        start_at(p, B, k, 0);
        p->m = m;
        p->n = n;
        p->k -= k;
    } else if (part == LAST_COLUMN) {
        start_at(p, B, 0, n);
        start_at(p, OUT, 0, n);
        p->m = m;
        p->n -= n;
    } else {
        start_at(p, A, m, 0);
        start_at(p, OUT, m, 0);
        p->m -= m;
    }
    if (part >= STARTING_PRODUCTS && part <= LAST_STEP)
        add_to_output(p);
    return p->m && p->n && p->k;
}

static bool plan_part(const struct gemm_problem *whole, int number, const struct cpu *cpu,
                      int threads, struct gemm_problem *part, struct gemm_plan *plan) {
    *part = *whole;
    if (part->view[OUT].column != type_bytes(part->type))
        mla_gemm_transpose(part);
    if (!narrow_to_part(part, number))
        return false;
    mla_gemm_select(part, cpu, threads, plan);
    return true;
}

void mla_strassen_select(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                         struct gemm_plan *plan) {
    *plan = (struct gemm_plan){.method = STRASSEN, .scratch.threads = 1};
    struct scratch *all = &plan->scratch;
    for (int number = 0; number < PARTS_OF_WHOLE; number++) {
        struct gemm_problem part;
        struct gemm_plan own;
        if (!plan_part(problem, number, cpu, threads, &part, &own))
            continue;
        plan->kernel = own.kernel;
        all->threads = (int)max64(all->threads, own.scratch.threads);
        all->thread_bytes = max64(all->thread_bytes, own.scratch.thread_bytes);
        all->shared_bytes = max64(all->shared_bytes, own.scratch.shared_bytes);
    }
}

void mla_strassen_run(const struct gemm_problem *problem, const struct cpu *cpu, int threads,
                      const struct gemm_plan *plan) {
    for (int number = 0; number < PARTS_OF_WHOLE; number++) {
        struct gemm_problem part;
        struct gemm_plan own;
        if (!plan_part(problem, number, cpu, threads, &part, &own))
            continue;
        const int team = own.scratch.threads;
        own.scratch = plan->scratch;
        own.scratch.threads = team;
        mla_gemm_run(&part, &own);
    }
}

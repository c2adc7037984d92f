/* Drives one kernel through every edge size, and through the driver with blocks so small that
 * little operands cross them all. */
#include "check.h"

#include <stdio.h>

#include "base/error.h"
#include "gemm/methods/strassen.h"
#include "gemm/validate.h"
#include "runtime/trace.h"

static const struct gemm_kernel *wanted;
static mulacc_context context;
static check_options options;
static unsigned methods_seen;
static int cases;

static void use_kernel(const struct gemm_kernel *kernel) {
    const mulacc_context *base = NULL;
    mla_resolve_context(&base);
    wanted = kernel;
    context = *base;
    context.cpu.features = kernel->features;
    context.threads = 1;
}

static bool is_word_kernel(void) { return type_bits(wanted->type) < 32; }

/* The fused portable kernel is chosen only for reproducible calls. */
static bool is_second_choice(void) {
    return !is_word_kernel() && find_kernel(wanted->features, wanted->type, false) != wanted;
}

static product for_kernel(product p) {
    p.context = &context;
    p.options.flags |= is_second_choice() ? MULACC_REPRODUCIBLE : 0;
    return p;
}

static product product_for_kernel(sizes size, const layout order[3], contents values) {
    return for_kernel(new_product(wanted->type, size, order, values));
}

static void shrink_blocks(const struct gemm_problem *p, struct gemm_plan *plan) {
    const bool grouped = p->quantizes_a || p->group_shift != ONE_GROUP;
    plan->kc = grouped ? 128 : 16 * random_between(1, 3);
    plan->nc = column_unit(plan) * random_between(1, 2);
    plan->group = random_between(1, 20);
    plan->mc = random_between(1, 40);
    plan->prefetch = plan->method == TILED && random_between(0, 1);
    plan->staged |= random_between(0, 3) == 0;
    plan->pack_a |= random_between(0, 3) == 0;
    plan->keep_a = plan->pack_a && random_between(0, 1);
    plan->pack_b |=
        plan->method == TILED && !p->packed && !has_low_precision_b(p) && random_between(0, 1);
    plan->row_tasks = random_between(1, min64(3, div_up(p->m, plan->height)));
    plan->column_tasks = random_between(1, min64(3, div_up(p->n, column_unit(plan))));
    plan->split_chunks = p->k > plan->kc && random_between(0, 3) == 0 ? random_between(1, 4) : 0;
    mla_gemm_lay_out(p, plan);
}

static mulacc_status run_planned(const product *p, bool shrink) {
    const mulacc_epilogue epilogue = epilogue_of(p);
    struct gemm_problem problem;
    struct gemm_plan plan;
    TRY(mla_gemm_validate(&context, &p->a, b_of(p), &p->out, &epilogue, p->options.flags, true,
                          &problem));
    const bool strassen = p->options.flags & MULACC_STRASSEN;
    if (strassen)
        mla_strassen_select(&problem, &context.cpu, 1, &plan);
    else
        mla_gemm_select(&problem, &context.cpu, 1, &plan);
    if (plan.kernel != wanted)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "%s was chosen", plan.kernel->name);
    methods_seen |= 1U << plan.method;
    if (shrink && plan.method != SMALL)
        shrink_blocks(&problem, &plan);

    mulacc_options call = p->options;
    call.workspace_bytes = mla_workspace_bytes(&plan.scratch);
    call.workspace = guarded_memory(call.workspace_bytes + (options.guard_pages ? 0 : CACHE_LINE),
                                    options.guard_pages);
    TRY(mla_acquire_scratch(&context, &plan.scratch, &call));
    if (strassen)
        mla_strassen_run(&problem, &context.cpu, 1, &plan);
    else
        mla_gemm_run(&problem, &plan);
    return MULACC_OK;
}

static mulacc_status run_as_chosen(const product *p) { return run_planned(p, false); }
static mulacc_status run_in_tiny_blocks(const product *p) { return run_planned(p, true); }

static bool passes(const product *p, mulacc_status (*run)(const product *)) {
    const char *fault = product_fault(p, run);
    if (fault)
        printf("\n%s\n%s\n", fault, product_text(p));
    operands_release();
    cases++;
    return !fault;
}

static layout random_guard(void) {
    return !options.guard_pages ? 0 : random_between(0, 3) ? GUARD_AFTER : GUARD_BEFORE;
}

static bool passes_dense(sizes size, int transposes) {
    layout order[3];
    for (int i = 0; i < 3; i++)
        order[i] = random_guard() | (transposes >> i & 1 ? TRANSPOSED : ROW_MAJOR);
    const product p = product_for_kernel(size, order, INTEGERS);
    return passes(&p, run_as_chosen);
}

/* Every tile height against every width, and every remainder of k. */
static bool passes_edges(void) {
    for (int64_t n = 1; n <= wanted->nr + wanted->lanes + 1; n++)
        for (int64_t m = 1; m <= 2 * MAX_TILE_ROWS + 1; m++)
            for (int transposes = 0; transposes < 4; transposes++)
                if ((!options.quick || random_between(0, 7) == 0) &&
                    !passes_dense((sizes){m, n, random_between(1, 35)}, transposes))
                    return false;
    for (int64_t k = 1; k <= 140; k += options.quick ? 7 : 1)
        if (!passes_dense((sizes){1 + k % 7, 130 + k % 5, k}, 2))
            return false;
    return true;
}

static bool passes_maybe_packed(product p, bool pack, mulacc_status (*run)(const product *)) {
    mulacc_packed *packed = NULL;
    if (pack && mulacc_pack(&context, &p.b, NULL, NULL, &packed) != MULACC_OK) {
        printf("\n%s\n", mulacc_error_message());
        return false;
    }
    p.packed = packed;
    const bool passed = passes(&p, run);
    mulacc_packed_destroy(packed);
    return passed;
}

/* Every m up to past the few-rows tiles, against random edges of strips, words and groups. */
static bool passes_mixed(void) {
    static const mixture floats[] = {ANY_FLOATS, INTEGER_B};
    static const mixture integers[] = {BOTH_INTEGERS, QUANTIZED_A}, bf16[] = {BOTH_BF16, BOTH_BF16};
    const mixture *kinds = wanted->type == MULACC_F32  ? floats
                           : wanted->type == MULACC_S8 ? integers
                                                       : bf16;
    for (int i = 0; i < (options.quick ? 160 : 1600); i++) {
        sizes size = {1 + i / 2 % 40, random_between(1, 2 * wanted->nr + 9), random_between(1, 70)};
        size.k += random_between(0, 3) ? 0 : random_between(50, 300);
        size.m = random_between(0, 2) ? size.m : 1 + size.m % 7;
        layout order[3];
        for (int operand = 0; operand < 3; operand++) {
            order[operand] = operand < 2 ? random_input_layout() : random_output_layout();
            order[operand] |= random_guard();
        }
        const product p = for_kernel(mixed_product(kinds[i % 2], size, i % 7 ? 0 : 2, order));
        const bool pack = p.b.rank == 2 && random_between(0, 1);
        if (!passes_maybe_packed(p, pack,
                                 random_between(0, 1) ? run_as_chosen : run_in_tiny_blocks))
            return false;
    }
    return true;
}

static bool passes_tiny_blocks(void) {
    for (int i = 0; i < (options.quick ? 40 : 400); i++) {
        sizes size = random_sizes(options.quick ? 40 : 90);
        *(int64_t *[]){&size.m, &size.n, &size.k}[i % 3] += 128;
        layout order[3];
        for (int operand = 0; operand < 3; operand++)
            order[operand] = operand < 2 ? random_input_layout() : random_output_layout();
        if (i % 10 == 0) { /* few rows against long ones of B */
            size = (sizes){1 + size.m % 9, 260 + size.n, 1 + size.k % 70};
            order[1] = ROW_MAJOR;
        }
        for (int operand = 0; operand < 3; operand++)
            order[operand] |= random_guard();
        product p = product_for_kernel(size, order, REALS);
        if (random_between(0, 1))
            add_random_epilogue(&p, true);
        if (!passes_maybe_packed(p, i % 4 == 1, run_in_tiny_blocks))
            return false;
    }
    return true;
}

/* One or two sizes are tiny and the rest long, which needs no plan but crosses its blocks. */
static bool passes_thin(void) {
    for (int i = 0; i < (options.quick ? 60 : 900); i++) {
        sizes size = random_sizes(i % 2 ? 6 : 24);
        *(int64_t *[]){&size.m, &size.n, &size.k}[i % 3] = random_between(30, i % 4 ? 300 : 2500);
        layout order[3];
        for (int operand = 0; operand < 3; operand++)
            order[operand] = random_guard() | (operand == 2 ? ROW_MAJOR
                                               : i % 5      ? (layout)ONE_OF(ROW_MAJOR, TRANSPOSED)
                                                            : random_input_layout());
        product p = product_for_kernel(size, order, REALS);
        if (random_between(0, 2))
            add_random_epilogue(&p, true);
        if (!passes(&p, run_as_chosen))
            return false;
    }
    return true;
}

/* Small integers keep it exact. A small cache makes little halves cross their panels. */
static bool passes_strassen(void) {
    const int64_t l2_bytes = context.cpu.l2_bytes;
    bool passed = true;
    for (int i = 0; passed && i < (options.quick ? 16 : 160); i++) {
        sizes size = {random_between(2, 60), random_between(2, 60), random_between(2, 60)};
        *(int64_t *[]){&size.m, &size.n, &size.k}[i % 3] += i % 5 ? 0 : 420;
        layout order[3];
        for (int operand = 0; operand < 3; operand++)
            order[operand] = random_guard() | (i >> operand & 1 ? TRANSPOSED : ROW_MAJOR);
        product p = product_for_kernel(size, order, INTEGERS);
        p.options.flags = MULACC_STRASSEN;
        if (random_between(0, 1)) {
            p.alpha = -2;
            p.beta = 3;
            p.bias = operand(wanted->type, SHAPE(size.n), ROW_MAJOR, INTEGERS);
            fill(&p.out, INTEGERS);
        }
        context.cpu.l2_bytes = 16 * KIB << random_between(0, 5);
        passed = passes(&p, run_as_chosen);
    }
    context.cpu.l2_bytes = l2_bytes;
    return passed;
}

int check_kernel(const struct gemm_kernel *kernel, check_options given) {
    use_kernel(kernel);
    options = given;
    methods_seen = cases = 0;
    random_restart();
    unsigned methods = 1 << TILED;
    if (!is_word_kernel()) {
        methods |=
            is_second_choice() ? 1 << SMALL : 1 << SMALL | 1 << STREAMED | 1 << DOT | 1 << STRASSEN;
        if (!passes_edges() || !passes_tiny_blocks() || !passes_thin() ||
            (!is_second_choice() && !passes_strassen()))
            return 0;
    }
    if (wanted->type != MULACC_F64) {
        methods |= is_second_choice() ? 0 : 1 << NARROW;
        if (!passes_mixed())
            return 0;
    }
    if (methods_seen == methods)
        return cases;
    printf("\nthe cases took the methods 0x%x, not 0x%x\n", methods_seen, methods);
    return 0;
}

double time_kernel(const struct gemm_kernel *kernel) {
    use_kernel(kernel);
    const sizes size = {96, 128, 256};
    product p = product_for_kernel(size, (layout[3]){ROW_MAJOR}, REALS);
    if (is_word_kernel())
        p.out = operand(kernel->type == MULACC_S8 ? MULACC_S32 : MULACC_F32, shape_of(&p.out),
                        ROW_MAJOR, UNSET);
    int64_t best = INT64_MAX;
    for (int i = 0; i < 5; i++) {
        const int64_t start = mla_now();
        product_run(&p);
        best = min64(best, mla_now() - start);
    }
    operands_release();
    return 2.0 * size.m * size.n * size.k / best;
}

/* Drives one kernel through every edge size, and through the driver with blocks so small that
 * little operands cross them all. */
#include "planned.h"

#include <stdio.h>
#include <string.h>

#include "check/kernels/test_only.h"
#include "gemm/direct.h"
#include "gemm/plan/plan.h"
#include "runtime/trace.h"

static product product_for_kernel(sizes size, const layout order[3], contents values) {
    return for_kernel(new_product(wanted->type, size, order, values));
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
        for (int64_t m = 1; m <= 2 * wanted->thin_mr + 1; m++)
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
    /* A context that lacks the kernel packs the weights in another layout. */
    mulacc_context packer = context;
    if (!wanted->is_base && random_between(0, 2) == 0)
        packer.cpu.features = find_kernel(context.cpu.features, MULACC_F32, false)->features;
    mulacc_packed *packed = NULL;
    if (pack && mulacc_pack(&packer, &p.b, NULL, NULL, &packed) != MULACC_OK) {
        printf("\n%s\n", mulacc_error_message());
        return false;
    }
    p.packed = packed;
    const bool passed = passes(&p, run);
    mulacc_packed_destroy(packed);
    return passed;
}

/* A random product of the kernel's type. For the f32 base kernel, that is any that it converts. */
static product product_of_its_type(int i, sizes size, const layout order[3]) {
    if (!is_low_precision() && !wanted->is_base) {
        product p = product_for_kernel(size, order, REALS);
        if (random_between(0, 1))
            add_random_epilogue(&p, true);
        return p;
    }
    const mixture kind = wanted->type == MULACC_F32              ? (i % 2 ? INTEGER_B : ANY_FLOATS)
                         : wanted->type == MULACC_BF16           ? BOTH_BF16
                         : i % 2 && wanted->quantised_a.multiply ? QUANTIZED_A
                                                                 : BOTH_INTEGERS;
    return for_kernel(mixed_product(kind, size, i % 7 ? 0 : 2, order));
}

/* Every m over a few tiles and at both ends of the kernel's range, against random edges of
 * micro-panels, words, k units and groups. */
static bool passes_packed_operands(void) {
    const mulacc_context *machine = NULL;
    mla_resolve_context(&machine);
    const int64_t rows = max64(40, 2 * wanted->mr + 2);
    for (int i = 0; i < (options.quick ? 160 : 1600); i++) {
        sizes size = {1 + i / 2 % rows, random_between(1, 2 * wanted->nr + 9),
                      random_between(1, 70)};
        size.k += random_between(0, 3) ? 0 : random_between(50, 300);
        size.k = random_between(0, 7) ? size.k : round_up(size.k, wanted->k_unit);
        size.m = random_between(0, 2) ? max64(wanted->min_m - 2, 0) + size.m : 1 + size.m % 7;
        size.m = wanted->max_m && i % 8 == 0 ? wanted->max_m + random_between(0, 1) : size.m;
        layout order[3];
        for (int operand = 0; operand < 3; operand++) {
            order[operand] = operand < 2 ? random_input_layout() : random_output_layout();
            order[operand] |= random_guard();
        }
        /* A portable kernel that packs B itself also runs beside this CPU's wider base kernel. */
        const bool roams = wanted->features == CPU_TEST_ONLY && (wanted->pack_b || wanted->store_b);
        context.cpu.features =
            wanted->features | (roams && random_between(0, 1) ? machine->cpu.features : 0);
        const product p = product_of_its_type(i, size, order);
        const bool pack = p.b.rank == 2 && random_between(0, 1);
        if (!passes_maybe_packed(p, pack,
                                 random_between(0, 1) ? run_as_chosen : run_in_tiny_blocks))
            return false;
    }
    context.cpu.features = wanted->features;
    return true;
}

/* A dense product of the kernel's type with an m in its range, and accumulators for an output. */
static product dense_in_range(sizes size) {
    size.m = max64(wanted->min_m, wanted->max_m ? min64(size.m, wanted->max_m) : size.m);
    product p = product_for_kernel(size, (layout[3]){ROW_MAJOR}, REALS);
    if (is_low_precision())
        p.out = operand(wanted->type == MULACC_S8 ? MULACC_S32 : MULACC_F32, shape_of(&p.out),
                        ROW_MAJOR, UNSET);
    return p;
}

/* Through the API, the kernel must be chosen, use the threads, and keep the bits of one thread. */
static const char *fault_on_threads(product p) {
    static const int teams[] = {3, 2, 7, 64};
    const char *fault = product_fault(&p, product_run);
    const mulacc_tensor alone = p.out;
    for (int i = 0; !fault && i < (options.quick ? 1 : COUNT(teams)); i++) {
        mulacc_choice choice = {.struct_size = sizeof choice};
        context.threads = teams[i];
        p.out = operand(alone.type, shape_of(&alone), ROW_MAJOR, UNSET);
        if (product_query(&p, &choice) != MULACC_OK || product_run(&p) != MULACC_OK)
            fault = mulacc_error_message();
        else if (strcmp(choice.kernel, wanted->name) != 0 || (i == 0 && choice.threads == 1))
            fault = "another kernel was chosen, or no team";
        else if (memcmp(p.out.data, alone.data,
                        alone.size[0] * alone.size[1] * type_bytes(alone.type)) != 0)
            fault = "threads changed the bits";
    }
    context.threads = 1;
    return fault;
}

/* Weights in the kernel's layout must give back what was packed. */
static const char *fault_in_unpacking(const mulacc_packed *packed, const mulacc_tensor *b) {
    const mulacc_tensor back = operand(MULACC_F64, shape_of(b), ROW_MAJOR, UNSET);
    if (mulacc_unpack(&context, packed, 0, NULL, &back, NULL) != MULACC_OK)
        return mulacc_error_message();
    const double *values = decode(b, shape_of(b));
    for (int64_t i = 0; i < b->size[0] * b->size[1]; i++)
        if (((const double *)back.data)[i] != values[i])
            return "unpacking changed a weight";
    return NULL;
}

/* The first shape is cut into a grid of tasks, and the second along k. */
static bool passes_threads(void) {
    const int64_t longer = wanted->matrix_steps ? 4 : 1; /* or they would not repay a team */
    const sizes shapes[] = {{64, 150, 300 * longer + 1}, {8, 20, 16001}};
    const char *fault = NULL;
    for (int i = 0; !fault && i < 2 * COUNT(shapes); i++) {
        product p = dense_in_range(shapes[i / 2]);
        mulacc_packed *packed = NULL;
        if (i % 2)
            fault = mulacc_pack(&context, &p.b, NULL, NULL, &packed) != MULACC_OK
                        ? mulacc_error_message()
                        : fault_in_unpacking(packed, &p.b);
        p.packed = packed;
        fault = fault ? fault : fault_on_threads(p);
        if (fault)
            printf("\n%s\n%s\n", fault, product_text(&p));
        mulacc_packed_destroy(packed);
        operands_release();
        cases++;
    }
    return !fault;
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

/* Many rows of a few columns and steps, several of which may share a vector; and a row or a column
 * against a matrix whose elements lie apart. */
static bool passes_short_and_strided_rows(void) {
    for (int i = 0; i < (options.quick ? 60 : 900); i++) {
        sizes size = {random_between(48, i % 8 ? 300 : 1500), random_between(1, 8),
                      random_between(1, i % 4 ? 5 : 33)};
        layout order[3] = {ONE_OF(ROW_MAJOR, TRANSPOSED, random_input_layout()),
                           random_input_layout(), ROW_MAJOR};
        if (i % 3 == 0) {
            size = (sizes){1, random_between(1, 150), random_between(1, 40)};
            order[B] = SPREAD;
        }
        for (int operand = 0; operand < 3; operand++)
            order[operand] |= random_guard();
        product p = product_for_kernel(size, order, REALS);
        if (random_between(0, 2))
            add_random_epilogue(&p, true);
        if (!passes(&p, random_between(0, 3) ? run_as_chosen : run_in_tiny_blocks))
            return false;
    }
    return true;
}

static void choose_layouts(layout order[3]) {
    for (int operand = 0; operand < 3; operand++) {
        order[operand] = random_between(0, 3) ? (layout)ONE_OF(ROW_MAJOR, ROW_MAJOR, TRANSPOSED)
                         : operand < 2        ? random_input_layout()
                                              : random_output_layout();
        order[operand] |= random_guard();
    }
}

/* Batches of tiny products, in lanes or one after another. A third of those of f32 are mixed. */
static bool passes_batches(void) {
    for (int i = 0; i < (options.quick ? 40 : 600); i++) {
        const sizes s = random_sizes(i % 4 ? 5 : 18);
        const int64_t outer = ONE_OF(1, 1, 3), batch = random_between(2, i % 4 ? 200 : 20);
        layout order[3];
        choose_layouts(order);
        product p;
        if (wanted->type == MULACC_F32 && i % 3 == 0) {
            p = mixed_product(ANY_FLOATS, s, batch, order);
        } else {
            const mulacc_type type = wanted->type;
            const mulacc_tensor a =
                operand(type, random_broadcast(SHAPE(outer, batch, s.m, s.k), 2), order[0], REALS);
            const mulacc_tensor b =
                operand(type, random_broadcast(SHAPE(outer, batch, s.k, s.n), 2), order[1], REALS);
            p = product_of(a, b, operand(type, SHAPE(outer, batch, s.m, s.n), order[2], UNSET),
                           REALS);
            if (random_between(0, 1))
                add_random_epilogue(&p, true);
        }
        p.activation =
            i % 5 ? (mulacc_activation)ONE_OF(MULACC_IDENTITY, MULACC_RELU) : p.activation;
        p = for_kernel(p);
        if (!passes(&p, random_between(0, 1) ? run_as_chosen : run_in_tiny_blocks))
            return false;
    }
    return true;
}

/* A few rows against a B that is read where it lies, over every remainder of a vector. */
static bool passes_unpacked_weights(void) {
    for (int i = 0; i < (options.quick ? 80 : 1200); i++) {
        sizes size = {ONE_OF(1, 1, 2, 3, 1 + i % 13), random_between(1, i % 3 ? 20 : 200),
                      random_between(1, i % 3 ? 300 : 40)};
        size.n += i % 100 == 0 ? 4200 : 0;
        layout order[3];
        choose_layouts(order);
        order[B] ^= i % 2 && !(order[B] & TRANSPOSED) ? TRANSPOSED : 0;
        const product p = product_of_its_type(wanted->is_base ? i / 2 : 2 * i, size, order);
        if (!passes(&p, random_between(0, 1) ? run_as_chosen : run_in_tiny_blocks))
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

/* What is wrong with a descriptor by the rules of kernel.h, or NULL. */
static const char *fault_in_descriptor(const struct gemm_kernel *k) {
    if (!(k->reads_blocks ? k->few_rows_of_blocks.multiply : k->multiply) || k->mr < 1 ||
        k->nr < 1 || k->speed <= 0)
        return "it needs a microkernel, mr, nr and speed";
    if (k->k_unit < 1 || k->k_unit & (k->k_unit - 1))
        return "k_unit must be a power of two";
    if (k->reproducible && k->type != MULACC_S8 && k->k_unit > 1)
        return "padding would change the bits of a reproducible float kernel";
    if (is_low_precision() ? k->pack_a || k->pack_b : !k->pack_a || !k->pack_b)
        return "kernels for f32 and f64 need pack_a and pack_b, and others have neither";
    if (!k->enter != !k->leave || (k->is_base && k->enter))
        return "hooks come in pairs, and a base kernel has none";
    return NULL;
}

int check_kernel(const struct gemm_kernel *kernel, check_options given) {
    use_kernel(kernel);
    options = given;
    methods_seen = cases = cases_on_wanted = 0;
    random_restart();
    const char *fault = fault_in_descriptor(kernel);
    if (fault) {
        printf("\n%s\n", fault);
        return 0;
    }
    if (kernel->reads_blocks)
        return passes_blocks() && methods_seen >> NARROW & 1 &&
                       (methods_seen >> TILED & 1 || !kernel->expand_blocks)
                   ? cases
                   : 0;
    const bool is_first_base = kernel->is_base && !is_second_choice();
    if (kernel->is_base && (!passes_edges() || !passes_tiny_blocks() || !passes_thin() ||
                            !passes_short_and_strided_rows() || !passes_batches()))
        return 0;
    if (is_first_base && !check_complex_products(&context, complex_type(kernel->type), options))
        return 0;
    if (kernel->direct && kernel->direct->narrow.dots && !is_second_choice() &&
        !passes_unpacked_weights())
        return 0;
    if ((is_first_base && !passes_strassen()) || (!kernel->is_base && !passes_threads()))
        return 0;
    if (!(kernel->is_base && kernel->type == MULACC_F64) && !passes_packed_operands())
        return 0;
    if (kernel->expand_blocks && !passes_blocks())
        return 0;

    unsigned methods = 1 << TILED | (kernel->is_base ? 1 << SMALL | 1 << ACROSS : 0);
    if (is_first_base)
        methods |= 1 << STREAMED | 1 << AXPY | 1 << STRASSEN;
    if (kernel->direct && !is_second_choice())
        methods |= 1 << DOT;
    if ((kernel->few_rows_of_floats.multiply || kernel->few_rows_of_codes.multiply) &&
        !is_second_choice())
        methods |= 1 << NARROW;
    if (methods_seen == methods && 4 * cases_on_wanted >= cases)
        return cases;
    printf("\n%d of %d cases chose it, and took the methods 0x%x of 0x%x\n", cases_on_wanted, cases,
           methods_seen, methods);
    return 0;
}

double time_kernel(const struct gemm_kernel *kernel) {
    use_kernel(kernel);
    const product p = dense_in_range((sizes){96, 128, 256});
    const sizes size = {p.a.size[0], p.b.size[1], p.b.size[0]};
    int64_t best = INT64_MAX;
    for (int i = 0; i < 5; i++) {
        const int64_t start = mla_now();
        product_run(&p);
        best = min64(best, mla_now() - start);
    }
    operands_release();
    return 2.0 * size.m * size.n * size.k / best;
}

/* Expands the GEMM sets and --shape by type and transposition, and draws the sweep. */
#include "shapes.h"

#include "harness/support.h"

#include <stdio.h>
#include <unistd.h>

enum { SWEEP_ROWS = 300, SWEEP_SIZE = 4096 };

/* In the order of TYPE_NAMES. */
static const mulacc_type TYPES[] = {MULACC_F32, MULACC_F64};

/* Refuses now what would otherwise go wrong in the middle of the run. */
static void require_runnable(const bench_options *options, const char *name,
                             const gemm_shape *shape) {
    const int size = element_bytes(shape->type);
    if (shape->offset % size)
        fail("--offset is %d, but CBLAS needs a multiple of %d for %s", shape->offset, size, name);

    const double m = shape->m, n = shape->n, k = shape->k;
    const double copies_of_b = options->mode == MODE_PEERS ? 1 : 4;
    const double needed = size * (m * k + copies_of_b * k * n + m * n);
    const double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (needed > present)
        fail("%s needs %.1f GB, but this machine has %.1f GB", name, 1e-9 * needed, 1e-9 * present);
}

/* `type` and `transposition` index the lists of names; --trans overrides the latter. */
static void offer(bench_plan *plan, const char *set, const char *stem, int type, const int *mnk,
                  int transposition, int precision) {
    const bench_options *options = plan->options;
    char group[SET_NAME_BYTES];
    if (precision >= 0) {
        if (TYPES[type] != MULACC_F32)
            return;
        snprintf(group, sizeof group, "%s:%s", set, PRECISION_NAMES[precision]);
        set = group;
    }
    const unsigned wanted = options->transpositions ? options->transpositions : 1U << transposition;
    for (int t = 0; TRANSPOSITION_NAMES[t]; t++) {
        if (!(wanted >> t & 1))
            continue;
        const gemm_shape shape = {TYPES[type], mnk[0],    mnk[1], mnk[2],          t / 2,
                                  t % 2,       precision, {0},    options->offset, options->beta};
        char name[LONGEST_NAME + 24];
        snprintf(name, sizeof name, "%s/%s/%s", stem,
                 precision < 0 ? TYPE_NAMES[type] : PRECISION_NAMES[precision],
                 TRANSPOSITION_NAMES[t]);
        if (plan_add(plan, set, name, &shape, sizeof shape))
            require_runnable(options, name, &shape);
    }
}

static void offer_sets(bench_plan *plan, int precision) {
    const unsigned types = plan->options->types;
    for (const shape_row *row; (row = plan_next_shape(plan, PRODUCTS));) {
        const int *v = row->value;
        char sizes[40];
        snprintf(sizes, sizeof sizes, "%dx%dx%d", v[GEMM_M], v[GEMM_N], v[GEMM_K]);
        if (!types || types >> v[GEMM_TYPE] & 1)
            offer(plan, row->set, *row->name ? row->name : sizes, v[GEMM_TYPE], v + GEMM_M,
                  2 * v[GEMM_TRANS_A] + v[GEMM_TRANS_B], precision);
    }
}

static int random_power_of_two(uint64_t *random, int least) {
    int power = 1;
    for (const int wanted = random_size(random, least, SWEEP_SIZE); power < wanted;)
        power *= 2;
    return power;
}

/* Half of the rows have leading dimensions that are powers of two, half are unaligned, and half add
 * to C. */
static void offer_sweep(bench_plan *plan) {
    uint64_t random = plan->options->seed;
    for (int row = 0; row < SWEEP_ROWS; row++) {
        const int type = random_between(&random, 0, 1), t = random_between(&random, 0, 3);
        gemm_shape s = {TYPES[type], .trans_a = t / 2, .trans_b = t % 2, .precision = -1};
        s.m = random_size(&random, 1, SWEEP_SIZE);
        s.n = random_size(&random, 1, SWEEP_SIZE);
        s.k = random_size(&random, 1, SWEEP_SIZE);
        char leading[40] = "dense", name[96];
        if (random_between(&random, 0, 1)) {
            s.leading[0] = random_power_of_two(&random, s.trans_a ? s.m : s.k);
            s.leading[1] = random_power_of_two(&random, s.trans_b ? s.k : s.n);
            s.leading[2] = random_power_of_two(&random, s.n);
            snprintf(leading, sizeof leading, "ld%d,%d,%d", s.leading[0], s.leading[1],
                     s.leading[2]);
        }
        const int bytes = element_bytes(s.type);
        if (random_between(&random, 0, 1))
            s.offset = bytes * random_between(&random, 1, 64 / bytes - 1);
        s.beta = random_between(&random, 0, 1);
        snprintf(name, sizeof name, "%dx%dx%d/%s/%s/%s/at%d/beta%g", s.m, s.n, s.k,
                 TYPE_NAMES[type], TRANSPOSITION_NAMES[t], leading, s.offset, s.beta);
        if (!plan->options->types || plan->options->types >> type & 1)
            plan_add(plan, "sweep_gemm", name, &s, sizeof s);
    }
}

void offer_gemm_shapes(bench_plan *plan, int precision) {
    offer_sets(plan, precision);
    if (times_every_family(plan->options) && plan_names_set(plan, "sweep_gemm"))
        offer_sweep(plan);

    const bench_options *options = plan->options;
    const unsigned types = options->types ? options->types : 1;
    for (int i = 0; i < options->shape_count; i++) {
        const int *mnk = options->shapes[i];
        char stem[40];
        snprintf(stem, sizeof stem, "%dx%dx%d", mnk[0], mnk[1], mnk[2]);
        for (int type = 0; type < COUNT(TYPES); type++)
            if (types >> type & 1)
                offer(plan, "custom", stem, type, mnk, 0, precision);
    }
}

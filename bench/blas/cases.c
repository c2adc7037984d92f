/* Times a routine through the Fortran interface, whose arguments are all pointers. */
#include "cases.h"

#include "harness/support.h"

#include <ctype.h>
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* In `arguments`, a capital is that option; n is the size, 1 an increment, a and b the inputs, and
 * c the output; + is 1, . is small, - has the size 1, and < and > are a cosine and a sine. `flops`
 * is in n^level, for real numbers. */
typedef struct routine {
    const char *name, *complex_name,
        *arguments; /* in a name, ? is the type's letter and # the real one's */
    int level, flops;
    bool returns;
} routine;

static const routine ROUTINES[] = {{NULL, "?gemm", "NNnnn.anbn+cn", 3, 2, false},
                                   {NULL, "?gemm", "CNnnn.anbn+cn", 3, 2, false},
                                   {"?syrk", "?syrk", "LNnn.an+cn", 3, 1, false},
                                   {"?syrk", "?syrk", "UTnn.an+cn", 3, 1, false},
                                   {NULL, "?herk", "LNnn.an+cn", 3, 1, false},
                                   {NULL, "?herk", "UCnn.an+cn", 3, 1, false},
                                   {"?syr2k", "?syr2k", "LNnn.anbn+cn", 3, 2, false},
                                   {"?syr2k", "?syr2k", "UTnn.anbn+cn", 3, 2, false},
                                   {"?symm", "?symm", "LLnn.anbn+cn", 3, 2, false},
                                   {"?symm", "?symm", "RUnn.anbn+cn", 3, 2, false},
                                   {"?trmm", "?trmm", "LLNNnn+ancn", 3, 1, false},
                                   {"?trmm", "?trmm", "RUTNnn+ancn", 3, 1, false},
                                   {"?trsm", "?trsm", "LLNNnn+ancn", 3, 1, false},
                                   {"?trsm", "?trsm", "RUTNnn+ancn", 3, 1, false},
                                   {"?gemv", "?gemv", "Nnn.anb1+c1", 2, 2, false},
                                   {"?gemv", "?gemv", "Tnn.anb1+c1", 2, 2, false},
                                   {"?symv", "?hemv", "Ln.anb1+c1", 2, 2, false},
                                   {"?symv", "?hemv", "Un.anb1+c1", 2, 2, false},
                                   {"?ger", "?gerc", "nn.a1b1cn", 2, 2, false},
                                   {"?dot", "?dotc", "na1b1", 1, 2, true},
                                   {"?axpy", "?axpy", "n.a1c1", 1, 2, false},
                                   {"?scal", "?scal", "n-c1", 1, 1, false},
                                   {"?nrm2", "#?nrm2", "na1", 1, 2, true},
                                   {"i?amax", "i?amax", "na1", 1, 1, true},
                                   {"?swap", "?swap", "nb1c1", 1, 1, false},
                                   {"?rot", "?#rot", "nb1c1<>", 1, 6, false}};

typedef struct blas_row {
    const routine *routine;
    char symbol[16];
    int bytes, parts, n;
} blas_row;

enum { MOST_ARGUMENTS = 13 };

typedef struct blas_case {
    blas_row row;
    int one, offset;
    char scalar[5][16], *array[3], *start, *expected;
    int64_t reals;
    void *argument[MOST_ARGUMENTS];
} blas_case;

typedef struct blas_call {
    blas_case *shared;
    void *function;
} blas_call;

#define POINTERS                                                                                   \
    void *, void *, void *, void *, void *, void *, void *, void *, void *, void *, void *,        \
        void *, void *
#define CALL(type)                                                                                 \
    ((type(*)(POINTERS))call->function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8],      \
                                        a[9], a[10], a[11], a[12])

static double get(const blas_case *c, const char *array, int64_t i) {
    return c->row.bytes == 4 ? ((const float *)array)[i] : ((const double *)array)[i];
}

static void put(const blas_case *c, char *array, int64_t i, double value) {
    memcpy(array + i * c->row.bytes, c->row.bytes == 4 ? (void *)&(float){(float)value} : &value,
           c->row.bytes);
}

/* A function's result goes to the start of the output. Of a complex one, only the real part does.
 */
static void run(void *data, int64_t calls) {
    const blas_call *call = data;
    const blas_case *c = call->shared;
    void *const *a = c->argument;
    for (; calls > 1; calls--)
        CALL(void);
    if (!c->row.routine->returns)
        CALL(void);
    else
        put(c, c->array[2], 0,
            c->row.symbol[0] == 'i' ? CALL(int)
            : c->row.bytes == 4     ? CALL(float)
                                    : CALL(double));
}

static void reset(void *data, bool whole) {
    const blas_case *c = ((const blas_call *)data)->shared;
    for (int i = whole ? 1 : 2; i < 3 && (whole || c->row.routine->level == 3); i++)
        memcpy(c->array[i], c->start + (i == 1 ? 0 : c->row.bytes), c->reals * c->row.bytes);
}

static verdict check(void *data, bool whole, int64_t calls) {
    (void)calls;
    const blas_case *c = ((const blas_call *)data)->shared;
    if (!whole)
        return (verdict){0, isfinite(get(c, c->array[2], 0))};
    double error = 0, change = 0;
    for (int64_t i = 0; i < c->reals; i++) {
        error += pow(get(c, c->array[2], i) - get(c, c->expected, i), 2);
        change += pow(get(c, c->start, i + 1) - get(c, c->expected, i), 2);
    }
    return (verdict){sqrt(error / change),
                     sqrt(error / change) < (c->row.bytes == 4 ? 1e-3 : 1e-11)};
}

static void fill_arguments(blas_case *c) {
    static const char scalars[] = "+.-<>";
    static const double values[][2] = {{1, 0}, {0.125, 0.0625}, {-1, 0}, {0.6, 0}, {0.8, 0}};
    const char *letter = c->row.routine->arguments;
    for (int i = 0; i < COUNT(values); i++)
        for (int part = 0; part < 2; part++)
            put(c, c->scalar[i], part,
                i == 2 && c->row.parts == 2 ? values[3 + part][0] : values[i][part]);
    for (int i = 0; *letter; letter++)
        c->argument[i++] = isupper(*letter)   ? (void *)letter
                           : *letter == 'n'   ? (void *)&c->row.n
                           : *letter == '1'   ? (void *)&c->one
                           : islower(*letter) ? c->array[*letter - 'a']
                                              : c->scalar[strchr(scalars, *letter) - scalars];
}

static void open_case(const bench_row *row, match *game) {
    blas_case *c = resize(NULL, 1, sizeof *c);
    blas_call *calls = resize(NULL, MAX_CONTENDERS, sizeof *calls);
    peer ours = {.path = mulacc.blas_path};
    const bench_options *options = row->plan->options;
    const blas_row *r = row->shape;
    *c = (blas_case){*r, 1, options->offset,
                     .reals = (int64_t)r->n * (r->routine->level > 1 ? r->n : 1) * r->parts};
    const size_t bytes = (c->reals + 1) * r->bytes;
    for (int i = 0; i < 3; i++)
        c->array[i] = buffer_create(bytes, c->offset);
    c->start = resize(NULL, bytes, 1);
    c->expected = resize(NULL, bytes, 1);
    uint64_t seed = 1;
    const bool triangular =
        r->symbol[1] == 't'; /* near the identity, so that repeating it stays in range */
    for (int64_t i = 0; i <= c->reals; i++) {
        put(c, c->start, i, random_real(&seed));
        put(c, c->array[0], i,
            triangular ? (i % ((r->n + 1) * r->parts) == 0) + random_real(&seed) / r->n
                       : random_real(&seed));
    }
    fill_arguments(c);

    if (!(ours.library = dlopen(ours.path, RTLD_NOW | RTLD_LOCAL)))
        fail("cannot load mulacc's BLAS: %s", dlerror());
    ((void (*)(int))peer_function(&ours, "mulacc_blas_set_num_threads"))(row->threads);
    *game = (match){.flops = r->routine->flops * pow(r->n, r->routine->level) * r->parts * r->parts,
                    .reset = reset,
                    .check = check};
    for (int i = -1; i < options->peer_count; i++, game->count++) {
        const peer *library = i < 0 ? &ours : &row->plan->peers[i];
        calls[i + 1] = (blas_call){c, peer_function(library, r->symbol)};
        game->contenders[i + 1] = (contender){i < 0 ? "mulacc" : library->name, run, &calls[i + 1]};
    }
    reset(calls, true);
    run(&calls[1], 1);
    memcpy(c->expected, c->array[2], c->reals * r->bytes);
}

static void close_case(match *game) {
    blas_case *c = ((blas_call *)game->contenders[0].data)->shared;
    for (int i = 0; i < 3; i++)
        buffer_destroy(c->array[i], c->offset);
    free(c->start);
    free(c->expected);
    free(c);
    free(game->contenders[0].data);
}

/* Vectors and matrices of about 16 KiB, 256 KiB and 64 MiB: in L1, in L2, and in no cache. */
static void offer_row(bench_plan *plan, const routine *r, int type, int size) {
    blas_row row = {r, "", 4 << type % 2, 1 + type / 2, 0};
    const char *name = row.parts == 2 ? r->complex_name : r->name;
    const unsigned types = plan->options->types;
    if (!name || (types && !(types >> type % 2 & 1)))
        return;
    const double elements = (double[]){16e3, 256e3, 64e6}[size] / row.bytes / row.parts;
    row.n = r->level == 3 ? 128 << 2 * size : (int)(r->level == 2 ? sqrt(elements) : elements / 2);
    snprintf(row.symbol, sizeof row.symbol, "%s_", name);
    for (char *letter = row.symbol; *letter; letter++)
        *letter = (char)(*letter == '?' ? "sdcz"[type] : *letter == '#' ? "sd"[type % 2] : *letter);
    char set[SET_NAME_BYTES], title[48];
    const char *stem = r->name ? r->name : r->complex_name;
    snprintf(set, sizeof set, "blas:%s%s", stem[0] == 'i' ? "i" : "", strchr(stem, '?') + 1);
    snprintf(title, sizeof title, "%s%.*s/%d", row.symbol, (int)strspn(r->arguments, "CLNRTU"),
             r->arguments, row.n);
    plan_add(plan, set, title, &row, sizeof row);
}

static void offer(bench_plan *plan) {
    const bench_options *options = plan->options;
    if (options->mode != MODE_PEERS || options->conv_forms)
        return;
    for (int i = 0; i < COUNT(ROUTINES); i++)
        if (plan_names_set(plan, ROUTINES[i].level == 3 ? "blas_matrix" : "blas_vector"))
            for (int row = 0; row < 4 * 3; row++)
                offer_row(plan, &ROUTINES[i], row / 3, row % 3);
}

static void describe(const bench_options *options) {
    (void)options;
    puts("BLAS operands are square. The error is the distance from the first rival's result, "
         "relative to what it changed.");
}

const bench_family BLAS_FAMILY = {offer, describe, open_case, close_case};

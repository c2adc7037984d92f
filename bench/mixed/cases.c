/* The contenders for one low-precision product, and the judging of their results. */
#include "cases.h"

#include "entrant.h"
#include "gemm/operands.h"
#include "harness/peak.h"
#include "harness/support.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct precision {
    mulacc_type a, b;
    int group_size;
    uint32_t flags;
    const float *table;
} precision;

/* Denser near 0, as tables for weights are. */
static const float TABLE[16] = {-1,    -0.7F, -0.5F, -0.4F, -0.3F, -0.2F, -0.1F, 0,
                                0.08F, 0.16F, 0.25F, 0.35F, 0.45F, 0.6F,  0.75F, 1};

/* In the order of PRECISION_NAMES. */
static const precision PRECISIONS[] = {
    {MULACC_BF16, MULACC_BF16, 0, 0, NULL},
    {MULACC_F16, MULACC_F16, 0, 0, NULL},
    {MULACC_U8, MULACC_S8, 0, 0, NULL},
    {MULACC_S8, MULACC_S8, 0, 0, NULL},
    {MULACC_F32, MULACC_BF16, 0, 0, NULL},
    {MULACC_F32, MULACC_F16, 0, 0, NULL},
    {MULACC_F32, MULACC_S8, 0, 0, NULL},
    {MULACC_F32, MULACC_S4, 32, 0, NULL},
    {MULACC_F32, MULACC_U4, 128, 0, NULL},
    {MULACC_F32, MULACC_U4, 64, 0, TABLE},
    {MULACC_F32, MULACC_S8, 0, MULACC_QUANTIZE_A, NULL},
    {MULACC_F32, MULACC_S4, 32, MULACC_QUANTIZE_A, NULL},
};

static const precision SINGLE = {MULACC_F32, MULACC_F32, 0, 0, NULL};

/* A probe's sum of the values that the library was given, which are rounded from the originals. */
typedef struct held_sum {
    double sum, magnitude;
} held_sum;

typedef struct mixed_case mixed_case;

typedef struct player {
    mixed_case *shared;
    const precision *precision;
    mixed_product product;
    entrant entrant;
    int next_copy;
    const held_sum *held; /* NULL if the originals are what it holds */
    bool is_peer;
    mulacc_options options;
    mulacc_packed **packed;
} player;

struct mixed_case {
    gemm_operands operands;
    mulacc_context *context;
    mulacc_tensor a, b; /* in the low precision, or the originals */
    held_sum held[MAX_PROBES];
    player players[MAX_CONTENDERS];
};

static void run_mulacc(void *state, int copy) {
    const player *p = state;
    require_ok(mulacc.gemm(p->shared->context, &p->product.a, mulacc.packed_tensor(p->packed[copy]),
                           &p->product.out, NULL, &p->options));
}

static void destroy_mulacc(void *state) {
    const player *p = state;
    for (int i = 0; i < p->product.copies; i++)
        mulacc.packed_destroy(p->packed[i]);
    free(p->packed);
}

static void run(void *data, int64_t calls) {
    player *p = data;
    for (; calls; calls--, p->next_copy = (p->next_copy + 1) % p->product.copies)
        p->entrant.run(p->entrant.state, p->next_copy);
}

static bool is_exact(const precision *p) { return p->a == MULACC_U8 || p->a == MULACC_S8; }

static void reset(void *data, bool whole) {
    const player *p = data;
    operands_reset(&p->shared->operands, whole);
}

static verdict check(void *data, bool whole, int64_t calls) {
    const player *p = data;
    const gemm_operands *operands = &p->shared->operands;
    if (!p->held)
        return operands_check(operands, whole, calls, false);
    /* A peer's integers may saturate, which the error shows. Quantising A moves it by up to 1/254.
     */
    const bool exact = is_exact(p->precision);
    double tolerance = p->precision->flags ? 1.0 / 64 : 8 * FLT_EPSILON;
    if (exact)
        tolerance = p->is_peer ? 0.2 : 0;
    verdict result = {.right = true};
    for (int i = 0; i < operands->probe_count; i++) {
        const gemm_probe *probe = &operands->probes[i];
        const held_sum held = p->held[i];
        const double actual = exact ? (double)((const int32_t *)operands->c.data)[probe->index]
                                    : ((const float *)operands->c.data)[probe->index];
        result.right &= fabs(actual - held.sum) <= tolerance * held.magnitude;
        result.error =
            fmax(result.error, exact ? fabs(actual - held.sum) / held.magnitude
                                     : (double)(fabsl(actual - probe->sum) / probe->magnitude));
    }
    return result;
}

/* A copy in the same layout. Integers span their whole range. */
static mulacc_tensor lowered(const mulacc_tensor *original, mulacc_type type) {
    mulacc_tensor copy = *original;
    copy.type = type;
    copy.data = buffer_create(original->size[0] * original->size[1] * sizeof(float), 0);
    const float scale = 1.0F / 128;
    const uint8_t middle = 128;
    const mulacc_tensor scales = mulacc_vector(&scale, MULACC_F32, 1);
    const mulacc_tensor zeros = mulacc_vector(&middle, MULACC_U8, 1);
    mulacc_quantization quantization = MULACC_QUANTIZATION_INIT;
    quantization.scale = &scales;
    quantization.zero = type == MULACC_U8 ? &zeros : NULL;
    mulacc_tensor coded = copy;
    coded.quantization = type == MULACC_U8 || type == MULACC_S8 ? &quantization : NULL;
    require_ok(mulacc.convert(NULL, original, &coded, NULL));
    return copy;
}

static void find_held_sums(mixed_case *shared, const mulacc_packed *packed) {
    const gemm_shape shape = shared->operands.shape;
    float *row = resize(NULL, 2 * (size_t)shape.k, sizeof(float)), *column = row + shape.k;
    const mulacc_tensor to_row = mulacc_matrix(row, MULACC_F32, 1, shape.k);
    const mulacc_tensor to_column = mulacc_matrix(column, MULACC_F32, 1, shape.k);
    for (int i = 0; i < shared->operands.probe_count; i++) {
        const int64_t index = shared->operands.probes[i].index;
        const int32_t j = (int32_t)(index % shape.n);
        const mulacc_tensor indices = mulacc_vector(&j, MULACC_S32, 1);
        mulacc_tensor from = shared->a;
        from.data = (char *)from.data + index / shape.n * from.stride[0] * element_bytes(from.type);
        from.size[0] = 1;
        require_ok(mulacc.convert(NULL, &from, &to_row, NULL));
        require_ok(mulacc.unpack(NULL, packed, 1, &indices, &to_column, NULL));
        shared->held[i] = (held_sum){0};
        for (int l = 0; l < shape.k; l++) {
            shared->held[i].sum += (double)row[l] * column[l];
            shared->held[i].magnitude += fabs((double)row[l] * column[l]);
        }
    }
    free(row);
}

static player *next_player(match *game, mixed_case *shared, const precision *kind,
                           const bench_options *options) {
    const gemm_operands *operands = &shared->operands;
    const double bytes = (double)operands->shape.k * operands->shape.n *
                         (kind->group_size ? 0.5 : element_bytes(kind->b));
    const bool low = kind != &SINGLE;
    player *p = &shared->players[game->count];
    *p = (player){.shared = shared,
                  .precision = kind,
                  .product = {low ? shared->a : operands->a, low ? shared->b : operands->b,
                              operands->c, (int)fmin(1 + options->cold_mib * 0x1p20 / bytes, 1e4)},
                  .held = low ? shared->held : NULL,
                  .options = MULACC_OPTIONS_INIT};
    p->product.out.type = is_exact(kind) ? MULACC_S32 : MULACC_F32;
    p->options.flags = kind->flags | (options->reproducible ? MULACC_REPRODUCIBLE : 0);
    return p;
}

static void enter_mulacc(match *game, player *p, const char *name) {
    mulacc_pack_params how = MULACC_PACK_PARAMS_INIT;
    how.type = p->precision->b;
    how.group_size = p->precision->group_size;
    how.table = p->precision->table;
    p->packed = resize(NULL, p->product.copies, sizeof(void *));
    for (int i = 0; i < p->product.copies; i++)
        require_ok(mulacc.pack(p->shared->context, &p->product.b, &how, NULL, &p->packed[i]));
    p->entrant = (entrant){p, run_mulacc, destroy_mulacc};
    game->contenders[game->count++] = (contender){name, run, p};
}

static void open_case(const bench_row *row, match *game) {
    const bench_options *options = row->plan->options;
    const gemm_shape *shape = row->shape;
    const precision *kind = &PRECISIONS[shape->precision];
    mixed_case *shared = resize(NULL, 1, sizeof *shared);
    operands_create(&shared->operands, shape);
    shared->context = context_with_threads(row->threads);
    shared->a = lowered(&shared->operands.a, kind->a);
    shared->b = lowered(&shared->operands.b, kind->a == MULACC_F32 ? MULACC_F32 : kind->b);

    *game = (match){.flops = 2.0 * shape->m * shape->n * shape->k,
                    .peak_gflops = peak_gflops(MULACC_F32, row->threads),
                    .reset = reset,
                    .check = check};
    player *subject = next_player(game, shared, kind, options);
    enter_mulacc(game, subject, "mulacc");
    find_held_sums(shared, subject->packed[0]);
    enter_mulacc(game, next_player(game, shared, &SINGLE, options), "mulacc-f32");
    for (int i = 0; i < options->peer_count && kind->a != MULACC_F32; i++) {
        const peer *rival = &row->plan->peers[i];
        player *p = next_player(game, shared, kind, options);
        p->is_peer = true;
        if (enter_onednn(rival, &p->product, &p->entrant) ||
            enter_mkl(rival, &p->product, &p->entrant))
            game->contenders[game->count++] = (contender){rival->name, run, p};
    }

    mulacc_choice choice = MULACC_CHOICE_INIT;
    require_ok(mulacc.gemm_query(shared->context, &shared->a,
                                 mulacc.packed_tensor(subject->packed[0]), &subject->product.out,
                                 NULL, &subject->options, &choice));
    snprintf(game->note, sizeof game->note, "%s %s x%d", choice.kernel, choice.method,
             choice.threads);
}

static void close_case(match *game) {
    mixed_case *shared = ((player *)game->contenders[0].data)->shared;
    for (int i = 0; i < game->count; i++)
        shared->players[i].entrant.destroy(shared->players[i].entrant.state);
    buffer_destroy(shared->a.data, 0);
    buffer_destroy(shared->b.data, 0);
    mulacc.context_destroy(shared->context);
    operands_destroy(&shared->operands);
    free(shared);
}

static void offer(bench_plan *plan) {
    const bench_options *options = plan->options;
    if (options->mode == MODE_PRECISION && (options->beta != 0 || options->types > 1))
        fail("--precision takes no --beta, and no --type but f32");
    if (options->mode == MODE_PRECISION && options->peer_count > MAX_PEERS - 1)
        fail("with --precision, --peer may be given at most %d times", MAX_PEERS - 1);
    for (int i = 0; i < COUNT(PRECISIONS); i++)
        if (options->precisions >> i & 1)
            offer_gemm_shapes(plan, i);
}

static void describe(const bench_options *options) {
    puts("Every contender's weights are packed beforehand, untimed. The peak is that of f32.");
    if (options->cold_mib)
        printf("Calls take turns on copies of the weights that fill %d MiB.\n", options->cold_mib);
    else
        puts("Calls reuse their weights, so at small m those are in cache when they fit.");
    puts(
        "The error is the largest |result - exact| / sum |a b| over a sample of the output, where\n"
        "the exact sum is of the f32 values before any rounding, or for int8 of the integers.");
}

const bench_family MIXED_FAMILY = {offer, describe, open_case, close_case};

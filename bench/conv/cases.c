/* The contenders for one convolution, and the judging of their results. */
#include "cases.h"

#include "harness/onednn.h"
#include "harness/peak.h"
#include "harness/support.h"
#include "layers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PROBES = 48 };
enum { X, W, Y }; /* the forward input, the weights and the forward output */

/* One result whose right value is known. */
typedef struct probe {
    mulacc_tensor element;
    double value, magnitude;
} probe;

/* One form of the layer, with its operands. */
typedef struct problem {
    conv_form form;
    mulacc_tensor tensor[3], scales;
    int result; /* which of the three is computed */
    mulacc_conv_params params;
    mulacc_quantization quantization;
    mulacc_options options;
    mulacc_context *context;
    mulacc_conv_plan *plan;
    probe probes[PROBES];
} problem;

typedef struct player {
    problem *problem;
    entrant entrant;
    bool is_peer;
} player;

typedef struct conv_case {
    player players[MAX_CONTENDERS]; /* first, so that the case can be found from them */
    problem problems[2];
    int problem_count, offset;
} conv_case;

static int bytes_of(mulacc_type type) {
    return type == MULACC_F32 ? 4 : type == MULACC_BF16 ? 2 : 1;
}

static int64_t count_of(const mulacc_tensor *t) {
    return t->size[0] * t->size[1] * t->size[2] * t->size[3];
}

static void *address_of(const mulacc_tensor *t, const int64_t index[4]) {
    int64_t offset = 0;
    for (int axis = 0; axis < 4; axis++)
        offset += index[axis] * t->stride[axis];
    return (char *)t->data + offset * bytes_of(t->type);
}

static double value_at(mulacc_type type, const void *at) {
    if (type == MULACC_U8 || type == MULACC_S8)
        return type == MULACC_U8 ? *(const uint8_t *)at : *(const int8_t *)at;
    const uint32_t bits =
        type == MULACC_BF16 ? (uint32_t) * (const uint16_t *)at << 16 : *(const uint32_t *)at;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static mulacc_tensor random_image(mulacc_type type, const int64_t size[4], bool channels_last,
                                  int offset, uint64_t *seed) {
    mulacc_tensor t = {NULL,
                       type,
                       4,
                       NULL,
                       {size[0], size[1], size[2], size[3]},
                       {size[1] * size[2] * size[3], size[2] * size[3], size[3], 1}};
    if (channels_last)
        memcpy(t.stride + 1, (int64_t[]){1, size[3] * size[1], size[1]}, 3 * sizeof(int64_t));
    char *at = t.data = buffer_create(count_of(&t) * bytes_of(type), offset);
    for (int64_t i = count_of(&t); i; i--, at += bytes_of(type)) {
        const float real = (float)random_real(seed);
        if (bytes_of(type) == 1)
            *at = (char)random_bits(seed);
        else
            memcpy(at, (const char *)&real + sizeof real - bytes_of(type), bytes_of(type));
    }
    return t;
}

/* Adds the product of the other two operands at one triple of indices, if x's are in range. */
static void add_product(const problem *p, int64_t image, int64_t k, int64_t c, const int64_t *out,
                        const int64_t *tap, probe *sum) {
    const mulacc_tensor *t = p->tensor;
    const int64_t group = k / (t[W].size[0] / p->params.groups);
    int64_t index[3][4] = {
        {image, group * t[W].size[1] + c}, {k, c, tap[0], tap[1]}, {image, k, out[0], out[1]}};
    for (int i = 0; i < 2; i++) {
        const int64_t at =
            out[i] * p->params.stride[i] + tap[i] * p->params.dilation[i] - p->params.pad_before[i];
        if (at < 0 || at >= t[X].size[i + 2] || out[i] < 0 || out[i] >= t[Y].size[i + 2])
            return;
        index[X][i + 2] = at;
    }
    double product = 1;
    for (int i = 0; i < 3; i++)
        product *= i == p->result ? 1 : value_at(t[i].type, address_of(&t[i], index[i]));
    sum->value += product;
    sum->magnitude += fabs(product);
}

static probe probe_at(const problem *p, const int64_t at[4]) {
    const mulacc_tensor *t = p->tensor;
    const int64_t cg = t[W].size[1], kg = t[W].size[0] / p->params.groups;
    const int64_t *over = p->result == W ? t[Y].size : t[W].size;
    probe sum = {mulacc_vector(address_of(&t[p->result], at), t[p->result].type, 1), 0, 0};
    for (int64_t i = 0; i < (p->result == Y ? cg : p->result == X ? kg : over[0]); i++)
        for (int64_t j = 0; j < over[2] * over[3]; j++) {
            const int64_t place[] = {j / over[3], j % over[3]};
            int64_t out[2];
            for (int a = 0; a < 2; a++) {
                const int64_t gap =
                    at[a + 2] + p->params.pad_before[a] - place[a] * p->params.dilation[a];
                out[a] = gap % p->params.stride[a] ? -1 : gap / p->params.stride[a];
            }
            if (p->result == Y)
                add_product(p, at[0], at[1], i, at + 2, place, &sum);
            else if (p->result == W)
                add_product(p, i, at[0], at[1], place, at + 2, &sum);
            else
                add_product(p, at[0], at[1] / cg * kg + i, at[1] % cg, out, place, &sum);
        }
    if (p->form == INT8) {
        const double scale = ((const float *)p->scales.data)[at[1]];
        sum = (probe){sum.element, fmin(fmax(sum.value * scale, -128), 127), 256};
    }
    return sum;
}

static void run_mulacc(void *state, int copy) {
    (void)copy;
    const problem *p = state;
    const mulacc_tensor *t = p->tensor;
    if (p->result == W)
        require_ok(mulacc.conv_filter_gradient(p->context, &t[X], &t[Y], &t[W], &p->params, NULL,
                                               &p->options));
    else
        require_ok(mulacc.conv_plan_run(p->context, p->plan, &t[X + Y - p->result], &t[p->result],
                                        NULL, NULL));
}

static void run(void *data, int64_t calls) {
    const player *p = data;
    for (; calls; calls--)
        p->entrant.run(p->entrant.state, 0);
}

static void reset(void *data, bool whole) {
    const problem *p = ((const player *)data)->problem;
    const mulacc_tensor *result = &p->tensor[p->result];
    const int filler = p->form == INT8 ? 0x80 : 0xff;
    if (whole)
        memset(result->data, filler, count_of(result) * bytes_of(result->type));
    for (int i = 0; i < PROBES; i++)
        memset(p->probes[i].element.data, filler, bytes_of(result->type));
}

static verdict check(void *data, bool whole, int64_t calls) {
    (void)calls;
    const player *who = data;
    const problem *p = who->problem;
    const mulacc_tensor *result = &p->tensor[p->result];
    /* A peer's integers may saturate, which the error shows. */
    const double tolerance = p->form == INT8   ? (who->is_peer ? 0.4 : 0.501 / 256)
                             : p->form == BF16 ? 0x1p-8
                                               : (p->form == FAST ? 64 : 8) * FLT_EPSILON;
    verdict found = {.right = true};
    for (int64_t i = 0; whole && i < count_of(result); i++)
        found.right &= isfinite(value_at(result->type,
                                         (char *)result->data + i * bytes_of(result->type))) != 0;
    for (int i = 0; i < PROBES; i++) {
        const probe *known = &p->probes[i];
        const double error = fabs(value_at(result->type, known->element.data) - known->value);
        found.right &= error <= tolerance * known->magnitude;
        found.error = fmax(found.error, error > 0 ? error / known->magnitude : 0);
    }
    return found;
}

/* A scale for each channel that spreads the sums over most of an s8's range. */
static void add_scales(problem *p, uint64_t *seed) {
    mulacc_tensor *w = &p->tensor[W];
    float *scales = buffer_create(w->size[0] * sizeof(float), 0);
    for (int64_t k = 0; k < w->size[0]; k++)
        scales[k] = (float)((3 + random_real(seed)) * 1e-3 / sqrt((double)w->stride[0]));
    p->scales = (mulacc_tensor){scales, MULACC_F32, 4, NULL, {w->size[0], 1, 1, 1}, {1}};
    p->quantization = (mulacc_quantization){sizeof p->quantization, .scale = &p->scales};
    w->quantization = &p->quantization;
}

static void create_problem(problem *p, const bench_row *row, conv_form form, int threads) {
    const bench_options *options = row->plan->options;
    const layer *l = row->shape;
    *p = (problem){form,
                   .result = form == DATA_GRADIENT     ? X
                             : form == FILTER_GRADIENT ? W
                                                       : Y,
                   .params = l->params, .options = MULACC_OPTIONS_INIT};
    p->params.algorithm = form == FAST ? MULACC_CONV_FAST : MULACC_CONV_DEFAULT;
    p->params.transposed = form == DATA_GRADIENT;
    p->options.flags = options->reproducible ? MULACC_REPRODUCIBLE : 0;
    const mulacc_type type = form == BF16 ? MULACC_BF16 : form == INT8 ? MULACC_S8 : MULACC_F32;
    uint64_t seed = 1;
    p->tensor[X] =
        random_image(form == INT8 ? MULACC_U8 : type, l->x, form != NCHW, options->offset, &seed);
    p->tensor[W] = random_image(type, l->w, true, options->offset, &seed);
    p->tensor[Y] = random_image(type, l->out, form != NCHW, options->offset, &seed);
    if (form == INT8)
        add_scales(p, &seed);
    for (int i = 0; i < PROBES; i++) {
        int64_t at[4];
        for (int axis = 0; axis < 4; axis++) { /* the first few are corners */
            const int64_t size = p->tensor[p->result].size[axis];
            at[axis] = i < 16 ? (i >> axis & 1) * (size - 1) : (int64_t)(random_bits(&seed) % size);
        }
        p->probes[i] = probe_at(p, at);
    }
    p->context = context_with_threads(threads);
    if (p->result != W)
        require_ok(mulacc.conv_plan_create(p->context, &p->tensor[X + Y - p->result], &p->tensor[W],
                                           &p->params, &p->options, &p->plan));
}

static void note_choice(const problem *p, match *game) {
    const mulacc_tensor *t = p->tensor;
    mulacc_choice choice = MULACC_CHOICE_INIT;
    require_ok(p->plan ? mulacc.conv_plan_query(p->context, p->plan, &t[X + Y - p->result],
                                                &t[p->result], NULL, NULL, &choice)
                       : mulacc.conv_filter_gradient_query(p->context, &t[X], &t[Y], &t[W],
                                                           &p->params, NULL, &p->options, &choice));
    snprintf(game->note, sizeof game->note, "%s x%d", choice.method, choice.threads);
}

static void open_case(const bench_row *row, match *game) {
    const layer *l = row->shape;
    conv_case *shared = resize(NULL, 1, sizeof *shared);
    *game = (match){.peak_gflops = peak_gflops(MULACC_F32, row->threads),
                    .weight = l->weight,
                    .reset = reset,
                    .check = check};
    const bool scaling = row->plan->options->mode == MODE_THREADS;
    const char *second = scaling ? "mulacc-serial" : "mulacc-f32";
    shared->problem_count = l->form == PLAIN && !scaling ? 1 : 2;
    for (int i = 0; i < shared->problem_count; i++) {
        problem *p = &shared->problems[i];
        create_problem(p, row, i && !scaling ? PLAIN : l->form, i && scaling ? 1 : row->threads);
        shared->players[i] = (player){p, {p, run_mulacc, NULL}, false};
        game->contenders[game->count++] =
            (contender){i ? second : "mulacc", run, &shared->players[i]};
    }
    problem *subject = shared->problems;
    game->flops =
        2.0 * (double)count_of(&subject->tensor[Y]) * (double)subject->tensor[W].stride[0];
    note_choice(subject, game);

    conv_operands operands = {subject->tensor[X], subject->tensor[W], subject->tensor[Y],
                              subject->scales, subject->params};
    operands.scales.rank = 1;
    for (int i = 0;
         i < row->plan->options->peer_count && subject->result == Y && game->count < MAX_CONTENDERS;
         i++) {
        const peer *rival = &row->plan->peers[i];
        player *p = &shared->players[game->count];
        *p = (player){.problem = subject, .is_peer = true};
        if ((is_onednn(rival) ? enter_onednn_conv : enter_im2col)(rival, &operands, &p->entrant))
            game->contenders[game->count++] = (contender){rival->name, run, p};
    }
    shared->offset = row->plan->options->offset;
}

static void close_case(match *game) {
    conv_case *shared = game->contenders[0].data;
    for (int i = shared->problem_count; i < game->count; i++)
        shared->players[i].entrant.destroy(shared->players[i].entrant.state);
    for (problem *p = shared->problems; p < shared->problems + shared->problem_count; p++) {
        mulacc.conv_plan_destroy(p->plan);
        mulacc.context_destroy(p->context);
        for (int i = 0; i < 3; i++)
            buffer_destroy(p->tensor[i].data, shared->offset);
        if (p->scales.data)
            buffer_destroy(p->scales.data, 0);
    }
    free(shared);
}

static void offer(bench_plan *plan) {
    const bench_options *options = plan->options;
    if ((options->conv_forms || options->layer_count) &&
        (options->beta != 0 || options->offset % 4))
        fail("convolutions take no --beta, and an --offset must be a multiple of 4");
    if (!times_every_family(options) || options->beta != 0 || options->offset % 4 ||
        (options->types && !(options->types & 1)))
        return;
    for (conv_form form = 0; form < CONV_FORMS; form++)
        if ((options->conv_forms ? options->conv_forms : 1) >> form & 1)
            offer_layers(plan, form);
}

static void describe(const bench_options *options) {
    (void)options;
    puts("Convolutions are channels-last, with weights packed beforehand, untimed. A peer other "
         "than\n"
         "oneDNN runs as im2col and its sgemm. mulacc-f32 is the forward f32 default on the same "
         "layer.");
}

const bench_family CONV_FAMILY = {offer, describe, open_case, close_case};

/* Times mulacc_convert against a memcpy that reads and writes as many bytes in all. */
#include "cases.h"

#include "gemm/shapes.h"
#include "harness/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The smallest array is then twice the size of a large L3. */
enum { ELEMENTS = 1 << 25, PROBES = 64, PERIOD = 251 };

static const struct {
    const char *name;
    mulacc_type type;
} TYPES[] = {{"f32", MULACC_F32},   {"f64", MULACC_F64}, {"tf32", MULACC_TF32},
             {"bf16", MULACC_BF16}, {"f16", MULACC_F16}, {"s8", MULACC_S8}};

typedef struct convert_case {
    mulacc_context *context;
    mulacc_tensor in, out;
    mulacc_tensor scale;
    mulacc_quantization quantization;
    int threads, offset;
    size_t copied; /* by memcpy */
    char *from, *to;
} convert_case;

typedef struct convert_call {
    convert_case *shared;
    bool copies;
} convert_call;

/* Exact in every type, so that a probe knows the right result. */
static float value_at(int64_t i) { return (float)(i % PERIOD - 125) / 4; }

static void run(void *data, int64_t calls) {
    const convert_call *call = data;
    const convert_case *c = call->shared;
    for (; calls && !call->copies; calls--)
        require_ok(mulacc.convert(c->context, &c->in, &c->out, NULL));
    for (; calls; calls--) {
#pragma omp parallel for num_threads(c->threads)
        for (int i = 0; i < c->threads; i++) {
            const size_t first = c->copied * i / c->threads, end = c->copied * (i + 1) / c->threads;
            memcpy(c->to + first, c->from + first, end - first);
        }
    }
}

static int64_t probe_at(int i) { return (ELEMENTS - 1LL) * i / (PROBES - 1); }

static void reset(void *data, bool whole) {
    (void)whole;
    const convert_case *c = ((const convert_call *)data)->shared;
    const int bytes = element_bytes(c->out.type);
    for (int i = 0; i < PROBES; i++)
        memset(c->to + probe_at(i) * bytes, 0x7f, bytes);
}

static verdict check(void *data, bool whole, int64_t calls) {
    (void)whole;
    (void)calls;
    const convert_call *call = data;
    const convert_case *c = call->shared;
    if (call->copies)
        return (verdict){0, memcmp(c->to, c->from, 64) == 0};
    verdict result = {0, true};
    for (int i = 0; i < PROBES; i++) {
        float value = NAN;
        mulacc_tensor one = c->out;
        one.data = c->to + probe_at(i) * element_bytes(one.type);
        one.size[0] = 1;
        const mulacc_tensor back = mulacc_vector(&value, MULACC_F32, 1);
        require_ok(mulacc.convert(NULL, &one, &back, NULL));
        result.right &= value == value_at(probe_at(i));
    }
    return result;
}

static mulacc_tensor array(convert_case *c, void *data, mulacc_type type) {
    mulacc_tensor tensor = mulacc_vector(data, type, ELEMENTS);
    tensor.quantization = type == MULACC_S8 ? &c->quantization : NULL;
    return tensor;
}

static void open_case(const bench_row *row, match *game) {
    static const float scale = 0.25F;
    convert_case *c = resize(NULL, 1, sizeof *c);
    convert_call *calls = resize(NULL, 2, sizeof *calls);
    calls[0] = (convert_call){c, false};
    calls[1] = (convert_call){c, true};
    const mulacc_type *types = row->shape;
    const int offset = row->plan->options->offset;
    *c = (convert_case){.scale = mulacc_vector(&scale, MULACC_F32, 1),
                        .quantization = MULACC_QUANTIZATION_INIT,
                        .threads = row->threads,
                        .offset = offset,
                        .copied = ELEMENTS / 2 *
                                  (size_t)(element_bytes(types[0]) + element_bytes(types[1])),
                        .from = buffer_create(ELEMENTS * sizeof(double), offset),
                        .to = buffer_create(ELEMENTS * sizeof(double), offset)};
    c->quantization.scale = &c->scale;
    c->in = array(c, c->from, types[0]);
    c->out = array(c, c->to, types[1]);
    c->context = context_with_threads(row->threads);

    memset(c->from, 1, c->copied);
    for (int64_t i = 0; i < ELEMENTS; i++)
        memcpy(c->to + i * sizeof(float), &(float){value_at(i)}, sizeof(float));
    const mulacc_tensor values = mulacc_vector(c->to, MULACC_F32, ELEMENTS);
    require_ok(mulacc.convert(NULL, &values, &c->in, NULL));
    *game = (match){.contenders = {{"mulacc", run, &calls[0]}, {"memcpy", run, &calls[1]}},
                    .count = 2,
                    .flops = 2.0 * (double)c->copied,
                    .unit = "GB/s",
                    .reset = reset,
                    .check = check};
}

static void close_case(match *game) {
    convert_case *c = ((convert_call *)game->contenders[0].data)->shared;
    buffer_destroy(c->from, c->offset);
    buffer_destroy(c->to, c->offset);
    mulacc.context_destroy(c->context);
    free(c);
    free(game->contenders[0].data);
}

static void offer(bench_plan *plan) {
    if (plan->options->mode != MODE_CONVERT)
        return;
    for (int quantised = 0; quantised < 2; quantised++)
        for (int pair = 0; pair < COUNT(TYPES) * COUNT(TYPES); pair++) {
            const int from = pair / COUNT(TYPES), to = pair % COUNT(TYPES);
            const mulacc_type types[] = {TYPES[from].type, TYPES[to].type};
            const bool has_s8 = types[0] == MULACC_S8 || types[1] == MULACC_S8;
            const char *set = quantised ? "quantize" : "cast";
            if (from == to || has_s8 != quantised || types[0] == MULACC_TF32 ||
                (has_s8 && from && to) || !plan_wants_set(plan, set))
                continue;
            char name[32];
            snprintf(name, sizeof name, "%s_to_%s", TYPES[from].name, TYPES[to].name);
            plan_add(plan, set, name, types, sizeof types);
        }
}

static void describe(const bench_options *options) {
    (void)options;
    puts("Arrays have 2^25 elements. GB/s counts the bytes read and written, as many for memcpy.");
}

const bench_family CONVERT_FAMILY = {offer, describe, open_case, close_case};

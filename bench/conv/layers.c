/* Draws the sweep, and expands it, the convolution sets and --layer by form. */
#include "layers.h"

#include "harness/support.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SWEEP_ROWS = 100 };

/* `v` is a row's numbers, from n to groups. */
static void offer(bench_plan *plan, const char *set, const char *stem, const int *v, int weight,
                  conv_form form) {
    const bench_options *options = plan->options;
    layer l = {{options->batch ? options->batch : v[0], v[1], v[2], v[3]},
               {v[4], v[13] ? v[1] / v[13] : 0, v[5], v[6]},
               .params = {sizeof l.params,
                          0,
                          0,
                          v[13],
                          {v[7], v[8]},
                          {v[11], v[12]},
                          {v[9], v[10]},
                          {v[9], v[10]}},
               .form = form,
               .weight = weight};
    mulacc_tensor x = {.type = MULACC_F32, .rank = 4}, w = x;
    memcpy(x.size, l.x, sizeof l.x);
    memcpy(w.size, l.w, sizeof l.w);
    const bool runs = mulacc_conv_output_size(&x, &w, &l.params, l.out) == MULACC_OK;
    if (!runs && plan->source)
        fail("line %d of '%s': the layer %s cannot run: %s", plan->source->line, plan->source->path,
             stem, mulacc.error_message());
    if (!runs)
        fail("the layer %s cannot run: %s", stem, mulacc.error_message());
    double inputs = 1, weights = 1, outputs = 1;
    for (int axis = 0; axis < 4; axis++) {
        inputs *= (double)l.x[axis];
        weights *= (double)l.w[axis];
        outputs *= (double)l.out[axis];
    }
    const double needed = 16 * (inputs + 3 * weights + outputs);
    const double present = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (inputs * weights == 0)
        fail("the layer %s is empty", stem);
    if (needed > present)
        fail("%s needs %.1f GB, but this machine has %.1f GB", stem, 1e-9 * needed, 1e-9 * present);

    char group[SET_NAME_BYTES];
    snprintf(group, sizeof group, "%s%s%s", set, form ? ":" : "", form ? CONV_NAMES[form] : "");
    plan_add(plan, group, stem, &l, sizeof l);
}

/* Kind 0 is depthwise, 1 is grouped, and the others are dense. */
static int random_groups(uint64_t *random, int kind) {
    return kind > 1 ? 1 : kind ? random_size(random, 2, 32) : random_size(random, 8, 1024);
}

/* Images and signals; dense, depthwise and grouped; at most 4 GFLOP each. */
static void offer_sweep(bench_plan *plan, conv_form form) {
    static const int kernels[] = {1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 9, 11};
    uint64_t random = plan->options->seed;
    for (int row = 0; row < SWEEP_ROWS;) {
        const bool signal = !random_between(&random, 0, 5);
        const int n = random_between(&random, 0, 2) ? 1 : random_size(&random, 2, 16);
        const int h = signal ? 1 : random_size(&random, 4, 256);
        const int w = signal ? random_size(&random, 64, 16384) : random_between(&random, h, 2 * h);
        const int kw = kernels[random_between(&random, 0, COUNT(kernels) - 1)],
                  kh = signal ? 1 : kw;
        const int stride = random_between(&random, 0, 3) ? 1 : random_between(&random, 2, 3);
        const int dilation = random_between(&random, 0, 5) ? 1 : random_between(&random, 2, 4);
        const int padded = random_between(&random, 0, 3) > 0, kind = random_between(&random, 0, 5);
        const int groups = random_groups(&random, kind);
        const int unit = groups == 1 && random_between(&random, 0, 1) ? 16 : 1;
        const int c = kind ? unit * random_size(&random, 1, 1024 / groups / unit) : 1;
        const int k = kind ? unit * random_size(&random, 1, 1024 / groups / unit) : 1;
        const int span_h = (kh - 1) * dilation, span_w = (kw - 1) * dilation;
        const double values = (double)n * h * w * groups;
        if (2 * values * c * k * kh * kw > 4e9 * stride * (signal ? 1 : stride) ||
            values * (c + k) > 3e7 || span_h >= h || span_w >= w)
            continue;
        const int v[] = {n,
                         c * groups,
                         h,
                         w,
                         k * groups,
                         kh,
                         kw,
                         signal ? 1 : stride,
                         stride,
                         padded * span_h / 2,
                         padded * span_w / 2,
                         dilation,
                         dilation,
                         groups};
        char stem[96], *end = stem;
        for (int i = 0; i < COUNT(v); i++)
            end += snprintf(end, 7, i ? ",%d" : "%d", v[i]);
        offer(plan, "sweep_conv", stem, v, 0, form);
        row++;
    }
}

void offer_layers(bench_plan *plan, conv_form form) {
    for (const shape_row *row; (row = plan_next_shape(plan, LAYERS));) {
        const int *v = row->value;
        char sizes[64];
        snprintf(sizes, sizeof sizes, "%dx%dx%dx%d_to_%d", v[0], v[1], v[2], v[3], v[4]);
        offer(plan, row->set, *row->name ? row->name : sizes, v,
              strcmp(row->set, "resnet50") == 0 ? v[LAYER_NUMBERS] : 0, form);
    }
    if (plan_names_set(plan, "sweep_conv"))
        offer_sweep(plan, form);

    for (int i = 0; i < plan->options->layer_count; i++) {
        const int *v = plan->options->layers[i];
        char stem[96];
        snprintf(stem, sizeof stem, "%d_%dx%dx%dx%d_to_%d", i + 1, v[0], v[1], v[2], v[3], v[4]);
        offer(plan, "custom", stem, v, 0, form);
    }
}

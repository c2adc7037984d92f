/* The convolutions that the command line asks for, and what a peer needs to run one. */
#ifndef BENCH_CONV_LAYERS_H
#define BENCH_CONV_LAYERS_H

#include "harness/plan.h"

#include <mulacc/mulacc.h>

/* In the order of CONV_NAMES. */
typedef enum {
    PLAIN,
    FAST,
    NCHW,
    BF16,
    INT8,
    DATA_GRADIENT,
    FILTER_GRADIENT,
    CONV_FORMS
} conv_form;

typedef struct layer {
    int64_t x[4], w[4], out[4];
    mulacc_conv_params params;
    conv_form form;
    int weight; /* as in a match */
} layer;

void offer_layers(bench_plan *plan, conv_form form);

/* A forward convolution. The weights are channels-last, and so are the images unless the form is
 * NCHW. */
typedef struct conv_operands {
    mulacc_tensor x, w, out, scales;
    mulacc_conv_params params;
} conv_operands;

/* Each returns false if the peer cannot run these types. */
bool enter_onednn_conv(const peer *rival, const conv_operands *operands, entrant *result);
bool enter_im2col(const peer *rival, const conv_operands *operands, entrant *result);

#endif

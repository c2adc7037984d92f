/* One valid call of every operator, for the promises that hold in every family. */
#ifndef TESTS_OPERATORS_H
#define TESTS_OPERATORS_H

#include "assertions.h"

typedef enum {
    GEMM,
    GEMM_BF16,
    GEMM_PACKED,
    GEMM_GATED,
    GROUPED_GEMM,
    UNPACK,
    EXPORT,
    CONVERT,
    CONV_PLAN,
    CONV_EXPORT,
    FILTER_GRADIENT,
    BIAS_GRADIENT,
    FFT_PLAN,
    FIR,
    POLYVAL,
    ENCODE_BLOCKS,
    UNARY,
    BINARY,
    ACTIVATE,
    ACTIVATE_GRADIENT,
    REDUCE,
    TOP_K,
    GATHER,
    SCATTER,
    SOFTMAX,
    LOG_SOFTMAX,
    CROSS_ENTROPY,
    LAYER_NORM,
    RMS_NORM,
    ADD_LAYER_NORM,
    ADD_RMS_NORM,
    ROPE,
    BATCH_NORM,
    BATCH_NORM_GRADIENT,
    FOLD_BATCH_NORM,
    POOL,
    POOL_GRADIENT,
    ATTENTION,
    RANDOM,
    DROPOUT,
    ATTENTION_GRADIENT,
    ROPE_GRADIENT,
    ACTIVATE_GATED,
    GATED_GRADIENT,
    SOFTMAX_GRADIENT,
    NORM_GRADIENT,
    GROUP_NORM,
    GROUP_NORM_GRADIENT,
    SCATTER_ADD,
    ADAMW,

    FIRST_THAT_ALLOCATES,
    PACK = FIRST_THAT_ALLOCATES,
    CHOOSE_SCALES,
    PACK_BLOCKS,
    PACK_TO_BLOCKS,
    PACK_FP8,
    CONV,
    CONV_TRANSPOSED,
    CONV_WINOGRAD,
    CONV_FFT,
    FFT,
    FFT_RADER,
    FFT_BLUESTEIN,
    DCT,
    SIGNAL_DIRECT,
    SIGNAL_FFT,
    FIR_CREATE,
    STFT,
    ISTFT,
    OPERATORS
} operator_name;

/* The side of a square, whose elements also make the other shapes. LARGE is worth many threads. */
enum { SMALL = 8, LARGE = 384 };

/* The inputs, plans and weights, which calls share and never change. */
typedef struct {
    int64_t n;
    float *values;
    int32_t *indices;
    mulacc_packed *packed;
    mulacc_conv_plan *conv_plan;
    mulacc_fft_plan *fft_plan;
    mulacc_fir *fir;
} operands;

operands operands_for(int64_t n);
void operands_destroy(const operands *shared);

typedef struct {
    const operands *shared;
    operator_name name;
    const mulacc_context *context;
    mulacc_tensor memory;                /* where the outputs go, at first UNSET */
    void (*spoil)(mulacc_tensor *first); /* if set, changes the first tensor of the call */
} call;

call call_of(const operands *shared, operator_name name, const mulacc_context *context);

/* Any thread may call these. */
mulacc_status call_run(const call *c);
void call_clear(const call *c);
bool same_outputs(const call *a, const call *b);

#endif

/* A program written for version 1.0. It is never edited, and must pass with every later library. */
#include <mulacc/mulacc.h>

#include <stdio.h>
#include <stdlib.h>

static void check(mulacc_status status) {
    if (status != MULACC_OK) {
        fprintf(stderr, "status %d: %s\n", status, mulacc_error_message());
        exit(EXIT_FAILURE);
    }
}

static void require(const char *what, int holds) {
    if (!holds) {
        fprintf(stderr, "%s is wrong\n", what);
        exit(EXIT_FAILURE);
    }
}

static float x[] = {1, 2, 3, 4}, y[8];

/* Checks the start of y, and then spoils it for the next call. */
static void expect(const char *what, int count, const double *values) {
    for (int i = 0; i < count; i++) {
        require(what, y[i] > values[i] - 1e-4 && y[i] < values[i] + 1e-4);
        y[i] = -999;
    }
}

static mulacc_tensor vector(const float *data, int64_t n) {
    return mulacc_vector(data, MULACC_F32, n);
}

static void multiply(const mulacc_context *context) {
    const mulacc_tensor a = mulacc_matrix(x, MULACC_F32, 2, 2), bias = vector(x, 2),
                        out = mulacc_matrix(y, MULACC_F32, 2, 2);
    mulacc_pack_params params = MULACC_PACK_PARAMS_INIT;
    params.type = MULACC_BF16;
    mulacc_packed *packed;
    check(mulacc_pack(context, &a, &params, NULL, &packed));

    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.alpha = 2;
    epilogue.bias = &bias;
    epilogue.activation = MULACC_CLAMP;
    epilogue.clamp_max = 40;
    mulacc_options options = MULACC_OPTIONS_INIT;
    options.flags = MULACC_REPRODUCIBLE;
    mulacc_choice choice = MULACC_CHOICE_INIT;
    const mulacc_tensor *b = mulacc_packed_tensor(packed);
    check(mulacc_gemm_query(context, &a, b, &out, &epilogue, &options, &choice));
    check(mulacc_allocate(context, choice.workspace_bytes, NULL, &options.workspace));
    options.workspace_bytes = choice.workspace_bytes;
    check(mulacc_gemm(context, &a, b, &out, &epilogue, &options));
    expect("a product", 4, (double[]){15, 22, 31, 40});
    check(mulacc_free(context, options.workspace, NULL));
    mulacc_packed_destroy(packed);
    require("a refusal",
            mulacc_gemm(context, &a, &bias, &out, NULL, NULL) == MULACC_ERROR_ARGUMENT);
}

static void dequantize(const mulacc_context *context) {
    const mulacc_tensor scale = vector(x, 2), out = vector(y, 2);
    mulacc_quantization quantization = MULACC_QUANTIZATION_INIT;
    quantization.scale = &scale;
    mulacc_tensor codes = mulacc_vector((int8_t[]){-3, 5}, MULACC_S8, 2);
    codes.quantization = &quantization;
    check(mulacc_convert(context, &codes, &out, NULL));
    expect("a conversion", 2, (double[]){-3, 10});
}

static void convolve(const mulacc_context *context) {
    const mulacc_tensor image = mulacc_dense(x, MULACC_F32, 3, (int64_t[]){1, 1, 4}),
                        w = mulacc_dense(x, MULACC_F32, 3, (int64_t[]){1, 1, 2}),
                        out = mulacc_dense(y, MULACC_F32, 3, (int64_t[]){1, 1, 2});
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    params.stride[0] = 2;
    params.pad_before[0] = 1;
    mulacc_conv_plan *plan;
    check(mulacc_conv_plan_create(context, &image, &w, &params, NULL, &plan));
    check(mulacc_conv_plan_run(context, plan, &image, &out, NULL, NULL));
    expect("a convolution", 2, (double[]){2, 8});
    mulacc_conv_plan_destroy(plan);

    mulacc_pool_params pool = MULACC_POOL_PARAMS_INIT;
    pool.kind = MULACC_POOL_AVERAGE;
    pool.window[0] = 2;
    check(mulacc_pool(context, &image, &out, NULL, &pool, NULL));
    expect("pooling", 2, (double[]){1.5, 3.5});
}

static void transform(const mulacc_context *context) {
    const mulacc_tensor signal = vector(x, 4), spectrum = mulacc_vector(y, MULACC_CF32, 3);
    mulacc_fft_params params = MULACC_FFT_PARAMS_INIT;
    params.scale = 0.5;
    check(mulacc_fft(context, &signal, &spectrum, &params, NULL));
    expect("a transform", 6, (double[]){5, 0, -1, 1, -1, 0});

    const mulacc_tensor taps = vector(x, 2), out = vector(y, 3);
    mulacc_signal_params valid = MULACC_SIGNAL_PARAMS_INIT;
    valid.mode = MULACC_SIGNAL_VALID;
    check(mulacc_signal_convolve(context, &signal, &taps, &out, &valid, NULL));
    expect("a signal's convolution", 3, (double[]){4, 7, 10});

    const mulacc_tensor frames = mulacc_matrix(y, MULACC_CF32, 2, 2);
    mulacc_stft_params stft = MULACC_STFT_PARAMS_INIT;
    stft.hop = 2;
    check(mulacc_stft(context, &signal, &taps, &frames, &stft, NULL));
    expect("a short-time transform", 8, (double[]){5, 0, -3, 0, 11, 0, -5, 0});
}

static void attend(const mulacc_context *context) {
    const mulacc_tensor pair = vector(x, 2), normalized = vector(y, 2);
    mulacc_norm_params norm = MULACC_NORM_PARAMS_INIT;
    norm.weight = &pair;
    check(mulacc_layer_norm(context, &pair, &normalized, &norm, NULL));
    expect("a norm", 2, (double[]){-1, 2});

    const int64_t size[] = {1, 1, 2, 2};
    const mulacc_tensor zeros = mulacc_dense((float[4]){0}, MULACC_F32, 4, size),
                        v = mulacc_dense(x, MULACC_F32, 4, size),
                        out = mulacc_dense(y, MULACC_F32, 4, size);
    mulacc_attention_params params = MULACC_ATTENTION_PARAMS_INIT;
    params.causal = 1;
    check(mulacc_attention(context, &zeros, &v, &v, &out, &params, NULL));
    expect("attention", 4, (double[]){1, 2, 2, 3});
}

int main(void) {
    require("the version", mulacc_version() >= MULACC_VERSION);
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.threads = 2;
    mulacc_context *context;
    check(mulacc_context_create(&options, &context));
    mulacc_info info = MULACC_INFO_INIT;
    check(mulacc_get_info(context, &info));
    require("the thread count", info.threads == 2);

    multiply(context);
    dequantize(context);
    convolve(context);
    transform(context);
    attend(context);
    mulacc_context_destroy(context);
    printf("mulacc %s works\n", info.version);
    return 0;
}

/* Builds and makes one call of each operator. */
#include "operators.h"

#include <string.h>

enum { CHANNELS = 4, TAPS = 7 };

static mulacc_tensor dense(const void *data, mulacc_type type, shape extent) {
    return mulacc_dense(data, type, extent.rank, extent.size);
}

static mulacc_tensor floats(const void *data, shape extent) {
    return dense(data, MULACC_F32, extent);
}
static shape square(int64_t n) { return SHAPE(n, n); }
static shape image(int64_t n) { return SHAPE(1, CHANNELS, n / 2, n / 2); }
static shape filters(void) { return SHAPE(CHANNELS, CHANNELS, 3, 3); }

static mulacc_conv_params padded(mulacc_conv_algorithm algorithm) {
    return (mulacc_conv_params){
        sizeof(mulacc_conv_params), algorithm, 0, 1, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
}

static mulacc_status pack(const mulacc_context *context, const mulacc_tensor *b,
                          mulacc_packed **packed) {
    const mulacc_pack_params params = {sizeof params, MULACC_U4, .group_size = 32};
    return mulacc_pack(context, b, &params, NULL, packed);
}

operands operands_for(int64_t n) {
    operands s = {n, operand(MULACC_F32, SHAPE(2 * n * n + 3000), ROW_MAJOR, REALS).data,
                  operand_memory(n * sizeof(int32_t)), .packed = NULL};
    for (int32_t i = 0; i < n; i++)
        s.indices[i] = (int32_t)n - 1 - i;
    const mulacc_tensor matrix = floats(s.values, square(n)), x = floats(s.values, image(n)),
                        w = floats(s.values, filters()), taps = floats(s.values, SHAPE(n)),
                        spectra = dense(NULL, MULACC_CF32, SHAPE(n, n / 2 + 1));
    const mulacc_conv_params params = padded(MULACC_CONV_DEFAULT);
    assert_ok(pack(NULL, &matrix, &s.packed));
    assert_ok(mulacc_conv_plan_create(NULL, &x, &w, &params, NULL, &s.conv_plan));
    assert_ok(mulacc_fft_plan_create(NULL, &matrix, &spectra, NULL, NULL, &s.fft_plan));
    assert_ok(mulacc_fir_create(NULL, &taps, NULL, NULL, &s.fir));
    return s;
}

void operands_destroy(const operands *shared) {
    mulacc_packed_destroy(shared->packed);
    mulacc_conv_plan_destroy(shared->conv_plan);
    mulacc_fft_plan_destroy(shared->fft_plan);
    mulacc_fir_destroy(shared->fir);
}

call call_of(const operands *shared, operator_name name, const mulacc_context *context) {
    const int64_t n = shared->n;
    return (call){shared, name, context,
                  operand(MULACC_F32, SHAPE(2 * n * n + 3000), ROW_MAJOR, UNSET), NULL};
}

void call_clear(const call *c) { memset(c->memory.data, 0xFF, c->memory.size[0] * sizeof(float)); }

bool same_outputs(const call *a, const call *b) {
    return memcmp(a->memory.data, b->memory.data, a->memory.size[0] * sizeof(float)) == 0;
}

static mulacc_tensor spoilt(const call *c, mulacc_tensor tensor) {
    if (c->spoil)
        c->spoil(&tensor);
    return tensor;
}

static mulacc_tensor first_input(const call *c, mulacc_type type, shape extent) {
    return spoilt(c, dense(c->shared->values, type, extent));
}

static mulacc_status pack_and_unpack(const call *c, const mulacc_tensor *b,
                                     const mulacc_tensor *out) {
    mulacc_packed *packed = NULL;
    mulacc_status status = pack(c->context, b, &packed);
    if (status && packed)
        cr_assert_fail("a refused call wrote its result");
    status = status ? status : mulacc_unpack(c->context, packed, 0, NULL, out, NULL);
    mulacc_packed_destroy(packed);
    return status;
}

/* Three experts, of which the second has no rows. The rows are gathered and scattered. */
static mulacc_status run_experts(const call *c, const mulacc_tensor *x, const mulacc_tensor *out) {
    const operands *s = c->shared;
    const mulacc_tensor matrix = floats(s->values, square(s->n)),
                        counts = dense((int64_t[]){2, 0, s->n - 2}, MULACC_S64, SHAPE(3)),
                        rows = dense(s->indices, MULACC_S32, SHAPE(s->n));
    const mulacc_tensor *const experts[] = {&matrix, NULL, mulacc_packed_tensor(s->packed)};
    const mulacc_grouped_params params = {sizeof params, &rows, &rows};
    return mulacc_grouped_gemm(c->context, x, experts, COUNT(experts), &counts, out, &params, NULL,
                               NULL);
}

static mulacc_status export_packed(const call *c) {
    const int64_t n = c->shared->n;
    const shape grid = SHAPE(div_up(n, 32), n);
    float *first = c->memory.data;
    const mulacc_tensor codes = spoilt(c, dense(first, MULACC_U4, square(n))),
                        scale = floats(first + n * n / 2, grid),
                        zero = dense(first + n * n, MULACC_S32, grid);
    return mulacc_packed_export(c->context, c->shared->packed, &codes, &scale, &zero, NULL);
}

static mulacc_status run_product(const call *c) {
    const operands *s = c->shared;
    const mulacc_tensor x = first_input(c, MULACC_F32, square(s->n)),
                        out = floats(c->memory.data, square(s->n));
    const mulacc_tensor b = mulacc_strided_matrix(s->values, MULACC_F32, s->n, s->n, 1, s->n);
    const mulacc_tensor high_halves =
        mulacc_strided_matrix((char *)s->values + 2, MULACC_BF16, s->n, s->n, 2 * s->n, 2);
    const mulacc_tensor rows = spoilt(c, dense(s->indices, MULACC_S32, SHAPE(s->n))),
                        halves = dense(out.data, MULACC_F16, square(s->n)),
                        scale = floats(out.data, SHAPE(s->n));
    const mulacc_quantization quantization = {sizeof quantization, .scale = &scale};
    const mulacc_tensor codes = {NULL, MULACC_S8, 2, &quantization, {s->n, s->n}, {s->n, 1}};
    const mulacc_tensor half_as_wide = floats(out.data, SHAPE(s->n, s->n / 2));
    const mulacc_epilogue swiglu = {sizeof swiglu, MULACC_SILU, 1, .gated = 1};
    switch (c->name) {
    case GEMM_GATED:
        return mulacc_gemm(c->context, &x, mulacc_packed_tensor(s->packed), &half_as_wide, &swiglu,
                           NULL);
    case GROUPED_GEMM:
        return run_experts(c, &x, &out);
    case GEMM:
        return mulacc_gemm(c->context, &x, &b, &out, NULL, NULL);
    case GEMM_BF16:
        return mulacc_gemm(c->context, &x, &high_halves, &out, NULL, NULL);
    case GEMM_PACKED:
        return mulacc_gemm(c->context, &x, mulacc_packed_tensor(s->packed), &out, NULL, NULL);
    case UNPACK:
        return mulacc_unpack(c->context, s->packed, 1, &rows, &out, NULL);
    case EXPORT:
        return export_packed(c);
    case CONVERT:
        return mulacc_convert(c->context, &x, &halves, NULL);
    case PACK:
        return pack_and_unpack(c, &x, &out);
    default:
        return mulacc_choose_scales(c->context, &x, &codes, NULL);
    }
}

/* The operands' bytes serve as blocks and as FP8 codes. */
static mulacc_status run_blocks(const call *c) {
    const int64_t k = 32, n = c->shared->n * c->shared->n / k;
    const float *values = c->shared->values;
    const mulacc_tensor b = first_input(c, MULACC_F32, SHAPE(k, n)),
                        codes = first_input(c, MULACC_U8, SHAPE(n, k)),
                        scale = floats(values, SHAPE(n, 1)),
                        out = spoilt(c, floats(c->memory.data, SHAPE(n, k)));
    const mulacc_pack_params params = {sizeof params, .format = "q4_1"};
    mulacc_packed *packed = NULL;
    mulacc_status status;
    switch (c->name) {
    case ENCODE_BLOCKS:
        return mulacc_encode_blocks(c->context, &b, "q4_0", c->memory.data, 18 * n, NULL);
    case PACK_BLOCKS:
        status = mulacc_pack_blocks(c->context, values, 17 * n, "mxfp4", n, k, NULL, &packed);
        break;
    case PACK_TO_BLOCKS:
        status = mulacc_pack(c->context, &b, &params, NULL, &packed);
        break;
    default:
        status = mulacc_pack_fp8(c->context, &codes, &scale, "e4m3_32", NULL, &packed);
    }
    if (status && packed)
        cr_assert_fail("a refused call wrote its result");
    status = status ? status : mulacc_unpack(c->context, packed, 1, NULL, &out, NULL);
    mulacc_packed_destroy(packed);
    return status;
}

static mulacc_status run_convolution(const call *c) {
    const operands *s = c->shared;
    const mulacc_tensor x = first_input(c, MULACC_F32, image(s->n)),
                        dy = floats(s->values, image(s->n)), w = floats(s->values, filters()),
                        out = floats(c->memory.data, image(s->n)), dw = floats(out.data, filters()),
                        dbias = floats(out.data, SHAPE(CHANNELS));
    mulacc_conv_params params = padded(c->name == CONV_WINOGRAD ? MULACC_CONV_WINOGRAD_4
                                       : c->name == CONV_FFT    ? MULACC_CONV_FFT
                                                                : MULACC_CONV_DEFAULT);
    params.transposed = c->name == CONV_TRANSPOSED;
    switch (c->name) {
    case CONV_PLAN:
        return mulacc_conv_plan_run(c->context, s->conv_plan, &x, &out, NULL, NULL);
    case CONV_EXPORT: {
        const mulacc_tensor codes = spoilt(c, dw);
        return mulacc_conv_plan_export(c->context, s->conv_plan, &codes, NULL, NULL, NULL);
    }
    case FILTER_GRADIENT:
        return mulacc_conv_filter_gradient(c->context, &x, &dy, &dw, &params, NULL, NULL);
    case BIAS_GRADIENT:
        return mulacc_conv_bias_gradient(c->context, &x, &dbias, NULL, NULL);
    default:
        return mulacc_conv(c->context, &x, &w, &out, &params, NULL, NULL);
    }
}

static mulacc_status run_transform(const call *c) {
    const int64_t n = c->shared->n;
    const bool small = n == SMALL;
    const shape extent = c->name == FFT_RADER       ? SHAPE(small ? 37 : 1009)
                         : c->name == FFT_BLUESTEIN ? SHAPE(small ? 47 : 1319)
                                                    : square(n);
    const mulacc_type type = c->name == DCT ? MULACC_F32 : MULACC_CF32;
    const mulacc_tensor x = first_input(c, type, extent), out = dense(c->memory.data, type, extent);
    const mulacc_fft_params cosine = {sizeof cosine, 0, {MULACC_FFT_DCT2, MULACC_FFT_DCT2}, 1};
    if (c->name == FFT_PLAN)
        return mulacc_fft_plan_run(c->context, c->shared->fft_plan, x.data, out.data, NULL);
    return mulacc_fft(c->context, &x, &out, c->name == DCT ? &cosine : NULL, NULL);
}

static mulacc_status create_and_filter(const call *c, const mulacc_tensor *taps,
                                       const mulacc_tensor *out) {
    const mulacc_fir_params params = {sizeof params, MULACC_SIGNAL_FFT};
    const mulacc_tensor x = floats(c->shared->values, shape_of(out));
    mulacc_fir *fir = NULL;
    mulacc_status status = mulacc_fir_create(c->context, taps, &params, NULL, &fir);
    status = status ? status : mulacc_fir_run(c->context, fir, &x, NULL, out, NULL);
    mulacc_fir_destroy(fir);
    return status;
}

static mulacc_status run_signal(const call *c) {
    const operands *s = c->shared;
    const shape line = SHAPE(s->n * s->n), frames = SHAPE(s->n, s->n / 2 + 1);
    const mulacc_tensor x = first_input(c, MULACC_F32, line), out = floats(c->memory.data, line),
                        taps = first_input(c, MULACC_F32, SHAPE(TAPS)),
                        window = floats(s->values, SHAPE(s->n)),
                        spectra = first_input(c, MULACC_CF32, frames),
                        new_spectra = dense(out.data, MULACC_CF32, frames);
    const mulacc_signal_params same = {
        sizeof same, c->name == SIGNAL_FFT ? MULACC_SIGNAL_FFT : MULACC_SIGNAL_DIRECT,
        MULACC_SIGNAL_SAME, 1, 0};
    switch (c->name) {
    case FIR:
        return mulacc_fir_run(c->context, s->fir, &x, NULL, &out, NULL);
    case POLYVAL:
        return mulacc_polyval(c->context, &taps, &x, &out, NULL);
    case FIR_CREATE:
        return create_and_filter(c, &taps, &out);
    case STFT:
        return mulacc_stft(c->context, &x, &window, &new_spectra, NULL, NULL);
    case ISTFT:
        return mulacc_istft(c->context, &spectra, &window, &out, NULL, NULL);
    default:
        return mulacc_signal_convolve(c->context, &x, &window, &out, &same, NULL);
    }
}

static mulacc_status run_network(const call *c) {
    const operands *s = c->shared;
    const mulacc_context *on = c->context;
    const int64_t n = s->n;
    float *first = c->memory.data, *second = first + n * n;
    const mulacc_tensor x = first_input(c, MULACC_F32, square(n)),
                        y = floats(s->values + 1, square(n)), out = floats(first, square(n)),
                        row = floats(second, SHAPE(n)), column = floats(first, SHAPE(n, 1)),
                        places = dense(second, MULACC_S32, SHAPE(n, 1)),
                        indices = dense(s->indices, MULACC_S32, SHAPE(n));
    const mulacc_tensor picture = first_input(c, MULACC_F32, image(n)),
                        new_picture = floats(first, image(n)), changed = spoilt(c, out);
    const mulacc_tensor variance = {&(float){1}, MULACC_F32, 1, NULL, {n}, {0}};
    const mulacc_batch_norm_params training = {sizeof training, 1, .eps = 1e-5},
                                   trained = {sizeof trained, .mean = &variance,
                                              .variance = &variance};
    const mulacc_pool_params average = {
        sizeof average, MULACC_POOL_AVERAGE, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    const mulacc_philox philox = {1, 2, 3};
    const mulacc_tensor sum = floats(second, square(n)),
                        angles = floats(s->values, SHAPE(n / 2, n / 4));
    switch (c->name) {
    case UNARY:
        return mulacc_unary(on, MULACC_EXP, &x, &out, NULL);
    case BINARY:
        return mulacc_binary(on, MULACC_ADD, &x, &y, &out, NULL);
    case ACTIVATE:
        return mulacc_activate(on, MULACC_GELU, NULL, &x, &out, NULL);
    case ACTIVATE_GRADIENT:
        return mulacc_activate_gradient(on, MULACC_SILU, NULL, &x, &y, &out, NULL);
    case REDUCE:
        return mulacc_reduce(on, MULACC_REDUCE_SUM, &x, &column, NULL);
    case TOP_K:
        return mulacc_top_k(on, &x, 1, 1, &column, &places, NULL);
    case GATHER:
        return mulacc_gather(on, &x, 0, &indices, &out, NULL);
    case SCATTER:
        return mulacc_scatter(on, &x, 0, &indices, &out, NULL);
    case SOFTMAX:
        return mulacc_softmax(on, &x, 1, &out, NULL);
    case LOG_SOFTMAX:
        return mulacc_log_softmax(on, &x, 0, &out, NULL);
    case CROSS_ENTROPY:
        return mulacc_cross_entropy(on, &x, &indices, &row, &out, NULL, NULL);
    case LAYER_NORM:
        return mulacc_layer_norm(on, &x, &out, NULL, NULL);
    case RMS_NORM:
        return mulacc_rms_norm(on, &x, &out, NULL, NULL);
    case ADD_LAYER_NORM:
        return mulacc_add_layer_norm(on, &x, &y, &out, &sum, NULL, NULL);
    case ADD_RMS_NORM:
        return mulacc_add_rms_norm(on, &x, &y, &out, &sum, NULL, NULL);
    case ROPE:
        return mulacc_rope(on, &picture, &angles, &angles, &new_picture, NULL, NULL);
    case BATCH_NORM:
        return mulacc_batch_norm(on, &x, &out, &training, NULL);
    case BATCH_NORM_GRADIENT:
        return mulacc_batch_norm_gradient(on, &x, &y, &out, &row, NULL, &training, NULL);
    case FOLD_BATCH_NORM:
        return mulacc_fold_batch_norm(on, &x, NULL, &out, &row, &trained, NULL);
    case POOL:
        return mulacc_pool(on, &picture, &new_picture, NULL, &average, NULL);
    case POOL_GRADIENT:
        return mulacc_pool_gradient(on, &picture, NULL, &new_picture, &average, NULL);
    case ATTENTION:
        return mulacc_attention(on, &picture, &picture, &picture, &new_picture, NULL, NULL);
    case RANDOM:
        return mulacc_random(on, &philox, MULACC_RANDOM_NORMAL, 0, 1, &changed, NULL);
    default:
        return mulacc_dropout(on, &philox, 0.5, &x, &out, NULL);
    }
}

/* The optimiser's state is in the call's memory, which is put back if the call is refused. */
static mulacc_status run_adamw(const call *c) {
    const int64_t n = c->shared->n, count = n * n / 2;
    float *first = c->memory.data;
    const mulacc_tensor g = first_input(c, MULACC_F32, SHAPE(n, n / 2)),
                        w = floats(first, SHAPE(n, n / 2)),
                        m = floats(first + count, SHAPE(n, n / 2)),
                        v = floats(first + 2 * count, SHAPE(n, n / 2)),
                        steps = dense(&(int32_t){0}, MULACC_S32, SHAPE(1));
    memset(first, 0, 3 * count * sizeof *first);
    const mulacc_status status =
        mulacc_adamw(c->context, 1, &w, &g, &m, &v, NULL, &steps, NULL, NULL);
    if (status)
        call_clear(c);
    return status;
}

static mulacc_status run_training(const call *c) {
    const operands *s = c->shared;
    const mulacc_context *on = c->context;
    const int64_t n = s->n;
    float *first = c->memory.data, *second = first + n * n;
    const shape head = SHAPE(1, 1, n, n / 2);
    const mulacc_tensor x = first_input(c, MULACC_F32, square(n)),
                        dy = floats(s->values + 1, square(n)), out = floats(first, square(n)),
                        other = floats(second, square(n)), row = floats(second, SHAPE(n)),
                        indices = dense(s->indices, MULACC_S32, SHAPE(n));
    const mulacc_tensor q = first_input(c, MULACC_F32, head), k = floats(s->values, head),
                        dq = floats(first, head), dk = floats(first + n * n / 2, head),
                        dv = floats(second, head), angles = floats(s->values, SHAPE(n, n / 4));
    switch (c->name) {
    case ATTENTION_GRADIENT:
        return mulacc_attention_gradient(on, &q, &k, &k, &k, &k, &dq, &dk, &dv, NULL, NULL, NULL);
    case ROPE_GRADIENT:
        return mulacc_rope_gradient(on, &q, &angles, &angles, &dq, NULL, NULL);
    case ACTIVATE_GATED:
        return mulacc_activate_gated(on, MULACC_GELU, NULL, &x, &dy, &out, NULL);
    case GATED_GRADIENT:
        return mulacc_activate_gated_gradient(on, MULACC_SILU, NULL, &x, &dy, &dy, &out, &other,
                                              NULL);
    case SOFTMAX_GRADIENT:
        return mulacc_log_softmax_gradient(on, &x, &dy, 0, &out, NULL);
    case NORM_GRADIENT:
        return mulacc_layer_norm_gradient(on, &x, &dy, &dy, &out, &row, NULL, NULL, NULL);
    case GROUP_NORM:
        return mulacc_group_norm(on, &x, &out, NULL, NULL);
    case GROUP_NORM_GRADIENT:
        return mulacc_group_norm_gradient(on, &x, &dy, &out, &row, NULL, NULL, NULL);
    case SCATTER_ADD:
        return mulacc_scatter_add(on, &x, 0, &indices, &out, NULL);
    default:
        return run_adamw(c);
    }
}

mulacc_status call_run(const call *c) {
    const operator_name name = c->name;
    if (name <= CONVERT || name == PACK || name == CHOOSE_SCALES)
        return run_product(c);
    if (name == ENCODE_BLOCKS || (name >= PACK_BLOCKS && name <= PACK_FP8))
        return run_blocks(c);
    if (name <= BIAS_GRADIENT || (name >= CONV && name <= CONV_FFT))
        return run_convolution(c);
    if (name == FFT_PLAN || (name >= FFT && name <= DCT))
        return run_transform(c);
    if (name >= ATTENTION_GRADIENT && name <= ADAMW)
        return run_training(c);
    return name >= UNARY && name <= DROPOUT ? run_network(c) : run_signal(c);
}

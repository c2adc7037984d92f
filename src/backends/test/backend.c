/* A back end on the host's memory, so that the library's device logic is tested without a GPU.
 *
 * It is as awkward as the contracts allow. Its addresses cannot be dereferenced, and no work runs
 * until something waits for it, so a missing wait reads stale data and an early free is a fault.
 * Its layouts and limits are unlike any real device's. It is partial: it has no f16 products or
 * convolutions, and its second device has none of its features.
 *
 * The arithmetic is the CPU's, through the public API. What is under test is whether the problems
 * that a back end gets describe the user's call. */
#include "backends/test/runtime.h"

#include <pthread.h>
#include <stdio.h>

enum { HAS_F64 = 1, HAS_ATTENTION = 2, HAS_GRAPHS = 4 };

#define SHORT_FLOATS (TYPE_BIT(MULACC_F32) | TYPE_BIT(MULACC_BF16) | TYPE_BIT(MULACC_F16))
#define BYTES (TYPE_BIT(MULACC_S8) | TYPE_BIT(MULACC_U8))
#define NARROW_TYPES                                                                               \
    (SHORT_FLOATS | BYTES | TYPE_BIT(MULACC_TF32) | TYPE_BIT(MULACC_S32) | TYPE_BIT(MULACC_S4) |   \
     TYPE_BIT(MULACC_U4))
#define PRODUCT_TYPES (NARROW_TYPES & ~TYPE_BIT(MULACC_F16))
#define FP8 (TYPE_BIT(MULACC_E4M3) | TYPE_BIT(MULACC_E5M2))
#define DOUBLE TYPE_BIT(MULACC_F64)
#define FFT_32 (TYPE_BIT(MULACC_F32) | TYPE_BIT(MULACC_CF32))
#define FFT_64 (DOUBLE | TYPE_BIT(MULACC_CF64))

static const struct backend_row rows[] = {
    {BACKEND_GEMM, PRODUCT_TYPES | FP8, 0, mla_test_gemm},
    {BACKEND_GEMM, DOUBLE, HAS_F64, mla_test_gemm},
    {BACKEND_GROUPED_GEMM, PRODUCT_TYPES, 0, mla_test_grouped_gemm},
    {BACKEND_GROUPED_GEMM, DOUBLE, HAS_F64, mla_test_grouped_gemm},
    {BACKEND_UNPACK, NARROW_TYPES | DOUBLE, 0, mla_test_unpack},
    {BACKEND_BLOCK_COPY, 0, 0, mla_test_block_copy},
    {BACKEND_BLOCK_GEMM, PRODUCT_TYPES, 0, mla_test_block_gemm},
    {BACKEND_BLOCK_UNPACK, NARROW_TYPES | DOUBLE, 0, mla_test_block_unpack},
    {BACKEND_CONVERT, NARROW_TYPES | DOUBLE | FP8, 0, mla_test_convert},
    {BACKEND_CHOOSE_SCALES, NARROW_TYPES | DOUBLE | FP8, 0, mla_test_choose_scales},
    {BACKEND_CONV, PRODUCT_TYPES, 0, mla_test_conv},
    {BACKEND_CONV, DOUBLE, HAS_F64, mla_test_conv},
    {BACKEND_FILTER_GRADIENT, PRODUCT_TYPES, 0, mla_test_filter_gradient},
    {BACKEND_FILTER_GRADIENT, DOUBLE, HAS_F64, mla_test_filter_gradient},
    {BACKEND_FFT, FFT_32, 0, mla_test_fft},
    {BACKEND_FFT, FFT_64, HAS_F64, mla_test_fft},
    {BACKEND_SIGNAL, FFT_32, 0, mla_test_signal},
    {BACKEND_SIGNAL, FFT_64, HAS_F64, mla_test_signal},
    {BACKEND_ELEMENTWISE, SHORT_FLOATS, 0, mla_test_elementwise},
    {BACKEND_REDUCE, SHORT_FLOATS, 0, mla_test_reduce},
    {BACKEND_TOP_K, SHORT_FLOATS, 0, mla_test_top_k},
    {BACKEND_GATHER, SHORT_FLOATS, 0, mla_test_gather_or_scatter},
    {BACKEND_SCATTER, SHORT_FLOATS, 0, mla_test_gather_or_scatter},
    {BACKEND_SOFTMAX, SHORT_FLOATS, 0, mla_test_softmax},
    {BACKEND_NORM, SHORT_FLOATS, 0, mla_test_norm},
    {BACKEND_ADD_NORM, SHORT_FLOATS, 0, mla_test_add_norm},
    {BACKEND_ROPE, SHORT_FLOATS, 0, mla_test_rope},
    {BACKEND_ROPE, DOUBLE, HAS_F64, mla_test_rope},
    {BACKEND_POOL, SHORT_FLOATS | BYTES, 0, mla_test_pool},
    {BACKEND_POOL_GRADIENT, SHORT_FLOATS, 0, mla_test_pool_gradient},
    {BACKEND_BATCH_NORM, SHORT_FLOATS, 0, mla_test_batch_norm},
    {BACKEND_CROSS_ENTROPY, SHORT_FLOATS, 0, mla_test_cross_entropy},
    {BACKEND_RANDOM, SHORT_FLOATS, 0, mla_test_random},
    {BACKEND_ATTENTION, SHORT_FLOATS | TYPE_BIT(MULACC_S8), HAS_ATTENTION, mla_test_attention},
};

/* Rows are dense, with a gap after each. Their stride is even, as 4-bit codes need. */
static void lay_out_matrix(mulacc_tensor *b) {
    b->stride[0] = round_up(b->size[1] + 1, 2);
    b->stride[1] = 1;
}

/* The first axis is the densest, and each has a gap after it. */
static void lay_out_filter(mulacc_tensor *w, bool transposed) {
    (void)transposed;
    for (int axis = 0; axis < w->rank; axis++)
        w->stride[axis] = axis ? w->stride[axis - 1] * w->size[axis - 1] + 1 : 1;
}

static mulacc_status count(int32_t *count) {
    *count = DEVICES;
    return MULACC_OK;
}

static mulacc_status check_index(int32_t device) {
    if (device < 0 || device >= DEVICES)
        return FAIL(MULACC_ERROR_NO_DEVICE,
                    "the device index is %d, but the test back end has %d devices", device,
                    DEVICES);
    return MULACC_OK;
}

static mulacc_status describe(int32_t device, mulacc_device_info *info) {
    TRY(check_index(device));
    *info = (mulacc_device_info){sizeof *info, 0, 0, 1, DEVICE_BYTES, ""};
    (void)snprintf(info->name, sizeof info->name, "Test device %d", device);
    return MULACC_OK;
}

static mulacc_status open_device(const struct device_call *call, uint32_t *missing) {
    *missing |= call->device ? HAS_F64 | HAS_ATTENTION | HAS_GRAPHS : 0;
    return check_index(call->device);
}

static struct backend table = {.features = "f64 attention graphs",
                               .rows = rows,
                               .row_count = COUNT(rows),
                               .batch_axes = 1,
                               .lay_out_matrix = lay_out_matrix,
                               .lay_out_filter = lay_out_filter,
                               .weights_alignment = 8,
                               .count = count,
                               .describe = describe,
                               .open = open_device,
                               .graph_features = HAS_GRAPHS};

static void complete_table(void) { mla_add_runtime(&table); }

MULACC_API backend_entry mulacc_backend;

const struct backend *mulacc_backend(const char *version, message_function *set_message) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, complete_table);
    return mla_connect(version, set_message) ? &table : NULL;
}

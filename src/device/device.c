/* Hands calls to a back end, and refuses by name what it lacks. Nothing falls back to the CPU. */
#include "device/device.h"

#include "base/error.h"
#include "base/tensor.h"

static const char *name_of(enum backend_operator which) {
    static const char *const names[] = {
        [BACKEND_GEMM] = "matrix product",
        [BACKEND_GROUPED_GEMM] = "grouped product",
        [BACKEND_UNPACK] = "unpacking of weights",
        [BACKEND_BLOCK_COPY] = "block formats",
        [BACKEND_BLOCK_GEMM] = "block format's matrix product",
        [BACKEND_BLOCK_UNPACK] = "unpacking of a block format",
        [BACKEND_CONVERT] = "conversion",
        [BACKEND_CHOOSE_SCALES] = "choice of scales",
        [BACKEND_CONV] = "convolution",
        [BACKEND_FILTER_GRADIENT] = "gradient of a filter or a bias",
        [BACKEND_FFT] = "Fourier transform",
        [BACKEND_SIGNAL] = "convolution of signals",
        [BACKEND_ELEMENTWISE] = "element-wise operator",
        [BACKEND_REDUCE] = "reduction",
        [BACKEND_TOP_K] = "top-k",
        [BACKEND_GATHER] = "gather",
        [BACKEND_SCATTER] = "scatter",
        [BACKEND_SOFTMAX] = "softmax",
        [BACKEND_NORM] = "layer or RMS norm",
        [BACKEND_ADD_NORM] = "norm of a sum",
        [BACKEND_ROPE] = "rotary position embedding",
        [BACKEND_POOL] = "pooling",
        [BACKEND_POOL_GRADIENT] = "gradient of pooling",
        [BACKEND_BATCH_NORM] = "batch norm",
        [BACKEND_CROSS_ENTROPY] = "cross-entropy",
        [BACKEND_RANDOM] = "random numbers or dropout",
        [BACKEND_ATTENTION] = "attention",
    };
    _Static_assert(COUNT(names) == BACKEND_OPERATORS, "each operator has a name");
    return names[which];
}

static mulacc_status find_row(const mulacc_context *context, enum backend_operator which,
                              type_set types, const struct backend_row **found) {
    const struct backend *backend = context->backend;
    type_set offered = 0;
    for (*found = backend->rows; *found < backend->rows + backend->row_count; ++*found) {
        if ((*found)->serves != which || (*found)->features & context->disabled_features)
            continue;
        if (!(types & ~(*found)->types))
            return MULACC_OK;
        offered |= (*found)->types;
    }
    const char *name = context->backend_name;
    if (!offered)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the %s back end has no %s on %s:%d", name,
                    name_of(which), name, context->device);
    const type_set lacking = types & ~offered;
    return FAIL(MULACC_ERROR_UNSUPPORTED, "the %s back end has no %s for %s%s on %s:%d", name,
                name_of(which), type_name(__builtin_ctzll(lacking ? lacking : types)),
                lacking ? "" : " with these other types", name, context->device);
}

mulacc_status mla_check_served(const mulacc_context *context, enum backend_operator which,
                               type_set types) {
    const struct backend_row *row;
    return find_row(context, which, types, &row);
}

mulacc_status mla_device_run(const mulacc_context *context, enum backend_operator which,
                             type_set types, const void *problem, const mulacc_options *options,
                             mulacc_choice *choice) {
    const struct backend_row *row;
    TRY(find_row(context, which, types, &row));
    struct device_call call = device_call_of(context, NULL);
    call.runs = options;
    if (options) {
        call.stream = options->stream;
        call.workspace = options->workspace;
        call.workspace_bytes = options->workspace_bytes;
    }
    mulacc_choice made = {sizeof made, 1, 0, context->backend_name, "plain"};
    TRY(row->run(&call, problem, &made));
    if (choice)
        *choice = made;
    return MULACC_OK;
}

mulacc_status mla_check_on_device(const mulacc_context *context, const char *name, const void *data,
                                  mulacc_type type) {
    const struct device_call call = device_call_of(context, NULL);
    TRY(context->backend->check_pointer(&call, name, data));
    if ((uintptr_t)data & (type_bytes(type) - 1))
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is at %p; on a GPU, %s must be aligned to %d bytes",
                    name, data, type_name(type), (int)type_bytes(type));
    return MULACC_OK;
}

mulacc_status mla_check_same_device(const mulacc_context *context, const char *what,
                                    const mulacc_context *maker) {
    if (maker->backend == context->backend && maker->device == context->device)
        return MULACC_OK;
    if (!maker->backend)
        return FAIL(MULACC_ERROR_POINTER, "%s on the CPU, but the context is on %s:%d", what,
                    context->backend_name, context->device);
    return FAIL(MULACC_ERROR_POINTER, "%s on %s:%d, but the context is not on it", what,
                maker->backend_name, maker->device);
}

/* A tensor takes up whole strides along its outermost axis, so kernels may read a line's padding.
 */
static int64_t bytes_taken(const mulacc_tensor *t) {
    int64_t elements = has_elements(t);
    for (int axis = 0; axis < t->rank && elements; axis++)
        elements = max64(elements, t->size[axis] * t->stride[axis]);
    return div_up(elements * type_bits(t->type), 8);
}

int64_t mla_place_weights(const mulacc_context *context, mulacc_tensor *tensor, int count,
                          char *memory) {
    int64_t used = 0;
    for (mulacc_tensor *t = tensor; t < tensor + count; t++) {
        t->data = memory && t->type ? memory + used : NULL;
        used += round_up(bytes_taken(t), context->backend->weights_alignment);
    }
    return used;
}

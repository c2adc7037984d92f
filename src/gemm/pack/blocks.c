/* mulacc_pack_blocks: packs weights that come in a block format. */
#include "gemm/pack/blocks.h"

#include <stdatomic.h>

#include "base/error.h"
#include "gemm/pack/device_blocks.h"
#include "runtime/parallel.h"
#include "runtime/trace.h"

struct job {
    const struct block_matrix *to;
    const uint8_t *from;
    int64_t n, column_bytes;
    atomic_bool *has_extreme_scales;
};

static void pack_task(const void *argument, int64_t index, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t j = index * job->to->nr;
    if (mla_pack_block_micropanel(job->to, index, job->from + j * job->column_bytes,
                                  (int)min64(job->to->nr, job->n - j)))
        *job->has_extreme_scales = true;
}

mulacc_status mla_pack_blocks(const mulacc_context *context, const struct block_format *format,
                              const void *data, int64_t n, int64_t k, mulacc_packed **result) {
    const int64_t start = context->verbose ? mla_now() : 0;

    /* To the rules for types and to selection, these are s8 weights with a scale for each group. */
    const struct gemm_kernel *kernel = find_kernel(context->cpu.features, MULACC_F32, false);
    const struct block_matrix layout = mla_block_matrix(format, n ? k : 0, kernel->nr);
    const int64_t micropanels = k ? div_up(n, kernel->nr) : 0;
    const mulacc_packed header = {
        .tensor.size = {k, n},
        .kernel = kernel,
        .micropanels = {.type = MULACC_S8, .group_shift = layout.group_shift},
        .blocks = layout,
        .type = MULACC_S8,
        .has_scales = true};
    TRY(mla_allocate_packed(context, &header, micropanels * layout.micropanel_bytes, result));
    mulacc_packed *packed = *result;
    packed->blocks.data = packed->micropanels.words.data = packed_contents(packed);

    const int64_t bytes = n * k / format->weights * format->bytes;
    atomic_bool has_extreme_scales = false;
    const struct job job = {&packed->blocks, data, n, n ? bytes / n : 0, &has_extreme_scales};
    const struct scratch team = packing_team(context, bytes);
    if (micropanels)
        mla_parallel(&team, micropanels, pack_task, &job);
    packed->blocks.has_extreme_scales = has_extreme_scales;
    if (context->verbose)
        mla_trace(start, team.threads, "pack_blocks k=%lld n=%lld format=%s kernel=%s",
                  (long long)k, (long long)n, format->name, kernel->name);
    return MULACC_OK;
}

mulacc_status mla_blocks_size(const struct block_format *format, int64_t n, int64_t k,
                              uint64_t *bytes) {
    if (n < 0 || k < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "the shape is [%lld, %lld]; no size may be negative",
                    (long long)n, (long long)k);
    if (k % format->weights)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "the shape is [%lld, %lld]; its rows must be whole blocks, and a block of %s "
                    "has %d weights",
                    (long long)n, (long long)k, format->name, format->weights);
    int64_t weights;
    if (__builtin_mul_overflow(n, k, &weights) || weights > MAX_PACKED_ELEMENTS)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "the shape is [%lld, %lld], which is over the limit of 2^50 weights",
                    (long long)n, (long long)k);
    *bytes = weights / format->weights * format->bytes;
    return MULACC_OK;
}

mulacc_status mulacc_blocks_size(const char *name, int64_t n, int64_t k, uint64_t *bytes) {
    TRY(check_result("bytes", bytes));
    const struct block_format *format;
    TRY(mla_find_block_format(name, &format));
    return mla_blocks_size(format, n, k, bytes);
}

mulacc_status mla_check_blocks(const void *data, uint64_t bytes, const struct block_format *format,
                               int64_t n, int64_t k) {
    uint64_t needed;
    TRY(mla_blocks_size(format, n, k, &needed));
    if (bytes != needed)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "data has %llu bytes, but %s weights of the shape [%lld, %lld] take %llu",
                    (unsigned long long)bytes, format->name, (long long)n, (long long)k,
                    (unsigned long long)needed);
    if (bytes && !data)
        return FAIL(MULACC_ERROR_ARGUMENT, "data is NULL, but the shape [%lld, %lld] is not empty",
                    (long long)n, (long long)k);
    return MULACC_OK;
}

mulacc_status mulacc_pack_blocks(const mulacc_context *context, const void *data, uint64_t bytes,
                                 const char *name, int64_t n, int64_t k,
                                 const mulacc_options *given_options, mulacc_packed **result) {
    TRY(mla_resolve_context(&context));
    TRY(check_result("packed", result));
    mulacc_options options;
    TRY(mla_read_options(context, given_options, &options));
    const struct block_format *format;
    TRY(mla_find_block_format(name, &format));
    TRY(mla_check_blocks(data, bytes, format, n, k));
    if (context->backend)
        return mla_device_pack_blocks(context, options.stream, format, data, n, k, result);
    return mla_pack_blocks(context, format, data, n, k, result);
}

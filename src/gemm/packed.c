/* Weights packed once: the exported functions. */
#include "gemm/packed.h"

#include "runtime/error.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"
#include "runtime/trace.h"

struct job {
    const mulacc_packed *packed;
    struct view source;
    int64_t columns; /* of one task */
};

static void pack_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const mulacc_packed *packed = job->packed;
    const int64_t j = task * job->columns, k = packed->tensor.size[0], n = packed->tensor.size[1];
    const struct view from = view_at(job->source, 0, j);
    const struct view to = view_at(packed->strips, 0, j / packed->kernel->nr);
    packed->kernel->pack_b(&from, k, min64(job->columns, n - j), to.data, to.row, to.column);
}

static mulacc_status check_pack(const mulacc_tensor *b, const mulacc_pack_options *options) {
    struct operand operand;
    TRY(mla_check_tensor("b", b, &operand));
    if (b->rank != 2)
        return FAIL(MULACC_ERROR_ARGUMENT, "b.rank is %d; only a matrix can be packed", b->rank);
    if (b->quantization)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "b.quantization is set, which packing does not take");
    if (b->type != MULACC_F32 && b->type != MULACC_F64)
        return FAIL(MULACC_ERROR_TYPE, "b.type is %s; it must be f32 or f64",
                    mla_type_name(b->type));
    if (options->type && options->type != b->type)
        return FAIL(MULACC_ERROR_TYPE, "options.type is %d; it must be 0 or b's type",
                    options->type);
    return mla_check_stream(options->stream);
}

mulacc_status mulacc_pack(const mulacc_context *context, const mulacc_tensor *b,
                          const mulacc_pack_options *given, mulacc_packed **result) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    if (!result)
        return FAIL(MULACC_ERROR_ARGUMENT, "packed is NULL; it must point to the result");
    mulacc_pack_options options = MULACC_PACK_OPTIONS_INIT;
    TRY(mla_read_struct("options", given, &options, sizeof options));
    TRY(check_pack(b, &options));

    const struct gemm_kernel *kernel = find_kernel(context->cpu.features, b->type, false);
    const int64_t k = b->size[0], n = b->size[1], header = round_up(sizeof **result, CACHE_LINE);
    const int64_t strips = k && n ? div_up(n, kernel->nr) : 0;
    const int64_t step =
        (strips ? min64(kernel->nr, round_up(n, kernel->lanes)) : 0) * kernel->bytes;
    int64_t bytes;
    if (__builtin_mul_overflow(strips * k, step, &bytes) || bytes > INT64_MAX / 2)
        return FAIL(MULACC_ERROR_MEMORY, "no memory for packed weights of the shape %s",
                    mla_shape_text(b).text);
    void *memory;
    TRY(mla_allocate(context, "packed weights", header + bytes, &memory));
    mulacc_packed *packed = memory;
    *packed = (mulacc_packed){.tensor = {packed, MULACC_PACKED, 2, NULL, {k, n}, {0}},
                              .kernel = kernel,
                              .strips = {(char *)memory + header, step, k * step},
                              .allocator = context->allocator,
                              .bytes = header + bytes};

    const struct scratch team = {.threads = bytes < MIB ? 1 : mla_context_threads(context)};
    if (strips) {
        /* A task reads 1 KiB of each row of a row-major source, enough for the prefetchers. */
        const struct job job = {
            packed, {b->data, broadcast_stride(b, 1), broadcast_stride(b, 0)}, KIB / kernel->bytes};
        mla_parallel(&team, div_up(n, job.columns), pack_task, &job);
    }
    if (context->verbose)
        mla_trace(start, team.threads, "pack k=%lld n=%lld kernel=%s", (long long)k, (long long)n,
                  kernel->name);
    *result = packed;
    return MULACC_OK;
}

const mulacc_tensor *mulacc_packed_tensor(const mulacc_packed *packed) {
    return packed ? &packed->tensor : NULL;
}

uint64_t mulacc_packed_bytes(const mulacc_packed *packed) { return packed ? packed->bytes : 0; }

void mulacc_packed_destroy(mulacc_packed *packed) {
    if (packed)
        packed->allocator.release(packed->allocator.user, packed);
}

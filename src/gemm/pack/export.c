/* Says what packed weights hold, and copies that out bit for bit, in no kernel's layout. */
#include "format/export.h"

#include <string.h>

#include "base/error.h"
#include "format/block_export.h"
#include "gemm/pack/device_blocks.h"
#include "runtime/parallel.h"
#include "runtime/trace.h"

static mulacc_packed_info info_of(const mulacc_packed *packed) {
    mulacc_packed_info info = MULACC_PACKED_INFO_INIT;
    if (blocks_of(packed)) {
        const struct block_format *format = packed->blocks.format;
        info.format = format->name;
        info.block_bytes =
            packed->tensor.size[0] * packed->tensor.size[1] / format->weights * format->bytes;
        return info;
    }
    info.type = packed->type;
    if (packed->kernel) {
        const struct micropanels *s = &packed->micropanels;
        info.has_scales = packed->has_scales;
        info.has_zeros = packed->has_zeros;
        info.group_size = s->group_shift == ONE_GROUP ? 0 : INT64_C(1) << s->group_shift;
        info.table = s->table;
    } else {
        const mulacc_quantization *q = mla_device_quantization(packed);
        info.has_scales = q->scale != NULL;
        info.has_zeros = q->zero != NULL;
        info.group_size = q->group_size;
        info.table = q->table;
    }
    return info;
}

mulacc_status mulacc_get_packed_info(const mulacc_packed *packed, mulacc_packed_info *info) {
    if (!packed)
        return FAIL(MULACC_ERROR_ARGUMENT, "packed is NULL");
    const mulacc_packed_info ours = info_of(packed);
    return mla_write_struct("info", info, &ours, sizeof ours);
}

static mulacc_status check_call(const mulacc_context *context, const mulacc_packed *packed,
                                const mulacc_options *given, mulacc_options *options) {
    TRY(mla_read_options(context, given, options));
    if (!packed)
        return FAIL(MULACC_ERROR_ARGUMENT, "packed is NULL");
    return mla_check_packed_place(context, packed);
}

/* ---- Element types ---- */

/* A task takes one micro-panel. Its nr is even, so no two tasks write halves of one byte. */
struct job {
    const mulacc_packed *packed;
    struct view to[PARTS];
    int64_t groups;
};

/* The columns are copied this many steps at a time, so that those rows of the micro-panel stay in
 * L1. It is a multiple of the steps in any word. */
enum { STEPS_AT_ONCE = 64 };

/* Returns how far the stored codes and zero points lie below the caller's. */
static int32_t shift_of_codes(const mulacc_packed *packed) {
    const mulacc_type type = packed->type;
    return is_integer(type) && packed->micropanels.type != type ? 1 << (code_bits(type) - 1) : 0;
}

INLINE void copy_steps(int bytes, const char *from, ptrdiff_t step, struct range steps, char *to,
                       ptrdiff_t stride) {
    for (int64_t l = steps.begin; l < steps.end; l++)
        memcpy(to + l * stride, from + l * step, bytes);
}

/* Stores the low bits of `code`. The offset is in the units of the type's strides. */
static void store_code(mulacc_type type, char *data, ptrdiff_t offset, uint32_t code) {
    uint8_t *at = (uint8_t *)address_after(data, type, offset);
    if (is_sub_byte(type))
        *at = offset & 1 ? (*at & 0x0f) | code << 4 : (*at & 0xf0) | (code & 0x0f);
    else if (is_byte(type))
        *at = (uint8_t)code;
    else
        memcpy(at, &(uint16_t){(uint16_t)code}, sizeof(uint16_t));
}

static void export_words(const mulacc_packed *packed, const char *from, struct range steps,
                         struct view to, int64_t j) {
    const mulacc_type type = packed->type;
    const int bits = code_bits(type), depth = word_steps(type);
    const uint32_t flip = !shift_of_codes(packed) ? 0 : bits == 8 ? 0x80808080 : 0x88888888;
    const ptrdiff_t row = packed->micropanels.words.row;
    from += steps.begin / depth * row;
    for (int64_t l = steps.begin; l < steps.end; l += depth, from += row) {
        const ptrdiff_t offset = l * to.row + j * to.column;
        uint32_t word;
        memcpy(&word, from, sizeof word);
        word ^= flip;
        if (to.row == type_bytes(type) && l + depth <= steps.end)
            memcpy(address_after(to.data, type, offset), &word, sizeof word);
        else
            for (int d = 0; d < depth && l + d < steps.end; d++)
                store_code(type, to.data, offset + d * to.row, word >> d * bits);
    }
}

static void export_codes(const mulacc_packed *packed, const char *micropanel, int lane,
                         struct range steps, struct view to, int64_t j) {
    const struct micropanels *s = &packed->micropanels;
    const int64_t bytes = type_bytes(s->type);
    if (!is_planar(s->type))
        export_words(packed, micropanel + lane * sizeof(uint32_t), steps, to, j);
    else if (bytes == 2)
        copy_steps(2, micropanel + lane * bytes, planar_step(s), steps, to.data + j * to.column,
                   to.row);
    else if (bytes == 4)
        copy_steps(4, micropanel + lane * bytes, planar_step(s), steps, to.data + j * to.column,
                   to.row);
    else
        copy_steps(8, micropanel + lane * bytes, planar_step(s), steps, to.data + j * to.column,
                   to.row);
}

static void export_task(const void *argument, int64_t index, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const mulacc_packed *packed = job->packed;
    const struct micropanels *s = &packed->micropanels;
    const int64_t nr = weight_layout_of(packed).packer->nr, k = packed->tensor.size[0];
    const int64_t j = index * nr, columns = min64(nr, packed->tensor.size[1] - j);
    for (int64_t l = 0; l < k; l += STEPS_AT_ONCE)
        for (int lane = 0; lane < columns; lane++)
            export_codes(packed, view_at(s->words, 0, index).data, lane,
                         (struct range){l, min64(k, l + STEPS_AT_ONCE)}, job->to[CODES], j + lane);

    for (int64_t group = 0; packed->has_scales && group < job->groups; group++)
        copy_steps(sizeof(float), view_at(s->scale, group, index).data, sizeof(float),
                   (struct range){0, columns}, view_at(job->to[SCALE], group, j).data,
                   job->to[SCALE].column);
    for (int64_t group = 0; packed->has_zeros && group < job->groups; group++) {
        const int8_t *zeros = (const int8_t *)view_at(s->zero, group, index).data;
        for (int lane = 0; lane < columns; lane++)
            memcpy(view_at(job->to[ZERO], group, j + lane).data,
                   &(int32_t){zeros[lane] + shift_of_codes(packed)}, sizeof(int32_t));
    }
}

static struct view view_to(const mulacc_tensor *t) {
    return t ? (struct view){t->data, broadcast_stride(t, 1), broadcast_stride(t, 0)}
             : (struct view){0};
}

mulacc_status mulacc_packed_export(const mulacc_context *context, const mulacc_packed *packed,
                                   const mulacc_tensor *codes, const mulacc_tensor *scale,
                                   const mulacc_tensor *zero, const mulacc_options *given) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options options;
    TRY(check_call(context, packed, given, &options));
    const mulacc_packed_info info = info_of(packed);
    if (info.format)
        return FAIL(MULACC_ERROR_TYPE,
                    "packed has the block format %s; use mulacc_packed_export_blocks", info.format);
    const int64_t k = packed->tensor.size[0], n = packed->tensor.size[1];
    const int64_t groups = !k ? 0 : info.group_size ? (k - 1) / info.group_size + 1 : 1;
    const struct held_weights held = {mulacc_matrix(NULL, info.type, k, n),
                                      mulacc_matrix(NULL, 0, groups, n), info.has_scales,
                                      info.has_zeros};
    struct operand out[PARTS];
    TRY(mla_check_export(&held, (const mulacc_tensor *const[]){codes, scale, zero}, out));

    const struct scratch team =
        packing_team(context, context->backend ? 0 : k * n * type_bytes(info.type));
    if (!packed->kernel) {
        TRY(mla_device_export(context, options.stream, mla_device_matrix(packed), out));
    } else if (k && n) {
        const struct job job = {packed, {view_to(codes), view_to(scale), view_to(zero)}, groups};
        const int nr = weight_layout_of(packed).packer->nr;
        ASSUME(nr % elements_per_byte(info.type) == 0);
        mla_parallel(&team, div_up(n, nr), export_task, &job);
    }
    if (context->verbose)
        mla_trace(start, team.threads, "export k=%lld n=%lld type=%s", (long long)k, (long long)n,
                  type_name(info.type));
    return MULACC_OK;
}

/* ---- Block formats ---- */

struct blocks_job {
    const struct block_matrix *from;
    uint8_t *to;
    int64_t n, column_bytes;
};

static void export_blocks_task(const void *argument, int64_t index, void *memory) {
    (void)memory;
    const struct blocks_job *job = argument;
    const int64_t j = index * job->from->nr;
    mla_export_block_micropanel(job->from, index, job->to + j * job->column_bytes,
                                (int)min64(job->from->nr, job->n - j));
}

mulacc_status mulacc_packed_export_blocks(const mulacc_context *context,
                                          const mulacc_packed *packed, void *data, uint64_t bytes,
                                          const mulacc_options *given) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options options;
    TRY(check_call(context, packed, given, &options));
    const mulacc_packed_info info = info_of(packed);
    const int64_t k = packed->tensor.size[0], n = packed->tensor.size[1];
    if (!info.format)
        return FAIL(MULACC_ERROR_TYPE,
                    "packed holds %s, which is no block format; use mulacc_packed_export",
                    type_name(info.type));
    if (bytes != info.block_bytes)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "data has %llu bytes, but %s weights of the shape [%lld, %lld] take %llu",
                    (unsigned long long)bytes, info.format, (long long)n, (long long)k,
                    (unsigned long long)info.block_bytes);
    if (bytes && !data)
        return FAIL(MULACC_ERROR_ARGUMENT, "data is NULL, but the shape [%lld, %lld] is not empty",
                    (long long)n, (long long)k);

    const struct scratch team = packing_team(context, context->backend ? 0 : (int64_t)bytes);
    if (context->backend) {
        TRY(mla_device_copy_blocks(context, options.stream, packed, data, true));
    } else if (bytes) {
        const struct blocks_job job = {&packed->blocks, data, n, (int64_t)bytes / n};
        mla_parallel(&team, div_up(n, packed->blocks.nr), export_blocks_task, &job);
    }
    if (context->verbose)
        mla_trace(start, team.threads, "export_blocks k=%lld n=%lld format=%s", (long long)k,
                  (long long)n, info.format);
    return MULACC_OK;
}

/* mulacc_unpack: gives back rows and columns of packed weights, through the conversion kernel. */
#include <string.h>

#include "base/error.h"
#include "base/indices.h"
#include "format/quantised.h"
#include "gemm/pack/packed.h"
#include "runtime/trace.h"

static int64_t nr_of(const mulacc_packed *packed) { return weight_layout_of(packed).packer->nr; }

/* Returns the scales or zero points of the elements from (i, j) on, along a row or down a column.
 */
static struct line entries_from(const mulacc_packed *packed, struct view entries, mulacc_type type,
                                int64_t i, int64_t j, bool down) {
    const int group_shift = packed->micropanels.group_shift;
    const int64_t nr = nr_of(packed), bytes = type_bytes(type);
    if (!entries.data)
        return (struct line){0};
    const ptrdiff_t stride = !down ? bytes : group_shift == ONE_GROUP ? 0 : entries.row;
    return (struct line){view_at(entries, i >> group_shift, j / nr).data + j % nr * bytes, stride,
                         type, 0};
}

/* Returns the run of those elements, but for where its codes lie. */
static struct run run_from(const mulacc_packed *packed, int64_t i, int64_t j, bool down) {
    const struct micropanels *s = &packed->micropanels;
    return (struct run){.codes.type = s->type,
                        .scale = entries_from(packed, s->scale, MULACC_F32, i, j, down),
                        .zero = entries_from(packed, s->zero, MULACC_S8, i, j, down),
                        .group_shift = down && s->group_shift != ONE_GROUP ? s->group_shift : 0,
                        .table = s->table};
}

static void unpack_row(const struct conversion_kernel *kernel, const mulacc_packed *packed,
                       int64_t i, struct run to) {
    const struct micropanels *s = &packed->micropanels;
    const int64_t nr = nr_of(packed), n = packed->tensor.size[1];
    for (int64_t j = 0; j < n; j += nr) {
        struct run from = run_from(packed, i, j, false);
        from.codes.data = view_at(s->words, 0, j / nr).data;
        if (is_planar(s->type)) {
            from.codes.data += i * planar_step(s);
            from.codes.stride = type_bytes(s->type);
        } else {
            const int64_t depth = word_steps(s->type), bit = i % depth * type_bits(s->type);
            from.codes.data += i / depth * s->words.row + bit / 8;
            from.codes.stride = 4 * elements_per_byte(s->type);
            from.codes.first_bit = bit % 8;
        }
        const struct run out = run_after(to, j);
        kernel->convert(&from, min64(nr, n - j), &out, false);
    }
}

static void unpack_column(const struct conversion_kernel *kernel, const mulacc_packed *packed,
                          int64_t j, struct run to) {
    const struct micropanels *s = &packed->micropanels;
    const int64_t nr = nr_of(packed), k = packed->tensor.size[0];
    for (int64_t l = 0; l < k; l += RUN_BLOCK) {
        const int64_t count = min64(RUN_BLOCK, k - l);
        char *micropanel = view_at(s->words, 0, j / nr).data;
        struct run from = run_from(packed, l, j, true);
        char words[RUN_BLOCK / 2][4];
        if (is_planar(s->type)) {
            from.codes.data = micropanel + l * planar_step(s) + j % nr * type_bytes(s->type);
            from.codes.stride = planar_step(s);
        } else {
            const int64_t depth = word_steps(s->type);
            for (int64_t w = 0; w * depth < count; w++)
                memcpy(words[w], micropanel + (l / depth + w) * s->words.row + j % nr * 4, 4);
            from.codes.data = words[0];
            from.codes.stride = type_bytes(s->type);
        }
        const struct run out = run_after(to, l);
        kernel->convert(&from, count, &out, false);
    }
}

/* Block formats decode a whole slice of a micro-panel at once. This gives the part of the slice
 * from step l that lies in one of its rows or columns. */
static void unpack_from_slice(const struct conversion_kernel *kernel, const mulacc_packed *packed,
                              int64_t l, int64_t j, bool down, struct run to) {
    const struct block_matrix *blocks = &packed->blocks;
    const int64_t nr = blocks->nr;
    _Alignas(CACHE_LINE) float values[SLICE_STEPS * MAX_BLOCK_NR];
    kernel->decode_values(blocks, j / nr, l - l % SLICE_STEPS, SLICE_STEPS, values);
    const struct run from = {.codes = {(char *)&values[l % SLICE_STEPS * nr + j % nr],
                                       (down ? nr : 1) * (ptrdiff_t)sizeof(float), MULACC_F32, 0}};
    kernel->convert(&from, down ? SLICE_STEPS : min64(nr, packed->tensor.size[1] - j), &to, false);
}

static void unpack_line(const struct conversion_kernel *kernel, const mulacc_packed *packed,
                        int axis, int64_t index, struct run to) {
    if (!blocks_of(packed))
        (axis ? unpack_column : unpack_row)(kernel, packed, index, to);
    else if (axis)
        for (int64_t l = 0; l < packed->tensor.size[0]; l += SLICE_STEPS)
            unpack_from_slice(kernel, packed, l, index, true, run_after(to, l));
    else
        for (int64_t j = 0; j < packed->tensor.size[1]; j += packed->blocks.nr)
            unpack_from_slice(kernel, packed, index, j, false, run_after(to, j));
}

static int64_t index_at(const mulacc_tensor *indices, int64_t i, int64_t size) {
    if (!indices)
        return i;
    const int64_t index =
        load_index((const char *)indices->data + i * broadcast_stride(indices, 0), indices->type);
    return index < 0 ? index + size : index;
}

static mulacc_status check_indices(const mulacc_context *context, const mulacc_tensor *indices,
                                   int64_t size, const char *what, const struct operand *out) {
    struct operand operand;
    TRY(mla_check_indices("indices", indices, &operand));
    if (indices->rank != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "indices.rank is %d; it must be 1", indices->rank);
    TRY(mla_check_disjoint(out, &operand));
    return context->backend ? MULACC_OK
                            : mla_check_index_range(&operand, -size, size - 1, size, what);
}

static mulacc_status check_unpack(const mulacc_context *context, const mulacc_packed *packed,
                                  int32_t axis, const mulacc_tensor *indices,
                                  const mulacc_tensor *out) {
    if (!packed)
        return FAIL(MULACC_ERROR_ARGUMENT, "packed is NULL");
    TRY(mla_check_packed_place(context, packed));
    if (axis != 0 && axis != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "axis is %d; it must be 0 for rows or 1 for columns",
                    axis);
    struct quantised quantised;
    TRY(mla_check_quantised((const char *const[])PART_NAMES("out"), out, &quantised));
    out = quantised.part[CODES].tensor;
    if (is_integer(out->type))
        return FAIL(MULACC_ERROR_TYPE, "out.type is %s; it must be a float type",
                    type_name(out->type));
    if (indices)
        TRY(check_indices(context, indices, packed->tensor.size[axis], axis ? "columns" : "rows",
                          quantised.part));
    const int64_t count = indices ? indices->size[0] : packed->tensor.size[axis];
    if (out->rank != 2 || out->size[0] != count || out->size[1] != packed->tensor.size[!axis])
        return FAIL(MULACC_ERROR_ARGUMENT, "out has the shape %s; it must be [%lld, %lld]",
                    mla_shape_text(out).text, (long long)count,
                    (long long)packed->tensor.size[!axis]);
    return mla_check_self_overlap(quantised.part);
}

mulacc_status mulacc_unpack(const mulacc_context *context, const mulacc_packed *packed,
                            int32_t axis, const mulacc_tensor *indices, const mulacc_tensor *out,
                            const mulacc_options *options) {
    TRY(mla_resolve_context(&context));
    const int64_t start = context->verbose ? mla_now() : 0;
    mulacc_options ours;
    TRY(mla_read_options(context, options, &ours));
    TRY(check_unpack(context, packed, axis, indices, out));
    if (context->backend)
        TRY(mla_device_unpack(context, ours.stream, packed, axis, indices, out));
    /* A kernel for a wider ISA would not fit the micro-panels of a block format. */
    const struct conversion_kernel *kernel = mla_conversion_kernel(
        context->cpu.features & (blocks_of(packed) ? packed->kernel->features : ~0U));
    for (int64_t i = 0; i < out->size[0] && out->size[1] && !context->backend; i++) {
        const struct run to = {.codes = {(char *)out->data + i * broadcast_stride(out, 1),
                                         broadcast_stride(out, 0), out->type, false}};
        unpack_line(kernel, packed, axis, index_at(indices, i, packed->tensor.size[axis]), to);
    }
    if (context->verbose)
        mla_trace(start, 1, "unpack %s kernel=%s", mla_shape_text(out).text,
                  context->backend ? context->backend_name : kernel->name);
    return MULACC_OK;
}

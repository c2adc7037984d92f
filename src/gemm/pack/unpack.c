/* mulacc_unpack: gives back rows and columns of packed weights, through the conversion kernel. */
#include <string.h>

#include "base/error.h"
#include "base/indices.h"
#include "format/quantised.h"
#include "gemm/pack/packed.h"
#include "runtime/parallel.h"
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

static int64_t index_at(const mulacc_tensor *indices, int64_t i, int64_t size) {
    if (!indices)
        return i;
    const int64_t index =
        load_index((const char *)indices->data + i * broadcast_stride(indices, 0), indices->type);
    return index < 0 ? index + size : index;
}

/* A task takes this many lines, which in order are whole micro-panels, or whole slices. */
enum { TASK_LINES = MAX_BLOCK_NR };

/* A column is decoded this many steps at a time, which repays a call to convert them. */
enum { COLUMN_STEPS = 4 * SLICE_STEPS };

struct job {
    const struct conversion_kernel *kernel;
    const mulacc_packed *packed;
    int axis;
    const mulacc_tensor *indices, *out;
};

static int64_t line_of(const struct job *job, int64_t i) {
    return index_at(job->indices, i, job->packed->tensor.size[job->axis]);
}

static struct run output_row(const struct job *job, int64_t i) {
    const mulacc_tensor *out = job->out;
    return (struct run){.codes = {(char *)out->data + i * broadcast_stride(out, 1),
                                  broadcast_stride(out, 0), out->type, false}};
}

/* Block formats decode a slice of a vector of columns at once. So this writes row i of the output
 * together with those before `end` whose lines follow on in the same slices, and returns how many
 * that is. */
static int64_t unpack_blocks(const struct job *job, int64_t i, int64_t end) {
    const struct block_matrix *blocks = &job->packed->blocks;
    const bool down = job->axis;
    const int64_t nr = blocks->nr, first = line_of(job, i), length = job->out->size[1];
    const int64_t across = down ? nr : SLICE_STEPS, along = down ? COLUMN_STEPS : nr;
    const int64_t place = first % across;
    int64_t count = 1;
    while (i + count < end && place + count < across && line_of(job, i + count) == first + count)
        count++;
    const struct range columns =
        down ? (struct range){place, place + count} : (struct range){0, nr};
    _Alignas(CACHE_LINE) float values[COLUMN_STEPS * MAX_BLOCK_NR], column[COLUMN_STEPS];
    for (int64_t at = 0; at < length; at += along) {
        const int64_t part = min64(along, length - at);
        if (down)
            job->kernel->decode_values(blocks, first / nr, at, part, columns, values);
        else
            job->kernel->decode_values(blocks, at / nr, first - place, SLICE_STEPS, columns,
                                       values);
        for (int64_t line = 0; line < count; line++) {
            for (int64_t l = 0; down && l < part; l++)
                column[l] = values[l * nr + place + line];
            const float *dense = down ? column : &values[(place + line) * nr];
            const struct run from = {.codes = {(char *)dense, sizeof *dense, MULACC_F32, 0}};
            const struct run to = run_after(output_row(job, i + line), at);
            job->kernel->convert(&from, part, &to, false);
        }
    }
    return count;
}

static void unpack_task(const void *argument, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t end = min64(job->out->size[0], (task + 1) * TASK_LINES);
    for (int64_t i = task * TASK_LINES; i < end;) {
        if (blocks_of(job->packed)) {
            i += unpack_blocks(job, i, end);
            continue;
        }
        (job->axis ? unpack_column : unpack_row)(job->kernel, job->packed, line_of(job, i),
                                                 output_row(job, i));
        i++;
    }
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
        context->cpu.features &
        (blocks_of(packed) && packed->kernel ? packed->kernel->features : ~0U));
    const int64_t elements = context->backend ? 0 : out->size[0] * out->size[1];
    const struct scratch team = packing_team(context, elements * type_bytes(out->type));
    if (elements)
        mla_parallel(&team, div_up(out->size[0], TASK_LINES), unpack_task,
                     &(struct job){kernel, packed, axis, indices, out});
    if (context->verbose)
        mla_trace(start, team.threads, "unpack %s kernel=%s", mla_shape_text(out).text,
                  context->backend ? context->backend_name : kernel->name);
    return MULACC_OK;
}

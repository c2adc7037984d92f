/* Builds and decodes quantised operands, and draws products of mixed types. */
#include "quantized.h"

#include <math.h>
#include <string.h>

mulacc_tensor any_operand(mulacc_type type, shape extent, layout order) {
    if (element_of(type)->bytes)
        return operand(type, extent, order, REALS);
    /* Bytes, each then taken as two elements along the fastest axis, or as one and a gap. */
    const int fast = extent.rank - 1 - (extent.rank > 1 && order & TRANSPOSED);
    const bool paired =
        !(order & (SPREAD | BATCH_INNER | FLIP_COLUMNS | FLIP_ROWS | SAME_COLUMNS | SAME_ROWS));
    shape bytes = extent;
    bytes.size[fast] = paired ? (extent.size[fast] + 1) / 2 : extent.size[fast];
    mulacc_tensor tensor = operand(MULACC_U8, bytes, order, REALS);
    tensor.type = type;
    tensor.size[fast] = extent.size[fast];
    for (int axis = 0; axis < extent.rank; axis++)
        tensor.stride[axis] *= paired && axis == fast ? 1 : 2;
    return tensor;
}

const mulacc_tensor *random_entries(mulacc_type type, shape extent, double low, double high) {
    double *values = operand_memory(shape_count(extent) * sizeof(double));
    for (int64_t i = 0; i < shape_count(extent); i++)
        values[i] = type == MULACC_F32 ? low + (high - low) * random_between(0, 1000) / 1000
                                       : random_between(low, high);
    const mulacc_tensor dense = operand_from(type, extent, values);
    mulacc_tensor *entries = operand_memory(sizeof *entries);
    *entries = operand_copy(&dense, random_output_layout());
    return entries;
}

mulacc_quantization *add_random_quantization(mulacc_tensor *tensor, double size, int fixed_from_end,
                                             int64_t group_size) {
    mulacc_quantization *q = operand_memory(sizeof *q);
    *q = (mulacc_quantization)MULACC_QUANTIZATION_INIT;
    shape grid = shape_of(tensor);
    if (fixed_from_end >= 0) {
        int64_t *along = &grid.size[grid.rank - 1 - fixed_from_end];
        *along = group_size ? div_up(*along, group_size) : 1;
        q->group_axis = random_between(0, 1) * grid.rank - 1 - fixed_from_end;
        q->group_size = group_size;
    }
    const mulacc_type type = tensor->type;
    if (size > 0 && random_between(0, 5))
        q->scale = random_entries(MULACC_F32, random_broadcast(grid, 0), size / 2, size);
    if (type == MULACC_U4 && random_between(0, 2) == 0) {
        q->table = operand(MULACC_F32, SHAPE(16), ROW_MAJOR, REALS).data;
    } else if (type != MULACC_S32 && random_between(0, 1)) {
        const mulacc_type own = least_code(type) < 0 ? MULACC_S8 : MULACC_U8;
        const mulacc_type zero_type = ONE_OF(own, MULACC_S32);
        q->zero = random_entries(zero_type, random_broadcast(grid, 0), least_code(type),
                                 element_of(type)->max);
    }
    tensor->quantization = q;
    return q;
}

static double element(const mulacc_tensor *t, const int64_t *index_from_end) {
    int64_t offset = 0;
    for (int from_end = 0, axis = t->rank - 1; axis >= 0; from_end++, axis--)
        offset += t->size[axis] == 1 ? 0 : index_from_end[from_end] * t->stride[axis];
    const element_type *type = element_of(t->type);
    if (type->bytes)
        return type->load((const char *)t->data + offset * type->bytes);
    const int code = ((const uint8_t *)t->data)[offset >> 1] >> (offset & 1) * 4 & 15;
    return code > type->max ? code - 16 : code;
}

double *spread(const mulacc_tensor *tensor, tensor_part part, shape extent) {
    const mulacc_quantization *q = part == ITS_CODES ? NULL : tensor->quantization;
    const mulacc_tensor *source = part == ITS_CODES ? tensor : NULL;
    if (q)
        source = part == ITS_SCALES ? q->scale : q->zero;
    const int64_t count = shape_count(extent);
    double *values = operand_memory(count * sizeof(double));
    for (int64_t i = 0; i < count; i++) {
        int64_t index[MULACC_MAX_RANK] = {0};
        for (int64_t from_end = 0, rest = source ? i : 0; rest; from_end++) {
            index[from_end] = rest % extent.size[extent.rank - 1 - from_end];
            rest /= extent.size[extent.rank - 1 - from_end];
        }
        if (q && q->group_size)
            index[(tensor->rank - 1 - q->group_axis) % tensor->rank] /= q->group_size;
        values[i] = source ? element(source, index) : part == ITS_SCALES;
    }
    return values;
}

double *decode(const mulacc_tensor *tensor, shape extent) {
    double *values = element_of(tensor->type)->bytes ? gather(tensor, extent)
                                                     : spread(tensor, ITS_CODES, extent);
    if (!tensor->quantization)
        return values;
    const double *scales = spread(tensor, ITS_SCALES, extent);
    const double *zeros = spread(tensor, ITS_ZEROS, extent);
    const float *table = tensor->quantization->table;
    for (int64_t i = 0, count = shape_count(extent); i < count; i++)
        values[i] = scales[i] * (table ? table[(int)values[i]] : values[i] - zeros[i]);
    return values;
}

mulacc_type random_narrow_float(void) {
    return ONE_OF(MULACC_F32, MULACC_F32, MULACC_TF32, MULACC_BF16, MULACC_BF16, MULACC_F16,
                  MULACC_F16);
}

static mulacc_tensor random_mixed_term(const product *p) {
    if (random_between(0, 1))
        return (mulacc_tensor){0};
    if (random_between(0, 3) == 0)
        return p->out;
    const bool exact = p->out.type == MULACC_S32;
    const mulacc_type type = exact                  ? MULACC_S32
                             : random_between(0, 2) ? random_narrow_float()
                                                    : ONE_OF(MULACC_S8, MULACC_U8, MULACC_S32);
    const shape extent = random_broadcast(shape_of(&p->out), 0);
    mulacc_tensor term = any_operand(type, extent, random_input_layout());
    if (!exact && !element_of(type)->roundoff)
        add_random_quantization(&term, 0.01, -1, 0);
    return term;
}

void add_mixed_epilogue(product *p) {
    const bool exact = p->out.type == MULACC_S32;
    p->alpha = ONE_OF(1, 1, -3, 2) * (exact ? 1 : 0.3);
    p->beta = ONE_OF(0, 1, -2);
    p->activation = exact ? random_between(MULACC_IDENTITY, MULACC_CLAMP)
                          : all_activations[random_between(0, COUNT(all_activations) - 1)];
    p->clamp_min = exact ? -5000 : -0.25;
    p->clamp_max = exact ? INFINITY : 0.75;
    p->c = random_mixed_term(p);
    p->bias = random_mixed_term(p);
    p->addend = random_mixed_term(p);
    fill(&p->out, REALS);
}

static shape with_batch(int64_t batch, int64_t rows, int64_t columns) {
    return batch ? SHAPE(batch, rows, columns) : SHAPE(rows, columns);
}

product mixed_product(mixture kind, sizes size, int64_t batch, const layout order[3]) {
    const bool integers = kind == BOTH_INTEGERS;
    mulacc_type a_type = integers ? ONE_OF(MULACC_S8, MULACC_U8) : random_narrow_float();
    mulacc_type b_type = integers ? ONE_OF(MULACC_S8, MULACC_U8) : random_narrow_float();
    if (kind == BOTH_BF16)
        a_type = b_type = MULACC_BF16;
    if (kind == INTEGER_B || kind == QUANTIZED_A)
        b_type = ONE_OF(MULACC_S8, MULACC_U8, MULACC_S4, MULACC_U4);
    mulacc_type out_type =
        random_between(0, 4) ? random_narrow_float() : ONE_OF(MULACC_S8, MULACC_U8);
    if (random_between(0, 1))
        out_type = integers ? MULACC_S32 : MULACC_F32;

    mulacc_tensor a = any_operand(a_type, with_batch(batch, size.m, size.k), order[0]);
    const int64_t b_batch = random_between(0, 1) * batch;
    mulacc_tensor b = any_operand(b_type, with_batch(b_batch, size.k, size.n), order[1]);
    mulacc_tensor out = operand(out_type, with_batch(batch, size.m, size.n), order[2], UNSET);
    const double unit = out_type == MULACC_S32 ? 0 : 1;
    if (integers && random_between(0, 3))
        add_random_quantization(&a, unit / 128, 0, 0);
    if (!element_of(b_type)->roundoff && random_between(0, 7)) {
        const int64_t group = integers ? 0 : ONE_OF(0, 32, 64, 128);
        mulacc_quantization *q =
            add_random_quantization(&b, unit / element_of(b_type)->max, 1, group);
        q->table = kind == QUANTIZED_A ? NULL : q->table;
    }
    if (element_of(out_type)->bytes == 1)
        add_random_quantization(&out, 0.05, -1, 0);

    product p = product_of(a, b, out, REALS);
    p.options.flags = kind == QUANTIZED_A ? MULACC_QUANTIZE_A : ONE_OF(0, MULACC_ROUND_TO_TF32);
    if (random_between(0, 1))
        add_mixed_epilogue(&p);
    return p;
}

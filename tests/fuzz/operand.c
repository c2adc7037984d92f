/* Tensors of a wanted type and shape, in any layout, and sometimes malformed. */
#include "operand.h"

#include <math.h>
#include <string.h>

#include "memory.h"

enum { MOST_ELEMENTS = 256 * KIB, MOST_BYTES = 2 * MIB };

static struct record {
    mulacc_tensor *tensor;
    struct block *block; /* NULL if it has no memory */
    enum role role;
    bool is_large;
} records[64];
static int count;

void forget_operands(void) { count = 0; }

double elements(const mulacc_tensor *t) {
    if (!t || t->rank < 0 || t->rank > MULACC_MAX_RANK || !type_bits(t->type))
        return 0;
    double product = 1;
    for (int axis = 0; axis < t->rank; axis++)
        product *= (double)max64(t->size[axis], 0);
    return product;
}

double size_of(const mulacc_tensor *t, int axis) {
    return elements(t) > 0 && axis >= -t->rank && axis < t->rank
               ? (double)t->size[axis < 0 ? axis + t->rank : axis]
               : 1;
}

/* From the fastest axis to the slowest: row-major, channels-last, or any. */
static void choose_order(int rank, int *order) {
    const int kind = pick(4);
    for (int i = 0; i < rank; i++)
        order[i] = kind != 2 || i == rank - 1 ? rank - 1 - i : i ? rank - i : 1;
    for (int i = 1; kind == 3 && i < rank; i++) {
        const int other = pick(i + 1), was = order[i];
        order[i] = order[other];
        order[other] = was;
    }
}

static void lay_out(mulacc_tensor *t, enum role role) {
    int order[MULACC_MAX_RANK];
    choose_order(t->rank, order);
    const bool plain = !one_in(3), is_empty = elements(t) == 0;
    int64_t stride = plain ? 1 : ONE_OF(int, 1, 1, 2, 3);
    for (int i = 0; i < t->rank; i++) {
        const int axis = order[i];
        stride += is_sub_byte(t->type) && (i || stride > 1) ? stride & 1 : 0;
        t->stride[axis] = stride;
        if (!plain && (t->size[axis] == 1 || is_empty) && one_in(2))
            t->stride[axis] = odd_integer(stride); /* valid, since it leads to no element */
        else if (role != OUTPUT &&
                 (t->size[axis] > MOST_ELEMENTS ? one_in(2) : !plain && one_in(8)))
            t->stride[axis] = 0;
        else if (!plain && one_in(4) && !(is_sub_byte(t->type) && stride == 1))
            t->stride[axis] = -stride;
        if (t->stride[axis])
            stride = stride * max64(t->size[axis], 1) + (plain ? 0 : pick(3));
    }
    if (t->rank && !is_empty && perturbs() && one_in(2)) { /* a span that is near the limit */
        const int slowest = order[t->rank - 1];
        t->stride[slowest] = (INT64_C(1) << (59 - pick(4))) / t->size[slowest] / 2 * 2;
    }
    for (int axis = t->rank; !plain && axis < MULACC_MAX_RANK; axis++)
        t->size[axis] = t->stride[axis] = (int64_t)noise();
}

static void deform(mulacc_tensor *t) {
    static const mulacc_quantization none = MULACC_QUANTIZATION_INIT;
    const int axis = pick((int)max64(t->rank, 1));
    switch (pick(8)) {
    case 0:
        t->type = ONE_OF(int32_t, pick(17), pick(17), (int32_t)odd_integer(0), MULACC_PACKED);
        break;
    case 1:
        t->rank = ONE_OF(int32_t, pick(10), t->rank - 1, (int32_t)odd_integer(t->rank));
        break;
    case 2:
    case 3:
        t->size[axis] = odd_integer(t->size[axis]);
        break;
    case 4:
        t->stride[axis] = t->stride[pick((int)max64(t->rank, 1))];
        break;
    case 5:
        t->quantization = &none;
        break;
    default:
        t->stride[axis] = odd_integer(t->stride[axis]);
    }
}

static void store(char *at, mulacc_type type, int64_t low, int64_t high) {
    const uint64_t bits = noise(), choices = (uint64_t)(high - low) + 1;
    const int64_t whole = low + (int64_t)(choices ? bits % choices : bits);
    const double wide = (double)whole * 0.37;
    const float narrow = (float)wide;
    const uint16_t half = bits & (low < 0 ? 0xbfff : 0x3fff);
    memcpy(at,
           type == MULACC_F64                          ? (const void *)&wide
           : type == MULACC_F32 || type == MULACC_TF32 ? (const void *)&narrow
           : type == MULACC_BF16 || type == MULACC_F16 ? (const void *)&half
                                                       : (const void *)&whole,
           type_bytes(type));
}

/* Repeats a few values, and if perturbed sets one that is out of range or not finite. */
static void fill(char *at, int64_t bytes, mulacc_type type, int64_t low, int64_t high) {
    const int64_t each = type_bytes(type);
    ASSUME(each > 0 && bytes >= each);
    int64_t done = 0;
    for (; done < min64(bytes, 29 * each); done += each)
        store(at + done, type, low, high);
    for (; done < bytes; done *= 2)
        memcpy(at + done, at, min64(done, bytes - done));
    if (!perturbs())
        return;
    const int64_t odd = ONE_OF(int64_t, low - 1, high + 1, odd_integer(0), (int64_t)noise(), -1,
                               0x7f800000, 0x7f7fffff, INT64_C(0x7ff) << 52);
    memcpy(at + noise() % (bytes / each) * each, &odd, each);
}

/* Gives the tensor a block of exactly its span, or if perturbed a part of an earlier one's. One
 * that is empty, malformed or too large points to no memory. */
static void back(struct record *r, int64_t low, int64_t high) {
    mulacc_tensor *t = r->tensor;
    double below = 0, above = 0;
    const double n = elements(t), each = type_bits(t->type) / 8.0;
    for (int axis = 0; n > 0 && axis < t->rank; axis++) {
        const double reach = (double)(t->size[axis] - 1) * (double)t->stride[axis] * each;
        *(reach < 0 ? &below : &above) += fabs(reach);
    }
    const double span = ceil(below) + ceil(above + each), limit = 0x1.01p59;
    if (n == 0 || n > limit || span > limit * each) {
        t->data = t->type == MULACC_PACKED || one_in(2) ? NULL : new_block(0)->bytes;
        return;
    }
    r->is_large = n > MOST_ELEMENTS || span > MOST_BYTES;
    if (span > MOST_BYTES) { /* apart from the others, so that it passes as disjoint */
        t->data = (char *)((uintptr_t)(1 + count % 7) << 61); /* NOLINT(performance-no-int-*) */
        return;
    }
    const int64_t bytes = (int64_t)span;
    struct block *other = count && perturbs() ? records[pick(count)].block : NULL;
    const bool shares = other && (int64_t)other->size >= bytes;
    const int64_t offset = shares      ? pick((int)other->size - (int)bytes + 1) * pick(2)
                           : one_in(8) ? pick(16)
                                       : 0;
    r->block = shares ? other : new_block(offset + bytes);
    if (!shares)
        fill(r->block->bytes + offset, bytes, real_type(t->type), low, high);
    t->data = r->block->bytes + offset + (int64_t)ceil(below);
}

static mulacc_tensor *add(struct record record) {
    ASSUME(count < COUNT(records));
    records[count++] = record;
    return record.tensor;
}

mulacc_tensor *operand(enum role role, mulacc_type type, struct shape shape, int64_t low,
                       int64_t high) {
    if (perturbs() && one_in(8))
        return NULL;
    mulacc_tensor t = {.type = type, .rank = shape.rank};
    memcpy(t.size, shape.size, sizeof t.size);
    lay_out(&t, role);
    if (perturbs())
        deform(&t);
    struct record record = {copy_of(&t, sizeof t), NULL, role, false};
    back(&record, low, high);
    if (perturbs() && one_in(8)) {
        record.tensor->data = NULL;
        record.block = NULL;
    }
    return add(record);
}

mulacc_tensor *input(mulacc_type type, struct shape shape) {
    return operand(INPUT, type, shape, one_in(4) ? 0 : -128, 127);
}

mulacc_tensor *output(mulacc_type type, struct shape shape) {
    return operand(OUTPUT, type, shape, -128, 127);
}

mulacc_tensor *output_or(const mulacc_tensor *x, mulacc_type type, struct shape shape) {
    const bool in_place = one_in(4);
    for (const struct record *r = records; in_place && r < records + count; r++)
        if (r->tensor == x)
            return add((struct record){copy_of(x, sizeof *x), r->block, OUTPUT, r->is_large});
    return output(type, shape);
}

const float *any_table(mulacc_type type) {
    if (type == MULACC_U4 ? !one_in(3) : !perturbs())
        return NULL;
    float table[16];
    for (int i = 0; i < COUNT(table); i++)
        table[i] = (float)(noise() % 16) - 8;
    table[pick(16)] = (float)real(1);
    return copy_of(table, sizeof table);
}

void quantize(mulacc_tensor *t, enum role role, struct shape shape, unsigned varying,
              int group_axis) {
    if (!t || !takes_scales(t->type) || one_in(4))
        return;
    mulacc_quantization q = MULACC_QUANTIZATION_INIT;
    if (group_axis >= 0 && one_in(2)) {
        const int64_t size = 32 << pick(3);
        shape.size[group_axis] = shape.size[group_axis] / size + !!(shape.size[group_axis] % size);
        varying |= 1U << group_axis;
        q.group_size = size;
    }
    q.group_size = integer(q.group_size);
    q.group_axis = axis_code(group_axis, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++)
        shape.size[axis] = varying >> axis & 1 || perturbs() ? shape.size[axis] : 1;
    const struct shape entries = part_of(shape, 0);
    q.table = any_table(t->type);
    q.scale = one_in(8) ? NULL : operand(role, MULACC_F32, entries, 1, 9);
    if (q.table || is_fp8(t->type) ? perturbs() : one_in(2))
        q.zero = operand(role, ONE_OF(mulacc_type, MULACC_S8, MULACC_U8, MULACC_S32),
                         role == OUTPUT || one_in(2) ? entries : part_of(shape, 0), 0, 7);
    t->quantization = sized(&q, false);
}

double smallest_large_operand(void) {
    double least = 0;
    for (const struct record *r = records; r < records + count; r++)
        if (r->is_large && (least == 0 || elements(r->tensor) < least))
            least = elements(r->tensor);
    return least;
}

bool checked_operand_is_large(void) {
    for (const struct record *r = records; r < records + count; r++)
        if (r->is_large && r->role == CHECKED)
            return true;
    return false;
}

bool spoil_an_output(void) {
    for (int i = count; i--;) {
        mulacc_tensor *t = records[i].tensor;
        for (int axis = 0; records[i].role == OUTPUT && elements(t) > 1 && axis < t->rank; axis++)
            if (t->size[axis] > 1) {
                t->stride[axis] = 0;
                return true;
            }
    }
    return false;
}

static void accept(const mulacc_tensor *t, const struct block *block) {
    const int64_t bytes = type_bytes(t->type), origin = (char *)t->data - block->bytes;
    int64_t index[MULACC_MAX_RANK] = {0}, offset = 0;
    for (int axis = 0; axis >= 0;) {
        if (is_sub_byte(t->type)) {
            const int64_t at = origin + (offset >> 1), half = offset & 1 ? 0xf0 : 0x0f;
            block->before[at] = (char)((block->before[at] & ~half) | (block->bytes[at] & half));
        } else {
            memcpy(block->before + origin + offset * bytes, (char *)t->data + offset * bytes,
                   bytes);
        }
        for (axis = t->rank - 1; axis >= 0; axis--) {
            offset += t->stride[axis];
            if (++index[axis] < t->size[axis])
                break;
            offset -= index[axis] * t->stride[axis];
            index[axis] = 0;
        }
    }
}

void accept_outputs(void) {
    for (const struct record *r = records; r < records + count; r++)
        if (r->role == OUTPUT && r->block && !r->is_large)
            accept(r->tensor, r->block);
}

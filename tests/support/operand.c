/* Lays out, fills and reads test operands. */
#include "operand.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* More than a row of the widest tile. */
enum { MARGIN_BYTES = 512 };

static unsigned short seed[3] = {2, 7, 1};

void random_restart(void) { memcpy(seed, (unsigned short[]){2, 7, 1}, sizeof seed); }

int64_t random_between(int64_t low, int64_t high) { return low + nrand48(seed) % (high - low + 1); }

shape shape_of(const mulacc_tensor *tensor) {
    shape extent = {tensor->rank, {0}};
    memcpy(extent.size, tensor->size, sizeof extent.size);
    return extent;
}

int64_t shape_count(shape extent) {
    int64_t count = 1;
    for (int axis = 0; axis < extent.rank; axis++)
        count *= extent.size[axis];
    return count;
}

static layout random_layout(layout last_bit) {
    layout order = random_between(0, TRANSPOSED | PADDED);
    for (layout bit = SPREAD; bit <= last_bit; bit *= 2)
        order |= random_between(0, bit < SAME_COLUMNS ? 6 : 15) == 0 ? bit : 0;
    return order;
}

layout random_output_layout(void) { return random_layout(FLIP_BATCH); }
layout random_input_layout(void) { return random_layout(SAME_ROWS); }

typedef struct allocation {
    struct allocation *next;
    unsigned char *data;
    size_t bytes;
    bool guarded;
} allocation;

static allocation *allocations;

static void *remember(void *data, size_t bytes, bool guarded) {
    allocation *fresh = malloc(sizeof *fresh);
    if (!fresh || !data)
        abort();
    *fresh = (allocation){allocations, data, bytes, guarded};
    allocations = fresh;
    return data;
}

void *operand_memory(size_t bytes) { return remember(calloc(1, bytes + 1), bytes, false); }

void *guarded_memory(size_t bytes, bool at_end) {
    const size_t page = getpagesize(), room = (bytes / page + 1) * page;
    unsigned char *map = mmap(NULL, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (map == MAP_FAILED || mprotect(map + page, room, PROT_READ | PROT_WRITE))
        abort();
    remember(memset(map + page, 0xFF, room), room, true);
    return map + page + (at_end ? room - bytes : 0);
}

void operands_release(void) {
    const size_t page = getpagesize();
    while (allocations) {
        allocation *next = allocations->next;
        if (allocations->guarded)
            munmap(allocations->data - page, allocations->bytes + 2 * page);
        else
            free(allocations->data);
        free(allocations);
        allocations = next;
    }
}

/* Walks a tensor, broadcast to some shape, in row-major order. */
typedef struct {
    unsigned char *at;
    int64_t left;
    shape extent;
    int64_t index[MULACC_MAX_RANK], step[MULACC_MAX_RANK];
} cursor;

static cursor walk(const mulacc_tensor *tensor, shape extent) {
    cursor c = {.at = tensor->data, .left = shape_count(extent), .extent = extent};
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->size[axis] != 1)
            c.step[axis + extent.rank - tensor->rank] =
                tensor->stride[axis] * element_of(tensor->type)->bytes;
    return c;
}

static void advance(cursor *c) {
    c->left--;
    for (int axis = c->extent.rank - 1; axis >= 0; axis--) {
        if (++c->index[axis] < c->extent.size[axis]) {
            c->at += c->step[axis];
            return;
        }
        c->at -= c->step[axis] * (c->extent.size[axis] - 1);
        c->index[axis] = 0;
    }
}

static double random_code(mulacc_type type) {
    if (type == MULACC_S32)
        return random_between(-1000, 1000);
    return least_code(type) + min64(max64(random_between(-40, 295), 0), 255);
}

void fill(const mulacc_tensor *tensor, contents values) {
    const element_type *element = element_of(tensor->type);
    for (cursor c = walk(tensor, shape_of(tensor)); c.left; advance(&c)) {
        if (values == UNSET)
            memset(c.at, 0xFF, element->bytes);
        else if (values == REALS && !element->roundoff)
            element->store(c.at, random_code(tensor->type));
        else if (values == REALS)
            element->store(c.at, 2 * erand48(seed) - 1);
        else
            element->store(c.at, values == ONES ? 1 : random_between(-3, 3));
    }
}

/* The axis that is the `place`th fastest in memory. */
static int axis_in_place(int place, int rank, layout order) {
    if (order & BATCH_INNER && rank > 2)
        place = (place + 2) % rank;
    if (order & TRANSPOSED && rank >= 2 && place < 2)
        place = 1 - place;
    return rank - 1 - place;
}

mulacc_tensor operand(mulacc_type type, shape extent, layout order, contents values) {
    mulacc_tensor tensor = {.type = type, .rank = extent.rank};
    int64_t span = order & SPREAD ? random_between(2, 3) : 1, first = 0;
    for (int place = 0; place < extent.rank; place++) {
        int axis = axis_in_place(place, extent.rank, order), from_end = extent.rank - 1 - axis;
        int64_t size = tensor.size[axis] = extent.size[axis];
        if (from_end < 2 && order & (SAME_COLUMNS << from_end))
            continue;
        bool flip = order & (from_end < 2 ? FLIP_COLUMNS << from_end : FLIP_BATCH);
        tensor.stride[axis] = flip ? -span : span;
        first += flip && size ? (size - 1) * span : 0;
        span = span * (size ? size : 1) + (order & PADDED ? random_between(1, 9) : 0);
    }
    int64_t bytes = element_of(type)->bytes, total = span * bytes + 2 * MARGIN_BYTES;
    if (order & (GUARD_BEFORE | GUARD_AFTER)) {
        tensor.data = (char *)guarded_memory(span * bytes, order & GUARD_AFTER) + first * bytes;
    } else {
        unsigned char *memory = memset(operand_memory(total), 0xFF, total);
        tensor.data = memory + MARGIN_BYTES + first * bytes + (order & MISALIGNED ? 1 : 0);
    }
    if (values != UNSET)
        fill(&tensor, values);
    return tensor;
}

static mulacc_tensor scatter(mulacc_tensor tensor, const double *values) {
    for (cursor c = walk(&tensor, shape_of(&tensor)); c.left; advance(&c))
        element_of(tensor.type)->store(c.at, *values++);
    return tensor;
}

mulacc_tensor operand_copy(const mulacc_tensor *source, layout order) {
    return scatter(operand(source->type, shape_of(source), order, UNSET), values_of(source));
}

mulacc_tensor operand_from(mulacc_type type, shape extent, const double *values) {
    return scatter(operand(type, extent, ROW_MAJOR, UNSET), values);
}

double *gather(const mulacc_tensor *tensor, shape extent) {
    double *values = operand_memory(shape_count(extent) * sizeof(double)), *next = values;
    const element_type *element = element_of(tensor->type);
    for (cursor c = walk(tensor, extent); c.left; advance(&c))
        *next++ = element->load(c.at);
    return values;
}

double *values_of(const mulacc_tensor *tensor) { return gather(tensor, shape_of(tensor)); }

void *element_at(const mulacc_tensor *matrix, int64_t row, int64_t column) {
    int64_t offset = row * matrix->stride[0] + column * matrix->stride[1];
    return (char *)matrix->data + offset * element_of(matrix->type)->bytes;
}

mulacc_tensor transposed(mulacc_tensor tensor) {
    mulacc_tensor result = tensor;
    for (int i = 0; i < 2; i++) {
        result.size[tensor.rank - 1 - i] = tensor.size[tensor.rank - 2 + i];
        result.stride[tensor.rank - 1 - i] = tensor.stride[tensor.rank - 2 + i];
    }
    return result;
}

mulacc_tensor block(mulacc_tensor matrix, int64_t row, int64_t column, int64_t rows,
                    int64_t columns) {
    return mulacc_strided_matrix(element_at(&matrix, row, column), matrix.type, rows, columns,
                                 matrix.stride[0], matrix.stride[1]);
}

snapshot snapshot_take(const mulacc_tensor *view) {
    for (allocation *a = allocations; a; a = a->next)
        if ((uintptr_t)view->data - (uintptr_t)a->data < a->bytes)
            return (snapshot){a->data, memcpy(operand_memory(a->bytes), a->data, a->bytes),
                              a->bytes};
    fputs("the tensor is not a view of an operand\n", stderr);
    abort();
}

bool snapshot_holds(const snapshot *before, const mulacc_tensor *written) {
    if (written)
        for (cursor c = walk(written, shape_of(written)); c.left; advance(&c))
            memcpy(before->copy + (c.at - before->start), c.at, element_of(written->type)->bytes);
    return memcmp(before->start, before->copy, before->bytes) == 0;
}

bool same_bits(const mulacc_tensor *x, const mulacc_tensor *y) {
    cursor in_x = walk(x, shape_of(x)), in_y = walk(y, shape_of(y));
    for (; in_x.left && in_y.left; advance(&in_x), advance(&in_y))
        if (memcmp(in_x.at, in_y.at, element_of(x->type)->bytes) != 0)
            return false;
    return in_x.left == in_y.left;
}

bool same_values(const mulacc_tensor *x, const mulacc_tensor *y) {
    const double *in_x = values_of(x), *in_y = gather(y, shape_of(x));
    for (int64_t i = 0, count = shape_count(shape_of(x)); i < count; i++)
        if (in_x[i] != in_y[i])
            return false;
    return true;
}

bool all_equal(const mulacc_tensor *tensor, double value) {
    for (cursor c = walk(tensor, shape_of(tensor)); c.left; advance(&c))
        if (element_of(tensor->type)->load(c.at) != value)
            return false;
    return true;
}

#include "key.h"

#include <string.h>

/* Sequences of pairs, such as a padding, are the deepest argument of any operator. An array is an
 * argument, or an attribute of one. */
enum { DEEPEST = 2 };

/* Neither of these is the address of a type, with which every other argument starts. */
enum { AN_ARRAY, NAMES };

/* The kinds of about 40 types, in a hash table that always has an empty slot. */
enum { KIND_BITS = 8, KIND_SLOTS = 1 << KIND_BITS };
static struct known_type {
    struct object *type;
    enum kind kind;
} known_types[KIND_SLOTS];

static struct known_type *slot_of(const struct object *type) {
    size_t slot = (uintptr_t)type * UINT64_C(0x9E3779B97F4A7C15) >> (64 - KIND_BITS);
    while (known_types[slot].type && known_types[slot].type != type)
        slot = (slot + 1) % KIND_SLOTS;
    return &known_types[slot];
}

bool mla_python_add_kind(struct object *type, enum kind kind) {
    static int count;
    if (count == KIND_SLOTS - 1)
        return false;
    count++;
    *slot_of(type) = (struct known_type){type, kind};
    return true;
}

/* A key that is too long overwrites itself, and is refused at the end. */
static void add(struct key *key, uint64_t word) { key->words[key->size++ % MOST_KEY_WORDS] = word; }

/* Equal dtypes can be distinct objects, as they are after unpickling. */
static uint64_t code_of(const struct dtype *dtype) {
    return (uint64_t)(unsigned)dtype->number << 8 | (unsigned char)dtype->byte_order;
}

/* Adds the layout of an operand whose strides count in units of `unit` bytes. */
static inline bool add_operand(struct key *key, struct object *object, char *data, int rank,
                               const intptr_t *shape, const intptr_t *strides, intptr_t unit) {
    if (key->operand_count == MOST_OPERANDS || rank > MOST_RANK)
        return false;
    uintptr_t lowest = (uintptr_t)data, highest = lowest;
    for (int axis = 0; axis < rank; axis++) {
        const uintptr_t size = shape[axis], stride = (uintptr_t)strides[axis] * unit;
        if (size == 0)
            return false;
        add(key, size);
        add(key, stride);
        if (strides[axis] < 0)
            lowest += (size - 1) * stride;
        else
            highest += (size - 1) * stride;
    }
    /* Where operands interleave or overlap, an address does not tell which of them it came from. It
     * need not, if the distances between them are part of the key. */
    for (int i = 0; i < key->operand_count; i++) {
        const struct operand *other = &key->operands[i];
        if (lowest <= other->highest && other->lowest <= highest) {
            add(key, 2 * (uint64_t)(i + 1) + (object == other->object));
            add(key, lowest - other->lowest);
        }
    }
    add(key, 0);
    key->operands[key->operand_count++] = (struct operand){object, data, lowest, highest};
    return true;
}

static bool add_array(struct key *key, struct array *array) {
    const uint64_t is_writable = (array->flags & ARRAY_WRITABLE) != 0;
    add(key, AN_ARRAY);
    add(key, code_of(array->dtype) << 8 | 2 * (uint64_t)array->rank | is_writable);
    return add_operand(key, &array->object, array->data, array->rank, array->shape, array->strides,
                       1);
}

static bool add_tensor(const struct host *host, struct key *key, struct object *tensor) {
    const struct torch *torch = &mla_python_torch;
    struct dl_tensor x;
    if (torch->describe(tensor, &x)) {
        host->python.clear_error();
        return false;
    }
    if (x.device_type != DL_CPU || !x.data || (x.rank && !x.strides))
        return false;
    add(key, ((const uint64_t *const *)tensor)[torch->implementation_word][torch->dispatch_word]);
    add(key, (uint64_t)x.rank << 32 | (uint64_t)x.lanes << 16 | (uint64_t)x.bits << 8 | x.code);
    key->tensors |= 1U << key->operand_count;
    return add_operand(key, tensor, x.data + x.offset, x.rank, x.shape, x.strides, x.bits / 8);
}

static bool add_text(const struct host *host, struct key *key, struct object *value) {
    intptr_t size = 0;
    const char *text = host->python.as_utf8(value, &size);
    if (!text) {
        host->python.clear_error();
        return false;
    }
    add(key, size);
    for (; size >= 8 && key->size <= MOST_KEY_WORDS; text += 8, size -= 8) {
        uint64_t word = 0;
        memcpy(&word, text, sizeof word);
        add(key, word);
    }
    uint64_t rest = 0;
    for (intptr_t i = 0; i < size % 8; i++)
        rest = rest << 8 | (unsigned char)text[i];
    add(key, rest);
    return key->size <= MOST_KEY_WORDS;
}

/* NOLINTBEGIN(misc-no-recursion): DEEPEST and the key's size bound it. */

static bool add_value(const struct host *host, struct key *key, struct object *value, int depth);

static bool add_record(const struct host *host, struct key *key, struct object *record) {
    struct object *attributes = host->python.attributes(record, NULL), *name = NULL, *value = NULL;
    if (!attributes) {
        host->python.clear_error();
        return false;
    }
    bool fits = true;
    for (intptr_t at = 0; fits && host->python.dict_next(attributes, &at, &name, &value);) {
        add(key, (uintptr_t)name); /* A program keeps it alive. */
        fits = add_value(host, key, value, 0) && key->size <= MOST_KEY_WORDS;
    }
    add(key, 0);
    host->python.release(attributes);
    return fits;
}

static bool add_sequence(const struct host *host, const struct sequence *kind, struct key *key,
                         struct object *value, int depth) {
    const intptr_t size = kind->size(value);
    bool fits = depth < DEEPEST;
    add(key, size);
    for (intptr_t i = 0; fits && i < size; i++)
        fits = add_value(host, key, kind->item(value, i), depth + 1) && key->size <= MOST_KEY_WORDS;
    return fits;
}

/* The items of this tuple stand for the object as if they were arguments. Its arrays lie at the
 * object's addresses in the library, so that a program relocates those as it does any other. */
static bool add_likeness(const struct host *host, struct key *key, struct object *object) {
    struct object *likeness = host->python.attribute(object, host->likeness);
    if (!likeness)
        host->python.clear_error();
    const bool fits = likeness && add_value(host, key, likeness, -1);
    host->python.release(likeness);
    return fits;
}

static bool add_value(const struct host *host, struct key *key, struct object *value, int depth) {
    if (value->type == host->numpy.array_type)
        return depth == 0 && add_array(key, (struct array *)value);
    add(key, (uintptr_t)value->type);
    switch (slot_of(value->type)->kind) {
    case NO_KEY:
        return false;
    case BY_IDENTITY:
        add(key, (uintptr_t)value);
        return true;
    case INTEGER: {
        int overflow = 0;
        add(key, host->python.as_integer(value, &overflow));
        return !overflow;
    }
    case REAL: {
        uint64_t bits = 0;
        memcpy(&bits, &(double){host->python.as_real(value)}, sizeof bits);
        add(key, bits);
        return true;
    }
    case TEXT:
        return add_text(host, key, value);
    case A_TUPLE:
        return add_sequence(host, &host->python.tuple, key, value, depth);
    case A_LIST:
        return add_sequence(host, &host->python.list, key, value, depth);
    case DTYPE:
        add(key, code_of((const struct dtype *)value));
        return true;
    case RECORD:
        return depth == 0 && add_record(host, key, value);
    case LIKENESS:
        return depth == 0 && add_likeness(host, key, value);
    case TENSOR:
        return depth == 0 && add_tensor(host, key, value);
    }
    return false;
}

/* NOLINTEND(misc-no-recursion) */

bool mla_make_key(const struct host *host, struct object *function,
                  const struct arguments *arguments, struct key *key) {
    key->size = key->tensors = 0;
    key->operand_count = 0;
    add(key, (uintptr_t)function);
    for (intptr_t i = 0; i < arguments->count + arguments->named; i++) {
        if (!add_value(host, key, arguments->values[i], 0))
            return false;
    }
    add(key, NAMES);
    for (intptr_t i = 0; i < arguments->named; i++) {
        if (!add_text(host, key, host->python.tuple.item(arguments->names, i)))
            return false;
    }
    return key->size <= MOST_KEY_WORDS;
}

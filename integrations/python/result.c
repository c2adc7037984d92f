#include "result.h"

enum { KEEP_ORDER = 2 }; /* NumPy's NPY_KEEPORDER */

/* NOLINTBEGIN(performance-no-int-to-ptr,misc-no-recursion): A program is words, some of which are
 * addresses, and its result is at most a tuple of records of arrays. */

struct object *mla_next_array(const struct host *host, const intptr_t **word, void *data,
                              int flags) {
    struct dtype *dtype = (struct dtype *)(*word)[0];
    const intptr_t rank = (*word)[1], *shape = *word + 2, *strides = shape + rank;
    *word = strides + rank;
    host->python.retain(&dtype->object); /* NumPy takes this reference, even if it fails. */
    return host->numpy.new_array(host->numpy.array_type, dtype, (int)rank, shape, strides, data,
                                 flags, NULL);
}

struct object *mla_next_view(const struct host *host, const intptr_t **word, void *data, int flags,
                             struct object *owner) {
    struct object *array = mla_next_array(host, word, data, flags);
    if (!array)
        return NULL;
    host->python.retain(owner); /* Likewise. */
    if (host->numpy.set_base(array, owner)) {
        host->python.release(array);
        return NULL;
    }
    return array;
}

static struct object *next_tuple(const struct host *host, const intptr_t **word,
                                 const struct base *bases) {
    const intptr_t count = *(*word)++;
    struct object *tuple = host->python.new_tuple(count);
    for (intptr_t i = 0; tuple && i < count; i++) {
        struct object *item = mla_next_result(host, word, bases);
        if (!item) {
            host->python.release(tuple);
            return NULL;
        }
        host->python.set_tuple_item(tuple, i, item);
    }
    return tuple;
}

static struct object *next_record(const struct host *host, const intptr_t **word,
                                  const struct base *bases) {
    const struct python *python = &host->python;
    const intptr_t *own = *word;
    *word += 3;
    struct object *attributes = python->copy_dict((struct object *)own[1]);
    bool is_filled = attributes;
    for (intptr_t i = 0; is_filled && i < own[2]; i++) {
        struct object *name = (struct object *)*(*word)++;
        struct object *value = mla_next_result(host, word, bases);
        is_filled = value && !python->set_item(attributes, name, value);
        python->release(value);
    }
    struct object *record =
        is_filled ? python->call(host->new_object, (struct object *)own[0], NULL) : NULL;
    if (record && python->set_attributes(record, attributes, NULL)) {
        python->release(record);
        record = NULL;
    }
    python->release(attributes);
    return record;
}

struct object *mla_next_result(const struct host *host, const intptr_t **word,
                               const struct base *bases) {
    const enum result kind = (enum result)(*word)[0];
    const intptr_t *own = ++*word;
    switch (kind) {
    case NOTHING:
        break;
    case WHOLE:
        *word += 1;
        host->python.retain(bases[own[0]].object);
        return bases[own[0]].object;
    case SCALAR:
        *word += 2;
        return host->numpy.new_scalar(bases[own[0]].data, (struct dtype *)own[1], NULL);
    case VIEW:
        *word += 3;
        return mla_next_view(host, word, bases[own[0]].data + own[1], (int)own[2],
                             bases[own[0]].object);
    case COPY:
        *word += 1;
        return host->numpy.new_copy((struct object *)own[0], KEEP_ORDER);
    case TUPLE:
        return next_tuple(host, word, bases);
    case NEW_RECORD:
        return next_record(host, word, bases);
    }
    host->python.retain(host->none);
    return host->none;
}

/* NOLINTEND(performance-no-int-to-ptr,misc-no-recursion) */

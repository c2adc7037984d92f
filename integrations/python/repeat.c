/* Serves a Python call that is like an earlier one, without running any Python. The package loads
 * this with ctypes; docs/dev/python.md describes the whole. */
#include "autograd.h"
#include "entries.h"

EXPORTED const char *const mla_python_needs =
    "Py_IncRef Py_DecRef PyTuple_Size PyTuple_GetItem PyList_Size PyList_GetItem "
    "PyTuple_New PyTuple_SetItem PyDict_New PyDict_Copy PyDict_GetItem PyDict_Next "
    "PyObject_GetAttr PyObject_GenericGetDict PyObject_GenericSetDict PyBytes_FromStringAndSize "
    "PyBytes_AsString PyUnicode_AsUTF8AndSize PyLong_AsLongLongAndOverflow PyFloat_AsDouble "
    "PyLong_FromLong PyObject_SetItem PyObject_CallFunctionObjArgs PyContextVar_Get PyErr_Clear "
    "PyEval_SaveThread PyEval_RestoreThread";

/* The places in NumPy's table of PyArray_Type, PyArray_Scalar, PyArray_NewCopy,
 * PyArray_NewFromDescr and PyArray_SetBaseObject. */
EXPORTED const char *const mla_python_numpy_needs = "2 60 85 94 282";

struct host mla_python_host;

/* The start of an `Operator` of _repeat/callable.py. */
struct callable {
    struct object object;
    void *vectorcall;
    struct object *function;

    /* Takes the function, the key or None, a tuple of arguments and a dict of keywords. */
    struct object *on_miss;
};

static bool is_set(const struct host *host, struct object *variable) {
    struct object *value = NULL;
    host->python.context_value(variable, NULL, &value);
    const bool set = value != host->none;
    host->python.release(value);
    return set;
}

/* Returns whether the key has a program that can run, and if so what that gives. */
static bool serve(const struct host *host, const struct key *key, struct object **result) {
    const struct python *python = &host->python;
    const struct entry entry = mla_find_entry(host, key);
    if (!entry.tuple)
        return false;
    struct object *owners[MOST_OWNERS];
    intptr_t held = 0;
    bool runs = true;
    python->retain(entry.tuple); /* Another thread may drop it while this one computes. */
    for (; runs && held < entry.owners; held++) {
        owners[held] = python->call(python->tuple.item(entry.tuple, FIRST_OWNER + held), NULL);
        if (!owners[held])
            python->clear_error();
        runs = owners[held] && owners[held] != host->none;
    }
    runs = runs && !(key->tensors && mla_torch_must_know(host, key));
    const unsigned written = (unsigned)entry.program->written_tensors;
    if (runs && (!written || mla_advance_versions(host, key, written)))
        *result = mla_run_program(host, entry.program, key);
    while (held--)
        python->release(owners[held]);
    python->release(entry.tuple);
    return runs;
}

static struct object *miss(const struct host *host, const struct callable *self,
                           const struct arguments *given, const struct key *key) {
    const struct python *python = &host->python;
    struct object *bytes =
        key ? python->new_bytes((const char *)key->words, (intptr_t)sizeof *key->words * key->size)
            : NULL;
    struct object *positional = !key || bytes ? python->new_tuple(given->count) : NULL;
    struct object *named = positional ? python->new_dict() : NULL, *result = NULL;
    bool is_made = named;
    for (intptr_t i = 0; is_made && i < given->count; i++) {
        python->retain(given->values[i]);
        python->set_tuple_item(positional, i, given->values[i]);
    }
    for (intptr_t i = 0; is_made && i < given->named; i++) {
        struct object *name = python->tuple.item(given->names, i);
        is_made = !python->set_item(named, name, given->values[given->count + i]);
    }
    if (is_made)
        result = python->call(self->on_miss, self->function, key ? bytes : host->none, positional,
                              named, NULL);
    python->release(bytes);
    python->release(positional);
    python->release(named);
    return result;
}

/* The vectorcall of every `Operator`. The top bit of its count is a flag of no concern here. */
EXPORTED struct object *mla_python_call(struct callable *self, struct object *const *values,
                                        size_t count, struct object *names);

struct object *mla_python_call(struct callable *self, struct object *const *values, size_t count,
                               struct object *names) {
    const struct host *host = &mla_python_host;
    const struct arguments given = {values, (intptr_t)(count & SIZE_MAX >> 1),
                                    names ? host->python.tuple.size(names) : 0, names};
    struct key key;
    if (is_set(host, host->recording) || is_set(host, host->place) ||
        !mla_make_key(host, self->function, &given, &key))
        return miss(host, self, &given, NULL);

    /* Another thread could take an operand from the record that holds it. */
    for (int i = 0; i < key.operand_count; i++)
        host->python.retain(key.operands[i].object);
    struct object *result = NULL;
    const bool is_served = serve(host, &key, &result);
    for (int i = 0; i < key.operand_count; i++)
        host->python.release(key.operands[i].object);
    return is_served ? result : miss(host, self, &given, &key);
}

/* The little of CPython, NumPy and PyTorch that repeated calls need.
 *
 * Nothing here comes from their headers or is linked against them, so one build serves every
 * version of each. The package passes in the functions' addresses. */
#ifndef MLA_PYTHON_HOST_H
#define MLA_PYTHON_HOST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

/* The start of every object, in an interpreter that has a GIL. The package checks its size. */
struct object {
    intptr_t references;
    struct object *type;
};

/* The starts of a dtype and of an ndarray. NumPy's ABI fixes both, since every compiled extension
 * reads these members inline. */
struct dtype {
    struct object object;
    struct object *scalar_type;
    char kind, code, byte_order, unused;
    int number;
};

struct array {
    struct object object;
    char *data;
    int rank;
    const intptr_t *shape, *strides;
    struct object *base;
    struct dtype *dtype;
    int flags;
};

enum { ARRAY_WRITABLE = 0x400 };

/* DLPack's DLTensor. The strides are in elements. */
struct dl_tensor {
    char *data;
    int32_t device_type, device_index, rank;
    uint8_t code, bits;
    uint16_t lanes;
    const intptr_t *shape, *strides;
    uint64_t offset;
};

enum { DL_CPU = 1 };

struct sequence {
    intptr_t (*size)(struct object *sequence);
    struct object *(*item)(struct object *sequence, intptr_t index); /* which it lends */
};

/* CPython's functions, in the order of their names in mla_python_needs. All but PyContextVar_Get
 * are in the stable ABI of 3.10. */
struct python {
    void (*retain)(struct object *object);
    void (*release)(struct object *object);
    struct sequence tuple, list;
    struct object *(*new_tuple)(intptr_t size);
    int (*set_tuple_item)(struct object *tuple, intptr_t index, struct object *item);
    struct object *(*new_dict)(void);
    struct object *(*copy_dict)(struct object *dict);
    struct object *(*dict_item)(struct object *dict, struct object *key);
    int (*dict_next)(struct object *dict, intptr_t *position, struct object **key,
                     struct object **value);
    struct object *(*attribute)(struct object *object, struct object *name);
    struct object *(*attributes)(struct object *object, void *unused);
    int (*set_attributes)(struct object *object, struct object *dict, void *unused);
    struct object *(*new_bytes)(const char *data, intptr_t size);
    char *(*bytes_data)(struct object *bytes);
    const char *(*as_utf8)(struct object *text, intptr_t *size);
    long long (*as_integer)(struct object *number, int *overflow);
    double (*as_real)(struct object *number);
    struct object *(*new_integer)(long value);
    int (*set_item)(struct object *container, struct object *key, struct object *value);
    struct object *(*call)(struct object *function, ...);
    int (*context_value)(struct object *variable, struct object *otherwise, struct object **value);
    void (*clear_error)(void);
    void *(*unlock)(void);
    void (*lock)(void *thread);
};

/* NumPy's, in the order of their places in mla_python_numpy_needs. */
struct numpy {
    struct object *array_type;
    struct object *(*new_scalar)(void *data, struct dtype *dtype, struct object *base);
    struct object *(*new_copy)(struct object *array, int order);
    struct object *(*new_array)(struct object *type, struct dtype *dtype, int rank,
                                const intptr_t *shape, const intptr_t *strides, void *data,
                                int flags, struct object *parent);
    int (*set_base)(struct object *array, struct object *base);
};

/* _repeat/tensors.py fills this in before any key can hold a tensor. */
struct torch {
    int (*describe)(struct object *tensor, struct dl_tensor *described);

    /* The word of a tensor that points at its implementation, and the word of that which holds the
     * dispatch keys. Those tell of lazy negation and conjugation, as DLPack does not. */
    intptr_t implementation_word, dispatch_word;
    struct object *is_grad_enabled, *has_function_mode, *increment_version;
    struct object *forward_mode;          /* the globals of torch.autograd.forward_ad */
    struct object *level, *requires_grad; /* the names of one of those, and of an attribute */
};

/* _repeat/host.py fills this in, and owns the objects. */
struct host {
    struct python python;
    struct numpy numpy;
    struct object *none, *no, *ellipsis;
    struct dtype *byte;
    struct object *new_object; /* object.__new__ */
    struct object *likeness;   /* the name of that attribute */
    struct object *programs;   /* maps keys to entries */
    struct object *check;      /* raises the exception for a status */

    /* While either context variable is set, calls are being recorded, or run on a device. */
    struct object *recording, *place;
};

/* There is one of each for the process, since NumPy and PyTorch too can be loaded only once. */
extern EXPORTED struct host mla_python_host;
extern EXPORTED struct torch mla_python_torch;

#endif

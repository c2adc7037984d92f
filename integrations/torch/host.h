/* The little of PyTorch that its operators need here.
 *
 * Nothing comes from its headers or is linked against it. Tensors are read and made through its
 * stable C interface. The operators' own arguments are C++ values, and the structs below restate
 * how the x86-64 ABI passes those. The package tries every operator before a program relies on it.
 */
#ifndef MLA_TORCH_HOST_H
#define MLA_TORCH_HOST_H

#include <stdbool.h>
#include <stdint.h>

/* at::Tensor, which is one counted pointer. A handle of the C interface is the address of one.
 *
 * A C++ function that returns tensors builds them at an address that the caller passes before the
 * other arguments, and returns that address. */
struct tensor {
    void *implementation;
};

/* std::optional<at::Tensor>, which is passed by address even where it is declared by value. */
struct optional_tensor {
    struct tensor value;
    bool is_set;
};

struct optional_double {
    double value;
    bool is_set;
};

/* c10::ArrayRef<int64_t>. */
struct integers {
    const int64_t *at;
    int64_t count;
};

struct optional_integers {
    struct integers value;
    bool is_set;
};

/* c10::Scalar. Its other tags are for complex and symbolic numbers and the like. */
enum { SCALAR_REAL, SCALAR_INTEGER };
struct scalar {
    int32_t tag;
    _Alignas(16) union {
        double real;
        int64_t integer;
    } value;
};

/* The functions of libtorch_cpu.so. Those that take a handle and return an int32_t give 0 on
 * success. */
struct host {
    int32_t (*device_type)(const struct tensor *tensor, int32_t *device_type);
    int32_t (*layout)(const struct tensor *tensor, int32_t *layout);
    int32_t (*dtype)(const struct tensor *tensor, int32_t *dtype);
    int32_t (*rank)(const struct tensor *tensor, int64_t *rank);
    int32_t (*sizes)(const struct tensor *tensor, int64_t **sizes);
    int32_t (*strides)(const struct tensor *tensor, int64_t **strides);
    /* A tensor that shares its memory until it is written is copied by the second of these. */
    int32_t (*data_to_read)(const struct tensor *tensor, void **data);
    int32_t (*data_to_write)(const struct tensor *tensor, void **data);
    int32_t (*new_undefined)(struct tensor **tensor);
    int32_t (*new_strided)(int64_t rank, const int64_t *sizes, const int64_t *strides,
                           int32_t dtype, int32_t device_type, int32_t device_index,
                           struct tensor **tensor);
    int32_t (*release)(struct tensor *tensor);

    int32_t (*cpu)(void), (*strided)(void);
    int32_t (*f32)(void), (*f64)(void), (*bf16)(void), (*f16)(void), (*cf32)(void), (*cf64)(void);

    /* These are C++ functions. */
    int (*threads)(void);
    void *(*settings)(void);
    int (*f32_precision)(void *settings, int backend, int family);
    void (*fill_by_symmetry)(const struct tensor *spectrum, struct integers axes);
};

extern struct host host;

/* Fills `host` from the library. Returns NULL, or the name of a function that it lacks. */
const char *find_host(void *library);

#endif

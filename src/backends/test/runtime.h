/* What the test back end's files share. See backend.c for what it is. */
#ifndef MLA_BACKENDS_TEST_RUNTIME_H
#define MLA_BACKENDS_TEST_RUNTIME_H

#include "base/error.h"
#include "base/type.h"
#include "device/operand.h"
#include "device/operators.h"

enum { DEVICES = 2, DEVICE_BYTES = 1024 * MIB };

/* ---- memory.c. Its callers hold the lock in streams.c. ---- */

/* Returns the address of new memory that is full of NaN, or NULL if the device has no room. */
void *mla_new_block(int32_t device, int64_t bytes);
void mla_free_block(void *address);

/* Returns the device whose live memory holds the address, or -1. */
int32_t mla_owner_of(const void *address);

/* Returns where the bytes at a device's address really are, or NULL if it is not live. */
void *mla_storage_of(const void *address);

/* ---- streams.c ---- */

/* Fills in the functions for memory, streams, fences and graphs. */
void mla_add_runtime(struct backend *table);

/* A job runs some time after the call that enqueued it has returned, and in a graph many times. Its
 * failure is a fault, which the next synchronisation reports. */
typedef mulacc_status job_function(const void *arguments);

/* Keeps a copy of the arguments. In a query it does nothing. */
mulacc_status mla_enqueue(const struct device_call *call, job_function *run, const void *arguments,
                          size_t bytes);

/* For a running job: mla_storage_of, but memory that has been freed is a fault too. */
void *mla_on_host(const void *address);

/* Finds scratch for a call's jobs: the workspace, or else new memory. The second function follows
 * the last of those jobs, and takes NULL too. */
mulacc_status mla_borrow(const struct device_call *call, int64_t bytes, int alignment,
                         char **scratch);
void mla_give_back(const struct device_call *call, char *scratch);

/* ---- operands.c: from a back end's operands to the CPU's, for a running job ---- */

/* The tensors point at each other, so it is never copied. */
struct host_operand {
    mulacc_tensor codes, scale, zero;
    mulacc_quantization quantization;
};

/* Returns a tensor of rank 0, whose data is NULL if the address is. */
mulacc_tensor mla_host_scalar(const void *address, mulacc_type type);

/* Adds a last axis, given a stride as back ends get them. */
void mla_add_axis(mulacc_tensor *t, int64_t size, int64_t stride);

/* Adds a slot's loops as axes. Those of one position are left out, so that the axes fit. */
struct device_loops;
void mla_add_loops(mulacc_tensor *t, const struct device_loops *loops, int slot);

static inline mulacc_options options_of(bool reproducible) {
    return (mulacc_options){.struct_size = sizeof(mulacc_options),
                            .flags = reproducible ? MULACC_REPRODUCIBLE : 0};
}

static inline const mulacc_tensor *if_present(const mulacc_tensor *t) { return t->data ? t : NULL; }

/* Returns the tensor [batch[3], ..., batch[0], rows, columns]. NULL `batch` gives a matrix. */
mulacc_tensor mla_host_matrix(const struct device_matrix *m, const int64_t *batch, int64_t rows,
                              int64_t columns);

/* Attaches the scales and zero points, which so far have the codes' sizes, and returns the codes,
 * or NULL if those are absent. With a `group_shift` that is not 0, `group_axis` has groups. */
const mulacc_tensor *mla_attach_quantization(struct host_operand *h, int group_axis,
                                             int group_shift, const float *table);

/* Returns the element of an s32, s64, s8 or u8 tensor that lies at a host's address. */
int64_t mla_read_integer(const void *element, mulacc_type type);

/* ---- gemm.c, for a running job ---- */

struct device_product;
struct device_rows;

/* `packed` takes the place of the product's `b`, unless it is NULL. */
mulacc_status mla_multiply_on_host(const struct device_product *p, const mulacc_tensor *packed);

/* `values` is the whole matrix, dense and in the output's type. */
mulacc_status mla_pick_rows(const struct device_rows *r, const char *values);

/* ---- The operators, which are the `run` of a backend_row ---- */

typedef mulacc_status operator_function(const struct device_call *call, const void *problem,
                                        mulacc_choice *choice);
operator_function mla_test_gemm, mla_test_unpack, mla_test_convert, mla_test_choose_scales,
    mla_test_conv, mla_test_filter_gradient, mla_test_fft, mla_test_signal, mla_test_elementwise,
    mla_test_reduce, mla_test_top_k, mla_test_gather_or_scatter, mla_test_softmax, mla_test_norm,
    mla_test_pool, mla_test_attention;
operator_function mla_test_block_copy, mla_test_block_gemm, mla_test_block_unpack;
operator_function mla_test_grouped_gemm, mla_test_add_norm, mla_test_rope;
operator_function mla_test_pool_gradient, mla_test_batch_norm, mla_test_cross_entropy,
    mla_test_random;

#endif

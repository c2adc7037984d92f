/* How a family hands a call to the back end of a context that is not on the CPU. */
#ifndef MLA_DEVICE_DEVICE_H
#define MLA_DEVICE_DEVICE_H

#include "device/operand.h"
#include "device/operators.h"
#include "runtime/context.h"

static inline struct device_call device_call_of(const mulacc_context *context, void *stream) {
    return (struct device_call){.backend_name = context->backend_name,
                                .device = context->device,
                                .missing_features = context->disabled_features,
                                .runs = true,
                                .stream = stream};
}

/* The set of a matrix's type, which is empty if the matrix is absent. */
static inline type_set types_of(const struct device_matrix *m) {
    return m->data ? TYPE_BIT(m->type) : 0;
}

/* Refuses, by name, an operator or a type that the back end lacks. */
mulacc_status mla_check_served(const mulacc_context *context, enum backend_operator which,
                               type_set types);

/* Makes that check, and enqueues the problem. With NULL `options` it only fills in `choice`, which
 * otherwise may be NULL. */
mulacc_status mla_device_run(const mulacc_context *context, enum backend_operator which,
                             type_set types, const void *problem, const mulacc_options *options,
                             mulacc_choice *choice);

/* Checks that an object that was made with the context `maker` is on this one's device. */
mulacc_status mla_check_same_device(const mulacc_context *context, const char *what,
                                    const mulacc_context *maker);

/* Checks that elements of this type are on the context's device, and aligned. */
mulacc_status mla_check_on_device(const mulacc_context *context, const char *name, const void *data,
                                  mulacc_type type);

/* Places the tensors one after another in `memory`, as the back end aligns weights, and returns
 * their bytes. `memory` may be NULL, to learn those. A tensor of the type 0 is absent. */
int64_t mla_place_weights(const mulacc_context *context, mulacc_tensor *tensor, int count,
                          char *memory);

#endif

/* What every network operator does: begin, check its operands, run tasks, and end. */
#ifndef MLA_NN_CALL_H
#define MLA_NN_CALL_H

#include "base/error.h"
#include "base/indices.h"
#include "device/operators.h"
#include "nn/device.h"
#include "nn/kernel.h"
#include "runtime/context.h"
#include "runtime/parallel.h"

/* Costs are counted in elements of a simple pass, of which a core takes about so many. */
enum { ELEMENTS_A_NS = 8 };

struct nn_call {
    const char *name; /* of the operator, for messages and the trace */
    const mulacc_context *context;
    mulacc_options options;
    const struct nn_kernel *kernel;
    bool reproducible;
    bool in_task;  /* This is part of a task of another call, and so gets one thread. */
    int threads;   /* the largest team that it has asked for, which the trace reports */
    int64_t start; /* the time, if the call is traced */
};

/* Checks the context and the options, and chooses the kernel. It refuses any device but the CPU. */
mulacc_status mla_nn_begin(const char *name, const mulacc_context *context,
                           const mulacc_options *options, struct nn_call *call);

/* The same, for an operator that a back end may have too. */
mulacc_status mla_nn_begin_on_any_device(const char *name, const mulacc_context *context,
                                         const mulacc_options *options, struct nn_call *call);

/* Traces the call, and returns MULACC_OK. */
mulacc_status mla_nn_end(const struct nn_call *call, const mulacc_tensor *x);

/* The threads that work of this cost should get. */
int mla_nn_threads_for(const struct nn_call *call, double elements);

/* Calls `run`, on that many threads, with ranges that cover `count` > 0 units of work. A unit costs
 * as much as about `elements` elements. Each thread gets `thread_bytes` of scratch, and the call
 * can fail only if that is not 0. */
typedef void range_task(const void *job, struct range units, void *memory);
mulacc_status mla_nn_parallel_for(struct nn_call *call, int64_t count, int64_t elements,
                                  int64_t thread_bytes, range_task *run, const void *job);

/* Checks a tensor that must be f32, bf16 or f16, and describes it in `operand`. */
mulacc_status mla_nn_check_float(const char *name, const mulacc_tensor *t, struct operand *operand);

/* The same, but a NULL tensor passes and stays NULL. */
mulacc_status mla_nn_check_optional(const char *name, const mulacc_tensor *t,
                                    struct operand *operand);

/* For an operator that takes f64 too, if every operand is. `is_f64` says whether the operand that
 * is named `leader` is. */
mulacc_status mla_nn_check_like(const char *name, const mulacc_tensor *t, const char *leader,
                                bool is_f64, struct operand *operand);

/* Checks that the operand, if it is present, has the sizes of `shape`. */
mulacc_status mla_nn_check_shape(const struct operand *operand, const mulacc_tensor *shape);

/* Checks an activation and its bounds, and sets the bounds in `p`. */
mulacc_status mla_nn_read_activation(mulacc_activation activation, const double *clamp,
                                     struct elementwise_problem *p);

/* Checks `axis`, and makes it count from the start. */
mulacc_status mla_nn_check_axis(const struct operand *x, int32_t *axis);

/* Checks that the first `outputs` of the operands overlap nothing. The first may be exactly each of
 * the `in_place` operands that follow the outputs. */
mulacc_status mla_nn_check_overlap(const struct operand *operand, int count, int outputs,
                                   int in_place);

static inline bool is_empty(const struct operand *operand) {
    return operand->begin == operand->end;
}

/* The stride in bytes, which is 0 along an axis of size 1. */
static inline ptrdiff_t stride_of(const mulacc_tensor *t, int axis) {
    return broadcast_stride(t, t->rank - 1 - axis);
}

static inline mulacc_tensor scalar_of(const float *value) {
    return (mulacc_tensor){.data = (void *)value, .type = MULACC_F32};
}

/* ---- On a device ---- */

struct attention_problem;
struct pool_problem;
struct quantised;

/* Checks that the operands are in the memory of the context's device. On the CPU, all pass. */
mulacc_status mla_nn_check_places(const struct nn_call *call, const struct operand *operand,
                                  int count);

/* Finds the loops as mla_find_axes does, and refuses 2^31 positions or more. */
mulacc_status mla_nn_device_loops(const slots tensor, enum slot leader, unsigned set,
                                  enum axis_order order, struct device_loops *loops);

/* Fills in the first `count` of a back end's slots, and returns their types but for indices. */
type_set mla_nn_device_operands(const slots tensor, int count, char **data, mulacc_type *type);

/* `function` is the public constant of a row of base/elementwise.h. An absent input is 0. */
mulacc_status mla_nn_device_elementwise(const struct nn_call *call, const slots tensor,
                                        int32_t function, float low, float high);

/* The caller sets only the function and the constants of `g`. The first goes element by element
 * over the leader. The second goes over the slices, or groups, that cover the axes `within` of X.
 */
mulacc_status mla_nn_device_map(const struct nn_call *call, const slots tensor, enum slot leader,
                                struct device_groups *g);
mulacc_status mla_nn_device_groups(const struct nn_call *call, const slots tensor, unsigned within,
                                   struct device_groups *g);

/* The first takes the operands of mla_nn_add_and_normalize. The second takes those of mla_nn_rope,
 * with positions that broadcast to X, and writes the first `width` elements of each row. */
mulacc_status mla_nn_device_add_norm(const struct nn_call *call, const slots addition,
                                     const slots tensor, unsigned within, int32_t function,
                                     double eps);
mulacc_status mla_nn_device_rope(const struct nn_call *call, const slots tensor, int64_t width,
                                 bool adjacent);

/* For a gradient, `x` and `out` are NULL. */
mulacc_status mla_nn_device_pool(const struct nn_call *call, const struct pool_problem *p,
                                 const struct quantised *x, const struct quantised *out);
/* With `choice` it only says what it would do. */
mulacc_status mla_nn_device_attention(const struct nn_call *call, const struct attention_problem *p,
                                      mulacc_choice *choice);

#endif

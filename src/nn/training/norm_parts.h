/* Shares a norm's gradient among threads. Those of the weight and the bias are sums over the
 * slices, so the shape alone cuts the slices into parts, each of which is a task with sums of its
 * own. */
#ifndef MLA_NN_TRAINING_NORM_PARTS_H
#define MLA_NN_TRAINING_NORM_PARTS_H

#include "nn/training/call.h"
#include "nn/training/slice_gradient.h"

struct norm_parts {
    /* The caller sets its slices, kind, eps and period. It is first, so that its address is that of
     * the whole. */
    struct slice_gradient_problem p;
    struct nn_call *call;
    bool has_sums;

    int64_t count;
    struct scratch scratch; /* With sums, it starts with PARTIAL_BYTES for merging them. */
};

/* Sets the rest. The caller may then add to the end of the shared scratch. */
mulacc_status mla_plan_norm_parts(struct norm_parts *parts);

/* The scratch has been acquired. */
void mla_run_norm_parts(struct norm_parts *parts);

/* Adds up the parts' sums for DWEIGHT or DBIAS into `out`. `sums` has their shape and strides in
 * one part, and the function adds its data and a first axis for the parts. */
void mla_merge_norm_parts(struct norm_parts *parts, int slot, mulacc_tensor sums,
                          const mulacc_tensor *out);

#endif

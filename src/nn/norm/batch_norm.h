/* Batch norm, its gradient and its folding, once their operands have been checked. */
#ifndef MLA_NN_NORM_BATCH_NORM_H
#define MLA_NN_NORM_BATCH_NORM_H

#include "nn/call.h"
#include "nn/norm/device.h"

struct batch_norm_problem {
    struct nn_call call;
    mulacc_batch_norm_params params;
    int64_t channels;
    int64_t count; /* of the elements in one channel */
};

/* Each needs at least one channel, and the first at least one element. They fail only if there is
 * no memory for their scratch, and have then written nothing. */
mulacc_status mla_batch_norm(struct batch_norm_problem *p, const mulacc_tensor *x,
                             const mulacc_tensor *out);
mulacc_status mla_batch_norm_gradient(struct batch_norm_problem *p, const mulacc_tensor *x,
                                      const mulacc_tensor *dy, const mulacc_tensor *dx,
                                      const mulacc_tensor *dweight, const mulacc_tensor *dbias);
mulacc_status mla_fold_batch_norm(struct batch_norm_problem *p, const mulacc_tensor *w,
                                  const mulacc_tensor *bias, const mulacc_tensor *w_out,
                                  const mulacc_tensor *bias_out);

/* Hands any of the three to a back end. It adds the parameters to the other vectors. */
mulacc_status mla_device_batch_norm(const struct batch_norm_problem *p, enum batch_norm_task task,
                                    const slots tensor,
                                    const mulacc_tensor *vector[CHANNEL_VECTORS]);

#endif

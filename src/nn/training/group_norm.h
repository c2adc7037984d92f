/* A validated group norm, or its gradient. */
#ifndef MLA_NN_TRAINING_GROUP_NORM_H
#define MLA_NN_TRAINING_GROUP_NORM_H

#include "nn/training/norm_parts.h"

enum group_image { RESULT, INPUT, DY, IMAGES };
enum group_sums { WEIGHT_SUMS, BIAS_SUMS, SUMS };

struct group_norm {
    struct nn_call call;
    mulacc_group_norm_params params;
    const mulacc_tensor *image[IMAGES]; /* Only the gradient has DY. */
    const mulacc_tensor *sums[SUMS];    /* the gradients of the weight and the bias, or NULL */

    /* The plan. */
    int64_t plane,
        group_channels; /* the elements of an item's channel, and the channels of a group */
    int64_t item_cuts, group_cuts; /* into how many chunks the items and the groups are cut */
    double share;                  /* of one element in its group */
    bool by_rows;                  /* whether group_rows.c takes it, in these parts */
    struct norm_parts rows;
    int threads;
    struct scratch scratch;
};

/* x is not empty. */
mulacc_status mla_group_norm_plan(struct group_norm *p);

/* The scratch has been acquired. */
void mla_group_norm_run(struct group_norm *p);

/* Those two call these, once the sizes of a plane and of a group are set. */
bool mla_group_rows_suit(const struct group_norm *p);
mulacc_status mla_group_rows_plan(struct group_norm *p);
void mla_group_rows_run(struct group_norm *p);

#endif

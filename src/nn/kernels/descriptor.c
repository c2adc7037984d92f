/* The descriptor of the network kernels for one ISA. */
#include "nn/kernels/common.h"

const struct nn_kernel PER_VARIANT(nn) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .reproducible = FUSED,
    .read = PER_VARIANT(nn_read),
    .write = PER_VARIANT(nn_write),
    .elementwise = PER_VARIANT(nn_elementwise),
    .reduce = PER_VARIANT(nn_reduce),
    .merge_chunks = PER_VARIANT(nn_merge_chunks),
    .normalize = PER_VARIANT(nn_normalize),
    .top_k = PER_VARIANT(nn_top_k),
    .rope = PER_VARIANT(nn_rope),
    .pool = PER_VARIANT(nn_pool),
    .read_scaled = PER_VARIANT(nn_read_scaled),
    .read_mask = PER_VARIANT(nn_read_mask),
    .read_tile = PER_VARIANT(nn_read_tile),
    .score_tile = PER_VARIANT(nn_score_tile),
    .weigh_tile = PER_VARIANT(nn_weigh_tile),
    .scale_scores = PER_VARIANT(nn_scale_scores),
    .round_weights = PER_VARIANT(nn_round_weights),
    .softmax_many = PER_VARIANT(nn_softmax_many),
    .softmax_few = PER_VARIANT(nn_softmax_few),
    .merge_partials = PER_VARIANT(nn_merge_partials),
    .divide_partial = PER_VARIANT(nn_divide_partial),
    .divide_many = PER_VARIANT(nn_divide_many),
};

/* A validated operator that finds statistics of each slice, and then applies them to it. */
#ifndef MLA_NN_NORM_PROBLEM_H
#define MLA_NN_NORM_PROBLEM_H

#include "base/tensor.h"
#include "nn/slices.h"

enum normalization {
    SOFTMAX,
    LOG_SOFTMAX,
    /* It reads labels from INDEX, and writes losses to EXTRA. CENTER may hold their gradients, and
     * OUTPUT may be absent. If it smooths, Y has the class weights. */
    CROSS_ENTROPY,
    LAYER_NORM, /* these two read WEIGHT and OFFSET, if they are present */
    RMS_NORM
};

/* What a cross-entropy aims at. With p the softmax and w the class weights, a loss is
 *
 *     -own_share w[label] log p[label] - even_share sum(w log p) */
struct target {
    struct line weights; /* They may have no data. */
    float own_share, even_share, all_weights, dx_scale;
    bool smooths, ignores;
    int64_t ignore_index;
};

struct normalize_problem {
    struct slices slices;
    enum normalization kind;
    double constant;             /* a norm's eps */
    const struct target *target; /* a cross-entropy's */
    /* The kernel calls this for a slice that f32 cannot take, of which it writes nothing. */
    void (*redo)(const struct normalize_problem *p, int64_t slice);
};

struct nn_call;

/* Reads and checks a norm's parameters. `affine` receives the weight and the bias. */
mulacc_status mla_nn_check_norm_params(const mulacc_norm_params *given, const struct operand *x,
                                       mulacc_norm_params *params, struct operand affine[2]);

/* Runs it on checked operands, over the set `reduced` of the axes of X, which is not empty. */
mulacc_status mla_nn_normalize(struct nn_call *call, const slots tensor, unsigned reduced,
                               enum normalization kind, double constant);

/* The same for a cross-entropy on the CPU. */
mulacc_status mla_nn_cross_entropy(struct nn_call *call, const slots tensor, unsigned reduced,
                                   const struct target *target);

/* As mla_nn_normalize, after adding X and Y of `addition` into its OUTPUT, which is X of `tensor`.
 */
mulacc_status mla_nn_add_and_normalize(struct nn_call *call, const slots addition,
                                       const slots tensor, unsigned reduced,
                                       enum normalization kind, double constant);

/* Hands a cross-entropy along `axis` to a back end. The losses are in Y. */
mulacc_status mla_nn_device_cross_entropy(const struct nn_call *call, const slots tensor, int axis,
                                          double scale);

#endif

/* The contract of the kernels that only training needs. One descriptor holds all of them for an
 * ISA.
 */
#ifndef MLA_NN_TRAINING_KERNEL_H
#define MLA_NN_TRAINING_KERNEL_H

#include "nn/kernel.h"

struct slice_gradient_problem;
struct slices;

/* Sums over a slice, with d = X - center, and g = Y, times WEIGHT if that is present. */
enum moment { SUM_OF_D, SUM_OF_DD, SUM_OF_G, SUM_OF_GD, MOMENTS_FOUND };

/* A map computes element by element on n > 0 dense f32 of each operand. It reads all the inputs of
 * an element before it writes an output. An operand that is absent is NULL. */
enum { MAP_OPERANDS = 5 };
typedef void map_function(const void *constants, char *const at[MAP_OPERANDS], int64_t n);

/* The operands and the constants of a gated activation. GATED is its result, or the gate's
 * gradient.
 */
enum { GATED, GATE, UP, GATED_DY, DUP };
struct gating {
    mulacc_activation activation;
    float low, high; /* the bounds of a clamp or of ReLU */
};

/* Those of a step of AdamW, with the bias corrections and the scales folded in. */
enum { WEIGHTS, GRADIENTS, FIRST_MOMENTS, SECOND_MOMENTS, COPIES };
struct adamw_step {
    float gradient_scale;
    float beta[2], complement[2]; /* each beta, and 1 less it */
    float deviation_scale, eps;   /* the denominator is sqrt(v) deviation_scale + eps */
    float kept, step;             /* w = kept w - step m / denominator */
};

struct training_kernel {
    map_function *gate, *gate_gradient, *adamw;

    /* Takes any range of slices. A norm adds to `sums`, unless that is NULL. */
    void (*slice_gradient)(const struct slice_gradient_problem *p, struct range slices,
                           float *sums);

    /* Finds each `enum moment` of any range of slices. The arrays have an element for every slice.
     */
    void (*slice_moments)(const struct slices *s, struct range slices, const float *centers,
                          float *const sums[MOMENTS_FOUND]);

    /* Adds the n > 0 elements of a line from `at` on to as many dense f32, which need no alignment.
     */
    void (*add_line)(const struct line *line, const char *at, int64_t n, void *sums);
};

/* The one for the ISA of a network kernel. */
const struct training_kernel *mla_training_kernel(const struct nn_kernel *kernel);

#endif

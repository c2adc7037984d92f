/* A validated gradient of softmax, or of the layer or the RMS norm. OUTPUT is dx. */
#ifndef MLA_NN_TRAINING_SLICE_GRADIENT_H
#define MLA_NN_TRAINING_SLICE_GRADIENT_H

#include "nn/slices.h"

enum slice_gradient {
    OF_SOFTMAX, /* For these two, X is the result and Y is dy. */
    OF_LOG_SOFTMAX,
    /* X is x, and Y is dy. The others may be absent: WEIGHT, the addend in OFFSET, and the two
     * below, which no kernel touches. */
    OF_LAYER_NORM,
    OF_RMS_NORM
};

enum { DWEIGHT = CENTER, DBIAS = EXTRA };

struct slice_gradient_problem {
    struct slices slices;
    enum slice_gradient kind;
    double eps;
    /* A norm's weights repeat after this many slices. Unless it is 1, it is the size of the first
     * kept loop, and vectors go along the slices. */
    int64_t period;
    /* Its `sums` are two arrays this many elements apart, for the weight and for the bias. They
     * have an element for each position of the reduced loops in each slice of a period, and a
     * vector to spare. */
    int64_t sums_pitch;
    /* The kernel calls this for a slice that f32 cannot take, of which it writes nothing. */
    void (*redo)(const struct slice_gradient_problem *p, int64_t slice, float *sums);
};

static inline int64_t first_sum_of(const struct slice_gradient_problem *p, int64_t slice) {
    return p->period > 1 ? slice % p->period * p->slices.reduced.count : 0;
}

#endif

/* One convolution as a value that a test can build, vary, run and check. */
#ifndef TESTS_CONVOLUTION_H
#define TESTS_CONVOLUTION_H

#include "quantized.h"

/* `p` has x as `a`, and w as `b`. For a filter gradient `b` is dy, and `out` is dw. */
typedef struct {
    product p; /* first, so that the functions below can stand in for a product's */
    mulacc_conv_params params;
    bool is_gradient;
    const mulacc_conv_plan *plan; /* if set, run in place of w and the parameters */
} convolution;

/* Besides the layouts of any operand. */
enum { CHANNELS_LAST = 1 << 16 };

mulacc_tensor image_operand(mulacc_type type, shape extent, layout order, contents values);

/* With a new UNSET output of the least size, in the given layout. */
convolution convolution_of(mulacc_tensor x, mulacc_tensor w, mulacc_conv_params params,
                           mulacc_type out_type, layout order);

/* Each but the first and the last forces an algorithm, on shapes that fit it. */
typedef enum {
    ANY_SHAPE,
    ONLY_IMPLICIT,
    ONLY_POINTWISE,
    ONLY_DEPTHWISE,
    ONLY_GROUPED,
    ONLY_PLANAR,
    ONLY_WINOGRAD_2,
    ONLY_WINOGRAD_4,
    ONLY_FFT,
    FILTER_GRADIENT,
    FAMILIES
} conv_family;

typedef enum { ALL_F32, ALL_F64, MIXED_FLOATS, ALL_BF16, ALL_BYTES, CONV_TYPES } conv_types;

/* Random sizes, parameters, layouts and epilogue. Narrow groups have up to `lanes` channels.
 * Integers take implicit GEMM in place of an algorithm that is only for floats. */
convolution random_convolution(conv_family family, conv_types types, int lanes);

/* Whether the operands that random_convolution makes lie against pages that fault. */
extern bool guard_convolutions;

/* Each takes the `p` of a convolution. */
mulacc_status convolution_run(const product *p);
mulacc_status convolution_query(const product *p, mulacc_choice *choice);

/* Runs `c`, and says what is wrong with an output or the memory around it, or is NULL. */
const char *convolution_fault(const convolution *c);

/* For the message of an assertion. It lasts until the next call. */
const char *convolution_text(const convolution *c);

#endif

/* What products and convolutions share: types that go together, and an output with its epilogue. */
#ifndef FUZZ_SUMS_H
#define FUZZ_SUMS_H

#include "operand.h"

static inline mulacc_type any_float(void) {
    return ONE_OF(mulacc_type, MULACC_F32, MULACC_F32, MULACC_TF32, MULACC_BF16, MULACC_F16);
}

static inline mulacc_type any_byte(void) { return ONE_OF(mulacc_type, MULACC_S8, MULACC_U8); }

static inline mulacc_type any_code(void) {
    return one_in(2) ? any_byte() : ONE_OF(mulacc_type, MULACC_S4, MULACC_U4);
}

static inline mulacc_type any_fp8(void) { return ONE_OF(mulacc_type, MULACC_E4M3, MULACC_E5M2); }

struct types {
    mulacc_type a, b, out;
};

/* Each admits more than the one before. */
enum operator_kind { GRADIENT, CONVOLUTION, PRODUCT };

struct types any_types(enum operator_kind kind);

/* An input, quantised as `quantize` does unless the output is exact. */
mulacc_tensor *factor(mulacc_type type, mulacc_type out, struct shape shape, unsigned varying,
                      int group_axis);

struct ending {
    const mulacc_tensor *out;
    const mulacc_epilogue *epilogue;
};

/* A term of rank 1 goes along `vector_axis`. */
struct ending any_ending(mulacc_type type, struct shape shape, int vector_axis);

/* The same for a product, in which `c` and the bias broadcast to shapes of their own. */
struct ending any_product_ending(mulacc_type type, struct shape shape, struct shape sums,
                                 struct shape biases, bool gated);

#endif

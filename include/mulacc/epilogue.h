/* The epilogue: what happens to each finished sum of products on its way to the output. */
#ifndef MULACC_EPILOGUE_H
#define MULACC_EPILOGUE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Every activation turns NaN into NaN. */
typedef int32_t mulacc_activation;
enum {
    MULACC_IDENTITY = 0,
    MULACC_RELU = 1,
    MULACC_CLAMP = 2,     /* to [clamp_min, clamp_max] */
    MULACC_GELU = 3,      /* x (1 + erf(x / sqrt 2)) / 2 */
    MULACC_GELU_TANH = 4, /* x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 */
    MULACC_SILU = 5,      /* x sigmoid(x) */
    MULACC_SIGMOID = 6,
    MULACC_TANH = 7
};

/* out = activation(alpha * sum + beta * c + bias) + addend
 *
 * `c`, `bias` and `addend` broadcast against the output as NumPy's arrays do: a vector is one value
 * a column, and a [m, 1] matrix one value a row. Each may be exactly the output, but may not share
 * memory with it in any other way. A NULL epilogue means out = sum.
 *
 * The output's type decides the arithmetic:
 *
 *   f64                     f64, with every operand f64
 *   cf32, cf64              that type, with every operand of it, and no activation
 *   f32, tf32, bf16, f16    f32, and one rounding at the end. The terms may have any type of 8
 *                           to 32 bits, each with its own scale and zero point
 *   s8, u8                  the same, and then saturate(round_even(y / scale) + zero) with the
 *                           output's own scale and zero point; NaN becomes the zero point
 *   s32                     s32, wrapping as unsigned integers do. The terms are plain s32, alpha
 *                           and beta are whole numbers, and the activation is none, ReLU or clamp
 *
 * A gated epilogue makes SwiGLU or GeGLU one product. The sums then have twice the output's n
 * columns: first the gate's, and then the up projection's.
 *
 *   h = alpha * sum + beta * c + bias
 *   out = activation(h[..., :n]) * h[..., n:] + addend
 *
 * `c` and `bias` broadcast against h, and share no memory with the output, so a beta other than 0
 * needs a `c`. The output is neither complex nor s32. Only matrix products offer this.
 */
typedef struct mulacc_epilogue {
    uint32_t struct_size;
    mulacc_activation activation;
    double alpha;                /* with 0, the factors of the product are not read */
    double beta;                 /* with 0, `c` is not read */
    const mulacc_tensor *c;      /* NULL means the output's earlier contents, as in BLAS */
    const mulacc_tensor *bias;   /* NULL means none */
    const mulacc_tensor *addend; /* NULL means none */
    double clamp_min, clamp_max; /* for MULACC_CLAMP; min <= max, and either may be infinite */
    double alpha_imaginary, beta_imaginary; /* 0 unless the output is complex */
    int64_t gated;                          /* 0 or 1 */
} mulacc_epilogue;

#define MULACC_EPILOGUE_INIT                                                                       \
    { sizeof(mulacc_epilogue), 0, 1.0, 0.0, NULL, NULL, NULL, 0.0, 0.0, 0.0, 0.0, 0 }

#ifdef __cplusplus
}
#endif
#endif

/* Operands with scales and zero points, 4-bit ones, and products of mixed types. */
#ifndef TESTS_QUANTIZED_H
#define TESTS_QUANTIZED_H

#include "product.h"

#define ONE_OF(...) ((int[]){__VA_ARGS__})[random_between(0, COUNT(((int[]){__VA_ARGS__})) - 1)]

/* f32, tf32, bf16 or f16. */
mulacc_type random_narrow_float(void);

/* Scales or zero points from `low` to `high`, in a random layout. */
const mulacc_tensor *random_entries(mulacc_type type, shape extent, double low, double high);

/* A random epilogue whose terms have any types that go with the output's. */
void add_mixed_epilogue(product *p);

/* Random elements of any type. Of the layout, a 4-bit operand ignores what it cannot have. */
mulacc_tensor any_operand(mulacc_type type, shape extent, layout order);

/* Gives `tensor` random scales of about `size`, and zero points, or neither, or one of them. They
 * are the same all along the axis `fixed_from_end`, or else it has groups of `group_size`. */
mulacc_quantization *add_random_quantization(mulacc_tensor *tensor, double size, int fixed_from_end,
                                             int64_t group_size);

/* The values that a tensor stands for, broadcast as `gather` does. */
double *decode(const mulacc_tensor *tensor, shape extent);

/* Its codes, its scales and its zero points, one of each for every element. */
typedef enum { ITS_CODES, ITS_SCALES, ITS_ZEROS } tensor_part;
double *spread(const mulacc_tensor *tensor, tensor_part part, shape extent);

typedef enum {
    ANY_FLOATS,
    BOTH_BF16,
    INTEGER_B,
    BOTH_INTEGERS,
    QUANTIZED_A, /* INTEGER_B with MULACC_QUANTIZE_A */
    MIXTURES
} mixture;

/* A random product of that kind in these layouts, with a random output type and epilogue. With a
 * `batch` above 0, the operands may have one. */
product mixed_product(mixture kind, sizes size, int64_t batch, const layout order[3]);

#endif

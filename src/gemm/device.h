/* Validated products, as a plug-in takes them. It is C and C++. Strides are in bytes, or for a
 * 4-bit type in half bytes, and are 0 where an operand broadcasts. */
#ifndef MLA_GEMM_DEVICE_H
#define MLA_GEMM_DEVICE_H

#include "device/backend.h"
#include "mulacc/epilogue.h"

struct device_matrix {
    char *data;                    /* NULL for one that is absent */
    int64_t row, column, batch[4]; /* a product uses two */
    mulacc_type type;
};

struct device_operand {
    struct device_matrix codes, scale, zero;
};

/* Row l of b has the scales and zero points of row l >> group_shift. */
struct device_coding {
    int32_t group_shift;
    bool has_table;
    float table[16];
};

/* The output is not empty. With k = 0, `a` and `b` mean nothing. */
struct device_product {
    int64_t m, n, k, batch[2];
    struct device_operand a, b, out, c, bias, addend;
    struct device_coding coding;
    mulacc_type sums;             /* f32, f64 or s32 */
    mulacc_activation activation; /* ReLU has become a clamp */
    double alpha, beta, low, high;
    bool reproducible, rounds_to_tf32, splits_tf32;
};

/* Row i of `out` gets the values of row indices[i] of `from`, or without indices of row i. */
struct device_rows {
    struct device_operand from;
    struct device_coding coding;
    bool groups_in_rows;
    struct device_matrix indices, out;
    int64_t rows, columns, limit; /* of the indices */
};

#endif

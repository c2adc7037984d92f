/* Validated products, as a back end takes them. It is C and C++. */
#ifndef MLA_GEMM_DEVICE_H
#define MLA_GEMM_DEVICE_H

#include <assert.h>

#include "device/operand.h"
#include "mulacc/epilogue.h"

/* A shift that puts every row in group 0. */
enum { DEVICE_ONE_GROUP = 62 };

/* Row l of the weights has the scales and zero points of row l >> group_shift. With a table, the
 * value of a code is scale * table[code]. */
struct device_quantization {
    int32_t group_shift;
    bool has_table;
    float table[16];
};

/* out = activation(alpha a b + beta c + bias) + addend. With k = 0, `a` and `b` mean nothing. Past
 * the back end's `batch_axes`, each size of the batch is 1. If it is `gated`, as mulacc/epilogue.h
 * defines that, `out` and `addend` have n / 2 columns. */
struct device_product {
    int64_t m, n, k, batch[DEVICE_BATCH_AXES];
    struct device_operand a, b, out, c, bias, addend;
    struct device_quantization quantization; /* of b */
    mulacc_type accumulator;      /* f32, f64, s32, or the complex type of every operand */
    mulacc_activation activation; /* ReLU has become a clamp from `low` to `high` */
    double alpha, beta, low, high;
    double alpha_imaginary, beta_imaginary;
    bool conjugates[2]; /* A and B, if they are complex */
    bool gated, reproducible, rounds_to_tf32, splits_tf32;
    bool is_packed; /* `b` is then complete before any kernel that is still running was started. */
    int8_t a_group_shift; /* Column l of an FP8 `a` has the scales of column l >> this. */
};

/* The operands by number. Those from DEVICE_OUT on belong to the epilogue. */
enum { DEVICE_OUT = 2, DEVICE_OPERANDS = 6 };

static inline struct device_operand *device_operand_at(struct device_product *p, int i) {
    struct device_operand *const operand[] = {&p->a, &p->b, &p->out, &p->c, &p->bias, &p->addend};
    static_assert(sizeof operand / sizeof operand[0] == DEVICE_OPERANDS, "One is not listed.");
    return operand[i];
}

/* Row i of `out` gets the values of row indices[i] of `from`, or without indices of row i. An index
 * may count back from `limit`, and one that is out of range is a fault. */
struct device_rows {
    struct device_operand from;
    struct device_quantization quantization;
    bool groups_in_rows; /* `from` is transposed, so a group is adjacent columns */
    struct device_matrix indices, out;
    int64_t rows, columns, limit;
};

#endif

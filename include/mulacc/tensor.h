/* Operands: how the caller's memory is described to an operator. */
#ifndef MULACC_TENSOR_H
#define MULACC_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The type of an element. 0 is invalid. Each operator says which types it takes. */
typedef int32_t mulacc_type;
enum {
    MULACC_F32 = 1,
    MULACC_F64 = 2,
    MULACC_BF16 = 3,
    MULACC_F16 = 4,
    MULACC_S8 = 5,
    MULACC_U8 = 6,
    MULACC_S32 = 7,
    MULACC_TF32 = 8, /* an f32 that is rounded to 10 bits of fraction when it is written */

    /* Two elements to a byte, the first in the low half. Strides still count elements: one axis may
     * have the stride 1, and the others' strides are even. */
    MULACC_S4 = 9,
    MULACC_U4 = 10,

    /* Complex: the real part and then the imaginary one, as in C, C++ and NumPy. */
    MULACC_CF32 = 11,
    MULACC_CF64 = 12,

    MULACC_S64 = 13, /* only for indices */

    /* FP8, only for conversions and the factors of matrix products. E4M3 reaches 448 and has no
     * infinities, and E5M2 reaches 57344. They are also known as float8_e4m3fn and float8_e5m2. */
    MULACC_E4M3 = 14,
    MULACC_E5M2 = 15,

    MULACC_PACKED = 64 /* only in the tensor that mulacc_packed_tensor returns */
};

enum { MULACC_MAX_RANK = 8 };

typedef struct mulacc_quantization mulacc_quantization;

/* A view of memory on the context's device. Element (i, j, ...) is the one that lies
 * i * stride[0] + j * stride[1] + ... elements after `data`. Strides may be negative, and in an
 * input zero. No alignment is needed, and nothing outside the elements is read or written.
 *
 * Entries of `size` and `stride` past `rank` are ignored. `data` may be NULL if a size is 0. A
 * tensor holds fewer than 2^59 elements and spans fewer than 2^59 elements of memory; a
 * complex element counts as two. */
typedef struct mulacc_tensor {
    void *data; /* never written when the tensor is an input */
    mulacc_type type;
    int32_t rank;
    const mulacc_quantization *quantization; /* NULL: the elements are the values */
    int64_t size[MULACC_MAX_RANK];
    int64_t stride[MULACC_MAX_RANK];
} mulacc_tensor;

/* For integer and FP8 tensors. The value of an element q is scale * (q - zero), or scale *
 * table[q]. FP8 takes only scales.
 *
 * `scale` and `zero` broadcast against the tensor as NumPy's arrays do, so their shapes say whether
 * they are per tensor, per row or per column. With groups, each of their entries along `group_axis`
 * serves `group_size` elements in a row, and the last one serves what is left. */
struct mulacc_quantization {
    uint32_t struct_size;
    int32_t group_axis;         /* an axis of the tensor; -1 is the last. Ignored without groups */
    const mulacc_tensor *scale; /* f32, positive and finite; NULL means 1 */
    const mulacc_tensor *zero;  /* s8, u8 or s32, in the range of the tensor's type; NULL means 0 */
    int64_t group_size;         /* 32, 64 or 128, or 0 for no groups */
    const float *table;         /* NULL, or 16 finite values for u4 without `zero`; host memory */
};

#define MULACC_QUANTIZATION_INIT                                                                   \
    { sizeof(mulacc_quantization), 0, NULL, NULL, 0, NULL }

/* A matrix with any strides. Column-major storage is (1, rows). */
static inline mulacc_tensor mulacc_strided_matrix(const void *data, mulacc_type type, int64_t rows,
                                                  int64_t columns, int64_t row_stride,
                                                  int64_t column_stride) {
    mulacc_tensor matrix = {
        (void *)data, type, 2, NULL, {rows, columns}, {row_stride, column_stride}};
    return matrix;
}

/* A dense row-major matrix. */
static inline mulacc_tensor mulacc_matrix(const void *data, mulacc_type type, int64_t rows,
                                          int64_t columns) {
    return mulacc_strided_matrix(data, type, rows, columns, columns, 1);
}

/* A dense vector. */
static inline mulacc_tensor mulacc_vector(const void *data, mulacc_type type, int64_t size) {
    mulacc_tensor vector = {(void *)data, type, 1, NULL, {size}, {1}};
    return vector;
}

/* A dense row-major tensor with `rank` sizes. Operators refuse it if it is past the limits. */
static inline mulacc_tensor mulacc_dense(const void *data, mulacc_type type, int32_t rank,
                                         const int64_t *size) {
    mulacc_tensor tensor = {(void *)data, type, rank, NULL, {0}, {0}};
    uint64_t stride = 1;
    for (int32_t axis = rank <= MULACC_MAX_RANK ? rank : 0; axis > 0; axis--) {
        tensor.size[axis - 1] = size[axis - 1];
        tensor.stride[axis - 1] = (int64_t)stride;
        stride *= (uint64_t)size[axis - 1];
    }
    return tensor;
}

#ifdef __cplusplus
}
#endif
#endif

/* Makes a product's random operands, and checks outputs against sums in long double. */
#include "operands.h"

#include "harness/support.h"

#include <float.h>
#include <math.h>

/* The signs are random, so the error stays near one epsilon of the magnitude for any k. The worst
 * case of k epsilons would let a lost term or a lowered precision pass. */
static const double TOLERATED_EPSILONS = 8;

static double load(const mulacc_tensor *tensor, int64_t index) {
    if (tensor->type == MULACC_F64)
        return ((const double *)tensor->data)[index];
    return ((const float *)tensor->data)[index];
}

static void store(const mulacc_tensor *tensor, int64_t index, double value) {
    if (tensor->type == MULACC_F64)
        ((double *)tensor->data)[index] = value;
    else
        ((float *)tensor->data)[index] = (float)value;
}

static int64_t elements(const mulacc_tensor *matrix) { return matrix->size[0] * matrix->size[1]; }

/* Of the buffer that holds it, with the gaps between its rows or columns. */
static int64_t extent(const mulacc_tensor *matrix) {
    return (matrix->size[0] - 1) * matrix->stride[0] + (matrix->size[1] - 1) * matrix->stride[1] +
           1;
}

/* Where the element lies that is `index` in row-major order. */
static int64_t place_of(const mulacc_tensor *matrix, int64_t index) {
    return index / matrix->size[1] * matrix->stride[0] + index % matrix->size[1];
}

static mulacc_tensor create_matrix(const gemm_shape *shape, int64_t rows, int64_t columns,
                                   bool transposed, int64_t leading) {
    leading = leading ? leading : transposed ? rows : columns;
    mulacc_tensor matrix = mulacc_strided_matrix(
        NULL, shape->type, rows, columns, transposed ? 1 : leading, transposed ? leading : 1);
    matrix.data = buffer_create(extent(&matrix) * element_bytes(shape->type), shape->offset);
    return matrix;
}

static void randomise(const mulacc_tensor *matrix, uint64_t *random) {
    const int64_t count = extent(matrix);
    for (int64_t i = 0; i < count; i++)
        store(matrix, i, random_real(random));
}

static gemm_probe create_probe(const gemm_operands *operands, int64_t index) {
    const mulacc_tensor *a = &operands->a, *b = &operands->b;
    const int64_t i = index / operands->shape.n, j = index % operands->shape.n;
    gemm_probe probe = {.index = place_of(&operands->c, index), .bias = load(&operands->bias, j)};
    for (int64_t p = 0; p < operands->shape.k; p++) {
        const long double term = (long double)load(a, i * a->stride[0] + p * a->stride[1]) *
                                 load(b, p * b->stride[0] + j * b->stride[1]);
        probe.sum += term;
        probe.magnitude += fabsl(term);
    }
    return probe;
}

/* Every element of a small output. Otherwise the corners, where edge tiles lie, and random ones. */
static void create_probes(gemm_operands *operands, uint64_t *random) {
    const int64_t count = elements(&operands->c), n = operands->shape.n;
    const int64_t corners[] = {0, n - 1, count - n, count - 1};
    operands->probe_count = count < MAX_PROBES ? (int)count : MAX_PROBES;
    for (int i = 0; i < operands->probe_count; i++) {
        int64_t index = i;
        if (count > MAX_PROBES)
            index = i < COUNT(corners) ? corners[i] : (int64_t)(random_bits(random) % count);
        operands->probes[i] = create_probe(operands, index);
    }
}

void operands_create(gemm_operands *operands, const gemm_shape *shape) {
    *operands = (gemm_operands){.shape = *shape, .beta = shape->beta};
    if (shape->type == MULACC_F32)
        operands->beta = (float)shape->beta;
    operands->a = create_matrix(shape, shape->m, shape->k, shape->trans_a, shape->leading[0]);
    operands->b = create_matrix(shape, shape->k, shape->n, shape->trans_b, shape->leading[1]);
    operands->c = create_matrix(shape, shape->m, shape->n, false, shape->leading[2]);
    operands->bias = create_matrix(shape, 1, shape->n, false, 0);

    uint64_t random = 1;
    randomise(&operands->a, &random);
    randomise(&operands->b, &random);
    randomise(&operands->bias, &random);
    create_probes(operands, &random);
}

void operands_destroy(gemm_operands *operands) {
    buffer_destroy(operands->a.data, operands->shape.offset);
    buffer_destroy(operands->b.data, operands->shape.offset);
    buffer_destroy(operands->c.data, operands->shape.offset);
    buffer_destroy(operands->bias.data, operands->shape.offset);
}

/* What C holds before a call that reads it: varied, never zero, and exact in every type. */
static double initial_c(int64_t index) { return (double)(index % 61) / 32 - 61.0 / 64; }

void operands_reset(const gemm_operands *operands, bool whole) {
    const int64_t count = whole ? elements(&operands->c) : operands->probe_count;
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = whole ? place_of(&operands->c, i) : operands->probes[i].index;
        store(&operands->c, index, operands->beta == 0 ? NAN : initial_c(index));
    }
}

static bool all_finite(const mulacc_tensor *matrix) {
    const int64_t count = elements(matrix);
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(load(matrix, place_of(matrix, i))))
            return false;
    return true;
}

/* 1 + x + ... + x^(terms - 1) */
static long double geometric_sum(long double x, int64_t terms) {
    return x == 1 ? (long double)terms : (1 - powl(x, (long double)terms)) / (1 - x);
}

verdict operands_check(const gemm_operands *operands, bool whole, int64_t calls, bool bias_relu) {
    /* Each call feeds beta C into the next, so the value and its error grow with the calls. */
    const long double beta = operands->beta;
    const long double c_weight = powl(beta, (long double)calls);
    const long double sum_weight = geometric_sum(beta, calls);
    const long double growth = geometric_sum(fabsl(beta), calls);
    const double epsilon = operands->shape.type == MULACC_F64 ? DBL_EPSILON : FLT_EPSILON;

    verdict result = {.right = !whole || all_finite(&operands->c)};
    for (int i = 0; i < operands->probe_count; i++) {
        const gemm_probe *probe = &operands->probes[i];
        const long double c = initial_c(probe->index);
        long double expected = c_weight * c + sum_weight * probe->sum;
        long double magnitude = growth * (fabsl(beta * c) + growth * probe->magnitude);
        if (bias_relu) {
            expected = fmaxl(expected + probe->bias, 0);
            magnitude += fabs(probe->bias);
        }
        const long double miss = fabsl(load(&operands->c, probe->index) - expected);
        result.error = fmax(result.error, (double)(miss / magnitude));
        if (!(miss <= TOLERATED_EPSILONS * epsilon * magnitude))
            result.right = false;
    }
    return result;
}

/* One FFT as a value that a test can build, vary, run and check. */
#ifndef TESTS_TRANSFORM_H
#define TESTS_TRANSFORM_H

#include <complex.h>

#include "mulacc/fft.h"
#include "operand.h"

typedef struct {
    mulacc_tensor in, out;
    mulacc_fft_params params;
    const mulacc_context *context;
} transform;

/* As `operand`, and also of a complex type. */
mulacc_tensor signal_operand(mulacc_type type, shape extent, layout order, contents values);

/* A real or complex tensor's values in row-major order. They last as operands do. */
double complex *numbers_of(const mulacc_tensor *tensor);

/* Whether each element is within `roundoffs` of the expected values' root mean square, plus
 * `floor`. */
bool is_near(const mulacc_tensor *got, const double complex *expected, double roundoffs,
             double floor);

/* Dense and random, with one kind along the last axis. */
transform transform_of(mulacc_type from, mulacc_type to, int64_t batch, int64_t n,
                       mulacc_fft_kind kind);

/* Any kind, shape and layout, with no axis longer than `longest`. `guard` is a layout's bit, or 0.
 */
transform random_transform(mulacc_type precision, int64_t longest, layout guard);

/* Runs it in a workspace of just the size that it asks for, and says what is wrong with the output
 * or the memory around it, or is NULL. `choice` may be NULL. */
const char *transform_fault(const transform *t, mulacc_choice *choice);

/* For the message of an assertion. It lasts until the next call. */
const char *transform_text(const transform *t);

#endif

/* One call of mulacc_gemm as a value that a test can build, vary, run and check. */
#ifndef TESTS_PRODUCT_H
#define TESTS_PRODUCT_H

#include "base/elementwise.h"
#include "operand.h"

#include <stdio.h>

/* The rows of the table, so that a new activation meets every test, and needs a reference. */
#define CONSTANT_OF_ROW(NAME, ...) MULACC_##NAME,
static const mulacc_activation all_activations[] = {EACH_ACTIVATION(CONSTANT_OF_ROW)};

typedef struct {
    const mulacc_context *context;
    mulacc_tensor a, b, out;
    const mulacc_packed *packed; /* if set, passed in place of b */
    contents values;             /* of a and b; all but REALS must be summed exactly */
    mulacc_activation activation;
    double alpha, beta, clamp_min, clamp_max;
    mulacc_tensor c, bias, addend; /* absent if the type is 0 */
    mulacc_options options;
} product;

/* out is m x n, and each sum has k terms. */
typedef struct {
    int64_t m, n, k;
} sizes;

/* out = a b, with no epilogue. */
product product_of(mulacc_tensor a, mulacc_tensor b, mulacc_tensor out, contents values);

/* The same on new operands in these layouts, with `out` UNSET. */
product new_product(mulacc_type type, sizes size, const layout order[3], contents values);

/* The same, where bits 0, 1 and 2 of `transposes` make a, b and out column-major. */
product dense_product(mulacc_type type, sizes size, int transposes, contents values);

/* The same in random layouts. */
product strided_product(mulacc_type type, sizes size, contents values);

/* Each size is from 1 to `limit`, and small ones are the likeliest. */
sizes random_sizes(int64_t limit);
mulacc_type random_float_type(void);

/* `extent` with a random choice of sizes made 1 and of leading axes dropped. The last `kept` axes
 * stay as they are. */
shape random_broadcast(shape extent, int kept);

/* Gives `p` a random choice of the epilogue's parts. With `in_place` they may be the output. */
void add_random_epilogue(product *p, bool in_place);

/* The arguments that `p` passes. They point into it. */
mulacc_epilogue epilogue_of(const product *p);
const mulacc_tensor *b_of(const product *p);

/* Any thread may call these two. */
mulacc_status product_run(const product *p);
mulacc_status product_query(const product *p, mulacc_choice *choice);

/* Runs `p` with `run`. Says what is wrong with an output or the memory around it, or is NULL. */
const char *product_fault(const product *p, mulacc_status (*run)(const product *p));

/* For the message of an assertion. It lasts until the next call. */
const char *product_text(const product *p);

void print_tensor(FILE *text, const char *name, const mulacc_tensor *tensor);

/* Shapes that between them take every method and, given threads, use them. */
enum { METHOD_SHAPES = 7 };
extern const sizes method_shapes[METHOD_SHAPES];

#endif

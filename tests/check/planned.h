/* What the checks of one GEMM kernel share. */
#ifndef TESTS_CHECK_PLANNED_H
#define TESTS_CHECK_PLANNED_H

#include "check.h"
#include "runtime/context.h"

/* The kernel under test, and a context with just its features. use_kernel sets both. */
extern const struct gemm_kernel *wanted;
extern mulacc_context context;
extern check_options options;
void use_kernel(const struct gemm_kernel *kernel);

/* What has run since these were cleared. There is a bit for each method. */
extern unsigned methods_seen;
extern int cases, cases_on_wanted;

/* The fused portable kernel is chosen only for reproducible calls. */
bool is_second_choice(void);
bool is_low_precision(void);
layout random_guard(void);

/* Gives a product the context and the flags that lead to the kernel. */
product for_kernel(product p);

mulacc_status run_as_chosen(const product *p);
mulacc_status run_in_tiny_blocks(const product *p);

/* Compares one run with the reference, prints any fault, and releases the operands. */
bool passes(const product *p, mulacc_status (*run)(const product *));

/* block_products.c: weights in each block format that the kernel takes. */
bool passes_blocks(void);

#endif

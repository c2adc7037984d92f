/* PyTorch's tensors as mulacc's operands, and new tensors for results. */
#ifndef MLA_TORCH_OPERAND_H
#define MLA_TORCH_OPERAND_H

#include "host.h"
#include "mulacc/tensor.h"
#include "operator.h"

/* Reads PyTorch's constants, once `host` is filled. */
bool start_operands(void);

/* Each describes a dense tensor on the CPU that has elements, and leaves any other. */
enum verdict as_input(const struct tensor *tensor, mulacc_tensor *operand);
enum verdict as_output(const struct tensor *tensor, mulacc_tensor *operand);

/* NULL if it holds none. */
const struct tensor *tensor_in(const struct optional_tensor *optional);

/* Makes axis i of `t` the one that was number order[i]. */
void permute(mulacc_tensor *t, const int *order);

/* Allocates a tensor with the type and sizes of `operand`, whose axes lie in memory in `order`,
 * outermost first, and completes `operand`. */
enum verdict new_result(mulacc_tensor *operand, const int *order, struct tensor **result);

/* Ends the life of a result from new_result, or of NULL for an undefined tensor. If the call was
 * served, it moves to `to`, which holds no tensor yet. */
void return_result(enum verdict verdict, struct tensor *result, struct tensor *to);

#endif

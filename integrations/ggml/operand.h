/* ggml's tensors as mulacc's operands. ggml lists the axes from the innermost, and mulacc from the
 * outermost. */
#ifndef MULACC_GGML_OPERAND_H
#define MULACC_GGML_OPERAND_H

#include <ggml.h>
#include <mulacc/mulacc.h>

/* f32, f16 or bf16, and 0 for any other type. */
mulacc_type float_type(const struct ggml_tensor *tensor);

/* The innermost `rank` axes of a tensor of floats or indices. */
mulacc_tensor operand_of(const struct ggml_tensor *tensor, int rank);

/* Exchanges two of mulacc's axes. */
mulacc_tensor swap_axes(mulacc_tensor tensor, int first, int second);

/* Whether one stride leads through all the rows, as `matrix_of` needs. */
bool is_matrix(const struct ggml_tensor *tensor);
mulacc_tensor matrix_of(const struct ggml_tensor *tensor);

/* ggml repeats an operand of any size that divides the result's, and mulacc only one of size 1. */
bool broadcasts_to(const struct ggml_tensor *tensor, const struct ggml_tensor *result);

bool are_disjoint(const struct ggml_tensor *a, const struct ggml_tensor *b);

/* Whether they are disjoint, or else the very same elements. */
bool may_be_in_place(const struct ggml_tensor *out, const struct ggml_tensor *x);

#endif

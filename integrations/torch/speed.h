/* Which calls mulacc would speed up.
 *
 * The rules read only types, sizes and strides. Timing both sides would decide better, but then a
 * program's results would change from run to run. */
#ifndef MLA_TORCH_SPEED_H
#define MLA_TORCH_SPEED_H

#include "mulacc/conv.h"
#include "operator.h"

void look_at_cpu(void);

/* The values are PyTorch's, for the families in which a program may let it round f32. */
enum family { ATTENTION = 0, CONVOLUTIONS = 1, PRODUCTS = 3 };

enum verdict judge_type(enum family family, mulacc_type type);

enum verdict judge_product(const mulacc_tensor *a, const mulacc_tensor *b);

/* Only the sizes of `y` are read. */
enum verdict judge_convolution(const mulacc_tensor *x, const mulacc_tensor *w,
                               const mulacc_tensor *y, const mulacc_conv_params *params,
                               bool is_backward);

enum verdict judge_attention(const mulacc_tensor *q, const mulacc_tensor *k, bool is_backward);

#endif

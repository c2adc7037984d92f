/* Checks a convolution's arguments and reduces them to a geometry and a problem. */
#ifndef MLA_CONV_VALIDATE_H
#define MLA_CONV_VALIDATE_H

#include "conv/plan.h"
#include "epilogue/validate.h"

/* Checks a tensor of which only the type and the shape are used, and makes a copy with no strides.
 */
mulacc_status mla_conv_check_shape(const char *name, const mulacc_tensor *given,
                                   mulacc_tensor *shape);

/* `w` has passed mla_check_tensor. `params` may be NULL. */
mulacc_status mla_conv_check_geometry(const char *name, const mulacc_tensor *w,
                                      const mulacc_conv_params *params, struct geometry *g);

/* Checks x's shape, and gives the axes with the least output. That of a transposed convolution may
 * be negative. Unless `must_fit`, an input that is too small gives outputs of the size 1. */
mulacc_status mla_conv_check_input(const struct geometry *g, const mulacc_tensor *x, bool must_fit,
                                   struct axis axis[AXES]);

/* Checks the output's shape, and puts its sizes in the axes. */
mulacc_status mla_conv_check_output(const struct geometry *g, const struct operand *out,
                                    struct axis axis[AXES]);

/* Checks the weights' type and quantization against the geometry and the type of x. */
mulacc_status mla_conv_check_weights(const struct geometry *g, const struct quantised *w,
                                     mulacc_type x_type);

/* Checks a call of a plan, which need not have its weights yet. The problem has no output if that
 * is empty, and no input if the sums are all zero. */
mulacc_status mla_conv_validate(const mulacc_context *context, const mulacc_conv_plan *plan,
                                const mulacc_tensor *x, const mulacc_tensor *out,
                                const mulacc_epilogue *epilogue, bool read_values,
                                struct gemm_problem *kind, struct conv_problem *p);

/* Sets the problem's images from checked operands, and the types of their parts. */
void mla_conv_reduce(const struct quantised *operand, struct gemm_problem *kind,
                     struct conv_problem *p);

/* `t`, which may be NULL, as it broadcasts to `like`. */
struct image mla_conv_image(const mulacc_tensor *t, const mulacc_tensor *like);

/* On a GPU. A draft reads the caller's weights where they lie, and a built plan has a copy. Without
 * `options` a call only says what it would do. */
mulacc_status mla_device_conv_draft(const mulacc_context *context, const struct quantised *w,
                                    mulacc_conv_plan *plan);
mulacc_status mla_device_conv_build(const mulacc_conv_plan *drafted, const struct quantised *w,
                                    void *stream, mulacc_conv_plan **result);
mulacc_status mla_device_conv_pack(const mulacc_conv_plan *plan, const struct quantised *w,
                                   void *stream);
mulacc_status mla_device_conv(const mulacc_context *context, const mulacc_conv_plan *plan,
                              const struct conv_problem *p, const mulacc_options *options,
                              mulacc_choice *choice);

/* TF32 is f32 to read. */
static inline mulacc_type as_input(mulacc_type type) {
    return type == MULACC_TF32 ? MULACC_F32 : type;
}

#endif

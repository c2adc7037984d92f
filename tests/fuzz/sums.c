/* What products and convolutions share: types that go together, and an output with its epilogue. */
#include "sums.h"

#include "memory.h"

struct types any_types(enum operator_kind kind) {
    const mulacc_type out = one_in(4) ? any_byte() : any_float();
    const mulacc_type complex_number = ONE_OF(mulacc_type, MULACC_CF32, MULACC_CF64);
    const struct types choices[] = {{MULACC_F32, MULACC_F32, MULACC_F32},
                                    {MULACC_F64, MULACC_F64, MULACC_F64},
                                    {MULACC_BF16, MULACC_BF16, out},
                                    {any_float(), any_float(), out},
                                    {any_byte(), any_byte(), one_in(3) ? MULACC_S32 : out},
                                    {MULACC_F32, MULACC_F32, MULACC_F32},
                                    {any_float(), any_code(), out},
                                    {any_float(), any_code(), out},
                                    {complex_number, complex_number, complex_number}};
    return choices[pick(kind == GRADIENT ? 4 : kind == CONVOLUTION ? 6 : COUNT(choices))];
}

mulacc_tensor *factor(mulacc_type type, mulacc_type out, struct shape shape, unsigned varying,
                      int group_axis) {
    mulacc_tensor *t = input(type, shape);
    if (out != MULACC_S32 || perturbs())
        quantize(t, CHECKED, shape, varying, group_axis);
    return t;
}

static const mulacc_tensor *any_term(const mulacc_tensor *out, mulacc_type type, struct shape shape,
                                     int vector_axis) {
    if (one_in(2))
        return one_in(6) ? out : NULL;
    const bool is_mixed = type != MULACC_F64 && type != MULACC_S32 && !is_complex(type);
    const mulacc_type own =
        is_mixed ? ONE_OF(mulacc_type, type, MULACC_F32, any_float(), any_byte(), MULACC_S32)
                 : type;
    shape = one_in(3) ? SHAPE(shape.size[vector_axis]) : part_of(shape, 0);
    return factor(own, type, shape, ~0U, -1);
}

static struct ending ending_with(mulacc_type type, struct shape shape, struct shape sums,
                                 struct shape biases, int vector_axis, bool gated) {
    mulacc_tensor *out = output(type, shape);
    if (type != MULACC_S32 || perturbs())
        quantize(out, CHECKED, shape, ~0U, -1);
    if (!gated && one_in(3))
        return (struct ending){out, NULL};
    mulacc_epilogue e = MULACC_EPILOGUE_INIT;
    e.gated = integer(gated);
    e.alpha = real(ONE_OF(double, 1, 1, 1, 2, -3, 0));
    e.beta = real(ONE_OF(double, 0, 1, 2));
    e.alpha_imaginary = real(is_complex(type) * pick(2));
    e.beta_imaginary = real(is_complex(type) * pick(2));
    if (!one_in(4)) {
        e.activation = code(is_complex(type)     ? 0
                            : type == MULACC_S32 ? ANY_ROW(EACH_CLAMP_ACTIVATION)
                                                 : ANY_ROW(EACH_ACTIVATION));
        e.clamp_min = real(-2);
        e.clamp_max = real(6);
        e.c = any_term(out, type, sums, vector_axis);
        e.bias = any_term(out, type, biases, vector_axis);
        e.addend = any_term(out, type, shape, vector_axis);
    }
    return (struct ending){out, sized(&e, false)};
}

struct ending any_ending(mulacc_type type, struct shape shape, int vector_axis) {
    return ending_with(type, shape, shape, shape, vector_axis, false);
}

struct ending any_product_ending(mulacc_type type, struct shape shape, struct shape sums,
                                 struct shape biases, bool gated) {
    return ending_with(type, shape, sums, biases, shape.rank - 1, gated);
}

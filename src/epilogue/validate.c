/* Checks a caller's mulacc_epilogue, and reduces it to scalars and terms. */
#include "epilogue/validate.h"

#include <math.h>

#include "base/elementwise.h"
#include "base/error.h"

const char *const mla_term_names[TERMS][NAMES] = {
    PART_NAMES("epilogue.c"), PART_NAMES("epilogue.bias"), PART_NAMES("epilogue.addend")};

_Static_assert(OPERANDS == ADDEND + 1, "The passes for s32 and complex outputs know no term after "
                                       "ADDEND. Refuse it for those, or add it to them.");

mulacc_status mla_read_epilogue(const mulacc_epilogue *given, mulacc_epilogue *ours) {
    *ours = (mulacc_epilogue)MULACC_EPILOGUE_INIT;
    TRY(mla_read_grown_struct("epilogue", given, ours, FIRST_EPILOGUE_BYTES, sizeof *ours));
    ours->struct_size = sizeof *ours;
    if (ours->gated != 0 && ours->gated != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "epilogue.gated is %lld; it must be 0 or 1",
                    (long long)ours->gated);
    return MULACC_OK;
}

static mulacc_status read_scalars(const mulacc_epilogue *given, struct epilogue *e) {
    *e = (struct epilogue){.alpha = given->alpha,
                           .beta = given->beta,
                           .low = 0,
                           .high = INFINITY,
                           .activation = given->activation,
                           .gated = given->gated,
                           .alpha_imaginary = given->alpha_imaginary,
                           .beta_imaginary = given->beta_imaginary};
    if (!is_activation(given->activation))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "epilogue.activation is %d, which is no known activation", given->activation);
    if (given->activation == MULACC_RELU)
        e->activation = MULACC_CLAMP;
    if (given->activation == MULACC_CLAMP) {
        if (!islessequal(given->clamp_min, given->clamp_max))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "epilogue.clamp_min is %g and clamp_max is %g; min must be at most max",
                        given->clamp_min, given->clamp_max);
        e->low = given->clamp_min;
        e->high = given->clamp_max;
    }
    return MULACC_OK;
}

/* The term broadcasts to `shape`. Unless that is the output, it may not be the output either. */
static mulacc_status check_term(const char *name, const mulacc_tensor *t,
                                const struct operand *shape, const struct operand *out,
                                struct operand *term) {
    term->tensor = NULL;
    if (!t)
        return MULACC_OK;
    TRY((is_complex(t->type) ? mla_check_real_or_complex : mla_check_tensor)(name, t, term));
    TRY(mla_check_broadcast(term, shape, 0));
    return (shape == out ? mla_check_disjoint_or_same : mla_check_disjoint)(out, term);
}

static mulacc_status check_gated_terms(mulacc_epilogue *e, struct quantised operand[OPERANDS]) {
    const struct operand *out = operand[OUT].part;
    if (is_complex(out->tensor->type) || out->tensor->type == MULACC_S32)
        return FAIL(
            MULACC_ERROR_TYPE,
            "epilogue.gated is 1, but out.type is %s; it must be a real float or 8-bit type",
            type_name(out->tensor->type));
    if (e->beta != 0 && !e->c)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "epilogue.beta is %g, but c is NULL; a gated epilogue has twice as many sums "
                    "as out has elements, so it needs a c of its own",
                    e->beta);
    mulacc_tensor sums = *out->tensor;
    sums.size[sums.rank - 1] *= 2;
    const struct operand both_halves = {"the product before the gate", &sums, 0, 0};
    for (int term = FIRST_TERM; term < OPERANDS; term++)
        TRY(check_term(mla_term_names[term - FIRST_TERM][CODES], *term_of(e, term - FIRST_TERM),
                       term == ADDEND ? out : &both_halves, out, operand[term].part));
    return MULACC_OK;
}

mulacc_status mla_check_product_epilogue(mulacc_epilogue *e, struct quantised operand[OPERANDS],
                                         struct epilogue *epilogue) {
    TRY(read_scalars(e, epilogue));
    const struct operand *out = operand[OUT].part;
    if (is_complex(out->tensor->type) && e->activation)
        return FAIL(MULACC_ERROR_UNSUPPORTED, "epilogue.activation is %d, but out is complex",
                    e->activation);
    if (!is_complex(out->tensor->type) && (e->alpha_imaginary != 0 || e->beta_imaginary != 0))
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "epilogue.alpha_imaginary is %g and beta_imaginary is %g, but out is not complex",
            e->alpha_imaginary, e->beta_imaginary);
    if (e->gated)
        return check_gated_terms(e, operand);
    for (int i = 0; i < TERMS; i++)
        TRY(check_term(mla_term_names[i][CODES], *term_of(e, i), out, out,
                       operand[FIRST_TERM + i].part));
    return MULACC_OK;
}

mulacc_status mla_check_epilogue(const mulacc_epilogue *given, struct quantised operand[OPERANDS],
                                 struct epilogue *epilogue) {
    mulacc_epilogue e;
    TRY(mla_read_epilogue(given, &e));
    if (e.gated)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "epilogue.gated is 1, but only a matrix product can be gated");
    return mla_check_product_epilogue(&e, operand, epilogue);
}

static bool is_whole(double x) { return x == trunc(x); }

mulacc_status mla_check_s32_epilogue(const struct epilogue *e) {
    if (!is_whole(e->alpha) || !is_whole(e->beta) ||
        fmax(fabs(e->alpha), fabs(e->beta)) > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "epilogue.alpha is %g and beta is %g; for an s32 output they must be whole "
                    "numbers that fit in s32",
                    e->alpha, e->beta);
    if (!at_most_clamps(e) || !is_whole(e->low) || !is_whole(e->high))
        return FAIL(
            MULACC_ERROR_ARGUMENT,
            "for an s32 output, epilogue.activation must be none, ReLU, or a clamp to whole "
            "numbers");
    return MULACC_OK;
}

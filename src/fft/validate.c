/* The rules for a transform's arguments. */
#include <string.h>

#include "base/error.h"
#include "base/tensor.h"
#include "fft/problem.h"
#include "runtime/context.h"

/* Checks a copy, whose data is at an address that no span can overflow. */
static mulacc_status check_layout(const char *name, const mulacc_tensor *given, mulacc_tensor *t,
                                  bool written, struct range *span) {
    const uintptr_t middle = UINTPTR_MAX / 2;
    struct operand operand;
    if (!given)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL", name);
    *t = *given;
    t->data = (void *)middle; /* NOLINT(performance-no-int-to-ptr) */
    TRY(mla_check_real_or_complex(name, t, &operand));
    if (written)
        TRY(mla_check_self_overlap(&operand));
    *span = (struct range){(int64_t)(operand.begin - middle), (int64_t)(operand.end - middle)};
    t->data = NULL;
    return MULACC_OK;
}

static mulacc_status check_kinds(struct fft_problem *p) {
    const bool reals = !is_complex(p->in.type) && !is_complex(p->out.type);
    const mulacc_fft_kind *kind = p->params.kind;
    int last = -1;
    for (int axis = 0; axis < MULACC_MAX_RANK; axis++) {
        if (!kind[axis])
            continue;
        if (kind[axis] < 0 || kind[axis] > MULACC_FFT_HARTLEY)
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "params.kind[%d] is %d, which is no MULACC_FFT_ value", axis, kind[axis]);
        if (axis >= p->in.rank)
            return FAIL(MULACC_ERROR_ARGUMENT, "params.kind[%d] is set, but x has only %d axes",
                        axis, p->in.rank);
        if (!reals && kind[axis] > MULACC_FFT_INVERSE)
            return FAIL(
                MULACC_ERROR_TYPE,
                "params.kind[%d] is %d, which is from reals to reals, but x is %s and out is %s",
                axis, kind[axis], type_name(p->in.type), type_name(p->out.type));
        last = axis;
    }
    if (last < 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has no axis to transform");
    p->halved = is_complex(p->in.type) == is_complex(p->out.type) ? -1 : last;
    if (p->params.orthogonalize & ~1)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.orthogonalize is %d; it must be 0 or 1",
                    p->params.orthogonalize);
    return MULACC_OK;
}

static mulacc_status check_sizes(struct fft_problem *p) {
    const bool from_in = is_complex(p->out.type);
    const mulacc_tensor *whole = from_in ? &p->in : &p->out, *other = from_in ? &p->out : &p->in;
    mulacc_tensor expected = *whole;
    bool matches = whole->rank == other->rank;
    for (int axis = 0; axis < whole->rank; axis++) {
        const int64_t n = whole->size[axis],
                      least = p->params.kind[axis] == MULACC_FFT_DCT1 ? 2 : 1;
        if (p->params.kind[axis] && (n < least || n > INT64_C(1) << MULACC_MAX_FFT_LOG2))
            return FAIL(MULACC_ERROR_ARGUMENT,
                        "the length along axis %d is %lld; it must be %lld to 2^%d", axis,
                        (long long)n, (long long)least, MULACC_MAX_FFT_LOG2);
        expected.size[axis] = axis == p->halved ? n / 2 + 1 : n;
        matches &= other->size[axis] == expected.size[axis];
        p->empty |= n == 0;
    }
    if (!matches)
        return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s, but %s's shape %s calls for %s",
                    from_in ? "out" : "x", mla_shape_text(other).text, from_in ? "x" : "out",
                    mla_shape_text(whole).text, mla_shape_text(&expected).text);
    return MULACC_OK;
}

static bool in_place_fits(const struct fft_problem *p) {
    for (int axis = 0; axis < p->in.rank; axis++) {
        const int from_end = p->in.rank - 1 - axis;
        if (axis != p->halved
                ? broadcast_stride(&p->in, from_end) != broadcast_stride(&p->out, from_end)
                : p->in.size[axis] > 1 && (p->in.stride[axis] != 1 || p->out.stride[axis] != 1))
            return false;
    }
    return true;
}

mulacc_status mla_fft_validate(const mulacc_tensor *in, const mulacc_tensor *out,
                               const mulacc_fft_params *params, struct fft_problem *p) {
    *p = (struct fft_problem){.params = MULACC_FFT_PARAMS_INIT};
    TRY(check_layout("x", in, &p->in, false, &p->in_span));
    TRY(check_layout("out", out, &p->out, true, &p->out_span));
    if (real_type(in->type) != real_type(out->type))
        return FAIL(MULACC_ERROR_TYPE, "x is %s and out is %s; they must have the same precision",
                    type_name(in->type), type_name(out->type));
    TRY(mla_read_struct("params", params, &p->params, sizeof p->params));
    if (in->rank &&
        !memcmp(p->params.kind, (mulacc_fft_kind[MULACC_MAX_RANK]){0}, sizeof p->params.kind))
        p->params.kind[in->rank - 1] = is_complex(in->type) && !is_complex(out->type)
                                           ? MULACC_FFT_INVERSE
                                           : MULACC_FFT_FORWARD;
    if (p->params.scale == 0)
        return FAIL(MULACC_ERROR_ARGUMENT, "params.scale is 0; start from MULACC_FFT_PARAMS_INIT");
    TRY(check_kinds(p));
    TRY(check_sizes(p));
    p->in_place_fits = !p->empty && in_place_fits(p);
    return MULACC_OK;
}

mulacc_status mla_fft_read_options(const mulacc_context *context, const mulacc_options *given,
                                   mulacc_options *options) {
    TRY(mla_read_options(context, given, options));
    if (options->flags & MULACC_REPRODUCIBLE)
        return FAIL(
            MULACC_ERROR_UNSUPPORTED,
            "options.flags has MULACC_REPRODUCIBLE, but this operator's bits depend on the CPU");
    if (options->flags & (MULACC_CONJUGATE_A | MULACC_CONJUGATE_B))
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "options.flags asks for a conjugate, which only mulacc_gemm takes");
    return MULACC_OK;
}

mulacc_status mla_fft_check_data(const struct fft_problem *p, const void *in, void *out) {
    mulacc_tensor read = p->in, written = p->out;
    struct operand from, to;
    read.data = (void *)in;
    written.data = out;
    TRY(mla_check_real_or_complex("x", &read, &from));
    TRY(mla_check_real_or_complex("out", &written, &to));
    if (p->staged)
        return MULACC_OK;
    if (in == out && p->in_place_fits) /* a line's spectrum is longer than the line */
        return p->halved >= 0 && is_complex(read.type) ? mla_check_self_overlap(&from) : MULACC_OK;
    if (mla_check_disjoint(&to, &from))
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "out partly overlaps x; they must share no element, or else have the same data "
                    "pointer and layout");
    return MULACC_OK;
}

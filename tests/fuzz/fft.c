/* Calls of fft.h. */
#include "families.h"

/* Reals that lie in their spectrum's memory, as in a transform in place. */
static mulacc_tensor *reals_in(const mulacc_tensor *spectrum, struct shape shape, int halved) {
    if (elements(spectrum) == 0 || !is_complex(spectrum->type) || spectrum->rank != shape.rank ||
        spectrum->stride[halved] != 1 || spectrum->size[halved] != shape.size[halved] / 2 + 1)
        return NULL;
    mulacc_tensor t = *spectrum;
    t.type = real_type(t.type);
    t.size[halved] = shape.size[halved];
    for (int axis = 0; axis < t.rank; axis++)
        t.stride[axis] *= axis == halved ? 1 : 2;
    return copy_of(&t, sizeof t);
}

static void through_plan(const mulacc_tensor *x, const mulacc_tensor *out,
                         const mulacc_fft_params *params) {
    mulacc_fft_plan **made = result(sizeof(void *)), *plan = NULL;
    if (QUERY(mulacc_fft_plan_create, context, x, out, params, options, made)) {
        plan = *made;
        require(mulacc_fft_plan_bytes(plan) > 0, "made an object of no bytes");
    }
    perhaps_change_context();
    const void *from = x ? x->data : NULL;
    void *to = out ? out->data : NULL;
    choose_workspace(QUERY(mulacc_fft_plan_query, context, plan, from, to, options, choice));
    if (smallest_large_operand() == 0 && may_copy()) /* the plan's strides cannot be spoilt */
        CALL(mulacc_fft_plan_run, context, plan, from, to, options);
    mulacc_fft_plan_destroy(plan);
}

static bool is_slow_to_plan(struct shape shape) {
    bool slow = false;
    for (int axis = 0; axis < shape.rank; axis++)
        slow |= shape.size[axis] > MIB && shape.size[axis] <= INT64_C(1) << MULACC_MAX_FFT_LOG2;
    return slow;
}

void fuzz_fft(void) {
    start_calls(MULACC_ROUND_TO_TF32);
    const struct shape shape = any_shape(1, MULACC_MAX_RANK);
    const bool from_reals = one_in(2), to_reals = one_in(2);
    const mulacc_type part = ONE_OF(mulacc_type, MULACC_F32, MULACC_F64);
    mulacc_fft_params p = MULACC_FFT_PARAMS_INIT;
    int last = shape.rank - 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        p.kind[axis] = one_in(2) ? 0 : 1 + pick(from_reals && to_reals ? MULACC_FFT_HARTLEY : 2);
        last = p.kind[axis] ? axis : last;
    }
    if (is_slow_to_plan(shape) && !one_in(16))
        return;
    mulacc_fft_kind *kind = &p.kind[pick(MULACC_MAX_RANK)];
    *kind = code(*kind);
    p.orthogonalize = code(pick(2));
    p.scale = real(ONE_OF(double, 1, 0.5));
    const mulacc_fft_params *params = sized(&p, false);

    const int64_t n = integer(shape.size[last]), fast = mulacc_fft_fast_length(n);
    require(n >= 1 && n <= INT64_C(1) << MULACC_MAX_FFT_LOG2 ? fast >= n : !fast,
            "was followed by a wrong mulacc_fft_fast_length");

    struct shape half = shape;
    half.size[last] = from_reals == to_reals ? shape.size[last] : shape.size[last] / 2 + 1;
    const mulacc_type in_type = from_reals ? part : complex_type(part);
    const mulacc_type out_type = to_reals ? part : complex_type(part);
    const mulacc_tensor *x, *out;
    if (from_reals != to_reals && one_in(3)) {
        const mulacc_tensor *spectrum = output(complex_type(part), half);
        const mulacc_tensor *reals = reals_in(spectrum, shape, last);
        x = from_reals ? reals : spectrum;
        out = from_reals ? spectrum : reals;
        if (smallest_large_operand() > 0) { /* the two views cannot be spoilt together */
            QUERY(mulacc_fft_query, context, x, out, params, options, choice);
            return;
        }
    } else {
        x = input(in_type, from_reals ? shape : half);
        out = output_or(x, out_type, to_reals ? shape : half);
    }
    if (one_in(2))
        through_plan(x, out, params);
    else
        QUERY_AND_RUN(0, mulacc_fft_query, mulacc_fft, x, out, params);
}

/* Calls of conv.h. */
#include <math.h>
#include <string.h>

#include "families.h"
#include "sums.h"

struct layer {
    mulacc_conv_params p;
    const mulacc_conv_params *params;
    struct shape x, w, out;
};

/* Small, or as large as the rules allow. */
static int64_t any_step(int least) {
    return one_in(32) ? MULACC_MAX_CONV_STEP >> pick(2) * pick(24) : least + pick(2) * pick(4);
}

/* Each axis mostly suits the algorithm. */
static void add_axis(struct layer *l, int i) {
    mulacc_conv_params *p = &l->p;
    const bool pointwise = p->algorithm == MULACC_CONV_POINTWISE;
    const bool winograd = p->algorithm == MULACC_CONV_WINOGRAD_2 ||
                          p->algorithm == MULACC_CONV_WINOGRAD_4 ||
                          (p->algorithm == MULACC_CONV_FAST && one_in(2));
    const bool is_dense = pointwise || winograd || p->algorithm == MULACC_CONV_FFT;
    const int64_t taps = pointwise ? 1 : winograd ? 3 : one_in(4) ? extent() : 1 + pick(3);
    p->stride[i] = integer(is_dense ? 1 : any_step(1));
    p->dilation[i] = integer(is_dense ? 1 : any_step(1));
    p->pad_before[i] = integer(pointwise ? 0 : any_step(0));
    p->pad_after[i] = integer(pointwise ? 0 : any_step(0));
    const int64_t lacking = (taps - 1) * p->dilation[i] - p->pad_before[i] - p->pad_after[i];
    l->w.size[i + 2] = taps;
    l->x.size[i + 2] += max64(p->transposed ? min64(-lacking, 8) : lacking, 0);
}

static struct layer any_layer(bool chooses_algorithm) {
    struct layer l = {.p = MULACC_CONV_PARAMS_INIT};
    const int algorithm = pick(chooses_algorithm && !one_in(4) ? MULACC_CONV_FFT + 1 : 2);
    const bool winograd =
        algorithm == MULACC_CONV_WINOGRAD_2 || algorithm == MULACC_CONV_WINOGRAD_4;
    const bool depthwise = algorithm == MULACC_CONV_DEPTHWISE || (algorithm < 2 && one_in(6));
    const bool grouped = depthwise || algorithm == MULACC_CONV_GROUPED ||
                         (!winograd && algorithm != MULACC_CONV_POINTWISE && one_in(4));
    l.x = l.w = any_shape(winograd ? 4 : 3, winograd ? 4 : 5);
    const int64_t groups = grouped ? min64(extent(), INT32_MAX) : 1;
    const int64_t cg = depthwise ? 1 : l.x.size[1], kg = depthwise ? 1 + one_in(4) : extent();
    l.p.algorithm = code(algorithm);
    l.p.transposed = code(one_in(4));
    l.p.groups = code((int32_t)groups);
    l.x.size[1] = groups * cg;
    l.w.size[0] = groups * (l.p.transposed ? cg : kg);
    l.w.size[1] = l.p.transposed ? kg : cg;
    for (int i = 0; i < l.x.rank - 2; i++)
        add_axis(&l, i);
    l.params = sized(&l.p, false);
    return l;
}

static void find_output(struct layer *l, const mulacc_tensor *x, const mulacc_tensor *w) {
    const int rank = x ? (int)min64(max64(x->rank, 0), MULACC_MAX_RANK) : 0;
    int64_t *size = result(rank * sizeof *size);
    l->out = l->x;
    if (!QUERY(mulacc_conv_output_size, x, w, l->params, size))
        return;
    memcpy(l->out.size, size, rank * sizeof *size);
    if (l->p.transposed)
        l->out.size[2] += one_in(2) ? 0 : one_in(2) ? l->p.stride[0] - 1 : 1;
}

static double work_of(const mulacc_tensor *x, const mulacc_tensor *w, const mulacc_tensor *out) {
    return fmax(elements(x), elements(out)) * elements(w) / fmin(size_of(w, 0), size_of(out, 1));
}

/* Even a query goes through each phase that a transposed kernel has. */
static bool has_many_phases(const struct layer *l, const mulacc_tensor *w) {
    double phases = 1;
    for (int i = 0; i < 3; i++)
        phases *= fmin(size_of(w, i + 2), (double)l->p.stride[i]);
    return l->p.transposed && phases > 1024;
}

static void gradient(void) {
    struct layer l = any_layer(false);
    const struct types types = any_types(GRADIENT);
    if (one_in(3)) {
        const mulacc_tensor *dy = input(types.a, l.x);
        const struct ending e = any_ending(types.out, SHAPE(l.x.size[1]), 0);
        QUERY_AND_RUN(0, mulacc_conv_bias_gradient_query, mulacc_conv_bias_gradient, dy, e.out,
                      e.epilogue);
        return;
    }
    const mulacc_tensor *x = input(types.a, l.x);
    const struct ending e = any_ending(types.out, l.w, l.w.rank - 1);
    find_output(&l, x, e.out);
    const mulacc_tensor *dy = input(types.b, l.out);
    QUERY_AND_RUN(work_of(x, e.out, dy), mulacc_conv_filter_gradient_query,
                  mulacc_conv_filter_gradient, x, dy, e.out, l.params, e.epilogue);
}

/* It only guesses whether the plan has scales and zero points. */
static void export_weights(const mulacc_conv_plan *plan, const struct layer *l, mulacc_type type) {
    struct shape grid = l->w;
    for (int axis = 0; axis < grid.rank; axis++)
        grid.size[axis] = axis == !!l->p.transposed ? grid.size[axis] : !!grid.size[axis];
    const mulacc_tensor *codes = output(type == MULACC_TF32 ? MULACC_F32 : type, l->w);
    const mulacc_tensor *scale = is_integer(type) && one_in(2) ? output(MULACC_F32, grid) : NULL;
    const mulacc_tensor *zero = is_integer(type) && one_in(2) ? output(MULACC_S32, grid) : NULL;
    (void)RUN(0, mulacc_conv_plan_export, plan, codes, scale, zero);
}

static void through_plan(struct layer *l, struct types types, const mulacc_tensor *x,
                         const mulacc_tensor *w) {
    mulacc_conv_plan **made = result(sizeof(void *)), *plan = NULL;
    if (smallest_large_operand() == 0 && may_copy() &&
        QUERY(mulacc_conv_plan_create, context, x, w, l->params, options, made)) {
        plan = *made;
        require(mulacc_conv_plan_bytes(plan) > 0, "made an object of no bytes");
    }
    perhaps_change_context();
    if (one_in(5)) {
        export_weights(plan, l, types.b);
        mulacc_conv_plan_destroy(plan);
        return;
    }
    if (one_in(3)) {
        const mulacc_tensor *other = factor(types.b, types.out, l->w, 1U << !!l->p.transposed, -1);
        if (smallest_large_operand() == 0 && may_copy())
            QUERY(mulacc_conv_plan_repack, context, plan, other, options);
    }
    if (one_in(2)) {
        l->x.size[ONE_OF(int, 0, 2, l->x.rank - 1)] = extent();
        x = factor(types.a, types.out, l->x, 0, -1);
    }
    find_output(l, x, w);
    const struct ending e = any_ending(types.out, l->out, 1);
    QUERY_AND_RUN(work_of(x, w, e.out), mulacc_conv_plan_query, mulacc_conv_plan_run, plan, x,
                  e.out, e.epilogue);
    QUERY(mulacc_conv_plan_destroy_on, plan, NULL);
}

void fuzz_conv(void) {
    start_calls(MULACC_REPRODUCIBLE | MULACC_ROUND_TO_TF32);
    if (one_in(4)) {
        gradient();
        return;
    }
    struct layer l = any_layer(true);
    const struct types types = any_types(CONVOLUTION);
    const mulacc_tensor *x = factor(types.a, types.out, l.x, 0, -1);
    const mulacc_tensor *w = factor(types.b, types.out, l.w, 1U << !!l.p.transposed, -1);
    if (has_many_phases(&l, w))
        return;
    if (one_in(3)) {
        through_plan(&l, types, x, w);
        return;
    }
    find_output(&l, x, w);
    const struct ending e = any_ending(types.out, l.out, 1);
    QUERY_AND_RUN(work_of(x, w, e.out), mulacc_conv_query, mulacc_conv, x, w, e.out, l.params,
                  e.epilogue);
}

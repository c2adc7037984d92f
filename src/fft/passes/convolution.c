/* Convolutions of signals, by transforms. */
#include "fft/passes/planner.h"

/* A convolution whose `a` is the longer along the first of the axes. */
struct convolution {
    struct array a, b, out;
    bool conjugates_a, conjugates_b;
    int count, axis[MULACC_MAX_RANK];
    int64_t start[MULACC_MAX_RANK + 1];
};

/* A block is at least this many times the taps, so at most a quarter of its outputs are dropped. */
enum { BLOCK_OVER_TAPS = 4 };

/* Convolves along one axis in one pass, by overlap-save if a whole line is too long. */
static void convolve_in_one_pass(struct planner *p, const struct convolution *c) {
    const int axis = c->axis[0];
    const int64_t start = c->start[axis], taps = c->b.size[axis], outputs = c->out.size[axis];
    const int64_t whole =
        max64(max64(c->a.size[axis] + taps - 1 - start, start + outputs), c->a.size[axis]);
    int block = p->engine->shortest_block;
    while (block < BLOCK_OVER_TAPS * taps && 2 * block <= p->engine->longest_pass)
        block *= 2;
    const bool overlaps = whole > block;
    const int length = overlaps ? block : (int)min64(block, mla_fast_pass_length(p, whole));
    const int skip = overlaps ? (int)taps - 1 : 0, hop = length - skip;

    struct pass_batch filters = mla_lines_along(&c->b, axis, &c->b, &c->b, NULL);
    struct pass_operand in = along(&c->b, axis);
    const struct pass_operand spectrum = mla_new_lines(p, length, &filters);
    in.conjugates = c->conjugates_b;
    mla_transform_lines(p, in, spectrum, &filters, length, false, 1);

    struct global_pass pass = {.in = along(&c->a, axis),
                               .out = along(&c->out, axis),
                               .batch = mla_lines_along(&c->out, axis, &c->a, &c->out, NULL),
                               .n = length,
                               .scale = 1.0 / length,
                               .spectrum = spectrum.data,
                               .skip = skip};
    for (int i = 0; i < filters.rank; i++)
        pass.batch.axis[i].multiplier = filters.axis[i].size > 1 ? filters.axis[i].out : 0;
    pass.in.conjugates = c->conjugates_a;
    pass.out.conjugates = true;
    pass.in.first = overlaps ? (int)start - skip : 0;
    pass.out.first = overlaps ? -skip : -(int)start;
    append(&pass.batch, (struct pass_axis){.size = overlaps ? div_up(outputs, hop) : 1,
                                           .in_index = hop,
                                           .out_index = hop});
    p->fuses = true;
    mla_enqueue_pass(p, &pass);
}

/* Transforms `from` along the convolved axes, padded with zeros to the sizes of `to`. */
static void transform_padded(struct planner *p, const struct convolution *c, struct array from,
                             const struct array *to, bool conjugates) {
    for (int i = 0; i < c->count; i++) {
        const int axis = c->axis[i];
        const struct pass_batch lines = mla_lines_along(&from, axis, &from, to, NULL);
        struct pass_operand in = along(&from, axis);
        in.conjugates = conjugates && i == 0;
        mla_transform_lines(p, in, along(to, axis), &lines, (int)to->size[axis], false, 1);
        from.data = to->data;
        from.is_real = false;
        from.size[axis] = to->size[axis];
        for (int a = 0; a < from.rank; a++)
            from.stride[a] = to->stride[a];
    }
}

/* Transforms both operands whole. Their spectra are multiplied as the first inverse reads them. */
static void convolve_by_spectra(struct planner *p, const struct convolution *c) {
    struct array a = c->a, product = c->out, spectra = c->b;
    double points = 1;
    for (int axis = 0; axis < a.rank; axis++)
        a.size[axis] = c->out.size[axis];
    for (int i = 0; i < c->count; i++) {
        const int axis = c->axis[i];
        a.size[axis] = c->a.size[axis];
        product.size[axis] = spectra.size[axis] =
            mla_fast_pass_length(p, c->a.size[axis] + c->b.size[axis] - 1);
        points *= (double)product.size[axis];
    }
    product = mla_new_array(p, &product, false);
    spectra = mla_new_array(p, &spectra, false);
    transform_padded(p, c, a, &product, c->conjugates_a);
    transform_padded(p, c, c->b, &spectra, c->conjugates_b);
    for (int i = 0; i < c->count; i++) {
        const int axis = c->axis[i];
        const bool is_last = i + 1 == c->count;
        const struct array *to = is_last ? &c->out : &product;
        const struct pass_batch lines = mla_lines_along(&product, axis, &product, to, &spectra);
        struct pass_operand in = along(&product, axis), out = along(to, axis);
        in.multiplier = i == 0 ? spectra.data : NULL;
        in.multiplier_stride = spectra.stride[axis];
        out.first = is_last ? -(int)c->start[axis] : 0;
        mla_transform_lines(p, in, out, &lines, in.count, true, is_last ? 1 / points : 1);
        product.data += c->start[axis] * product.stride[axis];
        product.size[axis] = c->out.size[axis];
    }
}

static struct convolution convolution_of(const struct device_signal *s) {
    struct convolution c = {mla_array_of(&s->a), mla_array_of(&s->b), mla_array_of(&s->out),
                            .conjugates_b = s->conjugates_b};
    for (int axis = s->out.rank - 1; axis >= 0; axis--) {
        c.start[axis] = s->start[axis];
        if (s->convolved >> axis & 1)
            c.axis[c.count++] = axis;
    }
    if (!c.count) { /* A product of elements is a convolution along a new axis of size 1. */
        const int axis = c.axis[c.count++] = s->out.rank;
        c.a.size[axis] = c.b.size[axis] = c.out.size[axis] = 1;
        c.a.rank = c.b.rank = c.out.rank = axis + 1;
    }
    if (c.a.size[c.axis[0]] < c.b.size[c.axis[0]]) {
        const struct array shorter = c.a;
        c.a = c.b;
        c.b = shorter;
        c.conjugates_a = s->conjugates_b;
        c.conjugates_b = false;
    }
    return c;
}

static void plan_signal(struct planner *p, const void *problem) {
    const struct device_signal *signal = problem;
    const struct convolution c = convolution_of(signal);
    if (c.count == 1 && BLOCK_OVER_TAPS * c.b.size[c.axis[0]] <= p->engine->longest_pass)
        convolve_in_one_pass(p, &c);
    else
        convolve_by_spectra(p, &c);
    if (!signal->is_guarded)
        return;
    char *scratch = mla_take_scratch(p, div_up(p->engine->guard_bytes, p->bytes));
    if (p->runs && !p->status)
        p->status = p->engine->guard(p->engine->user, signal, scratch);
}

mulacc_status mla_signal_by_passes(const struct device_call *call, const struct fft_engine *engine,
                                   const struct device_signal *signal, mulacc_choice *choice) {
    if (signal->is_guarded && !engine->guard)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the %s back end has no convolution of signals that keeps outliers local; "
                    "params.algorithm must be the FFT",
                    call->backend_name);
    mulacc_tensor full = signal->out;
    for (int axis = 0; axis < full.rank; axis++)
        if (signal->convolved >> axis & 1)
            full.size[axis] = signal->a.size[axis] + signal->b.size[axis];
    TRY(mla_check_pass_size(call, engine, &full, signal->convolved));
    TRY(mla_plan_and_run(call, engine, full.type, plan_signal, signal, choice));
    choice->method = "fft";
    return MULACC_OK;
}

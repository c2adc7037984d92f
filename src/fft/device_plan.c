/* Decomposes transforms and convolutions of any length and rank into global passes. It is linked
 * into each back end's plug-in.
 *
 * There are no tables, so nothing is kept between calls. Each call is planned twice: once to add up
 * its scratch, and then to enqueue its passes. */
#include "fft/device.h"

#include <math.h>

#include "base/error.h"
#include "base/type.h"

/* An f64 complex number is the largest thing in scratch. */
enum { SCRATCH_ALIGNMENT = 16 };

struct planner {
    const struct fft_engine *engine;
    bool is_double;
    int bytes; /* of a complex number */

    bool runs;
    mulacc_status status; /* After a failure nothing more is enqueued. */
    char *scratch;
    int64_t used, peak;

    bool splits, fuses; /* for the name of the method */
};

/* A tensor with strides in bytes, and room for one more axis. */
struct array {
    char *data;
    bool is_real;
    int rank;
    int64_t size[MULACC_MAX_RANK + 1], stride[MULACC_MAX_RANK + 1];
};

/* ---- Lengths ---- */

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_FACTORS deep */
static bool split_into(int64_t n, int count, int most, int *factor) {
    if (count == 1) {
        *factor = (int)min64(n, most);
        return n <= most;
    }
    /* The margin keeps an exact root from being rounded up. */
    const int64_t even = (int64_t)ceil(pow((double)n, 1.0 / count) - 1e-9);
    for (*factor = (int)even; *factor <= min64(most, n); ++*factor)
        if (n % *factor == 0 && split_into(n / *factor, count - 1, *factor, factor + 1))
            return true;
    return false;
}

int mla_even_factors(int64_t n, int most, int factor[MOST_FACTORS]) {
    ASSUME(n >= 1 && n <= INT32_MAX);
    for (int count = 1; count <= MOST_FACTORS; count++)
        if (split_into(n, count, most, factor))
            return count;
    return 0;
}

static bool is_smooth(int n) {
    static const int primes[] = {2, 3, 5, 7, 11, 13};
    for (int i = 0; i < COUNT(primes); i++)
        while (n % primes[i] == 0)
            n /= primes[i];
    return n == 1;
}

/* Returns the length, from `least` up, that should be the quickest. A radix costs about the same
 * for each element whatever its size, and reading and writing cost as much as one more. */
static int fast_length(const struct planner *p, int64_t least) {
    static const int odd_parts[] = {1, 3, 5, 9, 15, 25, 45, 75, 125, 225};
    const double power_of_two_discount = 0.9; /* an estimate */
    int64_t best = 0;
    double lowest = INFINITY;
    for (int i = 0; i < COUNT(odd_parts); i++) {
        int64_t n = odd_parts[i];
        while (n < least)
            n *= 2;
        int radix[MOST_FACTORS];
        const int radices = mla_even_factors(n, p->engine->largest_radix, radix);
        const double cost = (double)(n * (radices + 1)) * (i ? 1 : power_of_two_discount);
        if (cost < lowest) {
            best = n;
            lowest = cost;
        }
    }
    return (int)best;
}

/* ---- Operands and scratch ---- */

/* Reserves `count` complex numbers. A step gives its scratch back by restoring `used`. */
static char *take(struct planner *p, int64_t count) {
    char *memory = p->scratch + p->used;
    p->peak = max64(p->peak, p->used + count * p->bytes);
    p->used += round_up(count * p->bytes, SCRATCH_ALIGNMENT);
    return memory;
}

static struct pass_operand complex_line(char *data, int64_t stride, int count) {
    return (struct pass_operand){.data = data, .stride = stride, .count = count, .step = 1};
}

static struct pass_operand along(const struct array *x, int axis) {
    struct pass_operand line = complex_line(x->data, x->stride[axis], (int)x->size[axis]);
    line.is_real = x->is_real;
    return line;
}

/* Makes dense lines in scratch, and points the batch's output at them. */
static struct pass_operand new_lines(struct planner *p, int n, struct pass_batch *batch) {
    int64_t count = n;
    for (int i = 0; i < batch->rank; i++) {
        batch->axis[i].out = count * p->bytes;
        count *= batch->axis[i].size;
    }
    return complex_line(take(p, count), p->bytes, n);
}

/* Makes a row-major complex array in scratch. */
static struct array new_array(struct planner *p, const struct array *shape) {
    struct array x = *shape;
    int64_t count = 1;
    for (int i = x.rank; i--; count *= x.size[i])
        x.stride[i] = x.size[i] > 1 ? count * p->bytes : 0;
    x.is_real = false;
    x.data = take(p, count);
    return x;
}

static struct array array_of(const mulacc_tensor *t) {
    struct array x = {.data = t->data, .is_real = !is_complex(t->type), .rank = t->rank};
    for (int i = 0; i < t->rank; i++) {
        x.size[i] = t->size[i];
        x.stride[i] = t->size[i] > 1 ? t->stride[i] * type_bytes(t->type) : 0;
    }
    return x;
}

static void append(struct pass_batch *batch, struct pass_axis axis) {
    ASSUME(batch->rank < MOST_PASS_AXES);
    batch->axis[batch->rank++] = axis;
}

/* The lines along one axis, of which there are as many as `like` has. `multiplier` may be NULL. */
static struct pass_batch batch_of(const struct array *like, int axis, const struct array *in,
                                  const struct array *out, const struct array *multiplier) {
    struct pass_batch batch = {0};
    for (int i = 0; i < like->rank; i++)
        if (i != axis)
            append(&batch,
                   (struct pass_axis){.size = like->size[i],
                                      .in = in->stride[i],
                                      .out = out->stride[i],
                                      .multiplier = multiplier ? multiplier->stride[i] : 0});
    return batch;
}

static void enqueue(struct planner *p, struct global_pass *pass) {
    ASSUME(pass->n <= p->engine->longest_pass);
    pass->is_double = p->is_double;
    if (p->runs && !p->status)
        p->status = p->engine->run_pass(p->engine->user, pass);
}

/* ---- Transforms along one axis ---- */

/* Transforms lines of a smooth length, by Stockham's algorithm if they need several passes. An
 * inverse transform is a forward one between two conjugations.
 *
 * A pass takes its input as [length][rest][done] and leaves it as [rest][length][done]. So only the
 * last can be in place, and the one before it writes to the output if that can hold it. */
static void transform_smooth(struct planner *p, struct pass_operand in, struct pass_operand out,
                             const struct pass_batch *lines, int n, bool inverse, double scale) {
    in.conjugates ^= inverse;
    out.conjugates ^= inverse;
    int lengths[MOST_FACTORS] = {n};
    const int passes = n <= p->engine->longest_pass
                           ? 1
                           : mla_even_factors(n, p->engine->longest_split_pass, lengths);
    ASSUME(passes);
    const bool output_holds_it =
        !out.is_real && out.count >= n && !out.first && (passes > 2 || out.data != in.data);
    p->splits |= passes > 1;
    const int64_t mark = p->used;
    struct pass_batch batch = *lines;
    for (int i = 0, done = 1; i < passes; done *= lengths[i++]) {
        const int length = lengths[i], rest = n / length / done;
        const bool is_last = i + 1 == passes;
        for (int a = 0; a < batch.rank; a++)
            batch.axis[a].out = lines->axis[a].out;
        const struct pass_operand to = is_last ? out
                                       : output_holds_it && i + 2 == passes
                                           ? complex_line(out.data, out.stride, n)
                                           : new_lines(p, n, &batch);
        struct global_pass pass = {.in = in,
                                   .out = to,
                                   .batch = batch,
                                   .n = length,
                                   .scale = is_last ? scale : 1,
                                   .twiddle_period = rest > 1 ? length * rest : 0};
        pass.in.step = rest * done;
        pass.out.step = done;
        append(&pass.batch, (struct pass_axis){.size = done, .in_index = 1, .out_index = 1});
        append(&pass.batch,
               (struct pass_axis){
                   .size = rest, .in_index = done, .out_index = done * length, .twiddle = 1});
        enqueue(p, &pass);
        in = to;
        for (int a = 0; a < batch.rank; a++)
            batch.axis[a].in = batch.axis[a].out;
    }
    p->used = mark;
}

/* Transforms lines of any length as convolutions with a chirp, which is Bluestein's algorithm. */
static void transform_by_chirp(struct planner *p, struct pass_operand in, struct pass_operand out,
                               const struct pass_batch *lines, int n, bool inverse, double scale) {
    const int length = fast_length(p, 2 * (int64_t)n - 1);
    const int64_t mark = p->used;
    char *chirp = take(p, n), *spectrum = take(p, length);
    if (p->runs && !p->status)
        p->status = p->engine->fill_chirp(
            p->engine->user, &(struct chirp){chirp, spectrum, n, length, inverse, p->is_double});
    const struct pass_operand wrapped = complex_line(spectrum, p->bytes, length);
    transform_smooth(p, wrapped, wrapped, &(struct pass_batch){0}, length, false, 1);
    in.multiplier = out.multiplier = chirp;
    in.multiplier_stride = out.multiplier_stride = p->bytes;
    if (length <= p->engine->longest_pass) {
        p->fuses = out.conjugates = true;
        enqueue(p, &(struct global_pass){.in = in,
                                         .out = out,
                                         .batch = *lines,
                                         .n = length,
                                         .scale = scale / length,
                                         .spectrum = spectrum});
    } else {
        struct pass_batch forward = *lines, backward = *lines;
        struct pass_operand middle = new_lines(p, length, &forward);
        transform_smooth(p, in, middle, &forward, length, false, 1);
        middle.multiplier = spectrum;
        middle.multiplier_stride = p->bytes;
        for (int a = 0; a < backward.rank; a++)
            backward.axis[a].in = forward.axis[a].out;
        transform_smooth(p, middle, out, &backward, length, true, scale / length);
    }
    p->used = mark;
}

/* ---- Whole problems ---- */

/* Reals go through complex passes. The halved axis comes first from them, and last to them. */
static void plan_fft(struct planner *p, const void *problem) {
    const struct device_fft *fft = problem;
    struct array from = array_of(&fft->in);
    const struct array out = array_of(&fft->out);
    int order[MULACC_MAX_RANK], count = 0;
    if (fft->halved >= 0 && from.is_real)
        order[count++] = fft->halved;
    for (int axis = from.rank - 1; axis >= 0; axis--)
        if (fft->params.kind[axis] && axis != fft->halved)
            order[count++] = axis;
    if (fft->halved >= 0 && !from.is_real)
        order[count++] = fft->halved;
    const struct array between = out.is_real && count > 1 ? new_array(p, &from) : out;
    for (int i = 0; i < count; i++) {
        const int axis = order[i];
        const bool is_last = i + 1 == count;
        const struct array *to = is_last ? &out : &between;
        const int n = (int)max64(from.size[axis], to->size[axis]);
        const struct pass_batch lines = batch_of(to, axis, &from, to, NULL);
        struct pass_operand in = along(&from, axis);
        in.count = n;
        in.mirror = to->is_real ? n : 0;
        (is_smooth(n) ? transform_smooth : transform_by_chirp)(
            p, in, along(to, axis), &lines, n, fft->params.kind[axis] == MULACC_FFT_INVERSE,
            is_last ? fft->params.scale : 1);
        from = *to;
    }
}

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
    const int length = overlaps ? block : (int)min64(block, fast_length(p, whole));
    const int skip = overlaps ? (int)taps - 1 : 0, hop = length - skip;

    struct pass_batch filters = batch_of(&c->b, axis, &c->b, &c->b, NULL);
    struct pass_operand in = along(&c->b, axis);
    const struct pass_operand spectrum = new_lines(p, length, &filters);
    in.conjugates = c->conjugates_b;
    transform_smooth(p, in, spectrum, &filters, length, false, 1);

    struct global_pass pass = {.in = along(&c->a, axis),
                               .out = along(&c->out, axis),
                               .batch = batch_of(&c->out, axis, &c->a, &c->out, NULL),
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
    enqueue(p, &pass);
}

/* Transforms `from` along the convolved axes, padded with zeros to the sizes of `to`. */
static void transform_padded(struct planner *p, const struct convolution *c, struct array from,
                             const struct array *to, bool conjugates) {
    for (int i = 0; i < c->count; i++) {
        const int axis = c->axis[i];
        const struct pass_batch lines = batch_of(&from, axis, &from, to, NULL);
        struct pass_operand in = along(&from, axis);
        in.conjugates = conjugates && i == 0;
        transform_smooth(p, in, along(to, axis), &lines, (int)to->size[axis], false, 1);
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
            fast_length(p, c->a.size[axis] + c->b.size[axis] - 1);
        points *= (double)product.size[axis];
    }
    product = new_array(p, &product);
    spectra = new_array(p, &spectra);
    transform_padded(p, c, a, &product, c->conjugates_a);
    transform_padded(p, c, c->b, &spectra, c->conjugates_b);
    for (int i = 0; i < c->count; i++) {
        const int axis = c->axis[i];
        const bool is_last = i + 1 == c->count;
        const struct array *to = is_last ? &c->out : &product;
        const struct pass_batch lines = batch_of(&product, axis, &product, to, &spectra);
        struct pass_operand in = along(&product, axis), out = along(to, axis);
        in.multiplier = i == 0 ? spectra.data : NULL;
        in.multiplier_stride = spectra.stride[axis];
        out.first = is_last ? -(int)c->start[axis] : 0;
        transform_smooth(p, in, out, &lines, in.count, true, is_last ? 1 / points : 1);
        product.data += c->start[axis] * product.stride[axis];
        product.size[axis] = c->out.size[axis];
    }
}

static struct convolution convolution_of(const struct device_signal *s) {
    struct convolution c = {array_of(&s->a), array_of(&s->b), array_of(&s->out),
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
    char *scratch = take(p, div_up(p->engine->guard_bytes, p->bytes));
    if (p->runs && !p->status)
        p->status = p->engine->guard(p->engine->user, signal, scratch);
}

static mulacc_status plan_and_run(const struct device_call *call, const struct fft_engine *engine,
                                  mulacc_type type, void (*plan)(struct planner *, const void *),
                                  const void *problem, mulacc_choice *choice) {
    const struct planner fresh = {.engine = engine,
                                  .is_double = real_type(type) == MULACC_F64,
                                  .bytes = (int)type_bytes(complex_type(type))};
    struct planner p = fresh;
    /* Until it runs, addresses in scratch only have to differ from the operands'. */
    p.scratch = (char *)SCRATCH_ALIGNMENT; /* NOLINT(performance-no-int-to-ptr) */
    plan(&p, problem);
    const int64_t bytes = p.peak;
    *choice = (mulacc_choice){sizeof *choice, 1, bytes ? bytes + SCRATCH_ALIGNMENT - 1 : 0,
                              engine->kernel,
                              p.splits  ? "split"
                              : p.fuses ? "fused"
                                        : "one pass"};
    if (!call->runs)
        return MULACC_OK;
    p = fresh;
    p.runs = true;
    if (bytes)
        TRY(engine->borrow(engine->user, bytes, SCRATCH_ALIGNMENT, &p.scratch));
    plan(&p, problem);
    return p.status;
}

/* `transformed` has a bit for each axis whose length is limited. */
static mulacc_status check_size(const struct device_call *call, const struct fft_engine *engine,
                                const mulacc_tensor *t, uint32_t transformed) {
    ASSUME(engine->most_elements <= INT32_MAX && engine->longest_axis <= 1 << 28);
    double elements = 1;
    bool is_too_long = false;
    for (int axis = 0; axis < t->rank; axis++) {
        elements *= (double)t->size[axis];
        is_too_long |= transformed >> axis & 1 && t->size[axis] > engine->longest_axis;
    }
    if (is_too_long || elements > (double)engine->most_elements)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "on the %s back end, a transform has at most %lld elements, and at most %d "
                    "along an axis",
                    call->backend_name, (long long)engine->most_elements, engine->longest_axis);
    return MULACC_OK;
}

mulacc_status mla_fft_by_passes(const struct device_call *call, const struct fft_engine *engine,
                                const struct device_fft *fft, mulacc_choice *choice) {
    uint32_t transformed = 0;
    for (int axis = 0; axis < fft->in.rank; axis++)
        transformed |= (fft->params.kind[axis] ? 1U : 0) << axis;
    TRY(check_size(call, engine, &fft->in, transformed));
    TRY(check_size(call, engine, &fft->out, transformed));
    return plan_and_run(call, engine, fft->in.type, plan_fft, fft, choice);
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
    TRY(check_size(call, engine, &full, signal->convolved));
    TRY(plan_and_run(call, engine, full.type, plan_signal, signal, choice));
    choice->method = "fft";
    return MULACC_OK;
}

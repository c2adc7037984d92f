/* Orders a transform's axes, and chooses for each whether lines or lanes fill the vectors. */
#include "fft/plan.h"

#include <math.h>
#include <string.h>

#include "base/tensor.h"
#include "fft/lanes.h"

/* Short lines go through each step in groups that fill this much of L1, if a group has enough. */
enum { GROUP_BYTES = 8 * KIB, LEAST_GROUP = 8 };

/* The lines of a group share up to this much of the cost of their steps' calls. */
enum { SHARED_CALLS_COST = 150 };

/* Only a line that fits L1 is prefetched whole. */
enum { PREFETCHED_LINE_BYTES = 32 * KIB };

/* Lanes may not take much more memory than their lines do: this much, and twice the bytes of a few
 * lines, but never more than the last. */
enum { FREE_LANES_BYTES = 60 * KIB, COUNTED_LINES = 64, MOST_LANES_BYTES = 7 * MIB };

/* This is the transform that one stage applies to each of its lines. */
struct task {
    mulacc_fft_kind kind;
    int64_t n;
    bool orthogonal;
    double scale;
};

static ptrdiff_t byte_stride(const mulacc_tensor *t, int axis) {
    return broadcast_stride(t, t->rank - 1 - axis);
}

static ptrdiff_t distance_of(struct batch_loop loop) {
    return abs64(loop.in) / 2 + abs64(loop.out) / 2;
}

/* Lists the other axes, smallest stride first, and merges those that continue each other. */
static void find_loops(struct stage *s, const mulacc_tensor *in, const mulacc_tensor *out,
                       int axis) {
    int count = 0;
    for (int other = 0; other < in->rank; other++) {
        const struct batch_loop loop = {in->size[other], byte_stride(in, other),
                                        byte_stride(out, other)};
        if (other == axis || loop.size == 1)
            continue;
        int at = count++;
        for (; at && distance_of(s->loop[at - 1]) > distance_of(loop); at--)
            s->loop[at] = s->loop[at - 1];
        s->loop[at] = loop;
    }
    s->loops = 1;
    if (!count)
        s->loop[0] = (struct batch_loop){1, 0, 0};
    for (int i = 1; i < count; i++) {
        struct batch_loop *last = &s->loop[s->loops - 1];
        if (s->loop[i].in - last->in == last->in * (last->size - 1) &&
            s->loop[i].out - last->out == last->out * (last->size - 1))
            last->size *= s->loop[i].size;
        else
            s->loop[s->loops++] = s->loop[i];
    }
}

static struct lines lines_along(const mulacc_tensor *t, int axis) {
    return (struct lines){t->size[axis], is_complex(t->type) ? 2 : 1,
                          t->size[axis] == 1 ? type_bytes(t->type) : byte_stride(t, axis), 0};
}

static void add_transform(struct builder *b, const struct stage *s, const struct task *t) {
    const int sign = t->kind == MULACC_FFT_FORWARD ? -1 : 1;
    if (s->in.parts == 1 && s->out.parts == 1)
        mla_add_real_to_real(b, t->kind, t->n, t->orthogonal, t->scale);
    else if (s->in.parts == 1)
        mla_add_real_to_complex(b, t->n, sign, t->scale);
    else if (s->out.parts == 1)
        mla_add_complex_to_real(b, t->n, sign, t->scale);
    else
        mla_add_complex(b, t->n, sign, t->scale);
}

/* Returns the cost of moving one real of a strided line, which is more if each takes a cache line.
 */
static double stray_cost(const struct lines *l) {
    enum { SAME_LINE = 3, OWN_LINE = 12 };
    return abs64(l->along) < CACHE_LINE ? SAME_LINE : OWN_LINE;
}

static bool is_dense(const struct lines *l, const struct fft_kernel *k) {
    return l->along == (ptrdiff_t)l->parts * k->bytes;
}

static void add_strided_copy(struct builder *b, const struct lines *l, bool gathers) {
    if (is_dense(l, b->kernel))
        return;
    struct step *step = mla_add_step(b, gathers ? b->kernel->gather_line : b->kernel->scatter_line,
                                     l->length * l->parts, false, stray_cost(l) * b->kernel->lanes);
    step->n = l->length;
    step->m = l->parts;
    step->pitch = l->along;
}

/* Tells whether one call of one step does any number of lines, with no scratch. */
static bool is_one_call(const struct program *p) {
    return p->form == LINE && p->count == 1 && p->step->takes_many;
}

static void build_line(struct builder *b, struct stage *s, const struct task *t) {
    struct program *p = b->program = &s->program;
    *p = (struct program){.form = LINE, .kernel = b->kernel};
    add_strided_copy(b, &s->in, true);
    add_transform(b, s, t);
    const int computing = s->program.count;
    add_strided_copy(b, &s->out, false);
    s->together = 1;
    if (!isfinite(p->cost))
        return;
    mla_assign_buffers(p, 0, p->count > computing ? 0 : s->out.length * s->out.parts);

    /* Short lines go through each step together, which shares its call and overlaps their
     * latencies. Rader's algorithm has only one carry. */
    const int64_t fit = GROUP_BYTES / max64(s->out.length * s->out.parts * p->kernel->bytes,
                                            p->buffer_bytes[0] + p->buffer_bytes[1]);
    if (!p->carries && fit >= LEAST_GROUP)
        s->together = max64(1, min64(fit, s->loop[0].size));
    const double shared = is_one_call(p) ? STEP_CALL_COST : fmin(p->cost / 2, SHARED_CALLS_COST);
    p->cost -= (1 - 1 / (double)s->together) * shared;
}

/* Returns the cost of gathering `count` lines into lanes, or of scattering them. Dense lines are
 * transposed in log2(lanes) levels of shuffles, adjacent lines are loaded as they lie, and any
 * others move one real at a time. */
static double move_cost(const struct lines *l, const struct fft_kernel *k, int64_t count) {
    enum { CALL = 40, DENSE = 3, ADJACENT = 5, STRIDED = 2 };
    const double per_level = 1.5;
    const ptrdiff_t element = (ptrdiff_t)l->parts * k->bytes;
    const double each = l->along == element && l->length * l->parts >= k->lanes
                            ? DENSE + per_level * __builtin_ctz(k->lanes)
                        : l->apart == element
                            ? ADJACENT
                            : STRIDED + stray_cost(l) * (double)min64(count, k->lanes);
    return CALL + weight_of(k) * each * (double)(l->length * l->parts);
}

static bool is_in_columns(const struct stage *s, const struct fft_kernel *k) {
    const ptrdiff_t element = 2 * (ptrdiff_t)k->bytes;
    return s->in.parts + s->out.parts == 4 && s->loop[0].in == element && s->loop[0].out == element;
}

static void build_columns(struct builder *b, struct stage *s, const struct task *t) {
    const struct fft_kernel *k = b->kernel;
    const int64_t vectors = s->loop[0].size / k->lanes;
    int64_t total = t->n * 2 * k->bytes;
    for (int i = 0; i < s->loops; i++)
        total *= s->loop[i].size;
    s->in_walk = mla_column_walk(b, k, t->n, s->in.along, total);
    s->out_walk = directed(mla_column_walk(b, k, t->n, s->out.along, total), t->n,
                           t->kind == MULACC_FFT_FORWARD ? -1 : 1);
    const int64_t width = max64(1, min64(s->in_walk.width, vectors));
    /* A last vector that is not full is copied in and out, and split registers are zipped twice. */
    const double padding_cost = 60, zip_cost = 6;
    const double ragged = s->loop[0].size % k->lanes ? padding_cost / (double)(vectors + 1) : 0;
    s->together = width * k->lanes;
    s->program = (struct program){
        .form = LANES_FORM,
        .kernel = k,
        .method = "mixed radix",
        .cost = weight_of(k) * (double)t->n *
                (mla_lane_fft_cost(b, k, t->n) + (k->paired ? 0 : zip_cost) + ragged),
        .buffer_bytes = {width * s->in_walk.buffer_pitch, ragged ? s->in_walk.buffer_pitch : 0}};
    s->columns = mla_plan_lane_fft(b, k, t->n, true, t->scale);
}

static void build_lanes(struct builder *b, struct stage *s, const struct task *t) {
    const struct fft_kernel *k = b->kernel;
    struct program *p = b->program = &s->program;
    *p = (struct program){.form = LANES_FORM, .kernel = k};
    s->in.apart = s->loop[0].in;
    s->out.apart = s->loop[0].out;
    s->together = k->lanes;
    add_transform(b, s, t);
    mla_assign_buffers(p, s->in.length * s->in.parts, 0);
    p->cost += move_cost(&s->in, k, s->loop[0].size) + move_cost(&s->out, k, s->loop[0].size);
}

struct way {
    enum { BY_LINE, BY_COLUMNS, BY_LANES } how;
    int loop; /* the one whose lines go together */
    const struct fft_kernel *kernel;
};

static void build(struct builder *b, struct stage *s, const struct task *t, struct way way) {
    const struct fft_kernel *k = b->kernel = way.kernel;
    const struct batch_loop first = s->loop[way.loop];
    memmove(s->loop + 1, s->loop, way.loop * sizeof first);
    s->loop[0] = first;
    s->cost = INFINITY;
    if (way.how == BY_COLUMNS ? !is_in_columns(s, k) : k->paired)
        return;
    (way.how == BY_LINE      ? build_line
     : way.how == BY_COLUMNS ? build_columns
                             : build_lanes)(b, s, t);

    int64_t others = 1;
    for (int i = 1; i < s->loops; i++)
        others *= s->loop[i].size;
    const int lanes = way.how == BY_LINE ? 1 : k->lanes;
    const int64_t copies = way.how == BY_LINE ? s->together : 1;
    const int64_t line_bytes = s->out.length * s->out.parts * k->bytes;
    s->prefetches = way.how == BY_LINE && is_dense(&s->in, k) && is_dense(&s->out, k) &&
                    line_bytes <= PREFETCHED_LINE_BYTES &&
                    first.size * others > b->context->cpu.l2_bytes / line_bytes;
    s->units = div_up(first.size, s->together) * others;
    s->buffer_bytes =
        CARRY_BYTES + copies * (s->program.buffer_bytes[0] + s->program.buffer_bytes[1]);

    const int64_t allowed =
        FREE_LANES_BYTES + min64(first.size * others, COUNTED_LINES) * line_bytes * 2;
    if (way.how == BY_LINE || s->buffer_bytes <= min64(allowed, MOST_LANES_BYTES))
        s->cost = s->program.cost * (double)(div_up(first.size, lanes) * others);
}

static void plan_stage(struct builder *b, struct stage *s, const struct task *t) {
    const struct fft_kernel *const widest = b->kernel;
    struct way best = {BY_LINE, 0, widest};
    double least = INFINITY;
    for (int i = -1; i < 2 * s->loops; i++)
        for (const struct fft_kernel *k = widest; k;
             k = mla_next_fft_kernel(b->context, k->type, k)) {
            const struct way way = {i < 0 ? BY_LINE : i % 2 ? BY_LANES : BY_COLUMNS, i / 2, k};
            const int64_t lines = s->loop[way.loop].size;
            /* One long line gains nothing from lanes, nor many lines from narrow vectors. */
            if (way.how != BY_LINE &&
                ((lines == 1 && t->n > LARGEST_RADIX) ||
                 (k->lanes < widest->lanes && !k->paired && lines >= 4 * (int64_t)widest->lanes)))
                continue;
            struct stage trial = *s;
            build(&(struct builder){.context = b->context}, &trial, t, way);
            if (trial.cost < least) {
                least = trial.cost;
                best = way;
            }
            if (way.how == BY_LINE) /* Its steps choose among the kernels themselves. */
                break;
        }
    build(b, s, t, best);
    b->kernel = widest;
}

/* The halved axis goes where the data is real. The others go nearest first. */
static int order_axes(const struct fft_problem *p, int axes[MULACC_MAX_RANK]) {
    const int64_t halved = is_complex(p->in.type) ? INT64_MAX : -1;
    int64_t key[MULACC_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < p->in.rank; axis++) {
        if (!p->params.kind[axis])
            continue;
        key[axis] = axis == p->halved ? halved : abs64(byte_stride(&p->in, axis));
        int at = count++;
        for (; at && key[axes[at - 1]] > key[axis]; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return count;
}

/* Makes the tensor dense, with its axes in the same order in memory, and returns its bytes. */
static int64_t make_dense(mulacc_tensor *t) {
    const mulacc_tensor like = *t;
    int64_t elements = 1;
    for (int axis = 0; axis < t->rank; axis++) {
        elements *= t->size[axis];
        t->stride[axis] = 1;
        for (int other = 0; other < t->rank; other++) {
            const int64_t nearer =
                abs64(byte_stride(&like, axis)) - abs64(byte_stride(&like, other));
            if (nearer > 0 || (nearer == 0 && other > axis))
                t->stride[axis] *= t->size[other];
        }
    }
    return round_up(elements * type_bytes(t->type), CACHE_LINE);
}

/* A builder without storage only estimates, and `stages` then has room for one stage alone. */
static void plan_stages(struct builder *b, mulacc_fft_plan *plan, struct stage *stages) {
    const struct fft_problem *p = &plan->problem;
    int axes[MULACC_MAX_RANK];
    const int count = plan->count = p->empty ? 0 : order_axes(p, axes);

    /* A real output has no room for the spectrum, and the input must be kept. */
    mulacc_tensor array[ARRAYS] = {p->in, p->out, is_complex(p->in.type) ? p->in : p->out};
    const bool staged = count > 1 && (p->staged || (p->halved >= 0 && is_complex(p->in.type)));
    plan->staging_bytes = staged ? make_dense(&array[STAGING_ARRAY]) : 0;

    for (int i = 0, from = IN_ARRAY; i < count && !b->status; i++) {
        struct stage *s = b->storage ? &stages[i] : stages;
        const int axis = axes[i], to = staged && i < count - 1 ? STAGING_ARRAY : OUT_ARRAY;
        *s = (struct stage){.from = from,
                            .to = to,
                            .in = lines_along(&array[from], axis),
                            .out = lines_along(&array[to], axis)};
        find_loops(s, &array[from], &array[to], axis);
        const struct task t = {p->params.kind[axis],
                               s->in.parts == 1 ? s->in.length : s->out.length,
                               p->params.orthogonalize, i == count - 1 ? p->params.scale : 1};
        plan_stage(b, s, &t);
        plan->cost += s->cost;
        plan->serial_bytes = max64(plan->serial_bytes,
                                   plan->staging_bytes + s->buffer_bytes + s->program.local_bytes);
        from = to;
    }
}

const char *mla_fft_method(const mulacc_fft_plan *plan) { return plan->stage->program.method; }

int64_t mla_fft_serial_bytes(const struct cpu *cpu, const struct fft_problem *p) {
    const mulacc_context context = {.cpu = *cpu};
    struct builder b = {.context = &context,
                        .kernel = mla_next_fft_kernel(&context, real_type(p->in.type), NULL)};
    mulacc_fft_plan plan = {.problem = *p};
    struct stage stage;
    plan_stages(&b, &plan, &stage);
    return plan.serial_bytes;
}

mulacc_status mla_fft_plan(const mulacc_context *context, const struct fft_problem *p,
                           mulacc_fft_plan **result) {
    struct fft_storage storage = {context->allocator, NULL, 0};
    struct builder b = {.context = context,
                        .storage = &storage,
                        .kernel = mla_next_fft_kernel(context, real_type(p->in.type), NULL)};
    const int count = order_axes(p, (int[MULACC_MAX_RANK]){0});
    mulacc_fft_plan *plan =
        mla_fft_allocate(&b, (int64_t)(sizeof *plan + count * sizeof plan->stage[0]));
    if (!plan)
        return b.status;
    *plan = (mulacc_fft_plan){
        .features = b.kernel->features, .problem = *p, .stage = (struct stage *)(plan + 1)};
    plan_stages(&b, plan, plan->stage);
    if (b.status) {
        mla_fft_release(storage);
        return b.status;
    }
    const struct stage *s = plan->stage;
    plan->is_one_call =
        plan->count == 1 && s->loops == 1 && is_one_call(&s->program) && !s->prefetches;
    plan->storage = storage;
    *result = plan;
    return MULACC_OK;
}

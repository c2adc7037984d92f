/* The exported step of AdamW. Its tensors count as one run of elements, which the threads share. */
#include <math.h>
#include <stdio.h>

#include "nn/training/call.h"
#include "nn/training/map.h"

/* What an element costs, beside one of a simple pass, and the elements of a unit of work. Both are
 * estimates. */
enum { ELEMENT_COST = 3, UNIT = KIB };

/* The operands that have one element. */
enum { STEPS, RATE_SCALE, GRADIENT_SCALE, SCALARS };

static const char *const names[MAP_OPERANDS] = {"w", "g", "m", "v", "copies"};

/* An operand of the call, for finding overlaps. A scalar has the number -1. */
struct listed {
    struct operand operand;
    int64_t number;
    bool is_written;
};

struct job {
    struct nn_call call;
    mulacc_adamw_params params;
    struct operand scalar[SCALARS];
    int64_t count, elements;
    const mulacc_tensor *array[MAP_OPERANDS];
    struct scratch scratch;
    int64_t *start; /* the elements before each tensor, and after the last */
    struct adamw_step step;
};

static mulacc_status check_numbers(const mulacc_adamw_params *p) {
    static const char *const name[] = {"beta1", "beta2", "rate", "eps", "weight_decay"};
    const double value[] = {p->beta1, p->beta2, p->rate, p->eps, p->weight_decay};
    if (p->maximize != 0 && p->maximize != 1)
        return FAIL(MULACC_ERROR_ARGUMENT, "maximize is %d; it must be 0 or 1", p->maximize);
    for (int i = 0; i < COUNT(value); i++)
        if (!isgreaterequal(value[i], 0) || value[i] >= (i < 2 ? 1 : INFINITY))
            return FAIL(MULACC_ERROR_ARGUMENT, "%s is %g; it must be %s and not negative", name[i],
                        value[i], i < 2 ? "below 1" : "finite");
    return MULACC_OK;
}

static mulacc_status check_scalars(const mulacc_tensor *t, struct job *job) {
    struct operand *scalar = job->scalar;
    TRY((t && t->type == MULACC_F32 ? mla_nn_check_float : mla_check_indices)("t", t,
                                                                              &scalar[STEPS]));
    TRY(mla_nn_check_optional("rate_scale", job->params.rate_scale, &scalar[RATE_SCALE]));
    TRY(mla_nn_check_optional("gradient_scale", job->params.gradient_scale,
                              &scalar[GRADIENT_SCALE]));
    for (int i = 0; i < SCALARS; i++)
        for (int axis = 0; scalar[i].tensor && axis < scalar[i].tensor->rank; axis++)
            if (scalar[i].tensor->size[axis] != 1)
                return FAIL(MULACC_ERROR_ARGUMENT, "%s has the shape %s; it must have one element",
                            scalar[i].name, mla_shape_text(scalar[i].tensor).text);
    return MULACC_OK;
}

struct full_name {
    char text[32];
};

static struct full_name full_name(const char *name, int64_t number) {
    struct full_name full;
    snprintf(full.text, sizeof full.text, number < 0 ? "%s" : "%s[%lld]", name, (long long)number);
    return full;
}

static mulacc_status check_member(const struct job *job, int array, int64_t number,
                                  const char *name, struct operand *operand) {
    TRY(mla_nn_check_float(name, &job->array[array][number], operand));
    TRY(mla_nn_check_shape(operand, &job->array[WEIGHTS][number]));
    return array == GRADIENTS ? MULACC_OK : mla_check_self_overlap(operand);
}

static void sift_down(struct listed *heap, int64_t at, int64_t count) {
    const struct listed moved = heap[at];
    for (int64_t child = 2 * at + 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && heap[child + 1].operand.begin > heap[child].operand.begin;
        if (heap[child].operand.begin <= moved.operand.begin)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* In the order of their addresses, an operand can only overlap those that start before it ends. The
 * sort is a heapsort, since qsort may allocate. */
static mulacc_status check_overlaps(struct listed *list, int64_t count) {
    for (int64_t i = count / 2; i--;)
        sift_down(list, i, count);
    for (int64_t end = count - 1; end > 0; end--) {
        const struct listed last = list[0];
        list[0] = list[end];
        list[end] = last;
        sift_down(list, 0, end);
    }
    for (const struct listed *a = list; a < list + count; a++)
        for (const struct listed *b = a + 1; b < list + count && b->operand.begin < a->operand.end;
             b++)
            if ((a->is_written || b->is_written) && mla_check_disjoint(&a->operand, &b->operand))
                return FAIL(MULACC_ERROR_ARGUMENT, "%s overlaps %s; they must share no element",
                            full_name(a->operand.name, a->number).text,
                            full_name(b->operand.name, b->number).text);
    return MULACC_OK;
}

/* Checks the arrays of tensors, and sets `start`, in scratch that has been acquired. */
static mulacc_status check_tensors(struct job *job) {
    job->start = (int64_t *)job->scratch.shared;
    struct listed *list = (struct listed *)(job->start + job->count + 1), *next = list;
    job->elements = 0;
    ASSUME(job->array[WEIGHTS] || !job->count);
    for (int64_t i = 0; i < job->count; i++) {
        for (int array = 0; array < MAP_OPERANDS && job->array[array]; array++, next++) {
            *next = (struct listed){.number = i, .is_written = array != GRADIENTS};
            /* Only a failure needs the name with its number, which is slow to make. */
            if (check_member(job, array, i, names[array], &next->operand))
                return check_member(job, array, i, full_name(names[array], i).text, &next->operand);
        }
        const mulacc_tensor *w = &job->array[WEIGHTS][i];
        int64_t elements = has_elements(w);
        for (int axis = 0; axis < w->rank; axis++)
            elements *= w->size[axis];
        job->start[i] = job->elements;
        job->elements += elements;
        if (job->elements >> 59)
            return FAIL(MULACC_ERROR_ARGUMENT, "w has 2^59 elements or more in all");
    }
    job->start[job->count] = job->elements;
    for (int i = 0; i < SCALARS; i++)
        if (job->scalar[i].tensor)
            *next++ = (struct listed){job->scalar[i], -1, i == STEPS};
    return check_overlaps(list, next - list);
}

/* Checks all but the arrays' members, and sizes the scratch. */
static mulacc_status prepare(const mulacc_context *context, const mulacc_tensor *t,
                             const mulacc_adamw_params *given, const mulacc_options *options,
                             struct job *job) {
    TRY(mla_nn_begin("adamw", context, options, &job->call));
    job->params = (mulacc_adamw_params)MULACC_ADAMW_PARAMS_INIT;
    TRY(mla_read_struct("params", given, &job->params, sizeof job->params));
    TRY(check_numbers(&job->params));
    if (job->count < 0 || job->count > INT32_MAX)
        return FAIL(MULACC_ERROR_ARGUMENT, "count is %lld; it must be from 0 to 2^31 - 1",
                    (long long)job->count);
    for (int array = 0; array < COPIES && job->count; array++)
        if (!job->array[array])
            return FAIL(MULACC_ERROR_ARGUMENT, "%s is NULL; it must point to %lld tensors",
                        names[array], (long long)job->count);
    TRY(check_scalars(t, job));
    const int64_t bytes = (job->count + 1) * (int64_t)sizeof(int64_t) +
                          (job->count * MAP_OPERANDS + SCALARS) * (int64_t)sizeof(struct listed);
    job->scratch = (struct scratch){.threads = 1, .shared_bytes = round_up(bytes, CACHE_LINE)};
    return MULACC_OK;
}

static float read_scalar(const struct job *job, int which) {
    const mulacc_tensor *t = job->scalar[which].tensor;
    float value[MOST_LANES] = {1};
    if (t)
        job->call.kernel->read(&(struct line){.type = t->type}, t->data, 1, value);
    return value[0];
}

/* Unlike libm's, it has the same bits everywhere. It stops where 1 less the result is 1. */
static double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent && base > 0x1p-60; exponent >>= 1) {
        result *= exponent & 1 ? base : 1;
        base *= base;
    }
    return exponent ? 0 : result;
}

/* Counts the step, and sets its constants. The count stops where its type does. */
static mulacc_status start_step(struct job *job, float gradient_scale) {
    const mulacc_adamw_params *p = &job->params;
    const mulacc_tensor *t = job->scalar[STEPS].tensor;
    const double before =
        t->type == MULACC_F32 ? read_scalar(job, STEPS) : (double)load_index(t->data, t->type);
    if (!isgreaterequal(before, 0) || before >= 0x1p53 || before != (double)(int64_t)before)
        return FAIL(MULACC_ERROR_INDEX, "t is %g; it must count the steps so far", before);
    const int64_t steps = (int64_t)before + 1;
    if (t->type == MULACC_F32)
        memcpy(t->data, &(float){(float)steps}, sizeof(float));
    else
        store_index(t->data, t->type, t->type == MULACC_S32 ? min64(steps, INT32_MAX) : steps);
    const double rate = p->rate * read_scalar(job, RATE_SCALE);
    job->step =
        (struct adamw_step){.gradient_scale = p->maximize ? -gradient_scale : gradient_scale,
                            .beta = {(float)p->beta1, (float)p->beta2},
                            .complement = {(float)(1 - p->beta1), (float)(1 - p->beta2)},
                            .deviation_scale = (float)(1 / sqrt(1 - power(p->beta2, steps))),
                            .eps = (float)p->eps,
                            .kept = (float)(1 - rate * p->weight_decay),
                            .step = (float)(rate / (1 - power(p->beta1, steps)))};
    return MULACC_OK;
}

/* The tile at which an element of a tensor cuts it. It never falls as the element rises. */
static int64_t tile_of(const struct map *m, int64_t element, int64_t elements) {
    const int64_t tiles = m->tiling.axes.count;
    return element >= elements ? tiles : max64(0, element) / div_up(elements, tiles);
}

static void run_units(const void *argument, struct range units, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const int64_t begin = units.begin * UNIT, end = min64(job->elements, units.end * UNIT);
    struct map m = {.compute = mla_training_kernel(job->call.kernel)->adamw,
                    .constants = &job->step,
                    .cast = job->call.kernel->cast,
                    .reads = ~(1U << COPIES),
                    .writes = ~(1U << GRADIENTS)};
    int64_t i = 0;
    for (int64_t after = job->count; after - i > 1;) {
        const int64_t middle = (i + after) / 2;
        *(job->start[middle] <= begin ? &i : &after) = middle;
    }
    for (; job->start[i] < end; i++) {
        const int64_t elements = job->start[i + 1] - job->start[i];
        if (!elements)
            continue;
        slots tensor = {0};
        for (int array = 0; array < MAP_OPERANDS && job->array[array]; array++)
            tensor[array] = &job->array[array][i];
        mla_map_plan(tensor, &m);
        mla_map_run(&m, (struct range){tile_of(&m, begin - job->start[i], elements),
                                       tile_of(&m, end - job->start[i], elements)});
    }
}

static mulacc_status check_and_run(struct job *job) {
    TRY(check_tensors(job));
    const float gradient_scale = read_scalar(job, GRADIENT_SCALE);
    if (!isfinite(gradient_scale) || gradient_scale <= 0)
        return MULACC_OK;
    TRY(start_step(job, gradient_scale));
    if (!job->elements)
        return MULACC_OK;
    return mla_nn_parallel_for(&job->call, div_up(job->elements, UNIT), ELEMENT_COST * UNIT, 0,
                               run_units, job);
}

mulacc_status mulacc_adamw(const mulacc_context *context, int64_t count, const mulacc_tensor *w,
                           const mulacc_tensor *g, const mulacc_tensor *m, const mulacc_tensor *v,
                           const mulacc_tensor *copies, const mulacc_tensor *t,
                           const mulacc_adamw_params *params, const mulacc_options *options) {
    struct job job = {.count = count, .array = {w, g, m, v, copies}};
    TRY(prepare(context, t, params, options, &job));
    TRY(mla_acquire_scratch(job.call.context, &job.scratch, &job.call.options));
    const mulacc_status status = check_and_run(&job);
    mla_release_scratch(&job.scratch);
    TRY(status);
    return mla_nn_end(&job.call, count ? w : t);
}

mulacc_status mulacc_adamw_query(const mulacc_context *context, int64_t count,
                                 const mulacc_tensor *w, const mulacc_tensor *g,
                                 const mulacc_tensor *m, const mulacc_tensor *v,
                                 const mulacc_tensor *copies, const mulacc_tensor *t,
                                 const mulacc_adamw_params *params, const mulacc_options *options,
                                 mulacc_choice *choice) {
    struct job job = {.count = count, .array = {w, g, m, v, copies}};
    TRY(prepare(context, t, params, options, &job));
    TRY(mla_acquire_scratch(job.call.context, &job.scratch, NULL));
    const mulacc_status status = check_tensors(&job);
    mla_release_scratch(&job.scratch);
    TRY(status);
    return answer_query(&job.call, &job.scratch,
                        mla_nn_threads_for(&job.call, ELEMENT_COST * (double)job.elements), "fused",
                        choice);
}

/* The scratch, the operands and the two rounds of a plan. */
#include "fft/passes/planner.h"

/* An f64 complex number is the largest thing in scratch. */
enum { SCRATCH_ALIGNMENT = 16 };

char *mla_take_scratch(struct planner *p, int64_t count) {
    char *memory = p->scratch + p->used;
    p->peak = max64(p->peak, p->used + count * p->bytes);
    p->used += round_up(count * p->bytes, SCRATCH_ALIGNMENT);
    return memory;
}

struct pass_operand mla_new_lines(struct planner *p, int n, struct pass_batch *batch) {
    int64_t count = n;
    for (int i = 0; i < batch->rank; i++) {
        batch->axis[i].out = count * p->bytes;
        count *= batch->axis[i].size;
    }
    return complex_line(mla_take_scratch(p, count), p->bytes, n);
}

struct array mla_new_array(struct planner *p, const struct array *shape, bool is_real) {
    struct array x = *shape;
    const int each = is_real ? 2 : 1; /* in a complex number */
    int64_t count = 1;
    for (int i = x.rank; i--; count *= x.size[i])
        x.stride[i] = x.size[i] > 1 ? count * p->bytes / each : 0;
    x.is_real = is_real;
    x.data = mla_take_scratch(p, div_up(count, each));
    return x;
}

struct array mla_array_of(const mulacc_tensor *t) {
    struct array x = {.data = t->data, .is_real = !is_complex(t->type), .rank = t->rank};
    for (int i = 0; i < t->rank; i++) {
        x.size[i] = t->size[i];
        x.stride[i] = t->size[i] > 1 ? t->stride[i] * type_bytes(t->type) : 0;
    }
    return x;
}

struct pass_batch mla_lines_along(const struct array *like, int axis, const struct array *in,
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

void mla_enqueue_pass(struct planner *p, struct global_pass *pass) {
    ASSUME(pass->only_moves || pass->n <= p->engine->longest_pass);
    pass->is_double = p->is_double;
    if (p->runs && !p->status)
        p->status = p->engine->run_pass(p->engine->user, pass);
}

mulacc_status mla_plan_and_run(const struct device_call *call, const struct fft_engine *engine,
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

mulacc_status mla_check_pass_size(const struct device_call *call, const struct fft_engine *engine,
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

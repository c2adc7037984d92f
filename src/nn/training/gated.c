/* The exported gated activations and their gradient. */
#include "nn/training/call.h"
#include "nn/training/map.h"

/* What an element costs for each output, beside one of a simple pass. It is an estimate. */
enum { OUTPUT_COST = 3 };

static void run_tiles(const void *argument, struct range tiles, void *memory) {
    (void)memory;
    mla_map_run(argument, tiles);
}

/* `names` has those of the operands that the operator takes. */
static mulacc_status run(const char *name, const mulacc_context *context,
                         mulacc_activation activation, const double *clamp,
                         const char *const names[MAP_OPERANDS], const slots tensor,
                         const mulacc_options *options) {
    struct nn_call call;
    struct elementwise_problem bounds;
    struct operand operand[MAP_OPERANDS];
    const bool is_gradient = names[DUP];
    const int count = is_gradient ? MAP_OPERANDS : UP + 1, inputs = is_gradient ? 3 : 2;
    TRY(mla_nn_begin(name, context, options, &call));
    TRY(mla_nn_read_activation(activation, clamp, &bounds));
    for (int i = 0; i < count; i++)
        TRY(mla_nn_check_float(names[i], tensor[i], &operand[i]));
    for (int i = 0; i < count; i++)
        TRY(mla_nn_check_shape(&operand[i], tensor[GATE]));
    TRY(mla_nn_check_overlap(operand, count, 1, inputs));
    if (is_gradient) {
        operand[GATED] = operand[DUP];
        TRY(mla_nn_check_overlap(operand, DUP, 1, inputs));
    }
    if (is_empty(&operand[GATE]))
        return mla_nn_end(&call, tensor[GATE]);
    const struct training_kernel *kernel = mla_training_kernel(call.kernel);
    const struct gating gating = {activation, bounds.low, bounds.high};
    struct map m;
    m.compute = is_gradient ? kernel->gate_gradient : kernel->gate;
    m.constants = &gating;
    m.cast = call.kernel->cast;
    m.writes = 1 << GATED | 1 << DUP;
    m.reads = ~m.writes;
    mla_map_plan(tensor, &m);
    const int64_t cost = m.tiling.rows * m.tiling.columns * OUTPUT_COST * (count - inputs);
    TRY(mla_nn_parallel_for(&call, m.tiling.axes.count, cost, 0, run_tiles, &m));
    return mla_nn_end(&call, tensor[GATE]);
}

mulacc_status mulacc_activate_gated(const mulacc_context *context, mulacc_activation activation,
                                    const double *clamp, const mulacc_tensor *gate,
                                    const mulacc_tensor *up, const mulacc_tensor *out,
                                    const mulacc_options *options) {
    static const char *const names[MAP_OPERANDS] = {"out", "gate", "up"};
    return run("activate_gated", context, activation, clamp, names, (slots){out, gate, up},
               options);
}

mulacc_status mulacc_activate_gated_gradient(const mulacc_context *context,
                                             mulacc_activation activation, const double *clamp,
                                             const mulacc_tensor *gate, const mulacc_tensor *up,
                                             const mulacc_tensor *dy, const mulacc_tensor *dgate,
                                             const mulacc_tensor *dup,
                                             const mulacc_options *options) {
    static const char *const names[MAP_OPERANDS] = {"dgate", "gate", "up", "dy", "dup"};
    return run("activate_gated_gradient", context, activation, clamp, names,
               (slots){dgate, gate, up, dy, dup}, options);
}

/* Reads the weights back out of a plan, wherever its algorithm says that they lie. */
#include "format/export.h"

#include <string.h>

#include "base/error.h"
#include "conv/phases.h"
#include "conv/validate.h"

/* Returns a weight of at most 32 bits. */
static float load_weight(const char *at, int bytes, bool is_code) {
    if (bytes == 1)
        return *(const int8_t *)at;
    uint32_t bits;
    if (bytes == 2) {
        int16_t half;
        memcpy(&half, at, sizeof half);
        if (is_code)
            return half;
        bits = (uint32_t)(uint16_t)half << 16;
    } else {
        memcpy(&bits, at, sizeof bits);
    }
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Writes one tap of one output channel. Every value came from the output's type, so none rounds. */
static void export_tap(const mulacc_conv_plan *plan, const struct conversion_kernel *kernel,
                       const struct packed_channel *from, int64_t tap, struct run to) {
    const int64_t cg = plan->geometry.cg;
    const char *data = from->data + tap * from->tap;
    if (from->bytes == sizeof(double)) {
        kernel->convert(&(struct run){.codes = {(char *)data, from->word, MULACC_F64, 0}}, cg, &to,
                        false);
        return;
    }
    const bool is_code = has_integers(plan);
    const int depth = (int)sizeof(uint32_t) / from->bytes;
    _Alignas(CACHE_LINE) float values[RUN_BLOCK];
    for (int64_t first = 0; first < cg; first += RUN_BLOCK) {
        const int64_t count = min64(RUN_BLOCK, cg - first);
        for (int64_t c = 0; c < count; data += from->word)
            for (int d = 0; d < depth && c < count; d++, c++) {
                const float value = load_weight(data + from->within[d], from->bytes, is_code);
                values[c] = is_code ? value + from->zero : value;
            }
        const struct run out = run_after(to, first);
        kernel->convert(&(struct run){.codes = {(char *)values, sizeof(float), MULACC_F32, 0}},
                        count, &out, false);
    }
}

static void export_phase(const mulacc_conv_plan *plan, const struct conversion_kernel *kernel,
                         const struct filter *w, const struct axis *axis, const char *weights) {
    const int64_t taps[AXES] = {1, axis[DEPTH].taps, axis[HEIGHT].taps, axis[WIDTH].taps};
    for (int64_t group = 0; group < plan->geometry.groups; group++)
        for (int64_t out = 0; out < plan->geometry.kg; out++) {
            const struct packed_channel from =
                plan->algorithm->locate(plan, axis, group, out, weights);
            char *const channel = filter_at(*w, group, out).data;
            int64_t tap[AXES] = {0}, number = 0;
            do {
                const struct line to = {channel + offset_of(tap, w->tap), w->in, w->type, 0};
                export_tap(plan, kernel, &from, number++, (struct run){.codes = to});
            } while (next_index(tap, taps, AXES));
        }
}

/* In a transposed plan every group has the same entries, so the first group's serve. */
static void export_entries(const mulacc_conv_plan *plan, const float *from,
                           const mulacc_tensor *to) {
    const int axis = plan->geometry.params.transposed;
    for (int64_t i = 0; to && i < to->size[axis]; i++) {
        char *at = (char *)to->data + i * broadcast_stride(to, to->rank - 1 - axis);
        if (to->type == MULACC_S32)
            memcpy(at, &(int32_t){(int32_t)from[i]}, sizeof(int32_t));
        else
            memcpy(at, &from[i], sizeof(float));
    }
}

mulacc_status mla_conv_export(const mulacc_context *context, const mulacc_conv_plan *plan,
                              const mulacc_tensor *const given[PARTS], void *stream) {
    const struct geometry *g = &plan->geometry;
    if (!context->backend && !plan->algorithm->locate)
        return FAIL(MULACC_ERROR_UNSUPPORTED,
                    "the plan has the %s algorithm, which keeps only a rounded transform of the "
                    "weights, so they cannot be exported",
                    plan->algorithm->name);
    struct held_weights held = {plan->w, plan->w, plan->has_scales, plan->has_zeros};
    for (int axis = 0; axis < g->rank; axis++)
        if (axis != g->params.transposed)
            held.grid.size[axis] = min64(held.grid.size[axis], 1);
    struct operand out[PARTS];
    TRY(mla_check_export(&held, given, out));
    if (context->backend)
        return mla_device_export(context, stream, plan->on_device.part, out);
    if (!g->cg || !g->kg)
        return MULACC_OK;

    export_entries(plan, plan->scales, given[SCALE]);
    export_entries(plan, plan->zeros, given[ZERO]);
    const struct conversion_kernel *kernel = mla_conversion_kernel(context->cpu.features);
    int64_t phases[AXES], first_tap[AXES] = {0};
    mla_conv_count_phases(g, phases);
    do {
        struct filter w = mla_conv_filter_of(plan, given[CODES]);
        struct axis axis[AXES];
        const int64_t before = mla_conv_phase_filter(g, first_tap, &w, axis);
        export_phase(plan, kernel, &w, axis, plan->weights + before * plan->tap_bytes);
    } while (next_index(first_tap, phases, AXES));
    return MULACC_OK;
}

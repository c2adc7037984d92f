/* A transposed convolution as a product and a scatter. The product has a row for each input pixel,
 * and a column for each pair of an output channel and a tap, in the order of the weights. */
#include "conv/scatter.h"

#include <string.h>

#include "base/error.h"
#include "conv/phases.h"
#include "conv/task.h"

/* Whether one input channel's weights are adjacent, with the output channels first or last. */
static bool has_dense_rows(const struct filter *w, const struct conv_problem *p, int64_t bytes) {
    const bool channels_last = p->kg > 1 && w->out == bytes;
    int64_t expected = channels_last ? p->kg * bytes : bytes;
    for (int a = WIDTH; a > BATCH; expected *= p->axis[a--].taps)
        if (p->axis[a].taps > 1 && w->tap[a] != expected)
            return false;
    return channels_last || p->kg == 1 || w->out == expected;
}

static struct pixel_run input_run(const struct conv_problem *p) {
    const int64_t size[AXES] = {p->axis[BATCH].in, p->axis[DEPTH].in, p->axis[HEIGHT].in,
                                p->axis[WIDTH].in};
    return mla_conv_pixel_run(&p->image[A], 1, size);
}

/* In cycles on Zen 5: of adding a result and of starting a tap, of the further pass over an output;
 * and of what that spares, which is starting a phase and packing a weight. */
static const double adding_cost = 1.5, tap_cost = 60, output_cost = 0.15, phase_cost = 1800,
                    packing_cost = 0.6;

/* The scatter has one thread, so it may take only about 100 microseconds. */
enum { MOST_ELEMENTS = 256 * KIB };

bool mla_conv_suits_scattering(const mulacc_conv_plan *plan, const mulacc_tensor *w,
                               const struct conv_problem *p) {
    const struct geometry *g = &plan->geometry;
    if (!g->params.transposed || g->groups > 1 || g->params.algorithm > MULACC_CONV_FAST ||
        plan->flags & MULACC_REPRODUCIBLE || !p->image[OUT].data || !p->image[A].data ||
        p->kind->views != OPERANDS)
        return false;
    const double taps = (double)taps_of(p->axis), columns = taps * (double)p->kg;
    double results = columns;
    for (int a = 0; a < AXES; a++)
        results *= (double)p->axis[a].in;
    const double outputs = pixels_of(p->axis) * (double)p->kg;
    int64_t phases[AXES];
    mla_conv_count_phases(g, phases);
    const double spared =
        phase_cost * (double)product_of_axes(phases) + packing_cost * columns * (double)p->cg;
    if (results + outputs > MOST_ELEMENTS ||
        adding_cost * results + tap_cost * taps + output_cost * outputs > spared)
        return false;
    const struct filter filter = mla_conv_filter_of(plan, w);
    return has_dense_rows(&filter, p, plan->base->bytes) && input_run(p).outer <= 1;
}

/* One axis of a sum of two arrays. */
struct walk {
    int64_t count;
    ptrdiff_t from, to;
};

INLINE void add_block(bool is_f64, const char *from, char *to, struct walk outer,
                      struct walk inner) {
    for (int64_t i = 0; i < outer.count; i++, from += outer.from, to += outer.to)
        for (int64_t j = 0; j < inner.count; j++)
            if (is_f64)
                *(double *)(to + j * inner.to) += *(const double *)(from + j * inner.from);
            else
                *(float *)(to + j * inner.to) += *(const float *)(from + j * inner.from);
}

/* Adds one tap's results, for the input pixels from which it reaches an output. */
static void add_tap(const struct conv_problem *p, const int64_t tap[AXES], struct image results,
                    struct image acc) {
    int64_t count[AXES], index[AXES] = {0};
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &p->axis[a];
        const int64_t first = input_of(axis, 0, tap[a]);
        const int64_t begin = first_reaching(first, axis->stride, 0, axis->in);
        count[a] = first_reaching(first, axis->stride, axis->out, axis->in) - begin;
        if (count[a] <= 0)
            return;
        results.data += begin * results.step[a];
        acc.data += (first + begin * axis->stride) * acc.step[a];
        acc.step[a] *= count[a] > 1 ? axis->stride : 0;
    }
    const struct walk row = {count[WIDTH], results.step[WIDTH], acc.step[WIDTH]},
                      channels = {p->kg, results.channel, acc.channel};
    const struct walk outer = row.count > p->kg ? channels : row,
                      inner = row.count > p->kg ? row : channels;
    do {
        const char *from = results.data + offset_of(index, results.step);
        char *to = acc.data + offset_of(index, acc.step);
        if (p->kind->type == MULACC_F64)
            add_block(true, from, to, outer, inner);
        else
            add_block(false, from, to, outer, inner);
    } while (next_index(index, count, WIDTH));
}

/* `memory` holds the product, and has room for the accumulators at `acc_offset`. */
static void add_and_write(const mulacc_conv_plan *plan, const struct filter *w,
                          const struct conv_problem *p, const struct short_epilogue *epilogue,
                          char *memory, ptrdiff_t acc_offset) {
    const int64_t bytes = plan->base->bytes;
    const bool by_planes = p->image[OUT].channel != bytes;
    struct image results = {.channel = w->out}, acc = {.data = memory + acc_offset};
    struct region whole = {0};
    int64_t taps[AXES], tap[AXES] = {0};
    ptrdiff_t row = taps_of(p->axis) * p->kg * bytes, pixel = by_planes ? bytes : p->kg * bytes;
    for (int a = WIDTH; a >= BATCH; row *= p->axis[a].in, pixel *= p->axis[a--].out) {
        results.step[a] = row;
        acc.step[a] = pixel;
        whole.count[a] = p->axis[a].out;
        taps[a] = p->axis[a].taps;
    }
    acc.channel = by_planes ? pixel : bytes;
    memset(acc.data, 0, by_planes ? pixel * p->kg : pixel);
    do {
        results.data = memory + offset_of(tap, w->tap);
        add_tap(p, tap, results, acc);
    } while (next_index(tap, taps, AXES));
    mla_conv_epilogue(plan->base, p, epilogue, &whole, 0, p->kg, acc);
}

mulacc_status mla_conv_scatter(const mulacc_context *context, const mulacc_conv_plan *plan,
                               const mulacc_tensor *w, const struct conv_problem *p,
                               const mulacc_options *options, mulacc_choice *choice) {
    const struct filter filter = mla_conv_filter_of(plan, w);
    const struct image *x = &p->image[A];
    const struct pixel_run rows = input_run(p);
    const int64_t bytes = plan->base->bytes, n = taps_of(p->axis) * p->kg;
    struct gemm_problem product;
    struct gemm_plan how;
    /* The product's address is known only once there is scratch. */
    gemm_init_problem(
        &product, p->kind->type, rows.length, n, p->cg,
        (struct view){x->data, rows.length > 1 ? x->step[rows.axis] : bytes, x->channel},
        (struct view){filter.data, p->cg > 1 ? filter.in : bytes, bytes},
        (struct view){p->image[OUT].data, rows.length > 1 ? n * bytes : bytes, bytes});
    if (rows.outer)
        gemm_add_batch_axis(
            &product, p->axis[BATCH].in,
            (ptrdiff_t[OPERANDS]){[A] = x->step[BATCH], [OUT] = rows.length * n * bytes});
    const ptrdiff_t acc_offset = round_up(product.batch * rows.length * n * bytes, CACHE_LINE);
    const ptrdiff_t bias_offset =
        acc_offset + round_up((int64_t)pixels_of(p->axis) * p->kg * bytes, CACHE_LINE);
    mla_gemm_select(&product, &context->cpu, mla_call_threads(context, options), &how);

    struct short_epilogue epilogue;
    const bool is_short = mla_conv_shorten_epilogue(p, &epilogue);
    const ptrdiff_t own_offset = how.scratch.shared_bytes;
    how.scratch.shared_bytes += bias_offset + (is_short ? mla_conv_epilogue_bytes(p) : 0);
    *choice = (mulacc_choice){.threads = how.scratch.threads,
                              .workspace_bytes = mla_workspace_bytes(&how.scratch),
                              .kernel = how.kernel->name,
                              .method = "scatter"};
    if (!options)
        return MULACC_OK;
    TRY(mla_acquire_scratch(context, &how.scratch, options));
    char *const memory = product.view[OUT].data = how.scratch.shared + own_offset;
    mla_gemm_run(&product, &how);
    if (is_short)
        mla_conv_prepare_epilogue(p, &context->cpu, memory + bias_offset, &epilogue);
    add_and_write(plan, &filter, p, is_short ? &epilogue : NULL, memory, acc_offset);
    mla_release_scratch(&how.scratch);
    return MULACC_OK;
}

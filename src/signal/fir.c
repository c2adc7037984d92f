/* The exported streaming FIR filter. */
#include <math.h>

#include "runtime/trace.h"
#include "signal/problem.h"

/* A short block for short pieces of the stream, and the most efficient one for long pieces. */
enum { BLOCK_SIZES = 2 };

struct mulacc_fir {
    struct signal_problem problem; /* but for a call's data */
    struct blocks blocks[BLOCK_SIZES];
    int sizes; /* 0 for direct sums */
    struct allocator allocator;
    int64_t bytes;
    _Alignas(CACHE_LINE) char taps[]; /* reversed */
};

static mulacc_status add_blocks(const mulacc_context *context, mulacc_fir *fir, int64_t length) {
    struct blocks *blocks = &fir->blocks[fir->sizes++];
    blocks->length[0] = length;
    TRY(mla_plan_blocks(context, &fir->problem, blocks));
    struct scratch scratch = mla_blocks_scratch(&fir->problem, blocks, 1);
    TRY(mla_acquire_scratch(context, &scratch, NULL));
    mla_transform_taps(&fir->problem, blocks, &scratch);
    mla_release_scratch(&scratch);
    fir->bytes +=
        blocks->spectrum_bytes + blocks->forward->storage.bytes + blocks->inverse->storage.bytes;
    return MULACC_OK;
}

static mulacc_status add_spectra(const mulacc_context *context, mulacc_fir *fir) {
    struct signal_problem *p = &fir->problem;
    const int64_t taps = p->axis[0].taps;
    int64_t length[MULACC_MAX_RANK];
    p->axis[0].in = p->axis[0].out = max64(1 << 22, min64(64 * taps, INT64_C(1) << 58));
    mla_choose_blocks(p, length);
    TRY(add_blocks(context, fir, length[0]));
    const int64_t shortest = mulacc_fft_fast_length(taps + max64(taps / 4, 256));
    return shortest && 2 * shortest <= length[0] ? add_blocks(context, fir, shortest) : MULACC_OK;
}

mulacc_status mulacc_fir_create(const mulacc_context *context, const mulacc_tensor *taps,
                                const mulacc_fir_params *given, const mulacc_options *options,
                                mulacc_fir **result) {
    mulacc_fir_params params = MULACC_FIR_PARAMS_INIT;
    struct operand operand;
    void *memory;
    TRY(mla_resolve_context(&context));
    TRY(mla_require_cpu(context, "FIR filter"));
    TRY(check_result("fir", result));
    TRY(mla_check_real_or_complex("taps", taps, &operand));
    if (taps->rank != 1 || !taps->size[0])
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "taps has the shape %s; it must be a vector that is not empty",
                    mla_shape_text(taps).text);
    TRY(mla_read_struct("params", given, &params, sizeof params));
    TRY(check_algorithm(params.algorithm));
    TRY(mla_fft_read_options(context, options, &(mulacc_options){0}));
    const int64_t n = taps->size[0], bytes = type_bytes(taps->type);
    TRY(mla_allocate(context, "a filter", sizeof **result + n * bytes, &memory));
    mulacc_fir *fir = memory;
    *fir = (mulacc_fir){.problem = {kernel_for(context, taps->type),
                                    taps->type,
                                    bytes,
                                    1,
                                    {{.taps = n, .first = 1 - n}},
                                    .filters = 1},
                        .allocator = context->allocator,
                        .bytes = (int64_t)sizeof *fir + n * bytes};
    mla_copy_elements(fir->taps + (n - 1) * bytes, -bytes, taps->data, step_along(taps, 0), n,
                      bytes);
    set_taps(&fir->problem, fir->taps);
    const mulacc_status status =
        params.algorithm == MULACC_SIGNAL_FFT ? add_spectra(context, fir) : MULACC_OK;
    if (status)
        mulacc_fir_destroy(fir);
    else
        *result = fir;
    return status;
}

static mulacc_status check_state(const mulacc_fir *fir, const mulacc_tensor *state,
                                 const struct operand *x, const struct operand *out) {
    struct operand kept;
    const int last = x->tensor->rank - 1;
    TRY(mla_check_signal("state", state, fir->problem.type, last + 1, &kept));
    TRY(mla_check_same_axes(&kept, x, last));
    if (state->size[last] != fir->problem.axis[0].taps - 1)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "state has the shape %s; with %lld taps its last size is one less",
                    mla_shape_text(state).text, (long long)fir->problem.axis[0].taps);
    TRY(mla_check_self_overlap(&kept));
    TRY(mla_check_disjoint(&kept, x));
    return mla_check_disjoint(&kept, out);
}

static mulacc_status validate(const mulacc_context **context, const mulacc_fir *fir,
                              const mulacc_tensor *x, const mulacc_tensor *state,
                              const mulacc_tensor *out, struct signal_problem *p) {
    struct operand in, written;
    TRY(mla_resolve_context(context));
    TRY(mla_require_cpu(*context, "FIR filter"));
    if (!fir)
        return FAIL(MULACC_ERROR_ARGUMENT, "fir is NULL");
    *p = fir->problem;
    if (p->kernel->fft->features & ~(*context)->cpu.features)
        return FAIL(MULACC_ERROR_ARGUMENT,
                    "the filter was made for %s, which the context does not allow",
                    p->kernel->fft->name);
    TRY(mla_check_signal("x", x, p->type, -1, &in));
    if (!x->rank)
        return FAIL(MULACC_ERROR_ARGUMENT, "x has no axis; its last one is time");
    TRY(mla_check_signal("out", out, p->type, x->rank, &written));
    TRY(mla_check_same_axes(&written, &in, x->rank));
    TRY(mla_check_self_overlap(&written));
    TRY(mla_check_disjoint(&written, &in));
    if (state)
        TRY(check_state(fir, state, &in, &written));

    const int last = x->rank - 1;
    const bool empty = written.begin == written.end;
    state = empty || p->axis[0].taps == 1 ? NULL : state;
    p->batch = mla_batch_of((const mulacc_tensor *[]){x, out, state, NULL}, empty ? 0 : last);
    p->axis[0].in = p->axis[0].out = empty ? 0 : x->size[last];
    p->axis[0].in_step = empty ? 0 : step_along(x, last);
    p->axis[0].out_step = empty ? 0 : step_along(out, last);
    p->x = x->data;
    p->out = out->data;
    p->history = state ? state->data : NULL;
    p->history_step = state ? step_along(state, last) : 0;
    return MULACC_OK;
}

/* Returns NULL for the direct method. */
static const struct blocks *choose(const mulacc_context *context, const mulacc_fir *fir,
                                   const struct signal_problem *p, struct scratch *scratch) {
    const struct blocks *best = NULL;
    *scratch = (struct scratch){.threads = 1};
    if (!p->axis[0].out)
        return NULL;
    double least = INFINITY;
    for (int i = 0; i < fir->sizes; i++) {
        const double cycles = mla_blocks_cycles(p, fir->blocks[i].length);
        best = cycles < least ? &fir->blocks[i] : best;
        least = fmin(least, cycles);
    }
    const int threads = mla_context_threads(context);
    *scratch = best ? mla_blocks_scratch(p, best, threads) : mla_direct_scratch(p, threads);
    return best;
}

static void update_state(const struct signal_problem *p) {
    const struct signal_axis *axis = p->axis;
    const int64_t fresh = min64(axis->in, axis->taps - 1), kept = axis->taps - 1 - fresh;
    const ptrdiff_t step = p->history_step;
    for (int64_t i = product_of(p->batch.size, p->batch.rank); i--;) {
        const struct signal_item item = item_of(p, i);
        char *history = (char *)item.history;
        mla_copy_elements(history, step, history + fresh * step, step, kept, p->bytes);
        mla_copy_elements(history + kept * step, step, item.x + (axis->in - fresh) * axis->in_step,
                          axis->in_step, fresh, p->bytes);
    }
}

mulacc_status mulacc_fir_run(const mulacc_context *context, const mulacc_fir *fir,
                             const mulacc_tensor *x, const mulacc_tensor *state,
                             const mulacc_tensor *out, const mulacc_options *given) {
    struct signal_problem p;
    struct scratch scratch;
    mulacc_options options;
    TRY(validate(&context, fir, x, state, out, &p));
    const int64_t start = context->verbose ? mla_now() : 0;
    TRY(mla_fft_read_options(context, given, &options));
    const struct blocks *blocks = choose(context, fir, &p, &scratch);
    TRY(mla_acquire_scratch(context, &scratch, &options));
    if (blocks)
        mla_run_blocks(&p, blocks, &scratch);
    else if (p.axis[0].out)
        mla_run_direct(&p, &scratch);
    if (p.history)
        update_state(&p);
    mla_release_scratch(&scratch);
    if (context->verbose)
        mla_trace(start, scratch.threads, "fir %s with %lld taps kernel=%s method=%s",
                  mla_shape_text(x).text, (long long)p.axis[0].taps, p.kernel->fft->name,
                  signal_choice(&p, &scratch, blocks).method);
    return MULACC_OK;
}

mulacc_status mulacc_fir_query(const mulacc_context *context, const mulacc_fir *fir,
                               const mulacc_tensor *x, const mulacc_tensor *state,
                               const mulacc_tensor *out, const mulacc_options *options,
                               mulacc_choice *choice) {
    struct signal_problem p;
    struct scratch scratch;
    TRY(validate(&context, fir, x, state, out, &p));
    TRY(mla_fft_read_options(context, options, &(mulacc_options){0}));
    const bool by_fft = choose(context, fir, &p, &scratch);
    const mulacc_choice ours = signal_choice(&p, &scratch, by_fft);
    return mla_write_struct("choice", choice, &ours, sizeof ours);
}

uint64_t mulacc_fir_bytes(const mulacc_fir *fir) { return fir ? fir->bytes : 0; }

void mulacc_fir_destroy(mulacc_fir *fir) {
    if (!fir)
        return;
    for (int i = 0; i < fir->sizes; i++)
        mla_release_blocks(&fir->blocks[i]);
    fir->allocator.release(fir->allocator.user, fir);
}

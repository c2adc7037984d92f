/* Past a stated limit a call is refused, in a process with little memory and processor time. */
#include "support/operators.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static void cap_process(void) {
#ifdef __SANITIZE_ADDRESS__
    cr_skip_test("the sanitizer needs terabytes of address space");
#endif
    char text[64];
    FILE *file = fopen("/proc/self/statm", "r");
    cr_assert(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    const rlim_t bytes = strtol(text, NULL, 10) * getpagesize() + (256 << 20);
    cr_assert(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) == 0);
    cr_assert(setrlimit(RLIMIT_CPU, &(struct rlimit){10, 10}) == 0);
}

TestSuite(limits, .init = cap_process);

static void too_many_axes(mulacc_tensor *t) { t->rank = MULACC_MAX_RANK + 1; }
static void negative_size(mulacc_tensor *t) { t->size[0] = -1; }

static void too_many_elements(mulacc_tensor *t) {
    t->size[0] = INT64_C(1) << 59;
    t->stride[0] = 0;
}

static void too_wide_a_span(mulacc_tensor *t) { t->stride[t->rank - 1] = INT64_C(1) << 59; }

Test(limits, of_a_tensor_hold_in_every_operator) {
    void (*const faults[])(mulacc_tensor *) = {too_many_axes, negative_size, too_many_elements,
                                               too_wide_a_span};
    const operands shared = operands_for(SMALL);
    const call untouched = call_of(&shared, 0, NULL);
    call c = call_of(&shared, 0, NULL);
    for (int i = 0; i < OPERATORS * COUNT(faults); i++) {
        c.name = i / COUNT(faults);
        c.spoil = faults[i % COUNT(faults)];
        if (c.name != FFT_PLAN) /* which takes no tensor */
            cr_assert(call_run(&c) == MULACC_ERROR_ARGUMENT && same_outputs(&c, &untouched),
                      "operator %d, fault %d", c.name, i % COUNT(faults));
    }
    operands_destroy(&shared);
}

/* Any shape, from one element. */
static mulacc_tensor repeated(mulacc_type type, shape extent) {
    static const double element[2];
    return with_strides(mulacc_dense(element, type, extent.rank, extent.size), 0);
}

static mulacc_status plan_fft(int64_t n) {
    const mulacc_tensor line = mulacc_vector(NULL, MULACC_CF32, n);
    mulacc_fft_plan *plan;
    return mulacc_fft_plan_create(NULL, &line, &line, NULL, NULL, &plan);
}

Test(limits, of_each_operator) {
    const mulacc_status argument = MULACC_ERROR_ARGUMENT;
    assert_refused(plan_fft((INT64_C(1) << MULACC_MAX_FFT_LOG2) + 1), argument, "2^36");
    assert_refused(mulacc_set_num_threads(MULACC_MAX_THREADS + 1), argument, "1024");

    const mulacc_tensor image = repeated(MULACC_F32, SHAPE(1, 1, 9));
    mulacc_conv_params conv = MULACC_CONV_PARAMS_INIT;
    conv.pad_after[0] = MULACC_MAX_CONV_STEP + 1;
    assert_refused(mulacc_conv_output_size(&image, &image, &conv, (int64_t[3]){0}), argument,
                   "16777216");
    mulacc_pool_params pool = MULACC_POOL_PARAMS_INIT;
    pool.stride[0] = MULACC_MAX_CONV_STEP + 1;
    assert_refused(mulacc_pool_output_size(&image, &pool, 0, (int64_t[3]){0}), argument,
                   "16777216");

    const shape many = SHAPE(MULACC_MAX_TOP_K + 1);
    const mulacc_tensor x = repeated(MULACC_F32, many), values = unmapped(MULACC_F32, many, 1),
                        indices = unmapped(MULACC_S32, many, 2);
    assert_refused(mulacc_top_k(NULL, &x, 0, 1, &values, &indices, NULL), argument, "1048576");

    const shape wide = SHAPE(1, 1, 1, MULACC_MAX_ATTENTION_WIDTH + 1);
    const mulacc_tensor q = repeated(MULACC_F32, wide), out = unmapped(MULACC_F32, wide, 1);
    assert_refused(mulacc_attention(NULL, &q, &q, &q, &out, NULL, NULL), argument, "2048");
}

Test(limits, valid_sizes_that_need_too_much_memory) {
    const mulacc_status memory = MULACC_ERROR_MEMORY;
    const int64_t huge = INT64_C(1) << 34;
    const int64_t lengths[] = {huge, huge + 25 /* a prime */, 4 * huge - 1};
    for (int i = 0; i < COUNT(lengths); i++)
        assert_refused(plan_fft(lengths[i]), memory, "memory");

    const mulacc_tensor matrix = repeated(MULACC_F32, SHAPE(1 << 20, 1 << 20));
    mulacc_pack_params params = MULACC_PACK_PARAMS_INIT;
    mulacc_packed *packed;
    assert_refused(mulacc_pack(NULL, &matrix, &params, NULL, &packed), memory, "memory");
    params.type = MULACC_S4;
    assert_refused(mulacc_pack(NULL, &matrix, &params, NULL, &packed), memory, "memory");

    const mulacc_tensor w = repeated(MULACC_F32, SHAPE(1 << 18, 1 << 18, 3)),
                        x = repeated(MULACC_F32, SHAPE(1, 1 << 18, 3));
    mulacc_conv_plan *plan;
    assert_refused(mulacc_conv_plan_create(NULL, &x, &w, NULL, NULL, &plan), memory, "memory");

    const mulacc_tensor taps = repeated(MULACC_F32, SHAPE(huge)),
                        out = unmapped(MULACC_F32, SHAPE(2 * huge - 1), 1);
    mulacc_fir *fir;
    assert_refused(mulacc_fir_create(NULL, &taps, NULL, NULL, &fir), memory, "memory");
    assert_refused(mulacc_signal_convolve(NULL, &taps, &taps, &out, NULL, NULL), memory, "memory");

    const mulacc_tensor frames = unmapped(MULACC_CF32, SHAPE(1, huge / 2 + 1), 1);
    assert_refused(mulacc_stft(NULL, &taps, &taps, &frames, NULL, NULL), memory, "memory");
    void *buffer;
    assert_refused(mulacc_allocate(NULL, huge, NULL, &buffer), memory, "memory");
}

/* Convolutions use the threads, and their bits do not depend on them. */
#include "support/assertions.h"
#include "support/callers.h"
#include "support/convolution.h"

static const struct {
    int64_t batch, channels, size, outputs, taps;
    int groups, algorithm;
} layers[] = {
    {1, 130, 7, 200, 3, 1, MULACC_CONV_DEFAULT},   {2, 3, 40, 24, 7, 1, MULACC_CONV_DEFAULT},
    {1, 96, 20, 80, 1, 1, MULACC_CONV_DEFAULT},    {1, 70, 30, 70, 5, 70, MULACC_CONV_DEFAULT},
    {1, 64, 30, 64, 3, 16, MULACC_CONV_DEFAULT},   {1, 12, 70, 2, 3, 1, MULACC_CONV_DEFAULT},
    {1, 40, 30, 70, 3, 1, MULACC_CONV_WINOGRAD_4}, {3, 24, 15, 40, 3, 1, MULACC_CONV_WINOGRAD_2},
    {1, 20, 40, 36, 7, 2, MULACC_CONV_FFT},
};

static convolution layer(int i, mulacc_type type, layout order) {
    mulacc_conv_params params = MULACC_CONV_PARAMS_INIT;
    params.groups = layers[i].groups;
    params.algorithm = layers[i].algorithm;
    const int64_t size = layers[i].size, taps = layers[i].taps;
    for (int axis = 0; axis < 2; axis++)
        params.pad_before[axis] = params.pad_after[axis] = taps / 2;
    const mulacc_tensor x =
        image_operand(type, SHAPE(layers[i].batch, layers[i].channels, size, size), order, REALS);
    const shape w = SHAPE(layers[i].outputs, layers[i].channels / params.groups, taps, taps);
    return convolution_of(x, operand(type, w, ROW_MAJOR, REALS), params, MULACC_F32, order);
}

static mulacc_status run_it(void *c) { return convolution_run(c); }

static void check_thread_counts(convolution c, const mulacc_context *const *contexts) {
    c.p.context = contexts[0];
    assert_ok(convolution_run(&c.p));
    const mulacc_tensor expected = operand_copy(&c.p.out, ROW_MAJOR);
    for (int i = 1; i < 4; i++) {
        c.p.context = contexts[i];
        fill(&c.p.out, UNSET);
        run_on_threads(run_it, &c, sizeof c, 1);
        cr_assert(same_bits(&c.p.out, &expected), "%s", convolution_text(&c));
    }
}

Test(conv_threads, give_the_same_bits_from_128_kib_stacks_and_are_used_at_batch_1) {
    const mulacc_context *contexts[] = {context_with(1, NULL), context_with(2, NULL),
                                        context_with(3, NULL), context_with(8, NULL)};
    for (int i = 0; i < 2 * COUNT(layers); i++) {
        convolution c =
            layer(i / 2, i % 2 ? MULACC_BF16 : MULACC_F32, i % 2 ? ROW_MAJOR : CHANNELS_LAST);
        mulacc_choice choice;
        c.p.context = contexts[1];
        assert_ok(convolution_query(&c.p, &choice));
        cr_assert(choice.threads == 2, "%s", convolution_text(&c));
        check_thread_counts(c, contexts);

        const mulacc_tensor x = c.p.a, w = c.p.b, dy = c.p.out;
        c.params.transposed = 1;
        c.p = product_of(dy, w, operand_copy(&x, ROW_MAJOR), REALS);
        check_thread_counts(c, contexts);
        c.params.transposed = c.params.algorithm = 0;
        c.is_gradient = true;
        c.p = product_of(x, dy, operand(MULACC_F32, shape_of(&w), ROW_MAJOR, UNSET), REALS);
        check_thread_counts(c, contexts);
        operands_release();
    }
}

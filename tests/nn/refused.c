/* What only a C caller can get wrong in a network operator is refused, and nothing is written. */
#include "support/assertions.h"

Test(nn_refused, codes_pointers_and_types) {
    const mulacc_tensor x = operand(MULACC_F32, SHAPE(2, 3, 4, 4), ROW_MAJOR, REALS);
    const mulacc_tensor out = operand(MULACC_F32, SHAPE(2, 3, 4, 4), ROW_MAJOR, UNSET);
    const mulacc_tensor wide = mulacc_vector((int64_t[]){0, 2}, MULACC_S64, 2);
    const mulacc_tensor row = block(operand(MULACC_F32, SHAPE(2, 4), ROW_MAJOR, REALS), 0, 0, 1, 4);
    const snapshot before = snapshot_take(&out);
    const mulacc_philox philox = {0};
    mulacc_pool_params pool = MULACC_POOL_PARAMS_INIT;
    mulacc_attention_params attention = MULACC_ATTENTION_PARAMS_INIT;
    const mulacc_status argument = MULACC_ERROR_ARGUMENT, type = MULACC_ERROR_TYPE;

    assert_refused(mulacc_unary(NULL, MULACC_ADD, &x, &out, NULL), argument, "128");
    assert_refused(mulacc_binary(NULL, MULACC_REDUCE_MAX, &x, &x, &out, NULL), argument, "194");
    assert_refused(mulacc_binary(NULL, MULACC_ADD, &x, NULL, &out, NULL), argument, "b");
    assert_refused(mulacc_binary(NULL, MULACC_ADD, &x, &wide, &out, NULL), type, "s64");
    assert_refused(mulacc_convert(NULL, &wide, &out, NULL), type, "s64");
    assert_refused(mulacc_activate(NULL, MULACC_CLAMP, NULL, &x, &out, NULL), argument, "clamp");
    assert_refused(mulacc_reduce(NULL, MULACC_MAXIMUM, &x, &out, NULL), argument, "132");
    assert_refused(mulacc_reduce(NULL, MULACC_REDUCE_ARGMAX, &x, &out, NULL), type, "out");
    assert_refused(mulacc_reduce(NULL, MULACC_REDUCE_SUM, &row, &out, NULL), argument, "shape");
    assert_refused(mulacc_softmax(NULL, &x, -5, &out, NULL), argument, "-5");
    assert_refused(mulacc_layer_norm(NULL, &row, &out, NULL, NULL), argument, "shape");
    assert_refused(mulacc_batch_norm(NULL, &x, &out, NULL, NULL), argument, "mean");
    assert_refused(mulacc_top_k(NULL, &x, 0, 0, &out, NULL, NULL), argument, "indices");
    assert_refused(mulacc_gather(NULL, &x, 0, &wide, &out, NULL), MULACC_ERROR_INDEX, "2");
    assert_refused(mulacc_scatter(NULL, &x, 0, &wide, &out, NULL), MULACC_ERROR_INDEX, "2");
    assert_refused(mulacc_random(NULL, NULL, MULACC_RANDOM_NORMAL, 0, 1, &out, NULL), argument,
                   "philox");
    assert_refused(mulacc_random(NULL, &philox, MULACC_RANDOM_BITS, 0, 1, &out, NULL), type, "s32");
    assert_refused(mulacc_pool(NULL, &x, &out, NULL, NULL, NULL), argument, "shape");
    pool.window[0] = pool.window[1] = 1;
    assert_refused(mulacc_pool_gradient(NULL, &x, NULL, &out, &pool, NULL), argument, "indices");
    pool.kind = 3;
    assert_refused(mulacc_pool(NULL, &x, &out, NULL, &pool, NULL), argument, "kind");
    attention.causal = 2;
    assert_refused(mulacc_attention(NULL, &x, &x, &x, &out, &attention, NULL), argument, "causal");
    attention = (mulacc_attention_params){.struct_size = sizeof attention, .window = -1};
    assert_refused(mulacc_attention(NULL, &x, &x, &x, &out, &attention, NULL), argument, "window");
    attention = (mulacc_attention_params){.struct_size = sizeof attention, .round_weights = 2};
    assert_refused(mulacc_attention(NULL, &x, &x, &x, &out, &attention, NULL), argument,
                   "round_weights");
    const mulacc_tensor codes = operand(MULACC_S8, SHAPE(2, 3, 4, 4), ROW_MAJOR, REALS);
    assert_refused(mulacc_attention(NULL, &x, &codes, &x, &out, NULL, NULL), type, "k is s8");
    const mulacc_rope_params rope = {sizeof rope, 2, NULL};
    assert_refused(mulacc_rope(NULL, &x, &row, &row, &out, &rope, NULL), argument, "pairing");
    assert_refused(mulacc_add_rms_norm(NULL, &x, &x, &out, NULL, NULL, NULL), argument, "sum");
    cr_assert(snapshot_holds(&before, NULL));
}

/* Each node that the plug-in takes, fuses or declines, against ggml's own result. */
#include <math.h>

#include "harness.h"

TestSuite(nodes, .init = load_plug_in);

#define F32 GGML_TYPE_F32

static const enum ggml_type formats[] = {
    GGML_TYPE_F32,  GGML_TYPE_F16,    GGML_TYPE_BF16,   GGML_TYPE_Q4_0,
    GGML_TYPE_Q4_1, GGML_TYPE_Q5_0,   GGML_TYPE_Q5_1,   GGML_TYPE_Q8_0,
    GGML_TYPE_Q2_K, GGML_TYPE_Q3_K,   GGML_TYPE_Q4_K,   GGML_TYPE_Q5_K,
    GGML_TYPE_Q6_K, GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_MXFP4};

/* The two sides round the activations differently, and that is nearly all of the difference. */
static double tolerance_of(enum ggml_type type) {
    return type == F32 ? 1e-5 : type == GGML_TYPE_F16 ? 2e-3 : 2e-2;
}

static int64_t draw_depth(struct side *side, enum ggml_type type) {
    const int64_t block = ggml_blck_size(type);
    return block == 1 ? 16 + draw(side, 500) : block * (1 + draw(side, 768 / block));
}

/* ---- Products ---- */

static tensor *product(struct side *side, int type) {
    static const int rows[] = {1, 1, 2, 5, 33, 70};
    const int64_t k = draw_depth(side, type), m = rows[draw(side, COUNT(rows))];
    tensor *w = weight(side, type, k, 16 + draw(side, 90), 1);
    tensor *x = input(side, F32, k, m, 1 + draw(side, 2), 1 + draw(side, 2));
    return ggml_mul_mat(side->ggml, w, draw(side, 2) ? x : ggml_permute(side->ggml, x, 0, 2, 1, 3));
}

Test(nodes, products) {
    for (int i = 0; i < 5 * COUNT(formats); i++)
        compare(product, formats[i % COUNT(formats)], i, "gemm",
                tolerance_of(formats[i % COUNT(formats)]));
}

enum { BIAS, RESIDUAL, RESIDUAL_FIRST, PER_TOKEN, REPEATED, READ_TWICE, FIRST_GLU };

static tensor *product_and_more(struct side *side, int variant) {
    struct ggml_context *ggml = side->ggml;
    const int64_t k = 64, n = 96, m = 2 + 2 * draw(side, 9), batch = 1 + draw(side, 2);
    /* These two live in the scheduler's buffer, where their memory is reused. */
    tensor *x = ggml_scale(ggml, input(side, F32, k, m, batch, 1), 0.5F);
    tensor *residual = ggml_scale(ggml, input(side, F32, n, m, batch, 1), 3);
    ggml_build_forward_expand(side->graph, residual);
    tensor *y = ggml_mul_mat(ggml, weight(side, F32, k, n, 1), x);
    switch (variant) {
    case BIAS:
        return ggml_add(ggml, y, weight(side, F32, n, 1, 1));
    case RESIDUAL:
        return ggml_add(ggml, y, residual);
    case RESIDUAL_FIRST:
        return ggml_add(ggml, residual, y);
    case PER_TOKEN:
        return ggml_add(ggml, y, input(side, F32, n, m, 1, 1));
    case REPEATED:
        return ggml_add(ggml, y, input(side, F32, n, 2, 1, 1));
    case READ_TWICE:
        return ggml_mul(ggml, ggml_add(ggml, y, residual), y);
    default:
        return ggml_glu(ggml, y, (variant - FIRST_GLU) / 2, (variant - FIRST_GLU) % 2);
    }
}

Test(nodes, epilogues) {
    /* ggml takes GELU from a table of f16. */
    for (int variant = 0; variant < FIRST_GLU + 2 * (GGML_GLU_OP_GEGLU_QUICK + 1); variant++)
        for (int seed = 0; seed < 4 && (variant - FIRST_GLU) / 2 != GGML_GLU_OP_SWIGLU_OAI; seed++)
            compare(product_and_more, variant, seed,
                    variant == READ_TWICE ? "gemm binary binary" : "gemm",
                    variant < FIRST_GLU ? 1e-5 : 2e-3);
}

static bool count_node(void *count) {
    ++*(int *)count;
    return false;
}

/* ggml calls the abort callback after each node that it runs. */
Test(nodes, a_fused_gate_leaves_ggml_no_node) {
    struct side side = open_side(true, 1, 0);
    int count = 0;
    set_callback(&side, count_node, &count);
    tensor *w = weight(&side, GGML_TYPE_Q4_0, 64, 96, 1), *x = input(&side, F32, 64, 3, 1, 1);
    compute(&side, ggml_swiglu(side.ggml, ggml_mul_mat(side.ggml, w, x)));
    cr_expect_eq(count, 1);
    close_side(&side);
}

static tensor *experts(struct side *side, int type) {
    const int64_t k = draw_depth(side, type), count = 4 + draw(side, 4), used = 1 + draw(side, 3);
    const int64_t tokens = draw(side, 2) ? 2 : 3 + draw(side, 40);
    tensor *w = weight(side, type, k, 16 + draw(side, 24), count);
    tensor *x = input(side, F32, k, draw(side, 2) ? used : 1, tokens, 1);
    /* As in llama.cpp, the choice is the start of a ranking. The expert -1 gives zeros. */
    tensor *ranking = indices(side, GGML_TYPE_I32, count, tokens, tokens > 9 ? -1 : 0, (int)count);
    return ggml_mul_mat_id(side->ggml, w, x,
                           ggml_view_2d(side->ggml, ranking, used, tokens, ranking->nb[1], 0));
}

Test(nodes, experts) {
    for (int i = 0; i < 2 * COUNT(formats); i++)
        compare(experts, formats[i % COUNT(formats)], i, "grouped_gemm",
                tolerance_of(formats[i % COUNT(formats)]));
}

static tensor *look_up(struct side *side, int type) {
    tensor *table = weight(side, type, draw_depth(side, type), 75, 1);
    return ggml_get_rows(side->ggml, table, indices(side, GGML_TYPE_I32, 9, 1, 0, 75));
}

Test(nodes, embeddings) {
    for (int i = 0; i < COUNT(formats); i++)
        compare(look_up, formats[i], i, "unpack", 1e-6);
}

/* ---- Attention ---- */

enum { PLAIN, BF16_CACHE, F32_CACHE, Q8_CACHE, NO_MASK, CAPPED, STREAMS };
enum { Q4_CACHE = STREAMS + 1, ALIBI, SINKS, MASK_REPEATS, ATTENTION_VARIANTS };

/* Query i sees the cache up to a place of its own, but for some holes. */
static tensor *cache_mask(struct side *side, int64_t keys, int64_t queries, int64_t heads,
                          int64_t batch) {
    tensor *mask = input(side, GGML_TYPE_F16, keys, queries, heads, batch);
    const int64_t past = draw(side, keys - queries);
    for (int64_t i = 0; i < ggml_nelements(mask); i++)
        if (i % keys > past + i / keys % queries || (i % keys && !draw(side, 20)))
            ((ggml_fp16_t *)mask->data)[i] = ggml_fp32_to_fp16(-INFINITY);
        else if (past % 2)
            ((ggml_fp16_t *)mask->data)[i] = 0;
    return mask;
}

static tensor *attention(struct side *side, int variant) {
    static const enum ggml_type types[ATTENTION_VARIANTS] = {
        GGML_TYPE_F16, GGML_TYPE_BF16, F32,           GGML_TYPE_Q8_0,
        GGML_TYPE_F16, GGML_TYPE_F16,  GGML_TYPE_F16, GGML_TYPE_Q4_0};
    struct ggml_context *ggml = side->ggml;
    const enum ggml_type type = variant <= Q4_CACHE ? types[variant] : GGML_TYPE_F16;
    const int64_t width = 32 + 32 * draw(side, 4), value_width = draw(side, 3) ? width : 64;
    const int64_t key_heads = 2, heads = variant == MASK_REPEATS ? 4 : 2 + 2 * draw(side, 3);
    const int64_t queries = draw(side, 2) ? 1 : 2 + draw(side, 70), keys = 256 << draw(side, 2);
    const int64_t batch = variant == STREAMS ? 3 : 1;
    tensor *q = input(side, F32, width, heads, queries, batch);
    tensor *k = input(side, type, width, key_heads, keys, batch);
    tensor *v = input(side, type, value_width, key_heads, keys, batch);
    tensor *mask = cache_mask(side, keys, queries, variant == MASK_REPEATS ? 2 : 1, batch);
    tensor *out = ggml_flash_attn_ext(
        ggml, ggml_permute(ggml, q, 0, 2, 1, 3), ggml_permute(ggml, k, 0, 2, 1, 3),
        ggml_permute(ggml, v, 0, 2, 1, 3), variant == NO_MASK ? NULL : mask, 0.4F,
        variant == ALIBI ? 8 : 0, variant == CAPPED ? 1.5F : 0);
    if (variant == SINKS)
        ggml_flash_attn_ext_add_sinks(out, input(side, F32, heads, 1, 1, 1));
    return out;
}

Test(nodes, attention) {
    /* ggml rounds the queries to the cache's type. */
    for (int variant = 0; variant < Q4_CACHE; variant++)
        for (int seed = 0; seed < 4; seed++)
            compare(attention, variant, 4 * variant + seed, "attention",
                    variant == BF16_CACHE || variant == Q8_CACHE ? 2e-2 : 2e-3);
}

Test(nodes, declined_attention) {
    for (int variant = Q4_CACHE; variant < ATTENTION_VARIANTS; variant++)
        compare(attention, variant, variant, "", 0);
}

/* ---- The nodes in between ---- */

enum { BARE, WEIGHTED, WEIGHT_FIRST, WEIGHT_A_HEAD, WEIGHT_REPEATS, OF_A_VIEW, NORM_VARIANTS };

static tensor *norm(struct side *side, int variant) {
    struct ggml_context *ggml = side->ggml;
    const int64_t width = 2 + 2 * draw(side, 300), heads = 1 + draw(side, 3), tokens = 5;
    tensor *x = ggml_scale(ggml, input(side, F32, width, heads, tokens, 1), 0.01F);
    if (variant == OF_A_VIEW)
        x = ggml_view_3d(ggml, x, width / 2, heads, tokens, x->nb[1], x->nb[2], x->nb[0]);
    tensor *y = ggml_rms_norm(ggml, x, 1e-5F);
    if (variant == WEIGHT_FIRST)
        return ggml_mul(ggml, input(side, F32, width, heads, tokens, 1), y);
    tensor *w = input(side, F32, variant == WEIGHT_REPEATS ? 2 : x->ne[0],
                      variant == WEIGHT_A_HEAD ? heads : 1, 1, 1);
    return variant == BARE ? y : ggml_mul(ggml, y, w);
}

Test(nodes, norms) {
    for (int i = 0; i < 3 * NORM_VARIANTS; i++)
        compare(norm, i % NORM_VARIANTS, i, "rms_norm", 1e-6);
}

/* Weighs the results of a token's three experts, and adds views of them. */
static tensor *mixture(struct side *side, int tokens) {
    struct ggml_context *ggml = side->ggml;
    const int64_t width = 32 + draw(side, 500);
    tensor *x = ggml_neg(ggml, input(side, F32, width, 3, tokens, 1));
    tensor *y = ggml_mul(ggml, x, input(side, F32, 1, 3, tokens, 1)), *sum = NULL;
    for (int i = 0; i < 3; i++) {
        tensor *part = ggml_view_2d(ggml, y, width, tokens, y->nb[2], i * y->nb[1]);
        sum = i ? ggml_add(ggml, sum, part) : part;
    }
    return sum;
}

Test(nodes, sums) {
    for (int tokens = 1; tokens < 200; tokens *= 5)
        compare(mixture, tokens, tokens, "binary binary binary", 0);
}

enum { ADJACENT, HALVES, PARTIAL, DIVIDED, SCALED, YARN, OFFSET, ROPE_VARIANTS };

/* Four in a row. The second has the first one's angles, and each of the others differs in a way. */
static tensor *ropes(struct side *side, int variant) {
    const int64_t width = 64, tokens = 1 + draw(side, 20);
    tensor *x = input(side, F32, width, 3, tokens, 1 + draw(side, 2)), *divisors = NULL;
    tensor *positions = indices(side, GGML_TYPE_I32, tokens, 1, -50, 200);
    if (variant == DIVIDED) {
        divisors = input(side, F32, width / 2, 1, 1, 1);
        for (int i = 0; i < width / 2; i++)
            ((float *)divisors->data)[i] += 2;
    }
    for (int i = 0; i < 4; i++) {
        if (i == 3)
            positions = indices(side, GGML_TYPE_I32, tokens, 1, 0, 200);
        x = ggml_rope_ext(side->ggml, x, positions, divisors,
                          variant == PARTIAL || variant == OFFSET ? 24 : (int)width,
                          variant % 2 ? GGML_ROPE_TYPE_NEOX : GGML_ROPE_TYPE_NORMAL, 128,
                          i < 2 ? 1e4F : 5e5F, variant >= SCALED ? 0.25F : 1, variant == YARN,
                          variant == SCALED ? 1.1F : 1, 32, 1);
        if (variant == OFFSET)
            x = ggml_rope_set_offset(x, 8);
    }
    return x;
}

Test(nodes, rope) {
    /* ggml's angles are f32. */
    for (int variant = 0; variant < ROPE_VARIANTS; variant++)
        compare(ropes, variant, variant, variant < YARN ? "rope rope rope rope" : "",
                variant < YARN ? 2e-4 : 0);
}

static tensor *cache_write(struct side *side, int type) {
    const int64_t tokens = 1 + draw(side, 30);
    tensor *cache = input(side, type, 96, 64, 1, 1), *x = input(side, F32, 96, tokens, 1, 1);
    const enum ggml_type index_type = draw(side, 2) ? GGML_TYPE_I32 : GGML_TYPE_I64;
    return ggml_set_rows(side->ggml, cache, x, indices(side, index_type, tokens, 1, 0, 64));
}

Test(nodes, cache_writes) {
    for (int i = 0; i < 9; i++)
        compare(cache_write, formats[i % 3], i, "scatter", 0);
    compare(cache_write, GGML_TYPE_Q8_0, 0, "", 0);
}

/* Blocks as in Llama, for which the stretches of mulacc's steps alternate with ggml's nodes. */
static tensor *blocks(struct side *side, int tokens) {
    struct ggml_context *ggml = side->ggml;
    const int64_t width = 128, hidden = 192;
    tensor *x = input(side, F32, width, tokens, 1, 1);
    for (int layer = 0; layer < 2; layer++) {
        tensor *gain = input(side, F32, width, 1, 1, 1);
        tensor *h = ggml_mul(ggml, ggml_rms_norm(ggml, x, 1e-5F), gain);
        tensor *gate = ggml_mul_mat(ggml, weight(side, F32, width, hidden, 1), h);
        tensor *up = ggml_mul_mat(ggml, weight(side, F32, width, hidden, 1), h);
        tensor *down = weight(side, F32, hidden, width, 1);
        x = ggml_add(ggml, ggml_mul_mat(ggml, down, ggml_swiglu_split(ggml, gate, up)), x);
    }
    return x;
}

Test(nodes, whole_blocks) {
    for (int tokens = 1; tokens < 200; tokens *= 12)
        compare(blocks, tokens, tokens, "rms_norm gemm gemm gemm rms_norm gemm gemm gemm", 1e-5);
}

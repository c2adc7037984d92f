/* FLASH_ATTN_EXT. */
#include <ggml-impl.h>

#include "operand.h"
#include "step.h"
#include "weights.h"

enum { QUERIES, KEYS, VALUES, MASK, FIRST_EXTRA_SOURCE };
enum { SCALE, ALIBI_BIAS, SOFT_CAP };

struct cache {
    mulacc_tensor tensor, scales;
    mulacc_quantization quantization;
};

/* A block of Q8_0 is an f16 scale and then its codes, which mulacc reads where they lie. */
static void describe_cache(const struct ggml_tensor *tensor, struct cache *cache) {
    cache->tensor = operand_of(tensor, GGML_MAX_DIMS);
    if (tensor->type != GGML_TYPE_Q8_0)
        return;
    const int64_t block = ggml_blck_size(tensor->type), scale_bytes = sizeof(ggml_fp16_t);
    cache->quantization =
        (mulacc_quantization){sizeof cache->quantization, .scale = &cache->scales};
    cache->tensor = (mulacc_tensor){(char *)tensor->data + scale_bytes,
                                    MULACC_S8,
                                    5,
                                    &cache->quantization,
                                    .size[4] = block,
                                    .stride[4] = 1};
    cache->scales = (mulacc_tensor){tensor->data, MULACC_F16, 5, .size[4] = 1};
    for (int axis = 0; axis < GGML_MAX_DIMS; axis++) {
        const int own = GGML_MAX_DIMS - 1 - axis;
        cache->tensor.size[own] = cache->scales.size[own] = tensor->ne[axis] / (axis ? 1 : block);
        cache->tensor.stride[own] = (int64_t)tensor->nb[axis];
        cache->scales.stride[own] = (int64_t)tensor->nb[axis] / scale_bytes;
    }
}

/* Runs the node, or with a `choice` only asks whether mulacc would. */
static mulacc_status attend(const struct ggml_tensor *node, const mulacc_context *context,
                            mulacc_choice *choice) {
    const mulacc_tensor q = operand_of(node->src[QUERIES], GGML_MAX_DIMS);
    const mulacc_tensor out = swap_axes(operand_of(node, GGML_MAX_DIMS), 1, 2);
    struct cache k, v;
    describe_cache(node->src[KEYS], &k);
    describe_cache(node->src[VALUES], &v);
    mulacc_attention_params params = MULACC_ATTENTION_PARAMS_INIT;
    params.scale = ggml_get_op_params_f32(node, SCALE);
    params.soft_cap = ggml_get_op_params_f32(node, SOFT_CAP);
    mulacc_tensor mask;
    if (node->src[MASK]) {
        mask = operand_of(node->src[MASK], GGML_MAX_DIMS);
        mask.size[2] = q.size[2]; /* ggml's may have spare rows. */
        params.mask = &mask;
    }
    return choice ? mulacc_attention_query(context, &q, &k.tensor, &v.tensor, &out, &params, NULL,
                                           choice)
                  : mulacc_attention(context, &q, &k.tensor, &v.tensor, &out, &params, NULL);
}

static mulacc_status run_attention(const struct step *step, struct workbench *bench) {
    return attend(step->node, bench->context, NULL);
}

static bool is_cache(const struct ggml_tensor *tensor) {
    return float_type(tensor) || tensor->type == GGML_TYPE_Q8_0;
}

bool plan_attention(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node, *q = node->src[QUERIES], *mask = node->src[MASK];
    /* Sinks, and lists of the cache's rows. */
    for (int i = FIRST_EXTRA_SOURCE; i < GGML_MAX_SRC; i++)
        if (node->src[i])
            return false;
    /* To mulacc, a scale of 0 means the usual one. */
    if (ggml_get_op_params_f32(node, ALIBI_BIAS) != 0 || ggml_get_op_params_f32(node, SCALE) == 0 ||
        !float_type(node) || !float_type(q) || !is_cache(node->src[KEYS]) ||
        !is_cache(node->src[VALUES]) || (mask && (!float_type(mask) || mask->ne[1] < q->ne[1])))
        return false;
    step->run = run_attention;
    /* The query finds the rest, such as a mask that repeats along the heads. */
    mulacc_choice choice = MULACC_CHOICE_INIT;
    return attend(node, serial_context, &choice) == MULACC_OK;
}

/* The nodes between a layer's products: RMS norms, sums, RoPE, and the writes to the cache. */
#include <ggml-impl.h>

#include "operand.h"
#include "step.h"

/* Shorter rows, such as the single elements of a transposed cache, are left to ggml. */
enum { LEAST_ROW = 32 };

/* ---- RMS_NORM, with the MUL by its weight ---- */

static mulacc_status run_norm(const struct step *step, struct workbench *bench) {
    const int rank = ggml_n_dims(step->out);
    const mulacc_tensor x = operand_of(step->node->src[0], rank), out = operand_of(step->out, rank);
    mulacc_norm_params params = MULACC_NORM_PARAMS_INIT;
    params.eps = ggml_get_op_params_f32(step->node, 0);
    mulacc_tensor weight;
    if (step->operand) {
        weight = operand_of(step->operand, ggml_n_dims(step->operand));
        params.weight = &weight;
    }
    return mulacc_rms_norm(bench->context, &x, &out, &params, NULL);
}

bool plan_norm(struct step *step, const struct ggml_tensor *next) {
    const struct ggml_tensor *node = step->node, *x = node->src[0];
    const float eps = ggml_get_op_params_f32(node, 0);
    if (node->type != GGML_TYPE_F32 || !isfinite(eps) || eps < 0 || !may_be_in_place(node, x))
        return false;
    step->run = run_norm;
    if (!next || next->op != GGML_OP_MUL || next->type != GGML_TYPE_F32 ||
        !ggml_are_same_shape(next, node) || !may_be_in_place(next, x))
        return true;
    const struct ggml_tensor *weight = other_source(next, node);
    if (float_type(weight) && broadcasts_to(weight, next) && are_disjoint(next, weight)) {
        step->out = next;
        step->operand = weight;
    }
    return true;
}

/* ---- ADD and MUL, which weigh and sum the experts' results ---- */

static mulacc_status run_binary(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *node = step->node;
    const int rank = ggml_n_dims(node);
    const mulacc_tensor a = operand_of(node->src[0], rank), b = operand_of(node->src[1], rank);
    const mulacc_tensor out = operand_of(node, rank);
    return mulacc_binary(bench->context, node->op == GGML_OP_ADD ? MULACC_ADD : MULACC_MULTIPLY, &a,
                         &b, &out, NULL);
}

bool plan_binary(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node;
    step->run = run_binary;
    for (int i = 0; i < 2; i++)
        if (node->src[i]->type != GGML_TYPE_F32 || !broadcasts_to(node->src[i], node) ||
            !may_be_in_place(node, node->src[i]))
            return false;
    return node->type == GGML_TYPE_F32 && node->ne[0] >= LEAST_ROW && ggml_is_contiguous(node);
}

/* ---- ROPE ---- */

enum { POSITIONS = 1, DIVISORS = 2 };
enum { WIDTH = 1, MODE = 2, BASE = 5, SPEED = 6, YARN_MIX = 7, MAGNITUDE = 8, OFFSET = 15 };

static bool have_same_angles(const struct ggml_tensor *a, const struct ggml_tensor *b) {
    return a->src[POSITIONS] == b->src[POSITIONS] && a->src[DIVISORS] == b->src[DIVISORS] &&
           memcmp(a->op_params, b->op_params, sizeof a->op_params) == 0;
}

static void fill_angles(const struct ggml_tensor *node, int64_t pairs, float *cosines,
                        float *sines) {
    const int32_t *positions = node->src[POSITIONS]->data;
    const float *divisors = node->src[DIVISORS] ? node->src[DIVISORS]->data : NULL;
    const double magnitude = ggml_get_op_params_f32(node, MAGNITUDE);
    const double ratio = pow(ggml_get_op_params_f32(node, BASE), -1.0 / (double)pairs);
    for (int64_t token = 0; token < node->ne[2]; token++) {
        double angle = (double)positions[token] * ggml_get_op_params_f32(node, SPEED);
        for (int64_t pair = 0; pair < pairs; pair++) {
            const double own = divisors ? angle / divisors[pair] : angle;
            *cosines++ = (float)(magnitude * cos(own));
            *sines++ = (float)(magnitude * sin(own));
            angle *= ratio;
        }
    }
}

/* ggml takes sines and cosines in every node. Here the layers of a graph share them. */
static mulacc_status run_rope(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *node = step->node;
    const int64_t tokens = node->ne[2], pairs = ggml_get_op_params_i32(node, WIDTH) / 2;
    float *table = grow_scratch(&bench->angles, 2 * tokens * pairs * sizeof *table);
    if (!table)
        return MULACC_ERROR_MEMORY;
    if (!bench->angles_node || !have_same_angles(node, bench->angles_node))
        fill_angles(node, pairs, table, table + tokens * pairs);
    bench->angles_node = node;
    const mulacc_tensor cosines = mulacc_matrix(table, MULACC_F32, tokens, pairs);
    const mulacc_tensor sines = mulacc_matrix(table + tokens * pairs, MULACC_F32, tokens, pairs);
    const mulacc_tensor x = swap_axes(operand_of(node->src[0], GGML_MAX_DIMS), 1, 2);
    const mulacc_tensor out = swap_axes(operand_of(node, GGML_MAX_DIMS), 1, 2);
    mulacc_rope_params params = MULACC_ROPE_PARAMS_INIT;
    if (ggml_get_op_params_i32(node, MODE) == GGML_ROPE_TYPE_NORMAL)
        params.pairing = MULACC_ROPE_ADJACENT;
    return mulacc_rope(bench->context, &x, &cosines, &sines, &out, &params, NULL);
}

bool plan_rope(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node;
    const int mode = ggml_get_op_params_i32(node, MODE),
              width = ggml_get_op_params_i32(node, WIDTH);
    step->run = run_rope;
    return (mode == GGML_ROPE_TYPE_NORMAL || mode == GGML_ROPE_TYPE_NEOX) && width > 0 &&
           width % 2 == 0 && width <= node->ne[0] && !ggml_get_op_params_i32(node, OFFSET) &&
           ggml_get_op_params_f32(node, YARN_MIX) == 0 && float_type(node) &&
           may_be_in_place(node, node->src[0]);
}

/* ---- SET_ROWS. It is no faster here, but the threads need not meet before and after it. ---- */

static mulacc_status run_scatter(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *node = step->node;
    const mulacc_tensor x = operand_of(node->src[0], 2), indices = operand_of(node->src[1], 1);
    const mulacc_tensor out = operand_of(node, 2);
    return mulacc_scatter(bench->context, &x, 0, &indices, &out, NULL);
}

bool plan_scatter(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node;
    step->run = run_scatter;
    return float_type(node) && float_type(node->src[0]) && ggml_is_matrix(node) &&
           node->ne[0] >= LEAST_ROW && are_disjoint(node, node->src[0]) &&
           are_disjoint(node, node->src[1]);
}

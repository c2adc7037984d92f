/* The nodes that read packed weights: products, experts and the look-up of embeddings. */
#include <ggml-impl.h>

#include "operand.h"
#include "step.h"
#include "weights.h"

/* ggml quantises the activations for every block format, and QUANTIZE_A affects no other. */
static const mulacc_options quantizing = {sizeof quantizing, .flags = MULACC_QUANTIZE_A};

/* With fewer rows a product waits for its weights, whatever the instructions. */
enum { LEAST_BF16_ROWS = 4 };

/* ggml rounds the activations of bf16 weights, which lets a CPU use its bf16 instructions. */
static mulacc_status round_activations(const struct step *step, struct workbench *bench,
                                       mulacc_tensor *a) {
    const struct ggml_tensor *x = step->node->src[1];
    if (!bench->has_bf16 || step->node->src[0]->type != GGML_TYPE_BF16 || a->type != MULACC_F32 ||
        ggml_nrows(x) < LEAST_BF16_ROWS)
        return MULACC_OK;
    void *memory = grow_scratch(&bench->activations, ggml_nelements(x) * sizeof(uint16_t));
    if (!memory)
        return MULACC_ERROR_MEMORY;
    const mulacc_tensor given = *a;
    *a = mulacc_dense(memory, MULACC_BF16, given.rank, given.size);
    return mulacc_convert(bench->context, &given, a, NULL);
}

static int32_t index_of(const struct ggml_tensor *ids, int64_t row, int64_t column) {
    return *(const int32_t *)((const char *)ids->data + row * ids->nb[1] + column * ids->nb[0]);
}

/* ---- MUL_MAT ---- */

/* The identity stands for a gate that mulacc lacks. */
static mulacc_activation gate_of(const struct ggml_tensor *glu) {
    switch (ggml_get_op_params_i32(glu, 0)) {
    case GGML_GLU_OP_REGLU:
        return MULACC_RELU;
    case GGML_GLU_OP_GEGLU:
        return MULACC_GELU_TANH;
    case GGML_GLU_OP_GEGLU_ERF:
        return MULACC_GELU;
    case GGML_GLU_OP_SWIGLU:
        return MULACC_SILU;
    default:
        return MULACC_IDENTITY;
    }
}

static mulacc_tensor describe(const struct ggml_tensor *tensor, bool is_flat) {
    return is_flat ? matrix_of(tensor) : operand_of(tensor, GGML_MAX_DIMS);
}

/* Some columns of a result, or of a term that broadcasts to it. */
static mulacc_tensor columns_of(const struct ggml_tensor *tensor, bool is_flat, int64_t first,
                                int64_t count) {
    mulacc_tensor columns = describe(tensor, is_flat);
    if (tensor->ne[0] > 1) {
        columns.data = (char *)columns.data + first * tensor->nb[0];
        columns.size[columns.rank - 1] = count;
    }
    return columns;
}

static mulacc_status run_product(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *x = step->node->src[1], *term = step->operand;
    const bool is_flat = is_matrix(x) && (!term || ggml_nrows(term) == 1 ||
                                          (is_matrix(term) && ggml_nrows(term) == ggml_nrows(x)));
    const struct packing *packing = step->packing;
    mulacc_tensor a = describe(x, is_flat), addend;
    mulacc_epilogue epilogue = MULACC_EPILOGUE_INIT;
    epilogue.addend = term ? &addend : NULL;
    if (step->out->op == GGML_OP_GLU) {
        epilogue.gated = 1;
        epilogue.activation = gate_of(step->out);
    }
    mulacc_status status = round_activations(step, bench, &a);
    for (int64_t i = 0; i < packing->count && !status; i++) {
        const int64_t first = i * packing->rows, n = packing->tensors[i]->size[1] >> epilogue.gated;
        const mulacc_tensor out = columns_of(step->out, is_flat, first, n);
        if (term)
            addend = columns_of(term, is_flat, first, n);
        status = mulacc_gemm(bench->context, &a, packing->tensors[i], &out,
                             step->out == step->node ? NULL : &epilogue, &quantizing);
    }
    return status;
}

/* The epilogue takes a bias or a residual, or the gate of a matrix that holds both halves. */
static void fuse_epilogue(struct step *step, const struct ggml_tensor *next) {
    /* ggml may have given the next node the memory of this one's input. */
    if (!next || next->type != GGML_TYPE_F32 || !ggml_is_contiguous(next) ||
        !are_disjoint(next, step->node->src[1]))
        return;
    if (next->op == GGML_OP_ADD && ggml_are_same_shape(next, step->node)) {
        const struct ggml_tensor *term = other_source(next, step->node);
        if (float_type(term) && broadcasts_to(term, next) && may_be_in_place(next, term)) {
            step->out = next;
            step->operand = term;
        }
    } else if (next->op == GGML_OP_GLU && step->packing->count == 1) {
        const bool is_swapped = ggml_get_op_params_i32(next, 1);
        if (!next->src[1] && !is_swapped && gate_of(next) && step->node->ne[0] % 2 == 0)
            step->out = next;
    }
}

static bool has_plain_result(const struct ggml_tensor *node) {
    return node->type == GGML_TYPE_F32 && ggml_is_contiguous(node);
}

bool plan_product(struct step *step, const struct ggml_tensor *next) {
    const struct ggml_tensor *node = step->node;
    const bool has_hint = ggml_get_op_params_i32(node, 1);
    if (has_hint || node->src[0]->ne[2] != 1 || !float_type(node->src[1]) ||
        !has_plain_result(node))
        return false;
    step->packing = borrow_packing(node->src[0]);
    if (!step->packing)
        return false;
    step->run = run_product;
    fuse_epilogue(step, next);
    return true;
}

/* ---- MUL_MAT_ID ---- */

/* Each token has a slot for each expert that it uses, with a row of the result. A counting sort
 * orders the slots by expert. The expert -1 means a row of zeros. */
static mulacc_status run_experts(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *node = step->node, *x = node->src[1], *ids = node->src[2];
    const int64_t experts = step->packing->count, slots = ids->ne[0], tokens = ids->ne[1];
    int64_t *counts = grow_scratch(&bench->routes, 2 * (experts + tokens * slots) * sizeof *counts);
    if (!counts)
        return MULACC_ERROR_MEMORY;
    int64_t *places = counts + experts, *from = places + experts, *to = from + tokens * slots;
    memset(counts, 0, experts * sizeof *counts);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0; slot < slots; slot++) {
            const int32_t expert = index_of(ids, token, slot);
            if (expert < -1 || expert >= experts)
                return MULACC_ERROR_INDEX;
            if (expert >= 0)
                counts[expert]++;
        }
    int64_t rows = 0;
    for (int64_t expert = 0; expert < experts; rows += counts[expert++])
        places[expert] = rows;
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t slot = 0; slot < slots; slot++) {
            const int32_t expert = index_of(ids, token, slot);
            const int64_t row = token * slots + slot;
            if (expert < 0) {
                memset((float *)node->data + row * node->ne[0], 0, node->ne[0] * sizeof(float));
                continue;
            }
            from[places[expert]] = token * x->ne[1] + slot % x->ne[1];
            to[places[expert]++] = row;
        }

    mulacc_tensor a = matrix_of(x);
    const mulacc_tensor out = matrix_of(node), sizes = mulacc_vector(counts, MULACC_S64, experts);
    const mulacc_tensor a_rows = mulacc_vector(from, MULACC_S64, rows);
    const mulacc_tensor out_rows = mulacc_vector(to, MULACC_S64, rows);
    const mulacc_grouped_params params = {sizeof params, .a_rows = &a_rows, .out_rows = &out_rows};
    const mulacc_status status = round_activations(step, bench, &a);
    return status ? status
                  : mulacc_grouped_gemm(bench->context, &a, step->packing->tensors, experts, &sizes,
                                        &out, &params, NULL, &quantizing);
}

bool plan_experts(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node;
    if (!float_type(node->src[1]) || !is_matrix(node->src[1]) || !has_plain_result(node))
        return false;
    step->run = run_experts;
    step->packing = borrow_packing(node->src[0]);
    if (step->packing && step->packing->count != node->src[0]->ne[2]) { /* a lone, sliced expert */
        release_packing(step->packing);
        step->packing = NULL;
    }
    return step->packing;
}

/* ---- GET_ROWS ---- */

static mulacc_status run_look_up(const struct step *step, struct workbench *bench) {
    const struct ggml_tensor *node = step->node, *ids = node->src[1];
    const struct packing *packing = step->packing;
    if (packing->count == 1) {
        const mulacc_tensor indices = operand_of(ids, 1), out = matrix_of(node);
        return mulacc_unpack(bench->context, packing->matrices[0], 1, &indices, &out, NULL);
    }
    mulacc_status status = MULACC_OK;
    for (int64_t i = 0; i < ids->ne[0] && !status; i++) {
        const int32_t row = index_of(ids, 0, i);
        if (row < 0 || row >= node->src[0]->ne[1])
            return MULACC_ERROR_INDEX;
        const int64_t in_slice = row % packing->rows;
        const mulacc_tensor index = mulacc_vector(&in_slice, MULACC_S64, 1);
        const mulacc_tensor out =
            mulacc_matrix((float *)node->data + i * node->ne[0], MULACC_F32, 1, node->ne[0]);
        status = mulacc_unpack(bench->context, packing->matrices[row / packing->rows], 1, &index,
                               &out, NULL);
    }
    return status;
}

bool plan_look_up(struct step *step, const struct ggml_tensor *next) {
    (void)next;
    const struct ggml_tensor *node = step->node;
    if (node->src[0]->ne[2] != 1 || ggml_nrows(node->src[1]) != 1 || !has_plain_result(node))
        return false;
    step->run = run_look_up;
    step->packing = borrow_packing(node->src[0]);
    return step->packing;
}

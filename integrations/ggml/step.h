/* A step is one call to mulacc, in place of a node of ggml's graph and perhaps the next one too. */
#ifndef MULACC_GGML_STEP_H
#define MULACC_GGML_STEP_H

#include <ggml.h>
#include <mulacc/mulacc.h>
#include <stdlib.h>

struct scratch {
    void *memory;
    size_t bytes;
};

/* Returns NULL if there is no memory. The contents do not survive growing. */
static inline void *grow_scratch(struct scratch *scratch, size_t bytes) {
    if (bytes > scratch->bytes) {
        free(scratch->memory);
        scratch->memory = malloc(bytes);
        scratch->bytes = scratch->memory ? bytes : 0;
    }
    return scratch->memory;
}

/* What the steps of one back end share. */
struct workbench {
    const mulacc_context *context;
    bool has_bf16;
    struct scratch activations, routes, angles;
    const struct ggml_tensor *angles_node; /* the RoPE of this graph whose tables those are */
};

struct step {
    mulacc_status (*run)(const struct step *step, struct workbench *bench);
    const struct ggml_tensor *node;
    const struct ggml_tensor *out;     /* `node`, or the one that is fused with it */
    const struct ggml_tensor *operand; /* the fused node's other source, or NULL */
    struct packing *packing;           /* of node->src[0], or NULL; the step owns a reference */
};

/* A planner gets a step whose `node` and `out` are a node with its operator, and completes it or
 * declines. `next` is the node after it, if nothing else reads the result, and otherwise NULL.
 * A step that has been planned can fail only for memory, or for an index that is out of range. */
typedef bool planner(struct step *step, const struct ggml_tensor *next);

planner plan_product, plan_experts, plan_look_up;        /* products.c */
planner plan_attention;                                  /* attention.c */
planner plan_norm, plan_binary, plan_rope, plan_scatter; /* rows.c */

static inline const struct ggml_tensor *other_source(const struct ggml_tensor *node,
                                                     const struct ggml_tensor *source) {
    return node->src[node->src[0] == source];
}

#endif

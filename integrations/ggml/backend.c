/* Runs a graph. ggml's CPU back end gets a copy of its list of nodes, in which each stretch that
 * mulacc takes has become one custom node. So ggml starts, pins and ends the threads as ever, runs
 * the other nodes itself, and calls the abort callback. The program's graph is not changed. */
#include "backend.h"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include "pages.h"
#include "step.h"
#include "team.h"
#include "weights.h"

/* About a layer. ggml calls the abort callback only between nodes. */
enum { LONGEST_STRETCH = 16 };

struct stretch {
    struct ggml_tensor node;
    struct backend *backend;
    const struct step *steps;
    int count;
};

struct backend {
    struct ggml_backend base;
    ggml_backend_t stock;
    struct workbench bench;
    struct scratch nodes, steps, stretches;
    mulacc_status status; /* of the first step of this graph that failed */
    struct team team;
};

static void report(const struct step *step, mulacc_status status) {
    const char *reason = status == MULACC_ERROR_MEMORY  ? "there is no memory"
                         : status == MULACC_ERROR_INDEX ? "an index is out of range"
                                                        : mulacc_error_message();
    GGML_LOG_ERROR("mulacc: %s \"%s\" failed: %s\n", ggml_op_name(step->node->op), step->node->name,
                   reason);
}

static void run_stretch(struct ggml_tensor *node, int thread, int threads, void *argument) {
    const struct stretch *stretch = argument;
    struct backend *backend = stretch->backend;
    if (thread) {
        serve_team(&backend->team, thread, node);
        return;
    }
    if (!backend->status)
        backend->status = lead_team(&backend->team, threads);
    backend->bench.context = backend->team.context;
    for (int i = 0; i < stretch->count && !backend->status; i++) {
        const struct step *step = &stretch->steps[i];
        backend->status = step->run(step, &backend->bench);
        if (backend->status)
            report(step, backend->status);
    }
    backend->team.finished = node;
}

static void start_stretch(struct stretch *stretch, struct backend *backend,
                          const struct step *steps) {
    *stretch = (struct stretch){
        {.op = GGML_OP_CUSTOM, .ne = {1, 1, 1, 1}, .flags = GGML_TENSOR_FLAG_COMPUTE},
        backend,
        steps,
        0};
    const struct ggml_custom_op_params params = {run_stretch, GGML_N_TASKS_MAX, stretch};
    memcpy(stretch->node.op_params, &params, sizeof params);
}

/* ---- Planning ---- */

static planner *const planners[GGML_OP_COUNT] = {
    [GGML_OP_MUL_MAT] = plan_product,  [GGML_OP_MUL_MAT_ID] = plan_experts,
    [GGML_OP_GET_ROWS] = plan_look_up, [GGML_OP_FLASH_ATTN_EXT] = plan_attention,
    [GGML_OP_RMS_NORM] = plan_norm,    [GGML_OP_ROPE] = plan_rope,
    [GGML_OP_ADD] = plan_binary,       [GGML_OP_MUL] = plan_binary,
    [GGML_OP_SET_ROWS] = plan_scatter};

static bool does_work(const struct ggml_tensor *node) {
    return !ggml_op_is_empty(node->op) && (node->flags & GGML_TENSOR_FLAG_COMPUTE) &&
           !ggml_is_empty(node);
}

/* The node after node i, if it alone reads that one's result. */
static const struct ggml_tensor *only_reader(const struct ggml_cgraph *graph, int i) {
    if (i + 1 == graph->n_nodes || !graph->use_counts || !ggml_node_has_n_uses(graph, i, 1))
        return NULL;
    const struct ggml_tensor *node = graph->nodes[i], *next = graph->nodes[i + 1];
    return does_work(next) && (next->src[0] == node || next->src[1] == node) ? next : NULL;
}

static bool hand_back_sources(const struct ggml_tensor *node, int first) {
    for (int i = first; i < GGML_MAX_SRC; i++)
        if (node->src[i] && !hand_back(node->src[i]))
            return false;
    return true;
}

/* Fills the list of `copy`, and counts the steps even if it fails. */
static bool plan(struct backend *backend, const struct ggml_cgraph *graph, struct ggml_cgraph *copy,
                 int *step_count) {
    struct step *steps = backend->steps.memory;
    struct stretch *unused = backend->stretches.memory, *stretch = NULL;
    for (int i = 0; i < graph->n_nodes; i++) {
        struct ggml_tensor *node = graph->nodes[i];
        if (!does_work(node))
            continue;
        struct step *step = &steps[*step_count];
        *step = (struct step){.node = node, .out = node};
        if (!planners[node->op] || !planners[node->op](step, only_reader(graph, i))) {
            if (!hand_back_sources(node, 0))
                return false;
            copy->nodes[copy->n_nodes++] = node;
            stretch = NULL;
            continue;
        }
        ++*step_count;
        if (!hand_back_sources(node, step->packing ? 1 : 0) ||
            (step->operand && !hand_back(step->operand)))
            return false;
        if (!stretch || stretch->count == LONGEST_STRETCH) {
            stretch = unused++;
            start_stretch(stretch, backend, step);
            copy->nodes[copy->n_nodes++] = &stretch->node;
        }
        stretch->count++;
        i += step->out != node;
    }
    return true;
}

/* ---- ggml's interface ---- */

static enum ggml_status compute(ggml_backend_t self, struct ggml_cgraph *graph) {
    struct backend *backend = (struct backend *)self;
    const size_t most = graph->n_nodes + 1;
    struct ggml_cgraph copy = *graph;
    copy.n_nodes = 0;
    copy.uid = 0;
    copy.nodes = grow_scratch(&backend->nodes, most * sizeof(void *));
    struct step *steps = grow_scratch(&backend->steps, most * sizeof *steps);
    if (!copy.nodes || !steps || !grow_scratch(&backend->stretches, most * sizeof(struct stretch)))
        return GGML_STATUS_ALLOC_FAILED;
    backend->status = MULACC_OK;
    backend->bench.angles_node = NULL;
    backend->team.finished = NULL;
    int step_count = 0;
    enum ggml_status status = GGML_STATUS_ALLOC_FAILED;
    if (plan(backend, graph, &copy, &step_count))
        status =
            copy.n_nodes ? ggml_backend_graph_compute(backend->stock, &copy) : GGML_STATUS_SUCCESS;
    for (int i = 0; i < step_count; i++)
        release_packing(steps[i].packing);
    if (backend->status)
        return backend->status == MULACC_ERROR_MEMORY ? GGML_STATUS_ALLOC_FAILED
                                                      : GGML_STATUS_FAILED;
    return status;
}

/* As in ggml, a plan is a shallow copy of the graph. */
static ggml_backend_graph_plan_t create_plan(ggml_backend_t self, const struct ggml_cgraph *graph) {
    (void)self;
    struct ggml_cgraph *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *graph;
    return copy;
}

static void free_plan(ggml_backend_t self, ggml_backend_graph_plan_t graph) {
    (void)self;
    free(graph);
}

static enum ggml_status compute_plan(ggml_backend_t self, ggml_backend_graph_plan_t graph) {
    return compute(self, graph);
}

static const char *name(ggml_backend_t self) { return ggml_backend_dev_name(self->device); }

static void free_backend(ggml_backend_t self) {
    struct backend *backend = (struct backend *)self;
    ggml_backend_free(backend->stock);
    mulacc_context_destroy(backend->team.context);
    free(backend->bench.activations.memory);
    free(backend->bench.routes.memory);
    free(backend->bench.angles.memory);
    free(backend->nodes.memory);
    free(backend->steps.memory);
    free(backend->stretches.memory);
    free(backend);
}

ggml_backend_t wrap_backend(ggml_backend_t stock, ggml_backend_dev_t device) {
    trim_heap();
    struct backend *backend =
        stock ? aligned_alloc(_Alignof(struct backend), sizeof *backend) : NULL;
    if (!backend) {
        ggml_backend_free(stock);
        return NULL;
    }
    /* With stock's identifier and context, setting this one's threads sets those of stock. */
    *backend = (struct backend){.base = {.guid = stock->guid,
                                         .iface = {.get_name = name,
                                                   .free = free_backend,
                                                   .graph_plan_create = create_plan,
                                                   .graph_plan_free = free_plan,
                                                   .graph_plan_compute = compute_plan,
                                                   .graph_compute = compute},
                                         .device = device,
                                         .context = stock->context},
                                .stock = stock};
    mulacc_info info = MULACC_INFO_INIT;
    backend->bench.has_bf16 =
        mulacc_get_info(serial_context, &info) == MULACC_OK && strstr(info.features, "_bf16");
    return &backend->base;
}

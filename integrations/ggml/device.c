/* The device "mulacc": ggml's CPU device, with one more buffer type and another way to run a graph.
 *
 * An accelerator device would be the usual way in. But llama.cpp turns flash attention off when it
 * runs on any device but the layer's, pins each norm to the CPU, and gives only the CPU its thread
 * pool. An accelerator also costs a second compute buffer, takes weights that a GPU would have
 * borrowed for prompts, and ends pipelining between GPUs. As the program's first CPU device this
 * one has none of those costs, and the graph is never split. */
#include "device.h"

#include <dlfcn.h>
#include <ggml-backend-impl.h>
#include <string.h>

#include "backend.h"
#include "operand.h"
#include "weights.h"

static struct ggml_backend_reg registry;
static struct ggml_backend_device device;
static ggml_backend_dev_t stock;

/* ---- The device ---- */

static const char *device_name(ggml_backend_dev_t self) {
    (void)self;
    return "mulacc";
}

static const char *description(ggml_backend_dev_t self) {
    (void)self;
    return ggml_backend_dev_description(stock);
}

static void memory(ggml_backend_dev_t self, size_t *available, size_t *total) {
    (void)self;
    ggml_backend_dev_memory(stock, available, total);
}

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t self) {
    (void)self;
    return GGML_BACKEND_DEVICE_TYPE_CPU;
}

static void properties(ggml_backend_dev_t self, struct ggml_backend_dev_props *result) {
    ggml_backend_dev_get_props(stock, result);
    result->name = device_name(self);
}

static ggml_backend_t start_backend(ggml_backend_dev_t self, const char *params) {
    return wrap_backend(ggml_backend_dev_init(stock, params), self);
}

static ggml_backend_buffer_type_t default_buffer_type(ggml_backend_dev_t self) {
    (void)self;
    return ggml_backend_dev_buffer_type(stock);
}

static ggml_backend_buffer_t buffer_at(ggml_backend_dev_t self, void *address, size_t size,
                                       size_t largest_tensor) {
    (void)self;
    return ggml_backend_dev_buffer_from_host_ptr(stock, address, size, largest_tensor);
}

/* A loader asks where to put a weight by giving it an empty buffer. The empty buffers of a dry run
 * differ in being marked as weights. */
static bool is_offered(const struct ggml_tensor *tensor) {
    return tensor && tensor->buffer && tensor->buffer->buft == &weights_buffer_type &&
           !tensor->buffer->size && tensor->buffer->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

static bool wants_to_pack(const struct ggml_tensor *node) {
    const struct ggml_tensor *weight = node->src[0];
    if (!is_offered(weight) || !is_packable(weight))
        return false;
    /* llama.cpp keeps tied embeddings once only if the look-up and the output layer choose the
     * same buffer type. */
    if (node->op == GGML_OP_GET_ROWS)
        return weight->ne[2] == 1 && strcmp(weight->name, "token_embd.weight") == 0;
    return node->op == GGML_OP_MUL_MAT_ID || (node->op == GGML_OP_MUL_MAT && weight->ne[2] == 1);
}

/* Norms' weights and biases are copied as they are. In a mapped file they lie between the matrices,
 * and reading one would bring up to a huge page of those back into the resident set. */
static bool wants_to_copy(const struct ggml_tensor *weight) {
    enum { MOST_BYTES = 1 << 20 };
    return float_type(weight) && ggml_nbytes(weight) <= MOST_BYTES;
}

/* Whatever ggml can run is supported, since a weight can always be handed back to it. */
static bool supports_node(ggml_backend_dev_t self, const struct ggml_tensor *node) {
    (void)self;
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (is_offered(node->src[i]) && !wants_to_copy(node->src[i]))
            return wants_to_pack(node);
    return ggml_backend_dev_supports_op(stock, node);
}

static bool supports_buffer_type(ggml_backend_dev_t self, ggml_backend_buffer_type_t type) {
    (void)self;
    return type == &weights_buffer_type || ggml_backend_dev_supports_buft(stock, type);
}

/* ---- The registry entry ---- */

enum { MOST_BUFFER_TYPES = 16 };
static ggml_backend_buffer_type_t buffer_types[MOST_BUFFER_TYPES + 2];

/* In order of preference. ggml's types for matrix units, such as AMX and KleidiAI, stay ahead,
 * since mulacc is not known to beat them. */
static void list_buffer_types(void) {
    const ggml_backend_dev_get_extra_bufts_t get =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            stock->reg, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *own = get ? get(stock) : NULL;
    int count = 0, place = 0;
    for (; own && own[count] && count < MOST_BUFFER_TYPES; count++)
        if (strcmp(ggml_backend_buft_name(own[count]), "CPU_REPACK") != 0)
            place = count + 1;
    for (int i = 0; i < count; i++)
        buffer_types[i + (i >= place)] = own[i];
    buffer_types[place] = &weights_buffer_type;
}

static ggml_backend_buffer_type_t *extra_buffer_types(ggml_backend_dev_t self) {
    (void)self;
    return buffer_types;
}

static struct ggml_backend_feature features[] = {{"ISA", NULL}, {NULL, NULL}};

static struct ggml_backend_feature *get_features(ggml_backend_reg_t self) {
    (void)self;
    return features;
}

static const char *registry_name(ggml_backend_reg_t self) {
    (void)self;
    return "mulacc";
}

static size_t device_count(ggml_backend_reg_t self) {
    (void)self;
    return 1;
}

static ggml_backend_dev_t device_at(ggml_backend_reg_t self, size_t index) {
    (void)self, (void)index;
    return &device;
}

/* ggml's own functions for threads, pools and abort callbacks accept the wrapped back end. */
static void *find_function(ggml_backend_reg_t self, const char *name) {
    (void)self;
    if (strcmp(name, "ggml_backend_dev_get_extra_bufts") == 0)
        return (void *)extra_buffer_types;
    if (strcmp(name, "ggml_backend_get_features") == 0)
        return (void *)get_features;
    return ggml_backend_reg_get_proc_address(stock->reg, name);
}

static struct ggml_backend_reg registry = {.api_version = GGML_BACKEND_API_VERSION,
                                           .iface = {.get_name = registry_name,
                                                     .get_device_count = device_count,
                                                     .get_device = device_at,
                                                     .get_proc_address = find_function}};

static struct ggml_backend_device device = {.iface = {.get_name = device_name,
                                                      .get_description = description,
                                                      .get_memory = memory,
                                                      .get_type = device_type,
                                                      .get_props = properties,
                                                      .init_backend = start_backend,
                                                      .get_buffer_type = default_buffer_type,
                                                      .buffer_from_host_ptr = buffer_at,
                                                      .supports_op = supports_node,
                                                      .supports_buft = supports_buffer_type},
                                            .reg = &registry};

/* Where ggml opened its CPU back end as a module, unregistering that would also close it. */
static void keep_loaded(const void *address) {
    Dl_info library;
    if (dladdr(address, &library))
        dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
}

ggml_backend_reg_t register_device(void) {
    ggml_backend_dev_t first = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (first == &device)
        return &registry;
    if (!stock) {
        mulacc_info info = MULACC_INFO_INIT;
        if (mulacc_get_info(NULL, &info) != MULACC_OK || !start_weights(&device))
            return NULL;
        features[0].value = info.isa;
        stock = first;
        list_buffer_types();
        keep_loaded((const void *)stock->iface.get_name);
    }
    /* Programs take the first device of a type. ggml's own stays, under its name. */
    ggml_backend_unload(stock->reg);
    ggml_backend_register(&registry);
    ggml_backend_register(stock->reg);
    return &registry;
}

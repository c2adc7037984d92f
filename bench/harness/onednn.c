/* The life of a oneDNN primitive and its operands. */
#include "onednn.h"

#include "support.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { CPU_ENGINE = 1, IN_ORDER = 1, ANY_FORMAT = 1, QUERY_NAME = 8, QUERY_WEIGHTS = 131 };
enum { SOURCE = 1, DESTINATION = 17, WEIGHTS = 33, SCALES = 4096 };

typedef struct argument {
    int role;
    void *memory;
} argument;

struct onednn {
    const peer *rival;
    int (*execute)(void *primitive, void *stream, int count, const argument *arguments);
    void *engine, *stream, *primitive, *source, *destination, *scales;
    int copies;
    void *weights[];
};

void onednn_require(int status) {
    if (status)
        fail("oneDNN returned the status %d", status);
}

bool is_onednn(const peer *rival) { return dlsym(rival->library, "dnnl_version"); }

static void destroy_object(const onednn *s, const char *function, void *object) {
    onednn_require(((int (*)(void *))peer_function(s->rival, function))(object));
}

static void *describe(const onednn *s, const mulacc_tensor *t, bool any_format) {
    static const int types[] = {[MULACC_F16] = 1, [MULACC_BF16] = 2, [MULACC_F32] = 3,
                                [MULACC_S32] = 4, [MULACC_S8] = 5,   [MULACC_U8] = 6};
    int64_t sizes[12] = {0}, strides[12] = {0};
    memcpy(sizes, t->size, sizeof t->size);
    memcpy(strides, t->stride, sizeof t->stride);
    void *description = NULL;
    if (any_format)
        onednn_require(DNNL(s->rival, "memory_desc_create_with_tag",
                            (void **, int, const int64_t *, int, int), &description, t->rank, sizes,
                            types[t->type], ANY_FORMAT));
    else
        onednn_require(DNNL(s->rival, "memory_desc_create_with_strides",
                            (void **, int, const int64_t *, int, const int64_t *), &description,
                            t->rank, sizes, types[t->type], strides));
    return description;
}

/* With `data` of -1, oneDNN allocates it. */
static void *create_memory(const onednn *s, const void *description, intptr_t data) {
    void *memory = NULL;
    onednn_require(DNNL(s->rival, "memory_create", (void **, const void *, void *, intptr_t),
                        &memory, description, s->engine, data));
    return memory;
}

static void *wrap(const onednn *s, const mulacc_tensor *t) {
    void *description = describe(s, t, false),
         *memory = create_memory(s, description, (intptr_t)t->data);
    destroy_object(s, "dnnl_memory_desc_destroy", description);
    return memory;
}

static void *create_primitive(const onednn *s, void *description) {
    void *primitive = NULL;
    onednn_require(DNNL(s->rival, "primitive_create", (void **, void *), &primitive, description));
    destroy_object(s, "dnnl_primitive_desc_destroy", description);
    return primitive;
}

static void reorder_weights(onednn *s, const mulacc_tensor *w, const void *wanted, int copies) {
    void *given = describe(s, w, false), *source = wrap(s, w), *plan = NULL;
    onednn_require(DNNL(s->rival, "reorder_primitive_desc_create",
                        (void **, void *, void *, const void *, void *, void *), &plan, given,
                        s->engine, wanted, s->engine, NULL));
    void *reorder = create_primitive(s, plan);
    for (; s->copies < copies; s->copies++) {
        void *copy = s->weights[s->copies] = create_memory(s, wanted, -1);
        onednn_require(
            s->execute(reorder, s->stream, 2, (argument[]){{SOURCE, source}, {DESTINATION, copy}}));
    }
    destroy_object(s, "dnnl_primitive_destroy", reorder);
    destroy_object(s, "dnnl_memory_destroy", source);
    destroy_object(s, "dnnl_memory_desc_destroy", given);
}

/* On a CPU with OpenMP, a primitive has finished when this returns. */
static void run(void *data, int copy) {
    const onednn *s = data;
    onednn_require(s->execute(s->primitive, s->stream, s->scales ? 4 : 3,
                              (argument[]){{SOURCE, s->source},
                                           {WEIGHTS, s->weights[copy]},
                                           {DESTINATION, s->destination},
                                           {SCALES | WEIGHTS, s->scales}}));
}

static void destroy(void *data) {
    onednn *s = data;
    for (int i = 0; i < s->copies; i++)
        destroy_object(s, "dnnl_memory_destroy", s->weights[i]);
    destroy_object(s, "dnnl_memory_destroy", s->source);
    destroy_object(s, "dnnl_memory_destroy", s->destination);
    destroy_object(s, "dnnl_memory_destroy", s->scales);
    destroy_object(s, "dnnl_primitive_destroy", s->primitive);
    destroy_object(s, "dnnl_stream_destroy", s->stream);
    destroy_object(s, "dnnl_engine_destroy", s->engine);
    free(s);
}

bool onednn_enter(const peer *rival, const onednn_task *task, entrant *result) {
    onednn *s = resize(NULL, 1, sizeof *s + task->copies * sizeof s->weights[0]);
    *s = (onednn){.rival = rival};
    s->execute = (int (*)(void *, void *, int, const argument *))peer_function(
        rival, "dnnl_primitive_execute");
    onednn_require(DNNL(rival, "engine_create", (void **, int, size_t), &s->engine, CPU_ENGINE, 0));
    onednn_require(
        DNNL(rival, "stream_create", (void **, void *, unsigned), &s->stream, s->engine, IN_ORDER));
    s->source = wrap(s, &task->source);
    s->destination = wrap(s, &task->destination);
    s->scales = task->scales.type ? wrap(s, &task->scales) : NULL;

    void *operand[] = {describe(s, &task->source, false), describe(s, &task->weights, true),
                       describe(s, &task->destination, false)};
    void *plan = NULL;
    const char *name = "ref";
    if (task->describe(rival, task->data, s->engine, operand, &plan) == 0)
        onednn_require(DNNL(rival, "primitive_desc_query", (void *, int, int, const char **), plan,
                            QUERY_NAME, 0, &name));
    const bool optimised = strncmp(name, "ref", 3) != 0;
    if (optimised) {
        const void *(*query)(void *, int, int) =
            (const void *(*)(void *, int, int))peer_function(rival, "dnnl_primitive_desc_query_md");
        reorder_weights(s, &task->weights, query(plan, QUERY_WEIGHTS, 0), task->copies);
        s->primitive = create_primitive(s, plan);
        *result = (entrant){s, run, destroy};
    }
    for (int i = 0; i < COUNT(operand); i++)
        destroy_object(s, "dnnl_memory_desc_destroy", operand[i]);
    if (!optimised) {
        destroy_object(s, "dnnl_primitive_desc_destroy", plan);
        destroy(s);
    }
    return optimised;
}

/* oneDNN 3's matmul, with its weights reordered beforehand. Its C interface is declared here, so
 * that no header of its is needed. */
#include "entrant.h"
#include "harness/support.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { CPU_ENGINE = 1, IN_ORDER = 1, ANY_FORMAT = 1, ROW_MAJOR = 3, COLUMN_MAJOR = 14 };
enum { QUERY_NAME = 8, QUERY_WEIGHTS = 131, SOURCE = 1, DESTINATION = 17, WEIGHTS = 33 };

typedef struct argument {
    int role;
    void *memory;
} argument;

typedef struct state {
    const peer *rival;
    int (*execute)(void *primitive, void *stream, int count, const argument *arguments);
    void *engine, *stream, *matmul, *a, *out;
    int copies;
    void *weights[];
} state;

/* Calls dnnl_`name`, which returns a status and has the parameters `types`. */
#define CALL(s, name, types, ...)                                                                  \
    ((int(*) types)peer_function((s)->rival, "dnnl_" name))(__VA_ARGS__)

static void require(int status) {
    if (status)
        fail("oneDNN returned the status %d", status);
}

static void destroy_object(const state *s, const char *function, void *object) {
    require(((int (*)(void *))peer_function(s->rival, function))(object));
}

static void *describe(const state *s, const mulacc_tensor *t, bool any_format) {
    static const int types[] = {[MULACC_F16] = 1, [MULACC_BF16] = 2, [MULACC_F32] = 3,
                                [MULACC_S32] = 4, [MULACC_S8] = 5,   [MULACC_U8] = 6};
    const int64_t sizes[12] = {t->size[0], t->size[1]};
    const int format = any_format ? ANY_FORMAT : t->stride[1] == 1 ? ROW_MAJOR : COLUMN_MAJOR;
    void *description = NULL;
    require(CALL(s, "memory_desc_create_with_tag", (void **, int, const int64_t *, int, int),
                 &description, 2, sizes, types[t->type], format));
    return description;
}

/* With `data` of -1, oneDNN allocates it. */
static void *wrap(const state *s, const void *description, intptr_t data) {
    void *memory = NULL;
    require(CALL(s, "memory_create", (void **, const void *, void *, intptr_t), &memory,
                 description, s->engine, data));
    return memory;
}

static void *create_primitive(const state *s, void *description) {
    void *primitive = NULL;
    require(CALL(s, "primitive_create", (void **, void *), &primitive, description));
    destroy_object(s, "dnnl_primitive_desc_destroy", description);
    return primitive;
}

static void reorder_weights(state *s, const mulacc_tensor *b, const void *wanted, int copies) {
    void *given = describe(s, b, false), *source = wrap(s, given, (intptr_t)b->data), *plan = NULL;
    require(CALL(s, "reorder_primitive_desc_create",
                 (void **, void *, void *, const void *, void *, void *), &plan, given, s->engine,
                 wanted, s->engine, NULL));
    void *reorder = create_primitive(s, plan);
    for (; s->copies < copies; s->copies++) {
        void *copy = s->weights[s->copies] = wrap(s, wanted, -1);
        require(
            s->execute(reorder, s->stream, 2, (argument[]){{SOURCE, source}, {DESTINATION, copy}}));
    }
    destroy_object(s, "dnnl_primitive_destroy", reorder);
    destroy_object(s, "dnnl_memory_destroy", source);
    destroy_object(s, "dnnl_memory_desc_destroy", given);
}

/* On a CPU with OpenMP, a primitive has finished when this returns. */
static void run(void *data, int copy) {
    const state *s = data;
    require(s->execute(
        s->matmul, s->stream, 3,
        (argument[]){{SOURCE, s->a}, {WEIGHTS, s->weights[copy]}, {DESTINATION, s->out}}));
}

static void destroy(void *data) {
    state *s = data;
    for (int i = 0; i < s->copies; i++)
        destroy_object(s, "dnnl_memory_destroy", s->weights[i]);
    destroy_object(s, "dnnl_memory_destroy", s->a);
    destroy_object(s, "dnnl_memory_destroy", s->out);
    destroy_object(s, "dnnl_primitive_destroy", s->matmul);
    destroy_object(s, "dnnl_stream_destroy", s->stream);
    destroy_object(s, "dnnl_engine_destroy", s->engine);
    free(s);
}

bool enter_onednn(const peer *rival, const mixed_product *product, entrant *result) {
    if (!dlsym(rival->library, "dnnl_version"))
        return false;
    state *s = resize(NULL, 1, sizeof *s + product->copies * sizeof s->weights[0]);
    *s = (state){.rival = rival};
    s->execute = (int (*)(void *, void *, int, const argument *))peer_function(
        rival, "dnnl_primitive_execute");
    require(CALL(s, "engine_create", (void **, int, size_t), &s->engine, CPU_ENGINE, 0));
    require(CALL(s, "stream_create", (void **, void *, unsigned), &s->stream, s->engine, IN_ORDER));

    void *operand[] = {describe(s, &product->a, false), describe(s, &product->b, true),
                       describe(s, &product->out, false)};
    s->a = wrap(s, operand[0], (intptr_t)product->a.data);
    s->out = wrap(s, operand[2], (intptr_t)product->out.data);
    void *plan = NULL;
    const char *name = "ref";
    if (CALL(s, "matmul_primitive_desc_create",
             (void **, void *, void *, void *, void *, void *, void *), &plan, s->engine,
             operand[0], operand[1], NULL, operand[2], NULL) == 0)
        require(CALL(s, "primitive_desc_query", (void *, int, int, const char **), plan, QUERY_NAME,
                     0, &name));
    const bool optimised = strncmp(name, "ref", 3) != 0;
    if (optimised) {
        const void *(*query)(void *, int, int) =
            (const void *(*)(void *, int, int))peer_function(rival, "dnnl_primitive_desc_query_md");
        reorder_weights(s, &product->b, query(plan, QUERY_WEIGHTS, 0), product->copies);
        s->matmul = create_primitive(s, plan);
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

/* Builds one graph twice from one seed, for ggml's CPU device and for the plug-in's. */
#ifndef TESTS_GGML_HARNESS_H
#define TESTS_GGML_HARNESS_H

#include <criterion/criterion.h>
#include <ggml-backend.h>
#include <ggml.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct ggml_tensor tensor;

/* Loads the back ends as llama.cpp does, with GGML_BACKEND_PATH set to `path`. */
void load_backends(const char *path);
void load_plug_in(void);

/* The plug-in's type for weights. */
ggml_backend_buffer_type_t packing_type(void);

enum { MOST_BUFFERS = 64 };

struct side {
    bool is_plug_in;
    ggml_backend_t backend;
    struct ggml_context *ggml;
    struct ggml_cgraph *graph;
    ggml_backend_sched_t scheduler;
    ggml_backend_buffer_t buffers[MOST_BUFFERS];
    int buffer_count;
    uint64_t random;
};

struct side open_side(bool is_plug_in, int threads, uint64_t seed);
void close_side(struct side *side);
void set_callback(struct side *side, ggml_abort_callback callback, void *data);

/* From 0 to `count` - 1. */
int64_t draw(struct side *side, int64_t count);

/* Gives a tensor a buffer of its own, which is the plug-in's if it is a weight on that side. */
tensor *place(struct side *side, tensor *t, bool is_weight);

/* The bytes of `t` with values from -1 to 1. The caller frees them. */
void *random_bytes(struct side *side, const tensor *t);

tensor *weight(struct side *side, enum ggml_type type, int64_t k, int64_t n, int64_t experts);
tensor *input(struct side *side, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
              int64_t ne3);

/* Each row has different numbers from `least` up to but not including `end`. */
tensor *indices(struct side *side, enum ggml_type type, int64_t ne0, int64_t ne1, int least,
                int end);

/* Runs the graph of `result` under ggml's scheduler, which reuses memory as it does in llama.cpp.
 */
enum ggml_status compute(struct side *side, tensor *result);

/* What was written to stderr in between. The text lasts until the next capture. */
void start_capture(void);
const char *end_capture(void);

/* mulacc's calls in the latest `compute`, such as "rms_norm gemm". */
extern char calls[4096];

/* Checks that the plug-in makes `expected_calls`, that it gives the same bits on 1, 2 and 3
 * threads, and that it is within `tolerance` of ggml, relative to the largest element. */
typedef tensor *builder(struct side *side, int variant);
void compare(builder *build, int variant, uint64_t seed, const char *expected_calls,
             double tolerance);

#endif

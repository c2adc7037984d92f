#include "harness.h"

#include <ggml-alloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void log_errors(enum ggml_log_level level, const char *text, void *user) {
    (void)user;
    if (level == GGML_LOG_LEVEL_ERROR)
        fputs(text, stderr);
}

void load_backends(const char *path) {
    /* The library's trace shows which nodes the plug-in took. */
    setenv("MULACC_VERBOSE", "1", true);
    setenv("MULACC_OVERSUBSCRIBE", "1", true);
    setenv("GGML_BACKEND_PATH", path, true);
    ggml_log_set(log_errors, NULL);
    ggml_backend_load_all();
}

void load_plug_in(void) {
    start_capture();
    load_backends(PLUG_IN);
    const char *messages = end_capture();
    cr_assert(ggml_backend_dev_by_name("mulacc"), "%s", messages);
}

ggml_backend_buffer_type_t packing_type(void) {
    ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    const ggml_backend_dev_get_extra_bufts_t list =
        (ggml_backend_dev_get_extra_bufts_t)ggml_backend_reg_get_proc_address(
            ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *type = list(device);
    while (*type && strcmp(ggml_backend_buft_name(*type), "mulacc") != 0)
        type++;
    cr_assert(*type);
    return *type;
}

static FILE *captured;
static int real_stderr;

void start_capture(void) {
    captured = tmpfile();
    real_stderr = dup(STDERR_FILENO);
    dup2(fileno(captured), STDERR_FILENO);
}

const char *end_capture(void) {
    static char text[1 << 16];
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    rewind(captured);
    text[fread(text, 1, sizeof text - 1, captured)] = '\0';
    fclose(captured);
    return text;
}

static void *function_of(const struct side *side, const char *name) {
    ggml_backend_dev_t device = ggml_backend_get_device(side->backend);
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name);
}

void set_callback(struct side *side, ggml_abort_callback callback, void *data) {
    ((ggml_backend_set_abort_callback_t)function_of(side, "ggml_backend_set_abort_callback"))(
        side->backend, callback, data);
}

struct side open_side(bool is_plug_in, int threads, uint64_t seed) {
    struct side side = {is_plug_in, ggml_backend_init_by_name(is_plug_in ? "mulacc" : "CPU", NULL),
                        ggml_init((struct ggml_init_params){1 << 20, NULL, true}), .random = seed};
    ((ggml_backend_set_n_threads_t)function_of(&side, "ggml_backend_set_n_threads"))(side.backend,
                                                                                     threads);
    side.graph = ggml_new_graph_custom(side.ggml, 256, false);
    side.scheduler = ggml_backend_sched_new(&side.backend, NULL, 1, 256, false, false);
    return side;
}

void close_side(struct side *side) {
    ggml_backend_sched_free(side->scheduler);
    for (int i = 0; i < side->buffer_count; i++)
        ggml_backend_buffer_free(side->buffers[i]);
    ggml_free(side->ggml);
    ggml_backend_free(side->backend);
}

int64_t draw(struct side *side, int64_t count) {
    side->random = side->random * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(side->random >> 33) % count;
}

tensor *place(struct side *side, tensor *t, bool is_weight) {
    cr_assert(side->buffer_count < MOST_BUFFERS);
    ggml_backend_buffer_t buffer = ggml_backend_buft_alloc_buffer(
        is_weight && side->is_plug_in ? packing_type() : ggml_backend_cpu_buffer_type(),
        ggml_nbytes(t) + 1);
    if (is_weight)
        ggml_backend_buffer_set_usage(buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    side->buffers[side->buffer_count++] = buffer;
    ggml_backend_tensor_alloc(buffer, t, ggml_backend_buffer_get_base(buffer));
    return t;
}

void *random_bytes(struct side *side, const tensor *t) {
    float *values = malloc(ggml_nelements(t) * sizeof *values + 1);
    for (int64_t i = 0; i < ggml_nelements(t); i++)
        values[i] = (float)draw(side, 20001) / 10000 - 1;
    void *bytes = malloc(ggml_nbytes(t) + 1);
    ggml_quantize_chunk(t->type, values, bytes, 0, ggml_nrows(t), t->ne[0], NULL);
    free(values);
    return bytes;
}

static tensor *fill(struct side *side, tensor *t) {
    void *bytes = random_bytes(side, t);
    start_capture();
    ggml_backend_tensor_set(t, bytes, 0, ggml_nbytes(t));
    end_capture();
    free(bytes);
    return t;
}

tensor *weight(struct side *side, enum ggml_type type, int64_t k, int64_t n, int64_t experts) {
    return fill(side, place(side, ggml_new_tensor_3d(side->ggml, type, k, n, experts), true));
}

tensor *input(struct side *side, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
              int64_t ne3) {
    return fill(side, place(side, ggml_new_tensor_4d(side->ggml, type, ne0, ne1, ne2, ne3), false));
}

tensor *indices(struct side *side, enum ggml_type type, int64_t ne0, int64_t ne1, int least,
                int end) {
    tensor *t = place(side, ggml_new_tensor_2d(side->ggml, type, ne0, ne1), false);
    for (int64_t row = 0, i = 0; row < ne1; row++) {
        const int64_t count = end - least, start = draw(side, count);
        const int64_t step = 1 + draw(side, count / ne0);
        for (int64_t column = 0; column < ne0; column++, i++) {
            const int64_t index = least + (start + column * step) % count;
            if (type == GGML_TYPE_I64)
                ((int64_t *)t->data)[i] = index;
            else
                ((int32_t *)t->data)[i] = (int32_t)index;
        }
    }
    return t;
}

char calls[4096];

static void list_calls(const char *trace) {
    static const char lead[] = "mulacc: ";
    calls[0] = '\0';
    for (const char *name = trace; (name = strstr(name, lead));) {
        name += strlen(lead);
        const size_t used = strlen(calls);
        /* The rounding of activations depends on the CPU. */
        if (strncmp(name, "convert", strlen("convert")) != 0)
            snprintf(calls + used, sizeof calls - used, "%s%.*s", used ? " " : "",
                     (int)strcspn(name, " \n"), name);
    }
}

enum ggml_status compute(struct side *side, tensor *result) {
    ggml_set_output(result);
    ggml_build_forward_expand(side->graph, result);
    start_capture();
    const enum ggml_status status = ggml_backend_sched_graph_compute(side->scheduler, side->graph);
    list_calls(end_capture());
    return status;
}

static float *result_of(builder *build, int variant, struct side side, int64_t *count) {
    tensor *result = build(&side, variant);
    cr_assert(ggml_is_contiguous(result));
    cr_assert_eq(compute(&side, result), GGML_STATUS_SUCCESS, "variant %d: %s", variant, calls);
    *count = ggml_nelements(result);
    float *values = malloc(*count * sizeof *values + 1);
    if (result->type == GGML_TYPE_F32)
        ggml_backend_tensor_get(result, values, 0, ggml_nbytes(result));
    else
        ggml_get_type_traits(result->type)->to_float(result->data, values, *count);
    close_side(&side);
    return values;
}

void compare(builder *build, int variant, uint64_t seed, const char *expected_calls,
             double tolerance) {
    int64_t count;
    float *expected = result_of(build, variant, open_side(false, 1, seed), &count);
    float *actual = result_of(build, variant, open_side(true, 1, seed), &count);
    cr_expect_str_eq(calls, expected_calls, "variant %d, seed %d: called \"%s\", not \"%s\"",
                     variant, (int)seed, calls, expected_calls);
    double largest = 0, error = 0;
    for (int64_t i = 0; i < count; i++) {
        largest = fmax(largest, fabsf(expected[i]));
        error =
            isnan(actual[i] - expected[i]) ? INFINITY : fmax(error, fabsf(actual[i] - expected[i]));
    }
    cr_expect(largest > 0 || !count, "variant %d compares only zeros", variant);
    cr_expect(error <= tolerance * largest, "variant %d, seed %d: off by %g of %g", variant,
              (int)seed, error, largest);
    /* ggml's own attention cuts its sums by the thread count. */
    for (int threads = 2; threads <= 3 && expected_calls[0]; threads++) {
        float *again = result_of(build, variant, open_side(true, threads, seed), &count);
        cr_expect(memcmp(again, actual, count * sizeof *again) == 0,
                  "variant %d, seed %d: other bits on %d threads", variant, (int)seed, threads);
        free(again);
    }
    free(expected);
    free(actual);
}

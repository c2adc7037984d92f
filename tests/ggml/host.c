/* The plug-in as a guest: loading, refusing, threads, aborts and several contexts. */
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "harness.h"

static const char *first_cpu(void) {
    return ggml_backend_dev_name(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU));
}

Test(host, becomes_the_first_cpu_device_once) {
    load_plug_in();
    const size_t devices = ggml_backend_dev_count();
    load_plug_in();
    cr_expect_str_eq(first_cpu(), "mulacc");
    cr_expect_eq(ggml_backend_dev_count(), devices);
    ggml_backend_unload(ggml_backend_reg_by_name("mulacc"));
    cr_expect_str_eq(first_cpu(), "CPU");
    load_plug_in();
    cr_expect_str_eq(first_cpu(), "mulacc");
}

/* As in llama.cpp's programs, nothing here loads a back end. A build of modules has none yet. */
Test(host, registers_itself_when_preloaded) {
    const bool has_cpu = ggml_backend_reg_count();
    setenv("LD_PRELOAD", PLUG_IN, true);
    start_capture();
    const void *library = dlopen(PLUG_IN, RTLD_NOW);
    end_capture();
    cr_assert(library);
    cr_expect_eq(ggml_backend_dev_by_name("mulacc") != NULL, has_cpu);
    /* NOLINTNEXTLINE(cert-env33-c): a fixed command, for a program that has no ggml */
    cr_expect_eq(system("exit 0"), 0);
}

static void expect_refusal(const char *path, const char *first, const char *second) {
    start_capture();
    load_backends(path);
    const char *message = end_capture();
    cr_expect(strstr(message, first) && strstr(message, second), "%s", message);
    cr_expect_null(ggml_backend_dev_by_name("mulacc"));
    struct side side = open_side(false, 1, 0);
    cr_expect_str_eq(first_cpu(), "CPU");
    cr_expect_eq(compute(&side, ggml_neg(side.ggml, input(&side, GGML_TYPE_F32, 8, 1, 1, 1))),
                 GGML_STATUS_SUCCESS);
    close_side(&side);
}

Test(host, refuses_another_version) {
    expect_refusal(STRANGER, "built for ggml 0.0.1", ggml_version());
}

Test(host, refuses_portable_kernels) {
    setenv("MULACC_ISA", "scalar", true);
    expect_refusal(PLUG_IN, "not used", "AVX2");
}

Test(host, refuses_a_bad_setting) {
    setenv("MULACC_ISA", "mmx", true);
    expect_refusal(PLUG_IN, "not used", "MULACC_ISA");
}

enum { SIDE = 512 };

static tensor *chain(struct side *side, tensor *w, int length) {
    tensor *x = input(side, GGML_TYPE_F32, SIDE, 64, 1, 1);
    for (int i = 0; i < length; i++)
        x = ggml_rms_norm(side->ggml, ggml_mul_mat(side->ggml, w, x), 1e-5F);
    return x;
}

static bool count_threads(void *most) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    while (tasks && readdir(tasks))
        count++;
    if (tasks)
        closedir(tasks);
    *(int *)most = count > *(int *)most ? count : *(int *)most;
    return false;
}

Test(host, works_on_ggmls_threads, .init = load_plug_in) {
    int idle = 0, busy = 0;
    count_threads(&idle);
    struct side side = open_side(true, 3, 0);
    set_callback(&side, count_threads, &busy);
    cr_assert_eq(compute(&side, chain(&side, weight(&side, GGML_TYPE_F32, SIDE, SIDE, 1), 1)),
                 GGML_STATUS_SUCCESS);
    cr_expect_eq(busy, idle + 2);
    start_capture();
    ggml_backend_sched_graph_compute(side.scheduler, side.graph);
    const char *trace = end_capture();
    cr_expect(strstr(trace, "threads=3"), "%s", trace);
    close_side(&side);
}

static bool always(void *unused) {
    (void)unused;
    return true;
}

Test(host, aborts_within_a_graph, .init = load_plug_in) {
    struct side side = open_side(true, 2, 0);
    set_callback(&side, always, NULL);
    tensor *result = chain(&side, weight(&side, GGML_TYPE_F32, SIDE, SIDE, 1), 20);
    cr_expect_eq(compute(&side, result), GGML_STATUS_ABORTED);
    const size_t aborted = strlen(calls);
    set_callback(&side, NULL, NULL);
    cr_expect_eq(compute(&side, result), GGML_STATUS_SUCCESS);
    cr_expect_lt(2 * aborted, strlen(calls));
    close_side(&side);
}

Test(host, a_bad_index_fails_the_graph, .init = load_plug_in) {
    struct side side = open_side(true, 2, 0);
    tensor *experts = weight(&side, GGML_TYPE_Q8_0, 64, 32, 2);
    tensor *x = input(&side, GGML_TYPE_F32, 64, 1, 1, 1);
    tensor *ids = indices(&side, GGML_TYPE_I32, 1, 1, 2, 3);
    cr_expect_eq(compute(&side, ggml_mul_mat_id(side.ggml, experts, x, ids)), GGML_STATUS_FAILED);
    close_side(&side);
}

static void *repeat_graph(void *argument) {
    struct side *side = argument;
    for (int i = 0; i < 4; i++)
        if (ggml_backend_sched_graph_compute(side->scheduler, side->graph) != GGML_STATUS_SUCCESS)
            return NULL;
    return side;
}

/* One context multiplies by a weight while the other makes the plug-in hand it back. */
Test(host, contexts_share_weights, .init = load_plug_in) {
    struct side user = open_side(true, 2, 0), reader = open_side(true, 1, 0);
    tensor *w = weight(&user, GGML_TYPE_F32, SIDE, SIDE, 1), *result = chain(&user, w, 2);
    cr_assert_eq(compute(&user, result), GGML_STATUS_SUCCESS);
    float expected[SIDE], actual[SIDE];
    ggml_backend_tensor_get(result, expected, 0, sizeof expected);
    ggml_build_forward_expand(reader.graph, ggml_sum(reader.ggml, w));
    pthread_t thread;
    void *user_ended;
    start_capture();
    pthread_create(&thread, NULL, repeat_graph, &user);
    const void *reader_ended = repeat_graph(&reader);
    pthread_join(thread, &user_ended);
    end_capture();
    cr_assert(user_ended && reader_ended);
    ggml_backend_tensor_get(result, actual, 0, sizeof actual);
    for (int i = 0; i < SIDE; i++)
        cr_assert_float_eq(actual[i], expected[i], 1e-4);
    close_side(&reader);
    close_side(&user);
}

/* A product on the first GPU, or on the CPU if there is none. Build with -lmulacc. */
#include <mulacc/mulacc.h>
#include <stdio.h>
#include <stdlib.h>

static void check(mulacc_status status) {
    if (status != MULACC_OK) {
        (void)fprintf(stderr, "%s\n", mulacc_error_message());
        exit(EXIT_FAILURE); /* NOLINT(concurrency-mt-unsafe) */
    }
}

int main(void) {
    int32_t gpus;
    mulacc_context_options where = MULACC_CONTEXT_OPTIONS_INIT;
    if (mulacc_get_device_count(MULACC_DEVICE_CUDA, &gpus) == MULACC_OK)
        where.device_type = MULACC_DEVICE_CUDA;
    mulacc_device_info info = MULACC_DEVICE_INFO_INIT;
    check(mulacc_get_device_info(where.device_type, 0, &info));
    mulacc_context *context;
    check(mulacc_context_create(&where, &context));
    mulacc_options options = MULACC_OPTIONS_INIT;
    check(mulacc_stream_create(context, &options.stream));

    const float x[6] = {1, 2, 3, 4, 5, 6};
    float y[4];
    void *x_there, *y_there;
    check(mulacc_allocate(context, sizeof x, options.stream, &x_there));
    check(mulacc_allocate(context, sizeof y, options.stream, &y_there));
    const mulacc_tensor a = mulacc_matrix(x_there, MULACC_F32, 2, 3);
    const mulacc_tensor b = mulacc_matrix(x_there, MULACC_F32, 3, 2);
    const mulacc_tensor out = mulacc_matrix(y_there, MULACC_F32, 2, 2);

    /* These only enqueue their work. */
    check(mulacc_memcpy(context, x_there, x, sizeof x, options.stream));
    check(mulacc_gemm(context, &a, &b, &out, NULL, &options));
    check(mulacc_memcpy(context, y, y_there, sizeof y, options.stream));
    check(mulacc_free(context, x_there, options.stream));
    check(mulacc_free(context, y_there, options.stream));

    check(mulacc_synchronize(context, options.stream));
    printf("%s\n%g %g\n%g %g\n", info.name, y[0], y[1], y[2], y[3]);
    check(mulacc_stream_destroy(context, options.stream));
    mulacc_context_destroy(context);
    return 0;
}

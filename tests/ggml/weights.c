/* The buffer type: what it accepts, what can be done to its tensors, and the memory they take. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "harness.h"

TestSuite(weights, .init = load_plug_in);

enum { K = 256, N = 48 };

static tensor *multiply(struct side *side, tensor *w) {
    return ggml_mul_mat(side->ggml, w, input(side, GGML_TYPE_F32, w->ne[0], 3, w->ne[2], 1));
}

/* Asks as llama.cpp's loader does. */
static bool accepts(tensor *node, tensor *w) {
    w->buffer = ggml_backend_buft_alloc_buffer(packing_type(), 0);
    const bool accepted = ggml_backend_dev_supports_op(ggml_backend_dev_by_name("mulacc"), node);
    ggml_backend_buffer_free(w->buffer);
    w->buffer = NULL;
    return accepted;
}

Test(weights, offers) {
    struct side side = open_side(true, 1, 0);
    struct ggml_context *ggml = side.ggml;
    tensor *w = ggml_new_tensor_2d(ggml, GGML_TYPE_Q4_K, K, N);
    tensor *unknown = ggml_new_tensor_2d(ggml, GGML_TYPE_IQ2_XXS, K, N);
    tensor *narrow = ggml_new_tensor_2d(ggml, GGML_TYPE_Q8_0, K, 2);
    tensor *stack = ggml_new_tensor_3d(ggml, GGML_TYPE_Q8_0, K, N, 4);
    tensor *bias = ggml_new_tensor_1d(ggml, GGML_TYPE_F32, K);
    tensor *table = ggml_new_tensor_2d(ggml, GGML_TYPE_F32, K, 4096);
    tensor *ids = ggml_new_tensor_1d(ggml, GGML_TYPE_I32, 2);
    cr_expect(accepts(multiply(&side, w), w));
    cr_expect(accepts(ggml_mul_mat_id(ggml, stack, ggml_new_tensor_1d(ggml, GGML_TYPE_F32, K), ids),
                      stack));
    cr_expect_not(accepts(multiply(&side, unknown), unknown));
    cr_expect_not(accepts(multiply(&side, narrow), narrow));
    cr_expect_not(accepts(multiply(&side, stack), stack));
    cr_expect(accepts(ggml_add(ggml, table, bias), bias));
    cr_expect_not(accepts(ggml_add(ggml, table, bias), table));
    cr_expect_not(accepts(ggml_get_rows(ggml, w, ids), w));
    cr_expect(accepts(ggml_get_rows(ggml, ggml_set_name(w, "token_embd.weight"), ids), w));
    close_side(&side);
}

/* llama.cpp sizes its buffers with weights that have no data. */
Test(weights, dry_run) {
    struct side side = open_side(true, 1, 0);
    tensor *w = ggml_new_tensor_2d(side.ggml, GGML_TYPE_Q8_0, K, N);
    w->buffer = side.buffers[side.buffer_count++] =
        ggml_backend_buft_alloc_buffer(packing_type(), 0);
    ggml_backend_buffer_set_usage(w->buffer, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    ggml_build_forward_expand(side.graph, multiply(&side, w));
    ggml_build_forward_expand(side.graph,
                              multiply(&side, ggml_reshape_2d(side.ggml, w, 32, 8 * N)));
    size_t bytes = 0;
    ggml_backend_sched_reserve_size(side.scheduler, side.graph, &bytes);
    cr_expect_geq(bytes, sizeof(float) * 3 * 8 * N);
    close_side(&side);
}

Test(weights, bytes_come_back) {
    for (int type = 0; type < GGML_TYPE_COUNT; type++) {
        if (!ggml_blck_size(type) || !ggml_get_type_traits(type)->to_float ||
            ggml_quantize_requires_imatrix(type) || type == GGML_TYPE_IQ3_XXS ||
            type == GGML_TYPE_IQ3_S || type == GGML_TYPE_IQ2_S || type == GGML_TYPE_IQ1_M)
            continue; /* The last four take seconds to set up their quantisers. */
        struct side side = open_side(true, 1, type);
        tensor *w = place(&side, ggml_new_tensor_3d(side.ggml, type, K, 19, 2), true);
        const size_t size = ggml_nbytes(w);
        char *bytes = random_bytes(&side, w), *read = malloc(size);
        start_capture();
        ggml_backend_tensor_set(w, bytes, 0, size);
        ggml_backend_tensor_get(w, read, 0, size);
        const bool is_whole = memcmp(read, bytes, size) == 0;
        ggml_backend_tensor_get(w, read, 101, 77);
        end_capture();
        cr_expect(is_whole && memcmp(read, bytes + 101, 77) == 0, "%s", ggml_type_name(type));
        free(bytes);
        free(read);
        close_side(&side);
    }
}

enum { IN_CHUNKS, PATCHED, THROUGH_A_VIEW, ZEROED_ROWS, SET_AGAIN, COPIED, CLEARED, CHANGES };

static tensor *changed(struct side *side, int variant) {
    tensor *w = weight(side, GGML_TYPE_Q8_0, K, N, 1);
    const size_t size = ggml_nbytes(w), row = w->nb[1];
    char *bytes = random_bytes(side, w);
    tensor *source = input(side, GGML_TYPE_Q8_0, K, N, 1, 1);
    tensor *view = ggml_view_2d(side->ggml, w, K, 5, row, 7 * row);
    start_capture();
    for (size_t at = 0; variant == IN_CHUNKS && at < size; at += 1000)
        ggml_backend_tensor_set(w, bytes + at, at, size - at < 1000 ? size - at : 1000);
    if (variant == CLEARED)
        ggml_backend_buffer_clear(w->buffer, 0);
    if (variant == PATCHED || variant == CLEARED)
        ggml_backend_tensor_set(w, bytes, 3 * row, 9 * row);
    if (variant == THROUGH_A_VIEW && ggml_backend_view_init(view) == GGML_STATUS_SUCCESS)
        ggml_backend_tensor_set(view, bytes, 0, 5 * row);
    if (variant == ZEROED_ROWS)
        ggml_backend_tensor_memset(w, 0, row, 20 * row);
    if (variant == SET_AGAIN)
        ggml_backend_tensor_set(w, bytes, 0, size);
    if (variant == COPIED)
        ggml_backend_tensor_copy(source, w);
    end_capture();
    free(bytes);
    return multiply(side, w);
}

Test(weights, changes) {
    for (int variant = 0; variant < CHANGES; variant++)
        compare(changed, variant, variant,
                variant == SET_AGAIN || variant == COPIED ? "gemm" : "pack_blocks gemm", 2e-2);
}

enum { ON_THE_HOST, UNKNOWN_FORMAT, NO_ROWS, SLICED, BATCHED, CAST, USES };

static tensor *declined(struct side *side, int variant) {
    if (variant == ON_THE_HOST)
        return multiply(side, input(side, GGML_TYPE_Q4_0, K, N, 1, 1));
    tensor *w = weight(side, variant == UNKNOWN_FORMAT ? GGML_TYPE_TQ2_0 : GGML_TYPE_Q5_K, K, N,
                       variant == BATCHED ? 2 : 1);
    if (variant == NO_ROWS)
        return ggml_mul_mat(side->ggml, w, input(side, GGML_TYPE_F32, K, 0, 1, 1));
    if (variant == CAST)
        return ggml_cast(side->ggml, w, GGML_TYPE_F32);
    return multiply(side,
                    variant == SLICED ? ggml_view_2d(side->ggml, w, K, 20, w->nb[1], w->nb[1]) : w);
}

Test(weights, declined_uses) {
    for (int variant = 0; variant < USES; variant++)
        compare(declined, variant, variant,
                variant < SLICED     ? ""
                : variant == BATCHED ? "export_blocks export_blocks"
                                     : "export_blocks",
                0);
}

/* One product is packed, ggml then doubles the weight, and the other product must see that. */
static tensor *written_by_the_graph(struct side *side, int variant) {
    (void)variant;
    tensor *w = weight(side, GGML_TYPE_F32, K, N, 1), *before = multiply(side, w);
    ggml_build_forward_expand(side->graph, before);
    ggml_build_forward_expand(side->graph, ggml_scale_inplace(side->ggml, w, 2));
    return ggml_sub(side->ggml, before, multiply(side, w));
}

Test(weights, written_by_the_graph) { compare(written_by_the_graph, 0, 0, "unpack gemm", 1e-5); }

enum { PRODUCT, WITH_BIAS, WITH_ROW_TERM, GATED, LOOKED_UP, AS_AN_EXPERT, SLICED_USES };

/* The weight is all of its buffer and over 16 MiB, so it is cut, into 14 slices. */
static tensor *in_slices(struct side *side, int variant) {
    enum { DEPTH = 1024, ROWS = 4200 };
    struct ggml_context *ggml = side->ggml;
    tensor *w = weight(side, GGML_TYPE_F32, DEPTH, ROWS, 1), *y = multiply(side, w);
    switch (variant) {
    case WITH_BIAS:
        return ggml_add(ggml, y, input(side, GGML_TYPE_F32, ROWS, 1, 1, 1));
    case WITH_ROW_TERM:
        return ggml_add(ggml, y, input(side, GGML_TYPE_F32, 1, 3, 1, 1));
    case GATED:
        return ggml_swiglu(ggml, y);
    case LOOKED_UP:
        return ggml_get_rows(ggml, w, indices(side, GGML_TYPE_I32, 3, 1, ROWS - 900, ROWS));
    case AS_AN_EXPERT:
        return ggml_mul_mat_id(ggml, w, input(side, GGML_TYPE_F32, DEPTH, 1, 2, 1),
                               indices(side, GGML_TYPE_I32, 1, 2, 0, 1));
    default:
        return y;
    }
}

Test(weights, a_dominant_matrix_works_in_slices) {
    for (int variant = 0; variant < SLICED_USES; variant++) {
        char expected[256] = "";
        for (int i = 0, used = 0; i < (variant == LOOKED_UP ? 3 : 14); i++)
            used += snprintf(expected + used, sizeof expected - used, "%s%s", i ? " " : "",
                             variant < LOOKED_UP ? "gemm" : "unpack");
        compare(in_slices, variant, variant, expected, 1e-5);
    }
}

/* ---- Memory ---- */

static long resident_bytes(void) {
    char line[256] = "", *rest;
    FILE *file = fopen("/proc/self/statm", "re");
    cr_assert(file && fgets(line, sizeof line, file));
    fclose(file);
    strtol(line, &rest, 10);
    return strtol(rest, NULL, 10) * sysconf(_SC_PAGESIZE);
}

/* Sets 64 MiB of weights from a mapped file, and returns how much the process grew meanwhile. */
static double growth_from_file(int flags, bool locks) {
    enum { TENSORS = 8, SIDE = 2048, BYTES = SIDE * SIDE * 2, TOTAL = TENSORS * BYTES };
    FILE *file = tmpfile();
    cr_assert(file && ftruncate(fileno(file), TOTAL) == 0 &&
              pwrite(fileno(file), "\x07", 1, BYTES) == 1);
    const bool is_private = flags == MAP_PRIVATE;
    char *bytes = mmap(NULL, TOTAL, PROT_READ | (is_private ? PROT_WRITE : 0), flags | MAP_POPULATE,
                       fileno(file), 0);
    cr_assert(bytes != MAP_FAILED);
    if (is_private) {
        bytes[BYTES] = 9;
        cr_assert(mprotect(bytes, TOTAL, PROT_READ) == 0);
    }
    if (locks && mlock(bytes, TOTAL) != 0)
        cr_log_info("This user may not lock so much memory.");
    struct side side = open_side(true, 1, 0);
    const long before = resident_bytes();
    start_capture();
    for (int i = 0; i < TENSORS; i++) {
        tensor *w = place(&side, ggml_new_tensor_2d(side.ggml, GGML_TYPE_F16, SIDE, SIDE), true);
        ggml_backend_tensor_set(w, bytes + i * BYTES, 0, BYTES);
    }
    end_capture();
    const double growth = (double)(resident_bytes() - before) / TOTAL;
    cr_expect_eq(bytes[BYTES], is_private ? 9 : 7);
    close_side(&side);
    munmap(bytes, TOTAL);
    fclose(file);
    return growth;
}

Test(weights, a_mapped_file_is_not_resident_twice) {
    cr_expect_lt(growth_from_file(MAP_SHARED, false), 0.05);
}

static long peak_bytes(void) {
    struct rusage usage;
    cr_assert(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss << 10;
}

Test(weights, a_dominant_matrix_is_never_resident_twice) {
    struct side side = open_side(true, 1, 0);
    tensor *w = place(&side, ggml_new_tensor_2d(side.ggml, GGML_TYPE_Q8_0, 2048, 40001), true);
    const size_t size = ggml_nbytes(w);
    FILE *file = tmpfile();
    cr_assert(file && ftruncate(fileno(file), (off_t)size) == 0 &&
              pwrite(fileno(file), "\x07", 1, (off_t)size - 1) == 1);
    char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED | MAP_POPULATE, fileno(file), 0);
    cr_assert(bytes != MAP_FAILED);
    const long before = peak_bytes();
    start_capture();
    ggml_backend_tensor_set(w, bytes, 0, size);
    const long growth = peak_bytes() - before;
    char *read = malloc(size);
    ggml_backend_tensor_get(w, read, 0, size);
    end_capture();
    cr_expect_lt(growth, (long)size / 5);
    cr_expect(memcmp(read, bytes, size) == 0);
    free(read);
    close_side(&side);
    munmap(bytes, size);
    fclose(file);
}

Test(weights, a_private_mapping_keeps_its_changes) {
    cr_expect_gt(growth_from_file(MAP_PRIVATE, false), 0.9);
}

Test(weights, a_locked_mapping_loads) { cr_expect_lt(growth_from_file(MAP_SHARED, true), 1.05); }

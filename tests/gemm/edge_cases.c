/* Faults that users of other libraries have met in products, each with its right answer. */
#include "support/assertions.h"

#include <fenv.h>
#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

static void assert_values(const mulacc_tensor *actual, const double *values) {
    mulacc_tensor expected = operand_from(actual->type, shape_of(actual), values);
    cr_assert(same_bits(actual, &expected), "the first output is %a", values_of(actual)[0]);
}

static void assert_all(const product *p, double value) {
    assert_ok(product_run(p));
    cr_assert(all_equal(&p->out, value), "not all %g\n%s", value, product_text(p));
}

Test(edge_cases, beta_zero_erases) {
    for (int t = 0; t < FLOAT_TYPES; t++) {
        mulacc_type type = float_types[t];
        product p = product_of(operand_from(type, SHAPE(2, 2), (double[]){1, 2, 3, 4}),
                               operand(type, SHAPE(2, 1), ROW_MAJOR, ONES),
                               operand_from(type, SHAPE(2, 1), (double[]){NAN, INFINITY}), ONES);
        assert_ok(product_run(&p));
        assert_values(&p.out, (double[]){3, 7});
        for (int i = 0; i < 40 * 40; i++) {
            p = dense_product(type, (sizes){1 + i / 40, 1 + i % 40, 2}, random_between(0, 7), ONES);
            assert_all(&p, 2);
            operands_release();
        }
    }
}

Test(edge_cases, alpha_zero_or_k_zero_only_scales_c) {
    for (int t = 0; t < FLOAT_TYPES; t++)
        for (int k = 0; k < 2; k++) {
            product p = dense_product(float_types[t], (sizes){1, 1, k}, 0, UNSET);
            p.out = operand_from(float_types[t], SHAPE(1, 1), (double[]){3});
            p.alpha = k ? 0 : 1;
            p.beta = 2;
            assert_all(&p, 6);
        }
}

Test(edge_cases, stale_scratch_is_not_used) {
    for (int i = 0; i < 8 * FLOAT_TYPES; i++) {
        product nans = dense_product(float_types[i / 8], (sizes){64, 64, 64}, i % 8, UNSET);
        product ones = dense_product(float_types[i / 8], (sizes){5, 3, 7}, i % 8, ONES);
        product_check(&nans);
        assert_all(&ones, 7);
    }
}

Test(edge_cases, a_nan_or_infinity_reaches_only_its_row_and_column) {
    for (int i = 0; i < 8 * FLOAT_TYPES; i++) {
        product p = dense_product(float_types[i / 8], (sizes){i % 3 ? 33 : 3, 35, 37}, i % 8, ONES);
        const element_type *element = element_of(p.a.type);
        element->store(element_at(&p.a, 2, 36), INFINITY);
        element->store(element_at(&p.a, 1, 0), 0);
        element->store(element_at(&p.b, 0, 34), NAN);
        product_check(&p);
    }
}

Test(edge_cases, finite_input_raises_no_flag) {
    const sizes list[] = {{33, 33, 33}, {1, 33, 33}, {33, 1, 33}, {3, 5, 20001}};
    const mulacc_context *serial = context_with(1, NULL);
    for (int i = 0; i < 8 * FLOAT_TYPES * COUNT(list); i++) {
        mulacc_type type = float_types[i / 8 % FLOAT_TYPES];
        sizes size = list[i / 8 / FLOAT_TYPES];
        /* Leaves infinities in scratch, for lanes past the edge to trip over. */
        product dirty = dense_product(type, (sizes){64, 64, 64}, i % 8, ONES);
        dirty.a = dirty.b = mulacc_strided_matrix(
            operand_from(type, SHAPE(1), (double[]){INFINITY}).data, type, 64, 64, 0, 0);
        product p = dense_product(type, size, i % 8, ONES);
        p.context = dirty.context = serial;
        assert_all(&dirty, INFINITY);
        feclearexcept(FE_ALL_EXCEPT);
        assert_all(&p, size.k);
        cr_assert(!fetestexcept(FE_INVALID | FE_OVERFLOW | FE_DIVBYZERO), "%s", product_text(&p));
        operands_release();
    }
}

/* Address space that faults when touched and costs no memory. */
static char *reserve(size_t bytes) {
    void *memory = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    cr_assert(memory != MAP_FAILED);
    return memory;
}

static void allow(char *start, size_t bytes) {
    size_t into_page = (uintptr_t)start % getpagesize();
    cr_assert(mprotect(start - into_page, into_page + bytes, PROT_READ | PROT_WRITE) == 0);
}

/* A column-major 2 x 3 matrix whose columns are 2^30 + 1 elements apart. */
static mulacc_tensor sparse(mulacc_type type) {
    const int64_t stride = (1 << 30) + 1, bytes = element_of(type)->bytes;
    mulacc_tensor matrix =
        mulacc_strided_matrix(reserve(3 * stride * bytes), type, 2, 3, 1, stride);
    for (int i = 0; i < 6; i++) {
        allow(element_at(&matrix, i % 2, i / 2), bytes);
        element_of(type)->store(element_at(&matrix, i % 2, i / 2), i + 1);
    }
    return matrix;
}

Test(edge_cases, offsets_past_2_to_the_31) {
    for (int t = 0; t < FLOAT_TYPES; t++) {
        mulacc_tensor wide = sparse(float_types[t]);
        product p = dense_product(wide.type, (sizes){2, 1, 3}, 0, ONES);
        p.a = wide;
        assert_ok(product_run(&p));
        assert_values(&p.out, (double[]){9, 12});

        p = dense_product(wide.type, (sizes){1, 3, 2}, 0, ONES);
        p.b = wide;
        assert_ok(product_run(&p));
        assert_values(&p.out, (double[]){3, 7, 11});

        p = dense_product(wide.type, (sizes){2, 3, 10}, 0, ONES);
        p.out = p.addend = wide;
        assert_ok(product_run(&p));
        assert_values(&p.out, (double[]){11, 13, 15, 12, 14, 16});
    }
}

enum { GUARDED_BYTES = 1 << 16 }; /* a whole number of pages of any size */

/* Ones, between two protected pages. */
static char *guarded_ones(mulacc_type type) {
    char *memory = reserve(3 * GUARDED_BYTES) + GUARDED_BYTES;
    allow(memory, GUARDED_BYTES);
    mulacc_tensor all = mulacc_vector(memory, type, GUARDED_BYTES / element_of(type)->bytes);
    fill(&all, ONES);
    return memory;
}

/* A matrix in either order, against either end of guarded memory. */
static mulacc_tensor against_guard(char *memory, mulacc_type type, int64_t rows, int64_t columns) {
    if (random_between(0, 3))
        memory += GUARDED_BYTES - rows * columns * element_of(type)->bytes;
    return random_between(0, 1) ? mulacc_matrix(memory, type, rows, columns)
                                : mulacc_strided_matrix(memory, type, rows, columns, 1, rows);
}

Test(edge_cases, nothing_past_an_operand_is_touched) {
    for (int t = 0; t < FLOAT_TYPES; t++) {
        mulacc_type type = float_types[t];
        char *inputs = guarded_ones(type), *output = guarded_ones(type);
        for (int i = 0; i < 33 * 33 * 33; i++) {
            int64_t m = 1 + i % 33, n = 1 + i / 33 % 33, k = 1 + i / 33 / 33;
            mulacc_tensor a = against_guard(inputs, type, m, k);
            mulacc_tensor b = against_guard(inputs, type, k, n);
            product p = product_of(a, b, against_guard(output, type, m, n), ONES);
            if (i % 4 == 0) {
                p.beta = -2;
                p.c = against_guard(inputs, type, m, n);
                p.bias = against_guard(inputs, type, 1, n);
                p.addend = against_guard(inputs, type, m, 1);
            }
            assert_all(&p, k);
        }
    }
}

Test(edge_cases, subnormals_are_kept) {
    const double tiny[FLOAT_TYPES] = {0x1p-140, 0x1p-1060};
    for (int t = 0; t < FLOAT_TYPES; t++) {
        product p = dense_product(float_types[t], (sizes){1, 1, 1}, 0, ONES);
        p.a = operand_from(float_types[t], SHAPE(1, 1), &tiny[t]);
        p.b = operand_from(float_types[t], SHAPE(1, 1), (double[]){2});
        assert_ok(product_run(&p));
        /* Scaled up, since a mode that flushed subnormals would take both sides as 0. */
        cr_assert(values_of(&p.out)[0] * 0x1p100 / (tiny[t] * 0x1p100) == 2);
    }
}

Test(edge_cases, f32_is_not_lowered) {
    enum { SIZE = 200 };
    product p = dense_product(MULACC_F32, (sizes){SIZE, SIZE, SIZE}, 0, ONES);
    for (int i = 0; i < SIZE * SIZE; i++) {
        ((float *)p.a.data)[i] = 1 + 0x1p-20F;
        ((float *)p.b.data)[i] = i / SIZE == i % SIZE;
    }
    assert_all(&p, 1 + 0x1p-20);
}

/* Each broken rule of mulacc_gemm gives a status and a message, and writes nothing. */
#include "support/assertions.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

static const char *const names[] = {"a", "b", "out", "c", "bias", "addend"};

/* A valid 6 x 6 x 6 product that uses every operand. */
static product valid(void) {
    product p = dense_product(MULACC_F32, (sizes){6, 6, 6}, 0, REALS);
    p.beta = 1;
    p.c = operand_copy(&p.a, ROW_MAJOR);
    p.bias = operand_copy(&p.a, ROW_MAJOR);
    p.addend = operand_copy(&p.a, ROW_MAJOR);
    product_check(&p);
    return p;
}

static mulacc_tensor *nth_operand(product *p, int n) {
    return (mulacc_tensor *[]){&p->a, &p->b, &p->out, &p->c, &p->bias, &p->addend}[n];
}

/* Puts `bad` in the place of each operand in turn, over that operand's memory. */
static void refused_everywhere(mulacc_tensor bad, mulacc_status status, const char *detail) {
    for (int n = 0; n < COUNT(names); n++) {
        product p = valid();
        bad.data = nth_operand(&p, n)->data;
        *nth_operand(&p, n) = bad;
        product_refused(&p, status, names[n]);
        cr_assert(strstr(mulacc_error_message(), detail), "\"%s\" lacks '%s'",
                  mulacc_error_message(), detail);
    }
}

static mulacc_tensor matrix(int64_t rows, int64_t columns, int64_t row_stride, int64_t stride) {
    return mulacc_strided_matrix(NULL, MULACC_F32, rows, columns, row_stride, stride);
}

Test(bad_input, null_tensor) {
    product p = valid();
    snapshot before = snapshot_take(&p.out);
    assert_refused(mulacc_gemm(NULL, NULL, &p.b, &p.out, NULL, NULL), MULACC_ERROR_ARGUMENT, "a");
    assert_refused(mulacc_gemm(NULL, &p.a, NULL, &p.out, NULL, NULL), MULACC_ERROR_ARGUMENT, "b");
    assert_refused(mulacc_gemm(NULL, &p.a, &p.b, NULL, NULL, NULL), MULACC_ERROR_ARGUMENT, "out");
    assert_refused(mulacc_gemm_query(NULL, &p.a, &p.b, &p.out, NULL, NULL, NULL),
                   MULACC_ERROR_ARGUMENT, "choice");
    cr_assert(snapshot_holds(&before, NULL));
}

Test(bad_input, null_data) {
    for (int n = 0; n < COUNT(names); n++) {
        product p = valid();
        nth_operand(&p, n)->data = NULL;
        product_refused(&p, MULACC_ERROR_ARGUMENT, names[n]);
    }
}

Test(bad_input, negative_size) {
    refused_everywhere(matrix(-6, 6, 6, 1), MULACC_ERROR_ARGUMENT, "-6");
    refused_everywhere(matrix(0, -1, 6, 1), MULACC_ERROR_ARGUMENT, "-1");
}

Test(bad_input, rank_out_of_range) {
    mulacc_tensor bad = matrix(6, 6, 6, 1);
    bad.rank = MULACC_MAX_RANK + 1;
    refused_everywhere(bad, MULACC_ERROR_ARGUMENT, "9");
    bad.rank = -1;
    refused_everywhere(bad, MULACC_ERROR_ARGUMENT, "-1");
    for (int n = 0; n < 3; n++) {
        product p = valid();
        nth_operand(&p, n)->rank = 1;
        product_refused(&p, MULACC_ERROR_ARGUMENT, names[n]);
    }
}

Test(bad_input, mismatched_shape) {
    refused_everywhere(matrix(5, 6, 6, 1), MULACC_ERROR_ARGUMENT, "5");
    refused_everywhere(matrix(6, 5, 6, 1), MULACC_ERROR_ARGUMENT, "5");
}

Test(bad_input, batch_that_does_not_broadcast) {
    const shape outputs[] = {SHAPE(2, 6, 6), SHAPE(1, 6, 6), SHAPE(6, 6)};
    for (int n = 0; n < COUNT(names); n++)
        for (int i = 0; i < COUNT(outputs) && n != 2; i++) {
            product p = valid();
            p.out = operand(MULACC_F32, outputs[i], ROW_MAJOR, UNSET);
            *nth_operand(&p, n) = operand(MULACC_F32, SHAPE(3, 6, 6), ROW_MAJOR, ONES);
            product_refused(&p, MULACC_ERROR_ARGUMENT, names[n]);
        }
}

Test(bad_input, unknown_type) {
    const struct {
        mulacc_type type;
        const char *text;
    } table[] = {{0, "0"}, {-3, "-3"}, {63, "63"}, {INT32_MAX, "2147483647"}};
    for (int i = 0; i < COUNT(table); i++)
        refused_everywhere(mulacc_matrix(NULL, table[i].type, 6, 6), MULACC_ERROR_TYPE,
                           table[i].text);
}

Test(bad_input, mixed_types) {
    refused_everywhere(mulacc_matrix(NULL, MULACC_F64, 6, 6), MULACC_ERROR_TYPE, "f64");
    for (int n = 0; n < 3; n++) {
        product p = valid();
        nth_operand(&p, n)->type = MULACC_S32;
        product_refused(&p, MULACC_ERROR_TYPE, names[n]);
    }
}

Test(bad_input, quantised_floats) {
    mulacc_tensor bad = matrix(6, 6, 6, 1), scale = operand(MULACC_F32, SHAPE(1), ROW_MAJOR, ONES);
    mulacc_quantization quantization = MULACC_QUANTIZATION_INIT;
    quantization.scale = &scale;
    bad.quantization = &quantization;
    refused_everywhere(bad, MULACC_ERROR_TYPE, "quanti");
}

Test(bad_input, extent_that_overflows) {
    const int64_t limit = (int64_t)1 << 59;
    const mulacc_tensor table[] = {
        matrix(6, 6, INT64_MAX, 1),         matrix(6, 6, 6, INT64_MIN),
        matrix(6, 6, limit / 5 + 1, 1),     matrix(6, 6, limit / 8, -limit / 8 - 1),
        matrix(INT64_MAX, INT64_MAX, 0, 0), matrix((int64_t)1 << 32, (int64_t)1 << 32, 0, 0),
    };
    for (int i = 0; i < COUNT(table); i++)
        refused_everywhere(table[i], MULACC_ERROR_ARGUMENT, "2^59");
}

Test(bad_input, output_that_overlaps_itself) {
    const int64_t strides[][2] = {{0, 1}, {6, 0}, {0, 0}, {1, 1}, {5, 1}, {1, -5}, {4, 2}};
    for (int i = 0; i < COUNT(strides); i++) {
        product p = valid();
        p.out.stride[0] = strides[i][0];
        p.out.stride[1] = strides[i][1];
        product_refused(&p, MULACC_ERROR_ARGUMENT, "out");
    }
    const int64_t batch_strides[] = {0, 6, 35};
    for (int i = 0; i < COUNT(batch_strides); i++) {
        product p = valid();
        p.out = operand(MULACC_F32, SHAPE(2, 6, 6), ROW_MAJOR, UNSET);
        p.out.stride[0] = batch_strides[i];
        product_refused(&p, MULACC_ERROR_ARGUMENT, "out");
    }
}

Test(bad_input, output_that_overlaps_an_input) {
    mulacc_tensor all = operand(MULACC_F32, SHAPE(20, 20), ROW_MAJOR, REALS);
    const mulacc_tensor out = block(all, 6, 6, 6, 6);
    const mulacc_tensor overlapping[] = {
        transposed(out),
        block(all, 6, 7, 6, 6),
        block(all, 5, 6, 6, 6),
        block(all, 1, 1, 6, 6),  /* only its last element */
        block(all, 11, 1, 6, 6), /* only one corner */
        mulacc_strided_matrix(element_at(&out, 5, 0), all.type, 6, 6, -20, 1),
        mulacc_strided_matrix(out.data, all.type, 6, 6, 0, 1),
        out, /* allowed for the epilogue's operands */
    };
    for (int n = 0; n < COUNT(names); n++)
        for (int i = 0; i < COUNT(overlapping) - (n > 2) && n != 2; i++) {
            product p = valid();
            p.out = out;
            *nth_operand(&p, n) = overlapping[i];
            product_refused(&p, MULACC_ERROR_ARGUMENT, names[n]);
        }
}

Test(bad_input, activation) {
    product p = valid();
    p.activation = -1;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "activation");
    p.activation = 1000;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "1000");
    const double bounds[][2] = {{2, 1}, {NAN, 1}, {0, NAN}};
    p.activation = MULACC_CLAMP;
    for (int i = 0; i < COUNT(bounds); i++) {
        p.clamp_min = bounds[i][0];
        p.clamp_max = bounds[i][1];
        product_refused(&p, MULACC_ERROR_ARGUMENT, "clamp_min");
    }
}

Test(bad_input, options) {
    product p = valid();
    p.options.flags = 1U << 31;
    product_refused(&p, MULACC_ERROR_UNSUPPORTED, "flags");
    p.options.flags = 0;
    p.options.stream = &p;
    product_refused(&p, MULACC_ERROR_ARGUMENT, "stream");
}

static void *fail_elsewhere(void *started_empty) {
    *(bool *)started_empty = mulacc_error_message()[0] == '\0';
    mulacc_get_info(NULL, NULL);
    return NULL;
}

Test(message, belongs_to_its_thread_and_lasts_until_the_next_failure) {
    cr_assert_str_empty(mulacc_error_message());
    cr_assert(mulacc_set_num_threads(-77) == MULACC_ERROR_ARGUMENT);
    const char *message = mulacc_error_message();
    pthread_t thread;
    bool started_empty = false;
    cr_assert(pthread_create(&thread, NULL, fail_elsewhere, &started_empty) == 0);
    pthread_join(thread, NULL);
    valid();
    cr_assert(started_empty);
    cr_assert(strstr(message, "-77") && strstr(mulacc_error_message(), "-77"), "%s", message);
}

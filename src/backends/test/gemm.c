/* The test back end's products, and the rows of packed weights. */
#include "backends/test/gemm.h"

#include <stdlib.h>
#include <string.h>

#include "mulacc/convert.h"
#include "mulacc/gemm.h"

const mulacc_tensor *mla_host_operand(struct host_operand *h, const struct device_operand *o,
                                      const int64_t *batch, int64_t rows, int64_t columns,
                                      const struct device_quantization *q, bool along_rows) {
    h->codes = mla_host_matrix(&o->codes, batch, rows, columns);
    h->scale = mla_host_matrix(&o->scale, batch, rows, columns);
    h->zero = mla_host_matrix(&o->zero, batch, rows, columns);
    return mla_attach_quantization(h, h->codes.rank - 1 - along_rows,
                                   q && q->group_shift != DEVICE_ONE_GROUP ? q->group_shift : 0,
                                   q && q->has_table ? q->table : NULL);
}

void mla_host_epilogue(struct host_epilogue *h, const struct device_product *p,
                       const int64_t *batch, int64_t bias_rows) {
    const int64_t out_columns = p->gated ? p->n / 2 : p->n;
    mla_host_operand(&h->out, &p->out, batch, p->m, out_columns, NULL, false);
    h->epilogue = (mulacc_epilogue){
        .struct_size = sizeof h->epilogue,
        .activation = p->activation,
        .alpha = p->alpha,
        .beta = p->c.codes.data ? p->beta : 0,
        .c = mla_host_operand(&h->c, &p->c, batch, p->m, p->n, NULL, false),
        .bias = mla_host_operand(&h->bias, &p->bias, batch, bias_rows, p->n, NULL, false),
        .addend = mla_host_operand(&h->addend, &p->addend, batch, p->m, out_columns, NULL, false),
        .clamp_min = p->low,
        .clamp_max = p->high,
        .gated = p->gated};
    h->options = (mulacc_options){.struct_size = sizeof h->options,
                                  .flags = (p->reproducible ? MULACC_REPRODUCIBLE : 0) |
                                           (p->rounds_to_tf32 ? MULACC_ROUND_TO_TF32 : 0)};
}

mulacc_status mla_multiply_on_host(const struct device_product *p, const mulacc_tensor *packed) {
    const mulacc_type empty = p->accumulator == MULACC_S32 ? MULACC_S8 : p->accumulator;
    struct host_operand a = {.codes = mulacc_matrix(NULL, empty, p->m, 0)},
                        b = {.codes = mulacc_matrix(NULL, empty, 0, p->n)};
    if (p->k) {
        const struct device_quantization of_a = {.group_shift = p->a_group_shift};
        mla_host_operand(&a, &p->a, p->batch, p->m, p->k, &of_a, false);
        mla_host_operand(&b, &p->b, p->batch, p->k, p->n, &p->quantization, true);
    }
    struct host_epilogue terms;
    mla_host_epilogue(&terms, p, p->batch, p->m);
    return mulacc_gemm(NULL, &a.codes, packed ? packed : &b.codes, &terms.out.codes,
                       &terms.epilogue, &terms.options);
}

static mulacc_status multiply(const void *arguments) {
    return mla_multiply_on_host(arguments, NULL);
}

mulacc_status mla_test_gemm(const struct device_call *call, const void *problem,
                            mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, multiply, problem, sizeof(struct device_product));
}

mulacc_status mla_pick_rows(const struct device_rows *r, const char *values) {
    const int64_t bytes = type_bytes(r->out.type);
    const char *indices = mla_on_host(r->indices.data);
    char *out = mla_on_host(r->out.data);
    for (int64_t i = 0; i < r->rows && out; i++) {
        int64_t row = indices ? mla_read_integer(indices + i * r->indices.row, r->indices.type) : i;
        if (row < -r->limit || row >= r->limit)
            return FAIL(MULACC_ERROR_INDEX, "the index %lld is out of range", (long long)row);
        row += row < 0 ? r->limit : 0;
        for (int64_t j = 0; j < r->columns; j++)
            memcpy(out + i * r->out.row + j * r->out.column,
                   values + (row * r->columns + j) * bytes, bytes);
    }
    return MULACC_OK;
}

static mulacc_status unpack(const void *arguments) {
    const struct device_rows *r = arguments;
    struct host_operand from;
    mla_host_operand(&from, &r->from, NULL, r->limit, r->columns, &r->quantization,
                     !r->groups_in_rows);
    char *values = malloc(max64(r->limit * r->columns * type_bytes(r->out.type), 1));
    const mulacc_tensor whole = mulacc_matrix(values, r->out.type, r->limit, r->columns);
    mulacc_status status = mulacc_convert(NULL, &from.codes, &whole, NULL);
    if (!status)
        status = mla_pick_rows(r, values);
    free(values);
    return status;
}

mulacc_status mla_test_unpack(const struct device_call *call, const void *problem,
                              mulacc_choice *choice) {
    (void)choice;
    return mla_enqueue(call, unpack, problem, sizeof(struct device_rows));
}

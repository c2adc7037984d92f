/* The test back end's grouped product. */
#include "backends/test/gemm.h"

#include <stdlib.h>

#include "gemm/device_grouped.h"
#include "mulacc/gemm.h"

/* A job keeps its own copy of the experts' places. */
struct job {
    struct device_grouped g;
    struct device_expert places[];
};

static char *moved(char *data, int64_t bytes) { return data ? data + bytes : NULL; }

static mulacc_tensor vector_of(const struct device_matrix *m, int64_t size) {
    mulacc_tensor t = mla_host_scalar(m->data, m->type);
    mla_add_axis(&t, size, m->row);
    return t;
}

static mulacc_status multiply_experts(const struct job *job, struct host_operand *b,
                                      const mulacc_tensor **experts) {
    const struct device_grouped *g = &job->g;
    struct device_product p = g->first;
    for (int64_t e = 0; e < g->experts; e++) {
        struct device_operand own = p.b;
        own.codes.data = moved(own.codes.data, job->places[e].codes);
        own.scale.data = moved(own.scale.data, job->places[e].scale);
        own.zero.data = moved(own.zero.data, job->places[e].zero);
        b[e].codes = mulacc_matrix(NULL, p.accumulator, 0, p.n);
        experts[e] = p.k ? mla_host_operand(&b[e], &own, NULL, p.k, p.n, &p.quantization, true)
                         : &b[e].codes;
    }
    struct host_operand a = {.codes = mulacc_matrix(NULL, p.accumulator, g->rows_of_a, 0)};
    if (p.k)
        mla_host_operand(&a, &p.a, NULL, g->rows_of_a, p.k, NULL, false);
    p.bias.codes.row = g->bias_step.codes;
    p.bias.scale.row = g->bias_step.scale;
    p.bias.zero.row = g->bias_step.zero;
    struct host_epilogue terms;
    mla_host_epilogue(&terms, &p, NULL, g->experts);
    const mulacc_tensor counts = vector_of(&g->counts, g->experts),
                        a_rows = vector_of(&g->a_rows, g->rows),
                        out_rows = vector_of(&g->out_rows, g->rows);
    const mulacc_grouped_params params = {sizeof params, if_present(&a_rows),
                                          if_present(&out_rows)};
    return mulacc_grouped_gemm(NULL, &a.codes, experts, g->experts, &counts, &terms.out.codes,
                               &params, &terms.epilogue, &terms.options);
}

static mulacc_status multiply(const void *arguments) {
    const struct job *job = arguments;
    struct host_operand *b = calloc(job->g.experts, sizeof *b);
    const mulacc_tensor **experts = calloc(job->g.experts, sizeof(const mulacc_tensor *));
    const mulacc_status status = multiply_experts(job, b, experts);
    free(b);
    free(experts);
    return status;
}

mulacc_status mla_test_grouped_gemm(const struct device_call *call, const void *problem,
                                    mulacc_choice *choice) {
    (void)choice;
    const struct device_grouped *g = problem;
    const size_t bytes = sizeof(struct job) + g->experts * sizeof(struct device_expert);
    struct job *job = malloc(bytes);
    job->g = *g;
    for (int64_t e = 0; e < g->experts; e++)
        job->places[e] = g->list ? g->list[e]
                                 : (struct device_expert){e * g->step.codes, e * g->step.scale,
                                                          e * g->step.zero};
    const mulacc_status status = mla_enqueue(call, multiply, job, bytes);
    free(job);
    return status;
}

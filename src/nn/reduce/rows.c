/* Shares among threads the search for the extremes of rows that follow each other. */
#include <math.h>

#include "base/row_major.h"
#include "nn/call.h"
#include "nn/reduce/problem.h"
#include "runtime/sharing.h"

/* The kernel searches so many elements in the time of one of a simple pass, on Zen 5 in L2. */
enum { SEARCHED_AN_ELEMENT = 3 };

struct job {
    const struct nn_kernel *kernel;
    bool greatest;
    const char *x;
    int64_t n;
    struct line positions;
    int64_t pieces; /* of a row, if the rows are too few for the team */
    int32_t *found; /* for each of those, a position within the row */
};

static void search_rows(const void *argument, struct range rows, void *memory) {
    (void)memory;
    const struct job *job = argument;
    struct line positions = job->positions;
    positions.data += rows.begin * positions.stride;
    job->kernel->find_in_rows(job->greatest, job->x + rows.begin * job->n * (int64_t)sizeof(float),
                              rows.end - rows.begin, job->n, &positions);
}

static void search_pieces(const void *argument, struct range pieces, void *memory) {
    (void)memory;
    const struct job *job = argument;
    for (int64_t i = pieces.begin; i < pieces.end; i++) {
        const struct range piece = even_share(job->n, 1, i % job->pieces, job->pieces);
        const int64_t first = i / job->pieces * job->n + piece.begin;
        job->kernel->find_in_rows(job->greatest, job->x + first * (int64_t)sizeof(float), 1,
                                  piece.end - piece.begin,
                                  &(struct line){(char *)&job->found[i], 0, MULACC_S32, 0});
        job->found[i] += (int32_t)piece.begin;
    }
}

static float element_at(const struct job *job, int64_t row, int64_t position) {
    float value;
    memcpy(&value, job->x + (row * job->n + position) * (int64_t)sizeof value, sizeof value);
    return job->greatest ? value : -value;
}

static void merge_pieces(const struct job *job, int64_t row) {
    const int32_t *found = job->found + row * job->pieces;
    int32_t best = found[0];
    for (int64_t i = 1; i < job->pieces && !isnan(element_at(job, row, best)); i++)
        best = islessequal(element_at(job, row, found[i]), element_at(job, row, best)) ? best
                                                                                       : found[i];
    store_index(job->positions.data + row * job->positions.stride, job->positions.type, best);
}

bool mla_nn_search_rows(struct nn_call *call, const slots tensor, unsigned reduced,
                        enum reduction reduction) {
    const mulacc_tensor *x = tensor[X], *out = tensor[OUTPUT];
    const int64_t elements = row_major_elements(x), rows = row_major_elements(out);
    int64_t n = 1;
    for (int from_end = 0; reduced >> from_end & 1; from_end++)
        n *= size_from_end(x, from_end);
    /* Many short rows are better taken a block at a time, and their lanes folded together. */
    if (x->type != MULACC_F32 || !elements || rows * n != elements ||
        n < (rows > MOST_LANES ? PACKET : MOST_LANES))
        return false;
    int32_t found[MOST_CHUNKS];
    struct job job = {call->kernel,
                      reduction == REDUCE_ARGMAX,
                      x->data,
                      n,
                      {out->data, type_bytes(out->type), out->type, 0},
                      1,
                      found};
    const int threads = mla_nn_threads_for(call, (double)elements / SEARCHED_AN_ELEMENT);
    if (threads > 1)
        job.pieces = min64(min64(MOST_CHUNKS, SEARCHES_A_THREAD * threads) / rows, n / MOST_LANES);
    if (job.pieces < 2) {
        (void)mla_nn_parallel_for(call, rows, n / SEARCHED_AN_ELEMENT, 0, search_rows, &job);
        return true;
    }
    (void)mla_nn_parallel_for(call, rows * job.pieces, n / job.pieces / SEARCHED_AN_ELEMENT, 0,
                              search_pieces, &job);
    for (int64_t row = 0; row < rows; row++)
        merge_pieces(&job, row);
    return true;
}

/* The exported evaluation of a polynomial. */
#include "runtime/parallel.h"
#include "runtime/trace.h"
#include "signal/support.h"

/* Whole blocks of every kernel. Strided elements pass through a buffer of this size on the stack.
 */
enum { PIECE_BYTES = 12 * KIB };

struct job {
    const struct signal_kernel *kernel;
    const mulacc_tensor *c;
    char *x, *out;
    struct batch rows;
    int64_t length, bytes, pieces;
    ptrdiff_t x_step, out_step;
};

static void run_task(const void *data, int64_t task, void *memory) {
    (void)memory;
    const struct job *job = data;
    const int64_t bytes = job->bytes, first = task % job->pieces * (PIECE_BYTES / bytes);
    const int64_t n = min64(PIECE_BYTES / bytes, job->length - first);
    ptrdiff_t offset[BATCH_SIDES];
    mla_batch_offsets(&job->rows, task / job->pieces, offset);
    const char *x = job->x + offset[0] + first * job->x_step;
    char *out = job->out + offset[1] + first * job->out_step, dense[PIECE_BYTES];
    if (job->x_step != bytes)
        mla_copy_elements(dense, bytes, x, job->x_step, n, bytes);
    static const double zero[2];
    const int64_t count = job->c->size[0];
    job->kernel->horner[is_complex(job->c->type)](
        count ? job->c->data : (const void *)zero, step_along(job->c, 0), max64(1, count),
        job->x_step == bytes ? x : dense, job->out_step == bytes ? out : dense,
        n * bytes / job->kernel->fft->bytes);
    if (job->out_step != bytes)
        mla_copy_elements(out, job->out_step, dense, bytes, n, bytes);
}

/* Rows go along the output's densest axis, joined by those that continue it. */
static void find_rows(struct job *job) {
    struct batch *rows = &job->rows;
    int densest = -1;
    for (int a = 0; a < rows->rank; a++)
        if (rows->size[a] > 1 &&
            (densest < 0 || abs64(rows->step[a][1]) < abs64(rows->step[densest][1])))
            densest = a;
    if (densest < 0)
        return;
    job->x_step = rows->step[densest][0];
    job->out_step = rows->step[densest][1];
    for (int tries = 0; tries < rows->rank * rows->rank; tries++) {
        const int a = tries % rows->rank;
        if (rows->step[a][0] - job->x_step == job->x_step * (job->length - 1) &&
            rows->step[a][1] - job->out_step == job->out_step * (job->length - 1)) {
            job->length *= rows->size[a];
            rows->size[a] = 1;
        }
    }
}

mulacc_status mulacc_polyval(const mulacc_context *context, const mulacc_tensor *c,
                             const mulacc_tensor *x, const mulacc_tensor *out,
                             const mulacc_options *given) {
    struct operand coefficients, points, written;
    TRY(mla_resolve_context(&context));
    TRY(mla_require_cpu(context, "polyval"));
    const int64_t start = context->verbose ? mla_now() : 0;
    TRY(mla_fft_read_options(context, given, &(mulacc_options){0}));
    TRY(mla_check_real_or_complex("x", x, &points));
    TRY(mla_check_signal("c", c, x->type, 1, &coefficients));
    TRY(mla_check_signal("out", out, x->type, x->rank, &written));
    TRY(mla_check_same_axes(&written, &points, x->rank));
    TRY(mla_check_self_overlap(&written));
    TRY(mla_check_disjoint(&written, &coefficients));
    TRY(mla_check_disjoint_or_same(&written, &points));
    if (written.begin == written.end)
        return MULACC_OK;

    struct job job = {kernel_for(context, x->type),
                      c,
                      x->data,
                      out->data,
                      mla_batch_of((const mulacc_tensor *[BATCH_SIDES]){x, out}, x->rank),
                      .length = 1,
                      .bytes = type_bytes(x->type)};
    ASSUME(job.bytes > 0 && job.bytes <= 16);
    find_rows(&job);
    job.pieces = div_up(job.length, PIECE_BYTES / job.bytes);
    const int64_t rows = product_of(job.rows.size, job.rows.rank);
    const double cycles = (double)(rows * job.length * job.bytes) * (double)(c->size[0] + 4) / 48;
    const struct scratch team =
        team_of(context, team_for(cycles, rows * job.pieces, mla_context_threads(context)));
    mla_parallel(&team, rows * job.pieces, run_task, &job);
    if (context->verbose)
        mla_trace(start, team.threads, "polyval %s at %s kernel=%s", mla_shape_text(c).text,
                  mla_shape_text(x).text, job.kernel->fft->name);
    return MULACC_OK;
}

/* Winograd's minimal filtering for 3 x 3 kernels: 16 multiplications for a square of 2 x 2 outputs,
 * or 36 for 4 x 4, where the direct method has 9 for each.
 *
 * A task transforms its box's squares into planes, one for each of those multiplications. For one
 * strip of output channels at a time, it multiplies each plane by its weights as a plain product,
 * and transforms the sums back while they are in the cache. */
#include <string.h>

#include "conv/box.h"
#include "gemm/plan/select.h"

/* One square's transformed input must fit its share of scratch. */
enum { MAX_PLANES_BYTES = 4 * MIB, MAX_CHANNELS = 8192 };

static int square_size(const mulacc_conv_plan *plan) {
    return plan->algorithm == &mla_conv_winograd_2 ? 2 : 4;
}

static int64_t planes_of(const mulacc_conv_plan *plan) {
    return (int64_t)(square_size(plan) + 2) * (square_size(plan) + 2);
}

static const char *misfit(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    if (has_integers(plan))
        return "the types must be floats";
    if (g->axis[DEPTH].taps != 1 || g->axis[HEIGHT].taps != 3 || g->axis[WIDTH].taps != 3)
        return "the kernel must be 3 x 3";
    for (int a = DEPTH; a < AXES; a++)
        if (g->axis[a].stride != 1 || g->axis[a].dilation != 1)
            return "the strides and dilations must be 1";
    if (g->params.pad_before[0] + g->params.pad_after[0] && g->rank == 5)
        return "the depth must have no padding";
    return g->groups != 1 || g->cg > MAX_CHANNELS
               ? "there must be one group, of at most 8192 inputs"
               : NULL;
}

static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    const struct gemm_kernel *real = plan->real->gemm;
    plan->tap_bytes = div_up(planes_of(plan) * plan->geometry.cg *
                                 round_up(plan->geometry.kg, real->lanes) * real->bytes,
                             9);
}

static int64_t parts(const mulacc_conv_plan *plan) {
    return div_up(plan->geometry.kg, plan->real->gemm->nr);
}

/* As [strip][plane][input channel][output channel], which a task reads from end to end. */
static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    const struct gemm_kernel *real = plan->real->gemm;
    const int64_t cg = plan->geometry.cg, j = part * real->nr;
    const int64_t n = min64(real->nr, plan->geometry.kg - j), width = round_up(n, real->lanes);
    const struct square all = {.size = square_size(plan),
                               .channels = cg * width,
                               .transformed = to + j * planes_of(plan) * cg * real->bytes,
                               .plane = cg * width * real->bytes};
    const struct filter from = filter_at(*w, 0, j);
    if (n < width)
        memset(all.transformed, 0, 9 * all.plane);
    mla_conv_move_filter(plan, &from, axis, cg, n, all.transformed, all.plane, width * real->bytes);
    plan->real->winograd_weights(&all);
}

/* The transformed inputs and sums of a box, each [plane][square][channel]. */
struct planes {
    ptrdiff_t input_row, input_plane, sums_row, sums_plane;
};

static struct planes planes_for(const struct job *job, int64_t squares) {
    const struct gemm_kernel *real = job->plan->real->gemm;
    const ptrdiff_t input_row = odd_lines(job->problem->cg * real->bytes);
    const ptrdiff_t sums_row = (ptrdiff_t)real->nr * real->bytes;
    return (struct planes){input_row, odd_lines(squares * input_row), sums_row,
                           odd_lines(squares * sums_row)};
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct gemm_kernel *real = plan->real->gemm;
    struct schedule *s = &job->schedule;
    const int64_t size = square_size(plan), area = size * size, planes = planes_of(plan);
    threads = mla_conv_team(pixels_of(p->axis) * (double)planes * (double)(p->cg + 8) *
                                (double)p->kg / (double)(area * real->lanes),
                            threads);
    s->unit[HEIGHT] = s->unit[WIDTH] = size;
    s->kc = even_block(p->cg, REPRODUCIBLE_KC, 16);
    s->staged_channels = mla_conv_reads_in_place(job) ? 0 : p->cg;
    s->direct = mla_conv_ends_in_kernel(job);
    s->sums_row = s->direct ? 0 : odd_lines((int64_t)real->nr * real->bytes);

    /* Weights that fit in L2 are best kept there. Others need enough squares to hide their reading.
     */
    const struct planes one = planes_for(job, 1);
    const int64_t a_square = planes * (one.input_row + one.sums_plane);
    const int64_t room = cpu->l2_bytes * 3 / 4 - 9 * plan->tap_bytes;
    const int64_t squares =
        min64(room >= 12 * a_square ? room / a_square : 64, MAX_PLANES_BYTES / a_square);
    mla_conv_choose_blocks(job, (double)(area * min64(squares, 48)), threads);
    mla_conv_choose_boxes(job, squares * area, threads);
    const struct planes all = planes_for(job, product_of_axes(s->box) / area);
    s->scratch.thread_bytes += planes * (all.input_plane + all.sums_plane);
}

/* The squares of a box along each axis. Returns how many there are. */
static int64_t count_squares(const struct job *job, const struct box *box, int64_t count[AXES]) {
    for (int a = 0; a < AXES; a++)
        count[a] = div_up(box->count[a], job->schedule.unit[a]);
    return product_of_axes(count);
}

static void transform_inputs(const struct job *job, const struct box *box, struct square square,
                             ptrdiff_t row, char *memory) {
    const struct axis *axis = job->problem->axis;
    const struct source x = mla_conv_source(job, box, 0, job->problem->cg, memory);
    int64_t count[AXES], index[AXES] = {0};
    count_squares(job, box, count);
    do {
        const int64_t h = index[HEIGHT] * square.size, w = index[WIDTH] * square.size;
        const int64_t first[AXES] = {index[BATCH], index[DEPTH], h, w};
        square.rows = inside(&axis[HEIGHT], input_of(&axis[HEIGHT], box->first[HEIGHT] + h, 0), 1,
                             square.size + 2);
        square.columns = inside(&axis[WIDTH], input_of(&axis[WIDTH], box->first[WIDTH] + w, 0), 1,
                                square.size + 2);
        job->plan->real->winograd_input(&square, x.data + offset_of(first, x.out_step), x.tap_step);
        square.transformed += row;
    } while (next_index(index, count, AXES));
}

static void transform_outputs(const struct job *job, const struct box *box, struct square square,
                              ptrdiff_t row, const struct sink *whole) {
    struct sink out = *whole;
    int64_t count[AXES], index[AXES] = {0};
    count_squares(job, box, count);
    do {
        const int64_t h = index[HEIGHT] * square.size, w = index[WIDTH] * square.size;
        square.rows.end = box->count[HEIGHT] - h;
        square.columns.end = box->count[WIDTH] - w;
        out.data = whole->data + offset_of((int64_t[]){index[BATCH], index[DEPTH], h, w}, out.step);
        job->plan->real->winograd_output(&square, &out);
        square.transformed += row;
    } while (next_index(index, count, AXES));
}

static struct prefetch_stream lines_at(const char *start, int64_t bytes) {
    const int64_t lines = div_up(bytes, CACHE_LINE);
    return (struct prefetch_stream){start, start, 0, lines, lines, lines};
}

static void task(const struct job *job, const struct box *box, int64_t block, char *memory) {
    const struct conv_problem *p = job->problem;
    const struct schedule *s = &job->schedule;
    const struct gemm_kernel *real = job->plan->real->gemm;
    const int size = square_size(job->plan);
    const int64_t planes = planes_of(job->plan), end = min64(p->kg, (block + 1) * s->block);
    const int64_t squares = count_squares(job, box, (int64_t[AXES]){0});
    const struct planes at = planes_for(job, squares);
    char *inputs = memory + s->extra_offset, *sums = inputs + planes * at.input_plane;
    transform_inputs(job, box, (struct square){size, p->cg, inputs, .plane = at.input_plane},
                     at.input_row, memory);

    for (int64_t j = block * s->block; j < end; j += real->nr) {
        const int64_t n = min64(real->nr, end - j), step = round_up(n, real->lanes) * real->bytes;
        const char *weights = job->weights + j * planes * p->cg * real->bytes;
        struct microkernel_args tile = {.m = squares,
                                        .n = step / real->bytes,
                                        .a_row = at.input_row,
                                        .a_step = real->bytes,
                                        .b_step = step,
                                        .b_prefetch = 8 * step,
                                        .partial_row = at.sums_row,
                                        .out_row = at.sums_row,
                                        .epilogue.alpha = 1};
        for (int64_t plane = 0; plane < planes; plane++, weights += p->cg * step) {
            struct prefetch_stream next[] = {
                lines_at(weights + p->cg * step, p->cg * step),
                lines_at(inputs + (plane + 1) % planes * at.input_plane, at.input_plane)};
            tile.streams = next;
            tile.streams_end = next + COUNT(next);
            pace_prefetches(&tile, real, tile.m, tile.n, p->cg);
            tile.out = sums + plane * at.sums_plane;
            for (int64_t l = 0; l < p->cg; l += s->kc) {
                tile.steps = min64(s->kc, p->cg - l);
                tile.a = inputs + plane * at.input_plane + l * real->bytes;
                tile.b = weights + l * step;
                tile.partial = l ? tile.out : NULL;
                tile.epilogue.plain = !l;
                real->multiply(&tile);
            }
        }
        const struct sink out = mla_conv_sink(job, box, j, memory);
        transform_outputs(job, box, (struct square){size, n, sums, .plane = at.sums_plane},
                          at.sums_row, &out);
        mla_conv_finish_sink(job, box, j, n, &out);
    }
}

const struct algorithm mla_conv_winograd_2 = {"winograd_2", misfit,   prepare, parts,
                                              pack,         schedule, task};
const struct algorithm mla_conv_winograd_4 = {"winograd_4", misfit,   prepare, parts,
                                              pack,         schedule, task};

/* The gradient of max pooling. A task adds each gradient to its index in a slab of f32
 * accumulators, some positions by some channels, and then writes the slab. */
#include "nn/call.h"
#include "nn/pool/problem.h"

/* These are estimates, and were not fitted on a particular CPU. */
enum {
    SLAB = 32 * KIB, /* the usual number of accumulators in a slab, which then fits in L2 */
    BAND = 64,       /* the most channels in a slab, when they are last in memory */
    /* Neighbouring slabs both read the outputs whose windows cross their border. To keep that a
     * small part of the work, a slab may grow to LEAST_ROWS rows, up to one of these sizes. */
    LEAST_ROWS = 4,
    LARGEST_SLAB = 32 * SLAB,
    LARGEST_F64_SLAB = 8 * SLAB
};

struct job {
    const struct nn_kernel *kernel;
    const struct pool_problem *p;
    int first_axis;      /* the first with more than one position */
    int64_t plane;       /* the positions of one channel of dx */
    int64_t band, bands; /* the channels of a slab, and how many such bands cover all */
    int64_t slab, slabs; /* the same for positions */
    bool long_sums;      /* so many windows overlap that the slab is summed in f64 first */
};

/* Returns the outputs, in row-major order, whose windows may reach these positions. */
static struct range outputs_near(const struct job *job, struct range positions) {
    const struct pool_axis *a = &job->p->axis[job->first_axis];
    const int64_t inner = job->plane / a->in, extent = (a->window - 1) * a->dilation;
    int64_t outputs = 1;
    for (int axis = job->first_axis + 1; axis < POOL_AXES; axis++)
        outputs *= job->p->axis[axis].out;
    const int64_t begin = div_up(max64(0, positions.begin / inner + a->before - extent), a->stride);
    const int64_t end = min64(a->out, ((positions.end - 1) / inner + a->before) / a->stride + 1);
    return (struct range){begin * outputs, end * outputs};
}

/* Returns where a position lies in a channel. `run` is cut to the positions that follow it at one
 * stride. */
static ptrdiff_t locate(const struct image *image, int64_t height, int64_t width, int64_t position,
                        int64_t *run) {
    if ((height == 1 || image->stride[1] == width * image->stride[2]) && width > 1 &&
        !image->stride[0] && position < height * width) {
        *run = min64(*run, height * width - position);
        return position * image->stride[2];
    }
    const int64_t row = position / width, column = position % width;
    *run = min64(*run, width - column);
    return row / height * image->stride[0] + row % height * image->stride[1] +
           column * image->stride[2];
}

static char *channel_of(const struct image *image, int64_t item, int64_t channel) {
    return image->data + item * image->item + channel * image->channel;
}

INLINE void scatter_add(const struct job *job, int64_t item, struct range channels,
                        struct range positions, bool long_sums, void *sums) {
    const struct pool_problem *p = job->p;
    const struct range outputs = outputs_near(job, positions);
    const int64_t band = channels.end - channels.begin, height = p->axis[1].out,
                  width = p->axis[2].out;
    const struct line line = {.stride = band > 1 ? p->source.channel : p->source.stride[2],
                              .type = p->source.type};
    const ptrdiff_t index_step = band > 1 ? p->indices.channel : p->indices.stride[2];
    _Alignas(CACHE_LINE) float dy[POOL_TILE_ROW];
    for (int64_t output = outputs.begin, run; output < outputs.end; output += run) {
        run = min64(POOL_TILE_ROW, outputs.end - output);
        const char *from = channel_of(&p->source, item, channels.begin) +
                           locate(&p->source, height, width, output, &run);
        const char *indices = channel_of(&p->indices, item, channels.begin) +
                              locate(&p->indices, height, width, output, &run);
        for (int64_t j = 0; j < (band > 1 ? run : 1); j++) {
            const int64_t n = band > 1 ? band : run;
            job->kernel->read(&line, from + j * p->source.stride[2], n, dy);
            for (int64_t i = 0; i < n; i++) {
                const int64_t at =
                    load_index(indices + j * p->indices.stride[2] + i * index_step, MULACC_S32);
                if (at < positions.begin || at >= positions.end)
                    continue;
                const int64_t place = (at - positions.begin) * band + (band > 1 ? i : 0);
                if (long_sums)
                    ((double *)sums)[place] += dy[i];
                else
                    ((float *)sums)[place] += dy[i];
            }
        }
    }
}

/* Leaves the slab at the start of `memory`. */
static void sum_slab(const struct job *job, int64_t item, struct range channels,
                     struct range positions, void *memory) {
    const int64_t count = (positions.end - positions.begin) * (channels.end - channels.begin);
    float *sums = memory;
    if (!job->long_sums) {
        memset(sums, 0, count * sizeof *sums);
        scatter_add(job, item, channels, positions, false, sums);
        return;
    }
    double *wide = (double *)memory + div_up(job->slab * job->band, 2);
    memset(wide, 0, count * sizeof *wide);
    scatter_add(job, item, channels, positions, true, wide);
    for (int64_t i = 0; i < count; i++)
        sums[i] = (float)wide[i];
}

static void scatter_slabs(const void *argument, struct range slabs, void *memory) {
    const struct job *job = argument;
    const struct pool_problem *p = job->p;
    const float *sums = memory;
    for (int64_t number = slabs.begin; number < slabs.end; number++) {
        const int64_t item = number / job->slabs / job->bands;
        const int64_t channel = number / job->slabs % job->bands * job->band,
                      first = number % job->slabs * job->slab;
        const int64_t band = min64(job->band, p->channels - channel),
                      end = min64(job->plane, first + job->slab);
        sum_slab(job, item, (struct range){channel, channel + band}, (struct range){first, end},
                 memory);
        const struct image *dx = &p->target;
        for (int64_t position = first, run; position < end; position += run) {
            run = end - position;
            char *to = channel_of(dx, item, channel) +
                       locate(dx, p->axis[1].in, p->axis[2].in, position, &run);
            const float *from = sums + (position - first) * band;
            const bool whole = band == 1 || dx->stride[2] == band * dx->channel;
            const struct line line = {.stride = band > 1 ? dx->channel : dx->stride[2],
                                      .type = dx->type};
            for (int64_t j = 0; j < (whole ? 1 : run); j++)
                job->kernel->write(from + j * band, whole ? run * band : band, &line,
                                   to + j * dx->stride[2]);
        }
    }
}

mulacc_status mla_pool_max_gradient(struct nn_call *call, const struct pool_problem *p) {
    ASSUME(p->gradient && p->kind == POOL_MAX && p->indices.type == MULACC_S32);
    struct job job = {
        .kernel = call->kernel, .p = p, .plane = p->axis[0].in * p->axis[1].in * p->axis[2].in};
    while (job.first_axis + 1 < POOL_AXES &&
           p->axis[job.first_axis].in * p->axis[job.first_axis].out == 1)
        job.first_axis++;
    /* Slabs that cut a row each go through all of its outputs, so the band gives way first. */
    const int64_t row = job.plane / p->axis[job.first_axis].in;
    const bool channels_last = abs64(p->target.channel) < abs64(p->target.stride[2]);
    job.band = channels_last ? max64(1, min64(min64(BAND, p->channels), SLAB / row)) : 1;
    job.long_sums = terms_of_a_sum(p) > CHAIN;
    const int64_t most = (job.long_sums ? LARGEST_F64_SLAB : LARGEST_SLAB) / job.band;
    job.slab = min64(job.plane, min64(max64(SLAB / job.band / row, LEAST_ROWS) * row, most));
    job.bands = div_up(p->channels, job.band);
    job.slabs = div_up(job.plane, job.slab);
    const int64_t bytes = sizeof(float) + (job.long_sums ? sizeof(double) : 0);
    return mla_nn_parallel_for(call, p->batch * job.bands * job.slabs, job.slab * job.band,
                               round_up(job.slab * job.band, 2) * bytes, scatter_slabs, &job);
}

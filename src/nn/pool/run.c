/* Pools by slabs if it can. Else it cuts the target into tiles, and shares them among the threads.
 */
#include "nn/call.h"
#include "nn/pool/slabs.h"

/* f32 holds the sum of this many 8-bit codes exactly, and their mean closely enough that it rounds
 * to the right code. */
enum { CHAIN_OF_CODES = 32 * KIB };

/* Vectors run along the axis that is dense in the source, unless it is much the shorter. With
 * channels last, the channels must fill over one part in SHORT_AXIS of the lanes that positions
 * would. With channels first, there must be SHORT_AXIS positions. It is an estimate. */
enum { SHORT_AXIS = 4 };

/* A gradient takes a row in phases. A phase is the positions that are a stride apart, and so meet
 * the same taps. The forward pass has one phase. */
struct job {
    const struct nn_kernel *kernel;
    const struct pool_problem *p;
    int64_t size[POOL_AXES]; /* of the target */
    int64_t step, phases;
    int64_t position_tiles, channel_tiles; /* the first is of one phase of one row */
};

static int64_t next_digit(int64_t *number, int64_t base) {
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* Tiles are numbered in the order of memory: the channels go fastest if vectors hold them. */
static void pool_tiles(const void *argument, struct range tiles, void *memory) {
    (void)memory;
    const struct job *job = argument;
    const struct pool_problem *p = job->p;
    for (int64_t number = tiles.begin; number < tiles.end; number++) {
        struct pool_tile tile = {.step = job->step};
        int64_t rest = number;
        if (p->along_channels)
            tile.channel = next_digit(&rest, job->channel_tiles) * p->tile_channels;
        tile.first[2] = next_digit(&rest, job->phases);
        tile.first[2] += next_digit(&rest, job->position_tiles) * p->tile_positions * job->step;
        tile.first[1] = next_digit(&rest, job->size[1]);
        tile.first[0] = next_digit(&rest, job->size[0]);
        if (!p->along_channels)
            tile.channel = next_digit(&rest, job->channel_tiles) * p->tile_channels;
        tile.item = rest;
        if (tile.first[2] >= job->size[2])
            continue;
        tile.positions = min64(p->tile_positions, div_up(job->size[2] - tile.first[2], job->step));
        job->kernel->pool(p, &tile);
    }
}

static int64_t choose_chain(const struct pool_problem *p) {
    const int64_t chain = is_byte(p->source.type) ? CHAIN_OF_CODES : CHAIN;
    return is_average(p->kind) && terms_of_a_sum(p) > (double)chain ? chain : 0;
}

mulacc_status mla_pool_run(struct nn_call *call, struct pool_problem *p) {
    ASSUME(p->batch > 0 && p->channels > 0 && (!p->gradient || is_average(p->kind)));
    struct slab_plan plan;
    mla_pool_join_planes(p);
    if (mla_pool_can_spread(p))
        return mla_pool_spread(call, p);
    if (mla_pool_plan_slabs(call, p, &plan))
        return mla_pool_slabs(call, &plan);
    struct job job = {.kernel = call->kernel, .p = p, .step = p->gradient ? p->axis[2].stride : 1};
    int64_t taps = 1;
    for (int axis = 0; axis < POOL_AXES; axis++) {
        job.size[axis] = p->gradient ? p->axis[axis].in : p->axis[axis].out;
        taps = min64(MIB, taps * min64(MIB, p->axis[axis].window));
    }
    const int64_t positions = div_up(job.size[2], job.step);
    const bool channels_last = abs64(p->source.channel) < abs64(p->source.stride[2]);
    p->along_channels = channels_last ? SHORT_AXIS * p->channels > min64(positions, MOST_LANES)
                                      : positions < SHORT_AXIS && p->channels > positions;
    const int64_t length = min64(p->along_channels ? p->channels : positions, POOL_TILE_ROW);
    const int64_t rows = min64(p->along_channels ? positions : p->channels,
                               POOL_TILE / round_up(length, MOST_LANES));
    p->tile_channels = p->along_channels ? length : rows;
    p->tile_positions = p->along_channels ? rows : length;
    p->chain = choose_chain(p);
    job.phases = min64(job.step, job.size[2]);
    job.position_tiles = div_up(positions, p->tile_positions);
    job.channel_tiles = div_up(p->channels, p->tile_channels);
    const int64_t tiles =
        p->batch * job.channel_tiles * job.size[0] * job.size[1] * job.phases * job.position_tiles;
    return mla_nn_parallel_for(call, tiles, length * rows * taps, 0, pool_tiles, &job);
}

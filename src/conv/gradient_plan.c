/* Chooses a filter gradient's method, and cuts it into tasks. */
#include "conv/gradient_plan.h"

#include <math.h>

#include "conv/task.h"

/* These decide the order of the sums, and so the bits. They are estimates, and none depends on the
 * CPU or the thread count. */
enum {
    REGION_PIXELS = 256,
    LONG_REGION_PIXELS = 2048, /* if a lane is a pixel, or nothing is staged */
    LEAST_INPUTS_BY_TAP = 9,

    /* There are splits for this many tasks of small blocks, as far as memory allows. */
    WANTED_TASKS = 768,
    SMALL_BLOCK_OUTPUTS = 64,
    SMALL_BLOCK_INPUTS = 32,
    LEAST_SPLIT_REGIONS = 2, /* and one more for every so many small blocks, up to the most */
    BLOCKS_A_FURTHER_REGION = 2,
    MOST_LEAST_SPLIT_REGIONS = 16,
    MAX_SPLIT_BYTES = 3 * MIB
};

_Static_assert(2 * LEAST_INPUTS_BY_TAP > MAX_LANES,
               "The two methods of `reproducible` would meet the padding differently.");

/* ---- The method. Costs are estimates for one pixel, in the time of one vector FMA. ---- */

static const double copy_cost = 3, transpose_cost = 6, pair_cost = 3; /* of a staged vector */
static const double gather_cost = 2;                                  /* of a staged element */
static const double least_step_cost = 8;                              /* the latency of an FMA */
static const double thin_fma_cost = 1.2;     /* if it has a load to itself */
static const double permuted_fma_cost = 2.2; /* and that straddles cache lines */
static const double straddling_load_cost = 3.5, line_cost = 6, sum_of_lanes_cost = 8;

static double vectors_of(int64_t channels, const struct conv_kernel *base) {
    return (double)div_up(channels, base->lanes);
}

/* For channels that are to be adjacent. */
static double staging_cost(const struct gradient *g, const struct conv_kernel *base) {
    const double inputs =
        (double)(g->axis[WIDTH].stride * min64(g->axis[HEIGHT].stride, g->axis[HEIGHT].taps));
    return inputs * vectors_of(g->groups * g->cg, base) *
               (runs_along_width(&g->x, g->x_type) ? transpose_cost : copy_cost) +
           vectors_of(g->groups * g->kg, base) *
               (runs_along_width(&g->dy, g->dy_type) ? transpose_cost : copy_cost);
}

static double rows_of(const struct gradient *g) { return (double)(g->cg * taps_of(g->axis)); }

static double cost_by_outputs(const struct gradient *g, const struct conv_kernel *base) {
    const double vectors = fmax(thin_fma_cost, vectors_of(g->kg, base));
    return (double)g->groups * fmax(least_step_cost, rows_of(g) * vectors);
}

static double cost_of_pairing(const struct gradient *g, const struct conv_kernel *base) {
    const double inputs = (double)(g->axis[WIDTH].stride * g->axis[HEIGHT].stride);
    return pair_cost / 2 *
           (inputs * vectors_of(g->groups * g->cg, base) + vectors_of(g->groups * g->kg, base));
}

static double cost_by_groups(const struct gradient *g, const struct conv_kernel *base) {
    const int64_t per_vector = base->lanes / max64(g->cg, g->kg);
    if (per_vector < 2)
        return INFINITY;
    const double fma = g->cg * g->kg == 1 ? thin_fma_cost : permuted_fma_cost;
    return (double)div_up(g->groups, per_vector) * fmax(least_step_cost, rows_of(g) * fma);
}

static double cost_of_planes(const struct image *image, mulacc_type type, int64_t channels,
                             int64_t stride, const struct conv_kernel *base) {
    if (image->step[WIDTH] != type_bytes(type) && channels > 1)
        return fmin(gather_cost * (double)channels, transpose_cost * vectors_of(channels, base));
    return (double)channels * (stride > 1 ? gather_cost : copy_cost / base->lanes);
}

static double cost_by_pixels(const struct gradient *g, const struct conv_kernel *base) {
    const struct axis *width = &g->axis[WIDTH];
    const bool joins = taps_of(g->axis) == 1 && width->stride == 1 && !width->pad;
    const double line = (double)(width->out * (joins ? g->axis[HEIGHT].out : 1));
    const double vectors = ceil(line / base->lanes), kg = (double)g->kg;
    const double step = fmax(1.1 * kg, straddling_load_cost * ceil(kg / 4));
    const double products =
        fmax(least_step_cost, rows_of(g) * step) * (vectors + line_cost / least_step_cost) / line +
        rows_of(g) * kg * sum_of_lanes_cost / fmin(LONG_REGION_PIXELS, pixels_of(g->axis));
    const int64_t copies = width->stride > 1 ? width->taps * g->axis[HEIGHT].stride : 1;
    return (double)g->groups * products +
           (double)copies *
               cost_of_planes(&g->x, g->x_type, g->groups * g->cg, width->stride, base) +
           cost_of_planes(&g->dy, g->dy_type, g->groups * g->kg, 1, base);
}

/* Returns its cost. The first two methods add in the same order, so under `reproducible` the choice
 * between them may look at the vector's width. */
static double choose_method(struct gradient_plan *plan, uint32_t features) {
    const struct gradient *g = plan->g;
    const struct conv_kernel *base = plan->base;
    const bool reproducible = g->result.kind->reproducible;
    if (g->is_of_bias && !reproducible) {
        plan->method = CHANNEL_SUMS;
        return copy_cost * (double)g->groups / base->lanes;
    }
    const bool narrow = g->x_type == MULACC_BF16 && g->dy_type == MULACC_BF16 && !reproducible;
    const struct conv_kernel *dot =
        narrow ? mla_conv_find_dot_kernel(features, MULACC_BF16, false) : NULL;
    const double staging = staging_cost(g, base), single = cost_by_outputs(g, base);
    const double paired = dot && dot->pair ? single / 2 + cost_of_pairing(g, base) : INFINITY;
    const double cost[] = {[BY_OUTPUTS] = staging + fmin(single, paired),
                           [BY_GROUPS] = staging + cost_by_groups(g, base),
                           [BY_PIXELS] = reproducible ? INFINITY : cost_by_pixels(g, base)};
    for (enum gradient_method method = 0; method < COUNT(cost); method++)
        plan->method = cost[method] < cost[plan->method] ? method : plan->method;
    plan->dot = plan->method == BY_OUTPUTS && paired < single ? dot : NULL;
    plan->by_tap = plan->method == BY_OUTPUTS && g->cg >= LEAST_INPUTS_BY_TAP;
    return cost[plan->method];
}

/* ---- The blocks. Nothing here changes a bit. ---- */

/* Estimates. A block's accumulators and staged operands share L2. */
enum {
    MOST_ROWS = 640,
    INPUT_UNIT = 16,        /* the rows of the tallest tile, if each tap is multiplied apart */
    MOST_INPUT_BYTES = KIB, /* of one pixel */
    MOST_OUTPUT_BYTES = 512,
    NARROW_BLOCK_BYTES = 256, /* if groups share a vector */
    MOST_SUMMED_CHANNELS = 1024,
    MAX_STAGED_BYTES = MIB,
    TASKS_PER_THREAD = 4
};

/* Returns the multiple of which a block has so many, along one axis. */
static int64_t unit_of(const struct gradient_plan *plan, int axis) {
    const struct gradient *g = plan->g;
    const int64_t lanes = plan->base->lanes;
    if (plan->method == BY_PIXELS || (axis > INPUT && axis < OUTPUT))
        return 1;
    if (axis == GROUP)
        return plan->method == BY_OUTPUTS ? 1 : lanes / max64(g->cg, g->kg);
    return axis == OUTPUT ? lanes : plan->by_tap ? INPUT_UNIT : 1;
}

static void limit_block(struct gradient_plan *plan, int axis, int64_t most) {
    plan->block[axis] =
        min64(plan->size[axis], even_block(plan->size[axis], max64(1, most), unit_of(plan, axis)));
}

/* Returns whether that made it smaller. */
static bool halve_block(struct gradient_plan *plan, int axis) {
    const int64_t was = plan->block[axis];
    if (plan->method != BY_GROUPS || (axis != INPUT && axis != OUTPUT))
        limit_block(plan, axis, (was + 1) / 2);
    return plan->block[axis] < was;
}

/* A block of several groups has all their channels. */
static void choose_largest_block(struct gradient_plan *plan) {
    const struct gradient *g = plan->g;
    const int64_t bytes = plan->base->bytes;
    int64_t rows = MOST_ROWS;
    for (int a = WIDTH; a > INPUT; rows /= plan->block[a--])
        limit_block(plan, a,
                    rows / (plan->by_tap                ? INPUT_UNIT
                            : plan->method == BY_GROUPS ? g->cg
                                                        : 1));
    const int64_t outputs = plan->method == BY_OUTPUTS  ? MOST_OUTPUT_BYTES / bytes
                            : plan->method == BY_GROUPS ? NARROW_BLOCK_BYTES / bytes
                            : plan->method == BY_PIXELS ? MAX_LANES
                                                        : MOST_SUMMED_CHANNELS;
    const int64_t inputs = plan->method == BY_OUTPUTS ? MOST_INPUT_BYTES / bytes : outputs;
    limit_block(plan, INPUT, plan->method == BY_GROUPS ? g->cg : min64(rows, inputs));
    /* With few taps, staging x again for each block would take much of the time. */
    const bool is_wide = plan->by_tap && 2 * product_of_axes(plan->block) <= MOST_ROWS;
    limit_block(plan, OUTPUT, is_wide ? 2 * outputs : outputs);
    const bool whole = plan->block[INPUT] == g->cg && plan->block[OUTPUT] == g->kg;
    limit_block(plan, GROUP, whole ? outputs / max64(g->cg, g->kg) : 1);
}

static int64_t count_blocks(const struct gradient_plan *plan) {
    int64_t blocks = 1;
    for (int a = 0; a < WEIGHT_AXES; a++)
        blocks *= div_up(plan->size[a], plan->block[a]);
    return blocks;
}

/* Halves whichever axis leaves the most products for each element that is staged. */
static bool shrink_block(struct gradient_plan *plan) {
    if (halve_block(plan, GROUP))
        return true;
    if (plan->block[GROUP] == 1) {
        const int first = 2 * plan->block[INPUT] > plan->block[OUTPUT] ? INPUT : OUTPUT;
        if (halve_block(plan, first) || halve_block(plan, INPUT + OUTPUT - first))
            return true;
    }
    return halve_block(plan, DEPTH) || halve_block(plan, HEIGHT) || halve_block(plan, WIDTH);
}

/* Rows that are this far apart could crowd into a few sets of the cache. */
enum { CROWDED_PITCH = 4 * CACHE_LINE };

static int64_t spread_out(int64_t bytes) {
    return bytes >= CROWDED_PITCH ? odd_lines(bytes) : bytes;
}

static struct staging stage_for(const struct gradient_plan *plan, const struct image *image,
                                mulacc_type type, int axis, bool needs_copy) {
    const int bytes = plan->base->bytes;
    const int64_t channels = plan->block[GROUP] * plan->block[axis];
    struct staging s = {.element = bytes, .transposes = runs_along_width(image, type)};
    const bool may_stay =
        type == plan->base->type && !needs_copy && !plan->g->result.kind->rounds_to_tf32;
    if (plan->method == BY_PIXELS) {
        s.channels = may_stay && image->step[WIDTH] == bytes ? 0 : channels;
        s.in_planes = true;
    } else if (plan->method == BY_GROUPS) {
        /* Each tap loads x anew, and a load that straddles cache lines takes twice as long. */
        const bool aligns =
            axis == INPUT && plan->g->cg * plan->g->kg == 1 && taps_of(plan->g->axis) > 2;
        s.channels = aligns ? round_up(channels, plan->base->lanes) : channels;
        if (may_stay && image->channel == bytes && !plan->clears)
            s.channels = 0;
    } else if (plan->method == BY_OUTPUTS) {
        s.channels = spread_out(channels * bytes) / bytes;
    }
    return s;
}

/* Returns the bytes of the larger of the staged operands. */
static double lay_out_stages(struct gradient_plan *plan) {
    const struct gradient *g = plan->g;
    struct gradient_block block = {0};
    struct axis x[AXES], dy[AXES];
    bool needs_copy = plan->method == BY_PIXELS && g->axis[WIDTH].stride > 1;
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &g->axis[a];
        block.count[a] = plan->block[a];
        needs_copy |= axis->pad > 0 || input_of(axis, axis->out - 1, axis->taps - 1) >= axis->in;
    }
    axes_of_block(g, &block, x, dy);
    plan->x = stage_for(plan, &g->x, g->x_type, INPUT, needs_copy);
    plan->x.padded = !plan->by_tap || plan->dot;
    plan->dy = stage_for(plan, &g->dy, g->dy_type, OUTPUT, false);
    return fmax(mla_conv_lay_out_stage(&plan->x, x, plan->regions.region),
                mla_conv_lay_out_stage(&plan->dy, dy, plan->regions.region));
}

static void choose_splits(struct gradient_plan *plan) {
    const struct gradient *g = plan->g;
    const bool is_long = plan->method == BY_PIXELS || plan->method == CHANNEL_SUMS;
    const int64_t few_channels = plan->method == CHANNEL_SUMS ? max64(1, MAX_LANES / g->groups) : 1;
    const int64_t pixels =
        is_long ? few_channels * LONG_REGION_PIXELS : (plan->dot ? 2 : 1) * REGION_PIXELS;
    plan->regions = (struct schedule){.region = {1, 1, 1, 1}, .unit = {1, 1, 1, 1}};
    plan->region_count = g->x.data ? mla_conv_fit_region(g->axis, pixels, &plan->regions) : 0;
    const double outputs = (double)(g->groups * g->kg);
    const double blocks =
        ceil(outputs / SMALL_BLOCK_OUTPUTS) * ceil((double)g->cg / SMALL_BLOCK_INPUTS);
    const double most = fmin(ceil(WANTED_TASKS / blocks),
                             MAX_SPLIT_BYTES / (outputs * rows_of(g) * plan->base->bytes));
    /* A split costs a few passes over its accumulators, and is needed less the more blocks there
     * are. */
    const double least = fmin(LEAST_SPLIT_REGIONS + floor(blocks / BLOCKS_A_FURTHER_REGION),
                              MOST_LEAST_SPLIT_REGIONS);
    plan->splits =
        max64(1, min64((int64_t)most,
                       plan->region_count / (int64_t)(g->cg > 1 ? least : LEAST_SPLIT_REGIONS)));
}

static void lay_out_scratch(struct gradient_plan *plan) {
    const int64_t rows = product_of_axes(plan->block), *region = plan->regions.region;
    plan->acc_row = spread_out(plan->block[GROUP] * plan->block[OUTPUT] * plan->base->bytes);
    plan->acc_bytes = round_up(rows * plan->acc_row, CACHE_LINE);
    plan->dy_offset = plan->x.bytes;
    plan->spare_offset = plan->dy_offset + plan->dy.bytes;
    plan->lines_offset =
        plan->spare_offset + (plan->dot ? max64(plan->x.bytes, plan->dy.bytes) : 0);
    plan->offsets_offset = plan->lines_offset + region[BATCH] * region[DEPTH] * region[HEIGHT] *
                                                    (int64_t)sizeof(struct pixel_line);
    plan->recent_offset =
        round_up(plan->offsets_offset + rows * (int64_t)sizeof(ptrdiff_t), CACHE_LINE);
    plan->acc_offset =
        plan->recent_offset + (plan->region_count > CHAIN * plan->splits ? plan->acc_bytes : 0);
    const bool splits = plan->splits > 1;
    plan->scratch.shared_bytes = splits ? plan->splits * plan->blocks * plan->acc_bytes : 0;
    plan->scratch.thread_bytes = plan->acc_offset + (splits ? 0 : plan->acc_bytes);
}

void mla_conv_plan_gradient(struct gradient_plan *plan, const struct cpu *cpu, int threads) {
    const struct gradient *g = plan->g;
    const struct image *dw = &g->result.image[OUT];
    const double cost = g->x.data ? pixels_of(g->axis) * choose_method(plan, cpu->features) : 0;
    threads = mla_conv_team(cost, threads);
    for (int a = DEPTH; a < AXES; a++)
        plan->size[a] = g->axis[a].taps;
    plan->size[INPUT] = g->cg;
    plan->size[OUTPUT] = g->kg;
    plan->size[GROUP] = g->groups;
    plan->inputs_last = g->cg > 1 && abs64(dw->channel) < abs64(dw->step[WIDTH]);
    plan->clears = plan->method == BY_GROUPS
                       ? g->cg * g->kg > 1 || g->groups % plan->base->lanes
                       : plan->method == BY_OUTPUTS && g->kg % plan->base->lanes;
    choose_splits(plan);
    choose_largest_block(plan);
    const int64_t wanted = threads > 1 ? TASKS_PER_THREAD * (int64_t)threads : 1;
    for (;;) {
        const bool fits = lay_out_stages(plan) <= MAX_STAGED_BYTES;
        plan->blocks = count_blocks(plan);
        const int64_t tasks = plan->blocks * plan->splits;
        if ((fits && (tasks >= wanted || tasks % threads == 0)) || !shrink_block(plan))
            break;
    }
    lay_out_scratch(plan);
    plan->scratch.threads = plan->blocks * plan->splits > 1 ? threads : 1;
}

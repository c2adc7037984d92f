/* Convolution by FFT, for large kernels: overlap-save on tiles, with the channels in the lanes.
 *
 * A task transforms the tiles of its box. At each frequency, their spectra times the weights' is a
 * complex product over the input channels, done as two real ones; or element by element, if each
 * channel is a group. */
#include "conv/spectral.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "conv/box.h"
#include "fft/fft.h"

/* A task's spectra, and the weights' if they are many times the weights. */
enum { MAX_SPECTRA_BYTES = 4 * MIB, MAX_WEIGHTS_BYTES = 128 * MIB };

enum { INPUTS, OUTPUTS, WEIGHTS }; /* what each FFT plan transforms */

static bool is_depthwise(const mulacc_conv_plan *plan) {
    return plan->geometry.cg == 1 && plan->geometry.kg == 1;
}

/* Channels that are transformed together, and so lie side by side. */
static int64_t width_of(const mulacc_conv_plan *plan, int side) {
    const struct geometry *g = &plan->geometry;
    const struct gemm_kernel *real = plan->real->gemm;
    if (is_depthwise(plan))
        return min64(g->groups, CACHE_LINE / real->bytes);
    const int64_t strips = div_up(g->kg, real->nr);
    return side == INPUTS ? g->cg : min64(g->kg, round_up(div_up(g->kg, strips), real->lanes));
}

/* Runs of output channels of that width: in a group, or in all if each channel is a group. */
static int64_t strips_of(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    return div_up(is_depthwise(plan) ? g->groups : g->kg, width_of(plan, OUTPUTS));
}

static int64_t bins_of(const int64_t tile[AXES]) {
    return tile[DEPTH] * tile[HEIGHT] * (tile[WIDTH] / 2 + 1);
}

static int64_t spectrum_bytes(const mulacc_conv_plan *plan, const int64_t tile[AXES], int side) {
    const int64_t rows = side == WEIGHTS && !is_depthwise(plan) ? plan->geometry.cg : 1;
    return odd_lines(bins_of(tile) * rows * width_of(plan, side) * 2 * plan->real->gemm->bytes);
}

/* What one tile needs, and then each further one of a task. */
static int64_t first_tile_bytes(const mulacc_conv_plan *plan, const int64_t tile[AXES]) {
    return max64(spectrum_bytes(plan, tile, INPUTS), spectrum_bytes(plan, tile, OUTPUTS));
}

static int64_t tile_bytes(const mulacc_conv_plan *plan, const int64_t tile[AXES]) {
    return spectrum_bytes(plan, tile, INPUTS) +
           (is_depthwise(plan) ? 0 : spectrum_bytes(plan, tile, OUTPUTS));
}

static double weights_bytes(const mulacc_conv_plan *plan, const int64_t tile[AXES]) {
    return (double)spectrum_bytes(plan, tile, WEIGHTS) * (double)strips_of(plan) *
           (double)(is_depthwise(plan) ? 1 : plan->geometry.groups);
}

static bool fits(const mulacc_conv_plan *plan, const int64_t tile[AXES]) {
    const double widest = (double)max64(width_of(plan, INPUTS), width_of(plan, OUTPUTS));
    const double points = (double)tile[DEPTH] * (double)tile[HEIGHT] * (double)(tile[WIDTH] + 2);
    return points * widest * plan->real->gemm->bytes <= MAX_SPECTRA_BYTES / 4.0;
}

static void least_tile(const mulacc_conv_plan *plan, int64_t tile[AXES]) {
    for (int a = 0; a < AXES; a++)
        tile[a] =
            max64(plan->geometry.axis[a].taps, mulacc_fft_fast_length(plan->geometry.axis[a].taps));
}

static const char *misfit(const mulacc_conv_plan *plan) {
    const struct geometry *g = &plan->geometry;
    if (has_integers(plan))
        return "the types must be floats";
    for (int a = DEPTH; a < AXES; a++)
        if (g->axis[a].stride != 1 || g->axis[a].dilation != 1)
            return "the strides and dilations must be 1";
    int64_t tile[AXES];
    least_tile(plan, tile);
    return g->cg && g->kg && fits(plan, tile)
               ? NULL
               : "a group's window of input must take 1 byte to 1 MiB";
}

static double cost_of(const mulacc_conv_plan *plan, const struct axis *axis,
                      const int64_t tile[AXES], const struct cpu *cpu) {
    const struct geometry *g = &plan->geometry;
    const struct gemm_kernel *real = plan->real->gemm;
    if (!fits(plan, tile) || weights_bytes(plan, tile) > MAX_WEIGHTS_BYTES)
        return INFINITY;
    double tiles = 1;
    for (int a = 0; a < AXES; a++) /* a plan made for one pixel should still serve an image */
        tiles *= (double)div_up(max64(axis[a].out, axis[a].taps), tile[a] - axis[a].taps + 1);
    const double points = (double)product_of_axes(tile), groups = (double)g->groups;
    const double vectors = groups * (double)(g->cg + g->kg) / real->lanes;
    const double missing =
        (double)first_tile_bytes(plan, tile) > (double)cpu->l2_bytes / 4 ? 12 : 0;
    const double transforms = tiles * (points * vectors * (3 * log2(points) + 30 + missing) +
                                       2000 * (double)strips_of(plan));
    const double together = fmin(tiles, floor(MAX_SPECTRA_BYTES / (double)tile_bytes(plan, tile)));
    const double products =
        is_depthwise(plan)
            ? 0
            : (double)bins_of(tile) * groups * tiles / together *
                  (fmax(together, 3) * 2.4 * (double)(g->cg * div_up(2 * g->kg, real->lanes)) +
                   300 * (double)strips_of(plan));
    const double bytes = weights_bytes(plan, tile);
    return transforms + products +
           tiles / together * bytes / (bytes > 24.0 * (double)cpu->l2_bytes ? 2 : 6);
}

double mla_conv_choose_tile(mulacc_conv_plan *plan, const struct axis *axis,
                            const struct cpu *cpu) {
    int64_t *tile = plan->spectral.tile;
    least_tile(plan, tile);
    double best = cost_of(plan, axis, tile, cpu);
    for (int round = 0; round < 6; round++) {
        const int a = WIDTH - round % 3;
        const int64_t longest = max64(axis[a].out, axis[a].taps) + axis[a].taps - 1;
        int64_t chosen = tile[a];
        for (tile[a] = axis[a].taps - 1; axis[a].taps > 1 && tile[a] < min64(longest, MIB);) {
            tile[a] = mulacc_fft_fast_length(tile[a] + 1 + tile[a] / 16);
            const double cost = cost_of(plan, axis, tile, cpu);
            chosen = cost < best ? tile[a] : chosen;
            best = fmin(best, cost);
        }
        tile[a] = chosen;
    }
    return best;
}

/* A real tile is dense, with the channels last. The weights' spectra are [bin][input][output]. */
static struct fft_problem transform_of(const mulacc_conv_plan *plan, int side) {
    const int64_t *tile = plan->spectral.tile, width = width_of(plan, side);
    const mulacc_type type = plan->real->gemm->type;
    mulacc_tensor real = {.type = type, .rank = 4, .size = {[3] = width}, .stride = {[3] = 1}};
    mulacc_tensor spectrum = real;
    mulacc_fft_params params = MULACC_FFT_PARAMS_INIT;
    int64_t pixel = width,
            bin = width * (side == WEIGHTS && !is_depthwise(plan) ? plan->geometry.cg : 1);
    spectrum.type = complex_type(type);
    for (int i = 2; i >= 0; pixel *= real.size[i], bin *= spectrum.size[i--]) {
        real.size[i] = tile[DEPTH + i];
        spectrum.size[i] = i == 2 ? real.size[i] / 2 + 1 : real.size[i];
        real.stride[i] = pixel;
        spectrum.stride[i] = bin;
        if (i == 2 || real.size[i] > 1) /* the kernel is not flipped, so it has the other sign */
            params.kind[i] = side == INPUTS ? MULACC_FFT_FORWARD : MULACC_FFT_INVERSE;
    }
    params.scale = side == WEIGHTS ? 1 / (double)product_of_axes(tile) : 1;
    struct fft_problem problem;
    mla_fft_validate(side == OUTPUTS ? &spectrum : &real, side == OUTPUTS ? &real : &spectrum,
                     &params, &problem);
    return problem;
}

/* The plan's weights end with the scratch for packing them. */
static void prepare(mulacc_conv_plan *plan, uint32_t features) {
    (void)features;
    struct spectral *s = &plan->spectral;
    s->fft_bytes = 0;
    for (int side = INPUTS; side <= WEIGHTS; side++) {
        const struct fft_problem problem = transform_of(plan, side);
        s->fft_bytes = max64(s->fft_bytes, mla_fft_serial_bytes(&s->cpu, &problem));
    }
    plan->tap_bytes = div_up((int64_t)weights_bytes(plan, s->tile) +
                                 first_tile_bytes(plan, s->tile) + s->fft_bytes,
                             taps_of(plan->geometry.axis));
}

mulacc_status mla_conv_plan_transforms(const mulacc_context *context, mulacc_conv_plan *plan) {
    for (int side = INPUTS; plan->algorithm == &mla_conv_fft && side <= WEIGHTS; side++) {
        const struct fft_problem problem = transform_of(plan, side);
        TRY(mla_fft_plan(context, &problem, &plan->spectral.fft[side]));
        plan->bytes += plan->spectral.fft[side]->storage.bytes;
    }
    return MULACC_OK;
}

/* Fills a real tile with `channels` of the pixels of `from` that start at `first`, and zeros. */
static void fill_tile(const mulacc_conv_plan *plan, int side, struct image from, mulacc_type type,
                      const int64_t size[AXES], const int64_t first[AXES], int64_t channels,
                      char *to) {
    const int64_t *tile = plan->spectral.tile,
                  pixel = width_of(plan, side) * plan->real->gemm->bytes;
    const int64_t begin = min64(tile[WIDTH], max64(0, -first[WIDTH]));
    const int64_t end = max64(begin, min64(tile[WIDTH], size[WIDTH] - first[WIDTH]));
    for (int64_t d = first[DEPTH]; d < first[DEPTH] + tile[DEPTH]; d++)
        for (int64_t h = first[HEIGHT]; h < first[HEIGHT] + tile[HEIGHT];
             h++, to += tile[WIDTH] * pixel) {
            const bool exists =
                d >= 0 && d < size[DEPTH] && h >= 0 && h < size[HEIGHT] && begin < end;
            const bool whole = exists && channels == width_of(plan, side);
            memset(to, 0, (whole ? begin : end) * pixel);
            memset(to + end * pixel, 0, (tile[WIDTH] - end) * pixel);
            if (!exists)
                continue;
            struct move move = {
                {from.data +
                     offset_of((int64_t[]){first[BATCH], d, h, first[WIDTH] + begin}, from.step),
                 from.step[WIDTH], from.channel},
                type,
                end - begin,
                channels,
                to + begin * pixel,
                pixel,
                plan->form,
                0};
            if (pixel ==
                plan->real->gemm->bytes) { /* one long row rather than many of one channel */
                move.from = view_transposed(move.from);
                move.n = move.m;
                move.m = 1;
            }
            plan->real->move(&move);
        }
}

static int64_t parts(const mulacc_conv_plan *plan) {
    (void)plan;
    return 1;
}

static void pack(const mulacc_conv_plan *plan, const struct filter *w, const struct axis *axis,
                 int64_t part, char *to) {
    (void)part;
    const struct geometry *g = &plan->geometry;
    const struct spectral *s = &plan->spectral;
    const bool depthwise = is_depthwise(plan);
    const int64_t width = width_of(plan, WEIGHTS), outputs = depthwise ? g->groups : g->kg;
    const int64_t taps[AXES] = {1, axis[DEPTH].taps, axis[HEIGHT].taps, axis[WIDTH].taps};
    char *const real = to + (int64_t)weights_bytes(plan, s->tile);
    struct image from = {.channel = depthwise ? w->group : w->out};
    memcpy(from.step, w->tap, sizeof from.step);
    for (int64_t group = 0; group < (depthwise ? 1 : g->groups); group++)
        for (int64_t j = 0; j < outputs; j += width, to += spectrum_bytes(plan, s->tile, WEIGHTS))
            for (int64_t c = 0; c < g->cg; c++) {
                from.data = w->data + group * w->group + j * from.channel + c * w->in;
                fill_tile(plan, WEIGHTS, from, w->type, taps, (int64_t[AXES]){0},
                          min64(width, outputs - j), real);
                mla_fft_run_serially(s->fft[WEIGHTS], real,
                                     to + c * width * 2 * plan->real->gemm->bytes,
                                     real + first_tile_bytes(plan, s->tile));
            }
}

static int64_t row_bytes(const mulacc_conv_plan *plan) {
    return round_up(width_of(plan, OUTPUTS) * 2 * plan->real->gemm->bytes, CACHE_LINE);
}

static void schedule(struct job *job, const struct cpu *cpu, int threads) {
    (void)cpu;
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const int64_t *tile = plan->spectral.tile, each = tile_bytes(plan, tile);
    struct schedule *s = &job->schedule;
    for (int a = 0; a < AXES; a++)
        s->unit[a] = tile[a] - p->axis[a].taps + 1;
    const int64_t outputs = product_of_axes(s->unit);
    threads =
        mla_conv_team(pixels_of(p->axis) * (double)(p->groups * (p->cg + p->kg)) * 8, threads);
    s->blocks = is_depthwise(plan) ? strips_of(plan) : p->groups;
    mla_conv_choose_boxes(
        job, outputs * (is_depthwise(plan) ? 1 : min64(48, MAX_SPECTRA_BYTES / each)), threads);
    s->scratch.thread_bytes += first_tile_bytes(plan, tile) + plan->spectral.fft_bytes +
                               product_of_axes(s->box) / outputs * (each + row_bytes(plan));
}

/* to[tile][bin] = from[tile][bin] times weights[bin], as (Re from) weights + i (Im from) weights.
 */
static void multiply(const mulacc_conv_plan *plan, int64_t tiles, const char *from,
                     const char *weights, char *to, char *imaginary) {
    const struct gemm_kernel *real = plan->real->gemm;
    const int64_t *size = plan->spectral.tile, cg = plan->geometry.cg,
                  width = width_of(plan, OUTPUTS);
    const ptrdiff_t element = 2 * (ptrdiff_t)real->bytes,
                    to_row = spectrum_bytes(plan, size, OUTPUTS);
    const struct fft_kernel *k =
        mla_next_fft_kernel(&(mulacc_context){.cpu = plan->spectral.cpu}, real->type, NULL);
    struct microkernel_args tile = {.m = tiles,
                                    .n = 2 * width,
                                    .steps = cg,
                                    .a_row = spectrum_bytes(plan, size, INPUTS),
                                    .a_step = element,
                                    .b_step = width * element,
                                    .b_micropanel = (ptrdiff_t)real->nr * real->bytes,
                                    .b_prefetch = 8 * width * element,
                                    .epilogue.plain = true,
                                    .epilogue.alpha = 1};
    for (int64_t bin = 0, bins = bins_of(size); bin < bins; bin++, to += width * element) {
        tile.b = weights + bin * cg * width * element;
        for (int part = 0; part < 2; part++) {
            tile.a = from + bin * cg * element + (ptrdiff_t)part * real->bytes;
            tile.out = part ? imaginary : to;
            tile.out_row = part ? row_bytes(plan) : to_row;
            real->multiply(&tile);
        }
        for (int64_t i = 0; i < tiles; i++)
            k->add_times_i(to + i * to_row, imaginary + i * row_bytes(plan), width);
    }
}

static struct box tile_of(const struct job *job, const struct box *box, const int64_t index[AXES]) {
    struct box tile;
    for (int a = 0; a < AXES; a++) {
        const int64_t before = index[a] * job->schedule.unit[a];
        tile.first[a] = box->first[a] + before;
        tile.count[a] = min64(job->schedule.unit[a], box->count[a] - before);
    }
    return tile;
}

static void task(const struct job *job, const struct box *box, int64_t block, char *memory) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const struct spectral *s = &plan->spectral;
    const bool depthwise = is_depthwise(plan);
    const int64_t width = width_of(plan, OUTPUTS), bytes = plan->real->gemm->bytes;
    const int64_t in_bytes = spectrum_bytes(plan, s->tile, INPUTS),
                  out_bytes = spectrum_bytes(plan, s->tile, OUTPUTS);
    const int64_t first_in = block * width_of(plan, INPUTS),
                  first_out = depthwise ? first_in : block * p->kg;
    const int64_t outputs = depthwise ? min64(width, p->groups - first_out) : p->kg;
    int64_t count[AXES], size[AXES], first[AXES], index[AXES] = {0};
    for (int a = 0; a < AXES; a++) {
        count[a] = div_up(box->count[a], job->schedule.unit[a]);
        size[a] = p->axis[a].in;
    }
    const int64_t tiles = product_of_axes(count);
    char *const real = memory + job->schedule.extra_offset, *const spare =
                                                                real +
                                                                first_tile_bytes(plan, s->tile);
    char *const inputs = spare + s->fft_bytes, *const sums =
                                                   depthwise ? inputs : inputs + tiles * in_bytes;

    struct image x = p->image[A];
    x.data += first_in * x.channel;
    for (int64_t i = 0; i < tiles; i++, next_index(index, count, AXES)) {
        const struct box tile = tile_of(job, box, index);
        for (int a = 0; a < AXES; a++)
            first[a] = input_of(&p->axis[a], tile.first[a], 0);
        fill_tile(plan, INPUTS, x, p->kind->type_of[A], size, first, depthwise ? outputs : p->cg,
                  real);
        mla_fft_run_serially(s->fft[INPUTS], real, inputs + i * in_bytes, spare);
    }

    struct image done = {real,
                         {0, s->tile[HEIGHT] * s->tile[WIDTH] * width * bytes,
                          s->tile[WIDTH] * width * bytes, width * bytes},
                         width > 1 ? bytes : 0};
    const char *weights = job->weights + block * (depthwise ? 1 : strips_of(plan)) *
                                             spectrum_bytes(plan, s->tile, WEIGHTS);
    for (int64_t j = 0; j < outputs;
         j += width, weights += spectrum_bytes(plan, s->tile, WEIGHTS)) {
        if (!depthwise)
            multiply(plan, tiles, inputs, weights, sums, sums + tiles * out_bytes);
        for (int64_t i = 0; i < tiles; i++, next_index(index, count, AXES)) {
            const struct box tile = tile_of(job, box, index);
            if (depthwise)
                mla_next_fft_kernel(&(mulacc_context){.cpu = s->cpu}, plan->real->gemm->type, NULL)
                    ->multiply_by(sums + i * out_bytes, weights, bins_of(s->tile) * width);
            mla_fft_run_serially(s->fft[OUTPUTS], sums + i * out_bytes, real, spare);
            mla_conv_finish(plan->real, p, &tile, first_out + j, min64(width, outputs - j), done);
        }
    }
}

const struct algorithm mla_conv_fft = {"fft", misfit, prepare, parts, pack, schedule, task};

/* The filter gradient is a product whose k runs through the pixels: its rows are the output
 * channels, and its columns each tap's input channels. For one region of pixels at a time, the
 * columns are gathered into a panel for GEMM's microkernel. Where each channel is a group, the rows
 * are the lanes instead.
 *
 * A small gradient has too few blocks for the threads, so its regions are dealt into splits, whose
 * accumulators are then added in order. Regions and splits depend on the sizes alone. */
#include "conv/filter_gradient.h"

#include <string.h>

#include "base/error.h"
#include "conv/task.h"
#include "runtime/parallel.h"

/* These decide the order of the sums, and so the bits. They are estimates, and none depends on the
 * CPU or the thread count. */
enum {
    REGION_PIXELS = 400,
    DEPTHWISE_REGION_PIXELS = 100,
    BLOCK = 256, /* The most rows or columns of f32, whose accumulators fit in L2 with the panel. */
    WANTED_TASKS = 64,
    LEAST_SPLIT_REGIONS = 3,
    /* This many regions are summed apart, since one long chain of additions would drift. */
    CHAIN = 64,
    MAX_SPLIT_BYTES = 4 * MIB,

    /* Blocks depend on the vector's width, so splits are counted from these bounds instead: the
     * widest nr, and the most that rounding adds to a block's row of accumulators. */
    WIDEST_NR = 64,
    MOST_COLUMN_PADDING = 96
};

/* This many rows of dy are transposed at once. It is an estimate, and changes no bit. */
enum { ROWS_TOGETHER = 48 };

struct work {
    const struct gradient *g;
    const struct conv_kernel *kernel;
    bool depthwise;
    struct schedule regions;
    int64_t region_count, splits;
    int64_t groups, m, n; /* A depthwise gradient is one group, whose rows are all the channels. */
    int64_t mc, nc, row_blocks, column_blocks, blocks;
    ptrdiff_t acc_row, acc_column, acc_bytes, dy_row, dy_offset, recent_offset, acc_offset;
    struct scratch scratch;
};

/* One block of the gradient. */
struct gradient_block {
    int64_t group;
    struct range rows, columns;
};

static struct gradient_block part_of(const struct work *w, int64_t block) {
    const int64_t i = block / w->column_blocks % w->row_blocks * w->mc;
    const int64_t j = block % w->column_blocks * w->nc;
    return (struct gradient_block){block / w->column_blocks / w->row_blocks,
                                   {i, min64(w->m, i + w->mc)},
                                   {j, min64(w->n, j + w->nc)}};
}

static void tap_index(const struct axis *axis, int64_t number, int64_t tap[AXES]) {
    for (int a = WIDTH; a >= BATCH; number /= axis[a--].taps)
        tap[a] = number % axis[a].taps;
}

static void reorder_block(const struct work *w, struct view from, mulacc_type type, int64_t m,
                          int64_t n, char *to, ptrdiff_t to_row) {
    const enum input_form form = w->g->result.kind->rounds_to_tf32 ? FORM_TF32 : FORM_F32;
    w->kernel->reorder(&(struct reorder_args){from, type, m, n, to, to_row, form, 0});
}

static void clear_rows(char *to, ptrdiff_t row, int64_t rows, int64_t bytes) {
    for (; rows; rows--, to += row)
        memset(to, 0, bytes);
}

/* Copies what each pixel of the region meets at one tap, in `count` channels, into rows that are
 * `row` apart. */
static void gather(const struct work *w, const struct region *region, int64_t tap_number,
                   int64_t channel, int64_t count, char *to, ptrdiff_t row) {
    const struct gradient *g = w->g;
    const int64_t width = region->count[WIDTH], bytes = count * w->kernel->bytes;
    int64_t tap[AXES], index[AXES] = {0};
    tap_index(g->axis, tap_number, tap);
    struct range present[AXES];
    ptrdiff_t step[AXES];
    char *origin = g->x.data + channel * g->x.channel;
    for (int a = 0; a < AXES; a++) {
        const int64_t first = input_of(&g->axis[a], region->first[a], tap[a]);
        present[a] = inside(&g->axis[a], first, g->axis[a].stride, region->count[a]);
        step[a] = g->axis[a].stride * g->x.step[a];
        origin += first * g->x.step[a];
    }
    do {
        struct range part = present[WIDTH];
        for (int a = DEPTH; a < WIDTH; a++)
            part = index[a] >= present[a].begin && index[a] < present[a].end ? part
                                                                             : (struct range){0};
        clear_rows(to, row, part.begin, bytes);
        clear_rows(to + part.end * row, row, width - part.end, bytes);
        index[WIDTH] = part.begin;
        if (part.begin < part.end)
            reorder_block(w,
                          (struct view){origin + offset_of(index, step), step[WIDTH], g->x.channel},
                          g->x_type, part.end - part.begin, count, to + part.begin * row, row);
        to += width * row;
    } while (next_index(index, region->count, WIDTH));
}

/* Copies the region's dy in `count` channels into the matrix `to`, of pixels by channels. */
static void gather_dy(const struct work *w, const struct region *region, int64_t channel,
                      int64_t count, struct view to) {
    const struct image *dy = &w->g->dy;
    const struct pixel_run run = mla_conv_pixel_run(dy, 1, region->count);
    int64_t index[AXES] = {0};
    do {
        const struct view from = {dy->data + offset_of(region->first, dy->step) +
                                      offset_of(index, dy->step) + channel * dy->channel,
                                  dy->step[run.axis], dy->channel};
        if (w->depthwise)
            reorder_block(w, from, w->g->dy_type, run.length, count, to.data, to.row);
        else
            reorder_block(w, view_transposed(from), w->g->dy_type, count, run.length, to.data,
                          to.column);
        to.data += run.length * to.row;
    } while (next_index(index, region->count, run.outer));
}

/* Returns the cache lines of dy that a region has in `count` channels, if its pixels are evenly
 * spaced. */
static struct prefetch_stream prefetch_of_dy(const struct work *w, const struct region *region,
                                             int64_t channel, int64_t count) {
    const struct image *dy = &w->g->dy;
    const struct pixel_run run = mla_conv_pixel_run(dy, 1, region->count);
    return prefetch_stream_of(
        (struct view){dy->data + offset_of(region->first, dy->step) + channel * dy->channel,
                      dy->step[run.axis], dy->channel},
        run.length, count, type_bytes(w->g->dy_type));
}

/* Returns the cache lines of x for a panel. They are whole rows of the image, unless a stride skips
 * most of those. */
static struct prefetch_stream prefetch_of_x(const struct work *w, struct gradient_block part,
                                            const struct region *region) {
    const struct gradient *g = w->g;
    int64_t first[AXES], count[AXES];
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &g->axis[a];
        first[a] = min64(max64(0, input_of(axis, region->first[a], 0)), axis->in - 1);
        const int64_t last =
            input_of(axis, region->first[a] + region->count[a] - 1, axis->taps - 1);
        count[a] = max64(1, min64(last + 1, axis->in) - first[a]);
    }
    const struct pixel_run run = mla_conv_pixel_run(&g->x, 1, count);
    const int64_t n = part.columns.end - part.columns.begin, c = part.columns.begin % g->cg;
    const struct range channels =
        c + n <= g->cg ? (struct range){c, c + n} : (struct range){0, g->cg};
    const bool worth_it =
        run.length * (channels.end - channels.begin) <= 2 * product_of_axes(region->count) * n;
    const struct view x = {g->x.data + offset_of(first, g->x.step) +
                               (part.group * g->cg + channels.begin) * g->x.channel,
                           g->x.step[run.axis], g->x.channel};
    return prefetch_stream_of(x, worth_it ? run.length : 0, channels.end - channels.begin,
                              type_bytes(g->x_type));
}

/* Adds one region's products to the block. `next` is the region after this one, or NULL. */
static void add_region(const struct work *w, struct gradient_block part,
                       const struct region *region, const struct region *next, char *acc,
                       char *memory) {
    const struct gradient *g = w->g;
    const struct gemm_kernel *gemm = w->kernel->gemm;
    const int64_t pixels = product_of_axes(region->count),
                  n = part.columns.end - part.columns.begin;
    const ptrdiff_t step = (ptrdiff_t)gemm->nr * gemm->bytes, micropanel = pixels * step;
    for (int64_t j = 0, count; j < n; j += count) {
        const int64_t column = part.columns.begin + j, c = column % g->cg;
        count = min64(min64(n - j, g->cg - c), gemm->nr - j % gemm->nr);
        gather(w, region, column / g->cg, part.group * g->cg + c, count,
               memory + j / gemm->nr * micropanel + j % gemm->nr * gemm->bytes, step);
    }
    struct microkernel_args args = {.n = n,
                                    .steps = pixels,
                                    .a = memory + w->dy_offset,
                                    .a_row = w->dy_row,
                                    .a_step = gemm->bytes,
                                    .b = memory,
                                    .b_step = step,
                                    .b_micropanel = micropanel,
                                    .b_prefetch = B_PREFETCH_STEPS * step,
                                    .partial_row = w->acc_row,
                                    .out_row = w->acc_row,
                                    .epilogue.alpha = 1};
    for (int64_t i = part.rows.begin; i < part.rows.end; i += args.m) {
        args.m = part.rows.end - i < 2 * ROWS_TOGETHER
                     ? even_block(part.rows.end - i, ROWS_TOGETHER, 1)
                     : ROWS_TOGETHER;
        gather_dy(w, region, part.group * g->kg + i, args.m,
                  (struct view){memory + w->dy_offset, gemm->bytes, w->dy_row});
        const bool last = i + args.m == part.rows.end;
        const int64_t after = last ? part.rows.begin : i + args.m,
                      rows = min64(ROWS_TOGETHER, part.rows.end - after);
        struct prefetch_stream list[3];
        args.streams = args.streams_end = list;
        *args.streams_end++ = prefetch_stream_of(
            (struct view){acc + (after - part.rows.begin) * w->acc_row, w->acc_row, gemm->bytes},
            rows, n, gemm->bytes);
        if (!last || next)
            *args.streams_end++ =
                prefetch_of_dy(w, last ? next : region, part.group * g->kg + after, rows);
        if (last && next)
            *args.streams_end++ = prefetch_of_x(w, part, next);
        pace_prefetches(&args, gemm, args.m, args.n, args.steps);
        args.partial = args.out = acc + (i - part.rows.begin) * w->acc_row;
        gemm->multiply(&args);
    }
}

static void add_depthwise_region(const struct work *w, struct gradient_block part,
                                 const struct region *region, char *acc, char *memory) {
    const struct conv_kernel *kernel = w->kernel;
    const int64_t count = part.rows.end - part.rows.begin;
    const ptrdiff_t step = (ptrdiff_t)kernel->nr * kernel->bytes;
    gather_dy(w, region, part.rows.begin, count,
              (struct view){memory + w->dy_offset, step, kernel->bytes});
    for (int64_t tap = part.columns.begin; tap < part.columns.end; tap++, acc += w->acc_column) {
        gather(w, region, tap, part.rows.begin, count, memory, step);
        w->kernel->depthwise_gradient(memory, memory + w->dy_offset, product_of_axes(region->count),
                                      count, acc);
    }
}

static void finish_part(const struct work *w, struct gradient_block part, char *acc) {
    const struct gradient *g = w->g;
    for (int64_t column = part.columns.begin, count; column < part.columns.end; column += count) {
        count = min64(part.columns.end - column, g->cg - column % g->cg);
        struct region region = {{0}, {part.rows.end - part.rows.begin, 1, 1, 1}};
        tap_index(g->axis, column / g->cg, region.first);
        region.first[BATCH] = part.group * g->kg + part.rows.begin;
        const struct image from = {
            acc + (column - part.columns.begin) * w->acc_column, {w->acc_row}, w->kernel->bytes};
        mla_conv_epilogue(w->kernel, &g->result, &region, column % g->cg, count, from);
    }
}

static void sum_regions(const struct work *w, struct gradient_block part, struct range regions,
                        char *acc, char *memory) {
    memset(acc, 0, w->acc_bytes);
    for (int64_t number = regions.begin; number < regions.end; number++) {
        const struct region region = mla_conv_region(w->g->axis, &w->regions, number);
        const struct region next = mla_conv_region(w->g->axis, &w->regions, number + 1);
        if (w->depthwise)
            add_depthwise_region(w, part, &region, acc, memory);
        else
            add_region(w, part, &region, number + 1 < regions.end ? &next : NULL, acc, memory);
    }
}

static void sum_task(const void *argument, int64_t task, void *memory) {
    const struct work *w = argument;
    const struct gradient_block part = part_of(w, task % w->blocks);
    const int64_t split = task / w->blocks;
    char *acc =
        w->splits > 1 ? w->scratch.shared + task * w->acc_bytes : (char *)memory + w->acc_offset;
    char *recent = (char *)memory + w->recent_offset;
    const int64_t begin = split * w->region_count / w->splits,
                  end = (split + 1) * w->region_count / w->splits;
    sum_regions(w, part, (struct range){begin, min64(end, begin + CHAIN)}, acc, memory);
    for (int64_t first = begin + CHAIN; first < end; first += CHAIN) {
        sum_regions(w, part, (struct range){first, min64(end, first + CHAIN)}, recent, memory);
        w->kernel->gemm->add(acc, w->acc_bytes, recent, 0, 1);
    }
    if (w->splits == 1)
        finish_part(w, part, acc);
}

static void total_task(const void *argument, int64_t block, void *memory) {
    (void)memory;
    const struct work *w = argument;
    char *acc = w->scratch.shared + block * w->acc_bytes;
    const ptrdiff_t stride = w->blocks * w->acc_bytes;
    w->kernel->gemm->add(acc, w->acc_bytes, acc + stride, stride, w->splits - 1);
    finish_part(w, part_of(w, block), acc);
}

static void divide(struct work *w, int threads) {
    const struct gradient *g = w->g;
    const struct gemm_kernel *gemm = w->kernel->gemm;
    const int64_t bytes = gemm->bytes, tap_row = w->kernel->nr * bytes;
    w->depthwise = g->cg == 1 && g->kg == 1;
    w->groups = w->depthwise ? 1 : g->groups;
    w->m = w->depthwise ? g->groups : g->kg;
    w->n = taps_of(g->axis) * g->cg;
    w->mc = w->depthwise ? w->kernel->nr : even_block(w->m, BLOCK, 2);
    w->nc = w->depthwise ? min64(w->n, BLOCK)
                         : even_block(w->n, BLOCK * (int64_t)sizeof(float) / bytes, gemm->nr);
    w->row_blocks = div_up(w->m, w->mc);
    w->column_blocks = div_up(w->n, w->nc);
    w->blocks = w->groups * w->row_blocks * w->column_blocks;
    w->acc_row = w->depthwise ? bytes : odd_lines(w->nc * bytes);
    w->acc_column = w->depthwise ? tap_row : bytes;
    w->acc_bytes = round_up(w->depthwise ? w->nc * tap_row : w->mc * w->acc_row, CACHE_LINE);

    w->regions = (struct schedule){.unit = {1, 1, 1, 1}};
    w->region_count =
        g->x.data
            ? mla_conv_fit_region(g->axis, w->depthwise ? DEPTHWISE_REGION_PIXELS : REGION_PIXELS,
                                  &w->regions)
            : 0;
    const int64_t rows = div_up(w->m, w->depthwise ? WIDEST_NR : BLOCK),
                  columns = div_up(w->n, BLOCK);
    const double roomy_bytes = (double)w->groups * (double)(w->m + WIDEST_NR) *
                               (double)((w->n + MOST_COLUMN_PADDING * columns) * bytes);
    w->splits = max64(1, min64(min64(div_up(WANTED_TASKS, w->groups * rows * columns),
                                     w->region_count / LEAST_SPLIT_REGIONS),
                               (int64_t)(MAX_SPLIT_BYTES / roomy_bytes)));

    const int64_t pixels = product_of_axes(w->regions.region);
    w->dy_row = odd_lines(pixels * bytes);
    w->dy_offset = round_up(pixels * (w->depthwise ? tap_row : w->nc * bytes), CACHE_LINE);
    w->recent_offset = w->dy_offset + (w->depthwise ? w->dy_offset : ROWS_TOGETHER * w->dy_row);
    w->acc_offset = w->recent_offset + (w->region_count > CHAIN * w->splits ? w->acc_bytes : 0);
    const double cost = (g->x.data ? pixels_of(g->axis) : 0) * (double)(w->groups * w->m) *
                        (double)w->n / gemm->lanes;
    w->scratch =
        (struct scratch){.threads = w->blocks * w->splits > 1 ? mla_conv_team(cost, threads) : 1,
                         .shared_bytes = w->splits > 1 ? w->splits * w->blocks * w->acc_bytes : 0,
                         .thread_bytes = w->acc_offset + (w->splits > 1 ? 0 : w->acc_bytes)};
}

mulacc_status mla_conv_filter_gradient(const mulacc_context *context, const struct gradient *g,
                                       const mulacc_options *options, mulacc_choice *choice) {
    const struct gemm_problem *kind = g->result.kind;
    struct work w = {.g = g, .scratch.threads = 1};
    TRY(mla_conv_base_kernel(context->cpu.features, kind->type, kind->reproducible, &w.kernel));
    const bool has_output = g->result.image[OUT].data;
    if (has_output)
        divide(&w, mla_call_threads(context, options));
    *choice = (mulacc_choice){.threads = w.scratch.threads,
                              .workspace_bytes = mla_workspace_bytes(&w.scratch),
                              .kernel = w.kernel->name,
                              .method = w.depthwise ? "depthwise" : "gathered"};
    if (!options || !has_output)
        return MULACC_OK;
    TRY(mla_acquire_scratch(context, &w.scratch, options));
    mla_parallel(&w.scratch, w.splits * w.blocks, sum_task, &w);
    if (w.splits > 1)
        mla_parallel(&w.scratch, w.blocks, total_task, &w);
    mla_release_scratch(&w.scratch);
    return MULACC_OK;
}

/* The filter gradient is a product whose steps are the pixels: its rows are the output channels,
 * and its columns each tap's input channels. For one box of pixels at a time, the columns are
 * gathered into a panel for the GEMM tile. Where each channel is a group, the rows are the lanes
 * instead.
 *
 * A small gradient has too few blocks for the threads, so its boxes are dealt into splits, whose
 * sums are then added in order. Boxes and splits depend on the sizes alone. */
#include "conv/filter_gradient.h"

#include <string.h>

#include "base/error.h"
#include "conv/box.h"
#include "gemm/plan/select.h"
#include "runtime/parallel.h"

enum {
    BOX_PIXELS = 400,
    BLOCK = 256,        /* the most rows or columns: with the panel, the sums then fit in L2 */
    ROWS_TOGETHER = 48, /* of dy, transposed at once */
    WANTED_TASKS = 64,
    CHAIN = 64, /* boxes that are summed apart, since one long chain of additions would drift */
    MAX_SPLIT_BYTES = 4 * MIB
};

struct work {
    const struct gradient *g;
    const struct conv_kernel *kernel;
    bool depthwise;
    struct schedule boxes;
    int64_t box_count, splits;
    int64_t groups, m,
        n; /* a depthwise gradient counts as one group, with all the channels as rows */
    int64_t mc, nc, row_blocks, column_blocks, blocks;
    ptrdiff_t sums_row, sums_column, sums_bytes, dy_row, dy_offset, recent_offset, sums_offset;
    struct scratch scratch;
};

struct share {
    int64_t group;
    struct range rows, columns;
};

static struct share part_of(const struct work *w, int64_t block) {
    const int64_t i = block / w->column_blocks % w->row_blocks * w->mc;
    const int64_t j = block % w->column_blocks * w->nc;
    return (struct share){block / w->column_blocks / w->row_blocks,
                          {i, min64(w->m, i + w->mc)},
                          {j, min64(w->n, j + w->nc)}};
}

static void tap_index(const struct axis *axis, int64_t number, int64_t tap[AXES]) {
    for (int a = WIDTH; a >= BATCH; number /= axis[a--].taps)
        tap[a] = number % axis[a].taps;
}

static void move_block(const struct work *w, struct view from, mulacc_type type, int64_t m,
                       int64_t n, char *to, ptrdiff_t to_row) {
    const enum row_type form = w->g->result.kind->rounds_to_tf32 ? ROW_TF32 : ROW_F32;
    w->kernel->move(&(struct move){from, type, m, n, to, to_row, form, 0});
}

static void clear_rows(char *to, ptrdiff_t row, int64_t rows, int64_t bytes) {
    for (; rows; rows--, to += row)
        memset(to, 0, bytes);
}

/* What each pixel of the box meets at one tap, in `count` channels: a row for each, `row` apart. */
static void gather(const struct work *w, const struct box *box, int64_t tap_number, int64_t channel,
                   int64_t count, char *to, ptrdiff_t row) {
    const struct gradient *g = w->g;
    const int64_t width = box->count[WIDTH], bytes = count * w->kernel->gemm->bytes;
    int64_t tap[AXES], index[AXES] = {0};
    tap_index(g->axis, tap_number, tap);
    struct range real[AXES];
    ptrdiff_t step[AXES];
    char *origin = g->x.data + channel * g->x.channel;
    for (int a = 0; a < AXES; a++) {
        const int64_t first = input_of(&g->axis[a], box->first[a], tap[a]);
        real[a] = inside(&g->axis[a], first, g->axis[a].stride, box->count[a]);
        step[a] = g->axis[a].stride * g->x.step[a];
        origin += first * g->x.step[a];
    }
    do {
        struct range part = real[WIDTH];
        for (int a = DEPTH; a < WIDTH; a++)
            part = index[a] >= real[a].begin && index[a] < real[a].end ? part : (struct range){0};
        clear_rows(to, row, part.begin, bytes);
        clear_rows(to + part.end * row, row, width - part.end, bytes);
        index[WIDTH] = part.begin;
        if (part.begin < part.end)
            move_block(w, (struct view){origin + offset_of(index, step), step[WIDTH], g->x.channel},
                       g->x_type, part.end - part.begin, count, to + part.begin * row, row);
        to += width * row;
    } while (next_index(index, box->count, WIDTH));
}

/* The box's dy in `count` channels, as the matrix `to` of pixels by channels. */
static void gather_dy(const struct work *w, const struct box *box, int64_t channel, int64_t count,
                      struct view to) {
    const struct image *dy = &w->g->dy;
    const struct pixel_run run = mla_conv_pixel_run(dy, 1, box->count);
    int64_t index[AXES] = {0};
    do {
        const struct view from = {dy->data + offset_of(box->first, dy->step) +
                                      offset_of(index, dy->step) + channel * dy->channel,
                                  dy->step[run.axis], dy->channel};
        if (w->depthwise)
            move_block(w, from, w->g->dy_type, run.length, count, to.data, to.row);
        else
            move_block(w, view_transposed(from), w->g->dy_type, count, run.length, to.data,
                       to.column);
        to.data += run.length * to.row;
    } while (next_index(index, box->count, run.outer));
}

/* The lines of dy that a box has in `count` channels, if its pixels are evenly spaced. */
static struct prefetch_stream lines_of_dy(const struct work *w, const struct box *box,
                                          int64_t channel, int64_t count) {
    const struct image *dy = &w->g->dy;
    const struct pixel_run run = mla_conv_pixel_run(dy, 1, box->count);
    return prefetch_stream_of(
        (struct view){dy->data + offset_of(box->first, dy->step) + channel * dy->channel,
                      dy->step[run.axis], dy->channel},
        run.length, count, type_bytes(w->g->dy_type));
}

/* Likewise of x, for a panel: whole rows of the image, unless a stride skips most of them. */
static struct prefetch_stream lines_of_x(const struct work *w, struct share part,
                                         const struct box *box) {
    const struct gradient *g = w->g;
    int64_t first[AXES], count[AXES];
    for (int a = 0; a < AXES; a++) {
        const struct axis *axis = &g->axis[a];
        first[a] = min64(max64(0, input_of(axis, box->first[a], 0)), axis->in - 1);
        const int64_t last = input_of(axis, box->first[a] + box->count[a] - 1, axis->taps - 1);
        count[a] = max64(1, min64(last + 1, axis->in) - first[a]);
    }
    const struct pixel_run run = mla_conv_pixel_run(&g->x, 1, count);
    const int64_t n = part.columns.end - part.columns.begin, c = part.columns.begin % g->cg;
    const struct range channels =
        c + n <= g->cg ? (struct range){c, c + n} : (struct range){0, g->cg};
    const bool worth_it =
        run.length * (channels.end - channels.begin) <= 2 * product_of_axes(box->count) * n;
    const struct view x = {g->x.data + offset_of(first, g->x.step) +
                               (part.group * g->cg + channels.begin) * g->x.channel,
                           g->x.step[run.axis], g->x.channel};
    return prefetch_stream_of(x, worth_it ? run.length : 0, channels.end - channels.begin,
                              type_bytes(g->x_type));
}

/* `next` is the box after this one, or NULL. */
static void add_box(const struct work *w, struct share part, const struct box *box,
                    const struct box *next, char *sums, char *memory) {
    const struct gradient *g = w->g;
    const struct gemm_kernel *real = w->kernel->gemm;
    const int64_t pixels = product_of_axes(box->count), n = part.columns.end - part.columns.begin;
    const ptrdiff_t step = (ptrdiff_t)real->nr * real->bytes, strip = pixels * step;
    for (int64_t j = 0, count; j < n; j += count) {
        const int64_t column = part.columns.begin + j, c = column % g->cg;
        count = min64(min64(n - j, g->cg - c), real->nr - j % real->nr);
        gather(w, box, column / g->cg, part.group * g->cg + c, count,
               memory + j / real->nr * strip + j % real->nr * real->bytes, step);
    }
    struct microkernel_args tile = {.n = n,
                                    .steps = pixels,
                                    .a = memory + w->dy_offset,
                                    .a_row = w->dy_row,
                                    .a_step = real->bytes,
                                    .b = memory,
                                    .b_step = step,
                                    .b_micropanel = strip,
                                    .b_prefetch = 8 * step,
                                    .partial_row = w->sums_row,
                                    .out_row = w->sums_row,
                                    .epilogue.alpha = 1};
    for (int64_t i = part.rows.begin; i < part.rows.end; i += tile.m) {
        tile.m = part.rows.end - i < 2 * ROWS_TOGETHER
                     ? even_block(part.rows.end - i, ROWS_TOGETHER, 1)
                     : ROWS_TOGETHER;
        gather_dy(w, box, part.group * g->kg + i, tile.m,
                  (struct view){memory + w->dy_offset, real->bytes, w->dy_row});
        const bool last = i + tile.m == part.rows.end;
        const int64_t after = last ? part.rows.begin : i + tile.m,
                      rows = min64(ROWS_TOGETHER, part.rows.end - after);
        struct prefetch_stream list[3];
        tile.streams = tile.streams_end = list;
        *tile.streams_end++ = prefetch_stream_of(
            (struct view){sums + (after - part.rows.begin) * w->sums_row, w->sums_row, real->bytes},
            rows, n, real->bytes);
        if (!last || next)
            *tile.streams_end++ =
                lines_of_dy(w, last ? next : box, part.group * g->kg + after, rows);
        if (last && next)
            *tile.streams_end++ = lines_of_x(w, part, next);
        pace_prefetches(&tile, real, tile.m, tile.n, tile.steps);
        tile.partial = tile.out = sums + (i - part.rows.begin) * w->sums_row;
        real->multiply(&tile);
    }
}

static void add_depthwise_box(const struct work *w, struct share part, const struct box *box,
                              char *sums, char *memory) {
    const struct gemm_kernel *real = w->kernel->gemm;
    const int64_t count = part.rows.end - part.rows.begin;
    const ptrdiff_t step = (ptrdiff_t)real->nr * real->bytes;
    gather_dy(w, box, part.rows.begin, count,
              (struct view){memory + w->dy_offset, step, real->bytes});
    for (int64_t tap = part.columns.begin; tap < part.columns.end; tap++, sums += w->sums_column) {
        gather(w, box, tap, part.rows.begin, count, memory, step);
        w->kernel->column_products(memory, memory + w->dy_offset, product_of_axes(box->count),
                                   count, sums);
    }
}

static void finish_part(const struct work *w, struct share part, char *sums) {
    const struct gradient *g = w->g;
    for (int64_t column = part.columns.begin, count; column < part.columns.end; column += count) {
        count = min64(part.columns.end - column, g->cg - column % g->cg);
        struct box box = {{0}, {part.rows.end - part.rows.begin, 1, 1, 1}};
        tap_index(g->axis, column / g->cg, box.first);
        box.first[BATCH] = part.group * g->kg + part.rows.begin;
        const struct image from = {sums + (column - part.columns.begin) * w->sums_column,
                                   {w->sums_row},
                                   w->kernel->gemm->bytes};
        mla_conv_finish(w->kernel, &g->result, &box, column % g->cg, count, from);
    }
}

static void sum_boxes(const struct work *w, struct share part, struct range boxes, char *sums,
                      char *memory) {
    memset(sums, 0, w->sums_bytes);
    for (int64_t number = boxes.begin; number < boxes.end; number++) {
        const struct box box = mla_conv_box(w->g->axis, &w->boxes, number);
        const struct box next = mla_conv_box(w->g->axis, &w->boxes, number + 1);
        if (w->depthwise)
            add_depthwise_box(w, part, &box, sums, memory);
        else
            add_box(w, part, &box, number + 1 < boxes.end ? &next : NULL, sums, memory);
    }
}

static void sum_task(const void *argument, int64_t task, void *memory) {
    const struct work *w = argument;
    const struct share part = part_of(w, task % w->blocks);
    const int64_t split = task / w->blocks;
    char *sums =
        w->splits > 1 ? w->scratch.shared + task * w->sums_bytes : (char *)memory + w->sums_offset;
    char *recent = (char *)memory + w->recent_offset;
    const int64_t begin = split * w->box_count / w->splits,
                  end = (split + 1) * w->box_count / w->splits;
    sum_boxes(w, part, (struct range){begin, min64(end, begin + CHAIN)}, sums, memory);
    for (int64_t first = begin + CHAIN; first < end; first += CHAIN) {
        sum_boxes(w, part, (struct range){first, min64(end, first + CHAIN)}, recent, memory);
        w->kernel->gemm->add(sums, w->sums_bytes, recent, 0, 1);
    }
    if (w->splits == 1)
        finish_part(w, part, sums);
}

static void total_task(const void *argument, int64_t block, void *memory) {
    (void)memory;
    const struct work *w = argument;
    char *sums = w->scratch.shared + block * w->sums_bytes;
    const ptrdiff_t stride = w->blocks * w->sums_bytes;
    w->kernel->gemm->add(sums, w->sums_bytes, sums + stride, stride, w->splits - 1);
    finish_part(w, part_of(w, block), sums);
}

static void divide(struct work *w, int threads) {
    const struct gradient *g = w->g;
    const struct gemm_kernel *real = w->kernel->gemm;
    const int64_t bytes = real->bytes, strip_row = real->nr * bytes;
    w->depthwise = g->cg == 1 && g->kg == 1;
    w->groups = w->depthwise ? 1 : g->groups;
    w->m = w->depthwise ? g->groups : g->kg;
    w->n = taps_of(g->axis) * g->cg;
    w->mc = w->depthwise ? real->nr : even_block(w->m, BLOCK, 2);
    w->nc = w->depthwise ? min64(w->n, BLOCK) : even_block(w->n, BLOCK * 4 / bytes, real->nr);
    w->row_blocks = div_up(w->m, w->mc);
    w->column_blocks = div_up(w->n, w->nc);
    w->blocks = w->groups * w->row_blocks * w->column_blocks;
    w->sums_row = w->depthwise ? bytes : odd_lines(w->nc * bytes);
    w->sums_column = w->depthwise ? strip_row : bytes;
    w->sums_bytes = round_up(w->depthwise ? w->nc * strip_row : w->mc * w->sums_row, CACHE_LINE);

    w->boxes = (struct schedule){.unit = {1, 1, 1, 1}};
    w->box_count =
        g->x.data ? mla_conv_fit_box(g->axis, w->depthwise ? BOX_PIXELS / 4 : BOX_PIXELS, &w->boxes)
                  : 0;
    /* Not from the blocks, whose sizes depend on the vector's width. */
    const int64_t rows = div_up(w->m, w->depthwise ? 64 : BLOCK), columns = div_up(w->n, BLOCK);
    const double roomy_bytes =
        (double)w->groups * (double)(w->m + 64) * (double)((w->n + 96 * columns) * bytes);
    w->splits =
        max64(1, min64(min64(div_up(WANTED_TASKS, w->groups * rows * columns), w->box_count / 3),
                       (int64_t)(MAX_SPLIT_BYTES / roomy_bytes)));

    const int64_t pixels = product_of_axes(w->boxes.box);
    w->dy_row = odd_lines(pixels * bytes);
    w->dy_offset = round_up(pixels * (w->depthwise ? strip_row : w->nc * bytes), CACHE_LINE);
    w->recent_offset = w->dy_offset + (w->depthwise ? w->dy_offset : ROWS_TOGETHER * w->dy_row);
    w->sums_offset = w->recent_offset + (w->box_count > CHAIN * w->splits ? w->sums_bytes : 0);
    const double cost = (g->x.data ? pixels_of(g->axis) : 0) * (double)(w->groups * w->m) *
                        (double)w->n / real->lanes;
    w->scratch =
        (struct scratch){.threads = w->blocks * w->splits > 1 ? mla_conv_team(cost, threads) : 1,
                         .shared_bytes = w->splits > 1 ? w->splits * w->blocks * w->sums_bytes : 0,
                         .thread_bytes = w->sums_offset + (w->splits > 1 ? 0 : w->sums_bytes)};
}

mulacc_status mla_conv_filter_gradient(const mulacc_context *context, const struct gradient *g,
                                       const mulacc_options *options, mulacc_choice *choice) {
    const struct gemm_problem *kind = g->result.kind;
    struct work w = {.g = g, .scratch.threads = 1};
    w.kernel = mla_conv_kernel(find_kernel(context->cpu.features, kind->type, kind->reproducible));
    const bool has_output = g->result.image[OUT].data;
    if (has_output)
        divide(&w, mla_call_threads(context, options));
    *choice = (mulacc_choice){.threads = w.scratch.threads,
                              .workspace_bytes = mla_workspace_bytes(&w.scratch),
                              .kernel = w.kernel->gemm->name,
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

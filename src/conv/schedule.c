/* Decides how a job is cut into tasks, and where its scratch lies. */
#include "conv/box.h"
#include "gemm/plan/select.h"

/* With an algorithm's own share, these keep a thread's scratch under 8 MiB. */
enum { MAX_STAGED_BYTES = 2 * MIB, MAX_SUMS_BYTES = 2 * MIB };

bool mla_conv_reads_in_place(const struct job *job) {
    const mulacc_conv_plan *plan = job->plan;
    const struct conv_problem *p = job->problem;
    const mulacc_type type = p->kind->type_of[A];
    const int64_t bytes = type_bytes(type);
    if (p->image[A].channel != bytes)
        return false;
    if (plan->kernel == plan->real)
        return type == plan->real->gemm->type && plan->form == ROW_F32;
    if (p->cg * bytes % 4)
        return false;
    return plan->form == ROW_BF16 ||
           (plan->form == (type == MULACC_U8 ? ROW_U8 : ROW_S8) && !p->image[ZEROS + A].data);
}

bool mla_conv_ends_in_kernel(const struct job *job) {
    const struct conv_problem *p = job->problem;
    const struct epilogue *e = &p->kind->epilogue;
    const struct image *bias = &p->image[BIAS];
    const int64_t bytes = type_bytes(p->kind->type);
    bool can = !p->kind->mixed_epilogue && p->image[OUT].channel == bytes && e->alpha == 1 &&
               !p->image[C].data && !p->image[ADDEND].data && e->activation <= MULACC_CLAMP;
    if (p->kind->type == MULACC_S32)
        return can && !bias->data && e->activation == MULACC_IDENTITY;
    for (int a = 0; a < AXES && bias->data; a++)
        can &= bias->channel == bytes && !bias->step[a];
    return can;
}

int64_t mla_conv_fit_box(const struct axis *axis, int64_t pixels, struct schedule *s) {
    int64_t left = max64(1, pixels / product_of_axes(s->unit));
    for (int a = WIDTH; a >= BATCH; a--) {
        const int64_t units = div_up(axis[a].out, s->unit[a]);
        int64_t most = left;
        /* A box of one long row would read each of its inputs for only one row of taps. */
        if (a == WIDTH && axis[HEIGHT].taps > 1 && s->unit[HEIGHT] == 1 && units > left / 2)
            most = max64(left / min64(axis[HEIGHT].out, 4), min64(left, 16));
        const int64_t taken = even_block(units, most, 1);
        s->box[a] = taken * s->unit[a];
        s->boxes[a] = div_up(units, taken);
        left = max64(1, left / taken);
    }
    return product_of_axes(s->boxes);
}

/* Returns the bytes, as a double because a box that is too large could overflow. */
static double lay_out_stage(struct job *job) {
    struct schedule *s = &job->schedule;
    const int64_t element = staged_bytes(job->plan);
    double bytes = (double)(s->in_planes ? element : round_up(s->staged_channels * element, 4));
    for (int a = WIDTH; a >= BATCH && bytes < 0x1p48; a--) {
        const struct axis *axis = &job->problem->axis[a];
        const int64_t dense = input_of(axis, s->box[a] - 1, axis->taps - 1) + axis->pad + 1;
        s->per_tap[a] = axis->taps * s->box[a] < dense;
        const double length = (double)(s->per_tap[a] ? s->box[a] : dense);
        s->pitch[a] = (ptrdiff_t)bytes;
        s->window[a] = s->per_tap[a] ? s->pitch[a] * s->box[a] : 0;
        bytes *= length * (double)(s->per_tap[a] ? axis->taps : 1);
    }
    if (!s->in_planes || bytes >= 0x1p48)
        return bytes;
    s->plane = odd_lines((int64_t)bytes);
    return (double)s->plane * (double)s->staged_channels;
}

/* The pixels that the busiest thread gets. Each box costs as much as a few more. */
static double longest_share(const struct schedule *s, int threads) {
    return (double)div_up(tasks_of(s), threads) *
           (double)(s->bundle * (product_of_axes(s->box) + 8));
}

void mla_conv_choose_boxes(struct job *job, int64_t pixels, int threads) {
    struct schedule *s = &job->schedule;
    const struct axis *axis = job->problem->axis;
    for (int a = 0; a < AXES; a++)
        s->unit[a] = max64(1, s->unit[a]);
    const struct conv_problem *p = job->problem;
    const int64_t block_bytes = abs64(p->image[OUT].channel) * p->groups * p->kg / s->blocks;
    const bool bundles =
        threads > 1 && block_bytes % CACHE_LINE && pixels_of(axis) >= 32.0 * threads;
    s->bundle = bundles ? even_block(s->blocks, div_up(KIB, block_bytes), 1) : 1;
    if (s->sums_row)
        pixels = min64(pixels, MAX_SUMS_BYTES / s->sums_row);
    mla_conv_fit_box(axis, pixels, s);
    while (pixels > 1 && lay_out_stage(job) > MAX_STAGED_BYTES)
        mla_conv_fit_box(axis, pixels = min64(pixels, product_of_axes(s->box)) / 2, s);

    const double fair = pixels_of(axis) * (double)s->blocks / threads;
    pixels = product_of_axes(s->box);
    double best = longest_share(s, threads);
    for (int64_t trial = pixels;
         threads > 1 && best > 1.04 * fair && trial > 1 && tasks_of(s) < 6 * (int64_t)threads;) {
        mla_conv_fit_box(axis, trial = min64(trial, product_of_axes(s->box)) * 15 / 16, s);
        if (longest_share(s, threads) < best && lay_out_stage(job) <= MAX_STAGED_BYTES) {
            best = longest_share(s, threads);
            pixels = trial;
        }
    }
    mla_conv_fit_box(axis, pixels, s);
    s->sums_offset = round_up((int64_t)lay_out_stage(job), CACHE_LINE);
    s->extra_offset = s->sums_offset + round_up(product_of_axes(s->box) * s->sums_row, CACHE_LINE);
    s->scratch.thread_bytes = s->extra_offset;
    s->scratch.threads = tasks_of(s) > 1 ? threads : 1;
}

int mla_conv_team(double cost, int threads) { return repays_a_team(cost, threads) ? threads : 1; }

void mla_conv_choose_blocks(struct job *job, double pixels_a_task, int threads) {
    const struct conv_problem *p = job->problem;
    const int64_t nr = job->plan->real->gemm->nr, strips = div_up(p->kg, nr);
    const double tasks = (double)p->groups * pixels_of(p->axis) / pixels_a_task;
    int64_t cuts = 1;
    while (cuts < strips && ((double)cuts * (tasks < 1 ? 1 : tasks) < threads ||
                             (strips % cuts && strips < 4 * cuts)))
        cuts++;
    job->schedule.block = div_up(strips, cuts) * nr;
    job->schedule.blocks = p->groups * div_up(p->kg, job->schedule.block);
}

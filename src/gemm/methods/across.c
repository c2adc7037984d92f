/* Many tiny products, with one in each lane: the items of a batch, or the rows or the columns of a
 * product that is tiny but for them. A microkernel would leave most of its lanes empty on those,
 * and spend longer on its set-up than on its FMAs.
 *
 * A block of items is transposed into planes, one for each real of each matrix:
 *
 *     in memory    a00 a01 a10 a11 | a00 a01 a10 a11 | ...
 *     planes       a00 a00 ...  |  a01 a01 ...  |  a10 a10 ...  |  a11 a11 ...
 *
 * An operand whose items already lie side by side is its own planes. */
#include <string.h>

#include "format/kernel.h"
#include "gemm/methods/methods.h"
#include "gemm/plan/select.h"
#include "gemm/run/small.h"

/* How one item of an operand lies: as outer by inner runs of `length` adjacent parts. */
struct runs {
    int64_t outer, inner, length;
    ptrdiff_t outer_stride, inner_stride;
    int64_t row, column; /* The planes are in that order, and so this many apart. */
};

static bool is_half(mulacc_type type) { return type == MULACC_BF16 || type == MULACC_F16; }

static int64_t planes_in(const struct runs *r) { return r->outer * r->inner * r->length; }

static struct runs runs_of(struct view v, int64_t rows, int64_t columns, mulacc_type type) {
    const int64_t parts = is_complex(type) ? 2 : 1, bytes = type_bytes(real_type(type));
    rows = v.row ? rows : 1;
    columns = v.column ? columns : 1;
    const bool by_rows = rows == 1 || (columns > 1 && abs64(v.column) <= abs64(v.row));
    struct runs r = by_rows ? (struct runs){rows, columns, parts, v.row, v.column, columns, 1}
                            : (struct runs){columns, rows, parts, v.column, v.row, 1, rows};
    r.row *= rows > 1 ? parts : 0;
    r.column *= columns > 1 ? parts : 0;
    if (r.inner_stride != r.length * bytes)
        return r;
    r.length *= r.inner;
    r.inner = 1;
    if (r.outer_stride == r.length * bytes) {
        r.length *= r.outer;
        r.outer = 1;
    }
    return r;
}

/* The items of one choice: their sizes, their number, and the bytes from each to the next. */
struct items {
    int64_t m, n, count;
    ptrdiff_t stride[OPERANDS];
};

static struct runs runs_of_operand(const struct gemm_problem *p, int64_t m, int64_t n, int which) {
    return runs_of(p->view[which], which == B ? p->k : m, which == A ? p->k : n, p->type_of[which]);
}

static bool is_own_planes(const struct gemm_problem *p, int which, ptrdiff_t item_stride) {
    return !is_complex(p->type) && p->type_of[which] == p->type &&
           item_stride == type_bytes(p->type);
}

/* ---- Planning ---- */

enum {
    /* Blocks of items are as wide as keeps their planes in this much of L1. Zen 5. */
    USUAL_PLANES_BYTES = 16 * KIB,
    /* The narrowest block may take twice L1_BUDGET. */
    MOST_PLANES = 2 * L1_BUDGET / MAX_NR_BYTES,
    /* With fewer items the lanes are empty anyway. */
    LEAST_ITEMS = 16
};

/* Costs in the time of a vector FMA, from timings of seeded random batches with this method and
 * without it on Zen 5. */
static const double step_cost = 6,            /* of a vector of outputs */
    shuffling_cost = 2, transposing_cost = 9, /* of a vector of a run */
    per_gathered = 2.7, per_converted = 7,    /* of an element */
    run_cost = 110,    /* of starting on a run, for each micro-panel of items */
    start_cost = 2000; /* of a whole axis of items */

/* Other methods take this much longer on tiny products than cost.h says. They also pay for each
 * item and each row of less than a vector, and more if they pack it or it has 16-bit floats. */
static const double tiny_factor = 1.5, call_cost = 42, short_row_cost = 6, packing_cost = 106,
                    mixed_factor = 2.5, mixed_cost = 700;

static double moving_cost(const struct gemm_problem *p, const struct gemm_kernel *base,
                          const struct runs *r, int which, ptrdiff_t item_stride) {
    if (!item_stride || is_own_planes(p, which, item_stride))
        return 0;
    const mulacc_type type = p->type_of[which];
    const int64_t piece = 16 / base->bytes;
    const bool is_dense = item_stride == r->length * type_bytes(real_type(type));
    const double length = (double)r->length;
    double a_run = r->length <= NARROW_ROW && is_dense ? shuffling_cost * length
                   : r->length >= piece ? transposing_cost * (double)round_up(r->length, piece)
                                        : per_gathered * base->lanes * length;
    if (r->length < piece && abs64(item_stride) > 2 * (int64_t)CACHE_LINE)
        a_run *=
            2; /* Each element of a plane is in another cache line, which nothing prefetches. */
    if (is_half(type))
        a_run = is_dense ? a_run + transposing_cost * length : per_converted * base->lanes * length;
    return (double)(r->outer * r->inner) * (a_run / base->lanes + run_cost / base->nr);
}

/* The cost of the whole problem, or 0 if its planes are too many. */
static double cost_of(const struct gemm_problem *p, const struct gemm_kernel *base,
                      const struct items *items, int64_t *planes) {
    if (items->count < LEAST_ITEMS || max64(max64(items->m, items->n), p->k) > MOST_PLANES)
        return 0;
    const int64_t outputs = items->m * items->n << is_complex(p->type);
    double each = (double)(outputs * p->k) * step_cost / base->lanes;
    *planes = 0;
    for (int which = 0; which < OPERANDS; which++) {
        if (!p->view[which].data)
            continue;
        const struct runs r = runs_of_operand(p, items->m, items->n, which);
        *planes += planes_in(&r);
        each += moving_cost(p, base, &r, which, items->stride[which]);
    }
    const double all = (double)p->batch * (double)p->m * (double)p->n;
    return *planes > MOST_PLANES
               ? 0
               : all / (double)(items->m * items->n) / (double)items->count *
                     (start_cost + each * (double)round_up(items->count, base->nr));
}

static double cost_of_other_methods(const struct gemm_problem *p, const struct gemm_kernel *base) {
    const struct view *v = p->view;
    const struct orientation o = {p->m, p->n, p->k, v[A], v[B], v[OUT]};
    const int64_t bytes = type_bytes(p->type);
    if (is_half(p->type_of[A]) || is_half(p->type_of[B]))
        return (double)p->batch * (mixed_cost + mixed_factor * (double)p->m * (double)p->n *
                                                    (vectors_of(p->k, base) + summing_cost));
    const struct way way = is_complex(p->type) ? mla_complex_best_way(&o, base, false)
                                               : best_way(&o, base, p->reproducible);
    if (way.short_rows)
        return (double)p->batch * (way.cost + call_cost);
    const struct orientation used = way.transposed ? transposed_product(o) : o;
    const bool is_in_place = way.kind != BY_DOTS
                                 ? used.b.column == bytes || way.kind == BY_AXPYS
                                 : is_lone(p->m, p->n << is_complex(p->type)) ||
                                       (used.a.column == bytes && used.b.row == bytes);
    const bool packs = !is_in_place || used.out.column != bytes || p->mixed_epilogue;
    return (double)p->batch * (tiny_factor * way.cost + call_cost + packs * packing_cost +
                               (used.n < base->lanes) * short_row_cost * (double)used.m);
}

static bool has_types_and_epilogue(const struct gemm_problem *p) {
    const struct epilogue *e = &p->epilogue;
    for (int i = 0; i < OPERANDS; i++)
        if (p->view[i].data && p->type_of[i] != p->type && !is_half(p->type_of[i]))
            return false;
    return p->type != MULACC_S32 && !p->packed && !p->rounds_to_tf32 &&
           !(p->reproducible && is_complex(p->type)) && e->alpha_imaginary == 0 &&
           e->beta_imaginary == 0 &&
           (e->activation == MULACC_IDENTITY ||
            (e->activation == MULACC_CLAMP && !p->view[ADDEND].data));
}

enum { ROWS = -2, COLUMNS = -1 };

/* `axis` is one of the batch, or ROWS or COLUMNS. */
static struct items items_along(const struct gemm_problem *p, int axis) {
    struct items items = {axis == ROWS ? 1 : p->m, axis == COLUMNS ? 1 : p->n,
                          .count = axis == ROWS      ? p->m
                                   : axis == COLUMNS ? p->n
                                                     : p->batch_size[axis]};
    for (int i = 0; i < OPERANDS; i++)
        items.stride[i] = axis == ROWS      ? (i == B ? 0 : p->view[i].row)
                          : axis == COLUMNS ? (i == A ? 0 : p->view[i].column)
                                            : p->batch_stride[axis][i];
    return items;
}

/* Makes the items the innermost axis of the batch. */
static void restate(struct gemm_problem *p, int axis, const struct items *items) {
    if (axis < 0) {
        axis = p->batch_rank++;
        p->batch *= items->count;
    }
    if (axis > 0) {
        p->batch_size[axis] = p->batch_size[0];
        memcpy(p->batch_stride[axis], p->batch_stride[0], sizeof items->stride);
    }
    p->batch_size[0] = items->count;
    memcpy(p->batch_stride[0], items->stride, sizeof items->stride);
    p->m = items->m;
    p->n = items->n;
    p->views = OPERANDS; /* Floats have no scales. */
}

bool mla_across_select(struct gemm_problem *p, const struct cpu *cpu, int threads,
                       struct gemm_plan *plan) {
    const struct gemm_kernel *base = plan->base;
    const bool is_long = is_long_and_tiny(p->m, p->n, p->k) && p->batch_rank < MAX_BATCH_RANK;
    if ((!is_long && p->batch < LEAST_ITEMS) || !has_types_and_epilogue(p))
        return false;
    int best = 0;
    int64_t planes = 0;
    double least = 0;
    for (int axis = is_long ? ROWS : 0; axis < p->batch_rank; axis++) {
        const struct items items = items_along(p, axis);
        int64_t own_planes = 0;
        const double cost = cost_of(p, base, &items, &own_planes);
        if (cost > 0 && (!planes || cost < least)) {
            best = axis;
            planes = own_planes;
            least = cost;
        }
    }
    if (!planes || least >= cost_of_other_methods(p, base))
        return false;
    const struct items items = items_along(p, best);
    restate(p, best, &items);
    mla_gemm_set_defaults(p, plan);
    plan->method = ACROSS;
    plan->nc = even_block(items.count,
                          max64(base->nr, USUAL_PLANES_BYTES / (planes * base->bytes) & -base->nr),
                          base->nr);
    /* A second set of planes is room for any operand on its way to or from 16 bits. */
    plan->scratch.thread_bytes = 2 * planes * odd_lines(plan->nc * base->bytes);
    mla_gemm_finish_plan(p, cpu, least / (double)p->batch, threads, plan);
    return true;
}

/* ---- Running ---- */

/* An operand, and its planes in scratch. */
struct planar {
    struct runs runs;
    mulacc_type type;
    ptrdiff_t stride; /* from item to item */
    char *planes;
};

struct mover {
    const struct gemm_kernel *base;
    const struct conversion_kernel *conversion;
    ptrdiff_t pitch; /* from plane to plane */
    char *widened;
};

static void move_reals(const struct mover *mover, bool writes, struct view items, int64_t count,
                       int64_t length, char *planes) {
    static const struct fused_epilogue plain = {.plain = true};
    const struct gemm_kernel *base = mover->base;
    if (writes)
        base->epilogue->fused(&plain, count, length,
                              &(struct view){planes, base->bytes, mover->pitch}, items.data,
                              items.row);
    else
        base->pack_a(&(struct view){items.data, items.column, items.row}, length, count, planes,
                     mover->pitch);
}

static void convert(const struct mover *mover, bool writes, struct line halves, int64_t count,
                    char *values) {
    const struct run stored = {.codes = halves},
                     wide = {.codes = {values, sizeof(float), MULACC_F32, 0}};
    mover->conversion->convert(writes ? &wide : &stored, count, writes ? &stored : &wide, false);
}

static void move_run(const struct mover *mover, const struct planar *o, bool writes, char *data,
                     char *planes, int64_t items) {
    const int64_t length = o->runs.length, bytes = mover->base->bytes;
    if (!is_half(o->type)) {
        move_reals(mover, writes, (struct view){data, o->stride, bytes}, items, length, planes);
    } else if (o->stride == 2 * length && length > 1) {
        const struct line all = {data, 2, o->type, 0};
        if (!writes)
            convert(mover, false, all, items * length, mover->widened);
        move_reals(mover, writes, (struct view){mover->widened, length * bytes, bytes}, items,
                   length, planes);
        if (writes)
            convert(mover, true, all, items * length, mover->widened);
    } else {
        for (int64_t i = 0; i < length; i++)
            convert(mover, writes, (struct line){data + 2 * i, o->stride, o->type, 0}, items,
                    planes + i * mover->pitch);
    }
}

/* Moves so many items between `data` and the operand's planes. Lanes without an item get zeros,
 * since what was left there could be slow to multiply, or raise a floating-point exception. */
static void move(const struct mover *mover, const struct planar *o, bool writes, char *data,
                 int64_t items) {
    const struct runs *r = &o->runs;
    const int64_t whole = items & -mover->base->nr, bytes = mover->base->bytes;
    for (int64_t plane = 0; !writes && whole < items && plane < planes_in(r); plane++)
        memset(o->planes + plane * mover->pitch + whole * bytes, 0, mover->base->nr * bytes);
    char *planes = o->planes;
    for (int64_t outer = 0; outer < r->outer; outer++)
        for (int64_t inner = 0; inner < r->inner; inner++, planes += r->length * mover->pitch)
            move_run(mover, o, writes, data + outer * r->outer_stride + inner * r->inner_stride,
                     planes, items);
}

void mla_across_run(const struct block *b, int64_t items) {
    const struct gemm_problem *p = b->problem;
    const struct gemm_kernel *base = b->plan->base;
    struct mover mover = {base, mla_conversion_kernel(base->features),
                          odd_lines(b->plan->nc * base->bytes), NULL};
    struct planar operand[OPERANDS];
    char *memory = b->memory;
    for (int i = 0; i < OPERANDS; i++) {
        if (!b->view[i].data)
            continue;
        operand[i] = (struct planar){runs_of_operand(p, p->m, p->n, i), p->type_of[i],
                                     p->batch_stride[0][i], memory};
        memory += planes_in(&operand[i].runs) * mover.pitch;
    }
    mover.widened = memory;
    struct across_args args = {
        p->m, p->n, p->k, .imaginary = is_complex(p->type) ? mover.pitch : 0,
        .conjugate = {p->structure.form[A].conjugate, p->structure.form[B].conjugate}};
    for (int64_t done = 0, count; done < items; done += count) {
        count = min64(b->plan->nc, items - done);
        args.items = round_up(count, base->nr);
        struct view planes[OPERANDS] = {0};
        for (int i = 0; i < OPERANDS; i++) {
            const struct planar *o = &operand[i];
            if (!b->view[i].data)
                continue;
            planes[i] = b->view[i];
            planes[i].data += done * o->stride;
            if (count == args.items && is_own_planes(p, i, o->stride))
                continue;
            /* What all the items share is moved only for the first block, which is the widest. */
            if (i != OUT && (o->stride || !done))
                move(&mover, o, false, planes[i].data, count);
            planes[i] =
                (struct view){o->planes, o->runs.row * mover.pitch, o->runs.column * mover.pitch};
        }
        args.a = planes[A];
        args.b = planes[B];
        args.out = planes[OUT];
        fuse_epilogue(&args.epilogue, &p->epilogue, planes, 0, 0);
        base->direct->across(&args);
        if (args.out.data == operand[OUT].planes)
            move(&mover, &operand[OUT], true, b->view[OUT].data + done * operand[OUT].stride,
                 count);
    }
}

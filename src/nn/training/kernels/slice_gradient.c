/* The gradients of softmax and of the norms. Each finds sums over a block of slices, and then
 * applies them. With g = dy weight and h the standardised x, a norm's is
 *
 *     dx = (g - mean(g) - h mean(g h)) scale */
#include "nn/training/slice_gradient.h"

#include "nn/norm/kernels/scales.h"
#include "nn/training/kernels/common.h"

/* Softmax has only the first. */
enum { MEANS, SLOPES, CENTERS, SHIFTS, SCALES, STATISTICS };

struct workspace {
    struct buffer x, y, weight; /* The first also takes the results. */
    struct buffer other;        /* g, and then the addend */
    struct findings f;          /* which end as the means and the slopes */
    statistic center, shift, scale;
};

/* The last pass over one tile. */
struct last_pass {
    struct rows x, y, out, weight, addend;
    const float *statistic[STATISTICS];
    int64_t rows, columns;
    float *dweight, *dbias; /* NULL, or from the tile's position on */
};

INLINE vec load_at(struct rows rows, int64_t row, int64_t i, int count) {
    return v_load_floats(MULACC_F32, rows.at + row * rows.pitch + i * REAL_BYTES, count);
}

INLINE void store_at(struct rows rows, int64_t row, int64_t i, int count, vec x) {
    v_store_floats(MULACC_F32, rows.at + row * rows.pitch + i * REAL_BYTES, count, x);
}

/* Writes the results for `count` elements of a row from number i on. Across slices, a row's terms
 * for the weight and the bias go to `row_sums`. The spare lanes get the statistics 0, since another
 * slice's may be anything. */
INLINE void apply(enum slice_gradient kind, bool across, const struct last_pass *p, int64_t row,
                  int64_t i, int count, const vec of_row[STATISTICS], vec row_sums[2]) {
    vec s[STATISTICS];
    UNROLL
    for (int k = 0; k < STATISTICS; k++)
        s[k] = across ? v_load_floats(MULACC_F32, p->statistic[k] + i, count) : of_row[k];
    const vec y = load_at(p->y, row, i, count);
    if (kind == OF_SOFTMAX || kind == OF_LOG_SOFTMAX) {
        const vec x = load_at(p->x, row, i, count);
        store_at(p->out, row, i, count,
                 kind == OF_SOFTMAX ? x * (y - s[MEANS]) : v_fma(-v_exp(y), s[MEANS], x));
        return;
    }
    const vec x =
        v_load_filled(MULACC_F32, p->x.at + row * p->x.pitch + i * REAL_BYTES, count, s[CENTERS]);
    const vec h = (x - s[CENTERS] - s[SHIFTS]) * s[SCALES];
    const vec g = p->weight.at ? y * load_at(p->weight, row, i, count) : y;
    const vec dx = v_fma(-h, s[SLOPES], g - s[MEANS]) * s[SCALES];
    store_at(p->out, row, i, count, p->addend.at ? dx + load_at(p->addend, row, i, count) : dx);
    if (across) {
        row_sums[0] = v_fma(y, h, row_sums[0]);
        row_sums[1] += y;
    } else if (p->dweight) {
        v_store(p->dweight + i, v_fma(y, h, v_load(p->dweight + i)));
        v_store(p->dbias + i, y + v_load(p->dbias + i));
    }
}

INLINE float total_of(vec x) {
    const piece sum = v_fold(x);
    return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

INLINE void apply_rows(enum slice_gradient kind, bool across, const struct last_pass p) {
    for (int64_t row = 0; row < p.rows; row++) {
        vec s[STATISTICS], sums[2] = {{0}, {0}};
        UNROLL
        for (int k = 0; k < STATISTICS; k++)
            s[k] = v_splat(across ? 0 : load_real(p.statistic[k] + row));
        int64_t i = 0;
        for (; i + LANES <= p.columns; i += LANES)
            apply(kind, across, &p, row, i, LANES, s, sums);
        if (i < p.columns)
            apply(kind, across, &p, row, i, (int)(p.columns - i), s, sums);
        if (kind == OF_LAYER_NORM && across && p.dweight) {
            p.dweight[row] += total_of(sums[0]);
            p.dbias[row] += total_of(sums[1]);
        }
    }
}

INLINE void apply_either_way(enum slice_gradient kind, bool across, const struct last_pass *p) {
    if (across)
        apply_rows(kind, true, *p);
    else
        apply_rows(kind, false, *p);
}

static void apply_to_tile(enum slice_gradient kind, bool across, const struct last_pass *p) {
    switch (kind) {
    case OF_SOFTMAX:
        apply_either_way(OF_SOFTMAX, across, p);
        break;
    case OF_LOG_SOFTMAX:
        apply_either_way(OF_LOG_SOFTMAX, across, p);
        break;
    case OF_LAYER_NORM:
    case OF_RMS_NORM: /* whose centers, shifts and means are 0 */
        apply_either_way(OF_LAYER_NORM, across, p);
        break;
    }
}

/* Writes the results of a block whose statistics start at number `first`. */
static void write_results(const struct slice_gradient_problem *problem, struct slice_block *b,
                          int64_t first, struct workspace *w, float *sums) {
    const struct slices *s = b->slices;
    struct last_pass p = {.statistic = {w->f.found[problem->kind == OF_SOFTMAX].of + first,
                                        w->f.found[1].of + first, w->center.of + first,
                                        w->shift.of + first, w->scale.of + first}};
    EACH_TILE(b) {
        const struct tile out = operand_tile(b, OUTPUT);
        const bool is_direct = is_in_place(&out, b->columns);
        p.out = is_direct ? (struct rows){out.data, out.row} : rows_in(b, &w->x);
        p.x = read_tile(b, X, &w->x);
        p.y = read_tile(b, Y, &w->y);
        if (s->line[WEIGHT].data)
            p.weight = read_tile(b, WEIGHT, &w->weight);
        if (s->line[OFFSET].data)
            p.addend = read_tile(b, OFFSET, &w->other);
        if (sums) {
            p.dweight = sums + b->segment * s->reduced.axis[0].size + tile_start(b);
            p.dbias = p.dweight + problem->sums_pitch;
        }
        p.rows = b->rows;
        p.columns = b->columns;
        apply_to_tile(problem->kind, s->across, &p);
        w->x.source = NULL;
        if (!is_direct) {
            const struct tile results = {p.out.at, p.out.pitch, REAL_BYTES, MULACC_F32};
            PER_VARIANT(cast)(&results, b->rows, b->columns, &out);
        }
    }
}

/* Returns the tile of g. */
static struct rows weigh(const struct slice_block *b, struct workspace *w) {
    const struct rows dy = read_tile(b, Y, &w->y);
    if (!b->slices->line[WEIGHT].data)
        return dy;
    const struct rows weight = read_tile(b, WEIGHT, &w->weight), g = rows_in(b, &w->other);
    const int64_t rows = b->rows, columns = b->columns;
    w->other.source = NULL;
    for (int64_t row = 0; row < rows; row++) {
        int64_t i = 0;
        for (; i + LANES <= columns; i += LANES)
            store_at(g, row, i, LANES, load_at(dy, row, i, LANES) * load_at(weight, row, i, LANES));
        const int rest = (int)(columns - i);
        if (rest)
            store_at(g, row, i, LANES, load_at(dy, row, i, rest) * load_at(weight, row, i, rest));
    }
    return g;
}

/* Sets the means and the slopes, and the scale 0 for a slice whose sums are not finite. Returns
 * whether there is one. */
static bool find_slopes(bool centers, struct slice_block *b, struct workspace *w) {
    const float inverse_count = 1 / (float)b->slices->reduced.count;
    struct findings *f = &w->f;
    EACH_TILE(b) {
        const struct pass_operands operands = {read_tile(b, X, &w->x), weigh(b, w), &w->center};
        PER_VARIANT(nn_scan_tile)(MOMENTS_WITH_Y, b, &operands, !b->tile, f);
    }
    ivec any = {0};
    for (int64_t i = 0; i < b->width; i += LANES) {
        const int count = lanes_left(b->width, i);
        const vec scale = v_load_floats(MULACC_F32, w->scale.of + i, count);
        vec sum[2];
        UNROLL
        for (int k = 0; k < 2; k++)
            sum[k] = v_load_floats(MULACC_F32, f->found[k].of + i, count) +
                     v_load_floats(MULACC_F32, f->lost[k].of + i, count);
        const vec slope = v_fma(-v_load(w->shift.of + i), sum[0], sum[1]) * inverse_count * scale;
        const ivec unsafe = v_is_not_finite(slope) & (v_lane_numbers() < count);
        any |= unsafe;
        v_store(f->found[0].of + i, centers ? sum[0] * inverse_count : v_splat(0));
        v_store(f->found[1].of + i, slope);
        v_store(w->scale.of + i, (vec)((ivec)scale & ~unsafe));
    }
    return v_bits(v_exceeds((ivec){0}, any));
}

static void norm(const struct slice_gradient_problem *p, struct slice_block *b, struct workspace *w,
                 float *sums) {
    const bool centers = p->kind == OF_LAYER_NORM;
    bool needs_f64 = find_scales(centers, (float)p->eps, b, &w->x, &w->f, &w->center, &w->scale);
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(w->shift.of + i, v_load(w->f.found[0].of + i));
    needs_f64 |= find_slopes(centers, b, w);
    if (LIKELY(!needs_f64)) {
        write_results(p, b, 0, w, sums);
        return;
    }
    for (int64_t i = 0, first = 0; i <= b->width; i++) {
        if (i < b->width && w->scale.of[i] != 0)
            continue;
        if (first < i) { /* The slices between those that need f64 keep their bits. */
            struct slice_block part;
            start_block(b->slices, (struct range){b->first + first, b->first + i}, &part);
            write_results(p, &part, first, w, sums);
        }
        if (i < b->width)
            p->redo(p, b->first + i, sums);
        first = i + 1;
    }
}

void PER_VARIANT(slice_gradient)(const struct slice_gradient_problem *p, struct range slices,
                                 float *sums) {
    struct workspace w;
    w.x.source = w.y.source = w.weight.source = w.other.source = NULL;
    for (int64_t i = 0; i < min64(p->slices.width, slices.end - slices.begin); i += LANES)
        v_store(w.center.of + i, v_splat(0));
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(&p->slices, slices, &b);
        if (p->kind == OF_LAYER_NORM || p->kind == OF_RMS_NORM) {
            norm(p, &b, &w, sums);
        } else {
            PER_VARIANT(nn_scan_block)
            (p->kind == OF_SOFTMAX ? MOMENTS_WITH_Y : SUM_OF_X, &b, &w.center, &w.x, &w.f);
            write_results(p, &b, 0, &w, NULL);
        }
    }
}

/* The gradients of softmax and of the norms. Each finds sums over a block of slices, and then
 * applies them. With g = dy weight and h the standardised x, a norm's is
 *
 *     dx = (g - mean(g) - h mean(g h)) scale */
#include "nn/training/slice_gradient.h"

#include "nn/training/kernels/slice_tiles.h"

/* A norm's statistics take the places of the sums that they come from. */
enum { SHIFTS = SUM_OF_D, SCALES = SUM_OF_DD, MEANS = SUM_OF_G, SLOPES = SUM_OF_GD };
enum { CENTERS = MOMENTS_FOUND, STATISTICS };
enum { TOTALS = 0 }; /* the one sum of a softmax */

/* Operands of more elements are taken to come from memory. On Zen 5, prefetching saves up to a
 * third of their time, and adds a fifth to that of operands in L2. */
enum { LARGE_OPERAND = MIB };

struct workspace {
    struct moments m; /* whose buffer for X also takes the results */
    struct buffer addend;
    statistic center;
};

/* The last pass over one tile. */
struct last_pass {
    struct rows x, y, out, weight, addend;
    const float *statistic[STATISTICS];
    int64_t rows, columns;
    bool prefetches; /* the next block's rows, since memory would else be idle during this pass */
    float *dweight, *dbias; /* NULL, or from the tile's position on */
    int64_t sums_apart;     /* from one row's to the next's, along slices */
};

/* These are constants wherever the functions below are inlined. */
struct form {
    enum slice_gradient kind;
    mulacc_type type;
    bool across;
};

/* Writes the results for `count` elements of a row from number i on. Across slices, a row's terms
 * for the weight and the bias go to `row_sums`. The spare lanes get the statistics 0, since another
 * slice's may be anything. */
INLINE void apply(struct form f, const struct last_pass *p, int64_t row, int64_t i, int count,
                  const vec of_row[STATISTICS], vec row_sums[2]) {
    vec s[STATISTICS];
    UNROLL
    for (int k = 0; k < STATISTICS; k++)
        s[k] = f.across ? v_load_floats(MULACC_F32, p->statistic[k] + i, count) : of_row[k];
    const vec y = load_at(f.type, p->y, row, i, count);
    char *out = element_at(f.type, p->out, row, i);
    if (!f.across && is_whole(count) && UNLIKELY(p->prefetches)) {
        prefetch_l1(element_at(f.type, p->x, row + p->rows, i));
        prefetch_l1(element_at(f.type, p->y, row + p->rows, i));
        prefetch_l1(out + PREFETCH_BYTES / 2);
    }
    if (f.kind == OF_SOFTMAX || f.kind == OF_LOG_SOFTMAX) {
        const vec x = load_at(f.type, p->x, row, i, count);
        v_store_floats(f.type, out, count,
                       f.kind == OF_SOFTMAX ? x * (y - s[TOTALS]) : v_fma(-v_exp(x), s[TOTALS], y));
        return;
    }
    const vec x = v_load_filled(f.type, element_at(f.type, p->x, row, i), count, s[CENTERS]);
    const vec h = (x - s[CENTERS] - s[SHIFTS]) * s[SCALES];
    const vec g = p->weight.at ? y * load_at(MULACC_F32, p->weight, row, i, count) : y;
    const vec dx = v_fma(-h, s[SLOPES], g - s[MEANS]) * s[SCALES];
    v_store_floats(f.type, out, count,
                   p->addend.at ? dx + load_at(MULACC_F32, p->addend, row, i, count) : dx);
    if (f.across) {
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

INLINE void apply_rows(struct form f, struct last_pass p) {
    for (int64_t row = 0; row < p.rows; row++) {
        vec s[STATISTICS], sums[2] = {{0}, {0}};
        UNROLL
        for (int k = 0; k < STATISTICS; k++)
            s[k] = v_splat(f.across ? 0 : load_real(p.statistic[k] + row));
        int64_t i = 0;
        for (; i + LANES <= p.columns; i += LANES)
            apply(f, &p, row, i, LANES, s, sums);
        if (i < p.columns)
            apply(f, &p, row, i, (int)(p.columns - i), s, sums);
        if (f.kind == OF_LAYER_NORM && f.across && p.dweight) {
            p.dweight[row] += total_of(sums[0]);
            p.dbias[row] += total_of(sums[1]);
        } else if (f.kind == OF_LAYER_NORM && p.dweight) {
            p.dweight += p.sums_apart;
            p.dbias += p.sums_apart;
        }
    }
}

INLINE void apply_kind(enum slice_gradient kind, struct form f, const struct last_pass *p) {
    if (IS_TUNED && f.type == MULACC_BF16)
        apply_rows((struct form){kind, MULACC_BF16, false}, *p);
    else if (IS_TUNED && f.type == MULACC_F16)
        apply_rows((struct form){kind, MULACC_F16, false}, *p);
    else if (f.across)
        apply_rows((struct form){kind, MULACC_F32, true}, *p);
    else
        apply_rows((struct form){kind, MULACC_F32, false}, *p);
}

static void apply_to_tile(struct form f, const struct last_pass *p) {
    switch (f.kind) {
    case OF_SOFTMAX:
        apply_kind(OF_SOFTMAX, f, p);
        break;
    case OF_LOG_SOFTMAX:
        apply_kind(OF_LOG_SOFTMAX, f, p);
        break;
    case OF_LAYER_NORM:
    case OF_RMS_NORM: /* whose centers, shifts and means are 0 */
        apply_kind(OF_LAYER_NORM, f, p);
        break;
    }
}

/* Writes the results of a block whose statistics start at number `first`. */
static void write_results(const struct slice_gradient_problem *problem, struct slice_block *b,
                          int64_t first, struct workspace *w, float *sums) {
    const struct slices *s = b->slices;
    const struct form f = {problem->kind, seen_type(s), s->across};
    struct moments *m = &w->m;
    struct last_pass p = {.statistic[CENTERS] = w->center.of + first,
                          .prefetches = s->kept.count * s->reduced.count > LARGE_OPERAND};
    for (int k = 0; k < MOMENTS_FOUND; k++)
        p.statistic[k] = m->sum[k].of + first;
    EACH_TILE(b) {
        const struct tile out = operand_tile(b, OUTPUT);
        const bool is_direct = f.type != MULACC_F32 || is_in_place(&out, b->columns);
        p.out = is_direct ? (struct rows){out.data, out.row} : rows_in(b, &m->x);
        p.x = seen_tile(b, f.type, X, &m->x);
        p.y = seen_tile(b, f.type, Y, &m->y);
        if (s->line[WEIGHT].data)
            p.weight = read_tile(b, WEIGHT, &m->weight);
        if (s->line[OFFSET].data)
            p.addend = read_tile(b, OFFSET, &w->addend);
        if (sums) {
            p.sums_apart = problem->period > 1 ? s->reduced.count : 0;
            p.dweight = sums + first_sum_of(problem, b->first) +
                        b->segment * s->reduced.axis[0].size + tile_start(b);
            p.dbias = p.dweight + problem->sums_pitch;
        }
        p.rows = b->rows;
        p.columns = b->columns;
        apply_to_tile(f, &p);
        m->x.source = NULL;
        if (!is_direct) {
            const struct tile results = {p.out.at, p.out.pitch, REAL_BYTES, MULACC_F32};
            PER_VARIANT(cast)(&results, b->rows, b->columns, &out);
        }
    }
}

/* Turns the sums about the centers into statistics. A slice for which f32 has overflowed,
 * underflowed or cancelled gets the scale 0, and the result says whether there is one. With
 * `recenters`, its center moves to its mean, which cures the last. */
static bool find_statistics(const struct slice_gradient_problem *p, struct slice_block *b,
                            bool recenters, struct workspace *w) {
    const float inverse_count = 1 / (float)b->slices->reduced.count, eps = (float)p->eps;
    statistic *s = w->m.sum;
    PER_VARIANT(find_moments)(ALL_MOMENTS, b, w->center.of, &w->m);
    ivec any = {0};
    for (int64_t i = 0; i < b->width; i += LANES) {
        const ivec centers = v_splat_int(p->kind == OF_LAYER_NORM ? -1 : 0);
        const ivec is_spare = v_lane_numbers() >= lanes_left(b->width, i);
        const vec low = (vec)((ivec)v_load(s[SUM_OF_D].of + i) & centers) * inverse_count;
        const vec mean = (vec)((ivec)v_load(s[SUM_OF_G].of + i) & centers) * inverse_count;
        const vec squares = v_load(s[SUM_OF_DD].of + i) * inverse_count, excess = low * low;
        const vec variance =
            v_select(is_spare, v_splat(1), v_max(v_splat(0), squares - excess) + eps);
        const vec scale = 1 / v_sqrt(v_max(v_splat(0x1p-100F), variance));
        const vec slope = v_fma(-low, mean, v_load(s[SUM_OF_GD].of + i) * inverse_count) * scale;
        const ivec unsafe =
            v_is_not_finite(variance) | v_is_not_finite(slope) | (variance < excess + 0x1p-100F);
        any |= unsafe;
        v_store(s[SHIFTS].of + i, low);
        v_store(s[SCALES].of + i, (vec)((ivec)scale & ~unsafe));
        v_store(s[MEANS].of + i, mean);
        v_store(s[SLOPES].of + i, slope);
        if (recenters)
            v_store(w->center.of + i, (vec)((ivec)low & unsafe & ~v_is_not_finite(low)));
    }
    return v_bits(v_exceeds((ivec){0}, any));
}

/* Most means are near enough to 0 for that to be the center. */
static void norm(const struct slice_gradient_problem *p, struct slice_block *b, struct workspace *w,
                 float *sums) {
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(w->center.of + i, v_splat(0));
    if (LIKELY(!find_statistics(p, b, true, w)) || !find_statistics(p, b, false, w)) {
        write_results(p, b, 0, w, sums);
        return;
    }
    for (int64_t i = 0, first = 0; i <= b->width; i++) {
        if (i < b->width && w->m.sum[SCALES].of[i] != 0)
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
    start_moments(&w.m);
    w.addend.source = NULL;
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(&p->slices, slices, &b);
        if (p->kind == OF_LAYER_NORM || p->kind == OF_RMS_NORM) {
            norm(p, &b, &w, sums);
            continue;
        }
        PER_VARIANT(find_moments)(p->kind == OF_SOFTMAX ? ONLY_XY : ONLY_Y, &b, NULL, &w.m);
        write_results(p, &b, 0, &w, NULL);
    }
}

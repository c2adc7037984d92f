/* Finds in one pass all the sums over a slice that a gradient needs. Along a slice they are taken
 * in the lanes of a cache line, and so have the same order on every ISA. */
#include "nn/training/kernels/slice_tiles.h"
#include "simd/line_sum.h"

struct operands {
    struct rows x, y, weight; /* The last may be absent. */
    const float *centers;
    int64_t rows, columns;
};

/* Adds the terms of `count` elements to one vector of each sum, or to the first of a single one. */
INLINE void take(mulacc_type type, enum wanted wanted, const struct operands *p, int64_t row,
                 int64_t i, int count, vec center, vec *sum) {
    const vec y = load_at(type, p->y, row, i, count);
    if (wanted != ALL_MOMENTS) {
        *sum = wanted == ONLY_Y ? *sum + y : v_fma(y, load_at(type, p->x, row, i, count), *sum);
        return;
    }
    const vec d = v_load_filled(type, element_at(type, p->x, row, i), count, center) - center;
    const vec g = p->weight.at ? y * load_at(MULACC_F32, p->weight, row, i, count) : y;
    sum[SUM_OF_D] += d;
    sum[SUM_OF_DD] = v_fma(d, d, sum[SUM_OF_DD]);
    sum[SUM_OF_G] += g;
    sum[SUM_OF_GD] = v_fma(g, d, sum[SUM_OF_GD]);
}

INLINE int sums_of(enum wanted wanted) { return wanted == ALL_MOMENTS ? MOMENTS_FOUND : 1; }

/* Returns the sums of a row's columns from `i` up to `end`, one in each lane. A single sum takes
 * two lines in turn, so that their additions overlap. */
INLINE piece sum_chain(mulacc_type type, enum wanted wanted, const struct operands *p, int64_t row,
                       int64_t i, int64_t end) {
    const vec center = v_splat(wanted == ALL_MOMENTS ? load_real(p->centers + row) : 0);
    vec sum[LINE_VECTORS][MOMENTS_FOUND] = {0};
    for (; wanted != ALL_MOMENTS && i + 2 * LINE_LANES <= end; i += 2 * LINE_LANES) {
        UNROLL
        for (int j = 0; j < 2 * LINE_VECTORS; j++)
            take(type, wanted, p, row, i + j * LANES, LANES, center,
                 &sum[j % LINE_VECTORS][j / LINE_VECTORS]);
    }
    for (; i + LINE_LANES <= end; i += LINE_LANES) {
        UNROLL
        for (int j = 0; j < LINE_VECTORS; j++)
            take(type, wanted, p, row, i + j * LANES, LANES, center, sum[j]);
    }
    UNROLL
    for (int j = 0; j < LINE_VECTORS; j++, i += LANES)
        if (i < end)
            take(type, wanted, p, row, i, lanes_left(end, i), center, sum[j]);
    piece folded[MOMENTS_FOUND];
    UNROLL
    for (int k = 0; k < MOMENTS_FOUND; k++) {
        struct line_sum line;
        UNROLL
        for (int j = 0; j < LINE_VECTORS; j++)
            line.part[j] = wanted == ALL_MOMENTS ? sum[j][k] : sum[j][0] + sum[j][1];
        if (wanted != ALL_MOMENTS)
            return (piece){line_total(line)};
        folded[k] = line_piece(line);
    }
    return four_totals(folded);
}

/* Joins a tile's sums for the slices from number i on to those of the earlier tiles. */
INLINE void join(enum wanted wanted, const vec recent[MOMENTS_FOUND], bool starts,
                 struct moments *m, int64_t i) {
    UNROLL
    for (int k = 0; k < sums_of(wanted); k++) {
        float *sum = m->sum[k].of + i, *lost = m->lost[k].of + i;
        vec total = starts ? recent[k] : v_load(sum);
        v_store(lost, starts ? v_splat(0) : v_carry(&total, recent[k] + v_load(lost)));
        v_store(sum, total);
    }
}

INLINE void scan_along(mulacc_type type, enum wanted wanted, const struct operands p, bool starts,
                       struct moments *m) {
    for (int64_t first = 0; first < p.rows; first += LANES) {
        union {
            vec all[MOMENTS_FOUND];
            float of[MOMENTS_FOUND][LANES];
        } sums = {0};
        for (int r = 0, count = lanes_left(p.rows, first); r < count; r++) {
            piece total = {0};
            for (int64_t i = 0; i < p.columns; i += CHAIN * LINE_LANES)
                total += sum_chain(type, wanted, &p, first + r, i,
                                   min64(p.columns, i + CHAIN * LINE_LANES));
            UNROLL
            for (int k = 0; k < sums_of(wanted); k++)
                sums.of[k][r] = total[k];
        }
        join(wanted, sums.all, starts, m, first);
    }
}

INLINE void scan_columns(enum wanted wanted, const struct operands *p, int64_t i, int count,
                         bool starts, struct moments *m) {
    const vec center =
        wanted == ALL_MOMENTS ? v_load_floats(MULACC_F32, p->centers + i, count) : v_splat(0);
    vec sum[MOMENTS_FOUND] = {0};
    for (int64_t row = 0; row < p->rows; row++)
        take(MULACC_F32, wanted, p, row, i, count, center, sum);
    join(wanted, sum, starts, m, i);
}

INLINE void scan(mulacc_type type, enum wanted wanted, bool across, const struct operands *p,
                 bool starts, struct moments *m) {
    if (IS_TUNED && type == MULACC_BF16) {
        scan_along(MULACC_BF16, wanted, *p, starts, m);
    } else if (IS_TUNED && type == MULACC_F16) {
        scan_along(MULACC_F16, wanted, *p, starts, m);
    } else if (!across) {
        scan_along(MULACC_F32, wanted, *p, starts, m);
    } else {
        int64_t i = 0;
        for (; i + LANES <= p->columns; i += LANES)
            scan_columns(wanted, p, i, LANES, starts, m);
        if (i < p->columns)
            scan_columns(wanted, p, i, (int)(p->columns - i), starts, m);
    }
}

void PER_VARIANT(find_moments)(enum wanted wanted, struct slice_block *b, const float *centers,
                               struct moments *m) {
    const struct slices *s = b->slices;
    const mulacc_type type = seen_type(s);
    EACH_TILE(b) {
        const struct operands p = {
            wanted == ONLY_Y ? (struct rows){0} : seen_tile(b, type, X, &m->x),
            seen_tile(b, type, Y, &m->y),
            s->line[WEIGHT].data ? read_tile(b, WEIGHT, &m->weight) : (struct rows){0},
            centers,
            b->rows,
            b->columns};
        if (wanted == ALL_MOMENTS)
            scan(type, ALL_MOMENTS, s->across, &p, !b->tile, m);
        else if (wanted == ONLY_XY)
            scan(type, ONLY_XY, s->across, &p, !b->tile, m);
        else
            scan(type, ONLY_Y, s->across, &p, !b->tile, m);
    }
    for (int k = 0; k < sums_of(wanted) && s->tiles > 1; k++)
        for (int64_t i = 0; i < b->width; i += LANES)
            v_store(m->sum[k].of + i, v_load(m->sum[k].of + i) + v_load(m->lost[k].of + i));
}

void PER_VARIANT(slice_moments)(const struct slices *s, struct range slices, const float *centers,
                                float *const sums[MOMENTS_FOUND]) {
    struct moments m;
    start_moments(&m);
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(s, slices, &b);
        PER_VARIANT(find_moments)(ALL_MOMENTS, &b, centers + b.first, &m);
        for (int k = 0; k < MOMENTS_FOUND; k++)
            memcpy(sums[k] + b.first, m.sum[k].of, b.width * REAL_BYTES);
    }
}

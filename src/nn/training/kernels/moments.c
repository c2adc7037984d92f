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

/* Adds the sums of a row's columns from `i` up to `end` to `total`. A single sum takes two lines in
 * turn, so that their additions overlap. */
INLINE void sum_chain(mulacc_type type, enum wanted wanted, const struct operands *p, int64_t row,
                      int64_t i, int64_t end, struct line_sum total[MOMENTS_FOUND]) {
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
    for (int j = 0; j < LINE_VECTORS; j++, i += LANES) {
        if (i < end)
            take(type, wanted, p, row, i, lanes_left(end, i), center, sum[j]);
        UNROLL
        for (int k = 0; k < sums_of(wanted); k++)
            total[k].part[j] += wanted == ALL_MOMENTS ? sum[j][k] : sum[j][0] + sum[j][1];
    }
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
        const int count = lanes_left(p.rows, first);
        vec of_row[MOMENTS_FOUND][LANES], sums[MOMENTS_FOUND];
        for (int r = 0; r < count; r++) {
            struct line_sum total[MOMENTS_FOUND] = {0};
            int64_t i = 0;
            do
                sum_chain(type, wanted, &p, first + r, i, min64(p.columns, i + CHAIN * LINE_LANES),
                          total);
            while (UNLIKELY((i += CHAIN * LINE_LANES) < p.columns));
            UNROLL
            for (int k = 0; k < sums_of(wanted); k++)
                of_row[k][r] = line_vector(total[k]);
        }
        for (int k = 0; k < sums_of(wanted); k++)
            sums[k] = v_where(v_below(count), PER_VARIANT(nn_fold_rows)(SUM_OF_X, of_row[k], count),
                              v_splat(0));
        join(wanted, sums, starts, m, first);
    }
}

INLINE void scan_columns(mulacc_type type, enum wanted wanted, const struct operands *p, int64_t i,
                         int count, bool starts, struct moments *m) {
    const vec center =
        wanted == ALL_MOMENTS ? v_load_floats(MULACC_F32, p->centers + i, count) : v_splat(0);
    vec sum[MOMENTS_FOUND] = {0};
    for (int64_t row = 0; row < p->rows; row++)
        take(type, wanted, p, row, i, count, center, sum);
    join(wanted, sum, starts, m, i);
}

INLINE void scan_as(mulacc_type type, enum wanted wanted, bool across, const struct operands *p,
                    bool starts, struct moments *m) {
    if (!across || (type != MULACC_F32 && wanted != ALL_MOMENTS)) {
        scan_along(type, wanted, *p, starts, m);
        return;
    }
    int64_t i = 0;
    for (; i + LANES <= p->columns; i += LANES)
        scan_columns(type, wanted, p, i, LANES, starts, m);
    if (i < p->columns)
        scan_columns(type, wanted, p, i, (int)(p->columns - i), starts, m);
}

INLINE void scan(mulacc_type type, enum wanted wanted, bool across, const struct operands *p,
                 bool starts, struct moments *m) {
    ASSUME(!across || type == MULACC_F32 || wanted == ALL_MOMENTS);
    if (IS_TUNED && type == MULACC_BF16)
        scan_as(MULACC_BF16, wanted, across, p, starts, m);
    else if (IS_TUNED && type == MULACC_F16)
        scan_as(MULACC_F16, wanted, across, p, starts, m);
    else
        scan_as(MULACC_F32, wanted, across, p, starts, m);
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

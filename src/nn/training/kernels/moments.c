/* Finds in one pass all the sums over a slice that a gradient needs. Along a slice they are taken
 * in the lanes of a cache line, and so have the same order on every ISA. */
#include "nn/training/kernels/slice_tiles.h"
#include "simd/line_sum.h"

struct operands {
    struct rows x, y, weight; /* The last may be absent. */
    const float *centers;
    int64_t rows, columns;
};

/* Adds the terms of `count` elements to one vector of each sum. With `all`, there are centers. */
INLINE void take(mulacc_type type, bool all, const struct operands *p, int64_t row, int64_t i,
                 int count, vec center, vec sum[MOMENTS_FOUND]) {
    const vec x = v_load_filled(type, element_at(type, p->x, row, i), count, center);
    const vec y = load_at(type, p->y, row, i, count);
    if (!all) {
        sum[SUM_OF_GD] = v_fma(y, x, sum[SUM_OF_GD]);
        return;
    }
    const vec d = x - center,
              g = p->weight.at ? y * load_at(MULACC_F32, p->weight, row, i, count) : y;
    sum[SUM_OF_D] += d;
    sum[SUM_OF_DD] = v_fma(d, d, sum[SUM_OF_DD]);
    sum[SUM_OF_G] += g;
    sum[SUM_OF_GD] = v_fma(g, d, sum[SUM_OF_GD]);
}

/* Returns the sums of a row's columns from `i` up to `end`, one in each lane. */
INLINE piece sum_chain(mulacc_type type, bool all, const struct operands *p, int64_t row, int64_t i,
                       int64_t end) {
    const vec center = v_splat(all ? load_real(p->centers + row) : 0);
    vec sum[LINE_VECTORS][MOMENTS_FOUND] = {0};
    for (; i + LINE_LANES <= end; i += LINE_LANES) {
        UNROLL
        for (int j = 0; j < LINE_VECTORS; j++)
            take(type, all, p, row, i + j * LANES, LANES, center, sum[j]);
    }
    UNROLL
    for (int j = 0; j < LINE_VECTORS; j++, i += LANES)
        if (i < end)
            take(type, all, p, row, i, lanes_left(end, i), center, sum[j]);
    piece folded[MOMENTS_FOUND];
    UNROLL
    for (int k = 0; k < MOMENTS_FOUND; k++) {
        struct line_sum line;
        UNROLL
        for (int j = 0; j < LINE_VECTORS; j++)
            line.part[j] = sum[j][k];
        if (!all && k == SUM_OF_GD)
            return (piece){0} + line_total(line);
        folded[k] = line_piece(line);
    }
    return four_totals(folded);
}

/* Joins a tile's sums for the slices from number i on to those of the earlier tiles. */
INLINE void join(bool all, const vec recent[MOMENTS_FOUND], bool starts, struct moments *m,
                 int64_t i) {
    UNROLL
    for (int k = all ? 0 : SUM_OF_GD; k < MOMENTS_FOUND; k++) {
        float *sum = m->sum[k].of + i, *lost = m->lost[k].of + i;
        vec total = starts ? recent[k] : v_load(sum);
        v_store(lost, starts ? v_splat(0) : v_carry(&total, recent[k] + v_load(lost)));
        v_store(sum, total);
    }
}

INLINE void scan_along(mulacc_type type, bool all, const struct operands p, bool starts,
                       struct moments *m) {
    for (int64_t first = 0; first < p.rows; first += LANES) {
        union {
            vec all[MOMENTS_FOUND];
            float of[MOMENTS_FOUND][LANES];
        } sums = {0};
        for (int r = 0, count = lanes_left(p.rows, first); r < count; r++) {
            piece total = {0};
            for (int64_t i = 0; i < p.columns; i += CHAIN * LINE_LANES)
                total += sum_chain(type, all, &p, first + r, i,
                                   min64(p.columns, i + CHAIN * LINE_LANES));
            UNROLL
            for (int k = all ? 0 : SUM_OF_GD; k < MOMENTS_FOUND; k++)
                sums.of[k][r] = total[k];
        }
        join(all, sums.all, starts, m, first);
    }
}

INLINE void scan_columns(bool all, const struct operands *p, int64_t i, int count, bool starts,
                         struct moments *m) {
    const vec center = all ? v_load_floats(MULACC_F32, p->centers + i, count) : v_splat(0);
    vec sum[MOMENTS_FOUND] = {0};
    for (int64_t row = 0; row < p->rows; row++)
        take(MULACC_F32, all, p, row, i, count, center, sum);
    join(all, sum, starts, m, i);
}

INLINE void scan(mulacc_type type, bool all, bool across, const struct operands *p, bool starts,
                 struct moments *m) {
    if (IS_TUNED && type == MULACC_BF16) {
        scan_along(MULACC_BF16, all, *p, starts, m);
    } else if (IS_TUNED && type == MULACC_F16) {
        scan_along(MULACC_F16, all, *p, starts, m);
    } else if (!across) {
        scan_along(MULACC_F32, all, *p, starts, m);
    } else {
        int64_t i = 0;
        for (; i + LANES <= p->columns; i += LANES)
            scan_columns(all, p, i, LANES, starts, m);
        if (i < p->columns)
            scan_columns(all, p, i, (int)(p->columns - i), starts, m);
    }
}

void PER_VARIANT(find_moments)(struct slice_block *b, const float *centers, struct moments *m) {
    const struct slices *s = b->slices;
    const mulacc_type type = seen_type(s);
    EACH_TILE(b) {
        const struct operands p = {seen_tile(b, type, X, &m->x),
                                   seen_tile(b, type, Y, &m->y),
                                   s->line[WEIGHT].data ? read_tile(b, WEIGHT, &m->weight)
                                                        : (struct rows){0},
                                   centers,
                                   b->rows,
                                   b->columns};
        if (centers)
            scan(type, true, s->across, &p, !b->tile, m);
        else
            scan(type, false, s->across, &p, !b->tile, m);
    }
    for (int k = centers ? 0 : SUM_OF_GD; k < MOMENTS_FOUND && s->tiles > 1; k++)
        for (int64_t i = 0; i < b->width; i += LANES)
            v_store(m->sum[k].of + i, v_load(m->sum[k].of + i) + v_load(m->lost[k].of + i));
}

void PER_VARIANT(slice_moments)(const struct slices *s, struct range slices, const float *centers,
                                float *const sums[MOMENTS_FOUND]) {
    struct moments m;
    start_moments(&m);
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(s, slices, &b);
        PER_VARIANT(find_moments)(&b, centers + b.first, &m);
        for (int k = 0; k < MOMENTS_FOUND; k++)
            memcpy(sums[k] + b.first, m.sum[k].of, b.width * REAL_BYTES);
    }
}

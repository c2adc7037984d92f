/* Softmax and the norms. Each finds the statistics of a block of slices, and then applies them. */
#include "nn/norm/kernels/scales.h"
#include "nn/norm/problem.h"

/* How the last pass makes a result from an element x and its slice's statistics. */
enum formula {
    SCALED,       /* x scale, times WEIGHT and plus OFFSET if those are present */
    STANDARDISED, /* the same of x - center - shift */
    SHIFTED,      /* x - center - shift */
    SCALED_EXP,   /* exp(x - center) scale */
    /* With p that, and at the label (exp(x - center) - 1 - shift) scale, p own_factor. If there is
     * a weight it adds (p all_weights - weight) even_factor. A negative label gives 0. */
    GRADIENT
};

enum { CENTERS, SHIFTS, SCALES, LABELS, OWN_FACTORS, EVEN_FACTORS, STATISTICS };

/* The last pass over one tile. */
struct last_pass {
    struct rows x, out, weight, offset;
    const float *statistic[STATISTICS];
    int64_t rows, columns;
    int32_t position; /* of the tile within its slices */
    float all_weights;
};

/* The buffers that a kernel call keeps from block to block. */
struct workspace {
    struct buffer x, weight, offset; /* The first also takes the results. */
    struct findings f;
    statistic center, scale, own_factor, even_factor;
};

INLINE vec statistic_at(const struct last_pass *p, int which, bool across, int64_t row, int64_t i) {
    return across ? v_load(p->statistic[which] + i) : v_splat(load_real(p->statistic[which] + row));
}

INLINE vec load_at(struct rows rows, int64_t row, int64_t i, int count, vec fill) {
    return v_load_filled(MULACC_F32, rows.at + row * rows.pitch + i * REAL_BYTES, count, fill);
}

/* Writes the results for `count` elements of a row from number i on. `s` has their statistics. */
INLINE void apply(enum formula formula, bool across, const struct last_pass *p, int64_t row,
                  int64_t i, int count, const vec s[STATISTICS]) {
    const vec zero = v_splat(0);
    vec y = load_at(p->x, row, i, count, formula == SCALED ? zero : s[CENTERS]);
    y = formula == SCALED ? y : y - s[CENTERS];
    switch (formula) {
    case SCALED:
    case STANDARDISED:
        y = (formula == SCALED ? y : y - s[SHIFTS]) * s[SCALES];
        y = p->weight.at ? y * load_at(p->weight, row, i, count, zero) : y;
        y = p->offset.at ? y + load_at(p->offset, row, i, count, zero) : y;
        break;
    case SHIFTED:
        y -= s[SHIFTS];
        break;
    case SCALED_EXP:
        y = exp_of(y) * s[SCALES];
        break;
    case GRADIENT: { /* 1 is taken from the label's term, since a probability near 1 would cancel.
                      */
        const uvec place =
            across ? (uvec){0} + (uint32_t)row : (uvec)v_lane_numbers() + (uint32_t)i;
        const vec term = exp_of(y);
        y = v_where(v_same((ivec)(place + (uint32_t)p->position), (ivec)s[LABELS]),
                    term - 1 - s[SHIFTS], term) *
            s[SCALES] * s[OWN_FACTORS];
        if (p->weight.at)
            y += (term * s[SCALES] * p->all_weights - load_at(p->weight, row, i, count, zero)) *
                 s[EVEN_FACTORS];
        y = v_where(v_exceeds((ivec){0}, (ivec)s[LABELS]), zero, y);
        break;
    }
    }
    v_store_floats(MULACC_F32, p->out.at + row * p->out.pitch + i * REAL_BYTES, count, y);
}

/* The compiler drops the statistics that the formula does not use. */
INLINE void load_statistics(const struct last_pass *p, bool across, int64_t row, int64_t i,
                            vec s[STATISTICS]) {
    UNROLL
    for (int k = 0; k < STATISTICS; k++)
        s[k] = statistic_at(p, k, across, row, i);
}

INLINE void apply_rows(enum formula formula, bool across, struct last_pass p) {
    for (int64_t row = 0; row < p.rows; row++) {
        vec s[STATISTICS];
        load_statistics(&p, across, row, 0, s);
        int64_t i = 0;
        for (; i + LANES <= p.columns; i += LANES) {
            if (across)
                load_statistics(&p, true, row, i, s);
            apply(formula, across, &p, row, i, LANES, s);
        }
        if (i < p.columns && across)
            load_statistics(&p, true, row, i, s);
        if (i < p.columns)
            apply(formula, across, &p, row, i, (int)(p.columns - i), s);
    }
}

static void apply_to_tile(enum formula formula, bool across, const struct last_pass *p) {
#define APPLY(FORMULA)                                                                             \
    case FORMULA:                                                                                  \
        if (across)                                                                                \
            apply_rows(FORMULA, true, *p);                                                         \
        else                                                                                       \
            apply_rows(FORMULA, false, *p);                                                        \
        break;
    switch (formula) {
        APPLY(SCALED)
        APPLY(STANDARDISED)
        APPLY(SHIFTED)
        APPLY(SCALED_EXP)
        APPLY(GRADIENT)
    }
}

/* Writes the block's results. With `from_exps`, x is what SUM_OF_EXPS has left. */
static void write_results(enum formula formula, bool from_exps, struct slice_block *b,
                          struct last_pass *p, struct workspace *w) {
    const struct line *line = b->slices->line;
    const enum slot weights = formula == GRADIENT ? Y : WEIGHT;
    EACH_TILE(b) {
        const struct tile out = operand_tile(b, OUTPUT);
        const bool is_direct = is_in_place(&out, b->columns);
        p->out = is_direct ? (struct rows){out.data, out.row} : rows_in(b, &w->x);
        p->x = !from_exps                        ? read_tile(b, X, &w->x)
               : keeps_exps_in_output(b->slices) ? p->out
                                                 : rows_in(b, &w->x);
        p->weight = line[weights].data ? read_tile(b, weights, &w->weight) : (struct rows){0};
        p->offset = line[OFFSET].data ? read_tile(b, OFFSET, &w->offset) : (struct rows){0};
        p->rows = b->rows;
        p->columns = b->columns;
        p->position = (int32_t)tile_start(b);
        apply_to_tile(formula, b->slices->across, p);
        w->x.source = NULL;
        if (!is_direct) {
            const struct tile results = {p->out.at, p->out.pitch, REAL_BYTES, MULACC_F32};
            PER_VARIANT(cast)(&results, b->rows, b->columns, &out);
        }
    }
}

/* Points the last pass at the statistics of the block's slices from number `first` on. */
INLINE void use_statistics(struct last_pass *p, const struct workspace *w, int64_t first) {
    p->statistic[CENTERS] = w->center.of + first;
    p->statistic[SHIFTS] = w->f.found[0].of + first;
    p->statistic[SCALES] = w->scale.of + first;
    p->statistic[LABELS] = w->f.found[1].of + first;
    p->statistic[OWN_FACTORS] = w->own_factor.of + first;
    p->statistic[EVEN_FACTORS] = w->even_factor.of + first;
}

static void find_maxima(struct slice_block *b, struct workspace *w) {
    find_centers(MAXIMUM_OF_X, 1, b, &w->x, &w->f, &w->center);
}

static void softmax(struct slice_block *b, struct last_pass *p, struct workspace *w) {
    find_maxima(b, w);
    PER_VARIANT(nn_scan_block)(SUM_OF_EXPS, b, &w->center, &w->x, &w->f);
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(w->scale.of + i, 1 / v_load(w->f.found[0].of + i));
    const bool has_exps = b->slices->tiles == 1 || keeps_exps_in_output(b->slices);
    write_results(has_exps ? SCALED : SCALED_EXP, has_exps, b, p, w);
}

/* Returns log(1 + x) for x >= 0. The second term puts back what rounding 1 + x has lost. */
INLINE vec log_of_one_plus(vec x) {
    const vec sum = x + 1;
    return v_log(sum) + (x - (sum - 1)) / sum;
}

/* Makes the shifts the sums of exp(x - maximum) without the maximum's own term. That 1 would round
 * away the small terms, which are all of that element's logarithm. */
static void find_other_exps(struct slice_block *b, struct workspace *w) {
    float *sum = w->f.found[0].of;
    PER_VARIANT(nn_scan_block)(OTHER_EXPS, b, &w->center, &w->x, &w->f);
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(sum + i, v_load(sum + i) * 0x1p-64F + (v_load(w->f.found[1].of + i) - 1));
}

static void log_softmax(struct slice_block *b, struct last_pass *p, struct workspace *w) {
    float *shift = w->f.found[0].of;
    find_maxima(b, w);
    find_other_exps(b, w);
    for (int64_t i = 0; i < b->width; i += LANES)
        v_store(shift + i, log_of_one_plus(v_load(shift + i)));
    write_results(SHIFTED, false, b, p, w);
}

/* Reads, for each slice, the element of a line that its label names. The line of slice number i
 * starts `apart` times i after `first`. An ignored slice gets the first element. */
static void read_chosen(const struct slice_block *b, const statistic *labels, struct line first,
                        ptrdiff_t apart, statistic *to) {
    statistic codes;
    for (int64_t i = 0, width = b->width; i < width; i++) {
        const int64_t label = max64(0, load_index((const char *)&labels->of[i], MULACC_S32));
        const char *element = first.data + i * apart + label * first.stride;
        if (first.type == MULACC_F32)
            memcpy(&codes.of[i], element, REAL_BYTES);
        else
            memcpy((char *)&codes + 2 * i, element, 2);
    }
    const struct tile from = dense_tile(&codes, first.type, 0),
                      values = dense_tile(to, MULACC_F32, 0);
    PER_VARIANT(cast)(&from, 1, b->width, &values);
    pad_statistic(b, to);
}

/* An ignored label becomes -1. */
static void read_labels(const struct slice_block *b, const struct target *t, statistic *labels) {
    const struct tile index = row_of_slices(b, INDEX);
    const int64_t ignored = t->ignores ? t->ignore_index : -1;
    for (int64_t i = 0, width = b->width; i < width; i++) {
        const int64_t label = load_index(index.data + i * index.column, index.type);
        store_index((char *)&labels->of[i], MULACC_S32, label == ignored ? -1 : label);
    }
    pad_statistic(b, labels);
}

static void cross_entropy(const struct target *t, struct slice_block *b, struct last_pass *p,
                          struct workspace *w) {
    /* Each of these turns into what its name says once its first contents have been used. */
    statistic *labels = &w->f.found[1], *loss = &w->f.lost[0], *dloss = &w->f.lost[1];
    statistic *own = &w->own_factor, *even = &w->even_factor;
    find_maxima(b, w);
    if (t->smooths) {
        PER_VARIANT(nn_scan_block)(MOMENTS_WITH_Y, b, &w->center, &w->x, &w->f);
        memcpy(even, &w->f.found[1], round_up(b->width, LANES) * REAL_BYTES);
    }
    find_other_exps(b, w);
    read_labels(b, t, labels);
    const struct tile x = row_of_slices(b, X);
    read_chosen(b, labels,
                (struct line){x.data, b->slices->reduced.axis[0].stride[X], x.type, false},
                x.column, loss);
    if (t->weights.data)
        read_chosen(b, labels, t->weights, 0, own);
    const bool has_dloss = b->slices->line[CENTER].data;
    if (has_dloss) {
        const struct tile from = row_of_slices(b, CENTER), to = dense_tile(dloss, MULACC_F32, 0);
        PER_VARIANT(cast)(&from, 1, b->width, &to);
        pad_statistic(b, dloss);
    }
    for (int64_t i = 0; i < b->width; i += LANES) {
        const vec others = v_load(w->f.found[0].of + i), logarithm = log_of_one_plus(others);
        const vec share = (t->weights.data ? v_load(own->of + i) : v_splat(1)) * t->own_share;
        const vec factor = (has_dloss ? v_load(dloss->of + i) : v_splat(1)) * t->dx_scale;
        vec sum = (v_load(w->center.of + i) - v_load(loss->of + i) + logarithm) * share;
        if (t->smooths)
            sum += (logarithm * t->all_weights - v_load(even->of + i)) * t->even_share;
        v_store(loss->of + i, (vec)((ivec)sum & ((ivec)v_load(labels->of + i) >= 0)));
        v_store(w->scale.of + i, 1 / (others + 1));
        v_store(own->of + i, share * factor);
        v_store(even->of + i, factor * t->even_share);
    }
    write_statistic(b, loss, EXTRA);
    p->all_weights = t->all_weights;
    if (b->slices->line[OUTPUT].data)
        write_results(GRADIENT, false, b, p, w);
}

static void norm(const struct normalize_problem *problem, struct slice_block *b,
                 struct last_pass *p, struct workspace *w) {
    const bool centers = problem->kind == LAYER_NORM;
    const enum formula formula = centers ? STANDARDISED : SCALED;
    if (LIKELY(!find_scales(centers, (float)problem->constant, b, &w->x, &w->f, &w->center,
                            &w->scale))) {
        write_results(formula, false, b, p, w);
        return;
    }
    for (int64_t i = 0, first = 0; i <= b->width; i++) {
        if (i < b->width && w->scale.of[i] != 0)
            continue;
        if (first < i) { /* The slices between those that need f64 keep their bits. */
            struct slice_block part;
            start_block(b->slices, (struct range){b->first + first, b->first + i}, &part);
            use_statistics(p, w, first);
            write_results(formula, false, &part, p, w);
        }
        if (i < b->width)
            problem->redo(problem, b->first + i);
        first = i + 1;
    }
}

void PER_VARIANT(nn_normalize)(const struct normalize_problem *p, struct range slices) {
    struct workspace w;
    struct last_pass last;
    w.x.source = w.weight.source = w.offset.source = NULL;
    last.all_weights = 0;
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(&p->slices, slices, &b);
        use_statistics(&last, &w, 0);
        switch (p->kind) {
        case SOFTMAX:
            softmax(&b, &last, &w);
            break;
        case LOG_SOFTMAX:
            log_softmax(&b, &last, &w);
            break;
        case CROSS_ENTROPY:
            cross_entropy(p->target, &b, &last, &w);
            break;
        case LAYER_NORM:
        case RMS_NORM:
            norm(p, &b, &last, &w);
            break;
        }
    }
}

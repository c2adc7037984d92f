/* The passes that find sums and extremes of a block's slices.
 *
 * Along a slice, a sum has the same order on every ISA. The whole packets of a row go to a sum for
 * each of a packet's lanes. Those are folded in halves to MOST_LANES, which take the rest of the
 * row, and are then folded to one. */
#include "nn/kernels/slice_block.h"

enum {
    PACKET_VECTORS = PACKET / LANES,
    FOLDED_VECTORS = MOST_LANES / LANES,
    /* Across slices, so many vectors go down the rows side by side. */
    ACROSS_VECTORS = 4,
    /* Along rows shorter than this, prefetching costs Zen 5 a tenth. */
    LONG_ROW = KIB,
    PREFETCHED_ROWS = SLICE_TILE / WIDEST_BLOCK /* which is a tile ahead, in the widest block */
};

/* With 128-bit registers the vectors of a packet would not stay in registers anyway. */
#if VECTOR_BYTES > 16
#define UNROLL_PACKET UNROLL
#else
#define UNROLL_PACKET
#endif

struct sums {
    vec first, second;
};

INLINE bool finds_two(enum pass pass) {
    return pass == MOMENTS || pass == MOMENTS_WITH_Y || pass == OTHER_EXPS;
}

INLINE bool is_extreme(enum pass pass) { return pass == MAXIMUM_OF_X || pass == MINIMUM_OF_X; }
INLINE bool has_center(enum pass pass) { return finds_two(pass) || pass == SUM_OF_EXPS; }

INLINE vec neutral(enum pass pass) {
    return v_splat(pass == MAXIMUM_OF_X ? -INFINITY : pass == MINIMUM_OF_X ? INFINITY : 0);
}

INLINE vec combine(enum pass pass, vec a, vec b) {
    return pass == MAXIMUM_OF_X ? v_maximum(a, b) : pass == MINIMUM_OF_X ? v_minimum(a, b) : a + b;
}

/* Returns 2^64 exp(x) for x <= 0. With that factor the result is a normal number, so one scaling
 * serves. x is raised to -131, below which it would not be, and where no term matters any more. */
INLINE vec scaled_exp(vec x) {
    vec n;
    const vec p = v_reduced_expm1(v_max(v_splat(-131), x), &n);
    const vec power = (vec)((uvec)(n + (0x1p23F + EXPONENT_BIAS + 64)) << FRACTION_BITS);
    return v_fma(p, power, power);
}

/* Takes `count` elements, from byte `at` of a row on, into the sums. */
INLINE void take(enum pass pass, const char *row, char *other, ptrdiff_t at, int count, vec center,
                 struct sums *s) {
    const vec zero = v_splat(0);
    const vec x =
        v_load_filled(MULACC_F32, row + at, count, has_center(pass) ? center : neutral(pass));
    const bool whole = is_whole(count);
    switch (pass) {
    case SUM_OF_X:
    case MAXIMUM_OF_X:
    case MINIMUM_OF_X:
        s->first = combine(pass, x, s->first);
        break;
    case SUM_OF_SQUARES:
        s->first = v_fma(x, x, s->first);
        break;
    case MOMENTS:
    case MOMENTS_WITH_Y: {
        const vec d = x - center;
        const vec y = pass == MOMENTS ? d : v_load_floats(MULACC_F32, other + at, count);
        s->first += y;
        s->second = v_fma(y, d, s->second);
        break;
    }
    case SUM_OF_EXPS: {
        const vec term = exp_of(x - center);
        v_store_floats(MULACC_F32, other + at, count, term);
        s->first += whole ? term : v_where(v_below(count), term, zero);
        break;
    }
    case OTHER_EXPS: {
        const vec d = x - center;
        const condition is_one = v_equal(d, zero);
        s->first = v_where(is_one, s->first, s->first + scaled_exp(d));
        s->second = v_where(whole ? is_one : is_one & v_below(count), s->second + 1, s->second);
        break;
    }
    }
}

INLINE void fold_half(enum pass pass, struct sums *s, int half, int to) {
    if (half < to)
        return;
    UNROLL
    for (int j = 0; j < half; j++) {
        s[j].first = combine(pass, s[j].first, s[j + half].first);
        s[j].second += s[j + half].second;
    }
}

/* Folds the first `from` <= 16 sums in halves, until `to` are left. GCC unrolls a loop over the
 * halves too late to keep the sums in registers, in the loops before it too. */
INLINE void fold_vectors(enum pass pass, struct sums *s, int from, int to) {
    fold_half(pass, s, from / 2, to);
    fold_half(pass, s, from / 4, to);
    fold_half(pass, s, from / 8, to);
    fold_half(pass, s, from / 16, to);
}

INLINE struct sums row_sums(enum pass pass, const char *row, char *other, int64_t n, vec center) {
    struct sums s[PACKET_VECTORS];
    int64_t i = 0;
    UNROLL
    for (int j = 0; j < FOLDED_VECTORS; j++)
        s[j] = (struct sums){neutral(pass), v_splat(0)};
    if (n >= PACKET) {
        UNROLL_PACKET
        for (int j = FOLDED_VECTORS; j < PACKET_VECTORS; j++)
            s[j] = s[0];
        for (; i + PACKET <= n; i += PACKET) {
            if (!has_center(pass) && n >= LONG_ROW) {
                UNROLL
                for (int line = 0; line < PACKET * REAL_BYTES; line += CACHE_LINE)
                    prefetch_l1(row + i * REAL_BYTES + line + PREFETCH_BYTES / 2);
            }
            UNROLL_PACKET
            for (int j = 0; j < PACKET_VECTORS; j++)
                take(pass, row, other, (i + j * LANES) * REAL_BYTES, LANES, center, &s[j]);
        }
        fold_vectors(pass, s, PACKET_VECTORS, FOLDED_VECTORS);
    }
    for (; i + MOST_LANES <= n; i += MOST_LANES) {
        UNROLL_PACKET
        for (int j = 0; j < FOLDED_VECTORS; j++)
            take(pass, row, other, (i + j * LANES) * REAL_BYTES, LANES, center, &s[j]);
    }
    UNROLL_PACKET
    for (int j = 0; j < FOLDED_VECTORS; j++, i += LANES)
        if (i < n)
            take(pass, row, other, i * REAL_BYTES, lanes_left(n, i), center, &s[j]);
    fold_vectors(pass, s, FOLDED_VECTORS, 1);
    return s[0];
}

INLINE void pack_halves(enum pass pass, vec folded[LANES], int half) {
    const ivec lanes = v_lane_numbers();
    const condition lower = v_same(lanes & half, (ivec){0});
    UNROLL
    for (int i = 0; i < half; i++) {
        const vec a = folded[i], b = folded[i + half];
        folded[i] =
            combine(pass, v_where(lower, a, b), v_permute(v_where(lower, b, a), lanes ^ half));
    }
}

/* Returns in lane i the fold of all the lanes of v[i], and in the spare lanes that of the first.
 * Each step halves the lanes of two vectors and packs them into one. */
INLINE vec fold_rows_by(enum pass pass, const vec *v, int count) {
    const ivec lanes = v_lane_numbers();
    vec folded[LANES];
    if (count == 1) {
        folded[0] = v[0];
        UNROLL
        for (int half = LANES / 2; half; half /= 2)
            folded[0] = combine(pass, folded[0], v_permute(folded[0], lanes ^ half));
        return folded[0];
    }
    UNROLL
    for (int i = 0; i < LANES; i++)
        folded[i] = v[i < count ? i : 0];
    pack_halves(pass, folded, LANES / 2);
    pack_halves(pass, folded, LANES / 4);
    pack_halves(pass, folded, LANES / 8);
    pack_halves(pass, folded, LANES / 16);
    return folded[0];
}

vec PER_VARIANT(nn_fold_rows)(enum pass pass, const vec *v, int count) {
    if (pass == MAXIMUM_OF_X)
        return fold_rows_by(MAXIMUM_OF_X, v, count);
    return pass == MINIMUM_OF_X ? fold_rows_by(MINIMUM_OF_X, v, count)
                                : fold_rows_by(SUM_OF_X, v, count);
}

/* Joins a tile's results for the slices from number i on to the findings. */
INLINE void join(enum pass pass, struct sums s, bool starts, struct findings *f, int64_t i) {
    UNROLL
    for (int k = 0; k <= finds_two(pass); k++) {
        float *found = f->found[k].of + i, *lost = f->lost[k].of + i;
        vec total = k ? s.second : s.first;
        if (is_extreme(pass)) {
            total = starts ? total : combine(pass, total, v_load(found));
        } else if (starts) {
            v_store(lost, v_splat(0));
        } else {
            const vec recent = total + v_load(lost);
            total = v_load(found);
            v_store(lost, v_carry(&total, recent));
        }
        v_store(found, total);
    }
}

INLINE void scan_along(enum pass pass, int64_t rows, int64_t n, struct pass_operands p, bool starts,
                       struct findings *f) {
    for (int64_t first = 0; first < rows; first += LANES) {
        const int count = lanes_left(rows, first);
        vec v[2][LANES];
        for (int64_t r = first; r < first + count; r++) {
            const struct sums s =
                row_sums(pass, p.x.at + r * p.x.pitch, p.other.at + r * p.other.pitch, n,
                         v_splat(has_center(pass) ? p.center->of[r] : 0));
            v[0][r - first] = s.first;
            if (finds_two(pass))
                v[1][r - first] = s.second;
        }
        const vec folded = PER_VARIANT(nn_fold_rows)(pass, v[0], count);
        join(pass,
             (struct sums){folded,
                           finds_two(pass) ? PER_VARIANT(nn_fold_rows)(pass, v[1], count) : folded},
             starts, f, first);
    }
}

/* Takes some vectors, from column i on, down all the rows. The last has `count` columns. Fewer
 * vectors take more rows at once, into sums of their own, so that as many additions overlap. */
INLINE void scan_columns(enum pass pass, int vectors, int count, int64_t rows, int64_t i,
                         struct pass_operands p, bool starts, struct findings *f) {
    const int ways = pass == SUM_OF_EXPS || pass == OTHER_EXPS ? 1 : ACROSS_VECTORS / vectors;
    struct sums s[ACROSS_VECTORS];
    vec center[ACROSS_VECTORS];
    UNROLL
    for (int j = 0; j < ways * vectors; j++) {
        s[j] = (struct sums){neutral(pass), v_splat(0)};
        center[j] = has_center(pass) ? v_load(p.center->of + i + j % vectors * LANES) : v_splat(0);
    }
    const char *row = p.x.at + i * REAL_BYTES;
    char *other = p.other.at + i * REAL_BYTES;
    for (int64_t first = 0; first < rows; first += ways) {
        UNROLL
        for (int j = 0; j < ways * vectors; j++) {
            const int64_t r = first + j / vectors, at = j % vectors * VECTOR_BYTES;
            if (j >= vectors && r >= rows)
                continue;
            /* No hardware prefetcher follows rows that are a page or more apart. */
            if (ways == 1 && at % CACHE_LINE == 0)
                prefetch_l1(row + (r + PREFETCHED_ROWS) * p.x.pitch + at);
            take(pass, row + r * p.x.pitch, other + r * p.other.pitch, at,
                 (j + 1) % vectors ? LANES : count, center[j], &s[j]);
        }
    }
    fold_vectors(pass, s, ways * vectors, vectors);
    UNROLL
    for (int j = 0; j < vectors; j++)
        join(pass, s[j], starts, f, i + j * LANES);
}

INLINE void scan(enum pass pass, const struct slice_block *b, struct pass_operands p, bool starts,
                 struct findings *f) {
    const int64_t rows = b->rows, columns = b->columns;
    ASSUME(rows > 0 && columns > 0);
    if (!b->slices->across) {
        scan_along(pass, rows, columns, p, starts, f);
        return;
    }
    int64_t i = 0;
    for (; i + ACROSS_VECTORS * LANES <= columns; i += ACROSS_VECTORS * LANES)
        scan_columns(pass, ACROSS_VECTORS, LANES, rows, i, p, starts, f);
    for (; i + LANES < columns; i += 2 * LANES)
        scan_columns(pass, 2, lanes_left(columns, i + LANES), rows, i, p, starts, f);
    if (i < columns)
        scan_columns(pass, 1, lanes_left(columns, i), rows, i, p, starts, f);
}

void PER_VARIANT(nn_scan_tile)(enum pass pass, const struct slice_block *b,
                               const struct pass_operands *operands, bool starts,
                               struct findings *f) {
    /* Copying the struct whole would stall on the stores that have just filled it. */
    const struct pass_operands p = {{operands->x.at, operands->x.pitch},
                                    {operands->other.at, operands->other.pitch},
                                    operands->center};
#define SCAN(PASS)                                                                                 \
    case PASS:                                                                                     \
        scan(PASS, b, p, starts, f);                                                               \
        break;
    switch (pass) {
        SCAN(SUM_OF_X)
        SCAN(MAXIMUM_OF_X)
        SCAN(MINIMUM_OF_X)
        SCAN(SUM_OF_SQUARES)
        SCAN(MOMENTS)
        SCAN(MOMENTS_WITH_Y)
        SCAN(SUM_OF_EXPS)
        SCAN(OTHER_EXPS)
    }
}

void PER_VARIANT(nn_scan_block)(enum pass pass, struct slice_block *b, const statistic *center,
                                struct buffer *buffer, struct findings *f) {
    EACH_TILE(b) {
        const struct rows x = read_tile(b, X, buffer);
        struct pass_operands p = {x, x, center};
        if (pass == MOMENTS_WITH_Y) {
            p.other = read_tile(b, Y, buffer + 1);
        } else if (pass == SUM_OF_EXPS && keeps_exps_in_output(b->slices)) {
            const struct tile out = operand_tile(b, OUTPUT);
            p.other = (struct rows){out.data, out.row};
        } else if (pass == SUM_OF_EXPS) {
            p.other = rows_in(b, buffer);
            buffer->source = NULL;
        }
        PER_VARIANT(nn_scan_tile)(pass, b, &p, b->tile == b->tiles.begin, f);
    }
    for (int k = 0; k <= finds_two(pass); k++) {
        float *found = f->found[k].of;
        if (!is_extreme(pass) && b->tiles.end - b->tiles.begin > 1)
            for (int64_t i = 0; i < b->width; i += LANES)
                v_store(found + i, v_load(found + i) + v_load(f->lost[k].of + i));
        if (b->slices->across)
            pad_statistic(b, &f->found[k]);
    }
}

/* The best k elements of each line. Those that beat a threshold become candidates. Whenever these
 * grow many, counting finds a higher threshold that leaves about k. At the end they are sorted.
 * Candidates keep the line's order throughout, so the first of equal elements wins. */
#include "base/indices.h"
#include "nn/index/problem.h"
#include "nn/kernels/common.h"

/* The rank of an infinity is its bits, and a NaN ranks next. */
enum { INFINITE_RANK = 0x7f800000, NAN_RANK = INFINITE_RANK + 1, NO_RANK = -NAN_RANK - 1 };

/* These are estimates from the numbers of instructions. */
enum {
    NEVER_PRUNED = 3 * LANES, /* So few candidates are sorted sooner than they are pruned. */
    /* Lines go side by side, one to a lane, if that takes at most so many steps, which are k n. */
    MOST_STEPS_ACROSS = 16 * LANES,
    LONGEST_TRANSPOSED = 6 * LANES, /* Dense lines up to this repay that, as measured on Zen 5. */
    MOST_TAKEN = 3,           /* Up to so many of over a vector are best taken out one by one. */
    MOST_COUNTED = 16 * LANES /* Up to so many, sorting by counting beats a radix sort. */
};

/* Each array has room for a vector after the last. */
struct candidates {
    int32_t *rank, *index;
    int64_t count;
    int32_t threshold;
};

INLINE ivec load_ints(const int32_t *from) { return (ivec)v_load(from); }

INLINE void append(struct candidates *c, condition holds, ivec rank, ivec index) {
    v_append(c->rank + c->count, holds, rank);
    v_append(c->index + c->count, holds, index);
    c->count += __builtin_popcount(v_bits(holds));
}

INLINE ivec rank_of(vec x, bool smallest) {
    const int32_t flip = smallest ? -1 : 0;
    return (v_rank(x, NAN_RANK) ^ flip) - flip;
}

/* Takes in n values, of which the first has this index. */
INLINE void consider(struct candidates *c, const char *values, int64_t n, int32_t first,
                     bool smallest) {
    for (int64_t i = 0; i < n; i += LANES) {
        const int count = lanes_left(n, i);
        const vec x = v_load_floats(MULACC_F32, values + i * REAL_BYTES, count);
        const ivec rank = rank_of(x, smallest);
        const ivec index = (ivec)((uvec)v_lane_numbers() + (uint32_t)(first + i));
        if (c->threshold == NO_RANK) {
            v_store(c->rank + c->count, (vec)rank);
            v_store(c->index + c->count, (vec)index);
            c->count += count;
            continue;
        }
        const condition better = v_exceeds(rank, v_splat_int(c->threshold)) & v_below(count);
        if (v_bits(better))
            append(c, better, rank, index);
    }
}

/* Gives the spare lanes of the last vector NO_RANK, which the next two functions need. */
INLINE void pad_ranks(const struct candidates *c) {
    int32_t *last = c->rank + (c->count & -LANES);
    if (c->count % LANES)
        v_store(last, (vec)v_choose_int(v_below((int)(c->count % LANES)), load_ints(last),
                                        v_splat_int(NO_RANK)));
}

/* Takes out the first of the best candidates, and returns its index. */
INLINE int32_t take_best(const struct candidates *c) {
    const ivec lanes = v_lane_numbers();
    ivec best = load_ints(c->rank), place = lanes;
    for (int64_t i = LANES; i < c->count; i += LANES) {
        const condition better = v_exceeds(load_ints(c->rank + i), best);
        best = v_choose_int(better, load_ints(c->rank + i), best);
        place = v_choose_int(better, lanes + (int32_t)i, place);
    }
    const condition is_best = v_same(best, v_splat_int(v_greatest(best)));
    const int32_t first = -v_greatest(v_choose_int(is_best, -place, v_splat_int(-INT32_MAX)));
    int32_t *vector = c->rank + (first & -LANES);
    v_store(vector, (vec)v_choose_int(v_same(lanes, v_splat_int(first % LANES)),
                                      v_splat_int(NO_RANK), load_ints(vector)));
    return c->index[first];
}

INLINE int64_t count_above(const struct candidates *c, int32_t rank) {
    int64_t count = 0;
    for (int64_t i = 0; i < c->count; i += LANES)
        count += __builtin_popcount(v_bits(v_exceeds(load_ints(c->rank + i), v_splat_int(rank))));
    return count;
}

INLINE float value_of(int32_t rank) {
    const uint32_t bits = rank < 0 ? (uint32_t)-rank | 1U << 31 : (uint32_t)rank;
    return load_real(&bits);
}

/* A rank strictly between two. Halving the values suits most data, and halving the ranks bounds the
 * number of steps, so the two take turns. */
INLINE int32_t between(int32_t low, int32_t high, bool by_value) {
    if (by_value && low > -INFINITE_RANK && high < INFINITE_RANK) {
        const float middle = (float)(((double)value_of(low) + value_of(high)) / 2);
        const int32_t rank = v_rank(v_splat(middle), NAN_RANK)[0];
        if (low < rank && rank < high)
            return rank;
    }
    return (int32_t)(((int64_t)low + high) >> 1);
}

/* The index of the candidate that is number `wanted`, counted from 1, of those with this rank. */
static int32_t index_among_equals(const struct candidates *c, int32_t rank, int64_t wanted) {
    int64_t i = 0;
    for (; (wanted -= c->rank[i] == rank) > 0; i++)
        ;
    return c->index[i];
}

/* Cuts more than most_kept(k) candidates down to from k to that many. */
static void prune(struct candidates *all, int64_t k) {
    struct candidates c = *all;
    ivec least = load_ints(c.rank), most = least;
    for (int64_t i = 0; i < c.count; i += LANES) {
        const ivec rank = load_ints(c.rank + min64(i, c.count - LANES));
        least = v_choose_int(v_exceeds(least, rank), rank, least);
        most = v_choose_int(v_exceeds(rank, most), rank, most);
    }
    pad_ranks(&c);
    /* Too many exceed `low`, and too few `high`. */
    int32_t low = -v_greatest(-least) - 1, high = v_greatest(most), last_equal = -1;
    for (bool by_value = true;; by_value = !by_value) {
        if (high == low + 1) { /* Some of those that equal `high` make up the number. */
            c.threshold = high;
            last_equal = index_among_equals(&c, high, k - count_above(&c, high));
            break;
        }
        c.threshold = between(low, high, by_value);
        const int64_t above = count_above(&c, c.threshold);
        if ((uint64_t)(above - k) <= (uint64_t)(most_kept(k) - k))
            break;
        low = above < k ? low : c.threshold;
        high = above < k ? c.threshold : high;
    }
    const int64_t count = c.count;
    c.count = 0;
    for (int64_t i = 0; i < count; i += LANES) {
        const ivec rank = load_ints(c.rank + i), index = load_ints(c.index + i);
        const ivec bar =
            v_choose_int(v_exceeds(index, v_splat_int(last_equal)) | ~v_below(lanes_left(count, i)),
                         v_splat_int(c.threshold), v_splat_int(c.threshold - 1));
        append(&c, v_exceeds(rank, bar), rank, index);
    }
    *all = c;
}

INLINE ivec count_those_above(ivec counts, int32_t rank, ivec bar) {
    return v_choose_int(v_exceeds(v_splat_int(rank), bar), counts + 1, counts);
}

/* A candidate's place is the number of those that beat it, as an earlier equal one does. */
INLINE void sort_by_counting(const struct candidates *c, int32_t *places, int32_t *sorted) {
    for (int64_t i = 0; i < c->count; i += LANES) {
        const int count = lanes_left(c->count, i);
        const ivec rank = load_ints(c->rank + i), less = (ivec)((uvec)rank - 1);
        ivec earlier = {0}, within = {0}, later = {0};
        for (int64_t j = 0; j < i; j++)
            earlier = count_those_above(earlier, c->rank[j], less);
        for (int j = 0; j < count; j++)
            within =
                count_those_above(within, c->rank[i + j], v_choose_int(v_below(j), rank, less));
        for (int64_t j = i + count; j < c->count; j++)
            later = count_those_above(later, c->rank[j], rank);
        v_store(places + i, (vec)(earlier + within + later - 1)); /* Each has counted itself. */
    }
    for (int64_t i = 0; i < c->count; i++)
        sorted[places[i]] = c->index[i];
}

/* Sorts by one byte of the rank after another, from the lowest. Returns the sorted indices. */
static const int32_t *sort_by_radix(struct candidates from, struct candidates to) {
    enum { DIGITS = 4, BASE = 256 };
    uint32_t start[DIGITS][BASE] = {0};
    for (int64_t i = 0; i < from.count; i++) {
        const uint32_t key = (uint32_t)from.rank[i] ^ INT32_MAX; /* It falls as the rank rises. */
        from.rank[i] = (int32_t)key;
        UNROLL
        for (int digit = 0; digit < DIGITS; digit++)
            start[digit][key >> 8 * digit & (BASE - 1)]++;
    }
    for (int digit = 0; digit < DIGITS; digit++) {
        uint32_t *next = start[digit];
        if (next[(uint32_t)from.rank[0] >> 8 * digit & (BASE - 1)] == from.count)
            continue;
        for (uint32_t value = 0, sum = 0; value < BASE; value++) {
            sum += next[value];
            next[value] = sum - next[value];
        }
        for (int64_t i = 0; i < from.count; i++) {
            const uint32_t place = next[(uint32_t)from.rank[i] >> 8 * digit & (BASE - 1)]++;
            to.rank[place] = from.rank[i];
            to.index[place] = from.index[i];
        }
        const struct candidates spare = from;
        from = (struct candidates){to.rank, to.index, from.count, 0};
        to = spare;
    }
    return from.index;
}

/* Returns indices, of which the first k are those of the best candidates in order. */
INLINE const int32_t *best_of(struct candidates *c, int64_t k, struct candidates spare) {
    if (k <= MOST_TAKEN && c->count > LANES) {
        pad_ranks(c);
        for (int64_t j = 0; j < k; j++)
            spare.index[j] = take_best(c);
        return spare.index;
    }
    if (c->count > max64(NEVER_PRUNED, most_kept(k)))
        prune(c, k);
    if (c->count > MOST_COUNTED)
        return sort_by_radix(*c, spare);
    sort_by_counting(c, spare.rank, spare.index);
    return spare.index;
}

/* Writes k sorted indices, which are `step` apart, and the elements of the line at `x` they name.
 */
INLINE void write_best(const struct top_k_problem *p, const int32_t *sorted, int step,
                       const char *x, char *values, char *indices) {
    const struct line in = p->line[X], out = p->line[OUTPUT], index = p->line[INDEX];
    for (int64_t j = 0, k = p->k; j < k; j++) {
        const char *from = x + sorted[j * step] * in.stride;
        char *to = values + j * out.stride;
        store_index(indices + j * index.stride, index.type, sorted[j * step]);
        if (UNLIKELY(in.type != out.type)) {
            const struct tile element = {(char *)from, 0, 0, in.type};
            PER_VARIANT(cast)(&element, 1, 1, &(struct tile){to, 0, 0, out.type});
        } else if (in.type == MULACC_F32) {
            memcpy(to, from, REAL_BYTES);
        } else {
            memcpy(to, from, 2);
        }
    }
}

/* Returns some elements as dense rows of f32: where they lie if they are that, else in `buffer`. */
INLINE struct tile values_of(struct tile x, int64_t rows, int64_t columns, float *buffer) {
    if (x.type == MULACC_F32 && has_dense_rows(&x, columns))
        return x;
    const struct tile values = dense_tile(buffer, MULACC_F32, columns);
    PER_VARIANT(cast)(&x, rows, columns, &values);
    return values;
}

/* Takes up to LANES short lines, one to a lane, and finds their best elements one by one. */
static void select_across(const struct top_k_problem *p, struct tile x, int lines, char *values,
                          char *indices) {
    ivec rank[MOST_STEPS_ACROSS], sorted[MOST_LANES], taken = v_splat_int(-1);
    const int64_t n = p->n, k = p->k;
    ASSUME(n > 0 && k > 0 && k <= MOST_LANES && k * n <= MOST_STEPS_ACROSS);
    PER_VARIANT(cast)
    (&x, lines, n, &(struct tile){(char *)rank, REAL_BYTES, VECTOR_BYTES, MULACC_F32});
    for (int64_t i = 0; i < n; i++)
        rank[i] = rank_of(v_load_floats(MULACC_F32, &rank[i], lines), p->smallest);
    for (int64_t j = 0; j < k; j++) {
        ivec best = v_splat_int(NO_RANK), place = {0}, here = {0};
        for (int64_t i = 0; i < n; i++, here += 1) {
            rank[i] = v_choose_int(v_same(here, taken), v_splat_int(NO_RANK), rank[i]);
            const condition better = v_exceeds(rank[i], best);
            best = v_choose_int(better, rank[i], best);
            place = v_choose_int(better, here, place);
        }
        taken = place;
        v_store(&sorted[j], (vec)place);
    }
    const struct loop *inner = &p->others.axis[0];
    for (int r = 0; r < lines; r++)
        write_best(p, (const int32_t *)sorted + r, LANES, x.data + r * x.row,
                   values + r * inner->stride[OUTPUT], indices + r * inner->stride[INDEX]);
}

void PER_VARIANT(nn_top_k)(const struct top_k_problem *p, struct range lines, void *memory) {
    /* Short lines are read together, enough of them to transpose a square of vectors. */
    _Alignas(CACHE_LINE) float buffer[4 * TOP_K_TILE];
    const int64_t n = p->n, k = p->k, room = candidate_room(p), length = min64(n, TOP_K_TILE);
    ASSUME(k > 0 && k <= n && n <= INT32_MAX);
    const int64_t most_lines = n > length ? 1 : COUNT(buffer) / n;
    const struct loop *inner = &p->others.axis[0];
    int32_t *words = memory;
    const struct candidates spare = {words + 2 * room, words + 3 * room, 0, 0};
    for (int64_t line = lines.begin, count; line < lines.end; line += count) {
        ptrdiff_t offset[SLOTS] = {0};
        axes_move(&p->others, 0, line, offset);
        count = min64(min64(most_lines, lines.end - line), inner->size - line % inner->size);
        const struct tile x = {p->line[X].data + offset[X], inner->stride[X], p->line[X].stride,
                               p->line[X].type};
        char *values = p->line[OUTPUT].data + offset[OUTPUT],
             *indices = p->line[INDEX].data + offset[INDEX];
        if (k * n <= MOST_STEPS_ACROSS &&
            (n <= LONGEST_TRANSPOSED || abs64(x.row) < abs64(x.column)) && count >= LANES / 2) {
            for (int64_t r = 0; r < count; r += LANES)
                select_across(p, tile_from(x, r, 0), lanes_left(count, r),
                              values + r * inner->stride[OUTPUT],
                              indices + r * inner->stride[INDEX]);
            continue;
        }
        const struct tile start = values_of(x, count, length, buffer);
        for (int64_t r = 0; r < count; r++) {
            struct candidates c = {words, words + room, 0, NO_RANK};
            consider(&c, start.data + r * start.row, length, 0, p->smallest);
            for (int64_t i = length; i < n; i += length) {
                const int64_t part = min64(length, n - i);
                if (c.count > 2 * most_kept(k))
                    prune(&c, k);
                consider(&c, values_of(tile_from(x, r, i), 1, part, buffer).data, part, (int32_t)i,
                         p->smallest);
            }
            write_best(p, best_of(&c, k, spare), 1, x.data + r * x.row,
                       values + r * inner->stride[OUTPUT], indices + r * inner->stride[INDEX]);
        }
    }
}

/* Reductions. A block, or a chunk of one, gives two numbers for each slice. The second is the
 * position of an argmax or argmin, or the second sum of the moments, and is otherwise unused. */
#include "nn/kernels/slice_block.h"
#include "nn/reduce/problem.h"

static enum pass pass_of(const struct reduce_problem *p) {
    switch (p->reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
        return SUM_OF_X;
    case REDUCE_MAX:
    case REDUCE_ARGMAX:
        return MAXIMUM_OF_X;
    case REDUCE_MIN:
    case REDUCE_ARGMIN:
        return MINIMUM_OF_X;
    case REDUCE_MOMENTS:
        return p->slices.line[Y].data ? MOMENTS_WITH_Y : MOMENTS;
    }
    __builtin_unreachable();
}

/* Where `a` is the more extreme. A NaN is more so than any number. */
INLINE condition exceeds(enum pass pass, vec a, vec b) {
    return v_is_number(b) & (pass == MAXIMUM_OF_X ? v_not_at_most(a, b) : v_not_at_most(b, a));
}

/* An extreme, and where it is. */
struct best {
    vec value;
    ivec position;
};

/* Of equal extremes, the one at the lower position wins. */
INLINE condition beats(enum pass pass, struct best a, struct best b) {
    return exceeds(pass, a.value, b.value) |
           (~exceeds(pass, b.value, a.value) & v_exceeds(b.position, a.position));
}

/* Where x is the extreme of its slice. If that is no NaN, then neither is x. */
INLINE condition is_extreme(vec x, vec extreme) { return v_equal(x, extreme) | ~v_is_number(x); }

/* The first place of its extreme in a row. Testing several vectors at once mispredicts less. */
INLINE int32_t place_in_row(bool is_nan, const char *row, int64_t n, float value) {
    enum { VECTORS = 4 };
    const vec extreme = v_splat(value);
    int64_t i = 0;
    uint64_t found = 0;
    for (; i + VECTORS * LANES < n; i += VECTORS * LANES) {
        condition any = v_below(0);
        UNROLL
        for (int j = 0; j < VECTORS; j++) {
            const vec x = v_load(row + (i + j * LANES) * REAL_BYTES);
            any |= is_nan ? ~v_is_number(x) : v_equal(x, extreme);
        }
        if (v_bits(any))
            break;
    }
    n = min64(n, i + VECTORS * LANES);
    /* The spare lanes may match too, but come after one that does. */
    for (int64_t j = i; j < n; j += LANES) {
        const vec x = v_load_floats(MULACC_F32, row + j * REAL_BYTES, lanes_left(n, j));
        found |= (uint64_t)v_bits(is_extreme(x, extreme)) << (j - i);
    }
    return (int32_t)(i + __builtin_ctzll(found | UINT64_C(1) << 63));
}

/* The same for `count` columns. */
INLINE ivec places_in_columns(const char *x, ptrdiff_t pitch, int64_t rows, int count,
                              vec extreme) {
    ivec place = {0};
    for (int64_t r = rows - 1; r >= 0; r--)
        place = v_choose_int(is_extreme(v_load_floats(MULACC_F32, x + r * pitch, count), extreme),
                             v_splat_int((int32_t)r), place);
    return place;
}

/* Finds the places in the tile of the extremes of the slices from number i on that `wanted` names.
 */
INLINE ivec places_of(const struct slice_block *b, struct rows x, const statistic *extremes,
                      int64_t i, condition wanted) {
    if (b->slices->across)
        return places_in_columns(x.at + i * REAL_BYTES, x.pitch, b->rows, lanes_left(b->width, i),
                                 v_load(extremes->of + i));
    ivec places = {0};
    for (unsigned bits = v_bits(wanted); bits; bits &= bits - 1) {
        const int lane = __builtin_ctz(bits);
        const char *row = x.at + (i + lane) * x.pitch;
        const float value = extremes->of[i + lane];
        const int32_t place = UNLIKELY(isnan(value)) ? place_in_row(true, row, b->columns, value)
                                                     : place_in_row(false, row, b->columns, value);
        places =
            v_choose_int(v_same(v_lane_numbers(), v_splat_int(lane)), v_splat_int(place), places);
    }
    return places;
}

/* Finds each tile's extremes, and searches it, while it is in L1, only for those that may win. */
static void find_positions(enum pass pass, struct slice_block *b, struct buffer *buffer,
                           struct findings *f) {
    struct findings tile;
    const int32_t step = (int32_t)b->slices->reduced.axis[0].stride[INDEX];
    EACH_TILE(b) {
        const struct rows x = read_tile(b, X, buffer);
        const ivec first = v_splat_int((int32_t)(b->offset[INDEX] + tile_start(b) * step));
        const bool starts = b->tile == b->tiles.begin;
        PER_VARIANT(nn_scan_tile)(pass, b, &(struct pass_operands){x, x, NULL}, true, &tile);
        for (int64_t i = 0; i < b->width; i += LANES) {
            struct best own = {v_load(tile.found[0].of + i), first};
            const struct best old = starts ? (struct best){own.value, v_splat_int(INT32_MAX)}
                                           : (struct best){v_load(f->found[0].of + i),
                                                           (ivec)v_load(f->found[1].of + i)};
            const condition may_win = beats(pass, own, old) & v_below(lanes_left(b->width, i));
            if (!v_bits(may_win))
                continue;
            own.position += places_of(b, x, tile.found, i, may_win) * step;
            const condition wins = may_win & beats(pass, own, old);
            v_store(f->found[0].of + i, v_where(wins, own.value, old.value));
            v_store(f->found[1].of + i, (vec)v_choose_int(wins, own.position, old.position));
        }
    }
}

/* Finds the numbers of a block's current chunk. `centers` has an element for each of its slices, in
 * row-major order. */
static void scan_chunk(const struct reduce_problem *p, struct slice_block *b, struct tile centers,
                       int64_t rows, struct buffer *buffer, struct findings *f) {
    statistic center;
    if (p->reduction == REDUCE_MOMENTS) {
        const struct tile to = dense_tile(&center, MULACC_F32, b->width / rows);
        PER_VARIANT(cast)(&centers, rows, b->width / rows, &to);
        pad_statistic(b, &center);
    }
    if (finds_positions(p->reduction))
        find_positions(pass_of(p), b, buffer, f);
    else
        PER_VARIANT(nn_scan_block)(pass_of(p), b, &center, buffer, f);
}

INLINE int numbers_of(enum reduction reduction) {
    return finds_positions(reduction) || reduction == REDUCE_MOMENTS ? 2 : 1;
}

/* These two fold the numbers of each slice's parts. With `joins`, they join those that `f` has. */

static void fold_numbers(const struct reduce_problem *p, struct slice_block *b,
                         const struct findings *parts, bool joins, struct findings *f) {
    const enum pass pass = p->reduction == REDUCE_MOMENTS ? SUM_OF_X : pass_of(p);
    struct findings folded;
    b->rows = p->slices.across ? p->parts : b->width;
    b->columns = p->slices.across ? b->width : p->parts;
    for (int k = 0; k < numbers_of(p->reduction); k++) {
        const struct rows x = {(char *)parts->found[k].of, b->columns * REAL_BYTES};
        PER_VARIANT(nn_scan_tile)(pass, b, &(struct pass_operands){x, x, NULL}, true, &folded);
        for (int64_t i = 0; i < b->width; i += LANES) {
            vec own = v_load(folded.found[0].of + i);
            if (joins) {
                const vec old = v_load(f->found[k].of + i);
                own = pass == SUM_OF_X ? own + old : v_where(exceeds(pass, old, own), old, own);
            }
            v_store(f->found[k].of + i, own);
        }
    }
}

static void fold_positions(const struct reduce_problem *p, const struct slice_block *b,
                           const struct findings *parts, bool joins, struct findings *f) {
    const int64_t step = p->slices.reduced.axis[0].stride[INDEX];
    const int64_t next_part = p->slices.across ? b->width : 1;
    const float sign = p->reduction == REDUCE_ARGMAX ? 1 : -1;
    for (int64_t i = 0; i < b->width; i++) {
        char *place = (char *)&f->found[1].of[i];
        float best = joins ? sign * f->found[0].of[i] : -INFINITY;
        int64_t position = joins ? load_index(place, MULACC_S32) : INT64_MAX;
        for (int64_t j = 0, at = p->slices.across ? i : i * p->parts; j < p->parts;
             j++, at += next_part) {
            const float value = sign * parts->found[0].of[at];
            if (LIKELY(isless(value, best)) || (isnan(best) && !isnan(value)))
                continue;
            const int64_t own = load_index((char *)&parts->found[1].of[at], MULACC_S32) + j * step;
            position = value == best || isnan(best) ? min64(position, own) : own;
            best = value;
        }
        f->found[0].of[i] = sign * best;
        store_index(place, MULACC_S32, position);
    }
}

/* Does what scan_chunk does, for slices that are spread. */
__attribute__((noinline)) static void scan_spread_chunk(const struct reduce_problem *p,
                                                        struct slice_block *b,
                                                        struct buffer *buffer, struct findings *f) {
    const bool interleaved = p->slices.across;
    const struct tile centers = row_of_slices(b, CENTER);
    struct findings parts;
    struct slice_block columns = *b;
    columns.slices = &p->columns;
    columns.width *= p->parts;
    scan_chunk(p, &columns, interleaved ? centers : tile_transposed(centers),
               interleaved ? p->parts : b->width, buffer, &parts);
    const bool has_tail = p->slices.segment_tiles > 1 && b->tiles.end == p->columns.tiles;
    if (has_tail) {
        b->tiles = (struct range){1, 2};
        scan_chunk(p, b, centers, 1, buffer, f);
    }
    if (finds_positions(p->reduction))
        fold_positions(p, b, &parts, has_tail, f);
    else
        fold_numbers(p, b, &parts, has_tail, f);
}

static void write_sums(const struct reduce_problem *p, const struct slice_block *b,
                       statistic *sums) {
    ivec not_finite = {0};
    for (int64_t i = 0; i < b->width; i += LANES) {
        const vec sum = v_load(sums->of + i);
        not_finite |= v_is_not_finite(sum);
        if (p->reduction == REDUCE_MEAN)
            v_store(sums->of + i, sum / (float)p->slices.reduced.count);
    }
    write_statistic(b, sums, OUTPUT);
    if (UNLIKELY(v_bits(v_exceeds((ivec){0}, not_finite))))
        for (int64_t i = 0; i < b->width; i++)
            if (!isfinite(sums->of[i])) /* It may only have overflowed on the way. */
                p->redo(p, b->first + i);
}

static void finish(const struct reduce_problem *p, const struct slice_block *b,
                   statistic found[2]) {
    switch (p->reduction) {
    case REDUCE_SUM:
    case REDUCE_MEAN:
        write_sums(p, b, found);
        break;
    case REDUCE_MAX:
    case REDUCE_MIN:
        write_statistic(b, found, OUTPUT);
        break;
    case REDUCE_ARGMAX:
    case REDUCE_ARGMIN: {
        const struct tile out = row_of_slices(b, OUTPUT);
        for (int64_t i = 0, width = b->width; i < width; i++)
            store_index(out.data + i * out.column, out.type,
                        load_index((char *)&found[1].of[i], MULACC_S32));
        break;
    }
    case REDUCE_MOMENTS:
        write_statistic(b, &found[0], OUTPUT);
        write_statistic(b, &found[1], EXTRA);
        break;
    }
}

/* Where a chunk leaves the first or the second numbers of a block's slices. */
INLINE float *partial_of(const struct reduce_problem *p, const struct slice_block *b, int64_t chunk,
                         int k) {
    return p->partial + (2 * chunk + k) * p->slices.kept.count + b->first;
}

void PER_VARIANT(nn_reduce)(const struct reduce_problem *p, struct range slices, int64_t chunk) {
    ASSUME(chunk < p->chunks && (p->chunks == 1 || p->partial));
    struct buffer buffer[2];
    struct findings f;
    const int64_t tiles = scanned_slices(p)->tiles;
    buffer[0].source = buffer[1].source = NULL;
    for (struct slice_block b; slices.begin < slices.end; slices.begin += b.width) {
        start_block(&p->slices, slices, &b);
        b.tiles =
            (struct range){chunk * p->chunk_tiles, min64(tiles, (chunk + 1) * p->chunk_tiles)};
        if (p->parts > 1)
            scan_spread_chunk(p, &b, buffer, &f);
        else
            scan_chunk(p, &b, row_of_slices(&b, CENTER), 1, buffer, &f);
        if (p->chunks == 1)
            finish(p, &b, f.found);
        for (int k = 0; p->chunks > 1 && k < numbers_of(p->reduction); k++)
            copy_bytes((char *)partial_of(p, &b, chunk, k), (char *)&f.found[k],
                       b.width * REAL_BYTES);
    }
}

/* Merges, in order, the chunks of `count` slices from number i of the block on. */
INLINE void merge(const struct reduce_problem *p, const struct slice_block *b, int64_t i, int count,
                  statistic found[2]) {
    const enum pass pass = pass_of(p);
    const bool sums = pass != MAXIMUM_OF_X && pass != MINIMUM_OF_X;
    const int second = numbers_of(p->reduction) - 1;
    vec total[2] = {0}, lost[2] = {0};
    for (int64_t chunk = 0; chunk < p->chunks; chunk++) {
        const vec next[] = {v_load_floats(MULACC_F32, partial_of(p, b, chunk, 0) + i, count),
                            v_load_floats(MULACC_F32, partial_of(p, b, chunk, second) + i, count)};
        const condition better = sums     ? v_below(0)
                                 : second ? beats(pass, (struct best){next[0], (ivec)next[1]},
                                                  (struct best){total[0], (ivec)total[1]})
                                          : exceeds(pass, next[0], total[0]);
        UNROLL
        for (int k = 0; k < 2; k++) {
            if (!chunk)
                total[k] = next[k];
            else if (sums)
                lost[k] += v_carry(&total[k], next[k]);
            else
                total[k] = v_where(better, next[k], total[k]);
        }
    }
    for (int k = 0; k < 2; k++)
        v_store(found[k].of + i, sums ? total[k] + lost[k] : total[k]);
}

void PER_VARIANT(nn_merge_chunks)(const struct reduce_problem *p, struct range slices) {
    ASSUME(p->chunks > 1);
    statistic found[2];
    struct slice_block b;
    start_block(&p->slices, slices, &b);
    for (int64_t i = 0; i < b.width; i += LANES)
        merge(p, &b, i, lanes_left(b.width, i), found);
    finish(p, &b, found);
}

/* Searches for the scale and the offset of a group of weights.
 *
 * The error is a rough function of the scale, with a narrow minimum wherever many weights happen to
 * lie near levels. So the search tries evenly spaced candidates. Each fixes the weights' levels,
 * and least squares then gives the bottom of its minimum without another pass.
 *
 * Each squared error counts 1 + |weight| / rms times. Plain squares give about 1% less RMS error,
 * but clip the large weights that models depend on most: with a scale for each column, they left
 * SmolLM2's perplexity worse than no search did. */
#include "format/kernels/search.h"

#include <float.h>
#include <math.h>

#include "format/kernels/values.h"
#include "simd/transpose.h"

static void read_line(const struct weight_panel *from, ptrdiff_t offset, ptrdiff_t stride,
                      int count, float *to) {
    const struct run run = {.codes = {(char *)from->data + offset, stride, from->type, 0}};
    PER_VARIANT(read)(&run, count, to);
}

static void load_columns(const struct weight_panel *from, vec *x) {
    enum { CHUNK = 128 };
    _Alignas(CACHE_LINE) float lines[LANES][CHUNK];
    memset(lines + from->columns, 0, (LANES - from->columns) * sizeof *lines);
    for (int l = 0; l < from->steps; l += CHUNK) {
        const int count = (int)min64(CHUNK, from->steps - l);
        for (int j = 0; j < from->columns; j++)
            read_line(from, l * from->step + j * from->column, from->step, count, lines[j]);
        for (int i = 0; i < count; i += LANES)
            transpose_square((const char *)&lines[0][i], sizeof *lines, (char *)&x[l + i],
                             sizeof *x);
    }
}

vec PER_VARIANT(load_panel)(const struct weight_panel *from, float least_unit, vec *x) {
    if (from->columns == 1 || abs64(from->step) < abs64(from->column))
        load_columns(from, x);
    else
        for (int l = 0; l < from->steps; l++)
            read_line(from, l * from->step, from->column, from->columns, (float *)&x[l]);
    vec largest = {0};
    for (int l = 0; l < from->steps; l++)
        largest = v_max(v_abs(x[l]), largest);
    const vec unit = v_within(v_binade(largest), v_splat(least_unit), v_splat(0x1p126F));
    for (int l = 0; l < from->steps; l++)
        x[l] *= v_exact_reciprocal(unit);
    return unit;
}

struct group PER_VARIANT(start_group)(const struct search *search, const vec *x, vec *importance,
                                      int steps, bool has_offset) {
    vec low = x[0], high = x[0], squares = {0};
    for (int l = 0; l < steps; l++) {
        low = v_min(x[l], low);
        high = v_max(x[l], high);
        squares += x[l] * x[l];
    }
    const vec per_rms = v_sqrt(v_ratio(v_splat((float)steps), squares));
    for (int l = 0; l < steps; l++)
        importance[l] = 1 + v_abs(x[l]) * per_rms;
    return (struct group){.search = search,
                          .x = x,
                          .importance = importance,
                          .steps = steps,
                          .has_offset = has_offset,
                          .low = low,
                          .high = high,
                          .lowest = v_splat(search->levels.lowest),
                          .highest = v_splat(search->levels.highest)};
}

INLINE struct sums measure_as(enum level_type type, bool has_offset, const struct group *group,
                              vec scale, vec offset) {
    const struct table entries = v_table(group->search->levels.entries);
    const struct table bounds = v_table(group->search->levels.bounds);
    const struct group g = *group;
    const vec inverse = v_ratio(v_splat(1), scale), zero = {0};
    struct sums sums = {zero, zero, zero, zero, zero, zero};
    for (int l = 0; l < g.steps; l++) {
        const vec x = has_offset ? g.x[l] - offset : g.x[l], importance = g.importance[l];
        const vec q = type == LEVEL_TABLE ? v_look_up(&entries, nearest_place(&bounds, x * inverse))
                                          : nearest_level(type, &g, x * inverse);
        const vec r = x - scale * q, weighted_q = importance * q, weighted_r = importance * r;
        sums.qq += weighted_q * q;
        sums.rq += weighted_r * q;
        sums.rr += weighted_r * r;
        if (has_offset) {
            sums.one += importance;
            sums.q += weighted_q;
            sums.r += weighted_r;
        }
    }
    return sums;
}

INLINE struct sums measure_levels(enum level_type type, const struct group *group, vec scale,
                                  vec offset) {
    return group->has_offset ? measure_as(type, true, group, scale, offset)
                             : measure_as(type, false, group, scale, offset);
}

struct sums PER_VARIANT(measure)(const struct group *group, vec scale, vec offset) {
    switch (group->search->levels.type) {
    case LEVEL_INTEGER:
        return measure_levels(LEVEL_INTEGER, group, scale, offset);
    case LEVEL_TABLE:
        return measure_levels(LEVEL_TABLE, group, scale, offset);
    case LEVEL_E4M3:
        return measure_levels(LEVEL_E4M3, group, scale, offset);
    case LEVEL_E5M2:
        return measure_levels(LEVEL_E5M2, group, scale, offset);
    }
    __builtin_unreachable();
}

struct fit PER_VARIANT(refit)(const struct sums *sums, struct fit from, ivec moves_offset) {
    /* If nearly all the levels are the same, the determinant is only rounding error. */
    const vec product = sums->one * sums->qq, determinant = product - sums->q * sums->q;
    const ivec moves = moves_offset & (determinant > product * 0x1p-16F);
    const vec by_scale =
        v_ratio(v_select(moves, sums->one * sums->rq - sums->q * sums->r, sums->rq),
                v_select(moves, determinant, sums->qq));
    const vec by_offset =
        v_ratio(sums->qq * sums->r - sums->q * sums->rq, (vec)((ivec)determinant & moves));
    return (struct fit){from.scale + by_scale, from.offset + by_offset,
                        sums->rr - by_scale * sums->rq - by_offset * sums->r};
}

static void try_candidate(const struct group *group, struct fit candidate, bool may_be_positive,
                          struct fit *best) {
    const struct sums sums = PER_VARIANT(measure)(group, candidate.scale, candidate.offset);
    struct fit fit = PER_VARIANT(refit)(&sums, candidate, v_all(group->has_offset));
    if (group->has_offset && !may_be_positive) {
        const struct fit free = fit;
        fit = PER_VARIANT(refit)(&sums, candidate, free.offset <= 0);
    }
    keep_better(best, fit);
}

vec PER_VARIANT(covering_scale)(const struct group *group, bool negative) {
    const vec low = negative ? -group->high : group->low, zero = {0};
    const vec high = negative ? -group->low : group->high;
    const vec size = v_max(
        v_max(v_ratio(high, v_max(group->highest, zero)), v_ratio(low, v_min(group->lowest, zero))),
        zero);
    return negative ? -size : size;
}

static void try_stretches(const struct group *group, vec covering, struct fit *best) {
    const struct search *search = group->search;
    for (int i = search->first; i <= search->last; i++)
        try_candidate(group, (struct fit){.scale = covering / (1 + (float)i * search->step)}, true,
                      best);
}

struct fit PER_VARIANT(search_scale)(const struct group *group, bool may_be_negative) {
    const struct levels *levels = &group->search->levels;
    vec covering = PER_VARIANT(covering_scale)(group, false);
    struct fit best = {.scale = covering, .error = v_splat(INFINITY)};
    if (may_be_negative && levels->lowest != -levels->highest) {
        /* Mirrored, a table's levels are all new. Of integers only the one at the end is. */
        const vec mirrored = PER_VARIANT(covering_scale)(group, true);
        if (levels->type == LEVEL_TABLE)
            try_stretches(group, mirrored, &best);
        else
            covering = v_select(-mirrored < covering, mirrored, covering);
    }
    try_stretches(group, covering, &best);
    return best;
}

struct fit PER_VARIANT(search_scale_and_offset)(const struct group *group, bool may_be_positive) {
    const struct search *search = group->search;
    const vec ceiling = v_splat(may_be_positive ? INFINITY : 0);
    const vec low = v_min(group->low, ceiling);
    const float span = search->levels.highest - search->levels.lowest;
    struct fit best = {.offset = low, .error = v_splat(INFINITY)};
    for (int below = search->first; below <= search->last; below++)
        for (int above = search->first; above <= search->last; above++) {
            const vec scale =
                (group->high - low) / (span * (1 + (float)(below + above) * search->step));
            const vec start = low + scale * (span * (float)below * search->step);
            const vec offset = v_min(start - scale * search->levels.lowest, ceiling);
            try_candidate(group, (struct fit){.scale = scale, .offset = offset}, may_be_positive,
                          &best);
        }
    return best;
}

static void move_levels(struct group *group, vec zero) {
    group->lowest = group->search->levels.lowest - zero;
    group->highest = group->search->levels.highest - zero;
}

/* Here a fit's `offset` holds the zero point, which is one of the two beside the range's own. */
void PER_VARIANT(improve)(const struct search *search, const struct weight_panel *from,
                          float *scales, float *zeros, void *memory) {
    vec *const x = memory, *const importance = x + round_up(from->steps, LANES);
    const vec unit = PER_VARIANT(load_panel)(from, FLT_MIN, x), none = {0};
    struct group group = PER_VARIANT(start_group)(search, x, importance, from->steps, false);
    struct fit best = {.scale = v_load(scales), .offset = zeros ? v_load(zeros) : none};
    move_levels(&group, best.offset);
    best.error = PER_VARIANT(measure)(&group, best.scale / unit, none).rr;

    const float reach = fmaxf(fmaxf(search->levels.highest, -search->levels.lowest), 1);
    const vec low = v_min(group.low, none), high = v_max(group.high, none);
    const vec place = v_ratio(-low * search->levels.highest, high - low);
    for (int i = 0; i < (zeros ? 2 : 1); i++) {
        const vec zero =
            zeros ? v_min(v_trunc(place) + (float)i, v_splat(search->levels.highest)) : none;
        move_levels(&group, zero);
        const vec found = PER_VARIANT(search_scale)(&group, false).scale * unit;
        const vec scale = v_within(found, v_splat(FLT_MIN), v_splat(FLT_MAX / 2 / reach));
        const vec error = PER_VARIANT(measure)(&group, scale / unit, none).rr;
        keep_better(&best, (struct fit){scale, zero, error});
    }
    v_store(scales, best.scale);
    if (zeros)
        v_store(zeros, best.offset);
}

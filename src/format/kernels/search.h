/* The search for one group's scale and offset, which both functions of an encoder share. */
#ifndef MLA_FORMAT_KERNELS_SEARCH_H
#define MLA_FORMAT_KERNELS_SEARCH_H

#include "format/encoder.h"
#include "simd/narrow.h"

/* The weights that share a scale, with a vector for each step. */
struct group {
    const struct search *search;
    const vec *x, *importance;
    int steps;
    bool has_offset;
    vec low, high;       /* of the weights */
    vec lowest, highest; /* of the levels, which a zero point moves */
};

/* Sums over a group of each weight's importance, times its level q and its residual r as named.
 * So `rr` is the error, and the others are the normal equations for a better scale and offset. */
struct sums {
    vec one, q, qq, r, rq, rr;
};

struct fit {
    vec scale, offset, error;
};

/* A divisor that is zero, or so small that the quotient could overflow, gives 0. */
INLINE vec v_ratio(vec a, vec b) {
    const ivec is_safe = v_abs(b) > 0x1p-100F;
    return (vec)((ivec)(a / v_select(is_safe, b, v_splat(1))) & is_safe);
}

INLINE ivec v_all(bool condition) { return (ivec){0} - (int)condition; }

/* Unlike v_clamp, this turns NaN into `low`. */
INLINE vec v_within(vec x, vec low, vec high) { return v_min(v_max(x, low), high); }

INLINE vec v_binade(vec x) { return (vec)((uvec)x & 0x7f800000); }

/* Of a power of two whose reciprocal is normal too. */
INLINE vec v_exact_reciprocal(vec power) { return (vec)(0x7f000000 - (uvec)power); }

/* Returns the place of the nearest among a table's sorted entries, by bisection. */
INLINE uvec nearest_place(const struct table *bounds, vec y) {
    uvec place = {0};
    UNROLL
    for (uint32_t bit = TABLE_ENTRIES / 2; bit; bit /= 2)
        place |= (uvec)(y > v_look_up(bounds, place | bit)) & bit;
    return place;
}

/* Rounds to a level that is no table's. A float's subnormals are as far apart as the numbers in its
 * least normal binade. */
INLINE vec nearest_level(enum level_type type, const struct group *group, vec y) {
    y = v_within(y, group->lowest, group->highest);
    if (type == LEVEL_INTEGER)
        return v_round(y);
    const bool e4m3 = type == LEVEL_E4M3;
    const vec ulp =
        v_max(v_binade(y), v_splat(e4m3 ? 0x1p-6F : 0x1p-14F)) * (e4m3 ? 0x1p-3F : 0x1p-2F);
    return v_round(y * v_exact_reciprocal(ulp)) * ulp;
}

INLINE ivec keep_better(struct fit *best, struct fit other) {
    const ivec better = other.error < best->error;
    best->scale = v_select(better, other.scale, best->scale);
    best->offset = v_select(better, other.offset, best->offset);
    best->error = v_select(better, other.error, best->error);
    return better;
}

/* Reads a panel into `x`, which has room for a multiple of LANES steps. So that no square overflows
 * or vanishes, each column is divided by a power of two near its largest magnitude, but at least
 * `least_unit`. Returns those units. */
vec PER_VARIANT(load_panel)(const struct weight_panel *from, float least_unit, vec *x);

/* Fills `importance`, which the group then refers to. */
struct group PER_VARIANT(start_group)(const struct search *search, const vec *x, vec *importance,
                                      int steps, bool has_offset);

/* Gives each weight its nearest level. */
struct sums PER_VARIANT(measure)(const struct group *group, vec scale, vec offset);

/* Returns the least-squares fit to the levels that `sums` were measured with, at `from`. The offset
 * moves only in the lanes that `moves_offset` marks. */
struct fit PER_VARIANT(refit)(const struct sums *sums, struct fit from, ivec moves_offset);

/* Returns the scale with which the levels just cover a group that has no offset. */
vec PER_VARIANT(covering_scale)(const struct group *group, bool negative);

/* Each returns the best of the search's candidates, with a scale and an offset of any precision. */
struct fit PER_VARIANT(search_scale)(const struct group *group, bool may_be_negative);
struct fit PER_VARIANT(search_scale_and_offset)(const struct group *group, bool may_be_positive);

improve_function PER_VARIANT(improve);

#endif

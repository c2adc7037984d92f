/* Encodes blocks, for any descriptor. Each group first gets the scale and the offset that suit it
 * best. Those must then be rounded to what the format can store, and wherever there are two ways to
 * round, the weights' error decides. */
#include <float.h>
#include <math.h>

#include "format/kernels/search.h"

enum { MAX_GROUPS = MAX_BLOCK_WEIGHTS / MIN_GROUP_WEIGHTS };

/* A block of each column. Weights, scales and offsets count in the `unit` that load_panel gave. */
struct block {
    vec unit;
    struct group group[MAX_GROUPS];
    struct fit wanted[MAX_GROUPS];
    const struct block_format *format;
    int groups;
};

/* One way to store a block's scales. */
struct encoding {
    uvec scale_bits, offset_bits;
    struct fit fit; /* their values, and the error of the whole block */
    vec group_scales[MAX_GROUPS], group_offsets[MAX_GROUPS];
    struct sums sums; /* for a better scale and offset of the whole block */
};

enum rounding { AWAY_FROM_ZERO, TOWARD_ZERO, TO_NEAREST };

static uvec round_to_f16(vec x, enum rounding rounding) {
    const vec size = v_within(v_abs(x), v_splat(0), v_splat(65504));
    uvec bits = v_to_f16(size);
    if (rounding == AWAY_FROM_ZERO)
        bits += (uvec)(v_from_f16(bits) < size) & 1;
    if (rounding == TOWARD_ZERO)
        bits -= (uvec)(v_from_f16(bits) > size) & 1;
    return bits | ((uvec)((x < 0) & (bits != 0)) & 0x8000);
}

/* Returns the value that is stored for x, and gives its bits. */
static vec round_scale(enum scale_type type, vec x, enum rounding rounding, uvec *bits) {
    switch (type) {
    case SCALE_F16:
        *bits = round_to_f16(x, rounding);
        return v_from_f16(*bits);
    case SCALE_F32:
        *bits = (uvec)x;
        return x;
    case SCALE_EXPONENT: {
        const uvec size = (uvec)v_within(x, v_splat(FLT_MIN), v_splat(0x1p126F));
        const vec power = v_binade((vec)(rounding == AWAY_FROM_ZERO ? size + 0x7fffff : size));
        *bits = ((uvec)power >> 23) + 1;
        return power;
    }
    }
    __builtin_unreachable();
}

static struct range range_of_group_scales(const struct block_format *format) {
    const int count = 1 << format->group_bits, lowest = format->has_offset ? 0 : -count / 2;
    return (struct range){lowest, lowest + count};
}

/* Returns the whole number below x, or with `above` the next one, within the range. */
static vec neighbour(vec x, int above, struct range range) {
    x = v_within(x, v_splat((float)range.begin), v_splat((float)(range.end - 1)));
    const vec whole = v_trunc(x), below = v_select(whole > x, whole - 1, whole);
    return v_min(below + (float)above, v_splat((float)(range.end - 1)));
}

static void choose_sums(ivec condition, const struct sums *from, struct sums *to) {
    *to = (struct sums){
        v_select(condition, from->one, to->one), v_select(condition, from->q, to->q),
        v_select(condition, from->qq, to->qq),   v_select(condition, from->r, to->r),
        v_select(condition, from->rq, to->rq),   v_select(condition, from->rr, to->rr)};
}

/* Chooses the scale and the offset of group g, given those of the block, and adds its sums. */
static void encode_group(const struct block *block, int g, struct encoding *e) {
    const struct group *group = &block->group[g];
    const struct range range = range_of_group_scales(block->format);
    const struct fit wanted = block->wanted[g];
    const vec none = {0};
    struct fit best = {.error = v_splat(INFINITY)};
    struct sums sums = {none, none, none, none, none, none};
    for (int i = 0; i < 2; i++) {
        const vec s = neighbour(v_ratio(wanted.scale, e->fit.scale), i, range);
        /* The offset follows the rounded scale, so that the middle of the range stays in place. */
        const vec offset = wanted.offset + (wanted.scale - s * e->fit.scale) *
                                               ((group->lowest + group->highest) / 2);
        for (int j = 0; j < 1 + group->has_offset; j++) {
            const vec m =
                group->has_offset ? neighbour(v_ratio(offset, e->fit.offset), j, range) : none;
            const struct sums found =
                PER_VARIANT(measure)(group, s * e->fit.scale, m * e->fit.offset);
            choose_sums(keep_better(&best, (struct fit){s, m, found.rr}), &found, &sums);
        }
    }
    const vec s = e->group_scales[g] = best.scale, m = e->group_offsets[g] = best.offset;
    e->sums.one += m * m * sums.one;
    e->sums.q += s * m * sums.q;
    e->sums.qq += s * s * sums.qq;
    e->sums.r += m * sums.r;
    e->sums.rq += s * sums.rq;
    e->sums.rr += sums.rr;
}

/* Rounds a scale and an offset for the whole block, and keeps the result where it is the best. */
static void try_encoding(const struct block *block, struct fit wanted, enum rounding rounding,
                         struct encoding *best) {
    const struct block_format *format = block->format;
    const bool has_groups = format->group_type != NO_GROUP_SCALES;
    const vec none = {0};
    struct encoding e;
    e.fit.scale =
        round_scale(format->scale_type, wanted.scale * block->unit, rounding, &e.scale_bits) /
        block->unit;
    e.offset_bits = round_to_f16(wanted.offset * block->unit, has_groups ? rounding : TO_NEAREST);
    e.fit.offset = v_from_f16(e.offset_bits) / block->unit;
    if (has_groups) {
        e.sums = (struct sums){none, none, none, none, none, none};
        for (int g = 0; g < block->groups; g++)
            encode_group(block, g, &e);
    } else {
        e.group_scales[0] = e.group_offsets[0] = v_splat(1);
        e.sums = PER_VARIANT(measure)(block->group, e.fit.scale, e.fit.offset);
    }
    e.fit.error = e.sums.rr;

    const ivec better = keep_better(&best->fit, e.fit);
    best->scale_bits = v_choose(better, e.scale_bits, best->scale_bits);
    best->offset_bits = v_choose(better, e.offset_bits, best->offset_bits);
    choose_sums(better, &e.sums, &best->sums);
    for (int g = 0; g < block->groups; g++) {
        best->group_scales[g] = v_select(better, e.group_scales[g], best->group_scales[g]);
        best->group_offsets[g] = v_select(better, e.group_offsets[g], best->group_offsets[g]);
    }
}

static struct fit wanted_by_group(const struct block_format *format, const struct group *group) {
    if (format->has_offset) /* Groups share the offset's sign, and most need it negative. */
        return PER_VARIANT(search_scale_and_offset)(group, format->group_type == NO_GROUP_SCALES);
    if (format->scale_type == SCALE_EXPONENT) /* Only the two powers beside this one can win. */
        return (struct fit){.scale = PER_VARIANT(covering_scale)(group, false)};
    return PER_VARIANT(search_scale)(group, true);
}

/* The groups with the largest scale and offset get the largest numbers that a group can have. */
static struct fit wanted_by_block(const struct block *block) {
    struct fit largest = block->wanted[0];
    if (block->format->group_type == NO_GROUP_SCALES)
        return largest;
    for (int g = 1; g < block->groups; g++) {
        const struct fit *fit = &block->wanted[g];
        largest.scale =
            v_select(v_abs(fit->scale) > v_abs(largest.scale), fit->scale, largest.scale);
        largest.offset = v_min(fit->offset, largest.offset);
    }
    const struct range range = range_of_group_scales(block->format);
    const float end = (float)(range.begin ? range.begin : range.end - 1);
    return (struct fit){.scale = largest.scale / end, .offset = largest.offset / end};
}

static uvec nearest_code(const struct block_format *format, const struct group *group, vec y) {
    const struct levels *levels = &group->search->levels;
    switch (format->level_type) {
    case LEVEL_INTEGER:
        return (uvec)(v_to_int(nearest_level(LEVEL_INTEGER, group, y)) + format->zero);
    case LEVEL_TABLE: {
        const struct table bounds = v_table(levels->bounds), codes = v_table(levels->codes);
        return (uvec)v_to_int(v_look_up(&codes, nearest_place(&bounds, y)));
    }
    case LEVEL_E4M3: { /* In an f16 the same fields stand for 2^-8 as much. */
        const uvec half = v_to_f16(nearest_level(LEVEL_E4M3, group, y) * 0x1p-8F);
        return (half >> 8 & 0x80) | (half >> 7 & 0x7f);
    }
    case LEVEL_E5M2:
        return v_to_f16(nearest_level(LEVEL_E5M2, group, y)) >> 8;
    }
    __builtin_unreachable();
}

static void write_blocks(const struct block *block, const struct encoding *e, int columns,
                         uint8_t *to, ptrdiff_t stride) {
    const struct block_format *format = block->format;
    uvec quads[MAX_BLOCK_WEIGHTS / 4], *quad = quads;
    for (int g = 0; g < block->groups; g++) {
        const struct group *group = &block->group[g];
        const vec inverse = v_ratio(v_splat(1), e->group_scales[g] * e->fit.scale);
        const vec offset = e->group_offsets[g] * e->fit.offset;
        for (int l = 0; l < group->steps; l += 4, quad++) {
            *quad = (uvec){0};
            for (int t = 0; t < 4; t++)
                *quad |= nearest_code(format, group, (group->x[l + t] - offset) * inverse) << 8 * t;
        }
    }
    for (int j = 0; j < columns; j++) {
        struct block_parts parts;
        parts.scale = e->scale_bits[j];
        parts.offset = (uint16_t)e->offset_bits[j];
        for (int g = 0; g < block->groups; g++) {
            parts.group_scales[g] = (int8_t)e->group_scales[g][j];
            parts.group_offsets[g] = (uint8_t)e->group_offsets[g][j];
        }
        for (const uvec *from = quads; from < quad; from++)
            memcpy(parts.codes + 4 * (from - quads), (const char *)from + 4 * j, 4);
        format->serialise(&parts, to + j * stride);
    }
}

static void encode(const struct search *search, const struct block_format *format,
                   const struct weight_panel *from, uint8_t *to, ptrdiff_t stride) {
    ASSUME(from->steps == format->weights && format->group_weights <= format->weights);
    vec x[MAX_BLOCK_WEIGHTS], importance[MAX_BLOCK_WEIGHTS];
    struct block block;
    block.format = format;
    /* In units of still smaller weights, the square of the least f16 scale could overflow. */
    block.unit =
        PER_VARIANT(load_panel)(from, format->scale_type == SCALE_F16 ? 0x1p-32F : FLT_MIN, x);
    block.groups = format->weights / format->group_weights;
    ASSUME(block.groups > 0);
    for (int g = 0; g < block.groups; g++) {
        const int l = g * format->group_weights;
        block.group[g] = PER_VARIANT(start_group)(search, x + l, importance + l,
                                                  format->group_weights, format->has_offset);
        block.wanted[g] = wanted_by_group(format, &block.group[g]);
    }

    /* A block's scale that is too large does no harm if its groups have their own. */
    const bool has_groups = format->group_type != NO_GROUP_SCALES;
    const struct fit wanted = wanted_by_block(&block);
    struct encoding best = {.fit.error = v_splat(INFINITY)};
    try_encoding(&block, wanted, AWAY_FROM_ZERO, &best);
    if (!has_groups && format->scale_type != SCALE_F32)
        try_encoding(&block, wanted, TOWARD_ZERO, &best);
    if (has_groups || format->has_offset)
        try_encoding(&block, PER_VARIANT(refit)(&best.sums, best.fit, v_all(format->has_offset)),
                     TO_NEAREST, &best);
    write_blocks(&block, &best, from->columns, to, stride);
}

const struct encoder PER_VARIANT(encoder) = {
    .name = VARIANT_NAME,
    .features = ISA_FEATURES,
    .lanes = LANES,
    .encode = encode,
    .improve = PER_VARIANT(improve),
};

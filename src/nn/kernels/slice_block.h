/* Going through a bundle of groups a packet at a time. See `struct groups`. */
#ifndef MLA_NN_KERNELS_SLICE_BLOCK_H
#define MLA_NN_KERNELS_SLICE_BLOCK_H

#include "base/indices.h"
#include "nn/kernels/common.h"

enum { VECTORS = PACKET / LANES };

typedef struct {
    vec v[VECTORS];
} packet;

/* Sixteen vectors would not stay in registers anyway. */
#if VECTOR_BYTES > 16
#define EACH_VECTOR(j)                                                                             \
    UNROLL for (int j = 0; j < VECTORS; j++) /* NOLINT(bugprone-macro-parentheses) */
#else
#define EACH_VECTOR(j) for (int j = 0; j < VECTORS; j++) /* NOLINT(bugprone-macro-parentheses) */
#endif

struct bundle {
    const struct groups *g;
    ptrdiff_t origin[SLOTS];
    int width; /* the number of its groups */
    struct range steps;
};

INLINE struct bundle bundle_of(const struct groups *g, struct range groups) {
    struct bundle b = {.g = g, .width = (int)(groups.end - groups.begin), .steps = {0, g->steps}};
    axes_move(&g->kept, 0, groups.begin, b.origin);
    return b;
}

struct cursor {
    const struct bundle *b;
    const ptrdiff_t *offset; /* of the segment */
    int64_t step, segment, within;
    int count; /* of the elements in this packet */
};

INLINE int elements_at(const struct bundle *b, int64_t within) {
    return b->g->across ? b->width
                        : (int)min64(PACKET, b->g->reduced.axis[0].size - within * PACKET);
}

INLINE void enter_segment(struct cursor *c, ptrdiff_t offset[SLOTS]) {
    memcpy(offset, c->b->origin, sizeof c->b->origin);
    axes_move(&c->b->g->reduced, 1, c->segment, offset);
    c->offset = offset;
}

INLINE struct cursor first_step(const struct bundle *b, ptrdiff_t offset[SLOTS]) {
    struct cursor c = {b, b->origin, b->steps.begin, 0, 0, 0};
    if (c.step) {
        c.segment = c.step / b->g->segment_steps;
        c.within = c.step % b->g->segment_steps;
        enter_segment(&c, offset);
    }
    c.count = elements_at(b, c.within);
    return c;
}

INLINE void next_step(struct cursor *c, ptrdiff_t offset[SLOTS]) {
    if (++c->step < c->b->steps.end && UNLIKELY(++c->within == c->b->g->segment_steps)) {
        c->segment++;
        c->within = 0;
        enter_segment(c, offset);
    }
    c->count = elements_at(c->b, c->within);
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define EACH_STEP(c, b)                                                                            \
    ptrdiff_t c##_offset[SLOTS];                                                                   \
    for (struct cursor c = first_step(b, c##_offset); c.step < (b)->steps.end;                     \
         next_step(&c, c##_offset))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Where each element of the packet lies within its group. */
INLINE ivec positions(const struct cursor *c, int j) {
    const struct groups *g = c->b->g;
    const int64_t first = c->segment * g->reduced.axis[0].size + c->within * PACKET + j * LANES;
    return g->across ? (ivec){0} + (int32_t)c->step
                     : (ivec)((uvec)v_lane_numbers() + (uint32_t)first);
}

INLINE char *step_address(const struct cursor *c, enum slot slot) {
    const struct groups *g = c->b->g;
    return g->line[slot].data + c->offset[slot] + c->within * g->step_stride[slot];
}

/* The spare places of a group get `fill`, which must change no result. Spare groups repeat the
 * first, so that they raise no flag that it does not. */
static void read_packet(const struct groups *g, enum slot slot, const char *at, int count,
                        float fill, packet *to) {
    if (is_plain(&g->line[slot])) {
        const vec spare = v_splat(g->across ? load_real(at) : fill);
        EACH_VECTOR(j) {
            const int left = count - j * LANES;
            to->v[j] = left >= LANES ? v_load(at + j * VECTOR_BYTES)
                       : left > 0
                           ? v_select(v_lane_numbers() < left,
                                      v_load_part(at + j * VECTOR_BYTES, v_first(left)), spare)
                           : spare;
        }
        return;
    }
    PER_VARIANT(nn_read)(&g->line[slot], at, count, (float *)to);
    const vec spare = v_splat(g->across ? to->v[0][0] : fill);
    for (int j = count / LANES; j < VECTORS; j++)
        to->v[j] = j * LANES < count
                       ? v_select(v_lane_numbers() < count - j * LANES, to->v[j], spare)
                       : spare;
}

INLINE bool is_dense_bf16(const struct line *line) {
    return line->type == MULACC_BF16 && line->stride == 2;
}

INLINE const float *read_step(const struct cursor *c, enum slot slot, float fill, packet *buffer) {
    const struct groups *g = c->b->g;
    const char *at = step_address(c, slot);
    if (g->across) /* no hardware prefetcher follows strides of a page or more */
        for (ptrdiff_t line = 0; line < PACKET * REAL_BYTES; line += CACHE_LINE)
            prefetch_l1(at + 8 * g->step_stride[slot] + line);
    if (LIKELY(is_plain(&g->line[slot]) && c->count == PACKET))
        return (const float *)at;
    if (c->count == PACKET && is_dense_bf16(&g->line[slot]))
        EACH_VECTOR(j) buffer->v[j] = v_load_as(MULACC_BF16, at + j * LANES * 2, 2, LANES);
    else
        read_packet(g, slot, at, c->count, fill, buffer);
    return (const float *)buffer;
}

/* Where to store the step's output, before calling `written`. */
INLINE float *target(const struct cursor *c, packet *buffer) {
    return LIKELY(is_plain(&c->b->g->line[OUTPUT]) && c->count == PACKET)
               ? (float *)step_address(c, OUTPUT)
               : (float *)buffer;
}

INLINE void written(const struct cursor *c, const float *values, const packet *buffer) {
    if (LIKELY(values != (const float *)buffer))
        return;
    if (c->count == PACKET && is_dense_bf16(&c->b->g->line[OUTPUT]))
        EACH_VECTOR(j) v_store_16(step_address(c, OUTPUT) + j * LANES * 2, v_to_bf16(buffer->v[j]));
    else
        PER_VARIANT(nn_write)(values, c->count, &c->b->g->line[OUTPUT], step_address(c, OUTPUT));
}

/* For an operand with one element a group. */
INLINE char *group_address(const struct bundle *b, enum slot slot, int group) {
    return b->g->line[slot].data + b->origin[slot] + group * b->g->line[slot].stride;
}

INLINE packet filled(vec x) {
    packet p;
    EACH_VECTOR(j) p.v[j] = x;
    return p;
}

enum fold { FOLD_SUM, FOLD_MAX, FOLD_MIN };

INLINE vec combined(enum fold how, vec a, vec b) {
    return how == FOLD_SUM ? a + b : how == FOLD_MAX ? v_maximum(a, b) : v_minimum(a, b);
}

/* Gives each place its group's result. Within a group, the packet is halved until one is left. */
INLINE packet folded(const struct bundle *b, enum fold how, packet p) {
    if (b->g->across)
        return p;
    UNROLL
    for (int half = VECTORS / 2; half; half /= 2) {
        UNROLL
        for (int j = 0; j < half; j++)
            p.v[j] = combined(how, p.v[j], p.v[j + half]);
    }
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        p.v[0] = combined(how, p.v[0], v_permute(p.v[0], v_lane_numbers() ^ half));
    return filled(how == FOLD_SUM ? p.v[0] : v_splat(p.v[0][0]));
}

/* Within one group every vector of a statistic is the same, so only the first is worked out. */
INLINE int distinct(const struct bundle *b) { return b->g->across ? VECTORS : 1; }

/* A bit for each group in whose place the folded `condition` holds. */
INLINE uint64_t groups_where(const struct bundle *b, const packet *condition) {
    if (!b->g->across)
        return ((ivec)condition->v[0])[0] != 0;
    ivec any = {0};
    EACH_VECTOR(j) any |= (ivec)condition->v[j];
    uint64_t found = 0;
    for (int i = 0, end = UNLIKELY(v_total(any)) ? b->width : 0; i < end; i++)
        found |= (uint64_t)(((ivec)condition->v[i / LANES])[i % LANES] != 0) << i;
    return found;
}

/* Sums have two levels, so that no chain of roundings is long. `whole_sums` adds them at the end.
 */
INLINE void carry_sums(const struct cursor *c, packet *recent, packet *total) {
    if (UNLIKELY((c->step + 1) % CHAIN == 0))
        EACH_VECTOR(j) recent->v[j] = v_carry(&total->v[j], recent->v[j]);
}

INLINE packet whole_sums(packet recent, const packet *total) {
    EACH_VECTOR(j) recent.v[j] += total->v[j];
    return recent;
}

/* The sum, the greatest or the least in each place, not yet folded. */
INLINE packet accumulated(const struct bundle *b, enum fold how, bool keeps_nan) {
    const float nothing = how == FOLD_SUM ? 0 : how == FOLD_MAX ? -INFINITY : INFINITY;
    packet recent = filled(v_splat(nothing)), total = recent, buffer;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, nothing, &buffer);
        EACH_VECTOR(j) {
            const vec v = v_load(x + j * LANES);
            recent.v[j] = how == FOLD_MAX && !keeps_nan ? v_max(v, recent.v[j])
                                                        : combined(how, v, recent.v[j]);
        }
        if (how == FOLD_SUM)
            carry_sums(&c, &recent, &total);
    }
    return how == FOLD_SUM ? whole_sums(recent, &total) : recent;
}

/* REDUCE_MOMENTS, not yet folded. */
INLINE void moments(const struct bundle *b, packet center, bool with_y, packet sums[2]) {
    packet first = filled(v_splat(0)), second = first, buffer[2];
    sums[0] = sums[1] = first;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, center.v[0][0], &buffer[0]);
        const float *y = with_y ? read_step(&c, Y, 0, &buffer[1]) : NULL;
        EACH_VECTOR(j) {
            const vec d = v_load(x + j * LANES) - center.v[j];
            const vec other = with_y ? v_load(y + j * LANES) : d;
            first.v[j] += other;
            second.v[j] = v_fma(other, d, second.v[j]);
        }
        carry_sums(&c, &first, &sums[0]);
        carry_sums(&c, &second, &sums[1]);
    }
    sums[0] = whole_sums(first, &sums[0]);
    sums[1] = whole_sums(second, &sums[1]);
}

#endif

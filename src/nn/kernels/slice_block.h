/* Goes through a block of slices a packet at a time. nn/slices.h defines those words. */
#ifndef MLA_NN_KERNELS_SLICE_BLOCK_H
#define MLA_NN_KERNELS_SLICE_BLOCK_H

#include "base/indices.h"
#include "nn/kernels/common.h"
#include "nn/slices.h"

enum { VECTORS = PACKET / LANES };

typedef struct {
    vec v[VECTORS];
} packet;

/* A loop over the vectors of a packet. With 128-bit registers it is not unrolled, since sixteen
 * vectors would not stay in registers anyway. */
#if VECTOR_BYTES > 16
#define EACH_VECTOR(j)                                                                             \
    UNROLL for (int j = 0; j < VECTORS; j++) /* NOLINT(bugprone-macro-parentheses) */
#else
#define EACH_VECTOR(j) for (int j = 0; j < VECTORS; j++) /* NOLINT(bugprone-macro-parentheses) */
#endif

struct slice_block {
    const struct slices *slices;
    ptrdiff_t origin[SLOTS]; /* the offsets of its first element */
    int width;               /* the number of its slices */
    struct range steps;
};

INLINE struct slice_block slice_block_of(const struct slices *s, struct range slices) {
    ASSUME(slices.begin < slices.end && slices.end - slices.begin <= (s->across ? PACKET : 1));
    struct slice_block b = {
        .slices = s, .width = (int)(slices.end - slices.begin), .steps = {0, s->steps}};
    axes_move(&s->kept, 0, slices.begin, b.origin);
    return b;
}

/* The state of an EACH_STEP loop. `within` counts the steps of the current segment. */
struct cursor {
    const struct slice_block *b;
    const ptrdiff_t *offset; /* of the segment */
    int64_t step, segment, within;
    int count; /* of the elements in this packet */
};

INLINE int elements_at(const struct slice_block *b, int64_t within) {
    return b->slices->across
               ? b->width
               : (int)min64(PACKET, b->slices->reduced.axis[0].size - within * PACKET);
}

INLINE void enter_segment(struct cursor *c, ptrdiff_t offset[SLOTS]) {
    memcpy(offset, c->b->origin, sizeof c->b->origin);
    axes_move(&c->b->slices->reduced, 1, c->segment, offset);
    c->offset = offset;
}

INLINE struct cursor first_step(const struct slice_block *b, ptrdiff_t offset[SLOTS]) {
    struct cursor c = {b, b->origin, b->steps.begin, 0, 0, 0};
    if (c.step) {
        c.segment = c.step / b->slices->segment_steps;
        c.within = c.step % b->slices->segment_steps;
        enter_segment(&c, offset);
    }
    c.count = elements_at(b, c.within);
    return c;
}

INLINE void next_step(struct cursor *c, ptrdiff_t offset[SLOTS]) {
    if (++c->step < c->b->steps.end && UNLIKELY(++c->within == c->b->slices->segment_steps)) {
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

/* Returns where each element of vector j of the packet lies within its slice. */
INLINE ivec positions(const struct cursor *c, int j) {
    const struct slices *s = c->b->slices;
    const int64_t first = c->segment * s->reduced.axis[0].size + c->within * PACKET + j * LANES;
    return s->across ? (ivec){0} + (int32_t)c->step
                     : (ivec)((uvec)v_lane_numbers() + (uint32_t)first);
}

INLINE char *step_address(const struct cursor *c, enum slot slot) {
    const struct slices *s = c->b->slices;
    return s->line[slot].data + c->offset[slot] + c->within * s->step_stride[slot];
}

/* Reads a packet of `count` elements. Along a slice, the spare lanes get `fill`, which must change
 * no result. Across slices they repeat the first, so that they raise no flag that it does not. */
static void read_packet(const struct slices *s, enum slot slot, const char *at, int count,
                        float fill, packet *to) {
    if (is_dense_32(&s->line[slot])) {
        const vec spare = v_splat(s->across ? load_real(at) : fill);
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
    PER_VARIANT(nn_read)(&s->line[slot], at, count, (float *)to);
    const vec spare = v_splat(s->across ? to->v[0][0] : fill);
    for (int j = count / LANES; j < VECTORS; j++)
        to->v[j] = j * LANES < count
                       ? v_select(v_lane_numbers() < count - j * LANES, to->v[j], spare)
                       : spare;
}

INLINE bool is_dense_bf16(const struct line *line) {
    return line->type == MULACC_BF16 && line->stride == 2;
}

/* The steps by which a pass across slices prefetches. It is an estimate. */
enum { PREFETCH_STEPS = 8 };

/* Returns the step's packet of an operand: where it lies if that may be, and else in `buffer`. */
INLINE const float *read_step(const struct cursor *c, enum slot slot, float fill, packet *buffer) {
    const struct slices *s = c->b->slices;
    const char *at = step_address(c, slot);
    if (s->across) /* no hardware prefetcher follows strides of a page or more */
        for (ptrdiff_t line = 0; line < PACKET * REAL_BYTES; line += CACHE_LINE)
            prefetch_l1(at + PREFETCH_STEPS * s->step_stride[slot] + line);
    if (LIKELY(is_dense_32(&s->line[slot]) && c->count == PACKET))
        return (const float *)at;
    if (c->count == PACKET && is_dense_bf16(&s->line[slot]))
        EACH_VECTOR(j) buffer->v[j] = v_load_as(MULACC_BF16, at + j * LANES * 2, 2, LANES);
    else
        read_packet(s, slot, at, c->count, fill, buffer);
    return (const float *)buffer;
}

/* Returns where to store the step's output, before calling write_step. */
INLINE float *output_buffer(const struct cursor *c, packet *buffer) {
    return LIKELY(is_dense_32(&c->b->slices->line[OUTPUT]) && c->count == PACKET)
               ? (float *)step_address(c, OUTPUT)
               : (float *)buffer;
}

INLINE void write_step(const struct cursor *c, const float *values, const packet *buffer) {
    if (LIKELY(values != (const float *)buffer))
        return;
    const struct line *line = &c->b->slices->line[OUTPUT];
    if (c->count == PACKET && is_dense_bf16(line))
        EACH_VECTOR(j) v_store_16(step_address(c, OUTPUT) + j * LANES * 2, v_to_bf16(buffer->v[j]));
    else
        PER_VARIANT(nn_write)(values, c->count, line, step_address(c, OUTPUT));
}

/* Returns the first element of one of the block's slices. */
INLINE char *slice_address(const struct slice_block *b, enum slot slot, int slice) {
    return b->slices->line[slot].data + b->origin[slot] + slice * b->slices->line[slot].stride;
}

INLINE packet packet_of(vec x) {
    packet p;
    EACH_VECTOR(j) p.v[j] = x;
    return p;
}

enum fold { FOLD_SUM, FOLD_MAX, FOLD_MIN };

INLINE vec combine(enum fold how, vec a, vec b) {
    switch (how) {
    case FOLD_SUM:
        return a + b;
    case FOLD_MAX:
        return v_maximum(a, b);
    case FOLD_MIN:
        return v_minimum(a, b);
    }
    __builtin_unreachable();
}

/* Gives each lane the result of its slice. Along a slice, the lanes are combined as a tree. */
INLINE packet fold_lanes(const struct slice_block *b, enum fold how, packet p) {
    if (b->slices->across)
        return p;
    UNROLL
    for (int half = VECTORS / 2; half; half /= 2) {
        UNROLL
        for (int j = 0; j < half; j++)
            p.v[j] = combine(how, p.v[j], p.v[j + half]);
    }
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        p.v[0] = combine(how, p.v[0], v_permute(p.v[0], v_lane_numbers() ^ half));
    return packet_of(how == FOLD_SUM ? p.v[0] : v_splat(p.v[0][0]));
}

/* Along a slice, every vector of a statistic is the same, so only the first is worked out. */
INLINE int distinct_vectors(const struct slice_block *b) { return b->slices->across ? VECTORS : 1; }

/* Returns a bit for each slice in whose lane `condition` holds. */
INLINE uint64_t slices_where(const struct slice_block *b, const packet *condition) {
    if (!b->slices->across)
        return ((ivec)condition->v[0])[0] != 0;
    ivec any = {0};
    EACH_VECTOR(j) any |= (ivec)condition->v[j];
    uint64_t found = 0;
    for (int i = 0, end = UNLIKELY(v_total(any)) ? b->width : 0; i < end; i++)
        found |= (uint64_t)(((ivec)condition->v[i / LANES])[i % LANES] != 0) << i;
    return found;
}

/* Sums have two levels, so that no chain of roundings is long. add_levels joins them. */
INLINE void carry_sums(const struct cursor *c, packet *recent, packet *total) {
    if (UNLIKELY((c->step + 1) % CHAIN == 0))
        EACH_VECTOR(j) recent->v[j] = v_carry(&total->v[j], recent->v[j]);
}

INLINE packet add_levels(packet recent, const packet *total) {
    EACH_VECTOR(j) recent.v[j] += total->v[j];
    return recent;
}

/* Returns the sum, the maximum or the minimum of X in each lane. The lanes are not yet folded. */
INLINE packet accumulate(const struct slice_block *b, enum fold how, bool keeps_nan) {
    const float neutral = how == FOLD_SUM ? 0 : how == FOLD_MAX ? -INFINITY : INFINITY;
    packet recent = packet_of(v_splat(neutral)), total = recent, buffer;
    EACH_STEP(c, b) {
        const float *x = read_step(&c, X, neutral, &buffer);
        EACH_VECTOR(j) {
            const vec v = v_load(x + j * LANES);
            recent.v[j] = how == FOLD_MAX && !keeps_nan ? v_max(v, recent.v[j])
                                                        : combine(how, v, recent.v[j]);
        }
        if (how == FOLD_SUM)
            carry_sums(&c, &recent, &total);
    }
    return how == FOLD_SUM ? add_levels(recent, &total) : recent;
}

/* With d = X - center, and y = Y or else d, sums y and y d in each lane. */
INLINE void moments(const struct slice_block *b, packet center, bool with_y, packet sums[2]) {
    packet first = packet_of(v_splat(0)), second = first, buffer[2];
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
    sums[0] = add_levels(first, &sums[0]);
    sums[1] = add_levels(second, &sums[1]);
}

#endif

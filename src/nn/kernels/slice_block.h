/* Goes through a block of slices a tile at a time. nn/slices.h defines those words. */
#ifndef MLA_NN_KERNELS_SLICE_BLOCK_H
#define MLA_NN_KERNELS_SLICE_BLOCK_H

#include "base/indices.h"
#include "nn/kernels/common.h"
#include "nn/slices.h"

/* A number for each slice of a block. The spare lanes of its last vector repeat another slice's, so
 * that they raise no flag that it does not. */
typedef struct {
    _Alignas(CACHE_LINE) float of[WIDEST_BLOCK + MOST_LANES];
} statistic;

/* Holds a tile that is not dense f32 where it lies. */
struct buffer {
    _Alignas(CACHE_LINE) float values[SLICE_TILE];
    const char *source; /* of the tile that it holds, or NULL */
    int64_t rows, columns;
};

struct slice_block {
    const struct slices *slices;
    int64_t first, width;    /* its slices */
    struct range tiles;      /* all of them, unless this is a chunk */
    ptrdiff_t origin[SLOTS]; /* the offsets of its first element */

    /* The current tile. A segment is the tiles along the first reduced loop. */
    int64_t tile, segment, within;
    int64_t rows, columns;
    ptrdiff_t offset[SLOTS]; /* of the segment */
};

/* Starts on the block that begins these slices. */
INLINE void start_block(const struct slices *s, struct range slices, struct slice_block *b) {
    ASSUME(slices.begin < slices.end);
    const int64_t size = s->kept.axis[0].size;
    b->slices = s;
    b->first = slices.begin;
    b->width = min64(min64(s->width, slices.end - slices.begin),
                     size - (s->kept.rank > 1 ? slices.begin % size : slices.begin));
    b->tiles = (struct range){0, s->tiles};
    memset(b->origin, 0, sizeof b->origin);
    axes_move(&s->kept, 0, slices.begin, b->origin);
}

/* Where the current tile starts along the first reduced loop. */
INLINE int64_t tile_start(const struct slice_block *b) { return b->within * b->slices->length; }

INLINE void measure_slice_tile(struct slice_block *b) {
    const struct slices *s = b->slices;
    const int64_t length = min64(s->length, s->reduced.axis[0].size - tile_start(b));
    b->rows = s->across ? length : b->width;
    b->columns = s->across ? b->width : length;
}

INLINE void enter_segment(struct slice_block *b) {
    memcpy(b->offset, b->origin, sizeof b->origin);
    if (b->segment)
        axes_move(&b->slices->reduced, 1, b->segment, b->offset);
}

INLINE void first_slice_tile(struct slice_block *b) {
    b->tile = b->tiles.begin;
    b->segment = b->tile ? b->tile / b->slices->segment_tiles : 0;
    b->within = b->tile - b->segment * b->slices->segment_tiles;
    enter_segment(b);
    measure_slice_tile(b);
}

INLINE void next_slice_tile(struct slice_block *b) {
    if (++b->tile == b->tiles.end)
        return;
    if (++b->within == b->slices->segment_tiles) {
        b->segment++;
        b->within = 0;
        enter_segment(b);
    }
    measure_slice_tile(b);
}

#define EACH_TILE(b) for (first_slice_tile(b); (b)->tile < (b)->tiles.end; next_slice_tile(b))

/* An operand's current tile, where it lies. */
INLINE struct tile operand_tile(const struct slice_block *b, enum slot slot) {
    const struct slices *s = b->slices;
    const struct line *line = &s->line[slot];
    const ptrdiff_t step = s->reduced.axis[0].stride[slot];
    return (struct tile){line->data + b->offset[slot] + tile_start(b) * step,
                         s->across ? step : line->stride, s->across ? line->stride : step,
                         line->type};
}

/* Dense rows of f32, `pitch` bytes apart. */
struct rows {
    char *at;
    ptrdiff_t pitch;
};

INLINE bool is_in_place(const struct tile *t, int64_t columns) {
    return t->type == MULACC_F32 && (t->column == REAL_BYTES || columns == 1);
}

/* Rows in a buffer start on vectors, so that no store overlaps the next row's load. */
INLINE struct rows rows_in(const struct slice_block *b, struct buffer *buffer) {
    return (struct rows){(char *)buffer->values, round_up(b->columns, LANES) * REAL_BYTES};
}

/* Returns an operand's current tile: where it lies if that may be, and else in the buffer. */
INLINE struct rows read_tile(const struct slice_block *b, enum slot slot, struct buffer *buffer) {
    const struct tile t = operand_tile(b, slot);
    if (LIKELY(is_in_place(&t, b->columns)))
        return (struct rows){t.data, t.row};
    const struct rows held = rows_in(b, buffer);
    const bool repeats = !t.row && slot != X; /* Results may take the place of X, row by row. */
    const int64_t rows = repeats ? 1 : b->rows;
    if (buffer->source != t.data || buffer->rows != rows || buffer->columns != b->columns) {
        const struct tile to = {held.at, held.pitch, REAL_BYTES, MULACC_F32};
        PER_VARIANT(cast)(&(struct tile){t.data, t.row, t.column, t.type}, rows, b->columns, &to);
        buffer->source = t.data;
        buffer->rows = rows;
        buffer->columns = b->columns;
    }
    return (struct rows){held.at, repeats ? 0 : held.pitch};
}

/* The operand's elements for the block's slices, as one row. */
INLINE struct tile row_of_slices(const struct slice_block *b, enum slot slot) {
    const struct line *line = &b->slices->line[slot];
    return (struct tile){line->data + b->origin[slot], 0, line->stride, line->type};
}

INLINE void write_statistic(const struct slice_block *b, const statistic *from, enum slot slot) {
    const struct tile values = dense_tile((void *)from, MULACC_F32, 0), to = row_of_slices(b, slot);
    PER_VARIANT(cast)(&values, 1, b->width, &to);
}

INLINE void pad_statistic(const struct slice_block *b, statistic *s) {
    float *last = s->of + (b->width & -LANES);
    if (b->width % LANES)
        v_store(last, v_where(v_below((int)(b->width % LANES)), v_load(last), v_splat(*last)));
}

/* What a pass over a block finds for each slice, with d = X - center. Some find two things. */
enum pass {
    SUM_OF_X,
    MAXIMUM_OF_X, /* These two keep NaN. */
    MINIMUM_OF_X,
    SUM_OF_SQUARES,
    MOMENTS,        /* the sums of d and of d^2 */
    MOMENTS_WITH_Y, /* the sums of Y and of Y d */
    SUM_OF_EXPS,    /* of d, which it also stores */
    OTHER_EXPS      /* 2^64 times that sum without the terms of d = 0, and the number of those */
};

/* The dense operands of a pass over a tile. */
struct pass_operands {
    struct rows x, other; /* The second is Y, or where the exps go. */
    const statistic *center;
};

/* What a pass has found so far. A sum also keeps what adding up the tiles has lost to rounding. */
struct findings {
    statistic found[2], lost[2];
};

/* Returns in lane i the sum or the extreme of all the lanes of v[i], and in the spare lanes that of
 * the first. */
vec PER_VARIANT(nn_fold_rows)(enum pass pass, const vec *v, int count);

/* Joins what the pass finds in the current tile to the findings, or with `starts` replaces them. */
void PER_VARIANT(nn_scan_tile)(enum pass pass, const struct slice_block *b,
                               const struct pass_operands *operands, bool starts,
                               struct findings *f);

/* Leaves in `f->found` the results of a pass over the block's tiles. `buffer` is for X, and for Y
 * the one after it is. The exps go to the output if it is dense f32 and there are several tiles,
 * and else take the place of X in its buffer. */
void PER_VARIANT(nn_scan_block)(enum pass pass, struct slice_block *b, const statistic *center,
                                struct buffer *buffer, struct findings *f);

/* Whether SUM_OF_EXPS leaves them in the output. */
INLINE bool keeps_exps_in_output(const struct slices *s) {
    const struct line *out = &s->line[OUTPUT];
    return s->tiles > 1 && out->type == MULACC_F32 &&
           (s->across ? out->stride : s->reduced.axis[0].stride[OUTPUT]) == REAL_BYTES;
}

INLINE vec exp_of(vec x) { return v_times_exp(v_splat(1), x); }

#endif

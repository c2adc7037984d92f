/* How the gradients reach the tiles of X, Y and OUTPUT, and the one pass that finds their sums. */
#ifndef MLA_NN_TRAINING_KERNELS_SLICE_TILES_H
#define MLA_NN_TRAINING_KERNELS_SLICE_TILES_H

#include "nn/kernels/slice_block.h"
#include "nn/training/kernels/common.h"

/* The type in which the loops see those three. Dense rows of one 16-bit type are taken where they
 * lie, but across slices only for sums alone. In portable code that would only make the library
 * larger. */
INLINE mulacc_type seen_type(const struct slices *s) {
    const mulacc_type type = s->line[X].type;
    bool is_narrow = IS_TUNED && type != MULACC_F32 && !(s->across && s->line[OUTPUT].data);
    for (int slot = OUTPUT; slot <= Y; slot++) {
        const struct line *line = &s->line[slot];
        is_narrow &=
            !line->data || (line->type == type &&
                            (s->across ? line->stride : s->reduced.axis[0].stride[slot]) == 2);
    }
    return is_narrow ? type : MULACC_F32;
}

INLINE struct rows seen_tile(const struct slice_block *b, mulacc_type type, enum slot slot,
                             struct buffer *buffer) {
    if (type == MULACC_F32)
        return read_tile(b, slot, buffer);
    const struct tile t = operand_tile(b, slot);
    return (struct rows){t.data, t.row};
}

INLINE char *element_at(mulacc_type type, struct rows rows, int64_t row, int64_t i) {
    return rows.at + row * rows.pitch + i * type_bytes(type);
}

INLINE vec load_at(mulacc_type type, struct rows rows, int64_t row, int64_t i, int count) {
    return v_load_floats(type, element_at(type, rows, row, i), count);
}

/* The buffers of X, Y and WEIGHT, and the sums of a block's slices. */
struct moments {
    struct buffer x, y, weight;
    statistic sum[MOMENTS_FOUND], lost[MOMENTS_FOUND];
};

INLINE void start_moments(struct moments *m) {
    m->x.source = m->y.source = m->weight.source = NULL;
}

/* Each `enum moment`, or as the first sum only that of X Y, or of Y. */
enum wanted { ALL_MOMENTS, ONLY_XY, ONLY_Y };

/* Sets the sums, whose spare lanes are 0. Only ALL_MOMENTS reads the centers. */
void PER_VARIANT(find_moments)(enum wanted wanted, struct slice_block *b, const float *centers,
                               struct moments *m);

#endif

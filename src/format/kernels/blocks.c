/* Decodes the micro-panels of block_matrix.h to exactly the values of block_format.h's formula. */
#include "format/kernels/blocks.h"

#include "format/kernels/values.h"

INLINE void levels_of_quad(enum coding c, uvec codes, byte_vec recoder, vec level[4]) {
    if (c >= E4M3)
        floats_of_quad(c, codes, level);
    else
        codes = recode(c, codes, recoder);
    UNROLL
    for (int t = 0; t < 4; t++)
        if (c < E4M3)
            level[t] = v_to_float(v_field(codes, 8 * t, 8));
        else if (c == E4M3)
            level[t] *= (real)E4M3_OVER_F16;
}

/* Decodes one vector of columns of the slice at a step of a block row. */
INLINE void decode_slice(enum coding c, const struct block_matrix *m,
                         const struct block_format *format, const char *row, int step, int j,
                         float *to) {
    const char *slice = row + m->slices_at + step / SLICE_STEPS * m->slice_bytes + j * REAL_BYTES;
    const byte_vec recoder = recoder_of(c, format, 0);
    vec scale = {0}, offset = {0};
    UNROLL
    for (int q = 0; q < SLICE_QUADS; q++) {
        if (q == 0 || (4 * q == MIN_GROUP_WEIGHTS && format->group_weights == MIN_GROUP_WEIGHTS)) {
            scales_of_group(m, format, row, step + 4 * q, j, 1, &scale);
            if (format->has_offset)
                offsets_of_group(m, format, row, step + 4 * q, j, 1, &offset);
        }
        vec value[4];
        levels_of_quad(c, codes_of_quad(c, slice, m->nr * REAL_BYTES, q), recoder, value);
        UNROLL
        for (int t = 0; t < 4; t++)
            value[t] *= scale;
        if (format->has_offset) {
            UNROLL
            for (int t = 0; t < 4; t++)
                value[t] += offset;
        }
        UNROLL
        for (int t = 0; t < 4; t++, to += m->nr)
            v_store(to, value[t]);
    }
}

INLINE void decode(enum coding c, const struct block_matrix *from, int64_t index, int64_t l,
                   int64_t steps, struct range columns, float *to) {
    const struct block_matrix m = *from; /* These copies cannot alias the stores. */
    const struct block_format format = *m.format;
    for (const int64_t end = l + steps; l < end; l += SLICE_STEPS, to += SLICE_STEPS * m.nr)
        for (int j = (int)columns.begin / LANES * LANES; j < columns.end; j += LANES)
            decode_slice(c, &m, &format, block_row_at(&m, index, l),
                         (int)(l & (format.weights - 1)), j, to + j);
}

void PER_VARIANT(decode_values)(const struct block_matrix *from, int64_t index, int64_t l,
                                int64_t steps, struct range columns, void *to) {
    ASSUME(l % SLICE_STEPS == 0 && steps % SLICE_STEPS == 0 && from->nr % LANES == 0);
    WITH_CODING(from->format, decode, from, index, l, steps, columns, to);
}

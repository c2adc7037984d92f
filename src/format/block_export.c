/* Each get_ function here undoes the put_ function of the same name in block_matrix.c. */
#include "format/block_export.h"

#include <string.h>

/* Reads a plane of `bits` bits into a slice's codes, from bit `first` up. The low plane comes
 * first, and clears the bits above it. */
INLINE void get_plane(const char *from, ptrdiff_t stride, int first, int bits, uint8_t *codes) {
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101;
    UNROLL
    for (int w = 0; w < bits; w++) {
        uint32_t word;
        memcpy(&word, from + w * stride, sizeof word);
        UNROLL
        for (int q = 0; q < 8 / bits; q++, codes += 4) {
            uint32_t quad = 0;
            if (first)
                memcpy(&quad, codes, sizeof quad);
            quad |= (word >> q * bits & mask) << first;
            memcpy(codes, &quad, sizeof quad);
        }
    }
}

static void get_slice(const char *from, ptrdiff_t stride, int code_bits, uint8_t *codes) {
    const int low = low_plane_bits(code_bits);
    if (low == 8)
        get_plane(from, stride, 0, 8, codes);
    else if (low == 4)
        get_plane(from, stride, 0, 4, codes);
    else
        get_plane(from, stride, 0, 2, codes);
    if (code_bits == low + 2)
        get_plane(from + low * stride, stride, low, 2, codes);
    else if (code_bits == low + 1)
        get_plane(from + low * stride, stride, low, 1, codes);
}

/* Gets the block in column j of a block row. */
static void get_block(const struct block_matrix *m, const char *row, int j,
                      struct block_parts *parts) {
    const struct block_format *format = m->format;
    const int bytes = (int)m->offset_at / m->nr;
    parts->scale = 0;
    for (int i = 0; i < bytes; i++)
        parts->scale |= (uint32_t)(uint8_t)row[j * bytes + i] << 8 * i;
    if (format->has_offset)
        memcpy(&parts->offset, row + m->offset_at + j * sizeof parts->offset, sizeof parts->offset);

    for (int g = 0; m->group_bytes && g < format->weights >> m->group_shift; g++) {
        const uint8_t *entry = (const uint8_t *)row + m->groups_at + g * m->group_bytes + j;
        const bool shared = format->has_offset && format->group_type == GROUP_NIBBLES;
        parts->group_scales[g] = (int8_t)(shared ? *entry & 15 : *entry);
        if (format->has_offset)
            parts->group_offsets[g] = shared ? *entry >> 4 : entry[m->nr];
    }
    for (int s = 0; s < format->weights / SLICE_STEPS; s++)
        get_slice(row + m->slices_at + s * m->slice_bytes + j * sizeof(uint32_t),
                  m->nr * (ptrdiff_t)sizeof(uint32_t), format->code_bits,
                  parts->codes + s * SLICE_STEPS);
}

void mla_export_block_micropanel(const struct block_matrix *from, int64_t index, uint8_t *to,
                                 int columns) {
    ASSUME(columns > 0 && columns <= from->nr);
    const struct block_format *format = from->format;
    const int64_t blocks = from->micropanel_bytes / from->block_row_bytes;
    const char *const micropanel = block_row_at(from, index, 0);
    struct block_parts parts = {0};
    for (int64_t block = 0; block < blocks; block++)
        for (int j = 0; j < columns; j++) {
            get_block(from, micropanel + block * from->block_row_bytes, j, &parts);
            format->serialise(&parts, to + (j * blocks + block) * format->bytes);
        }
}

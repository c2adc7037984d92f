/* Lays out a matrix in a block format, and fills it from a file's blocks. */
#include "format/block_matrix.h"

#include <string.h>

static int scale_bytes(enum scale_type type) {
    switch (type) {
    case SCALE_F16:
        return 2;
    case SCALE_F32:
        return 4;
    case SCALE_EXPONENT:
        return 1;
    }
    __builtin_unreachable();
}

static int group_entry_bytes(const struct block_format *format) {
    switch (format->group_type) {
    case NO_GROUP_SCALES:
        return 0;
    case GROUP_BYTES:
        return 1 + format->has_offset;
    case GROUP_NIBBLES:
        return 1;
    }
    __builtin_unreachable();
}

struct block_matrix mla_block_matrix(const struct block_format *format, int64_t k, int nr) {
    ASSUME(k % format->weights == 0 && nr <= MAX_BLOCK_NR);
    struct block_matrix m = {.format = format,
                             .nr = nr,
                             .block_shift = __builtin_ctz(format->weights),
                             .group_shift = __builtin_ctz(format->group_weights),
                             .offset_at = nr * scale_bytes(format->scale_type),
                             .group_bytes = nr * group_entry_bytes(format),
                             .slice_bytes = nr * format->code_bits * SLICE_STEPS / 8};
    m.groups_at = m.offset_at + (format->has_offset ? nr * (int)sizeof(uint16_t) : 0);
    m.slices_at = m.groups_at + format->weights / format->group_weights * m.group_bytes;
    m.block_row_bytes = m.slices_at + format->weights / SLICE_STEPS * m.slice_bytes;
    m.micropanel_bytes = k / format->weights * m.block_row_bytes;
    return m;
}

/* Writes `bits` bits of a slice's codes, from bit `first` up, as words that are `stride` apart. */
INLINE void put_plane(const uint8_t *codes, int first, int bits, char *to, ptrdiff_t stride) {
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101;
    UNROLL
    for (int w = 0; w < bits; w++) {
        uint32_t word = 0;
        UNROLL
        for (int q = 0; q < 8 / bits; q++, codes += 4) {
            uint32_t quad;
            memcpy(&quad, codes, sizeof quad);
            word |= (quad >> first & mask) << q * bits;
        }
        memcpy(to + w * stride, &word, sizeof word);
    }
}

static void put_slice(const uint8_t *codes, int code_bits, char *to, ptrdiff_t stride) {
    const int low = low_plane_bits(code_bits);
    if (low == 8)
        put_plane(codes, 0, 8, to, stride);
    else if (low == 4)
        put_plane(codes, 0, 4, to, stride);
    else
        put_plane(codes, 0, 2, to, stride);
    if (code_bits == low + 2)
        put_plane(codes, low, 2, to + low * stride, stride);
    else if (code_bits == low + 1)
        put_plane(codes, low, 1, to + low * stride, stride);
}

/* Puts a block into column j of a block row. */
static void put_block(const struct block_matrix *m, const struct block_parts *parts, char *row,
                      int j) {
    const struct block_format *format = m->format;
    const int bytes = scale_bytes(format->scale_type);
    for (int i = 0; i < bytes; i++)
        row[j * bytes + i] = (char)(parts->scale >> 8 * i);
    if (format->has_offset)
        memcpy(row + m->offset_at + j * sizeof parts->offset, &parts->offset, sizeof parts->offset);

    for (int g = 0; m->group_bytes && g < format->weights >> m->group_shift; g++) {
        char *entry = row + m->groups_at + g * m->group_bytes + j;
        *entry = (char)parts->group_scales[g];
        if (format->has_offset && format->group_type == GROUP_NIBBLES)
            *entry = (char)(*entry | parts->group_offsets[g] << 4);
        else if (format->has_offset)
            entry[m->nr] = (char)parts->group_offsets[g];
    }
    for (int s = 0; s < format->weights / SLICE_STEPS; s++)
        put_slice(parts->codes + s * SLICE_STEPS, format->code_bits,
                  row + m->slices_at + s * m->slice_bytes + j * sizeof(uint32_t),
                  m->nr * (ptrdiff_t)sizeof(uint32_t));
}

static bool is_infinite_f16(uint32_t bits) { return (bits & 0x7fff) == 0x7c00; }

/* NaN is not extreme, since every microkernel gives NaN for it. */
static bool is_extreme(const struct block_format *format, const struct block_parts *parts) {
    if (format->has_offset && is_infinite_f16(parts->offset))
        return true;
    switch (format->scale_type) {
    case SCALE_F16:
        return is_infinite_f16(parts->scale);
    case SCALE_F32: {
        const uint32_t size = parts->scale & 0x7fffffff;
        return size > (127U + LARGEST_USUAL_EXPONENT) << 23 && size <= 0x7f800000;
    }
    case SCALE_EXPONENT:
        return parts->scale > 128 + LARGEST_USUAL_EXPONENT;
    }
    __builtin_unreachable();
}

bool mla_pack_block_micropanel(const struct block_matrix *to, int64_t index, const uint8_t *from,
                               int columns) {
    ASSUME(columns > 0 && columns <= to->nr);
    const struct block_format *format = to->format;
    const int64_t blocks = to->micropanel_bytes / to->block_row_bytes;
    char *const micropanel = block_row_at(to, index, 0);
    if (columns < to->nr)
        memset(micropanel, 0, to->micropanel_bytes);
    bool any_extreme = false;
    for (int64_t block = 0; block < blocks; block++)
        for (int j = 0; j < columns; j++) {
            struct block_parts parts;
            format->parse(from + (j * blocks + block) * format->bytes, &parts);
            put_block(to, &parts, micropanel + block * to->block_row_bytes, j);
            any_extreme |= is_extreme(format, &parts);
        }
    return any_extreme;
}

/* Decodes the micro-panels of block_matrix.h, for any descriptor. Lanes are columns throughout, so
 * nothing moves between them. */
#include "format/block_matrix.h"
#include "format/kernels/values.h"

typedef uint8_t byte_vec __attribute__((vector_size(VECTOR_BYTES)));

/* Each byte of `codes` is below 16, and each 16 bytes of `table` are the same. */
INLINE byte_vec look_up_bytes(byte_vec table, byte_vec codes) {
#if defined(ISA_AVX512)
    return (byte_vec)_mm512_shuffle_epi8((__m512i)table, (__m512i)codes);
#elif defined(ISA_AVX2)
    return (byte_vec)_mm256_shuffle_epi8((__m256i)table, (__m256i)codes);
#elif defined(ISA_NEON)
    return vqtbl1q_u8(table, codes);
#else
    for (int i = 0; i < VECTOR_BYTES; i++)
        codes[i] = table[codes[i]];
    return codes;
#endif
}

/* Returns quad q of a plane of `bits` bits, moved up to bit `first` of each byte. */
INLINE uvec quad_of_plane(const uvec *words, int bits, int q, int first) {
    const int from = q % (8 / bits) * bits;
    const uvec word = words[q / (8 / bits)];
    return (from >= first ? word >> (from - first) : word << (first - from)) &
           (((1U << bits) - 1) << first) * 0x01010101;
}

/* Decodes one vector of columns of a slice. Rows of words are `stride` apart on both sides. */
INLINE void decode_slice(int code_bits, bool has_table, byte_vec table_or_zero, const char *from,
                         ptrdiff_t stride, char *to) {
    const int low = low_plane_bits(code_bits), high = code_bits - low;
    uvec words[8];
    UNROLL
    for (int w = 0; w < code_bits; w++)
        words[w] = v_load_words(from + w * stride);
    UNROLL
    for (int q = 0; q < SLICE_QUADS; q++, to += stride) {
        uvec codes = quad_of_plane(words, low, q, 0);
        if (high)
            codes |= quad_of_plane(words + low, high, q, low);
        v_store_words(to, (uvec)(has_table ? look_up_bytes(table_or_zero, (byte_vec)codes)
                                           : (byte_vec)codes - table_or_zero));
    }
}

INLINE vec block_scales(enum scale_type type, const char *row, int j) {
    switch (type) {
    case SCALE_F16:
        return v_load_f16(row + 2 * j);
    case SCALE_F32:
        return v_load(row + 4 * j);
    case SCALE_EXPONENT: { /* The two smallest are subnormal. */
        const uvec e = v_load_8(row + j);
        return (vec)v_choose((ivec)e < 2, (e + 1) << 21, (e - 1) << 23);
    }
    }
    __builtin_unreachable();
}

/* Multiplies the two levels out, for group g of a block row and one vector of columns from j on. */
INLINE void decode_group(const struct block_matrix *m, const struct block_format *format,
                         const char *row, int64_t g, int j, float *scales, float *offsets) {
    const char *entries = row + m->groups_at + g * m->group_bytes + j;
    const enum group_type type = format->group_type;
    vec scale = block_scales(format->scale_type, row, j);
    if (type != NO_GROUP_SCALES)
        scale *= v_to_float(type == GROUP_BYTES ? v_field(v_load_8(entries), 0, 8)
                                                : (ivec)v_load_8(entries) & 15);
    v_store(scales + j, scale);
    if (!format->has_offset)
        return;
    vec offset = v_load_f16(row + m->offset_at + 2 * j);
    if (type != NO_GROUP_SCALES)
        offset *= v_to_float(
            (ivec)(type == GROUP_BYTES ? v_load_8(entries + m->nr) : v_load_8(entries) >> 4));
    v_store(offsets + j, offset);
}

static void decode_groups(const struct block_matrix *from, int64_t index, int64_t l, int64_t steps,
                          float *scales, float *offsets) {
    const struct block_matrix m = *from; /* These copies cannot alias the stores. */
    const struct block_format format = *m.format;
    const int64_t first = l >> m.group_shift, last = (l + steps - 1) >> m.group_shift;
    for (int64_t group = first; group <= last; group++) {
        const int64_t step = group << m.group_shift;
        const char *row = block_row_at(&m, index, step);
        for (int j = 0; j < m.nr; j += LANES)
            decode_group(&m, &format, row, (step & (format.weights - 1)) >> m.group_shift, j,
                         scales, offsets);
        scales += m.nr;
        offsets = format.has_offset ? offsets + m.nr : NULL;
    }
}

INLINE void decode_slices(int code_bits, bool has_table, const struct block_matrix *from,
                          int64_t index, int64_t l, int64_t steps, char *to) {
    const struct block_matrix m = *from;
    const ptrdiff_t stride = m.nr * REAL_BYTES;
    const int64_t in_block = m.format->weights - 1;
    byte_vec table_or_zero = (byte_vec){0} + (uint8_t)m.format->zero;
    for (int at = 0; has_table && at < VECTOR_BYTES; at += (int)sizeof m.format->table)
        memcpy((char *)&table_or_zero + at, m.format->table, sizeof m.format->table);
    for (const int64_t end = l + steps; l < end; l += SLICE_STEPS, to += SLICE_QUADS * stride) {
        const char *slice =
            block_row_at(&m, index, l) + m.slices_at + (l & in_block) / SLICE_STEPS * m.slice_bytes;
        for (ptrdiff_t at = 0; at < stride; at += VECTOR_BYTES)
            decode_slice(code_bits, has_table, table_or_zero, slice + at, stride, to + at);
    }
}

void PER_VARIANT(decode_levels)(const struct block_matrix *from, int64_t index, int64_t l,
                                int64_t steps, char *words, float *scales, float *offsets) {
    ASSUME(l % SLICE_STEPS == 0 && steps % SLICE_STEPS == 0 && from->nr % LANES == 0);
    const struct block_format *format = from->format;
    ASSUME(offsets || !format->has_offset);
    decode_groups(from, index, l, steps, scales, offsets);
    if (format->level_type == LEVEL_TABLE) {
        ASSUME(format->code_bits == 4);
        decode_slices(4, true, from, index, l, steps, words);
        return;
    }
    switch (format->code_bits) {
    case 2:
        decode_slices(2, false, from, index, l, steps, words);
        break;
    case 3:
        decode_slices(3, false, from, index, l, steps, words);
        break;
    case 4:
        decode_slices(4, false, from, index, l, steps, words);
        break;
    case 5:
        decode_slices(5, false, from, index, l, steps, words);
        break;
    case 6:
        decode_slices(6, false, from, index, l, steps, words);
        break;
    case 8:
        decode_slices(8, false, from, index, l, steps, words);
        break;
    default:
        ASSUME(false);
    }
}

/* Returns the levels in byte t of the words. */
INLINE vec levels_of(enum level_type type, uvec words, int t) {
    const uvec code = words >> 8 * t & 0xff;
    switch (type) {
    case LEVEL_INTEGER:
    case LEVEL_TABLE:
        return v_to_float(v_field(words, 8 * t, 8));
    case LEVEL_E4M3: { /* In an f16 the same fields stand for 2^-8 as much, subnormals included. */
        const uvec nan = (uvec)((code & 0x7f) == 0x7f) & 0x7e00;
        return v_from_f16((code & 0x80) << 8 | (code & 0x7f) << 7 | nan) * 256;
    }
    case LEVEL_E5M2:
        return v_from_f16(code << 8);
    }
    __builtin_unreachable();
}

/* Applies scales, and offsets unless they are NULL, to what decode_levels wrote. */
INLINE void scale_levels(enum level_type type, const struct block_matrix *m, int64_t steps,
                         const char *words, const float *scales, const float *offsets, float *to) {
    const int nr = m->nr, group_shift = m->group_shift;
    for (int64_t l = 0; l < steps; l += 4, to += 4 * nr)
        for (int j = 0; j < nr; j += LANES, words += VECTOR_BYTES) {
            const int64_t entry = (l >> group_shift) * nr + j;
            const vec scale = v_load(scales + entry);
            const uvec quad = v_load_words(words);
            UNROLL
            for (int t = 0; t < 4; t++) {
                const vec scaled = levels_of(type, quad, t) * scale;
                v_store(to + t * nr + j, offsets ? scaled + v_load(offsets + entry) : scaled);
            }
        }
}

/* The levels pass through L1 in chunks. A chunk starts a group, or else is a single slice. */
void PER_VARIANT(decode_values)(const struct block_matrix *from, int64_t index, int64_t l,
                                int64_t steps, float *to) {
    enum { CHUNK = MAX_GROUP_WEIGHTS, ENTRIES = CHUNK / MIN_GROUP_WEIGHTS * MAX_BLOCK_NR };
    _Alignas(CACHE_LINE) char words[CHUNK * MAX_BLOCK_NR];
    _Alignas(CACHE_LINE) float scales[ENTRIES], offsets[ENTRIES];
    const struct block_format *format = from->format;
    const float *const added = format->has_offset ? offsets : NULL;
    for (int64_t count; steps; steps -= count, l += count, to += count * from->nr) {
        count = min64(steps, l % CHUNK ? SLICE_STEPS : CHUNK);
        PER_VARIANT(decode_levels)(from, index, l, count, words, scales, offsets);
        if (is_scaled_s8(format))
            scale_levels(LEVEL_INTEGER, from, count, words, scales, NULL, to);
        else
            scale_levels(format->level_type, from, count, words, scales, added, to);
    }
}

/* What the files share that multiply a quantised A by weights in a block format, in integers.
 *
 * A row of A has a scale for each block. Sums are taken in groups of 16 or 32 steps, and every
 * microkernel on every ISA computes exactly this, so neither the CPU nor m changes a bit:
 *
 *     for each block
 *         part = 0
 *         for each group
 *             part = fma(the integer sum of a * level, scale, part)
 *             part = fma(the integer sum of a, offset, part)          if there are offsets
 *         total = fma(part, A's scale, total)
 *
 * x86 wants one side of a product of bytes unsigned. So the bytes that stand for B are the levels
 * plus a bias, and a group's accumulators start at minus the bias times the sum of A.
 *
 * With BYTE_PAIRS, an x86 without VNNI keeps each sum as two s16 halves, one for each pair of steps
 * in a quad. That is twice as fast as widening both sides, but the levels must be small. */
#ifndef MLA_GEMM_KERNELS_BLOCKS_INTEGERS_H
#define MLA_GEMM_KERNELS_BLOCKS_INTEGERS_H

#include "format/kernels/blocks.h"
#include "gemm/kernels/tile_loops.h"
#include "simd/dot.h"

convert_a_function PER_VARIANT(quantise_for_blocks);
microkernel_function PER_VARIANT(multiply_few_by_blocks);

#if defined(BYTE_PAIRS)
enum { IN_HALVES = true, A_STEP_BYTES = 1, WIDE_BIAS = 16 };
#elif defined(DOT_S16)
enum { IN_HALVES = false, A_STEP_BYTES = 2, WIDE_BIAS = 128 };
#elif defined(DOT_VNNI)
enum { IN_HALVES = false, A_STEP_BYTES = 1, WIDE_BIAS = 128 };
#else
enum { IN_HALVES = false, A_STEP_BYTES = 1, WIDE_BIAS = 0 };
#endif

enum {
    LARGEST_A = 127,
    SUMMARY_BYTES = sizeof(struct block_summary),
    /* The shortest group, which is half a slice. */
    SHORT_GROUP_QUADS = MIN_GROUP_WEIGHTS / 4
};

/* ---- Levels ---- */

/* Whether the codes themselves are the bytes. Any others have WIDE_BIAS. */
INLINE bool has_short_codes(enum coding c) { return c <= CODES_6; }

static inline int bias_of(const struct block_format *format) {
    return has_short_codes(coding_of(format)) ? format->zero : WIDE_BIAS;
}

/* Levels of 0 to 31 would overflow the halves. So those take the sums of levels that are lower by
 * this much, and the difference is added back, exactly, in f32. */
enum { LOWERING = 16 };

static inline bool lowers_levels(const struct block_format *format) {
    return IN_HALVES && format->has_offset && format->code_bits == 5 &&
           format->group_weights >= SLICE_STEPS;
}

INLINE uvec bytes_of_quad(enum coding c, const char *slice, int q, byte_vec recoder) {
    const uvec codes = codes_of_quad(c, slice, NR_BYTES, q);
    return has_short_codes(c) ? codes : recode(c, codes, recoder);
}

/* ---- Sums ---- */

/* A quad of bytes makes A_STEP_BYTES operands for the instruction. */
INLINE uvec operand_of(uvec bytes, int part) {
    typedef uint16_t halves_vec __attribute__((vector_size(VECTOR_BYTES)));
    if (A_STEP_BYTES == 1)
        return bytes;
    return v_as_dot_b(part ? (uvec)((halves_vec)bytes >> 8) : bytes & 0x00ff00ff);
}

INLINE vec add_products(vec sum, uvec a, uvec b) {
#if defined(BYTE_PAIRS) /* The halves wrap on the way, and end within their range. */
    uvec products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(b), "v"(a));
    return sum;
#elif defined(DOT_VNNI)
    return v_dot(sum, b, a);
#else
    return v_dot(sum, a, b);
#endif
}

INLINE vec value_of_sum(vec sum) {
#if defined(BYTE_PAIRS)
    static const uint32_t ones[] = {0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001,
                                    0x10001, 0x10001, 0x10001, 0x10001, 0x10001, 0x10001,
                                    0x10001, 0x10001, 0x10001, 0x10001};
    __asm__("vpmaddwd %1, %0, %0" : "+v"(sum) : "m"(*(const any_vec *)ones));
#endif
    return v_to_float((ivec)sum);
}

/* The same where levels may have been lowered. `a_sum` is the sum of the group's A. */
INLINE vec restored_sum(bool lowered, vec sum, vec a_sum) {
    return lowered ? v_fma(a_sum, v_splat(LOWERING), value_of_sum(sum)) : value_of_sum(sum);
}

/* Whether a block is one group with a scale of 11 bits. */
static inline bool is_single_group(const struct block_format *format) {
    return format->weights == SLICE_STEPS && format->group_type == NO_GROUP_SCALES &&
           format->scale_type == SCALE_F16;
}

/* The accumulators of such a block also start at the bits of this f32, 1.5 * 2^23, so that as f32
 * they are it plus the sum. Its product with the scale is exact, and so one FMA both converts and
 * scales a sum, with the rounding of a plain multiplication. */
enum { ANCHOR = 12582912, ANCHOR_BITS = 0x4b400000 };

static inline uint32_t anchor_bits_of(const struct block_format *format) {
    return !IN_HALVES && is_single_group(format) ? ANCHOR_BITS : 0;
}

/* ---- Rows of A ---- */

/* A place along k. Each row has a register, so that every address is one plus a constant. */
struct place {
    const char *a[MR], *b;
};

INLINE struct place place_at(int rows, const struct microkernel_args *args, int64_t row,
                             const char *b) {
    struct place at = {.b = b};
    UNROLL
    for (int i = 0; i < rows; i++)
        at.a[i] = in_register(args->a + (row + i) * args->a_row);
    return at;
}

INLINE void advance_a(int rows, struct place *at, ptrdiff_t bytes) {
    UNROLL
    for (int i = 0; i < rows; i++)
        at->a[i] = in_register(at->a[i] + bytes);
}

/* A group's summary follows its steps. These are the places of its members, from its start. */
enum {
    START = offsetof(struct block_summary, start),
    SUM = offsetof(struct block_summary, sum),
    SCALE = offsetof(struct block_summary, scale)
};

INLINE vec word_of_a(const struct place *at, int i, ptrdiff_t offset) {
    return v_splat(load_real(at->a[i] + offset));
}

/* Multiplies a row of operands by the word at `offset` in each row of A. */
INLINE void multiply_operands(int rows, int vectors, accumulators acc, const struct place *at,
                              int offset, const uvec *column) {
    UNROLL
    for (int i = 0; i < rows; i++) {
        const uvec word = (uvec)word_of_a(at, i, offset);
        UNROLL
        for (int j = 0; j < vectors; j++)
            acc[i][j] = add_products(acc[i][j], word, column[j]);
    }
}

#endif

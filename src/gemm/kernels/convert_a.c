/* Puts rows of A, of any type and strides, into the form that a microkernel reads. */
#include <float.h>
#include <math.h>

#include "format/kernels/values.h"
#include "gemm/kernels/parts.h"
#include "gemm/pack/copy.h"

typedef uint64_t pairs __attribute__((vector_size(VECTOR_BYTES)));

/* Zeros follow each row up to a multiple of PADDING steps, a whole vector of any ISA. */
enum { PADDING = 16, LARGEST_GROUP = 128 };

void PER_VARIANT(round_to_tf32)(char *panel, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES)
        v_store(panel + at, v_to_tf32(v_load(panel + at)));
}

/* In each 64 bits, exchanges the bits under `mask` with those `distance` above them. */
INLINE pairs exchange(pairs x, uint64_t mask, int distance) {
    const pairs differing = (x ^ x >> distance) & mask;
    return x ^ differing ^ differing << distance;
}

static void reorder(enum row_type type, char *row, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
        pairs x = (pairs)v_load(row + at);
        if (type == ROW_OCTETS)
            x = exchange(x, 0x0000ff000000ff00, 8);
        v_store(row + at, (vec)exchange(x, 0xffff0000, 16));
    }
}

/* Returns the sum of the bytes as they are written, if `sums`. */
INLINE int32_t move_bytes(const char *from, int64_t k, bool flips, bool to_signed, bool sums,
                          char *to) {
    const uint32_t flip = flips ? 0x80808080 : 0, unsign = to_signed ? 0x80808080 : 0;
    uvec sum = {0};
    int64_t at = 0;
    for (; at < k; at += VECTOR_BYTES) {
        uvec words;
        if (LIKELY(at + VECTOR_BYTES <= k)) {
            words = v_load_words(from + at) ^ flip;
        } else {
            char last[VECTOR_BYTES];
            memset(last, (int)flip, sizeof last);
            words = v_load_words(memcpy(last, from + at, k - at)) ^ flip;
        }
        v_store_words(to + at, words);
        if (sums)
            sum += v_sum_of_bytes(words ^ unsign);
    }
    return sums ? v_total((ivec)sum) - (to_signed ? 128 * (int32_t)at : 0) : 0;
}

static int32_t widen_bytes(const char *from, int64_t k, bool is_signed, int32_t zero, char *to) {
    const int32_t flip = is_signed ? 128 : 0;
    ivec sum = {0};
    for (int64_t at = 0; at < k; at += LANES) {
        const int count = lanes_left(k, at);
        ivec x = ((ivec)v_load_codes(8, from + at, 1, count) ^ flip) - (flip + zero);
        if (count < LANES)
            x &= v_lane_numbers() < count;
        v_store_16(to + 2 * at, (uvec)x & 0xffff);
        sum += x;
    }
    return v_total(sum);
}

/* A group that is not finite gets the scale NaN, which reaches every output of its row. */
static struct row_summary quantise(const float *x, int64_t count, bool wide, char *to) {
    ivec most = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        const ivec size = (ivec)v_abs(v_load(x + at));
        most = (ivec)v_select(size > most, (vec)size, (vec)most);
    }
    const int32_t bits = v_greatest(most), finite = bits < 0x7f800000 ? -1 : 0;
    float size;
    memcpy(&size, &(int32_t){bits & finite}, sizeof size);
    const float scale = size / 127 > FLT_MIN ? size / 127 : FLT_MIN;
    ivec sum = {0};
    for (int64_t at = 0; at < count; at += LANES) {
        const ivec q = v_to_int(v_round((vec)((ivec)v_load(x + at) & finite) / scale));
        if (wide)
            v_store_16(to + 2 * at, (uvec)q & 0xffff);
        else
            v_store_8(to + at, (uvec)q & 0xff);
        sum += q;
    }
    /* Products with a scale of FLT_MIN would be subnormal, and slow. */
    return (struct row_summary){v_total(sum), .scale = !finite ? NAN : bits ? scale : 0};
}

/* Converts `count` adjacent elements, which are the row's steps from l on. */
static void convert_steps(const struct operand_block *a, const char *from, int64_t l, int64_t count,
                          const struct row_form *form, char *row) {
    const struct run run = {.codes = {(char *)from, type_bytes(a->type), a->type, false}};
    struct row_summary *summaries = (struct row_summary *)(row + form->summaries);
    const bool wide = form->type == ROW_S16, to_signed = form->type == ROW_S8;
    if (form->group_shift) {
        _Alignas(VECTOR_BYTES) float values[RUN_BLOCK];
        const int64_t group = INT64_C(1) << form->group_shift;
        for (int64_t at = 0; at < count; at += group) {
            const struct run rest = run_after(run, at);
            if (at % RUN_BLOCK == 0)
                PER_VARIANT(read)(&rest, min64(RUN_BLOCK, count - at), values);
            summaries[(l + at) >> form->group_shift] = quantise(
                values + at % RUN_BLOCK, min64(group, count - at), wide, row + ((l + at) << wide));
        }
    } else if (form->type <= ROW_TF32) {
        PER_VARIANT(read)(&run, count, (float *)row + l);
    } else if (form->type == ROW_BF16) {
        memcpy(row + 2 * l, from, 2 * count);
    } else if (wide) {
        summaries->sum +=
            widen_bytes(from, count, a->type == MULACC_S8, summaries->zero, row + 2 * l);
    } else {
        const bool flips = to_signed != (a->type == MULACC_S8);
        summaries->sum += form->sums ? move_bytes(from, count, flips, to_signed, true, row + l)
                                     : move_bytes(from, count, flips, to_signed, false, row + l);
    }
}

INLINE int64_t padded_steps(int64_t k, const struct row_form *form) {
    const int64_t unit = max64(PADDING, form->k_unit);
    return (k + unit - 1) & -unit;
}

static void start_row(const struct operand_block *a, int64_t i, int64_t k,
                      const struct row_form *form, char *row) {
    const int64_t bytes = row_step_bytes(form->type), padded = padded_steps(k, form);
    for (int64_t at = k * bytes & -16; at < padded * bytes; at += 16)
        store_piece(row + at, (piece){0});
    if (!is_byte(a->type))
        return;
    struct row_summary summary = {0};
    if (a->zero.data) {
        const char *zero = view_at(a->zero, i, 0).data; /* in range, so its low byte says it all */
        summary.zero = a->type == MULACC_S8 ? (int8_t)*zero : (uint8_t)*zero;
    }
    if (form->type == ROW_U8 && a->type == MULACC_S8)
        summary.zero += 128;
    if (form->type == ROW_S8 && a->type == MULACC_U8)
        summary.zero -= 128;
    memcpy(row + form->summaries, &summary, sizeof summary);
}

static void end_row(int64_t k, const struct row_form *form, char *row) {
    if (form->type == ROW_TF32)
        PER_VARIANT(round_to_tf32)(row, k * REAL_BYTES);
    if (form->type == ROW_S16 || form->type == ROW_OCTETS)
        reorder(form->type, row, round_up(k, 8) * row_step_bytes(form->type));
}

/* Rows that are not contiguous are first gathered. This takes one element at a time. */
static void convert_scattered(const struct operand_block *a, int64_t m, int64_t k,
                              const struct row_form *form, char *to, ptrdiff_t row) {
    _Alignas(CACHE_LINE) char steps[RUN_BLOCK * sizeof(float)];
    for (int64_t i = 0; i < m; i++)
        for (int64_t l = 0; l < k; l += RUN_BLOCK) {
            const int64_t count = min64(RUN_BLOCK, k - l);
            const struct view from = view_at(a->codes, i, l);
            if (is_byte(a->type))
                copy_elements(from, 1, count, steps, 0, 1);
            else if (type_bits(a->type) == 16)
                copy_elements(from, 1, count, steps, 0, 2);
            else
                copy_elements(from, 1, count, steps, 0, 4);
            convert_steps(a, steps, l, count, form, to + i * row);
        }
}

/* With so many rows side by side, it is quicker to gather them as a micro-panel's columns would be,
 * and to transpose the words. An estimate. */
enum { ROWS_TO_TRANSPOSE = 5 };

static void convert_transposed(const struct operand_block *a, int64_t m, int64_t k,
                               const struct row_form *form, char *to, ptrdiff_t row) {
    _Alignas(CACHE_LINE) char words[LARGEST_GROUP][VECTOR_BYTES], rows[LANES][LARGEST_GROUP * 4];
    const struct micropanels micropanels = {.words = {words[0], VECTOR_BYTES, 0}};
    const struct view by_rows = {words[0], REAL_BYTES, VECTOR_BYTES};
    const int64_t most = LARGEST_GROUP * word_steps(a->type);
    for (int64_t l = 0; l < k; l += most)
        for (int64_t i = 0; i < m; i += LANES) {
            const int64_t steps = min64(most, k - l), count = lanes_left(m, i);
            const struct operand_block transposed = {
                .codes = view_transposed(view_at(a->codes, i, l)), .type = a->type};
            PER_VARIANT(gather_words)(&transposed, steps, count, &micropanels);
            if (form->type == ROW_BF16) { /* These words are the rows' own, once they are padded. */
                const int64_t padded = padded_steps(steps, form) / 2;
                for (int64_t w = div_up(steps, 2); w < padded; w++)
                    v_store(words[w], (vec){0});
                PER_VARIANT(pack_a)(&by_rows, count, padded, to + i * row + 2 * l, row);
                continue;
            }
            PER_VARIANT(pack_a)
            (&by_rows, count, div_up(steps, word_steps(a->type)), rows[0], sizeof rows[0]);
            for (int64_t r = 0; r < count; r++)
                convert_steps(a, rows[r], l, steps, form, to + (i + r) * row);
        }
}

/* Short rows of 16-bit floats would spend longer in the general steps than in the copy. */
INLINE void convert_halves(mulacc_type type, bool widens, struct view a, int64_t m, int64_t k,
                           int64_t padded, char *to, ptrdiff_t row) {
    for (; m; m--, a.data += a.row, to += row)
        for (int64_t l = 0; l < padded;) {
            const char *from = a.data + 2 * l;
            if (!widens && l + 2 * LANES <= k) {
                v_store(to + 2 * l, v_load(from));
                l += 2 * LANES;
                continue;
            }
            if (widens)
                v_store(to + l * REAL_BYTES,
                        l < k ? v_load_as(type, from, 2, lanes_left(k, l)) : (vec){0});
            else
                v_store_16(to + 2 * l,
                           l < k ? v_load_codes(16, from, 2, lanes_left(k, l)) : (uvec){0});
            l += LANES;
        }
}

void PER_VARIANT(convert_a)(const struct operand_block *a, int64_t m, int64_t k,
                            const struct row_form *form, char *to, ptrdiff_t row) {
    ASSUME((1 << form->group_shift) <= LARGEST_GROUP && row % CACHE_LINE == 0);
    const bool contiguous = a->codes.column == type_bytes(a->type);
    if (contiguous && type_bits(a->type) == 16 &&
        (form->type == ROW_F32 || form->type == ROW_BF16)) {
        const int64_t padded = padded_steps(k, form);
        if (form->type == ROW_BF16)
            convert_halves(MULACC_BF16, false, a->codes, m, k, padded, to, row);
        else if (a->type == MULACC_BF16)
            convert_halves(MULACC_BF16, true, a->codes, m, k, padded, to, row);
        else
            convert_halves(MULACC_F16, true, a->codes, m, k, padded, to, row);
        return;
    }
    const bool transposes =
        !contiguous && a->codes.row == type_bytes(a->type) && m >= ROWS_TO_TRANSPOSE;
    if (transposes && form->type == ROW_BF16) {
        convert_transposed(a, m, k, form, to, row);
        return;
    }
    for (int64_t i = 0; i < m; i++) {
        start_row(a, i, k, form, to + i * row);
        if (contiguous)
            convert_steps(a, view_at(a->codes, i, 0).data, 0, k, form, to + i * row);
    }
    if (transposes)
        convert_transposed(a, m, k, form, to, row);
    else if (!contiguous)
        convert_scattered(a, m, k, form, to, row);
    for (int64_t i = 0; i < m; i++)
        end_row(k, form, to + i * row);
}

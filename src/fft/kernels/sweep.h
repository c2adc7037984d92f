/* The loops of a pass, around a `butterfly` that the including file supplies. */
#ifndef MLA_FFT_SWEEP_H
#define MLA_FFT_SWEEP_H

#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

struct ends {
    enum pass_kind kind;
    bool fast; /* each index is a constant */
    struct comb in, out;
    const char *twiddles;
    ivec sign;
    cvec factor;
};

INLINE char *row_of(const struct ends *ends, const struct comb *comb, int index) {
    return ends->fast ? tooth(comb, index) : comb->base[0] + index * comb->step;
}

INLINE cvec get(struct ends *ends, int index) {
    if (ends->kind == FIRST_PASS)
        return with_sign(c_load(row_of(ends, &ends->in, index)), ends->sign);
    if (ends->kind == INNER_PASS)
        return c_load_split(row_of(ends, &ends->out, index));
    return c_load_split(ends->in.base[0] + index * CVEC_BYTES);
}

INLINE void put(struct ends *ends, int index, cvec value) {
    if (ends->kind >= LAST_PASS)
        value = (cvec){value.re * ends->factor.re, value.im * ends->factor.im};
    else if (index)
        value = c_mul(value, c_splat(ends->twiddles + (index - 1) * COMPLEX_BYTES));
    if (ends->kind == LAST_PASS)
        c_store(row_of(ends, &ends->out, index), value);
    else
        c_store_split(row_of(ends, &ends->out, index), value);
}

INLINE void transform(int radix, const char *roots, struct ends *ends);

INLINE void prefetch_rows(int radix, const char *row, ptrdiff_t step, ptrdiff_t bytes) {
    for (int i = 0; i < radix; i++, row += step)
        for (ptrdiff_t at = 0; at < bytes; at += CACHE_LINE)
            prefetch_l2(row + at);
}

/* `teeth` is the radix if that is a constant, and otherwise 1. */
INLINE void sweep_first(const int radix, const int teeth, const struct pass *pass, char *buffer,
                        const struct rows *rows) {
    struct ends ends = {FIRST_PASS, teeth == radix, .twiddles = pass->twiddles,
                        .sign = sign_of(rows->factor[1])};
    const ptrdiff_t in_step = pass->span * rows->pitch, out_step = pass->span * CVEC_BYTES;
    const char *const end = buffer + out_step;
    for (char *row = rows->data; buffer < end; buffer += CVEC_BYTES, row += rows->pitch) {
        if (rows->ahead)
            prefetch_rows(radix, row + rows->ahead, in_step, rows->width * CVEC_BYTES);
        int64_t w = 0;
        do {
            ends.in = comb_at(teeth, row + w * CVEC_BYTES, in_step);
            ends.out = comb_at(teeth, buffer + w * rows->buffer_pitch, out_step);
            transform(radix, pass->roots, &ends);
        } while (++w < rows->width);
        ends.twiddles += (radix - 1) * COMPLEX_BYTES;
    }
}

INLINE void sweep_inner(const int radix, const int teeth, const struct pass *pass, char *buffer) {
    struct ends ends = {INNER_PASS, .fast = teeth == radix};
    const ptrdiff_t step = pass->span * CVEC_BYTES;
    for (int64_t left = pass->blocks; left; left--, buffer += (radix - 1) * step) {
        ends.twiddles = pass->twiddles;
        for (const char *const end = buffer + step; buffer < end; buffer += CVEC_BYTES) {
            ends.out = comb_at(teeth, buffer, step);
            transform(radix, pass->roots, &ends);
            ends.twiddles += (radix - 1) * COMPLEX_BYTES;
        }
    }
}

INLINE void sweep_last(const enum pass_kind kind, const int radix, const int teeth,
                       const struct pass *pass, char *buffer, const struct rows *rows) {
    struct ends ends = {
        kind, teeth == radix,
        .factor = {v_splat((real)rows->factor[0]), v_splat((real)rows->factor[1])}};
    const ptrdiff_t step = pass->blocks * rows->pitch;
    const int32_t *order = pass->order, *const end = order + pass->blocks;
    for (char *row = rows->data; order < end; order++, row += rows->pitch) {
        if (kind == LAST_PASS && rows->ahead)
            prefetch_rows(radix, row + rows->ahead, step, rows->width * CVEC_BYTES);
        ends.in.base[0] = buffer + (ptrdiff_t)*order * CVEC_BYTES;
        int64_t w = 0;
        do {
            ends.out = comb_at(teeth, row + w * CVEC_BYTES, step);
            transform(radix, pass->roots, &ends);
            ends.in.base[0] += rows->buffer_pitch;
        } while (kind == LAST_PASS && ++w < rows->width);
    }
}

INLINE void sweep(const enum pass_kind kind, const int radix, const int teeth,
                  const struct pass *pass, char *buffer, const struct rows *rows) {
    if (kind == FIRST_PASS)
        sweep_first(radix, teeth, pass, buffer, rows);
    else if (kind == INNER_PASS)
        sweep_inner(radix, teeth, pass, buffer);
    else
        sweep_last(kind, radix, teeth, pass, buffer, rows);
}

#endif

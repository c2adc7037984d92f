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
    vec scale;
};

INLINE char *row_of(const struct ends *ends, const struct comb *comb, int index) {
    return ends->fast ? tooth(comb, index)
                      : comb->base[0] + (index ? index * comb->step : comb->wrap);
}

INLINE cvec get(struct ends *ends, int index) {
    if (ends->kind == FIRST_PASS)
        return c_load(row_of(ends, &ends->in, index));
    if (ends->kind == INNER_PASS)
        return c_load_own(row_of(ends, &ends->out, index));
    return c_load_own(ends->in.base[0] + index * CVEC_BYTES);
}

INLINE void put(struct ends *ends, int index, cvec value) {
    if (ends->kind == LAST_OWN_PASS || (ends->kind == FIRST_PASS && !index))
        value = c_scale(value, ends->scale);
    else if (ends->kind != LAST_PASS && index)
        value = c_mul(value, c_twiddle(ends->twiddles + (index - 1) * COMPLEX_BYTES));
    if (ends->kind == LAST_PASS)
        c_store(row_of(ends, &ends->out, index), value);
    else
        c_store_own(row_of(ends, &ends->out, index), value);
}

INLINE void transform(int radix, const char *roots, struct ends *ends);

/* `teeth` is the radix if that is a constant, and otherwise 1. */
INLINE void sweep_first(const int radix, const int teeth, const struct pass *pass, char *buffer,
                        const struct walk *walk, char *row, int64_t width) {
    struct ends ends = {FIRST_PASS, teeth == radix, .twiddles = pass->twiddles,
                        .scale = v_splat((real)pass->scale)};
    const ptrdiff_t in_step = pass->span * walk->pitch, out_step = pass->span * CVEC_BYTES;
    for (const char *const end = buffer + out_step; buffer < end;
         buffer += CVEC_BYTES, row += walk->pitch) {
        int64_t w = 0;
        do {
            ends.in = comb_at(teeth, row + w * walk->across, in_step, 0);
            ends.out = comb_at(teeth, buffer + w * walk->buffer_pitch, out_step, 0);
            transform(radix, pass->roots, &ends);
        } while (++w < width);
        ends.twiddles += (radix - 1) * COMPLEX_BYTES;
    }
}

INLINE void sweep_inner(const int radix, const int teeth, const struct pass *pass, char *buffer) {
    struct ends ends = {INNER_PASS, .fast = teeth == radix};
    const ptrdiff_t step = pass->span * CVEC_BYTES;
    for (int64_t left = pass->blocks; left; left--, buffer += (radix - 1) * step) {
        ends.twiddles = pass->twiddles;
        for (const char *const end = buffer + step; buffer < end; buffer += CVEC_BYTES) {
            ends.out = comb_at(teeth, buffer, step, 0);
            transform(radix, pass->roots, &ends);
            ends.twiddles += (radix - 1) * COMPLEX_BYTES;
        }
    }
}

INLINE void sweep_last(const enum pass_kind kind, const int radix, const int teeth,
                       const struct pass *pass, char *buffer, const struct walk *walk, char *row,
                       int64_t width) {
    struct ends ends = {kind, teeth == radix, .scale = v_splat((real)pass->scale)};
    const ptrdiff_t step = pass->blocks * walk->pitch;
    const int32_t *order = pass->order, *const end = order + pass->blocks;
    ptrdiff_t wrap = walk->wrap;
    for (row -= wrap; order < end; order++, row += walk->pitch, wrap = 0) {
        char *to = row;
        ends.in.base[0] = buffer + (ptrdiff_t)*order * CVEC_BYTES;
        int64_t w = 0;
        do {
            ends.out = comb_at(teeth, to, step, wrap);
            transform(radix, pass->roots, &ends);
            ends.in.base[0] += walk->buffer_pitch;
            to += walk->across;
        } while (kind == LAST_PASS && ++w < width);
    }
}

INLINE void sweep(const enum pass_kind kind, const int radix, const int teeth,
                  const struct pass *pass, char *buffer, const struct walk *walk, char *rows,
                  int64_t width) {
    if (kind == FIRST_PASS)
        sweep_first(radix, teeth, pass, buffer, walk, rows, width);
    else if (kind == INNER_PASS)
        sweep_inner(radix, teeth, pass, buffer);
    else
        sweep_last(kind, radix, teeth, pass, buffer, walk, rows, width);
}

#endif

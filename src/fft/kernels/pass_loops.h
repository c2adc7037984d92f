/* The loops of a pass, around a `butterfly` that the including file supplies. */
#ifndef MLA_FFT_SWEEP_H
#define MLA_FFT_SWEEP_H

#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

struct butterfly_io {
    enum pass_kind kind;
    bool fast; /* each index is a constant */
    struct row_pointers in, out;
    const char *twiddles;
    vec scale;
};

INLINE char *row_of(const struct butterfly_io *io, const struct row_pointers *rows, int index) {
    return io->fast ? row_at(rows, index)
                    : rows->base[0] + (index ? index * rows->step : rows->wrap);
}

INLINE cvec get(struct butterfly_io *io, int index) {
    if (io->kind == FIRST_PASS)
        return c_load(row_of(io, &io->in, index));
    if (io->kind == INNER_PASS)
        return c_load_own(row_of(io, &io->out, index));
    return c_load_own(io->in.base[0] + index * CVEC_BYTES);
}

INLINE void put(struct butterfly_io *io, int index, cvec value) {
    if (io->kind == LAST_OWN_PASS || (io->kind == FIRST_PASS && !index))
        value = c_scale(value, io->scale);
    else if (io->kind != LAST_PASS && index)
        value = c_mul(value, c_twiddle(io->twiddles + (index - 1) * COMPLEX_BYTES));
    if (io->kind == LAST_PASS)
        c_store(row_of(io, &io->out, index), value);
    else
        c_store_own(row_of(io, &io->out, index), value);
}

INLINE void transform(int radix, const char *roots, struct butterfly_io *io);

/* `unrolled` is the radix if that is a constant, and otherwise 1. */
INLINE void first_pass(const int radix, const int unrolled, const struct pass *pass, char *buffer,
                       const struct walk *walk, char *row, int64_t width) {
    struct butterfly_io io = {FIRST_PASS, unrolled == radix, .twiddles = pass->twiddles,
                              .scale = v_splat((real)pass->scale)};
    const ptrdiff_t in_step = pass->span * walk->pitch, out_step = pass->span * CVEC_BYTES;
    for (const char *const end = buffer + out_step; buffer < end;
         buffer += CVEC_BYTES, row += walk->pitch) {
        int64_t w = 0;
        do {
            io.in = rows_at(unrolled, row + w * walk->across, in_step, 0);
            io.out = rows_at(unrolled, buffer + w * walk->buffer_pitch, out_step, 0);
            transform(radix, pass->roots, &io);
        } while (++w < width);
        io.twiddles += (radix - 1) * COMPLEX_BYTES;
    }
}

INLINE void inner_pass(const int radix, const int unrolled, const struct pass *pass, char *buffer) {
    struct butterfly_io io = {INNER_PASS, .fast = unrolled == radix};
    const ptrdiff_t step = pass->span * CVEC_BYTES;
    for (int64_t left = pass->blocks; left; left--, buffer += (radix - 1) * step) {
        io.twiddles = pass->twiddles;
        for (const char *const end = buffer + step; buffer < end; buffer += CVEC_BYTES) {
            io.out = rows_at(unrolled, buffer, step, 0);
            transform(radix, pass->roots, &io);
            io.twiddles += (radix - 1) * COMPLEX_BYTES;
        }
    }
}

INLINE void last_pass(const enum pass_kind kind, const int radix, const int unrolled,
                      const struct pass *pass, char *buffer, const struct walk *walk, char *row,
                      int64_t width) {
    struct butterfly_io io = {kind, unrolled == radix, .scale = v_splat((real)pass->scale)};
    const ptrdiff_t step = pass->blocks * walk->pitch;
    const int32_t *order = pass->order, *const end = order + pass->blocks;
    ptrdiff_t wrap = walk->wrap;
    for (row -= wrap; order < end; order++, row += walk->pitch, wrap = 0) {
        char *to = row;
        io.in.base[0] = buffer + (ptrdiff_t)*order * CVEC_BYTES;
        int64_t w = 0;
        do {
            io.out = rows_at(unrolled, to, step, wrap);
            transform(radix, pass->roots, &io);
            io.in.base[0] += walk->buffer_pitch;
            to += walk->across;
        } while (kind == LAST_PASS && ++w < width);
    }
}

INLINE void pass_loops(const enum pass_kind kind, const int radix, const int unrolled,
                       const struct pass *pass, char *buffer, const struct walk *walk, char *rows,
                       int64_t width) {
    if (kind == FIRST_PASS)
        first_pass(radix, unrolled, pass, buffer, walk, rows, width);
    else if (kind == INNER_PASS)
        inner_pass(radix, unrolled, pass, buffer);
    else
        last_pass(kind, radix, unrolled, pass, buffer, walk, rows, width);
}

#endif

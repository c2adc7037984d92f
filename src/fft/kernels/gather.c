/* Moves that compute nothing: between lines in the caller's memory and the forms that steps read.
 */
#include "fft/kernels/parts.h"
#include "simd/transpose.h"

/* The permutation that undoes the order of c_load's lanes, or with `back` that restores it. */
INLINE ivec lane_order(const bool back) {
    ivec order;
    UNROLL
    for (int i = 0; i < LANES; i++)
        order[back ? i : lane_element(i)] = back ? lane_element(i) : i;
    return order;
}

INLINE void move_real(const bool gathers, char *memory, char *buffer) {
    store_real(gathers ? buffer : memory, load_real(gathers ? memory : buffer));
}

INLINE void move_each(const bool gathers, const struct lines *lines, char *memory, int count,
                      char *buffer) {
    const struct lines l = *lines;
    for (int64_t i = 0; i < l.length; i++, memory += l.along) {
        for (ptrdiff_t part = 0; part < l.parts; part++, buffer += VECTOR_BYTES) {
            char *element = memory + part * REAL_BYTES;
            if (gathers) /* the lines that there are overwrite this */
                v_store(buffer, (vec){0});
            for (ptrdiff_t lane = 0; lane < count; lane++, element += l.apart)
                move_real(gathers, element, buffer + lane * REAL_BYTES);
        }
    }
}

void PER_VARIANT(fft_gather)(const struct lines *lines, char *memory, int count, char *buffer) {
    const struct lines l = *lines;
    const ptrdiff_t element = l.parts * REAL_BYTES;
    const int64_t reals = l.length * l.parts;
    if (l.along == element && reals >= PIECE_LANES && count == LANES) {
        for (int64_t j = 0; j * PIECE_LANES < reals; j++) {
            const int64_t first = vector_start(j, PIECE_LANES, reals);
            transpose_strip(memory + first * REAL_BYTES, l.apart, LANES,
                            buffer + first * VECTOR_BYTES, VECTOR_BYTES, true);
        }
    } else if (l.along == element && reals >= PIECE_LANES) {
        transpose_band(memory, l.apart, count, reals, buffer, VECTOR_BYTES, true);
    } else if ((l.apart == element || count == 1) && l.parts == 1) {
        for (int64_t i = 0; i < l.length; i++)
            v_store(buffer + i * VECTOR_BYTES, v_load_part(memory + i * l.along, v_first(count)));
    } else if (l.apart == element || count == 1) {
        for (int64_t i = 0; i < l.length; i++)
            c_store_own(buffer + i * CVEC_BYTES,
                        c_permute(c_load_part(memory + i * l.along, count), lane_order(false)));
    } else {
        move_each(true, lines, memory, count, buffer);
    }
}

/* LANES reals of each of `count` lines. */
INLINE void scatter_square(const char *buffer, char *memory, ptrdiff_t apart, int count) {
    UNROLL
    for (int p = 0; p < PIECES; p++) {
        vec v[PIECE_LANES];
        if (p * PIECE_LANES >= count)
            return;
        load_strip(buffer + p * sizeof(piece), VECTOR_BYTES, LANES, v);
        UNROLL
        for (int i = 0; i < PIECE_LANES; i++, memory += apart)
            if (p * PIECE_LANES + i < count)
                v_store(memory, v[i]);
    }
}

void PER_VARIANT(fft_scatter)(const struct lines *lines, char *memory, int count, char *buffer) {
    const struct lines l = *lines;
    const ptrdiff_t element = l.parts * REAL_BYTES;
    const int64_t reals = l.length * l.parts;
    if (l.along == element && reals >= LANES) {
        for (int64_t j = 0; j * LANES < reals; j++) {
            const int64_t first = vector_start(j, LANES, reals);
            if (count == LANES)
                scatter_square(buffer + first * VECTOR_BYTES, memory + first * REAL_BYTES, l.apart,
                               LANES);
            else
                scatter_square(buffer + first * VECTOR_BYTES, memory + first * REAL_BYTES, l.apart,
                               count);
        }
    } else if (l.along == element && count >= PIECE_LANES) {
        transpose_band(buffer, VECTOR_BYTES, (int)reals, count, memory, l.apart, false);
    } else if (l.apart == element && l.parts == 1) {
        for (int64_t i = 0; i < l.length; i++)
            v_store_part(memory + i * l.along, v_first(count), v_load(buffer + i * VECTOR_BYTES));
    } else if (l.apart == element) {
        for (int64_t i = 0; i < l.length; i++)
            c_store_part(memory + i * l.along, count,
                         c_permute(c_load_own(buffer + i * CVEC_BYTES), lane_order(true)));
    } else {
        move_each(false, lines, memory, count, buffer);
    }
}

INLINE void copy_line(const int parts, const char *from, ptrdiff_t from_step, char *to,
                      ptrdiff_t to_step, struct range share) {
    for (int64_t i = share.begin; i < share.end; i++)
        memcpy(to + i * to_step, from + i * from_step, (size_t)parts * REAL_BYTES);
}

INLINE void move_line(const struct step *step, const struct step_memory *at, struct range units,
                      ptrdiff_t from_step, ptrdiff_t to_step) {
    const struct range share = share_of(step, units, step->n);
    if (step->m == 1)
        copy_line(1, at->in, from_step, at->out, to_step, share);
    else
        copy_line(2, at->in, from_step, at->out, to_step, share);
}

void PER_VARIANT(fft_gather_line)(const struct step *step, const struct step_memory *at,
                                  struct range units) {
    move_line(step, at, units, step->pitch, step->m * REAL_BYTES);
}

void PER_VARIANT(fft_scatter_line)(const struct step *step, const struct step_memory *at,
                                   struct range units) {
    move_line(step, at, units, step->m * REAL_BYTES, step->pitch);
}

void PER_VARIANT(fft_widen)(const struct step *step, const struct step_memory *at,
                            struct range units) {
    const struct range share = share_of(step, units, step->n);
    const char *const in = at->in;
    char *const out = at->out;
    for (int64_t i = share.begin; i < share.end; i += LANES) {
        const int count = (int)min64(LANES, share.end - i);
        const vec reals = v_load_part(in + i * REAL_BYTES, v_first(count));
        c_store_part(out + i * COMPLEX_BYTES, count,
                     (cvec){v_permute(reals, lane_order(true)), {0}});
    }
}

void PER_VARIANT(fft_narrow)(const struct step *step, const struct step_memory *at,
                             struct range units) {
    const struct range share = share_of(step, units, step->n);
    const char *const in = at->in;
    char *const out = at->out;
    for (int64_t i = share.begin; i < share.end; i += LANES) {
        const int count = (int)min64(LANES, share.end - i);
        const vec reals = c_load_part(in + i * COMPLEX_BYTES, count).re;
        v_store_part(out + i * REAL_BYTES, v_first(count), v_permute(reals, lane_order(false)));
    }
}

void PER_VARIANT(fft_mirror)(const struct step *step, const struct step_memory *at,
                             struct range units) {
    const int64_t n = step->n;
    const struct range share = share_of(step, units, n / 2);
    const char *const in = at->in;
    char *const out = at->out;
    if (!units.begin) {
        store_real(out, load_real(in));
        store_real(out + REAL_BYTES, 0);
    }
    int64_t k = share.begin + 1;
    for (; k + LANES - 1 <= share.end; k += LANES) {
        const cvec x = c_load(in + k * COMPLEX_BYTES);
        c_store(out + k * COMPLEX_BYTES, x);
        c_store(out + (n - k - LANES + 1) * COMPLEX_BYTES, c_conjugate(c_reverse(x)));
    }
    for (; k <= share.end; k++) {
        memcpy(out + k * COMPLEX_BYTES, in + k * COMPLEX_BYTES, COMPLEX_BYTES);
        store_real(out + (n - k) * COMPLEX_BYTES, load_real(in + k * COMPLEX_BYTES));
        store_real(out + (n - k) * COMPLEX_BYTES + REAL_BYTES,
                   -load_real(in + k * COMPLEX_BYTES + REAL_BYTES));
    }
}

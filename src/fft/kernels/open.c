/* The middle of one line's transform, where its lanes turn from columns into rows. */
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

/* Stores CLANES rows of a vector of columns as one vector for each column. */
INLINE void store_turned(const cvec rows[CLANES], char *to) {
    cvec x[CLANES];
    UNROLL
    for (int i = 0; i < CLANES; i++)
        x[i] = rows[lane_element(i)];
    c_transpose(x);
    UNROLL
    for (int i = 0; i < CLANES; i++)
        c_store_own(to + lane_element(i) * CVEC_BYTES, x[i]);
}

struct ends {
    struct comb in;
    const char *twiddles;
    vec scale;
    cvec *rows;
};

INLINE cvec get(struct ends *ends, int index) { return c_load(tooth(&ends->in, index)); }

INLINE void put(struct ends *ends, int index, cvec value) {
    ends->rows[index] = index ? c_mul(value, c_twiddles(ends->twiddles + (index - 1) * CVEC_BYTES))
                              : c_scale(value, ends->scale);
}

INLINE void open_with(const int radix, const struct step *step, const struct places *at,
                      struct range units) {
    if (!can_open_with(radix, CLANES))
        return;
    const int64_t m = step->m;
    const ptrdiff_t pitch = step->pitch, row = step->walk.pitch, wrap = step->walk.wrap;
    const struct range vectors = vectors_in(units, CLANES, m);
    const char *const table = step->table;
    char *in = at->in - wrap, *out = at->out;
    cvec rows[LARGEST_FAST_RADIX];
    struct ends ends = {.scale = v_splat((real)step->scale), .rows = rows};
    for (int64_t left = at->lines; left; left--, in += at->in_apart, out += at->out_apart)
        for (int64_t v = vectors.begin; v < vectors.end; v++) {
            const int64_t column = vector_start(v, CLANES, m);
            ends.in = comb_at(radix, in + column * COMPLEX_BYTES, row, wrap);
            ends.twiddles = table + v * (radix - 1) * CVEC_BYTES;
            butterfly(radix, &ends);
            UNROLL
            for (int block = 0; block * CLANES < radix; block++)
                store_turned(rows + vector_start(block, CLANES, radix),
                             out + block * pitch + column * CVEC_BYTES);
        }
}

void PER_VARIANT(fft_open)(const struct step *step, const struct places *at, struct range units) {
    switch (step->n) {
    case 2:
        open_with(2, step, at, units);
        break;
    case 3:
        open_with(3, step, at, units);
        break;
    case 4:
        open_with(4, step, at, units);
        break;
    case 5:
        open_with(5, step, at, units);
        break;
    case 6:
        open_with(6, step, at, units);
        break;
    case 7:
        open_with(7, step, at, units);
        break;
    case 8:
        open_with(8, step, at, units);
        break;
    case 9:
        open_with(9, step, at, units);
        break;
    case 10:
        open_with(10, step, at, units);
        break;
    case 11:
        open_with(11, step, at, units);
        break;
    case 12:
        open_with(12, step, at, units);
        break;
    case 13:
        open_with(13, step, at, units);
        break;
    case 14:
        open_with(14, step, at, units);
        break;
    case 15:
        open_with(15, step, at, units);
        break;
    case 16:
        open_with(16, step, at, units);
        break;
    default:
        open_with(20, step, at, units);
    }
}

void PER_VARIANT(fft_turn)(const struct step *step, const char *buffer, int64_t column, char *out) {
    const int64_t n = step->n;
    const ptrdiff_t pitch = step->pitch;
    const char *const across = step->table;
    const char *const along =
        (const char *)step->second_table + div_up(column, CLANES) * n * COMPLEX_BYTES;
    out += column * CVEC_BYTES;
    for (int64_t block = 0; block * CLANES < n; block++, out += pitch) {
        const int64_t first = vector_start(block, CLANES, n);
        cvec rows[CLANES];
        UNROLL
        for (int i = 0; i < CLANES; i++)
            rows[i] = c_mul(c_mul(c_load_own(buffer + (first + i) * CVEC_BYTES),
                                  c_twiddles(across + (first + i) * CVEC_BYTES)),
                            c_twiddle(along + (first + i) * COMPLEX_BYTES));
        store_turned(rows, out);
    }
}

/* The middle of one line's transform, where its lanes turn from columns into rows. */
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"
#include "simd/transpose.h"

/* Stores LANES rows of a vector of columns as LANES complex vectors, one for each column. */
INLINE void store_turned(const cvec rows[LANES], char *to) {
    UNROLL
    for (int part = 0; part < 2; part++) {
        vec v[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            v[i] = part ? rows[lane_element(i)].im : rows[lane_element(i)].re;
        v_transpose(v);
        UNROLL
        for (int i = 0; i < LANES; i++)
            v_store(to + lane_element(i) * CVEC_BYTES + part * VECTOR_BYTES, v[i]);
    }
}

struct ends {
    struct comb in;
    const char *twiddles;
    ivec sign;
    cvec *rows;
};

INLINE cvec get(struct ends *ends, int index) {
    return with_sign(c_load(tooth(&ends->in, index)), ends->sign);
}

INLINE void put(struct ends *ends, int index, cvec value) {
    ends->rows[index] =
        index ? c_mul(value, c_load_split(ends->twiddles + (index - 1) * CVEC_BYTES)) : value;
}

INLINE void open_with(const int radix, const struct step *step, const struct places *at,
                      struct range units) {
    if (!can_open_with(radix, LANES))
        return;
    const int64_t m = step->m;
    const ptrdiff_t pitch = step->pitch;
    const struct range vectors = vectors_in(units, LANES, m);
    const char *const table = step->table;
    char *const in = at->in, *const out = at->out;
    cvec rows[LARGEST_FAST_RADIX];
    struct ends ends = {.sign = sign_of(step->factor[1]), .rows = rows};
    for (int64_t v = vectors.begin; v < vectors.end; v++) {
        const int64_t column = vector_start(v, LANES, m);
        ends.in = comb_at(radix, in + column * COMPLEX_BYTES, m * COMPLEX_BYTES);
        ends.twiddles = table + v * (radix - 1) * CVEC_BYTES;
        butterfly(radix, &ends);
        UNROLL
        for (int block = 0; block * LANES < radix; block++)
            store_turned(rows + vector_start(block, LANES, radix),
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
    case 12:
        open_with(12, step, at, units);
        break;
    case 15:
        open_with(15, step, at, units);
        break;
    default:
        open_with(16, step, at, units);
    }
}

void PER_VARIANT(fft_turn)(const struct step *step, const char *buffer, int64_t column, char *out) {
    const int64_t n = step->n;
    const ptrdiff_t pitch = step->pitch;
    const char *const across = step->table;
    const char *const along =
        (const char *)step->second_table + div_up(column, LANES) * n * COMPLEX_BYTES;
    out += column * CVEC_BYTES;
    for (int64_t block = 0; block * LANES < n; block++, out += pitch) {
        const int64_t first = vector_start(block, LANES, n);
        cvec rows[LANES];
        UNROLL
        for (int i = 0; i < LANES; i++)
            rows[i] = c_mul(c_load_split(buffer + (first + i) * CVEC_BYTES),
                            c_mul(c_load_split(across + (first + i) * CVEC_BYTES),
                                  c_splat(along + (first + i) * COMPLEX_BYTES)));
        store_turned(rows, out);
    }
}

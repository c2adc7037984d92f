/* The middle of one line's transform, where it is transposed: each lane holds a column before, and
 * a row after. */
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

/* Stores CLANES rows of a vector of columns as one vector for each column. */
INLINE void store_transposed(const cvec rows[CLANES], char *to) {
    cvec x[CLANES];
    UNROLL
    for (int i = 0; i < CLANES; i++)
        x[i] = rows[lane_element(i)];
    c_transpose(x);
    UNROLL
    for (int i = 0; i < CLANES; i++)
        c_store_own(to + lane_element(i) * CVEC_BYTES, x[i]);
}

struct butterfly_io {
    struct row_pointers in;
    const char *twiddles;
    vec scale;
    cvec *rows;
};

INLINE cvec get(struct butterfly_io *io, int index) { return c_load(row_at(&io->in, index)); }

INLINE void put(struct butterfly_io *io, int index, cvec value) {
    io->rows[index] = index ? c_mul(value, c_twiddles(io->twiddles + (index - 1) * CVEC_BYTES))
                            : c_scale(value, io->scale);
}

INLINE void pass_of_radix(const int radix, const struct step *step, const struct step_memory *at,
                          struct range units) {
    if (!has_transposing_pass(radix, CLANES))
        return;
    const int64_t m = step->m;
    const ptrdiff_t pitch = step->pitch, row = step->walk.pitch, wrap = step->walk.wrap;
    const struct range vectors = vectors_in(units, CLANES, m);
    const char *const table = step->table;
    char *in = at->in - wrap, *out = at->out;
    cvec rows[LARGEST_FAST_RADIX];
    struct butterfly_io io = {.scale = v_splat((real)step->scale), .rows = rows};
    for (int64_t left = at->lines; left; left--, in += at->in_apart, out += at->out_apart)
        for (int64_t v = vectors.begin; v < vectors.end; v++) {
            const int64_t column = vector_start(v, CLANES, m);
            io.in = rows_at(radix, in + column * COMPLEX_BYTES, row, wrap);
            io.twiddles = table + v * (radix - 1) * CVEC_BYTES;
            butterfly(radix, &io);
            UNROLL
            for (int block = 0; block * CLANES < radix; block++)
                store_transposed(rows + vector_start(block, CLANES, radix),
                                 out + block * pitch + column * CVEC_BYTES);
        }
}

void PER_VARIANT(fft_transposing_pass)(const struct step *step, const struct step_memory *at,
                                       struct range units) {
    switch (step->n) {
    case 2:
        pass_of_radix(2, step, at, units);
        break;
    case 3:
        pass_of_radix(3, step, at, units);
        break;
    case 4:
        pass_of_radix(4, step, at, units);
        break;
    case 5:
        pass_of_radix(5, step, at, units);
        break;
    case 6:
        pass_of_radix(6, step, at, units);
        break;
    case 7:
        pass_of_radix(7, step, at, units);
        break;
    case 8:
        pass_of_radix(8, step, at, units);
        break;
    case 9:
        pass_of_radix(9, step, at, units);
        break;
    case 10:
        pass_of_radix(10, step, at, units);
        break;
    case 11:
        pass_of_radix(11, step, at, units);
        break;
    case 12:
        pass_of_radix(12, step, at, units);
        break;
    case 13:
        pass_of_radix(13, step, at, units);
        break;
    case 14:
        pass_of_radix(14, step, at, units);
        break;
    case 15:
        pass_of_radix(15, step, at, units);
        break;
    case 16:
        pass_of_radix(16, step, at, units);
        break;
    default:
        ASSUME(step->n == 20);
        pass_of_radix(20, step, at, units);
    }
}

void PER_VARIANT(fft_twiddle_and_transpose)(const struct step *step, const char *buffer,
                                            int64_t column, char *out) {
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
        store_transposed(rows, out);
    }
}

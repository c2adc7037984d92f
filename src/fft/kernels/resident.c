/* Short lines whose length is a power of two, in one step that keeps them in registers. */
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

struct butterfly_io {
    vec scale;
    struct row_pointers rows;
    ptrdiff_t offset;
    const char *twiddles;
    cvec *held;
    bool is_first;
};

INLINE cvec get(struct butterfly_io *io, int index) {
    return io->is_first ? c_load(row_at(&io->rows, index) + io->offset) : io->held[index];
}

INLINE void put(struct butterfly_io *io, int index, cvec value) {
    if (!io->is_first)
        c_store(row_at(&io->rows, index) + io->offset, value);
    else if (index)
        io->held[index] =
            c_mul(value, (struct twiddle){v_load(io->twiddles + (2 * index - 2) * VECTOR_BYTES),
                                          v_load(io->twiddles + (2 * index - 1) * VECTOR_BYTES)});
    else
        io->held[index] = c_scale(value, io->scale);
}

/* Constant pitches leave nothing to compute for an address. */
INLINE struct row_pointers rows_of(char *data, const int count, const int length,
                                   const bool inverse) {
    const ptrdiff_t pitch = (ptrdiff_t)length * (inverse ? -COMPLEX_BYTES : COMPLEX_BYTES);
    struct row_pointers rows = {.step = pitch, .wrap = inverse ? count * pitch : 0};
    UNROLL
    for (int i = 0; 4 * i < count; i++)
        rows.base[i] = data - rows.wrap + 4 * pitch * i;
    return rows;
}

INLINE void transform(const int n, const int m, const bool inverse, const struct step *step,
                      const struct step_memory *at) {
    const char *const table = step->table;
    const vec scale = v_splat((real)step->scale);
    char *in = at->in, *out = at->out;
    for (int64_t left = at->lines; left; left--, in += at->in_apart, out += at->out_apart) {
        cvec transposed[LARGEST_FAST_RADIX / CLANES][LARGEST_FAST_RADIX];
        UNROLL
        for (ptrdiff_t v = 0; v < m / CLANES; v++) {
            cvec column[LARGEST_FAST_RADIX];
            butterfly(n,
                      &(struct butterfly_io){scale, rows_of(in, n, m, inverse), v * CVEC_BYTES,
                                             table + v * (n - 1) * 2 * VECTOR_BYTES, column, true});
            UNROLL
            for (ptrdiff_t block = 0; block < n / CLANES; block++) {
                c_transpose(column + block * CLANES);
                UNROLL
                for (int i = 0; i < CLANES; i++)
                    transposed[block][v * CLANES + i] = column[block * CLANES + i];
            }
        }
        UNROLL
        for (ptrdiff_t block = 0; block < n / CLANES; block++)
            butterfly(m, &(struct butterfly_io){scale, rows_of(out, m, n, inverse),
                                                block * CVEC_BYTES, .held = transposed[block]});
    }
}

INLINE void of_shape(const int n, const int m, const struct step *step,
                     const struct step_memory *at) {
    if (!can_be_resident(n, m, CLANES))
        return;
    if (step->sign > 0)
        transform(n, m, true, step, at);
    else
        transform(n, m, false, step, at);
}

void PER_VARIANT(fft_resident)(const struct step *step, const struct step_memory *at,
                               struct range units) {
    (void)units;
    switch (step->n * step->m) {
    case 4:
        of_shape(2, 2, step, at);
        break;
    case 8:
        of_shape(2, 4, step, at);
        break;
    case 16:
        of_shape(4, 4, step, at);
        break;
    case 32:
        of_shape(4, 8, step, at);
        break;
    case 64:
        of_shape(8, 8, step, at);
        break;
    case 128:
        of_shape(8, 16, step, at);
        break;
    default:
        ASSUME(step->n * step->m == 256);
        of_shape(16, 16, step, at);
    }
}

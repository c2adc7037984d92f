/* Short lines whose length is a power of two, in one step that keeps them in registers. */
#include "fft/kernels/butterfly.h"
#include "fft/kernels/parts.h"

struct ends {
    vec scale;
    struct comb rows;
    ptrdiff_t offset;
    const char *twiddles;
    cvec *held;
    bool opens;
};

INLINE cvec get(struct ends *ends, int index) {
    return ends->opens ? c_load(tooth(&ends->rows, index) + ends->offset) : ends->held[index];
}

INLINE void put(struct ends *ends, int index, cvec value) {
    if (!ends->opens)
        c_store(tooth(&ends->rows, index) + ends->offset, value);
    else if (index)
        ends->held[index] =
            c_mul(value, (struct twiddle){v_load(ends->twiddles + (2 * index - 2) * VECTOR_BYTES),
                                          v_load(ends->twiddles + (2 * index - 1) * VECTOR_BYTES)});
    else
        ends->held[index] = c_scale(value, ends->scale);
}

/* Constant pitches leave nothing to compute for an address. */
INLINE struct comb rows_of(char *data, const int count, const int length, const bool inverse) {
    const ptrdiff_t pitch = (ptrdiff_t)length * (inverse ? -COMPLEX_BYTES : COMPLEX_BYTES);
    struct comb comb = {.step = pitch, .wrap = inverse ? count * pitch : 0};
    UNROLL
    for (int i = 0; 4 * i < count; i++)
        comb.base[i] = data - comb.wrap + 4 * pitch * i;
    return comb;
}

INLINE void transform(const int n, const int m, const bool inverse, const struct step *step,
                      const struct places *at) {
    const char *const table = step->table;
    const vec scale = v_splat((real)step->scale);
    char *in = at->in, *out = at->out;
    for (int64_t left = at->lines; left; left--, in += at->in_apart, out += at->out_apart) {
        cvec turned[LARGEST_FAST_RADIX / CLANES][LARGEST_FAST_RADIX];
        UNROLL
        for (ptrdiff_t v = 0; v < m / CLANES; v++) {
            cvec column[LARGEST_FAST_RADIX];
            butterfly(n, &(struct ends){scale, rows_of(in, n, m, inverse), v * CVEC_BYTES,
                                        table + v * (n - 1) * 2 * VECTOR_BYTES, column, true});
            UNROLL
            for (ptrdiff_t block = 0; block < n / CLANES; block++) {
                c_transpose(column + block * CLANES);
                UNROLL
                for (int i = 0; i < CLANES; i++)
                    turned[block][v * CLANES + i] = column[block * CLANES + i];
            }
        }
        UNROLL
        for (ptrdiff_t block = 0; block < n / CLANES; block++)
            butterfly(m, &(struct ends){scale, rows_of(out, m, n, inverse), block * CVEC_BYTES,
                                        .held = turned[block]});
    }
}

INLINE void whole(const int n, const int m, const struct step *step, const struct places *at) {
    if (!can_do_whole(n, m, CLANES))
        return;
    if (step->sign > 0)
        transform(n, m, true, step, at);
    else
        transform(n, m, false, step, at);
}

void PER_VARIANT(fft_whole)(const struct step *step, const struct places *at, struct range units) {
    (void)units;
    switch (step->n * step->m) {
    case 4:
        whole(2, 2, step, at);
        break;
    case 8:
        whole(2, 4, step, at);
        break;
    case 16:
        whole(4, 4, step, at);
        break;
    case 32:
        whole(4, 8, step, at);
        break;
    case 64:
        whole(8, 8, step, at);
        break;
    case 128:
        whole(8, 16, step, at);
        break;
    default:
        whole(16, 16, step, at);
    }
}

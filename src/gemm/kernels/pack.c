/* Packing: copies a block with any strides into the layout that a base kernel reads. */
#include "gemm/kernels/parts.h"
#include "simd/transpose.h"

INLINE void copy_row(const char *from, ptrdiff_t stride, int64_t count, char *to) {
    if (stride != REAL_BYTES) {
        for (int64_t j = 0; j < count; j++)
            store_real(to + j * REAL_BYTES, load_real(from + j * stride));
        return;
    }
    for (; count > LANES; count -= LANES, from += VECTOR_BYTES, to += VECTOR_BYTES)
        v_store(to, v_load(from));
    v_store(to, v_load_part(from, v_first((int)count)));
}

static __attribute__((noinline)) void pack_any(const struct view *view, int64_t k, int64_t n,
                                               char *to, ptrdiff_t step, ptrdiff_t micropanel) {
    const struct view b = *view;
    if (b.row == REAL_BYTES && b.column != REAL_BYTES) {
        for (int64_t j = 0; j < n; j += LANES)
            transpose_band(b.data + j * b.column, b.column, (int)min64(LANES, n - j), k,
                           to + j / NR * micropanel + j % NR * REAL_BYTES, step, true);
        return;
    }
    for (int64_t l = 0; l < k; l++) {
        const char *from = b.data + l * b.row;
        char *at = to + l * step;
        int64_t left = n;
        if (b.column == REAL_BYTES)
            for (; left >= NR; left -= NR, from += NR_BYTES, at += micropanel) {
                UNROLL
                for (ptrdiff_t j = 0; j < NR_BYTES; j += VECTOR_BYTES)
                    v_store(at + j, v_load(from + j));
            }
        for (; left > 0; left -= NR, from += NR * b.column, at += micropanel)
            copy_row(from, b.column, min64(NR, left), at);
    }
}

void PER_VARIANT(pack_b)(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                         ptrdiff_t micropanel) {
    /* For the smallest products, setting up pack_any's loops would take longer than running them.
     */
    if (b->row != REAL_BYTES || n > LANES || k > LANES || k % PIECE_LANES) {
        pack_any(b, k, n, to, step, micropanel);
        return;
    }
    const char *from = b->data;
    const ptrdiff_t column = b->column;
    for (; k; k -= PIECE_LANES, from += sizeof(piece), to += PIECE_LANES * step)
        transpose_strip(from, column, (int)n, to, step, true);
}

/* Rows of A are micro-panels of one step each, side by side. */
void PER_VARIANT(pack_a)(const struct view *a, int64_t m, int64_t k, char *to, ptrdiff_t row) {
    PER_VARIANT(pack_b)(a, m, k, to, row, NR_BYTES);
}

/* Packs one row of the sum into micro-panels. */
INLINE void add_rows(const char *from, const struct second_block *second, int64_t n, char *to,
                     ptrdiff_t micropanel) {
    const vec sign = v_splat((real)second->sign);
    const ptrdiff_t offset = second->offset;
    for (; n >= NR; n -= NR, from += NR_BYTES, to += micropanel) {
        UNROLL
        for (ptrdiff_t j = 0; j < NR_BYTES; j += VECTOR_BYTES)
            v_store(to + j, v_fma(sign, v_load(from + offset + j), v_load(from + j)));
    }
    for (; n > 0; n -= LANES, from += VECTOR_BYTES, to += VECTOR_BYTES) {
        const vmask mask = v_first((int)min64(LANES, n));
        v_store(to, v_fma(sign, v_load_part(from + offset, mask), v_load_part(from, mask)));
    }
}

void PER_VARIANT(pack_sum)(const struct view *from, const struct second_block *second, int64_t k,
                           int64_t n, char *to, ptrdiff_t step, ptrdiff_t micropanel) {
    ASSUME(from->column == REAL_BYTES || from->row == REAL_BYTES);
    if (from->column == REAL_BYTES) {
        for (int64_t l = 0; l < k; l++)
            add_rows(from->data + l * from->row, second, n, to + l * step, micropanel);
        return;
    }
    enum { STEPS = 128 };
    _Alignas(VECTOR_BYTES) real band[LANES][STEPS];
    for (int64_t j = 0; j < n; j += LANES)
        for (int64_t l = 0; l < k; l += STEPS) {
            const int64_t columns = min64(LANES, n - j), steps = min64(STEPS, k - l);
            for (int64_t i = 0; i < columns; i++)
                add_rows(view_at(*from, l, j + i).data, second, steps, (char *)band[i], NR_BYTES);
            transpose_band((char *)band, sizeof band[0], (int)columns, steps,
                           to + j / NR * micropanel + j % NR * REAL_BYTES + l * step, step, true);
        }
}

/* Packing: copies a block with any strides into the layout that a base kernel reads. */
#include "gemm/kernels/parts.h"
#include "simd/lane_sets.h"
#include "simd/transpose.h"

INLINE void copy_row(const char *from, ptrdiff_t stride, int64_t count, char *to) {
    if (stride != REAL_BYTES) {
        for (; count >= LANES; count -= LANES, from += LANES * stride, to += VECTOR_BYTES)
            v_store(to, v_load_strided(from, stride));
        for (int64_t j = 0; j < count; j++)
            store_real(to + j * REAL_BYTES, load_real(from + j * stride));
        return;
    }
    for (; count > LANES; count -= LANES, from += VECTOR_BYTES, to += VECTOR_BYTES)
        v_store(to, v_load(from));
    v_store(to, v_load_part(from, v_first((int)count)));
}

/* Where the vector of columns from j on starts. */
INLINE char *place_of(char *to, uint64_t j, ptrdiff_t micropanel) {
    return to + (ptrdiff_t)(j / NR) * micropanel + j % NR * REAL_BYTES;
}

/* Short columns that follow one another are one stream, which is read in bursts. The hardware's
 * prefetcher is slow to start on each. Zen 5. */
INLINE void prefetch_short_columns(const char *from, ptrdiff_t column) {
    enum { SHORT_COLUMN_BYTES = 4 * CACHE_LINE, DISTANCE = 4 * KIB };
    for (ptrdiff_t at = 0; column <= SHORT_COLUMN_BYTES && at < LANES * column; at += CACHE_LINE)
        prefetch_l1(from + DISTANCE + at);
}

/* Packs the whole vectors of columns that are dense records of k reals. Returns how many columns.
 */
INLINE int64_t pack_records(const char *from, int k, int64_t n, char *to, ptrdiff_t step,
                            ptrdiff_t micropanel) {
    int64_t j = 0;
    for (; j + LANES <= n; j += LANES, from += (ptrdiff_t)k * VECTOR_BYTES) {
        vec field[LONGEST_RECORD];
        prefetch_short_columns(from, k * REAL_BYTES);
        v_load_fields(k, from, field);
        UNROLL
        for (int l = 0; l < k; l++)
            v_store(place_of(to, j, micropanel) + l * step, field[l]);
    }
    return j;
}

/* For columns that are contiguous. */
static __attribute__((noinline)) void pack_transposing(const char *from, ptrdiff_t column,
                                                       int64_t k, int64_t n, char *to,
                                                       ptrdiff_t step, ptrdiff_t micropanel) {
    int64_t j = 0;
    UNROLL
    for (int length = 2; length <= LONGEST_RECORD; length++)
        if (k == length && column == length * REAL_BYTES)
            j = pack_records(from, length, n, to, step, micropanel);
    for (; j + LANES <= n; j += LANES) {
        char *const at = place_of(to, j, micropanel);
        if (column <= 2 * k * REAL_BYTES)
            prefetch_short_columns(from + j * column, column);
        if (k >= PIECE_LANES)
            transpose_band(from + j * column, column, LANES, k, at, step, true);
        else
            for (int64_t l = 0; l < k; l++)
                v_store(at + l * step, v_load_strided(from + j * column + l * REAL_BYTES, column));
    }
    if (j < n)
        transpose_band(from + j * column, column, (int)((n - j) % LANES), k,
                       place_of(to, j, micropanel), step, true);
}

static __attribute__((noinline)) void pack_rows(const struct view *view, int64_t k, int64_t n,
                                                char *to, ptrdiff_t step, ptrdiff_t micropanel) {
    const struct view b = *view;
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

/* For columns that are not contiguous either, but whose elements are nearer than those of a row. */
static __attribute__((noinline)) void pack_columns(const struct view *view, int64_t k, int64_t n,
                                                   char *to, ptrdiff_t step, ptrdiff_t micropanel) {
    enum { STEPS = 64 };
    _Alignas(VECTOR_BYTES) real band[LANES][STEPS];
    for (int64_t j = 0; j < n; j += LANES)
        for (int64_t l = 0; l < k; l += STEPS) {
            const struct view from = view_transposed(view_at(*view, l, j));
            const int64_t columns = min64(LANES, n - j), steps = min64(STEPS, k - l);
            pack_rows(&from, columns, steps, (char *)band, sizeof band[0], NR_BYTES);
            pack_transposing((char *)band, sizeof band[0], steps, columns,
                             place_of(to, j, micropanel) + l * step, step, 0);
        }
}

void PER_VARIANT(pack_b)(const struct view *b, int64_t k, int64_t n, char *to, ptrdiff_t step,
                         ptrdiff_t micropanel) {
    if (b->row != REAL_BYTES || b->column == REAL_BYTES) {
        const bool by_columns =
            b->column != REAL_BYTES && abs64(b->row) < abs64(b->column) && k > LANES;
        (by_columns ? pack_columns : pack_rows)(b, k, n, to, step, micropanel);
        return;
    }
    /* For the smallest products, setting up the general loops would take longer than this one. */
    if (n > LANES || k > LANES || k % PIECE_LANES) {
        pack_transposing(b->data, b->column, k, n, to, step, micropanel);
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

/* Finds the lowest and the highest of values, for choosing scales and for checking them. */
#include <math.h>

#include "format/kernels/tiles.h"

enum {
    /* The values of a buffer: a multiple of every group, which leaves room in L1. */
    BUFFER = 4 * RUN_BLOCK,
    /* Ranges that run along the rows stay in registers for this many of those. It is an estimate.
     */
    ROWS_AT_ONCE = 8,
    /* Transposing a run shorter than this takes less time than folding its lanes. */
    SHORT_RUN = 16
};

/* `largest` has the bits of the largest magnitude, among which a NaN's exceed an infinity's. */
struct extent {
    vec low, high;
    ivec largest;
};

INLINE ivec v_greater_int(ivec a, ivec b) {
#if defined(ISA_AVX512)
    return (ivec)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(ISA_AVX2)
    return (ivec)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return v_choose_int(a > b, a, b);
#endif
}

INLINE void widen(struct extent *e, vec x) {
    e->low = v_min(x, e->low);
    e->high = v_max(x, e->high);
    e->largest = v_greater_int(e->largest, (ivec)x & INT32_MAX);
}

/* Widens one range to take in n values, and returns the new `largest`. */
INLINE ivec widen_one(const char *x, int64_t n, char *low, char *high, ivec largest) {
    const vec last = n >= LANES ? v_load(x + (n - LANES) * REAL_BYTES)
                                : v_load_filled(MULACC_F32, x, (int)n, v_splat(load_real(x)));
    struct extent e = {last, last, v_greater_int(largest, (ivec)last & INT32_MAX)};
    int64_t i = 0;
    if (n > 4 * LANES) { /* A second set hides the latency of the first. */
        struct extent other = e;
        for (; i + 2 * LANES < n; i += 2 * LANES) {
            widen(&e, v_load(x + i * REAL_BYTES));
            widen(&other, v_load(x + (i + LANES) * REAL_BYTES));
        }
        e = (struct extent){v_min(e.low, other.low), v_max(e.high, other.high),
                            v_greater_int(e.largest, other.largest)};
    }
    for (; i + LANES < n; i += LANES)
        widen(&e, v_load(x + i * REAL_BYTES));
    UNROLL
    for (int half = LANES / 2; half; half /= 2) {
        e.low = v_min(e.low, v_permute(e.low, v_lane_numbers() ^ half));
        e.high = v_max(e.high, v_permute(e.high, v_lane_numbers() ^ half));
    }
    const float was_low = load_real(low), was_high = load_real(high);
    store_real(low, e.low[0] < was_low ? e.low[0] : was_low);
    store_real(high, e.high[0] > was_high ? e.high[0] : was_high);
    return e.largest;
}

/* Widens a range for each column to take in that column. */
INLINE ivec widen_each(struct tile x, int64_t rows, int64_t columns, char *low, char *high,
                       ptrdiff_t stride, ivec largest) {
    for (int64_t i = 0; i < columns; i += LANES) {
        const int count = lanes_left(columns, i);
        ASSUME(count > 0);
        struct extent e = {v_load_as(MULACC_F32, low + i * stride, stride, count),
                           v_load_as(MULACC_F32, high + i * stride, stride, count), largest};
        for (int64_t r = 0; r < rows; r++)
            widen(&e, v_load_floats(MULACC_F32, x.data + r * x.row + i * REAL_BYTES, count));
        v_store_codes(32, low + i * stride, stride, count, (uvec)e.low);
        v_store_codes(32, high + i * stride, stride, count, (uvec)e.high);
        largest = e.largest;
    }
    return largest;
}

/* Returns some values as dense rows of f32: where they lie if they are that, else in `buffer`. */
static struct tile values_of(const struct ranged_runs *p, int64_t row, int64_t rows, int64_t column,
                             int64_t columns, float *buffer) {
    const struct run *run = &p->first;
    const struct tile values = dense_tile(buffer, MULACC_F32, columns);
    if (run->scale.data || run->zero.data || is_sub_byte(run->codes.type)) {
        const struct run rest = run_after(*run, column);
        PER_VARIANT(read)(&rest, columns, buffer);
        return values;
    }
    const struct tile t =
        tile_from((struct tile){run->codes.data, p->next_run, run->codes.stride, run->codes.type},
                  row, column);
    if (t.type == MULACC_F32 && has_dense_rows(&t, columns))
        return t;
    PER_VARIANT(cast)(&t, rows, columns, &values);
    return values;
}

/* Short runs that each have a range are transposed, so that no lanes have to be folded. */
INLINE struct ranged_runs in_better_direction(struct ranged_runs p) {
    if (p.range_stride || !p.next_ranges || p.n >= SHORT_RUN || p.runs <= p.n)
        return p;
    struct ranged_runs transposed = {
        p.first, p.runs, p.n, p.low, p.high, 0, p.next_ranges, p.first.codes.stride, 0};
    transposed.first.codes.stride = p.next_run;
    return transposed;
}

bool PER_VARIANT(widen_ranges)(const struct ranged_runs *runs) {
    _Alignas(CACHE_LINE) float buffer[BUFFER];
    const struct ranged_runs p = in_better_direction(*runs);
    const bool each = p.range_stride && !p.shift, shared = each && !p.next_ranges && p.runs > 1;
    const bool in_place = p.first.codes.type == MULACC_F32 && p.first.codes.stride == REAL_BYTES;
    const int64_t most_columns = min64(p.n, shared     ? BUFFER / ROWS_AT_ONCE
                                            : in_place ? p.n
                                                       : BUFFER);
    const int64_t most_rows = max64(1, BUFFER / most_columns);
    const int64_t group = p.range_stride ? INT64_C(1) << p.shift : p.n;
    ivec largest = {0};
    for (int64_t row = 0; row < p.runs; row += most_rows)
        for (int64_t column = 0; column < p.n; column += most_columns) {
            const int64_t rows = min64(most_rows, p.runs - row);
            const int64_t columns = min64(most_columns, p.n - column);
            const struct tile x = values_of(&p, row, rows, column, columns, buffer);
            for (int64_t r = 0; r < rows; r += shared ? rows : 1) {
                ptrdiff_t at = (row + r) * p.next_ranges + (column >> p.shift) * p.range_stride;
                if (each)
                    largest = widen_each(tile_from(x, r, 0), shared ? rows : 1, columns,
                                         (char *)p.low + at, (char *)p.high + at, p.range_stride,
                                         largest);
                for (int64_t i = 0; !each && i < columns; i += group, at += p.range_stride)
                    largest =
                        widen_one(x.data + r * x.row + i * REAL_BYTES, min64(group, columns - i),
                                  (char *)p.low + at, (char *)p.high + at, largest);
            }
        }
    return v_greatest(largest) < ((ivec)v_splat(INFINITY))[0];
}

/* Finds the first extreme of each of some dense rows of f32, in one pass and with no plan.
 *
 * Each lane keeps its own extreme, and the start of the group of vectors in which it first saw
 * that. The earliest group that has the row's extreme is then searched. */
#include "base/indices.h"
#include "nn/kernels/common.h"

enum { VECTORS = 4, GROUP = VECTORS * LANES };

INLINE vec extreme_of(bool greatest, vec a, vec b) { return greatest ? v_max(a, b) : v_min(a, b); }

/* Where a group's vector starts. At the end of a row, they overlap. */
INLINE int64_t start_of(int64_t first, int j, int64_t n) {
    return min64(first + j * LANES, n - LANES);
}

INLINE int64_t first_nan(const char *row, int64_t n) {
    for (int64_t i = 0;; i += LANES) {
        const int64_t at = start_of(i, 0, n);
        const unsigned bits = v_bits(~v_is_number(v_load(row + at * REAL_BYTES)));
        if (bits || at + LANES == n)
            return at + __builtin_ctz(bits | 1U << (LANES - 1));
    }
}

INLINE condition v_are_numbers(vec a, vec b) {
#ifdef ISA_AVX512
    return _mm512_cmp_ps_mask(a, b, _CMP_ORD_Q);
#else
    return v_is_number(a) & v_is_number(b);
#endif
}

struct search {
    vec best;
    ivec group;
    condition all_numbers;
};

INLINE void take_group(bool greatest, bool is_last, const char *row, int64_t first, int64_t n,
                       struct search *s) {
    vec x[VECTORS];
    UNROLL
    for (int j = 0; j < VECTORS; j++)
        x[j] = v_load(row + (is_last ? start_of(first, j, n) : first + j * LANES) * REAL_BYTES);
    s->all_numbers &= v_are_numbers(x[0], x[1]) & v_are_numbers(x[2], x[3]);
    const vec own =
        extreme_of(greatest, extreme_of(greatest, x[0], x[1]), extreme_of(greatest, x[2], x[3]));
    const condition wins = greatest ? v_not_at_most(own, s->best) : v_not_at_most(s->best, own);
    s->group = v_choose_int(wins, v_splat_int((int32_t)first), s->group);
    s->best = extreme_of(greatest, own, s->best);
}

INLINE int64_t find_in_row(bool greatest, const char *row, int64_t n) {
    struct search s = {v_load(row), {0}, v_below(LANES)};
    int64_t first = 0;
    for (; first + GROUP < n; first += GROUP) {
        prefetch_l1(row + first * REAL_BYTES + PREFETCH_BYTES / 2);
        take_group(greatest, false, row, first, n, &s);
    }
    take_group(greatest, true, row, first, n, &s);
    if (UNLIKELY(v_bits(~s.all_numbers)))
        return first_nan(row, n);
    vec extreme = s.best;
    UNROLL
    for (int half = LANES / 2; half; half /= 2)
        extreme = extreme_of(greatest, extreme, v_permute(extreme, v_lane_numbers() ^ half));
    first = INT32_MAX;
    for (unsigned bits = v_bits(v_equal(s.best, extreme)); bits; bits &= bits - 1)
        first = min64(first, s.group[__builtin_ctz(bits)]);
    first = start_of(first, 0, n);
    uint64_t found = UINT64_C(1) << 63;
    UNROLL
    for (int j = 0; j < VECTORS; j++) {
        const int64_t at = start_of(first, j, n);
        found |= (uint64_t)v_bits(v_equal(v_load(row + at * REAL_BYTES), extreme)) << (at - first);
    }
    return first + __builtin_ctzll(found);
}

void PER_VARIANT(nn_find_in_rows)(bool greatest, const char *x, int64_t rows, int64_t n,
                                  const struct line *positions) {
    ASSUME(n >= LANES && n <= INT32_MAX);
    for (int64_t r = 0; r < rows; r++, x += n * REAL_BYTES)
        store_index(positions->data + r * positions->stride, positions->type,
                    greatest ? find_in_row(true, x, n) : find_in_row(false, x, n));
}

/* The diagonal block of a triangular solve, vectorised along the right-hand sides. */
#include "linalg/kernels/parts.h"
#include "simd/register_tile.h"

enum { WIDE = PARTS == 1 || VECTOR_REGISTERS == 32 ? TILE_VECTORS : 1 };

INLINE scalar entry(const struct substitution *s, int i, int l) {
    scalar value;
    memcpy(&value, s->t + i * s->t_row + l * s->t_column, sizeof value);
    return value;
}

/* A complex row of a panel is followed by i times itself. */
INLINE void solve_columns(const struct substitution *s, const int vectors, const int count, char *b,
                          char *panel) {
    vec x[SUBSTITUTION_ROWS][WIDE];
    UNROLL
    for (int i = 0; i < SUBSTITUTION_ROWS; i++, b += s->b_row, panel += s->panel_row) {
        if (i == s->rows)
            return;
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++)
            x[i][v] = load((scalar *)b + v * ELEMENTS, count);
        UNROLL
        for (int l = 0; l < i; l++) {
            const struct multiplier by = multiplier_of(entry(s, i, l), false);
            UNROLL
            for (int v = 0; v < vectors; v++)
                x[i][v] = add_product(x[i][v], -x[l][v], by);
        }
        const struct multiplier diagonal = multiplier_of(entry(s, i, i), false);
        UNROLL
        for (ptrdiff_t v = 0; v < vectors; v++) {
            if (!s->unit)
                x[i][v] = PARTS == 2 ? product(x[i][v], diagonal) : x[i][v] / diagonal.direct;
            store((scalar *)b + v * ELEMENTS, count, x[i][v]);
            v_store(panel + v * VECTOR_BYTES, x[i][v]);
            if (PARTS == 2)
                v_store(panel + NR_BYTES + v * VECTOR_BYTES, v_negate(v_swap(x[i][v]), 0));
        }
    }
}

void PER_KERNEL(substitute)(const struct substitution *job) {
    const struct substitution s = *job;
    const ptrdiff_t end = s.n * SCALAR_BYTES, block = (ptrdiff_t)WIDE * VECTOR_BYTES;
    ptrdiff_t at = 0;
    for (; at + block <= end; at += block)
        solve_columns(&s, WIDE, 0, s.b + at,
                      s.panel + at / NR_BYTES * s.micropanel + at % NR_BYTES);
    for (; at < end; at += VECTOR_BYTES) {
        const int count = (int)min64(LANES, (end - at) / REAL_BYTES);
        ASSUME(count > 0);
        solve_columns(&s, 1, count, s.b + at,
                      s.panel + at / NR_BYTES * s.micropanel + at % NR_BYTES);
    }
}

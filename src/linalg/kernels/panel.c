/* A few columns of a matrix times a vector, a vector times them, or both in one reading. */
#include "linalg/kernels/parts.h"

struct uses {
    bool for_y, for_x;
    int columns;
};

struct state {
    const scalar *column[PANEL_COLUMNS];
    struct multiplier weight[PANEL_COLUMNS];
    vec direct[PANEL_COLUMNS], crossed[PANEL_COLUMNS];
};

/* Complex products for y are summed before their parts are swapped, which then happens once. */
INLINE void step(const struct uses u, struct state *s, const scalar *x, scalar *y, int64_t i,
                 const int count) {
    vec sum = u.for_y ? load(y + i, count) : (vec){0}, other = {0};
    const vec along = u.for_x ? load(x + i, count) : sum;
    UNROLL
    for (int j = 0; j < u.columns; j++) {
        const vec a = load(s->column[j] + i, count);
        if (u.for_y && (PARTS == 2 || j % 2 == 0))
            sum = v_fma(a, s->weight[j].direct, sum);
        if (u.for_y && (PARTS == 2 || j % 2 == 1)) {
            const vec by = PARTS == 2 ? s->weight[j].crossed : s->weight[j].direct;
            other = j == 2 - PARTS ? a * by : v_fma(a, by, other);
        }
        if (u.for_x)
            s->direct[j] = v_fma(a, along, s->direct[j]);
        if (u.for_x && PARTS == 2)
            s->crossed[j] = v_fma(a, v_swap(along), s->crossed[j]);
    }
    if (u.for_y)
        store(y + i, count, PARTS == 2 ? sum + v_swap(other) : u.columns > 1 ? sum + other : sum);
}

INLINE void columns_at(const struct uses u, const struct panel_job *job, int64_t first) {
    const scalar *const x = job->x;
    scalar *const y = job->y;
    const int64_t rows = job->rows;
    struct state s;
    UNROLL
    for (int j = 0; j < u.columns; j++) {
        s.column[j] = job->a + (first + j) * job->lda;
        s.direct[j] = s.crossed[j] = (vec){0};
        if (u.for_y) {
            s.weight[j] = multiplier_of(job->weights[first + j], job->conjugate_for_y);
            s.weight[j].crossed = v_swap(s.weight[j].crossed);
        }
    }
    int64_t i = 0;
    for (; i + ELEMENTS <= rows; i += ELEMENTS)
        step(u, &s, x, y, i, 0);
    if (i < rows)
        step(u, &s, x, y, i, (int)(rows - i) * PARTS);
    UNROLL
    for (int j = 0; j < u.columns; j++)
        if (u.for_x)
            job->dots[first + j] = dot_from(s.direct[j], s.crossed[j], job->conjugate_for_x);
}

INLINE void all_columns(const bool for_y, const bool for_x, const struct panel_job *job) {
    enum { IN_REGISTERS = VECTOR_REGISTERS / 2 / PARTS };
    const int most = (int)min64(PANEL_COLUMNS, IN_REGISTERS / (for_y + for_x));
    int64_t j = 0;
    for (; j + most <= job->columns; j += most)
        columns_at((struct uses){for_y, for_x, most}, job, j);
    if (most > 4 && j + 4 <= job->columns) {
        columns_at((struct uses){for_y, for_x, 4}, job, j);
        j += 4;
    }
    if (most > 2 && j + 2 <= job->columns) {
        columns_at((struct uses){for_y, for_x, 2}, job, j);
        j += 2;
    }
    if (j < job->columns)
        columns_at((struct uses){for_y, for_x, 1}, job, j);
}

void PER_KERNEL(panel)(const struct panel_job *job) {
    if (!job->x)
        all_columns(true, false, job);
    else if (!job->y)
        all_columns(false, true, job);
    else
        all_columns(true, true, job);
}

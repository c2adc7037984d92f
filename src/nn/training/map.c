/* Cuts a map into tiles, and takes each through its kernel. */
#include "nn/training/map.h"

/* These are estimates, in elements: of a tile whose buffers all fit in L1, of one that needs none,
 * and of a row that repays a call of the kernel. */
enum { BUFFER = KIB, LARGE_TILE = 4 * KIB, LONG_ROW = 2 * MOST_LANES };

void mla_map_plan(const slots tensor, struct map *m) {
    struct axes *axes = &m->tiling.axes;
    const struct loop *loop = axes->axis;
    mla_find_axes(tensor, 0, ALL_AXES, BY_STRIDE, 0, axes);
    int farthest = 0;
    for (int i = 1; i < MAP_OPERANDS; i++)
        farthest = abs64(loop[0].stride[i]) > abs64(loop[0].stride[farthest]) ? i : farthest;
    const bool transposed = mla_choose_rows(axes, farthest);
    lines_along(tensor, loop, m->line);
    m->joins_rows = loop[1].size > 1 && loop[0].size < LONG_ROW;
    m->buffered = 0;
    for (int i = 0; i < MAP_OPERANDS; i++) {
        const bool is_dense = m->line[i].type == MULACC_F32 && loop[0].stride[i] == sizeof(float);
        const bool is_one_row = loop[1].stride[i] == loop[0].size * loop[0].stride[i];
        if (tensor[i] && !(is_dense && (is_one_row || !m->joins_rows)))
            m->buffered |= 1U << i;
    }
    mla_cut_tiles(&m->tiling, m->buffered ? BUFFER : LARGE_TILE, INT64_MAX, transposed);
    /* Only whole rows follow each other. */
    ASSUME(!m->joins_rows || m->tiling.columns == m->tiling.column.size);
}

void mla_map_run(const struct map *m, struct range tiles) {
    _Alignas(CACHE_LINE) float buffer[MAP_OPERANDS][BUFFER];
    struct tile_cursor c;
    seek_tile(&m->tiling, tiles.begin, &c);
    for (int64_t number = tiles.begin; number < tiles.end; number++, next_tile(&m->tiling, &c)) {
        struct tile own[MAP_OPERANDS], seen[MAP_OPERANDS];
        for (int i = 0; i < MAP_OPERANDS; i++) {
            own[i] = m->line[i].data ? tile_at(&m->tiling, &c, i, &m->line[i]) : (struct tile){0};
            seen[i] = m->buffered >> i & 1 ? dense_tile(buffer[i], MULACC_F32, c.columns) : own[i];
            if ((m->buffered & m->reads) >> i & 1)
                m->cast(&own[i], c.rows, c.columns, &seen[i]);
        }
        for (int64_t row = 0; row < (m->joins_rows ? 1 : c.rows); row++) {
            char *at[MAP_OPERANDS];
            for (int i = 0; i < MAP_OPERANDS; i++)
                at[i] = seen[i].data ? seen[i].data + row * seen[i].row : NULL;
            m->compute(m->constants, at, m->joins_rows ? c.rows * c.columns : c.columns);
        }
        for (int i = 0; i < MAP_OPERANDS; i++)
            if ((m->buffered & m->writes) >> i & 1)
                m->cast(&seen[i], c.rows, c.columns, &own[i]);
    }
}

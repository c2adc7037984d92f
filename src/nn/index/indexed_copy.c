/* Runs a gather or a scatter on the CPU, a tile at a time. */
#include "base/row_major.h"
#include "format/tiling.h"
#include "nn/call.h"
#include "nn/index/problem.h"

/* These are estimates. */
enum {
    /* The elements of a tile: of dense rows, of any others, and of one that passes through a buffer
     * to change its type. */
    DENSE_TILE_ELEMENTS = 32 * KIB,
    TILE_ELEMENTS = 4 * KIB,
    BUFFER_ELEMENTS = KIB,
    OFFSETS = 512, /* the indices that are looked up ahead for several rows */
    /* Strided rows shorter than the first give way to the columns. From the second on, they repay a
     * call of the tile kernel. */
    SHORT_ROW = 24,
    LONG_ROW = 48,
    FEW_INDICES = 5, /* Fewer than this, in each of many rows, are each taken down the rows. */
    /* Looking up an index costs as much as this many elements of a simple pass, and each of those
     * as much as copying so many bytes. Both were measured on Zen 5, in L2. */
    INDEX_COST = 3,
    BYTES_AN_ELEMENT = 12,
    /* Marking an entry as seen costs as much as moving this many of its elements. */
    MARKING_COST = 32
};

#define UNROLL_BY_4 _Pragma("GCC unroll 4")

struct job {
    cast_function *cast;
    struct tiling tiling;
    struct line line[SLOTS];
    struct indexed_copy p;
};

/* Three tiles of one size. That of the table is at entry 0. */
struct tiles {
    struct tile table, other, indices;
    int64_t rows, columns;
};

INLINE ptrdiff_t entry_offset(const char *index, mulacc_type type, int64_t size, ptrdiff_t stride) {
    const int64_t entry = load_index(index, type);
    return (entry < 0 ? entry + size : entry) * stride;
}

INLINE void move_element(bool gathers, int bytes, char *table, char *other) {
    memcpy(gathers ? other : table, gathers ? table : other, bytes);
}

/* Each column has its own index, and so the table does not move along the row. A `plain` row is
 * dense, and has no negative index. It takes half the instructions, so more loads overlap. */
INLINE void move_by_columns(bool gathers, int bytes, mulacc_type index_type, bool plain,
                            const struct job *job, const struct tiles *t) {
    const int64_t size = plain ? 0 : job->p.size, columns = t->columns;
    const ptrdiff_t stride = job->p.stride, step = plain ? bytes : t->other.column;
    const ptrdiff_t index_step = plain ? type_bytes(index_type) : t->indices.column;
    for (int64_t r = 0; r < t->rows; r++) {
        char *table = t->table.data + r * t->table.row, *other = t->other.data + r * t->other.row;
        const char *indices = t->indices.data + r * t->indices.row;
        UNROLL_BY_4
        for (int64_t i = 0; i < columns; i++)
            move_element(gathers, bytes,
                         table + entry_offset(indices + i * index_step, index_type, size, stride),
                         other + i * step);
    }
}

/* The same, when all rows have the same indices, which are then looked up once. */
INLINE void move_by_offsets(bool gathers, int bytes, const struct job *job, const struct tiles *t) {
    ptrdiff_t offset[OFFSETS];
    const ptrdiff_t step = t->other.column;
    for (int64_t first = 0; first < t->columns; first += OFFSETS) {
        const int64_t count = min64(OFFSETS, t->columns - first);
        for (int64_t i = 0; i < count; i++)
            offset[i] = entry_offset(t->indices.data + (first + i) * t->indices.column,
                                     t->indices.type, job->p.size, job->p.stride);
        for (int64_t r = 0; r < t->rows; r++) {
            char *table = t->table.data + r * t->table.row;
            char *other = t->other.data + r * t->other.row + first * step;
            UNROLL_BY_4
            for (int64_t i = 0; i < count; i++)
                move_element(gathers, bytes, table + offset[i], other + i * step);
        }
    }
}

/* Each row has one index, and is dense. It has from `each` to twice as many bytes, or any number if
 * that is 0. */
INLINE void copy_rows(bool gathers, int each, const struct job *job, const struct tiles *t) {
    const int64_t size = job->p.size, n = t->columns * t->table.column;
    const ptrdiff_t stride = job->p.stride;
    const struct tile table = t->table, other = t->other, indices = t->indices;
    for (int64_t r = 0, rows = t->rows; r < rows; r++) {
        char *row = other.data + r * other.row;
        char *entry = table.data + r * table.row +
                      entry_offset(indices.data + r * indices.row, indices.type, size, stride);
        if (each)
            copy_ends(gathers ? row : entry, gathers ? entry : row, n, each);
        else
            memcpy(gathers ? row : entry, gathers ? entry : row, n);
    }
}

INLINE void copy_dense_rows(bool gathers, const struct job *job, const struct tiles *t) {
    const int64_t n = t->columns * t->table.column;
    if (n > 64 && n <= 128)
        copy_rows(gathers, 64, job, t);
    else if (n > 64)
        copy_rows(gathers, 0, job, t);
    else if (n < 4)
        copy_rows(gathers, 2, job, t);
    else if (n <= 8)
        copy_rows(gathers, 4, job, t);
    else if (n <= 16)
        copy_rows(gathers, 8, job, t);
    else if (n <= 32)
        copy_rows(gathers, 16, job, t);
    else
        copy_rows(gathers, 32, job, t);
}

/* Each row has one index, and is strided. */
INLINE void move_by_rows(bool gathers, int bytes, const struct job *job, const struct tiles *t) {
    const int64_t size = job->p.size, columns = t->columns;
    const ptrdiff_t stride = job->p.stride;
    const struct tile table = t->table, other = t->other, indices = t->indices;
    const bool has_near_strides =
        bytes <= 4 && max64(abs64(table.column), abs64(other.column)) <= 4 * bytes;
    for (int64_t r = 0, rows = t->rows; r < rows; r++) {
        char *row = other.data + r * other.row;
        char *entry = table.data + r * table.row +
                      entry_offset(indices.data + r * indices.row, indices.type, size, stride);
        if (columns >= LONG_ROW && has_near_strides) {
            const struct tile sides[] = {{row, 0, other.column, other.type},
                                         {entry, 0, table.column, table.type}};
            job->cast(&sides[gathers], 1, columns, &sides[!gathers]);
        } else {
            UNROLL_BY_4
            for (int64_t i = 0; i < columns; i++)
                move_element(gathers, bytes, entry + i * table.column, row + i * other.column);
        }
    }
}

enum way { STRIDED_ROWS, SHARED_INDICES, PLAIN_ROWS, OWN_INDICES };

INLINE void move_as(bool gathers, int bytes, enum way way, const struct job *job,
                    const struct tiles *t) {
    if (way == STRIDED_ROWS)
        move_by_rows(gathers, bytes, job, t);
    else if (way == SHARED_INDICES)
        move_by_offsets(gathers, bytes, job, t);
    else if (t->indices.type == MULACC_S64)
        move_by_columns(gathers, bytes, MULACC_S64, way == PLAIN_ROWS, job, t);
    else
        move_by_columns(gathers, bytes, MULACC_S32, way == PLAIN_ROWS, job, t);
}

/* The bytes of an element are the size of the tiles' type. Only two ways take more than 4. */
INLINE void move_toward(bool gathers, enum way way, const struct job *job, const struct tiles *t) {
    const int64_t bytes = type_bytes(t->table.type);
    const bool takes_wide = way == PLAIN_ROWS || way == STRIDED_ROWS;
    if (bytes == 4)
        move_as(gathers, 4, way, job, t);
    else if (takes_wide && bytes == 8)
        move_as(gathers, 8, way, job, t);
    else if (takes_wide && bytes == 16)
        move_as(gathers, 16, way, job, t);
    else
        move_as(gathers, 2, way, job, t);
}

INLINE void move_in(enum way way, const struct job *job, const struct tiles *t) {
    if (job->p.table == X)
        move_toward(true, way, job, t);
    else
        move_toward(false, way, job, t);
}

static void move_dense_rows(const struct job *job, const struct tiles *t) {
    if (job->p.table == X)
        copy_dense_rows(true, job, t);
    else
        copy_dense_rows(false, job, t);
}
static void move_strided_rows(const struct job *job, const struct tiles *t) {
    move_in(STRIDED_ROWS, job, t);
}
static void move_with_shared_indices(const struct job *job, const struct tiles *t) {
    move_in(SHARED_INDICES, job, t);
}
static void move_plain_rows(const struct job *job, const struct tiles *t) {
    move_in(PLAIN_ROWS, job, t);
}
static void move_with_own_indices(const struct job *job, const struct tiles *t) {
    move_in(OWN_INDICES, job, t);
}

static bool has_plain_rows(const struct job *job, const struct tiles *t, int64_t bytes) {
    return !job->p.has_negatives && t->other.column == bytes &&
           t->indices.column == type_bytes(t->indices.type);
}

/* A type that is as wide as n bytes of some short floats, if there is one, and else 0. */
static mulacc_type type_as_wide_as(int64_t n) {
    return n == 2    ? MULACC_F16
           : n == 4  ? MULACC_F32
           : n == 8  ? MULACC_F64
           : n == 16 ? MULACC_CF64
                     : 0;
}

/* How a task moves its tiles. Every way takes the indices in their order. */
struct mover {
    void (*move)(const struct job *job, const struct tiles *t);
    struct tiles t; /* as that function sees them */
    bool transposes;
    bool has_one_row; /* Each row of the call's tiles is one element of that row. */
};

/* Chooses the way for tiles that have one type, and the strides and the size of `t`. */
static struct mover mover_for(const struct job *job, struct tiles t) {
    const int64_t bytes = type_bytes(t.table.type), n = t.columns * bytes;
    struct tiles transposed = {tile_transposed(t.table), tile_transposed(t.other),
                               tile_transposed(t.indices), t.columns, t.rows};
    if (!t.indices.column && t.table.column == bytes && t.other.column == bytes) {
        transposed.table.type = type_as_wide_as(n);
        return transposed.table.type && has_plain_rows(job, &transposed, n)
                   ? (struct mover){move_plain_rows, transposed, true, true}
                   : (struct mover){move_dense_rows, t, false, false};
    }
    const bool transposes = t.columns < SHORT_ROW && t.rows > t.columns;
    t = transposes ? transposed : t;
    return (struct mover){!t.indices.column                ? move_strided_rows
                          : has_plain_rows(job, &t, bytes) ? move_plain_rows
                          : !t.indices.row && t.rows > 1   ? move_with_shared_indices
                                                           : move_with_own_indices,
                          t, transposes, false};
}

static void copy_tiles(const void *argument, struct range tiles, void *memory) {
    (void)memory;
    _Alignas(CACHE_LINE) float buffer[BUFFER_ELEMENTS];
    const struct job *job = argument;
    const struct tiling *tiling = &job->tiling;
    const bool gathers = job->p.table == X;
    const enum slot table_slot = job->p.table, other_slot = gathers ? OUTPUT : X;
    const struct line *line = job->line;
    struct tile_cursor c;
    seek_tile(tiling, tiles.begin, &c);
    struct tile table = tile_at(tiling, &c, table_slot, &line[table_slot]);
    struct tile other = tile_at(tiling, &c, other_slot, &line[other_slot]);
    const struct tile indices = tile_at(tiling, &c, INDEX, &line[INDEX]);
    const struct tile held = dense_tile(buffer, table.type, tiling->columns);
    const bool converts = other.type != table.type;
    struct mover m = mover_for(job, (struct tiles){table, converts ? held : other, indices,
                                                   tiling->rows, tiling->columns});
    for (int64_t number = tiles.begin; number < tiles.end; number++, next_tile(tiling, &c)) {
        other.data = line[other_slot].data + c.offset[other_slot];
        m.t.table.data = line[table_slot].data + c.offset[table_slot];
        m.t.other.data = converts ? held.data : other.data;
        m.t.indices.data = line[INDEX].data + c.offset[INDEX];
        if (!indices.row && !indices.column) { /* The tile lies in one entry. */
            table.data = m.t.table.data +
                         entry_offset(m.t.indices.data, indices.type, job->p.size, job->p.stride);
            job->cast(gathers ? &table : &other, c.rows, c.columns, gathers ? &other : &table);
            continue;
        }
        m.t.rows = m.has_one_row ? 1 : m.transposes ? c.columns : c.rows;
        m.t.columns = m.transposes ? c.rows : c.columns;
        if (converts && !gathers)
            job->cast(&other, c.rows, c.columns, &held);
        m.move(job, &m.t);
        if (converts && gathers)
            job->cast(&held, c.rows, c.columns, &other);
    }
}

/* Each entry is one element of the type `whole`. */
INLINE void move_entries(const struct job *job, struct entry_blocks b, mulacc_type whole) {
    const ptrdiff_t step = type_bytes(b.index_type), block = job->p.size * b.n, row = b.count * b.n;
    for (int64_t first = 0, most = TILE_ELEMENTS / SHORT_ROW; first < b.outer; first += most) {
        char *table = b.table + first * block, *other = b.other + first * row;
        const int64_t rows = min64(most, b.outer - first);
        if (b.count >= min64(rows, FEW_INDICES))
            move_plain_rows(job, &(struct tiles){{table, block, 0, whole},
                                                 {other, row, b.n, whole},
                                                 {(char *)b.indices, 0, step, b.index_type},
                                                 rows,
                                                 b.count});
        else
            move_strided_rows(job, &(struct tiles){{table, 0, block, whole},
                                                   {other, b.n, row, whole},
                                                   {(char *)b.indices, step, 0, b.index_type},
                                                   b.count,
                                                   rows});
    }
}

bool mla_nn_row_major_copy(const struct nn_call *call, const mulacc_tensor *table, int axis,
                           const mulacc_tensor *indices, const mulacc_tensor *other,
                           const struct indexed_copy *p) {
    struct entry_blocks b = {table->data,
                             other->data,
                             1,
                             p->size,
                             type_bytes(table->type),
                             indices->data,
                             indices->type,
                             p->table == X,
                             row_major_elements(indices)};
    if (!b.count || p->has_negatives || table->type != other->type || !row_major_elements(table) ||
        !row_major_elements(other))
        return false;
    for (int i = 0; i < axis; i++)
        b.outer *= table->size[i];
    for (int i = axis + 1; i < table->rank; i++)
        b.n *= table->size[i];
    const int64_t cost = b.outer * b.count * (b.n / BYTES_AN_ELEMENT + INDEX_COST);
    if (mla_nn_threads_for(call, (double)cost) > 1)
        return false;
    const mulacc_type whole = type_as_wide_as(b.n);
    if (whole) {
        struct job job; /* Clearing it, or copying what was just built, would take a tenth of a
                           small call. */
        job.p = (struct indexed_copy){p->table, p->size, b.n, false};
        job.cast = call->kernel->cast;
        move_entries(&job, b, whole);
    } else {
        call->kernel->copy_entries(&b);
    }
    return true;
}

/* Whether a vector of indices is known to name no entry twice, so that tasks may write in any
 * order. It says no if finding out would take much of the time that `elements` do. */
static bool are_distinct(const struct nn_call *call, const mulacc_tensor *indices, int64_t size,
                         int64_t elements) {
    const int64_t count = indices->size[0], bytes = round_up(div_up(size, 8), CACHE_LINE);
    struct scratch scratch = {.threads = 1, .shared_bytes = bytes};
    if (elements / count < MARKING_COST || bytes > elements ||
        mla_acquire_scratch(call->context, &scratch, NULL))
        return false;
    uint8_t *seen = memset(scratch.shared, 0, bytes);
    const ptrdiff_t stride = stride_of(indices, 0);
    bool distinct = true;
    for (int64_t i = 0; i < count && distinct; i++) {
        const int64_t entry =
            entry_offset((char *)indices->data + i * stride, indices->type, size, 1);
        distinct = !(seen[entry / 8] >> entry % 8 & 1);
        seen[entry / 8] |= 1 << entry % 8;
    }
    mla_release_scratch(&scratch);
    return distinct;
}

/* Whether the tasks of a scatter, which share the outermost loop, would write in the same lines. */
static bool has_false_sharing(const struct axes *tiles) {
    int i = tiles->rank - 1;
    while (i && tiles->axis[i].size == 1)
        i--;
    return !tiles->axis[i].stride[INDEX] && abs64(tiles->axis[i].stride[OUTPUT]) < CACHE_LINE;
}

void mla_nn_indexed_copy(struct nn_call *call, const slots tensor, const mulacc_tensor *indices,
                         const struct indexed_copy *p) {
    struct job own, *job = &own; /* Clearing it would take a tenth of a small call. */
    job->p = *p;
    struct axes *axes = &job->tiling.axes;
    const struct loop *loop = axes->axis;
    job->cast = call->kernel->cast;
    mla_find_axes(tensor, job->p.table == X ? OUTPUT : X, ALL_AXES, BY_STRIDE, 0, axes);
    const int64_t elements = axes->count;
    /* For choosing the rows, the free slot Y has how far apart the table's elements are. */
    for (int i = 0; i < axes->rank; i++)
        axes->axis[i].stride[Y] =
            loop[i].stride[INDEX] ? job->p.stride : loop[i].stride[job->p.table];
    const bool transposed = mla_choose_rows(axes, Y);
    for (int i = 0; i < axes->rank; i++)
        axes->axis[i].stride[Y] = 0;
    lines_along(tensor, loop, job->line);
    const int64_t row = loop[0].stride[INDEX] ? 1 : loop[0].size;
    const int64_t most = tensor[X]->type != tensor[OUTPUT]->type ? BUFFER_ELEMENTS
                         : row >= LONG_ROW && !transposed        ? DENSE_TILE_ELEMENTS
                                                                 : TILE_ELEMENTS;
    mla_cut_tiles(&job->tiling, most, INT64_MAX, transposed);
    const int64_t tile = job->tiling.rows * job->tiling.columns;
    const int64_t cost = tile * type_bytes(tensor[X]->type) / BYTES_AN_ELEMENT +
                         tile * INDEX_COST / (transposed ? 2 : row);
    if (job->p.table == X ||
        (mla_nn_threads_for(call, (double)axes->count * (double)cost) > 1 &&
         !has_false_sharing(axes) && are_distinct(call, indices, job->p.size, elements)))
        (void)mla_nn_parallel_for(call, axes->count, cost, 0, copy_tiles, job);
    else /* in order, so that the last of equal indices wins */
        copy_tiles(job, (struct range){0, axes->count}, NULL);
}

/* FP8 operands, which become f32 as they are packed, with their scales applied. So does a 16-bit
 * operand beside one, and the driver sees a product of f32. */
#include "format/kernel.h"
#include "gemm/methods/methods.h"

/* A block of B passes through a buffer of this many values, which stays in L1. */
enum { BUFFER_VALUES = 4096 };

/* The problem no longer says what type the operand has, so its packer does. */
struct widening_packer {
    struct packer packer;
    mulacc_type type;
};

static mulacc_type stored_type(const struct block *b, enum gemm_operand which) {
    return ((const struct widening_packer *)b->plan->overrides.packer[which])->type;
}

/* An operand as rows, which may be its own or its columns. */
struct source {
    const struct conversion_kernel *kernel;
    mulacc_type type;
    struct view codes, scale;
    int row_shift, column_shift; /* of the groups; 0 along an axis without any */
};

static struct source source_of(const struct block *b, enum gemm_operand which, bool by_columns) {
    const int given = which == A ? b->problem->a_group_shift : b->problem->group_shift,
              shift = given == ONE_GROUP ? 0 : given;
    const bool k_across = (which == A) != by_columns;
    const struct view codes = b->view[which], scale = b->view[SCALES + which];
    return (struct source){mla_conversion_kernel(b->plan->base->features),
                           stored_type(b, which),
                           by_columns ? view_transposed(codes) : codes,
                           by_columns ? view_transposed(scale) : scale,
                           k_across ? 0 : shift,
                           k_across ? shift : 0};
}

/* A run's groups count from its start, so one that starts inside a group stops at the group's end.
 */
static void widen_rows(const struct source *s, struct region r, struct view to) {
    const int64_t group = INT64_C(1) << s->column_shift;
    for (int64_t i = 0; i < r.rows; i++)
        for (int64_t j = 0, n; j < r.columns; j += n) {
            const int64_t row = r.i + i, column = r.j + j, within = column & (group - 1);
            n = within ? min64(r.columns - j, group - within) : r.columns - j;
            struct run from = {{view_at(s->codes, row, column).data, s->codes.column, s->type, 0},
                               .group_shift = s->column_shift};
            if (s->scale.data)
                from.scale = (struct line){
                    view_at(s->scale, row >> s->row_shift, column >> s->column_shift).data,
                    s->scale.column, MULACC_F32, 0};
            const struct run out = {.codes = {view_at(to, i, j).data, to.column, MULACC_F32, 0}};
            s->kernel->convert(&from, n, &out, false);
        }
}

/* Each block is read the way that B is dense, and is a whole number of micro-panels wide. */
static void pack_b(const struct block *b, struct region r, struct view to) {
    _Alignas(CACHE_LINE) float buffer[BUFFER_VALUES];
    const struct gemm_kernel *kernel = b->plan->base;
    const bool by_columns = abs64(b->view[B].row) < abs64(b->view[B].column);
    const struct source s = source_of(b, B, by_columns);
    const int64_t width = by_columns ? kernel->nr : RUN_BLOCK / kernel->nr * kernel->nr,
                  height = BUFFER_VALUES / width;
    const struct view rows = {(char *)buffer, (by_columns ? height : width) * sizeof(float),
                              sizeof(float)},
                      values = by_columns ? view_transposed(rows) : rows;
    for (int64_t j = 0; j < r.columns; j += width)
        for (int64_t l = 0; l < r.rows; l += height) {
            const int64_t steps = min64(height, r.rows - l), n = min64(width, r.columns - j);
            widen_rows(&s,
                       by_columns ? (struct region){r.j + j, r.i + l, n, steps}
                                  : (struct region){r.i + l, r.j + j, steps, n},
                       rows);
            kernel->pack_b(&values, steps, n, view_at(to, l, j / kernel->nr).data, to.row,
                           to.column);
        }
}

static void pack(const struct block *b, enum gemm_operand which, struct region r, struct view to) {
    if (which == B) {
        pack_b(b, r, to);
    } else {
        const struct source s = source_of(b, A, false);
        widen_rows(&s, r, to);
    }
}

static void list_sources(const struct block *b, enum gemm_operand which, struct region r,
                         struct prefetch_stream *list) {
    *list = prefetch_stream_of(view_at(b->view[which], r.i, r.j), r.rows, r.columns,
                               type_bytes(stored_type(b, which)));
}

void mla_fp8_as_f32(struct gemm_problem *p, struct driver_overrides *overrides) {
    static const struct widening_packer packers[] = {
        {{pack, list_sources, .sources = 1}, MULACC_E4M3},
        {{pack, list_sources, .sources = 1}, MULACC_E5M2},
        {{pack, list_sources, .sources = 1}, MULACC_BF16},
        {{pack, list_sources, .sources = 1}, MULACC_F16}};
    for (enum gemm_operand which = A; which <= B; which++) {
        for (int i = 0; i < COUNT(packers); i++)
            if (packers[i].type == p->type_of[which])
                overrides->packer[which] = &packers[i].packer;
        p->type_of[which] = MULACC_F32;
    }
}

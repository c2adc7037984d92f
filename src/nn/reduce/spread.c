/* Spreads the slices of a reduction over more lanes, where its tiles would else be small or narrow.
 * reduce/problem.h draws the two ways. */
#include "base/tensor.h"
#include "nn/reduce/problem.h"

/* These are estimates, from what folding the parts costs beside reading them. */
enum {
    LEAST_ELEMENTS = 2048, /* of the whole call */
    LEAST_ROWS = 8,
    LEAST_COLUMNS = 8,
    /* Slices are interleaved if there are at most so many, into rows of at most the second. */
    MOST_INTERLEAVED = 2 * MOST_LANES,
    WIDEST_INTERLEAVED = 2 * PACKET,
    /* From this length on, a piece of a slice repays folding its own lanes. */
    LONG_PIECE = 128
};

/* Whether the `outer` loop continues the `inner` one in both inputs. */
static bool continues(const struct loop *inner, const struct loop *outer) {
    return outer->stride[X] == inner->size * inner->stride[X] &&
           outer->stride[Y] == inner->size * inner->stride[Y];
}

/* Each of these returns the parts of a slice, or 1, and sets the columns' reduced loops. */

static int64_t interleave(struct reduce_problem *p) {
    struct slices *s = &p->slices;
    const struct loop *kept = &s->kept.axis[0], *inner = &s->reduced.axis[0];
    if (kept->size > MOST_INTERLEAVED || inner->size < LEAST_ROWS * LEAST_ROWS ||
        !continues(kept, inner))
        return 1;
    int64_t parts = 1;
    /* Only a slice that is one loop may have a tail. */
    while (parts * kept->size % PACKET && 2 * parts * kept->size <= WIDEST_INTERLEAVED &&
           4 * parts * parts <= inner->size &&
           (s->reduced.rank == 1 || inner->size % (2 * parts) == 0))
        parts *= 2;
    if (parts == 1)
        return 1;
    p->columns.reduced = s->reduced;
    struct loop *rows = &p->columns.reduced.axis[0];
    rows->size /= parts;
    for (int slot = 0; slot < SLOTS; slot++)
        rows->stride[slot] *= parts;
    p->columns.reduced.count = s->reduced.count / inner->size * rows->size;
    s->width = kept->size;
    s->length = rows->size * parts;
    return parts;
}

static int64_t lay_side_by_side(struct reduce_problem *p) {
    struct slices *s = &p->slices;
    const struct loop *kept = &s->kept.axis[0], *inner = &s->reduced.axis[0];
    const int64_t parts = inner->size;
    const bool adjoin = continues(inner, kept), is_small = kept->size * parts < WIDEST_BLOCK;
    if (s->reduced.rank == 1 || !(adjoin || (is_small && parts >= kept->size)) ||
        (parts >= LONG_PIECE && (!is_small || finds_positions(p->reduction))))
        return 1;
    int rows = 1;
    for (int i = 2; i < s->reduced.rank && s->reduced.axis[rows].size < CHAIN; i++)
        rows = s->reduced.axis[i].size > s->reduced.axis[rows].size ? i : rows;
    const int64_t width = adjoin ? div_up(kept->size, div_up(kept->size, WIDEST_BLOCK / parts)) : 1;
    if (s->reduced.axis[rows].size < LEAST_ROWS || width * parts < LEAST_COLUMNS)
        return 1;
    struct axes *loops = &p->columns.reduced;
    loops->rank = 1;
    loops->count = s->reduced.count / parts;
    loops->axis[0] = s->reduced.axis[rows];
    for (int i = 1; i < s->reduced.rank; i++)
        if (i != rows)
            loops->axis[loops->rank++] = s->reduced.axis[i];
    s->width = width;
    s->length = parts;
    return parts;
}

void mla_nn_spread(const slots tensor, struct reduce_problem *p) {
    struct slices *s = &p->slices, *columns = &p->columns;
    const int64_t bytes = type_bytes(tensor[X]->type);
    const struct loop *kept = &s->kept.axis[0], *inner = &s->reduced.axis[0];
    s->across = kept->stride[X] == bytes;
    p->parts = s->kept.count * s->reduced.count < LEAST_ELEMENTS ? 1
               : s->across                                       ? interleave(p)
               : inner->stride[X] == bytes                       ? lay_side_by_side(p)
                                                                 : 1;
    if (p->parts == 1)
        return;
    mla_nn_count_tiles(tensor, s);
    const int64_t rows = columns->reduced.axis[0].size;
    columns->across = true;
    columns->width = s->width * p->parts;
    columns->length = min64(min64(rows, CHAIN), SLICE_TILE / round_up(columns->width, MOST_LANES));
    columns->segment_tiles = div_up(rows, columns->length);
    columns->tiles = columns->reduced.count / rows * columns->segment_tiles;
    lines_along(tensor, s->across ? kept : inner, columns->line);
}

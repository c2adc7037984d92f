/* Chooses the loops that a tile spans, its sides, and whether vectors run along slices or across.
 */
#include "nn/slices.h"

#include "base/tensor.h"

/* Estimated cycles, for vectors of MOST_LANES. They were not fitted on a particular CPU. */
static const float tile_cost = 80, fold_cost = 3, square_cost = 48;
/* The same for one element: with a stride of a few, with any, and for a cache line of its own. */
static const float near_element_cost = 0.25F, strided_element_cost = 1, far_element_cost = 1;

enum {
    /* Other loops are tried for a tile that has fewer elements than this. */
    SMALL_TILE = 512,
    /* A block that is gone through several times should stay in L2. */
    CACHED_BLOCK = 64 * KIB
};

struct choice {
    int kept, reduced; /* the numbers of the two loops */
    bool across;
    int64_t width, length;
    float cost; /* of an element */
};

static int64_t padded(int64_t n) { return round_up(n, MOST_LANES); }

/* The cost for each element of getting a tile's rows dense. */
static float gathering_cost(ptrdiff_t row, ptrdiff_t column, int64_t bytes, int64_t rows,
                            int64_t columns) {
    if (column == bytes || columns == 1)
        return 0;
    if (column >= 0 && column <= 4 * bytes && columns >= MOST_LANES)
        return near_element_cost;
    const float square =
        square_cost / (float)(min64(rows, MOST_LANES) * min64(columns, MOST_LANES));
    if (row == bytes && square < strided_element_cost)
        return square;
    return strided_element_cost + (abs64(column) < CACHE_LINE ? 0 : far_element_cost / 2);
}

static struct choice choice_of(const struct slices *s, int64_t bytes, enum slice_work work,
                               struct choice c) {
    const struct loop *kept = &s->kept.axis[c.kept], *reduced = &s->reduced.axis[c.reduced];
    const ptrdiff_t apart = kept->stride[X], step = reduced->stride[X];
    if (c.across) {
        const int64_t cached = max64(PACKET, CACHED_BLOCK / s->reduced.count & -PACKET);
        c.width = min64(kept->size, work == REDUCING ? WIDEST_BLOCK : min64(WIDEST_BLOCK, cached));
        /* But for exps, narrow rows go into two sums or more, each of which may be a chain. */
        const int64_t most =
            c.width <= MOST_LANES / 2 && work != EXPONENTIATING ? 2 * CHAIN : CHAIN;
        c.length = min64(reduced->size, min64(most, SLICE_TILE / padded(c.width)));
    } else {
        /* Transposing wants a square of vectors. */
        const int64_t least_width = apart == bytes ? min64(kept->size, MOST_LANES) : 1;
        c.length = min64(reduced->size, SLICE_TILE / least_width & -MOST_LANES);
        c.width = min64(kept->size, SLICE_TILE / padded(c.length));
    }
    const int64_t rows = c.across ? c.length : c.width, columns = c.across ? c.width : c.length;
    const float passes = work == REDUCING ? 1 : 3;
    const float row = (float)(work * div_up(columns, MOST_LANES)) +
                      passes * (tile_cost / (float)rows + (c.across ? 0 : fold_cost));
    const float gathering =
        gathering_cost(c.across ? step : apart, c.across ? apart : step, bytes, rows, columns);
    const bool is_far = min64(abs64(apart), abs64(step)) >= CACHE_LINE;
    c.cost = row / (float)columns + passes * (gathering + (is_far ? far_element_cost : 0));
    return c;
}

static int longest_loop(const struct axes *axes) {
    int longest = 0;
    for (int i = 1; i < axes->rank; i++)
        longest = axes->axis[i].size > axes->axis[longest].size ? i : longest;
    return longest;
}

static struct choice cheapest(const struct slices *s, int64_t bytes, enum axis_order order,
                              enum slice_work work) {
    const struct loop *inner = &s->reduced.axis[0];
    if (order == LOGICAL_UNMERGED || (inner->stride[X] == bytes && inner->size >= SMALL_TILE)) {
        const int64_t length = min64(inner->size, SLICE_TILE);
        return (struct choice){.width = min64(s->kept.axis[0].size, SLICE_TILE / padded(length)),
                               .length = length};
    }
    struct choice best = choice_of(s, bytes, work, (struct choice){0});
    const bool is_small = s->kept.axis[0].size * inner->size < SMALL_TILE;
    const int kept = is_small ? longest_loop(&s->kept) : 0;
    const int reduced = is_small ? longest_loop(&s->reduced) : 0;
    for (int i = 1; i < 8; i++) {
        if ((i & 2 && !kept) || (i & 4 && !reduced))
            continue;
        const struct choice c =
            choice_of(s, bytes, work,
                      (struct choice){i & 2 ? kept : 0, i & 4 ? reduced : 0, .across = i & 1});
        best = c.cost < best.cost ? c : best;
    }
    return best;
}

static void bring_first(struct axes *axes, int i) {
    for (; i > 0; i--) {
        const struct loop loop = axes->axis[i];
        axes->axis[i] = axes->axis[i - 1];
        axes->axis[i - 1] = loop;
    }
}

void mla_nn_find_loops(const slots tensor, unsigned reduced, enum axis_order order,
                       struct slices *s) {
    mla_find_axes(tensor, X, ~reduced, BY_STRIDE, 0, &s->kept);
    mla_find_axes(tensor, X, reduced, order, 0, &s->reduced);
    ASSUME(s->kept.count > 0 && s->reduced.count > 0);
}

void mla_nn_choose_tiles(const slots tensor, enum axis_order order, enum slice_work work,
                         struct slices *s) {
    const struct choice c = cheapest(s, type_bytes(tensor[X]->type), order, work);
    bring_first(&s->kept, c.kept);
    bring_first(&s->reduced, c.reduced);
    s->across = c.across;
    s->width = c.width;
    s->length = c.length;
    mla_nn_count_tiles(tensor, s);
}

void mla_nn_count_tiles(const slots tensor, struct slices *s) {
    const struct loop *kept = &s->kept.axis[0], *inner = &s->reduced.axis[0];
    s->row_blocks = div_up(kept->size, s->width);
    s->blocks = s->kept.count / kept->size * s->row_blocks;
    s->segment_tiles = div_up(inner->size, s->length);
    s->tiles = s->reduced.count / inner->size * s->segment_tiles;
    lines_along(tensor, kept, s->line);
}

void mla_nn_slices(const slots tensor, unsigned reduced, enum axis_order order,
                   enum slice_work work, struct slices *s) {
    mla_nn_find_loops(tensor, reduced, order, s);
    mla_nn_choose_tiles(tensor, order, work, s);
}

static int64_t first_slice(const struct slices *s, int64_t block) {
    return block / s->row_blocks * s->kept.axis[0].size + block % s->row_blocks * s->width;
}

struct range mla_nn_slices_of(const struct slices *s, struct range blocks) {
    return (struct range){first_slice(s, blocks.begin), first_slice(s, blocks.end)};
}

int64_t mla_nn_tiles_cost(const struct slices *s, int64_t tiles, enum slice_work work) {
    /* An element of a simple pass takes about half a cycle. */
    const int64_t rows = s->across ? s->length : s->width;
    const int64_t vectors = div_up(s->across ? s->width : s->length, MOST_LANES);
    return min64(tiles, INT32_MAX) * 2 * (rows * (vectors + 1) * (work + 1) + (int64_t)tile_cost);
}

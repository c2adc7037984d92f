/* A validated pooling call, or its gradient. */
#ifndef MLA_NN_POOL_PROBLEM_H
#define MLA_NN_POOL_PROBLEM_H

#include "nn/kernel.h"

enum pooling {
    POOL_MAX = MULACC_POOL_MAX,
    POOL_AVERAGE = MULACC_POOL_AVERAGE,
    POOL_AVERAGE_PADDED = MULACC_POOL_AVERAGE_PADDED
};

/* Every image has three spatial axes. One with fewer gets leading axes of size 1. */
enum { POOL_AXES = 3 };

/* The most elements in a tile, and the most along one of its rows. The kernel keeps three arrays of
 * a tile's size, which together take 24 KiB and so fit in L1. */
enum { POOL_TILE = 2048, POOL_TILE_ROW = 256 };

struct pool_problem {
    enum pooling kind;
    bool gradient; /* the source is dy and the target dx; else they are x and out */
    struct image {
        char *data;
        mulacc_type type;
        ptrdiff_t item, channel, stride[POOL_AXES];
        float scale, zero; /* of 8-bit codes; else 1 and 0 */
    } source, target, indices;
    int64_t batch, channels;
    /* `in` is the size of x or dx, and `out` that of out or dy. The last two are the padding. */
    struct pool_axis {
        int64_t in, out, window, stride, dilation, before, after;
    } axis[POOL_AXES];

    /* mla_pool_run sets the rest. */
    bool along_channels; /* vectors hold channels, and else positions */
    int64_t tile_channels, tile_positions;
    /* Sums are carried to a second level after this many taps of the window, a power of two. It is
     * 0 if the window has too few to need that. */
    int64_t chain;
};

/* What one call of the kernel fills: some channels, from `channel` on, at some positions of one row
 * of the target. Those start at `first`, and are `step` apart. */
struct pool_tile {
    int64_t item, channel, first[POOL_AXES], step, positions;
};

/* The taps of one position of the target, along one axis. */
struct pool_span {
    int64_t first, taps; /* The first counts from the start of the slab's source. */
    float size;          /* what an average divides by, for this axis */
};

/* What a lane of the other kernel holds. 8-bit codes that keep their type and scale can be used
 * where they lie: singly for their mean, or for their maximum four at a time, as one "channel". */
enum lane { ONE_FLOAT, ONE_CODE, FOUR_CODES };

static inline int64_t lane_bytes(enum lane lane) { return lane == ONE_CODE ? 1 : sizeof(float); }

/* What one call of the other kernel fills: some channels at all the positions of a box of the
 * target. Each operand has its channels dense. */
struct pool_slab {
    const struct pool_problem *p;
    struct image source, target, indices; /* The last has no data if they are not wanted. */
    int64_t channels, size[POOL_AXES];
    enum lane lane;
    int spare_codes; /* With FOUR_CODES, the up to three channels that follow the whole words. */
    const struct pool_span *spans[POOL_AXES];
    int64_t first_number; /* the row-major position of the source's start within its channel */
    /* For a gradient, the sizes of the source, and in `size` of these spans the sizes of the
     * windows that it came from. The kernel divides it by those in place. */
    int64_t source_size[POOL_AXES];
    const struct pool_span *windows[POOL_AXES];
};

static inline bool counts_padding(enum pooling kind) {
    switch (kind) {
    case POOL_MAX:
    case POOL_AVERAGE:
        return false;
    case POOL_AVERAGE_PADDED:
        return true;
    }
    __builtin_unreachable();
}

/* Returns how many elements an average divides by, along one axis. */
static inline int64_t window_size(const struct pool_axis *a, bool padded, int64_t output) {
    const int64_t begin = output * a->stride - a->before, end = begin + a->window;
    return padded ? min64(end, a->in + a->after) - begin : min64(end, a->in) - max64(begin, 0);
}

static inline bool is_average(enum pooling kind) {
    switch (kind) {
    case POOL_MAX:
        return false;
    case POOL_AVERAGE:
    case POOL_AVERAGE_PADDED:
        return true;
    }
    __builtin_unreachable();
}

/* The elements from a window's first tap to its last. */
static inline int64_t extent_of(const struct pool_axis *a) {
    return (a->window - 1) * a->dilation + 1;
}

/* The most elements of the source that one of the target depends on. */
static inline double terms_of_a_sum(const struct pool_problem *p) {
    double terms = 1;
    for (const struct pool_axis *a = p->axis; a < p->axis + POOL_AXES; a++)
        terms *=
            (double)(p->gradient ? min64(a->out, min64(a->window, div_up(extent_of(a), a->stride)))
                                 : a->window);
    return terms;
}

/* Checks the parameters against the shape of x, and sets the kind, the batch, the channels and the
 * axes. `size` gets the shape of the output. Each size is rounded down, unless `rounds_up` is set
 * or rounding up gives that of `like`, which may be NULL. */
mulacc_status mla_pool_geometry(const mulacc_tensor *x, const mulacc_pool_params *given,
                                bool rounds_up, const mulacc_tensor *like, struct pool_problem *p,
                                int64_t *size);

struct nn_call;

/* These run a problem that is not empty on the CPU. The first takes all but a maximum's gradient.
 */
mulacc_status mla_pool_run(struct nn_call *call, struct pool_problem *p);
mulacc_status mla_pool_max_gradient(struct nn_call *call, struct pool_problem *p);

/* An average's gradient for a few channels of f32, in windows that do not overlap. */
bool mla_pool_can_spread(const struct pool_problem *p);
mulacc_status mla_pool_spread(struct nn_call *call, const struct pool_problem *p);

#endif

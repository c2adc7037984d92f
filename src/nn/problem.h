/* Validated calls, as the kernels take them. Strides and offsets are in bytes. */
#ifndef MLA_NN_PROBLEM_H
#define MLA_NN_PROBLEM_H

#include "format/kernel.h"
#include "mulacc/nn.h"

/* A switch over a kind of operator must name every one, even if it has a default. */
#pragma GCC diagnostic error "-Wswitch-enum"

/* The places of a call's operands. What each of the last five holds depends on the operation. */
enum slot { OUTPUT, X, Y, CENTER, WEIGHT, OFFSET, EXTRA, INDEX, SLOTS };

typedef const mulacc_tensor *slots[SLOTS]; /* NULL for an operand that is absent */

/* Nested loops over several operands at once. There is at least one axis, the fastest first. */
struct axes {
    int rank;
    int64_t count; /* of positions */
    struct loop {
        int64_t size;
        ptrdiff_t stride[SLOTS];
    } axis[MULACC_MAX_RANK];
};

/* Moves each operand's offset to position `index` of the axes from `first` on. */
static inline void axes_move(const struct axes *axes, int first, int64_t index,
                             ptrdiff_t offset[SLOTS]) {
    /* As one vector, since a wide load of what narrow stores have just written stalls. */
    typedef ptrdiff_t each
        __attribute__((vector_size(SLOTS * sizeof(ptrdiff_t)), aligned(1), may_alias));
    for (int i = first; i < axes->rank; i++) {
        const struct loop *axis = &axes->axis[i];
        const int64_t rest = i + 1 < axes->rank ? index / axis->size : 0;
        *(each *)offset += (index - rest * axis->size) * *(const each *)axis->stride;
        index = rest;
    }
}

/* A group is the elements that one statistic covers. Kernels take them a packet at a time, with a
 * partial result for each of the packet's places. A packet holds either consecutive elements of one
 * group, or `across` groups one element of each. A bundle is the groups that share packets, and a
 * step is one packet of a bundle. A packet has the same size on every ISA, so sums have the same
 * order. */
enum { PACKET = 64 };

struct groups {
    struct axes kept, reduced;
    bool across;
    int64_t bundles, steps;
    int64_t segment_steps;        /* along the first reduced axis */
    struct line line[SLOTS];      /* within a packet */
    ptrdiff_t step_stride[SLOTS]; /* within a segment */
};

/* The groups of a bundle, as positions of the kept axes. */
static inline struct range groups_of(const struct groups *g, int64_t bundle) {
    if (!g->across)
        return (struct range){bundle, bundle + 1};
    const int64_t size = g->kept.axis[0].size, in_a_row = div_up(size, PACKET);
    const int64_t row = bundle / in_a_row * size, column = bundle % in_a_row * PACKET;
    return (struct range){row + column, row + min64(size, column + PACKET)};
}

/* Sums are carried to a second level after this many terms, so that no chain of roundings is long.
 */
enum { CHAIN = 64 };

/* With d = X - CENTER, and y = Y if there is one and else d: OUTPUT = sum y, and EXTRA = sum y d.
 */
enum { REDUCE_MOMENTS = -1 };

struct reduce_problem {
    struct groups groups;
    mulacc_reduction reduction;
    int64_t chunks, chunk_steps; /* that a bundle is cut into */
    float *partial;              /* two packets for each chunk, if there are several */
};

struct normalize_problem {
    struct groups groups;
    /* A cross-entropy reads labels from INDEX, writes losses to EXTRA, and may lack OUTPUT. */
    enum normalization { SOFTMAX, LOG_SOFTMAX, CROSS_ENTROPY, LAYER_NORM, RMS_NORM } kind;
    double constant; /* eps, or the scale of the gradient */
};

enum { POOL_AXES = 3, POOL_TILE = 2048, POOL_POSITIONS = 256 };

/* Tensors have three sizes, of which the first may be 1. A task fills a tile of the target, some
 * channels by some positions of one row, from the source. */
struct pool_problem {
    mulacc_pooling kind;
    bool gradient; /* the source is dy and the target dx; else they are x and out */
    struct image {
        char *data;
        mulacc_type type;
        ptrdiff_t item, channel, stride[POOL_AXES];
        float scale, zero;
    } source, target, indices;
    int64_t batch, channels;
    struct pool_axis {
        int64_t in, out, window, stride, dilation, before, after;
    } axis[POOL_AXES];
    bool along_channels; /* vectors hold channels, and else positions */
    int64_t tile_channels, tile_positions;
    int64_t
        chain; /* the taps, a power of two, after which sums are carried; or 0 if they are few */
};

/* The most elements of the source that one of the target depends on. */
static inline double terms_of_a_sum(const struct pool_problem *p) {
    double terms = 1;
    for (const struct pool_axis *a = p->axis; a < p->axis + POOL_AXES; a++)
        terms *=
            (double)(p->gradient
                         ? min64(a->out, min64(a->window, div_up((a->window - 1) * a->dilation + 1,
                                                                 a->stride)))
                         : a->window);
    return terms;
}

/* Each tensor is [batch, heads, rows, columns]. A row of work is one query of one head, and the
 * rows of a key head go query by query. */
struct attention_problem {
    struct heads {
        ptrdiff_t item, head, row;
        struct line line;
    } q, k, v, mask, out;
    struct line key_count;
    int64_t batch, key_heads, group; /* of heads that share a key head */
    int64_t queries, keys, width, value_width;
    float scale;
    bool causal;
};

#endif

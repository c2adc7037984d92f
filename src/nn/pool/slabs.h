/* Pooling by slabs. A slab is a band of channels at a range of positions, in row-major order. */
#ifndef MLA_NN_POOL_SLABS_H
#define MLA_NN_POOL_SLABS_H

#include "nn/call.h"
#include "nn/pool/problem.h"

/* If the items continue the channels in every image, makes them more channels of one item. */
void mla_pool_join_planes(struct pool_problem *p);

/* The first axis that has more than one position or tap. Slabs are cut along it. */
int mla_pool_first_axis(const struct pool_problem *p);

/* The sizes of the source or of the target. */
void mla_pool_sizes(const struct pool_problem *p, bool of_source, int64_t size[POOL_AXES]);

/* The places of the source along an axis on which some places of the target may depend. */
struct range mla_pool_reach(const struct pool_problem *p, int axis, struct range target);

/* Whether the channels lie closer together than the positions do. */
static inline bool has_channels_last(const struct image *image) {
    return abs64(image->channel) < abs64(image->stride[2]) || !image->stride[2];
}

struct slab {
    int64_t item;
    struct range channels, positions;
};

/* Returns the start of a slab as a tile, with a row for each position and a column for each
 * channel. The slab is cut to the positions that follow the first at one stride. */
struct tile mla_pool_tile(const struct image *image, const int64_t size[POOL_AXES],
                          struct slab *slab);

/* Converts a slab of an image into a tile of such rows and columns, or with `writes` out of it.
 * Codes are read less their zero point, and written with that and their scale. */
void mla_pool_convert_slab(const struct tile_kernel *kernel, const struct image *image,
                           const int64_t size[POOL_AXES], struct slab slab, struct tile held,
                           bool writes);

struct slab_plan {
    const struct nn_kernel *kernel;
    const struct tile_kernel *tiles;
    const struct pool_problem *p;
    enum lane lane;
    int64_t channels; /* in whole lanes */
    int axis;
    int64_t source_size[POOL_AXES], target_size[POOL_AXES];
    int64_t source_row, target_row; /* the positions for each place along `axis` */
    int64_t band, bands;            /* the channels of a slab, and how many such cover all */
    int64_t rows, slabs;            /* the same for the target's places along `axis` */
    int64_t source_rows;            /* the most that those depend on */
    /* The elements of each buffer, or 0 for an image that serves where it lies. */
    int64_t source_buffer, target_buffer, index_buffer;
};

/* Returns false if slabs cannot do the call, or tiles would be quicker. */
bool mla_pool_plan_slabs(const struct nn_call *call, struct pool_problem *p,
                         struct slab_plan *plan);
mulacc_status mla_pool_slabs(struct nn_call *call, const struct slab_plan *plan);

#endif

/* The contract of the blockwise kernels, of which each ISA has one for f32 and one for f64. Every
 * buffer holds that type, and its rows have room for whole vectors. Pitches are in bytes. */
#ifndef MLA_NN_ATTENTION_BLOCKWISE_KERNEL_H
#define MLA_NN_ATTENTION_BLOCKWISE_KERNEL_H

#include "base/base.h"
#include "mulacc/tensor.h"

/* A query's weight for a score s is exp(s - maximum) / denominator. `mean_slope` is the weighted
 * mean of the weights' gradients, which is the inner product of its rows of `out` and `dy`. */
struct query_state {
    double maximum, denominator, mean_slope;
};

/* The inner products of some queries, which are its rows, with some keys. */
struct score_tile {
    char *products;
    int64_t rows, keys;
    ptrdiff_t pitch;
    double scale, soft_cap; /* the cap may be 0 */

    const char *mask;           /* NULL, or laid out as the products are */
    bool mask_only_hides;       /* with 0; otherwise it is added, and hides with -infinity */
    const int32_t *begin, *end; /* of the keys that each row sees */
    int32_t first_key;          /* the tile's own */
    bool sees_all;              /* whether each of those ranges covers the tile */
};

/* Some rows of `width` elements. */
struct dense_rows {
    char *data;
    int64_t width;
    ptrdiff_t pitch;
};

struct blockwise_kernel {
    const char *name;
    uint32_t features;
    mulacc_type type;
    bool reproducible;

    /* Returns a bit for each of up to 64 rows that holds a NaN or an infinity. */
    uint64_t (*find_spoiled)(const struct dense_rows *x, int64_t rows);

    /* Sets each `mean_slope`. */
    void (*find_mean_slopes)(const struct dense_rows *out, const struct dense_rows *dy,
                             int64_t rows, struct query_state *state);

    /* A step of the online softmax. It replaces the products by exp(score - maximum), and brings
     * the denominators and the accumulators to the new maxima. */
    void (*softmax)(const struct score_tile *tile, struct query_state *state,
                    const struct dense_rows *accumulators);

    /* Replaces the products by the weights, and the gradients of the weights in `slopes` by those
     * of the products. Unless `dmask` is NULL, it gets those of the scores; it may be the mask.
     * What is hidden gets zeros in all three, as do the spare lanes. */
    void (*differentiate)(const struct score_tile *tile, const struct query_state *state,
                          char *slopes, char *dmask);
};

/* Every kernel in this build, the fastest first, and then NULL. */
extern const struct blockwise_kernel *const mla_blockwise_kernels[];

#endif

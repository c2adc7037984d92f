/* The contract of the network kernels. One descriptor holds all of them for an ISA. */
#ifndef MLA_NN_KERNEL_H
#define MLA_NN_KERNEL_H

#include "format/tile.h"
#include "nn/problem.h"

/* Each folder's problem.h defines its own. */
struct channels;
struct elementwise_problem;
struct entry_blocks;
struct key_tile;
struct normalize_problem;
struct pool_problem;
struct pool_slab;
struct pool_tile;
struct reduce_problem;
struct rope_problem;
struct softmax_step;
struct tile_step;
struct top_k_problem;

struct nn_kernel {
    const char *name;
    uint32_t features;
    bool reproducible;

    /* These convert between f32 values and the n > 0 elements of a line from `at` on. An 8-bit type
     * gives its integer codes, and s32 its bits. `to` has room for whole vectors, and the spare
     * lanes of the last get copies of the first value. */
    void (*read)(const struct line *line, const char *at, int64_t n, float *to);
    void (*write)(const float *from, int64_t n, const struct line *line, char *at);

    cast_function *cast; /* that of the tile kernel for this ISA */

    void (*elementwise)(const struct elementwise_problem *p, struct range tiles);

    /* These take any range of slices, or for `merge_chunks` those of one block. */
    void (*reduce)(const struct reduce_problem *p, struct range slices, int64_t chunk);
    void (*merge_chunks)(const struct reduce_problem *p, struct range slices);
    void (*normalize)(const struct normalize_problem *p, struct range slices);

    /* Gives the position of the first NaN or extreme in each of some rows of f32 that follow each
     * other. A row has at least MOST_LANES elements, and fewer than 2^31. */
    void (*find_in_rows)(bool greatest, const char *x, int64_t rows, int64_t n,
                         const struct line *positions);

    bool (*channel_step)(const struct channels *channels);

    /* Says whether n dense indices are all from 0 up to `size` > 0. It says no if one is 2^31 or
     * more. */
    bool (*are_below)(const char *indices, mulacc_type type, int64_t n, int64_t size);
    void (*copy_entries)(const struct entry_blocks *blocks);

    void (*top_k)(const struct top_k_problem *p, struct range lines, void *memory);

    void (*rope)(const struct rope_problem *p, struct range rows);

    void (*pool)(const struct pool_problem *p, const struct pool_tile *tile);
    void (*pool_slab)(const struct pool_slab *slab);

    /* The rest are attention's. Their rows have room for whole vectors. */
    void (*read_scaled)(const struct line *line, const char *at, int64_t n, float scale, float *to);
    /* Gives what to add to the scores, and returns which of MASK_SHOWS and MASK_ADDS hold. */
    unsigned (*read_mask)(const struct line *line, const char *at, int64_t n, float *to);
    /* Gives a tile's values as rows of f32. `head` and `later` are as in a tile_step, but `later`
     * may be NULL. */
    void (*read_tile)(const struct key_tile *tile, int64_t head, const char *const *later,
                      float *to, int64_t pitch);
    void (*score_tile)(const struct tile_step *step); /* scores = queries keys^T */
    void (*weigh_tile)(const struct tile_step *step); /* accumulators += weights values */
    /* In some lines of n scores, replaces s by factor s, or unless `cap` is 0 by cap tanh(factor
     * s).
     */
    void (*scale_scores)(float *scores, int64_t lines, int64_t n, int64_t pitch, float factor,
                         float cap);
    /* Rounds a micro-panel of weights to bf16 in place, with two keys in each word. */
    void (*round_weights)(float *weights, int64_t keys, int64_t rows, int64_t pitch);
    /* Splits each weight into three bf16 whose sum it is. The largest are left as round_weights
     * leaves its own, and the others go to `rest`, as two such micro-panels of KEY_BLOCK keys. */
    void (*split_weights)(float *weights, int64_t keys, int64_t rows, int64_t pitch, float *rest);
    void (*softmax_many)(const struct softmax_step *step); /* each lane is a row */
    void (*softmax_few)(const struct softmax_step *step);  /* each lane is a key of one row */
    /* Adds to a row's partial result one for other keys. */
    void (*merge_partials)(float *partial, const float *other, int64_t width);
    /* Divides the accumulators by the denominator. Returns false if the row needs f64. */
    bool (*divide_partial)(float *partial, int64_t width);
    /* The same for a micro-panel. Returns a bit for each row that needs f64. */
    uint64_t (*divide_many)(float *accumulators, const float *denominator, int64_t width,
                            int64_t rows, int64_t pitch);
};

/* Every kernel in this build, the fastest first, and then NULL. */
extern const struct nn_kernel *const mla_nn_kernels[];

#endif

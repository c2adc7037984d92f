/* The contract of the network kernels. */
#ifndef MLA_NN_KERNEL_H
#define MLA_NN_KERNEL_H

#include "nn/problem.h"

struct elementwise_problem;
struct random_input;

/* Attention keeps, for each query, the greatest score so far and the sum of exp(score - greatest).
 * These functions take in one more block of scores, and replace each by its weight. They rescale
 * the `width` sums of weighted values to match. */
struct weighing {
    float *scores, *sums, *greatest, *total;
    const float *mask; /* NULL, or laid out as the scores are */
    int64_t keys, width;
    const int32_t *visible; /* how many keys each query sees, counting from key 0 */
    int32_t first_key;
    /* Only where the queries lie side by side. `visible` is then NULL if they all see the block. */
    int64_t queries, pitch; /* in elements, from one key or sum to the next */
};

/* A part of one query's result is its sums, and from here on its greatest score and its total. */
static inline int64_t notes_after(int64_t width) { return round_up(width, 16); }

struct nn_kernel {
    const char *name;
    uint32_t features;
    bool reproducible;

    /* Between n > 0 elements from `at` on and f32 values. Bytes give their codes, and s32 its bits.
     * Reading fills its last vector with copies of the first value. */
    void (*read)(const struct line *line, const char *at, int64_t n, float *to);
    void (*write)(const float *from, int64_t n, const struct line *line, char *at);

    void (*elementwise)(const struct elementwise_problem *p, struct range positions);

    /* These return a bit for each of the groups that needs the careful path. A reduction writes
     * all its results even so. `normalize` then writes none, since its output may be its input; it
     * takes any range of one bundle's groups. */
    uint64_t (*reduce)(const struct reduce_problem *p, int64_t bundle, int64_t chunk);
    uint64_t (*join_chunks)(const struct reduce_problem *p, int64_t bundle);
    uint64_t (*normalize)(const struct normalize_problem *p, struct range groups);

    /* Puts the best k of n elements in `best`, in order. Each holds ~index in its low 32 bits. */
    void (*top_k)(const struct line *line, const char *at, int64_t n, bool smallest, int64_t k,
                  int64_t *best);

    /* The tile at this channel, of the target's positions first, first + step... in this row. */
    void (*pool)(const struct pool_problem *p, int64_t item, int64_t channel,
                 const int64_t first[POOL_AXES], int64_t step, int64_t positions);

    /* Rows have room for whole vectors. */
    void (*read_scaled)(const struct line *line, const char *at, int64_t n, float scale, float *to);
    /* Gives what to add to the scores, and returns whether any key is visible. */
    bool (*read_mask)(const struct line *line, const char *at, int64_t n, float *to);
    void (*weigh_queries)(const struct weighing *w);
    void (*weigh_one)(const struct weighing *w);
    /* Adds another part of the same query to `part`. */
    void (*join_parts)(float *part, const float *other, int64_t width);
    /* Replaces a whole query's sums by its result. Returns false if it needs the careful path. */
    bool (*settle)(float *part, int64_t width);
};

/* Every kernel in this build, the fastest first, and then NULL. */
extern const struct nn_kernel *const mla_nn_kernels[];

#endif

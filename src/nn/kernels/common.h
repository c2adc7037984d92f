/* What the network kernels of one ISA share. */
#ifndef MLA_NN_KERNELS_COMMON_H
#define MLA_NN_KERNELS_COMMON_H

#include <math.h>

#include "format/kernels/tiles.h"
#include "nn/kernel.h"
#include "simd/elementary.h"

/* These are the members of struct nn_kernel, where they are described. */
void PER_VARIANT(nn_read)(const struct line *line, const char *at, int64_t n, float *to);
void PER_VARIANT(nn_write)(const float *from, int64_t n, const struct line *line, char *at);
void PER_VARIANT(nn_elementwise)(const struct elementwise_problem *p, struct range tiles);
void PER_VARIANT(nn_reduce)(const struct reduce_problem *p, struct range slices, int64_t chunk);
void PER_VARIANT(nn_merge_chunks)(const struct reduce_problem *p, struct range slices);
void PER_VARIANT(nn_normalize)(const struct normalize_problem *p, struct range slices);
void PER_VARIANT(nn_find_in_rows)(bool greatest, const char *x, int64_t rows, int64_t n,
                                  const struct line *positions);
bool PER_VARIANT(nn_channel_step)(const struct channels *channels);
bool PER_VARIANT(nn_are_below)(const char *indices, mulacc_type type, int64_t n, int64_t size);
void PER_VARIANT(nn_copy_entries)(const struct entry_blocks *blocks);
void PER_VARIANT(nn_top_k)(const struct top_k_problem *p, struct range lines, void *memory);
void PER_VARIANT(nn_rope)(const struct rope_problem *p, struct range rows);
void PER_VARIANT(nn_pool)(const struct pool_problem *p, const struct pool_tile *tile);
void PER_VARIANT(nn_pool_slab)(const struct pool_slab *slab);
void PER_VARIANT(nn_read_scaled)(const struct line *line, const char *at, int64_t n, float scale,
                                 float *to);
unsigned PER_VARIANT(nn_read_mask)(const struct line *line, const char *at, int64_t n, float *to);
void PER_VARIANT(nn_read_tile)(const struct key_tile *tile, int64_t head, const char *const *later,
                               float *to, int64_t pitch);
void PER_VARIANT(nn_score_tile)(const struct tile_step *step);
void PER_VARIANT(nn_weigh_tile)(const struct tile_step *step);
void PER_VARIANT(nn_scale_scores)(float *scores, int64_t lines, int64_t n, int64_t pitch,
                                  float factor, float cap);
void PER_VARIANT(nn_round_weights)(float *weights, int64_t keys, int64_t rows, int64_t pitch);
void PER_VARIANT(nn_split_weights)(float *weights, int64_t keys, int64_t rows, int64_t pitch,
                                   float *rest);
void PER_VARIANT(nn_softmax_many)(const struct softmax_step *step);
void PER_VARIANT(nn_softmax_few)(const struct softmax_step *step);
void PER_VARIANT(nn_merge_partials)(float *partial, const float *other, int64_t width);
bool PER_VARIANT(nn_divide_partial)(float *partial, int64_t width);
uint64_t PER_VARIANT(nn_divide_many)(float *accumulators, const float *denominator, int64_t width,
                                     int64_t rows, int64_t pitch);

/* Whether a line is dense and has 32-bit elements, which vectors can then use where they lie. */
INLINE bool is_dense_32(const struct line *line) {
    return line->stride == REAL_BYTES && (line->type == MULACC_F32 || line->type == MULACC_S32);
}

/* Returns n values in whole vectors: where they lie if that may be, and else in `buffer`. */
INLINE const float *values_at(const struct line *line, const char *at, int64_t n, float *buffer) {
    if (LIKELY(is_dense_32(line) && n % LANES == 0))
        return (const float *)at;
    PER_VARIANT(nn_read)(line, at, n, buffer);
    return buffer;
}

INLINE ivec v_is_not_finite(vec x) { return (ivec)v_abs(x) > 0x7f7fffff; }

/* Adds `recent` to `total`, and returns exactly what the rounding lost (Knuth's two-sum). The next
 * terms are added to that, so the total does not drift however many there are. */
INLINE vec v_carry(vec *total, vec recent) {
    const vec sum = *total + recent, taken = sum - *total;
    const vec lost = (*total - (sum - taken)) + (recent - taken);
    *total = sum;
    return v_without_nan(lost);
}

/* Maps to integers in the order of the values, in which both zeros are equal and every NaN is
 * `nan`. */
INLINE ivec v_rank(vec x, int32_t nan) {
    const ivec size = (ivec)v_abs(x), sign = (ivec)x >> 31;
    return (ivec)v_choose(v_is_nan(x), (uvec){0} + (uint32_t)nan, (uvec)((size ^ sign) - sign));
}

#endif

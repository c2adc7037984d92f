/* What the network kernels of one ISA share. */
#ifndef MLA_NN_KERNELS_COMMON_H
#define MLA_NN_KERNELS_COMMON_H

#include <math.h>

#include "format/kernels/values.h"
#include "nn/kernel.h"
#include "simd/elementary.h"

void PER_VARIANT(nn_read)(const struct line *line, const char *at, int64_t n, float *to);
void PER_VARIANT(nn_write)(const float *from, int64_t n, const struct line *line, char *at);
void PER_VARIANT(nn_elementwise)(const struct elementwise_problem *p, struct range positions);
uint64_t PER_VARIANT(nn_reduce)(const struct reduce_problem *p, int64_t bundle, int64_t chunk);
uint64_t PER_VARIANT(nn_join_chunks)(const struct reduce_problem *p, int64_t bundle);
uint64_t PER_VARIANT(nn_normalize)(const struct normalize_problem *p, struct range groups);
void PER_VARIANT(nn_top_k)(const struct line *line, const char *at, int64_t n, bool smallest,
                           int64_t k, int64_t *best);
void PER_VARIANT(nn_pool)(const struct pool_problem *p, int64_t item, int64_t channel,
                          const int64_t first[POOL_AXES], int64_t step, int64_t positions);
void PER_VARIANT(nn_read_scaled)(const struct line *line, const char *at, int64_t n, float scale,
                                 float *to);
bool PER_VARIANT(nn_read_mask)(const struct line *line, const char *at, int64_t n, float *to);
void PER_VARIANT(nn_weigh_queries)(const struct weighing *w);
void PER_VARIANT(nn_weigh_one)(const struct weighing *given);
void PER_VARIANT(nn_join_parts)(float *part, const float *other, int64_t width);
bool PER_VARIANT(nn_settle)(float *part, int64_t width);

/* The values, or dropout's factors, of the n elements numbered first, first + stride... `to` has
 * room for a whole number of packets. */
void PER_VARIANT(nn_draw)(const struct random_input *random, int64_t first, int64_t stride,
                          int64_t n, float *to);

/* Whether a line's elements can be used as they lie. */
INLINE bool is_plain(const struct line *line) {
    return line->stride == REAL_BYTES && (line->type == MULACC_F32 || line->type == MULACC_S32);
}

/* n values in whole vectors: where they lie, or else in `buffer`. */
INLINE const float *values_at(const struct line *line, const char *at, int64_t n, float *buffer) {
    if (LIKELY(is_plain(line) && n % LANES == 0))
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

/* Integers in the order of the values, in which both zeros are equal and every NaN is `nan`. */
INLINE ivec v_rank(vec x, int32_t nan) {
    const ivec size = (ivec)v_abs(x), sign = (ivec)x >> 31;
    return (ivec)v_choose(v_is_nan(x), (uvec){0} + (uint32_t)nan, (uvec)((size ^ sign) - sign));
}

#endif

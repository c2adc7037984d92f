/* Batch norm's arithmetic for each channel. Every ISA gives the same bits. */
#include "nn/norm/channels.h"

#include "nn/kernels/common.h"
#include "nn/norm/magnitudes.h"

enum { CHANNELS = LANES / 2 }; /* at a time */

typedef double doubles __attribute__((vector_size(VECTOR_BYTES)));
typedef int64_t long_words __attribute__((vector_size(VECTOR_BYTES)));
typedef float floats __attribute__((vector_size(VECTOR_BYTES / 2), may_alias));
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE doubles wider(floats x) { return __builtin_convertvector(x, doubles); }
INLINE floats narrower(doubles x) { return __builtin_convertvector(x, floats); }
INLINE long_words has_sign(doubles x) { return (long_words)x >> 63; }

INLINE floats floats_where(words holds, floats yes, floats no) {
    return (floats)((holds & (words)yes) | (~holds & (words)no));
}

INLINE doubles square_root(doubles x) {
#if defined(ISA_AVX512)
    return _mm512_sqrt_pd(x);
#elif defined(ISA_AVX2)
    return _mm256_sqrt_pd(x);
#else
    return (doubles){sqrt(x[0]), sqrt(x[1])};
#endif
}

/* These are the three tests of magnitudes.h, for each lane. */
INLINE words have_magnitude(floats x, float least, float most) {
    const words size = (words)x & INT32_MAX;
    return (size >= (words)((floats){0} + least)) & (size < (words)((floats){0} + most));
}

INLINE words are_within(floats x, float range) { return have_magnitude(x, 1 / range, range); }
INLINE words are_moderate(floats x) { return are_within(x, value_range) | (x == 0); }

/* Some channels of every vector. */
struct some {
    const struct channels *all;
    int64_t first;
    double share; /* of one element in a mean */
};

INLINE floats *of(struct some c, enum vector vector) {
    return (floats *)(c.all->v[vector] + c.first);
}

INLINE doubles wide_of(struct some c, enum vector vector) { return wider(*of(c, vector)); }

/* Within half a deviation of the mean, a center adds at most a quarter to the second moment. */
INLINE words find_centers(struct some c) {
    const doubles mean = wide_of(c, FIRST_MOMENT) * c.share;
    const long_words is_far = has_sign(wide_of(c, SECOND_MOMENT) * c.share - 5 * mean * mean);
    *of(c, MEAN_HIGH) = narrower((doubles)((long_words)mean & is_far));
    return __builtin_convertvector(is_far, words);
}

INLINE words mark(struct some c, words suits_f32) {
    *of(c, NEEDS_F64) = floats_where(suits_f32, *of(c, NEEDS_F64), (floats){0} + 1);
    return *of(c, NEEDS_F64) != 0;
}

INLINE words find_scales(struct some c) {
    doubles variance = wide_of(c, RUNNING_VARIANCE);
    if (c.all->training) {
        const doubles low = wide_of(c, FIRST_MOMENT) * c.share;
        variance = wide_of(c, SECOND_MOMENT) * c.share - low * low;
        variance = (doubles)((long_words)variance & ~has_sign(variance));
        *of(c, MEAN_LOW) = narrower(low);
        *of(c, BATCH_VARIANCE) = narrower(variance);
    }
    const floats scale = *of(c, SCALE) = narrower(1 / square_root(variance + c.all->eps));
    /* Squares may have overflowed or underflowed, the variance may have mostly cancelled, or
     * elements may overflow as they are centred and weighted. */
    return mark(c, are_within(scale, inverse_deviation_range) &
                       have_magnitude(*of(c, MEAN_LOW) * scale, 0, 1) &
                       have_magnitude(*of(c, MEAN_HIGH), 0, value_range) &
                       have_magnitude(*of(c, SECOND_MOMENT), 0, INFINITY) &
                       are_moderate(*of(c, GAMMA)));
}

INLINE void update(struct some c, enum vector vector, doubles recent) {
    const double momentum = c.all->momentum;
    const floats mixed = narrower((1 - momentum) * wide_of(c, vector) + momentum * recent);
    *of(c, vector) = floats_where(*of(c, NEEDS_F64) == 0, mixed, *of(c, vector));
}

INLINE void find_forward(struct some c) {
    *of(c, SCALE) *= *of(c, GAMMA);
    *of(c, SHIFT) = *of(c, BETA) - *of(c, MEAN_LOW) * *of(c, SCALE);
    const double count = c.all->elements;
    if (c.all->training && count > 1) {
        update(c, RUNNING_MEAN, wide_of(c, MEAN_HIGH) + wide_of(c, MEAN_LOW));
        update(c, RUNNING_VARIANCE, wide_of(c, BATCH_VARIANCE) * (count / (count - 1)));
    }
}

INLINE words find_gradients(struct some c) {
    const doubles scale = wide_of(c, SCALE), gain = scale * wide_of(c, GAMMA);
    const doubles dbias = wide_of(c, FIRST_MOMENT), low = wide_of(c, MEAN_LOW);
    const doubles dweight = (wide_of(c, SECOND_MOMENT) - low * dbias) * scale;
    const doubles slope = -gain * scale * dweight * c.share;
    const words suits_f32 =
        are_moderate(*of(c, FIRST_MOMENT)) & are_moderate(*of(c, SECOND_MOMENT)) &
        (__builtin_convertvector(slope == 0, words) | are_within(narrower(slope), value_range));
    *of(c, SECOND_MOMENT) = narrower(dweight);
    *of(c, DY_SCALE) = narrower(gain);
    *of(c, SCALE) = narrower(slope);
    *of(c, SHIFT) = narrower(-gain * dbias * c.share - low * slope);
    return mark(c, suits_f32);
}

bool PER_VARIANT(nn_channel_step)(const struct channels *channels) {
    const struct channels all = *channels; /* No store can change a copy. */
    for (int64_t i = all.count; i % CHANNELS; i++) {
        all.v[FIRST_MOMENT][i] = all.v[FIRST_MOMENT][0];
        all.v[SECOND_MOMENT][i] = all.v[SECOND_MOMENT][0];
    }
    words any = {0};
    struct some c = {&all, 0, all.elements > 0 ? 1 / all.elements : 0};
    for (; c.first < all.count; c.first += CHANNELS)
        switch (all.step) {
        case FIND_CENTERS:
            any |= find_centers(c);
            break;
        case FIND_SCALES:
            any |= find_scales(c);
            break;
        case FIND_FORWARD:
            find_forward(c);
            break;
        case FIND_GRADIENTS:
            any |= find_gradients(c);
            break;
        }
    int32_t found = 0;
    UNROLL
    for (int i = 0; i < CHANNELS; i++)
        found |= any[i];
    return found;
}

// Batch norm's arithmetic for one channel, which is in f64.
#pragma once

#include "backends/cuda/nn/raw.cuh"
#include "nn/norm/device.h"

// A channel's sums, in which x stands for its difference from the channel's origin: its first
// element in training, and else the given mean. The forward pass needs only the first two.
enum { SUM_OF_X, SUM_OF_SQUARES, SUM_OF_DY, SUM_OF_PRODUCTS, BACKWARD_SUMS };
constexpr int FORWARD_SUMS = SUM_OF_DY;

inline int sums_for(const device_batch_norm &b) {
    return b.task == BATCH_NORM_BACKWARD ? int{BACKWARD_SUMS} : FORWARD_SUMS;
}

// A channel's elements of the vectors that a call reads.
struct channel_inputs {
    any_element raw[CHANNEL_INPUTS];

    DEVICE void load(const device_batch_norm &b, int channel) {
        UNROLL
        for (int i = 0; i < CHANNEL_INPUTS; i++)
            if (const auto &v = b.vector[i]; v.data)
                raw[i].load(v.data + channel * v.stride, v.type);
    }
    DEVICE double of(const device_batch_norm &b, int i) const {
        return b.vector[i].data ? raw[i].at(0, b.vector[i].type) : i == CHANNEL_WEIGHT ? 1 : 0;
    }
};

// An element's result is (x - center) slope + shift + dy gain.
template <class V> struct alignas(16) affine {
    V center, slope, shift, gain;

    template <bool BACKWARD> DEVICE V of(V x, V dy, bool training) const {
        if (BACKWARD && !training) // With fixed statistics, dx does not depend on x.
            return dy * gain;
        const V y = fma(x - center, slope, shift);
        return BACKWARD ? fma(dy, gain, y) : y;
    }
};

// The shift takes up what rounding the center loses, so a large mean costs no accuracy.
DEVICE affine<float> rounded(const affine<double> &a) {
    const auto center = static_cast<float>(a.center);
    return {center, static_cast<float>(a.slope),
            static_cast<float>(a.shift - (a.center - center) * a.slope),
            static_cast<float>(a.gain)};
}

// Returns whether f32 might overflow or underflow on the way to a result that does neither.
DEVICE bool needs_f64(const affine<double> &a) {
    constexpr double RANGE = 0x1p100;
    const auto is_extreme = [](double x) {
        return fabs(x) > RANGE || (x != 0 && fabs(x) < 1 / RANGE);
    };
    return fabs(a.center) > RANGE || fabs(a.shift) > RANGE || is_extreme(a.slope) ||
           is_extreme(a.gain);
}

// Returns a channel's affine map, and if it `writes`, writes the vectors that the call gives.
// `share` is the reciprocal of the number of elements in a channel, n, and `unbias` is n / (n - 1).
template <int SUMS>
DEVICE affine<double>
finish_channel(const device_batch_norm &b, int channel, const channel_inputs &in, double origin,
               const double (&sum)[SUMS], double share, double unbias, bool writes) {
    const auto write = [&](int i, double value) {
        const float y[] = {static_cast<float>(value)};
        if (const auto &v = b.vector[i]; writes && v.data)
            any_element::store(v.data + channel * v.stride, v.type, y);
    };
    const double rest = b.training ? sum[SUM_OF_X] * share : 0, mean = origin + rest;
    const double spread = sum[SUM_OF_SQUARES] * share - rest * rest;
    const double variance = !b.training ? in.of(b, CHANNEL_VARIANCE) : spread < 0 ? 0 : spread;
    const double scale = rsqrt(variance + b.eps), gain = scale * in.of(b, CHANNEL_WEIGHT);
    if constexpr (SUMS == BACKWARD_SUMS) {
        const double dbias = sum[SUM_OF_DY];
        const double moment = sum[SUM_OF_PRODUCTS] - (b.training ? rest * dbias : 0);
        const double dweight = b.positions.count ? moment * scale : 0;
        write(CHANNEL_WEIGHT_OUT, dweight);
        write(CHANNEL_BIAS_OUT, dbias);
        if (!b.training)
            return {0, 0, 0, gain};
        return {mean, -gain * scale * dweight * share, -gain * dbias * share, gain};
    } else {
        if (b.task == BATCH_NORM_FOLD) {
            write(CHANNEL_BIAS_OUT,
                  (in.of(b, CHANNEL_LAYER_BIAS) - mean) * gain + in.of(b, CHANNEL_BIAS));
            return {0, gain, -0.0, 0};
        }
        if (b.training && writes) {
            const double kept = 1 - b.momentum;
            write(CHANNEL_MEAN, kept * in.of(b, CHANNEL_MEAN) + b.momentum * mean);
            write(CHANNEL_VARIANCE,
                  kept * in.of(b, CHANNEL_VARIANCE) + b.momentum * variance * unbias);
        }
        return {mean, gain, in.of(b, CHANNEL_BIAS), 0};
    }
}

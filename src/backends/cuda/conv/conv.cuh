// The contracts between the choice of a convolution's method and its kernels, none of which takes a
// transposed one.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"
#include "conv/device.h"

enum { WIDTH, HEIGHT, DEPTH_AXIS, ITEM, AXES };

inline int64_t pixels_of(const device_conv &c) {
    return c.axis[0].out * c.axis[1].out * c.axis[2].out * c.axis[3].out;
}
inline int64_t taps_of(const device_conv &c) {
    return c.axis[0].taps * c.axis[1].taps * c.axis[2].taps;
}

// This says how a gradient's pixels are split, and where its partial sums go: a row for each output
// channel, with batch axes for the part and the group.
struct split {
    int parts;
    int64_t chunk;
    // A weight's column is its channel + tap_pitch * its tap in a line + line_pitch * that line.
    int64_t columns, tap_pitch, line_pitch;
    device_matrix partial;
};

// These are the taps of the whole filter that a phase of a transposed convolution uses.
struct tap_choice {
    int first, step[2], all;
};

// For these, `p` is NULL unless it is the gradient.

// Takes two axes, with dense and aligned channels. The filter's taps lie evenly, from `whole` on.
mulacc_status run_conv_pipeline(const session &s, const device_conv &c, const device_matrix &whole,
                                tap_choice taps, instruction kind, tiling how, const split *p,
                                const epilogue &e);

// With `doubles` it takes f32 or f64, whose channels are dense and come in whole 16 bytes.
// Otherwise it takes anything.
mulacc_status run_gathered(const session &s, const device_conv &c, bool doubles, const split *p,
                           const epilogue &e);

// These serve groups of a few channels. The epilogue's lines are the width.
mulacc_status run_direct(const session &s, const device_conv &c, const epilogue &e);
mulacc_status run_direct_gradient(const session &s, const device_conv &c, const split &p);

mulacc_status reduce_split_gradient(const session &s, const device_conv &c, const split &p);

// Fills a dense array of six axes, whose first comes in whole 8 bytes. Where the source ends, or
// has not begun, the elements are the zero point.
struct padding {
    device_matrix zero;
    char *to;
    const char *from;
    int bytes; // of an element
    int64_t size[6], valid[6], before[6], stride[6];
};

mulacc_status pad_copy(const session &s, const padding &p);

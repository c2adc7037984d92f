// The contracts between the choice of a convolution's method and its kernels.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"
#include "conv/device.h"

enum { WIDTH, HEIGHT, DEPTH_AXIS, ITEM, AXES };

inline int64_t pixels_of(const device_conv &c, int64_t device_axis::*size = &device_axis::out) {
    return c.axis[0].*size * (c.axis[1].*size) * (c.axis[2].*size) * (c.axis[3].*size);
}
inline int64_t taps_of(const device_conv &c) { return pixels_of(c, &device_axis::taps); }

// Says whether one stride leads through a matrix's taps or pixels, and finds it if there are two.
template <class Stride>
bool runs_on(const device_conv &c, int64_t device_axis::*size, Stride stride_of, int64_t &found) {
    int64_t count = 1, stride = found;
    for (int i = 0; i < AXES; count *= c.axis[i++].*size)
        if (c.axis[i].*size > 1) {
            stride = count == 1 ? stride_of(i) : stride;
            if (stride_of(i) != count * stride)
                return false;
        }
    found = stride;
    return true;
}

// Makes a filter's batch[1] the stride between any two taps in a row, if there is one.
inline bool join_taps(const device_conv &c, device_matrix &w) {
    return runs_on(
        c, &device_axis::taps, [&](int i) { return i < ITEM ? w.batch[i + 1] : 0; }, w.batch[1]);
}

// Likewise makes an image's row stride lead through all its pixels.
inline bool join_pixels(const device_conv &c, int64_t device_axis::*size, device_matrix &image) {
    return runs_on(
        c, size, [&](int i) { return image_stride(&image, i); }, image.row);
}

// Says whether a convolution is a forward one that has taps, as a transposed one without strides
// is, and finds that.
inline bool is_one_phase(const device_conv &c, device_phase &only) {
    return !mla_conv_phase(&c, 1, &only) && mla_conv_phase(&c, 0, &only) && only.conv.product.k;
}

// Calls `use` with each matrix that has the output's shape.
template <class Use> void for_each_output(device_product &p, Use use) {
    for (int i = DEVICE_OUT; i < DEVICE_OPERANDS; i++) {
        device_operand &o = *device_operand_at(&p, i);
        for (device_matrix *m : {&o.codes, &o.scale, &o.zero})
            use(*m);
    }
}

// This says how a gradient's pixels are split, and where its partial sums go: a row for each output
// channel, with batch axes for the part and the group.
struct split {
    int parts;
    int64_t chunk;
    // A weight's column is its channel + tap_pitch * its tap in a line + line_pitch * that line.
    int64_t columns, tap_pitch, line_pitch;
    bool is_swapped; // The output channels are the columns instead.
    device_matrix partial;
};

// Adds so many parts in order, and applies the epilogue of `p`. `from` is the first part, with the
// axes of p's output. Their sizes are those of the row, the column and the batch.
mulacc_status reduce_parts(const session &s, const device_product &p, const int64_t (&size)[6],
                           const device_matrix &from, int parts, int64_t part_stride);

// ---- For any types and layouts. None takes a transposed convolution. ----

// `p` is NULL unless it is the gradient.
mulacc_status run_gathered(const session &s, const device_conv &c, const split *p,
                           const epilogue &e);

// These serve groups of a few channels. The epilogue's lines are the width. A gradient with no
// partial sums has one part, and goes straight to its output.
mulacc_status run_direct(const session &s, const device_conv &c, const epilogue &e);
mulacc_status run_direct_gradient(const session &s, const device_conv &c, const split &p);

// ---- Copies ----

// Fills an array of six axes. Where the source ends, or has not begun, the elements are the zero
// point.
struct padding {
    device_matrix zero;
    char *to;
    const char *from;
    int bytes; // of an element
    int64_t size[6], valid[6], before[6], stride[6], to_stride[6];
    // If it is not 0, the fifth axis comes in blocks of this size, which go down a diagonal. Block
    // j starts j times valid[0] along the first axis, and j steps further on in the source.
    int64_t block_size = 0, block_step = 0;
};

// Says whether `pad_copy` would turn it in shared memory. If not, the array must be dense, with a
// first axis that comes in whole 8 bytes.
bool is_turned(const padding &p);
mulacc_status pad_copy(const session &s, const padding &p);

// Describes the windows of all a convolution's phases, so that one launch can run them.
//
// The outputs are a grid of cells. A cell is one output pixel, or in a transposed convolution one
// of each phase. Along an axis, tap t of a phase meets the input
//
//   cell * stride + offset + t * dilation - before.
#pragma once

#include "backends/cuda/conv/conv.cuh"

// These are the taps along one axis of the outputs that leave one remainder by the period.
struct axis_taps {
    divisor count;
    int16_t first, offset; // The first is numbered along the whole filter's axis, or -1 if none.
};

struct window_axis {
    divisor cells, remainders;
    int in, out, period; // A cell has `period` outputs.
    int stride, dilation, before;
    int span;                // of a cell's inputs, in all its phases
    int tap_pitch, tap_step; // in the whole filter: along this axis, and between a phase's taps
    int first_entry;
};

struct windows {
    // This is enough for strides of 16 along two axes.
    static constexpr int MOST_REMAINDERS = 33;

    window_axis axis[3];
    axis_taps entry[MOST_REMAINDERS];
    int cells, phases; // The first counts all the items'.
};

// Returns false if there are too many phases, or they are too far apart.
bool describe_windows(const device_conv &c, windows &w);

inline bool has_depth(const windows &w) {
    const window_axis &deep = w.axis[DEPTH_AXIS];
    return deep.in > 1 || deep.cells.by > 1 || deep.span > 1 || deep.before;
}

struct phase_windows {
    int remainder[3], entry[3];
    int taps = 1, first_tap = 0;

    __host__ __device__ __forceinline__ phase_windows(const windows &w, int number) {
        for (int i = 0; i < 3; i++) {
#ifdef __CUDA_ARCH__
            remainder[i] = w.axis[i].remainders.take(number);
#else
            remainder[i] = number % static_cast<int>(w.axis[i].remainders.by);
            number /= static_cast<int>(w.axis[i].remainders.by);
#endif
            entry[i] = w.axis[i].first_entry + remainder[i];
            const axis_taps &own = w.entry[entry[i]];
            taps *= own.first < 0 ? 0 : static_cast<int>(own.count.by);
            first_tap += own.first * w.axis[i].tap_pitch;
        }
    }

    // Finds how far one of its taps is from a cell's first input, and returns its number in the
    // whole filter.
    DEVICE int find_tap(const windows &w, int tap, int (&at)[3]) const {
        int number = first_tap;
        UNROLL
        for (int i = 0; i < 3; i++) {
            const axis_taps &own = w.entry[entry[i]];
            const int digit = i < 2 ? own.count.take(tap) : tap;
            at[i] = own.offset + digit * w.axis[i].dilation;
            number += digit * w.axis[i].tap_step;
        }
        return number;
    }
};

// Finds a cell's first input, counting from that of the first cell, and returns its item.
DEVICE int find_cell(const windows &w, int cell, int (&at)[3]) {
    UNROLL
    for (int i = 0; i < 3; i++)
        at[i] = w.axis[i].cells.take(cell) * w.axis[i].stride;
    return cell;
}

// This is the part of an epilogue that convolution's own writers apply, to floats. Its one term is
// `c` or else the addend, in the output's type. Its bias has a value for each channel.
struct simple_epilogue {
    device_matrix bias, term;
    bool term_is_addend;
    mulacc_activation activation;
    float alpha, beta, low, high;
};

// Returns false if the convolution's epilogue does more.
bool simplify_epilogue(const device_conv &c, simple_epilogue &e);

// For integer sums it has no term, and the output has one scale and one zero point. An output in
// s32 takes the sums as they are.
struct code_epilogue : simple_epilogue {
    device_matrix x_scale, w_scale;
    device_operand out;
    float sums_alpha; // takes the place of `alpha`, and is rounded before the bias is added
    int *faults;
};

bool simplify_code_epilogue(const device_conv &c, code_epilogue &e);

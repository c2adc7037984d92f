// The plan of the strip kernels, which serve the common depthwise layers and narrow groups when
// channels are last.
//
// A strip is a few adjacent columns of the output, for a run of rows. A thread walks down its strip
// with the filter in its registers, and adds each row of inputs to all the rows of outputs that
// meet it. So the images never pass through shared memory, and no warp waits for another.
//
// With a dilation, a strip's columns and rows are that far apart.
#pragma once

#include "backends/cuda/conv/narrow.cuh"

constexpr int STRIP = 4, STRIP_THREADS = 128;

// On the Tensor Cores a filter has this many taps each way, and a warp has this many strips.
constexpr int MMA_TAPS = 3, FORWARD_STRIPS = 8, GRADIENT_STRIPS = 4;

// On the FMA units a team has at most this many threads, and each has this many channels.
constexpr int MOST_LANES = 16;
__host__ __device__ constexpr int channels_of_thread(int taps, int bytes) {
    return bytes == 1 || (taps == 3 && bytes == 2) ? 4 : 2;
}

// An SM has registers for this many blocks. `steps` is 0 on the FMA units.
__host__ __device__ constexpr int strip_blocks(int taps, int steps, int bytes = 2) {
    return taps == 7 || (taps == 5 && bytes == 1) || steps == 2 ? 2 : 3;
}

// Its strides are in bytes. The last two lead to a strip's next column and row.
struct strip_image {
    char *data;
    int64_t item;
    int column, row, next_column, next_row;
};

// Its strides are in bytes too.
struct strip_filter {
    const char *data;
    int group, output, input, across, down;
    bool is_f32; // Otherwise it has the images' type.

    template <class T> DEVICE T at(int offset) const {
        return *reinterpret_cast<const T *>(data + offset);
    }
};

struct strip_axis {
    int in, out, before;
    int length; // of a strip
    divisor dilation, strips;
};

struct strips {
    strip_image x, y, term;
    strip_axis across, down;
    int items, inputs, outputs;
    // A unit is a block's channels. Its tasks are the strips, or a warp's sets of strips: `abreast`
    // for each run of rows, in all the items.
    divisor units, abreast;
    int tasks;
    divisor cg, kg, sets; // In a gradient, so many units share a band's steps.
    strip_filter w;
    bool rounds;
};

struct strip_plan {
    strips p;
    simple_epilogue e;
    mulacc_type type;
    int taps, stride;
    int steps;        // of a unit, or 0 on the FMA units
    int lanes, teams; // A block has so many teams, each with its own task.
    int parts;        // So many blocks share a unit's tasks.

    shape grid(int64_t count, int shared_bytes = 0) const {
        return {count * p.units.by, lanes, shared_bytes, 1, teams};
    }
};

// Returns false if the kernels cannot take the convolution. If dy `is_padded`, a channel follows
// its last.
bool plan_strips(const gpu &on, const device_conv &c, bool is_padded, strip_plan &x);

mulacc_status run_code_strips(const session &s, const device_conv &c, const strip_plan &x);
// For these, `parts` is NULL unless it is the gradient.
mulacc_status run_fma_strips(const session &s, const strip_plan &x, const split *parts);
mulacc_status run_mma_strips(const session &s, const strip_plan &x, const split *parts);

inline mulacc_status run_strips(const session &s, const strip_plan &x, const split *parts) {
    return (x.steps ? run_mma_strips : run_fma_strips)(s, x, parts);
}

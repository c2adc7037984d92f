// The plan of the patch kernels, which serve depthwise layers and narrow groups.
//
// A thread block has a slice of whole groups, whose channels fill at most 128 bytes, and one or
// more tiles of the output. It holds a tile in shared memory beside its patch, which is all the
// input that the tile's windows cover. So an input is read about once, and in any layout.
#pragma once

#include "backends/cuda/conv/narrow.cuh"

// A pixel in shared memory ends in 16 spare bytes, which spread adjacent pixels over the banks.
// They hold two entries of the boxes' tables.
constexpr int SLICE_BYTES = 128, PIXEL_PITCH = SLICE_BYTES + 16;
constexpr int MOST_PATCH_PHASES = 8;
// A block keeps the places of x, y and the term, in 16 bytes each, for this many tiles.
constexpr int BOXES = 3, KEPT_ROUNDS = 4;
// An SM holds this many threads of each kernel. A gradient's on the FMA units are two blocks, each
// of two teams for 7 lines of taps.
constexpr int FMA_THREADS = 1024, FMA_GRADIENT_THREADS = 896, MMA_THREADS = 512;
// A box is no longer than this along each axis, so that a word holds a pixel's coordinates.
__host__ __device__ constexpr int extent_bits(int axis) {
    return axis == WIDTH ? 10 : axis == DEPTH_AXIS ? 4 : 7;
}

// On the FMA units a thread has a word of channels in a run of this many cells along the width.
constexpr int RUN = 8;
// It takes a line of taps up to this many at a time.
constexpr int LONGEST_SPAN = 7;

// On the Tensor Cores a warp takes this many cells at a time, and for a gradient it has this many
// taps of a band of input channels.
constexpr int WARP_CELLS = 64, WARP_TAPS = 9;

// This is an image, and the part of it that a block holds. Its strides count elements.
struct box {
    char *data;
    int stride[AXES], channel_stride;
    int size[AXES], step[AXES], before[AXES]; // Tile i's part starts at i step - before.
    divisor extent[3];
    int pixels = 1;
    int table_at; // in shared memory, with an entry for each pixel at their pitch
    int channels, in_slice;
    int unit; // The channels can be moved this many bytes at a time. If it is 0, they are apart.

    void span(int axis, int64_t length, int64_t apart, int64_t padding) {
        if (axis < 3)
            extent[axis] = divisor(length);
        pixels *= static_cast<int>(length);
        step[axis] = static_cast<int>(apart);
        before[axis] = static_cast<int>(padding);
    }
};

// Fills in all but the part, from strides in bytes. It returns false if 32 bits cannot find each
// element.
bool describe_box(char *data, int bytes, int64_t channels, int64_t channel_stride, int64_t in_slice,
                  const int64_t size[AXES], const int64_t stride[AXES], box &b);

// Taps are used in order: by phase, and then along the width first.
struct patch_phase {
    divisor across, down;
    int depth, lines, taps, taps_before, first_tap;
    int x_offset, y_offset; // in bytes, from its cell's place in the patch and in the tile
};

struct patches {
    box x, y;
    divisor slices, tiles[3];
    int tile_count, parts; // So many blocks share a slice's tiles.
    divisor cells[3];      // On the FMA units, these two count runs.
    int cell_count;
    int x_step[AXES], y_step[AXES]; // in bytes, from cell to cell
    int tap_offset[3], tap_step[3]; // from tap to tap of a phase: in bytes, and in the filter
    int phases;
    patch_phase phase[MOST_PATCH_PHASES];
    // These are in shared memory, which starts with the patch. The table of cells has their places,
    // and that of taps their offsets. The spare bytes are 16.
    int y_at, weights_at, cells_at, taps_at, places_at, spare_at;
    int second; // is how far on the next tile is loaded meanwhile, or 0 if its loads cannot run
                // ahead
    divisor cg, kg, taps;
    device_matrix w; // whose batch[1] leads through all the taps, and whose type is the images'
    bool rounds, has_f32_filter;

    // For a gradient, a block has `units` of the slice's `unit_count`, and each is shared by teams.
    // On the FMA units one is a `span` of taps, and on the Tensor Cores a warp's work.
    int unit_count, units, teams, span;
    divisor unit_sets;

    // On the Tensor Cores, a band of outputs has at most this many steps of inputs.
    int most_steps;
};

// The term starts in the tile's place.
struct patch_epilogue : simple_epilogue {
    box term_box;
};

struct patch_plan {
    patches p;
    patch_epilogue e;
    bool on_tensor_cores;
    int threads, shared_bytes;
    int64_t fragment_bytes; // of scratch, for the filter as the Tensor Cores read it

    // So many blocks share each slice's tiles, or in a gradient each set of its units.
    shape grid(int64_t parts) const {
        return {parts * p.slices.by * p.unit_sets.by, threads, shared_bytes};
    }
};

// A row of weights in shared memory is padded, so that a warp can write down a column.
__host__ __device__ constexpr int weight_pitch(int bytes) { return 4 * 33 * (4 / bytes); }

constexpr int FRAGMENT_BYTES = 512;

// Returns false if the kernels cannot take the convolution.
bool plan_patches(const gpu &on, const device_conv &c, patch_plan &x);

// For these, `parts` is NULL unless it is the gradient.
mulacc_status run_fma_patches(const session &s, const patch_plan &x, const split *parts);
mulacc_status run_mma_patches(const session &s, const patch_plan &x, char *fragments,
                              const split *parts);

inline mulacc_status run_patches(const session &s, const patch_plan &x, char *fragments,
                                 const split *parts) {
    return x.on_tensor_cores ? run_mma_patches(s, x, fragments, parts)
                             : run_fma_patches(s, x, parts);
}

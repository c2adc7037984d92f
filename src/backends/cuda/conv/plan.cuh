// The plan of a convolution or its gradient, which has no effect until it is run.
#pragma once

#include "backends/cuda/conv/halo.cuh"
#include "backends/cuda/conv/patches.cuh"
#include "backends/cuda/conv/strips.cuh"

enum class method { STRIPS, HALO, PATCHES, CODES, PIPELINE, MMA, DOUBLES, ANY, DIRECT };

// This is a copy of an operand in the form that a fast kernel takes.
struct copy {
    padding p;
    int64_t offset; // in scratch
    bool is_needed;
};

struct plan {
    method how;
    device_conv c; // as the kernels see it
    int64_t room;  // for scratch, of which `bytes` are reserved
    int64_t bytes = 0;
    copy copies[2] = {}, result = {}; // of x, of the filter or dy, and to the output
    int64_t partial_offset = 0, passed_offset = 0, fragments_offset = 0;
    int64_t filter_sums_offset = 0, window_sums_offset = 0, ones_offset = 0; // for zero points
    split parts = {};
    instruction kind = {};
    windows w = {};
    tiling tiles = {0, 1, 1};
    // The filter's copy may have more output channels, of zeros. An implicit product's loader is
    // given those, and its writer is not.
    int64_t filter_rows = 0;
    device_conv padded = {};
    int blocks = 0; // of k, on the Tensor Cores
    bool is_planar = false, stores_image = false;
    patch_plan patch = {};
    strip_plan strip = {};
    halo_plan halo = {};

    bool is_implicit() const {
        return how == method::HALO || how == method::PIPELINE || how == method::MMA ||
               how == method::DOUBLES;
    }

    // Returns the blocks of k that so many taps make.
    int64_t blocks_for(int64_t taps) const {
        const int64_t pixel = c.cg * bytes_of(c.product.a.codes.type);
        return how == method::PIPELINE ? taps * div_up(pixel, 128) : div_up(taps * pixel, 128);
    }

    int64_t reserve(int64_t size) {
        bytes += round_up(size, SCRATCH_ALIGNMENT);
        return bytes - round_up(size, SCRATCH_ALIGNMENT);
    }
};

// ---- plan.cu ----

// Says whether its groups would leave a Tensor Core's tile nearly empty.
bool has_few_channels(const device_conv &c);

// Says whether they are narrow enough for the kernels that keep groups side by side.
bool has_narrow_groups(const device_conv &c);

plan choose_plan(const device_conv &c, const session &s, int64_t room);
mulacc_choice choice_of(const plan &x);

// ---- halo_choice.cu ----

// Joins adjacent groups of integers if they are narrow, and x is then read where it lies.
void merge_groups(device_conv &c);

// It follows `plan_copies`, and returns false if the `rival` should be quicker.
bool plan_with_halo(const gpu &on, const device_conv &given, method rival, plan &x);

// ---- run.cu ----

// On the Tensor Cores, each operand's zero points need these sums of the other's codes.
struct zero_point_sums {
    char *of_windows, *of_filters;
    int64_t terms; // in each
};

// Returns the epilogue of one phase, with the output's axes folded into its rows.
epilogue folded_epilogue(const device_conv &c, const zero_point_sums &sums, int *faults);

// `given` is the convolution that was planned. `scratch` has the plan's bytes.
mulacc_status run_plan(const session &s, const device_conv &given, plan &x, char *scratch);

// ---- staging.cu ----

// Says whether an image's channels are dense, aligned, and come in whole 16 bytes.
bool image_is_vectorisable(const device_conv &c, const device_matrix &m, int64_t channels,
                           int64_t device_axis::*size);

// Says whether the plan's method can read the filter `w` where it lies. It also joins its taps.
bool filter_is_vectorisable(const plan &x, device_matrix &w);

// Says whether it is the gradient of one tap, in images whose planes TMA can read.
bool is_planar_gradient(const device_conv &c);

// Plans the copies that the pipeline, mma.sync or the f64 Tensor Cores need, and sets the pitches
// of a gradient's columns.
void plan_copies(plan &x);

// Plans a k-major copy of the filter for the halo kernel, with zeros up to its whole blocks and
// tiles. If the plan has merged the `given` groups, their weights go down a diagonal.
void plan_padded_filter(const device_conv &given, plan &x);

// Plans a copy of dy whose groups have whole 16 bytes of channels, with zeros in those it lacks.
void plan_copy_of_dy(plan &x);

// If the output has planes, and there is room, sends it through a copy with channels last.
void plan_result(plan &x);

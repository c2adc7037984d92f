// The contracts between the choice of an FP8 product's method and its kernels.
#pragma once

#include "backends/cuda/format/fp8.cuh"
#include "backends/cuda/gemm/operands.cuh"

// The scales of A and of B. A `row` leads from line to line. A `column` leads from one group of
// 2^shift steps to the next, and is 0 if the scales do not vary along k.
struct fp8_scales {
    device_matrix of[2];
    int shift[2];

    __host__ __device__ bool has_groups(int side) const { return of[side].column; }
};

inline fp8_scales scales_of(const device_product &p) {
    return {{p.a.scale, transposed(p.b.scale)}, {p.a_group_shift, p.quantization.group_shift}};
}

// The two fast kernels take k-major operands that suit 16-byte loads, and groups of this size.
constexpr int FP8_BLOCK_SHIFT = 7, FP8_BLOCK = 1 << FP8_BLOCK_SHIFT;

// Runs on Hopper's wgmma, with both operands in FP8, on one of the first so many PIPELINE_TILES.
// Groups leave no room for the first, and a gated product takes those whose width is a multiple of
// 128. `passed` is the workspace for a shared last wave.
constexpr int FP8_TILES = 5;
mulacc_status run_fp8_pipeline(const session &s, const operands &f, const fp8_scales &scales,
                               const tiling &how, char *passed, const epilogue &e);

// Chooses for that kernel. Parts of k or passed sums may take `room` bytes.
tiling choose_fp8_tiling(const gpu &on, const device_product &p, bool has_groups, double room);

// Takes a few rows of FP8, bf16 or f16 by an FP8 B, on any GPU. k is a multiple of 16.
mulacc_status run_fp8_few_rows(const session &s, const operands &f, const fp8_scales &scales,
                               const epilogue &e);

// Takes any product, with no workspace. Each sum is added in order, in f32.
mulacc_status run_fp8_simple(const session &s, const operands &f, const fp8_scales &scales,
                             const epilogue &e);

// Plans to widen the FP8 operands in the workspace for `run_gemm`, and does so if the call runs.
// It leaves `fits` false, and does nothing, if no panels fit in `room` bytes.
mulacc_status run_fp8_widened(session &s, const device_product &p, double room, bool *fits,
                              mulacc_choice *choice);

// The host's view of the kernel for true f32 on the FMA units.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

constexpr tile_size FLOAT_TILES[] = {
    {128, 128, "fma_f32_128x128"}, {64, 64, "fma_f32_64x64"}, {16, 128, "fma_f32_16x128"}};
constexpr int THIN_TILE = 2;

tiling choose_float_tiling(const gpu &on, const workload &w);

// Takes f32 operands of any strides and alignment, but a gated B must have whole pieces.
mulacc_status run_floats(const session &s, const operands &f, int tile, const epilogue &e);

// What the patch kernels and the strip kernels share. Both serve depthwise layers and narrow
// groups.
#pragma once

#include "backends/cuda/conv/windows.cuh"

// On the Tensor Cores a warp has a band of output channels, and takes input channels in steps.
constexpr int BAND = 16;
template <class T> constexpr int IN_STEP = 32 / sizeof(T);

template <class T>
constexpr instruction KIND = sizeof(T) == 4              ? instruction::TF32
                             : std::is_same_v<T, __half> ? instruction::F16
                                                         : instruction::BF16;

template <class T> using bits_like = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

// Returns the first step of input channels that a band of `outputs` depends on, and how many there
// are.
__host__ __device__ inline int2 steps_of_band(int band, int outputs, int cg, int kg, int in_step) {
    const int last = BAND * band + BAND < outputs ? BAND * band + BAND - 1 : outputs - 1;
    const int first = BAND * band / kg * cg / in_step;
    return {first, div_up((last / kg + 1) * cg, in_step) - first};
}

// Says whether the two operands have one type, or a depthwise filter is in f32.
inline bool has_narrow_types(const device_conv &c) {
    const device_product &p = c.product;
    return p.a.codes.type == p.b.codes.type ||
           (c.cg == 1 && c.kg == 1 && !c.is_gradient && is_half(p.a.codes.type) &&
            p.b.codes.type == MULACC_F32 && !p.rounds_to_tf32);
}

// Returns the partial sums of one output channel, counted through all the groups.
DEVICE float *partial_row(const split &parts, int part, int channel) {
    const device_matrix &m = parts.partial;
    return reinterpret_cast<float *>(m.data + part * m.batch[0] + channel * m.row);
}

// Returns pick(a null pointer to the operands' C++ type).
template <class Pick> auto by_float_type(mulacc_type type, Pick pick) {
    return type == MULACC_BF16  ? pick(static_cast<__nv_bfloat16 *>(nullptr))
           : type == MULACC_F16 ? pick(static_cast<__half *>(nullptr))
                                : pick(static_cast<float *>(nullptr));
}

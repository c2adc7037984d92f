// The tiled kernels that compute in f32, for operands of any float types and any layout.
#include "backends/cuda/nn/attention/tiled.cuh"

template <> tiled_shapes tiled_shapes_for<float>() {
    static const tiled_shape shapes[] = {shape_of<float, 64, 1, 1, 32>("fma_16x32x64"),
                                         shape_of<float, 64, 4, 1, 64>("fma_64x64x64"),
                                         shape_of<float, 128, 1, 1, 16>("fma_16x16x128"),
                                         shape_of<float, 128, 4, 1, 64>("fma_64x64x128"),
                                         shape_of<float, 256, 2, 1, 32>("fma_32x32x256")};
    return {shapes, shapes + std::size(shapes)};
}

// The decoding kernels for a cache whose keys and values are both int8.
#include "backends/cuda/nn/attention/shapes.cuh"

template <class T> static tiled_shapes shapes_for() {
    static const tiled_shape shapes[] = {decoding<T, 64, 4, 32, true>("int8_16x128x64"),
                                         decoding<T, 128, 4, 32, true>("int8_16x128x128"),
                                         decoding<T, 256, 4, 32, true>("int8_16x128x256")};
    return {shapes, shapes + std::size(shapes)};
}

tiled_shapes code_decoding_shapes(mulacc_type type) {
    return type == MULACC_F16 ? shapes_for<__half>() : shapes_for<__nv_bfloat16>();
}

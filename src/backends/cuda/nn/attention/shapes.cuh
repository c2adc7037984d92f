// Describes the instances of the tiled and decoding kernels, for the tables that select.cu reads.
#pragma once

#include <iterator>

#include "backends/cuda/nn/attention/decode.cuh"
#include "backends/cuda/nn/attention/tiled.cuh"

template <auto kernel>
mulacc_status run_kernel(const session &s, const tiled_plan &plan, shape grid) {
    return launch(s, kernel, grid, plan);
}

template <class T, int WIDTH, int WARPS, int ROWS, int KEYS, int KEY_BYTES, auto kernel>
constexpr tiled_shape shape_of(const char *name) {
    using element = typename products<T>::element;
    constexpr int BYTES = ROWS * padded<element, WIDTH>::PITCH + 2 * KEY_BYTES;
    static_assert(BYTES <= 99 * 1024, "the most that a block may have on sm_86, sm_89 and sm_120");
    const mulacc_type type = sizeof(element) == 4        ? MULACC_F32
                             : std::is_same_v<T, __half> ? MULACC_F16
                                                         : MULACC_BF16;
    return {type, WIDTH, ROWS, KEYS, 32 * WARPS, BYTES, name, run_kernel<kernel>};
}

template <class T, int WIDTH, int WARPS, int TILES, int KEYS, bool PLAIN = (TILES > 1)>
constexpr tiled_shape tiled(const char *name) {
    return shape_of<T, WIDTH, WARPS, 16 * TILES * WARPS, KEYS,
                    KEYS * padded<typename products<T>::element, WIDTH>::PITCH,
                    tiled_attention<T, WIDTH, WARPS, TILES, KEYS, PLAIN>>(name);
}

template <class T, int WIDTH, int WARPS, int KEYS, bool CODES = false>
constexpr tiled_shape decoding(const char *name) {
    return shape_of<T, WIDTH, WARPS, DECODING_ROWS, WARPS * KEYS,
                    WARPS * DECODING_TILE<typename products<T>::element, WIDTH, KEYS, CODES>,
                    decode_attention<T, WIDTH, WARPS, KEYS, CODES>>(name);
}

template <class T> tiled_shapes tensor_core_shapes() {
    static const tiled_shape shapes[] = {tiled<T, 32, 4, 1, 64>("mma_64x64x32"),
                                         tiled<T, 32, 4, 2, 64>("mma_128x64x32"),
                                         decoding<T, 64, 4, 32>("mma_16x128x64"),
                                         tiled<T, 64, 4, 1, 64>("mma_64x64x64"),
                                         tiled<T, 64, 4, 2, 64>("mma_128x64x64"),
                                         tiled<T, 96, 4, 1, 64>("mma_64x64x96"),
                                         tiled<T, 96, 4, 2, 64>("mma_128x64x96"),
                                         decoding<T, 128, 4, 32>("mma_16x128x128"),
                                         tiled<T, 128, 4, 1, 64>("mma_64x64x128"),
                                         tiled<T, 128, 4, 2, 64>("mma_128x64x128"),
                                         decoding<T, 256, 4, 16>("mma_16x64x256"),
                                         tiled<T, 256, 4, 1, 64>("mma_64x64x256"),
                                         tiled<T, 256, 4, 1, 64, true>("mma_64x64x256_plain")};
    return {shapes, shapes + std::size(shapes)};
}

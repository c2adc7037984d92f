// The tiled kernels that compute on f32 FMAs, for operands of any types and any layout.
#include "backends/cuda/nn/attention/shapes.cuh"

template <> struct products<float> {
    using element = float;

    template <int WIDTH, int TILES, int COUNT>
    DEVICE static void add_scores(float (&scores)[TILES][COUNT], const char *q, const char *k) {
        constexpr int ROW = padded<element, WIDTH>::PITCH;
        const int lane = threadIdx.x % 32;
        q += lane / 4 * ROW;
        k += lane % 4 * 2 * ROW;
        _Pragma("unroll 2") for (int at = 0; at < 4 * WIDTH; at += 16) {
            UNROLL
            for (int i = 0; i < TILES * COUNT; i++) {
                const int j = i % COUNT, row = i / COUNT * 16 + j / 2 % 2 * 8;
                const float4 a = *reinterpret_cast<const float4 *>(q + row * ROW + at),
                             b = *reinterpret_cast<const float4 *>(k + (j / 4 * 8 + j % 2) * ROW +
                                                                   at);
                float &score = scores[i / COUNT][j];
                score = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, score))));
            }
        }
    }

    // A tile's terms are first added up by themselves, so that no chain of roundings grows with
    // each key.
    template <int TILES, int COUNT, int RESULTS>
    DEVICE static void add_values(float (&results)[TILES][RESULTS],
                                  const online_softmax<element> (&softmax)[TILES],
                                  const float (&weights)[TILES][COUNT], const char *v) {
        constexpr int ROW = padded<element, 2 * RESULTS>::PITCH;
        const int lane = threadIdx.x % 32;
        static_assert(TILES == 1);
        constexpr int BLOCK = std::min(RESULTS, 64);
        UNROLL
        for (int first = 0; first < RESULTS; first += BLOCK) {
            float sums[BLOCK] = {};
            ROLLED
            for (int owner = 0; owner < 4; owner++) {
                const char *const from = v + 2 * owner * ROW + 8 * first + lane % 4 * 8;
                UNROLL
                for (int key = 0; key < COUNT / 2; key++) {
                    const float *const own = weights[0] + key / 2 * 4 + key % 2;
                    const float w[] = {__shfl_sync(~0U, own[0], owner, 4),
                                       __shfl_sync(~0U, own[2], owner, 4)};
                    UNROLL
                    for (int i = 0; i < BLOCK; i += 2) {
                        const float2 x = *reinterpret_cast<const float2 *>(
                            from + (key / 2 * 8 + key % 2) * ROW + i / 4 * 32);
                        sums[i] = fmaf(w[i / 2 % 2], x.x, sums[i]);
                        sums[i + 1] = fmaf(w[i / 2 % 2], x.y, sums[i + 1]);
                    }
                }
            }
            UNROLL
            for (int i = 0; i < BLOCK; i++)
                results[0][first + i] =
                    fmaf(results[0][first + i], softmax[0].kept[i / 2 % 2], sums[i]);
        }
    }
};

template <> tiled_shapes tiled_shapes_for<float>() {
    static const tiled_shape shapes[] = {
        decoding<float, 64, 4, 16>("fma_16x64x64"),   tiled<float, 64, 4, 1, 64>("fma_64x64x64"),
        decoding<float, 128, 4, 16>("fma_16x64x128"), tiled<float, 128, 4, 1, 64>("fma_64x64x128"),
        decoding<float, 256, 2, 16>("fma_16x32x256"), tiled<float, 256, 2, 1, 32>("fma_32x32x256")};
    return {shapes, shapes + std::size(shapes)};
}

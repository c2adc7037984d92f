// The tiled kernels for f32 on Hopper. Its f64 Tensor Cores have the rate of its FMA units, and
// need far fewer loads from shared memory. Split TF32 would be faster, but is less accurate than
// f32.
#include "backends/cuda/gemm/doubles.cuh"
#include "backends/cuda/nn/attention/shapes.cuh"

// The steps of a product may go in any order, so each lane takes those that it can load best.
template <> struct products<double> {
    using element = float;

    template <int WIDTH, int TILES, int COUNT>
    DEVICE static void add_scores(float (&scores)[TILES][COUNT], const char *q, const char *k) {
        constexpr int ROW = padded<element, WIDTH>::PITCH;
        const int lane = threadIdx.x % 32;
        static_assert(TILES == 1);
        q += lane / 4 * ROW + lane % 4 * 32;
        k += lane / 4 * ROW + lane % 4 * 32;
        double sums[COUNT / 4][4] = {};
        _Pragma("unroll 2") for (int step = 0; step < WIDTH / 16; step++) {
            const int at = step / 2 * 128 + step % 2 * 16;
            const float4 upper = *reinterpret_cast<const float4 *>(q + at),
                         lower = *reinterpret_cast<const float4 *>(q + 8 * ROW + at);
            const double a[2][4] = {{upper.x, lower.x, upper.y, lower.y},
                                    {upper.z, lower.z, upper.w, lower.w}};
            float4 b[COUNT / 4];
            UNROLL
            for (int j = 0; j < COUNT / 4; j++) {
                b[j] = *reinterpret_cast<const float4 *>(k + 8 * j * ROW + at);
                multiply_add(sums[j], a[0], {b[j].x, b[j].y});
            }
            UNROLL
            for (int j = 0; j < COUNT / 4; j++)
                multiply_add(sums[j], a[1], {b[j].z, b[j].w});
        }
        UNROLL
        for (int i = 0; i < COUNT; i++)
            scores[0][i] = static_cast<float>(sums[i / 4][i % 4]);
    }

    template <int TILES, int COUNT, int RESULTS>
    DEVICE static void add_values(float (&results)[TILES][RESULTS],
                                  const online_softmax<element> (&softmax)[TILES],
                                  const float (&weights)[TILES][COUNT], const char *v) {
        constexpr int ROW = padded<element, 2 * RESULTS>::PITCH;
        const int lane = threadIdx.x % 32;
        constexpr int AT_ONCE = 4; // blocks of 8 columns
        v += lane % 4 * 2 * ROW + lane / 4 * 4;
        double a[COUNT / 4][4];
        UNROLL
        for (int i = 0; i < COUNT; i++)
            a[i / 4][i % 2 * 2 + i / 2 % 2] = weights[0][i];
        UNROLL
        for (int first = 0; first < RESULTS / 4; first += AT_ONCE) {
            double sums[AT_ONCE][4] = {};
            UNROLL
            for (int i = 0; i < COUNT / 4 * AT_ONCE; i++) {
                const int step = i / AT_ONCE, j = i % AT_ONCE;
                const float *const b =
                    reinterpret_cast<const float *>(v + 8 * step * ROW) + 8 * (first + j);
                multiply_add(sums[j], a[step], {b[0], b[ROW / 4]});
            }
            UNROLL
            for (int i = 0; i < 4 * AT_ONCE; i++)
                results[0][4 * first + i] =
                    fmaf(results[0][4 * first + i], softmax[0].kept[i / 2 % 2],
                         static_cast<float>(sums[i / 4][i % 4]));
        }
    }
};

template <> tiled_shapes tiled_shapes_for<double>() {
    static const tiled_shape shapes[] = {decoding<double, 64, 4, 16>("dmma_16x64x64"),
                                         tiled<double, 64, 4, 1, 64>("dmma_64x64x64"),
                                         decoding<double, 128, 4, 16>("dmma_16x64x128"),
                                         tiled<double, 128, 4, 1, 64>("dmma_64x64x128"),
                                         decoding<double, 256, 2, 16>("dmma_16x32x256"),
                                         tiled<double, 256, 2, 1, 32>("dmma_32x32x256")};
    return {shapes, shapes + std::size(shapes)};
}

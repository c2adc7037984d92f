// A warp's two products in the tiled kernels, which leave their results in the layout that
// softmax.cuh describes. T is the type of the arithmetic, and `element` that of the tiles:
//
//   add_scores:  scores += q k^T, for TILES times 16 rows from `q` on
//   add_values:  results = results * kept + weights v
//
// Queries lie in the padded layout, and so do keys and values unless another is named.
#pragma once

#include "backends/cuda/gemm/fragments.cuh"
#include "backends/cuda/nn/attention/softmax.cuh"
#include "backends/cuda/nn/attention/staging.cuh"

// d += a b, for 16 rows, 8 columns and 16 steps.
template <class T> DEVICE void multiply_fragments(float *d, const uint32_t *a, const uint32_t *b) {
    if constexpr (std::is_same_v<T, __half>)
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
    else
        asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
            "{%8,%9}, {%0,%1,%2,%3};"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// A 16-bit T runs on mma.sync.
template <class T> struct products {
    using element = T;

    template <int WIDTH, class Layout = padded<T, WIDTH>, int TILES, int COUNT>
    DEVICE static void add_scores(float (&scores)[TILES][COUNT], const char *q, const char *k) {
        const uint32_t lane = threadIdx.x % 32;
        UNROLL
        for (int step = 0; step < WIDTH / 16; step++) {
            uint32_t a[TILES][4], b[4];
            UNROLL
            for (int tile = 0; tile < TILES; tile++)
                load_fragments<false>(a[tile], shared_address(q) +
                                                   padded<T, WIDTH>::offset(lane % 16, lane / 16) +
                                                   padded<T, WIDTH>::offset(16 * tile, 2 * step));
            UNROLL
            for (int j = 0; j < COUNT / 8; j++) {
                load_fragments<false>(
                    b, shared_address(k) +
                           Layout::offset(lane % 8 + lane / 16 * 8, lane / 8 % 2 + step % 4 * 2) +
                           Layout::offset(16 * j, step / 4 * 8));
                UNROLL
                for (int i = 0; i < 2 * TILES; i++)
                    multiply_fragments<T>(scores[i / 2] + 8 * j + i % 2 * 4, a[i / 2],
                                          b + i % 2 * 2);
            }
        }
    }

    template <class Other = void, int TILES, int COUNT, int RESULTS>
    DEVICE static void add_values(float (&results)[TILES][RESULTS],
                                  const online_softmax<T> (&softmax)[TILES],
                                  const float (&weights)[TILES][COUNT], const char *v) {
        using layout = std::conditional_t<std::is_void_v<Other>, padded<T, 2 * RESULTS>, Other>;
        const uint32_t lane = threadIdx.x % 32;
        uint32_t a[TILES][COUNT / 2], b[4];
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            pack_weights<T>(weights[tile], a[tile]);
            softmax[tile].rescale(results[tile]);
        }
        UNROLL
        for (int step = 0; step < COUNT / 8; step++) {
            UNROLL
            for (int j = 0; j < RESULTS / 8; j++) {
                load_fragments<true>(b, shared_address(v) +
                                            layout::offset(lane % 16, lane / 16 + j % 4 * 2) +
                                            layout::offset(16 * step, j / 4 * 8));
                UNROLL
                for (int i = 0; i < 2 * TILES; i++)
                    multiply_fragments<T>(results[i / 2] + 8 * j + i % 2 * 4, a[i / 2] + 4 * step,
                                          b + i % 2 * 2);
            }
        }
    }
};

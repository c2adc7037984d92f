// A warp's two products in the tiled kernel, on mma.sync for a 16-bit T and on FMAs for f32. Both
// leave their results in the layout that softmax.cuh describes.
//
// Queries, keys and values lie in shared memory by rows. A row is padded by 16 bytes, so that the
// eight rows of one matrix load fall into different banks.
#pragma once

#include "backends/cuda/nn/attention/softmax.cuh"

template <class T, int WIDTH> constexpr int PITCH = WIDTH * sizeof(T) + 16;

template <bool TRANSPOSED> DEVICE void load_fragments(uint32_t (&r)[4], uint32_t from) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(from));
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                     : "r"(from));
}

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

// scores += q k^T, for TILES times 16 rows from `q` on.
template <class T, int WIDTH, int TILES, int COUNT>
DEVICE void add_scores(float (&scores)[TILES][COUNT], const char *q, const char *k) {
    constexpr int ROW = PITCH<T, WIDTH>;
    const int lane = threadIdx.x % 32;
    if constexpr (std::is_same_v<T, float>) {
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
    } else {
        const uint32_t queries = shared_address(q) + lane % 16 * ROW + lane / 16 * 16,
                       keys =
                           shared_address(k) + (lane % 8 + lane / 16 * 8) * ROW + lane / 8 % 2 * 16;
        UNROLL
        for (int step = 0; step < WIDTH / 16; step++) {
            uint32_t a[TILES][4], b[4];
            UNROLL
            for (int tile = 0; tile < TILES; tile++)
                load_fragments<false>(a[tile], queries + 16 * tile * ROW + 32 * step);
            UNROLL
            for (int j = 0; j < COUNT / 8; j++) {
                load_fragments<false>(b, keys + 16 * j * ROW + 32 * step);
                UNROLL
                for (int i = 0; i < 2 * TILES; i++)
                    multiply_fragments<T>(scores[i / 2] + 8 * j + i % 2 * 4, a[i / 2],
                                          b + i % 2 * 2);
            }
        }
    }
}

// results = results * kept + weights v. In f32 a tile's terms are first added up by themselves, so
// that no chain of roundings grows with each key.
template <class T, int TILES, int COUNT, int RESULTS>
DEVICE void add_values(float (&results)[TILES][RESULTS], const online_softmax<T> (&softmax)[TILES],
                       const float (&weights)[TILES][COUNT], const char *v) {
    constexpr int ROW = PITCH<T, 2 * RESULTS>;
    const int lane = threadIdx.x % 32;
    if constexpr (std::is_same_v<T, float>) {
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
    } else {
        uint32_t a[TILES][COUNT / 2], b[4];
        UNROLL
        for (int tile = 0; tile < TILES; tile++) {
            pack_weights<T>(weights[tile], a[tile]);
            softmax[tile].rescale(results[tile]);
        }
        const uint32_t values = shared_address(v) + lane % 16 * ROW + lane / 16 * 16;
        UNROLL
        for (int step = 0; step < COUNT / 8; step++) {
            UNROLL
            for (int j = 0; j < RESULTS / 8; j++) {
                load_fragments<true>(b, values + 16 * step * ROW + 32 * j);
                UNROLL
                for (int i = 0; i < 2 * TILES; i++)
                    multiply_fragments<T>(results[i / 2] + 8 * j + i % 2 * 4, a[i / 2] + 4 * step,
                                          b + i % 2 * 2);
            }
        }
    }
}

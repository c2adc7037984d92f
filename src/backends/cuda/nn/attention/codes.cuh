// The two products of a decoding warp whose keys and values are int8. They are widened in
// registers, on their way from shared memory to the Tensor Cores, to the values that staging.cuh
// would give.
//
// A matrix load hands a lane four adjacent codes. So a lane takes the steps of the scores in
// another order than usual, and holds four adjacent columns in each 16 of the results.
#pragma once

#include "backends/cuda/nn/attention/products.cuh"

template <class T, int WIDTH, int KEYS> struct code_tile {
    // The scales follow the codes, with those of each 32 columns together.
    static constexpr int PITCH = WIDTH + 16, GROUPS = WIDTH / 32, SCALES = KEYS * PITCH,
                         BYTES = SCALES + GROUPS * KEYS * sizeof(float);

    // The operand is CONVERTED and has scales. Lane i says where row i lies.
    DEVICE static void stage(char *tile, const staged_operand &x, row_place at) {
        const char *const own = at.row < 0 ? nullptr : row_of(x.elements, at);
        copy_rows<int8_t, WIDTH, KEYS, padded<int8_t, WIDTH>>(
            shared_address(tile), x.width, [=](int row, int) {
                const char *const from = of_lane(own, row);
                return source_row{from, from != nullptr};
            });
        UNROLL
        for (int group = 0; group < GROUPS; group++)
            if (threadIdx.x % 32 < KEYS)
                copy_scale(shared_address(tile + SCALES) + 4 * (group * KEYS + threadIdx.x % 32),
                           scale_of(x, at, 32 * group), own && 32 * group < x.width);
    }

    DEVICE static void add_scores(float (&scores)[KEYS / 2], const char *q, const char *k) {
        const uint32_t lane = threadIdx.x % 32;
        const float *const scales = reinterpret_cast<const float *>(k + SCALES) + lane / 4;
        q += lane / 4 * padded<T, WIDTH>::PITCH + lane % 4 * 8;
        UNROLL
        for (int left = 0; left < WIDTH; left += 64) {
            uint32_t a[4][4];
            UNROLL
            for (int i = 0; i < 8; i++) {
                const uint2 four = *reinterpret_cast<const uint2 *>(
                    q + i % 2 * 8 * padded<T, WIDTH>::PITCH + 2 * left + i / 2 * 32);
                a[i / 2][i % 2] = four.x;
                a[i / 2][i % 2 + 2] = four.y;
            }
            UNROLL
            for (int j = 0; j < KEYS / 8; j++) {
                uint32_t words[4];
                load_fragments<false>(words, shared_address(k) + lane % 8 * PITCH + lane / 8 * 16 +
                                                 8 * j * PITCH + left);
                UNROLL
                for (int step = 0; step < 4; step++) {
                    const float scale = scales[(left / 32 + step / 2) * KEYS + 8 * j];
                    const uint32_t b[] = {pair(words[step], 0, 1, {scale, scale}),
                                          pair(words[step], 2, 3, {scale, scale})};
                    multiply_fragments<T>(scores + 4 * j, a[step], b);
                }
            }
        }
    }

    DEVICE static void add_values(float (&results)[WIDTH / 2], const online_softmax<T> &softmax,
                                  const float (&weights)[KEYS / 2], const char *v) {
        const uint32_t lane = threadIdx.x % 32;
        const float2 *const scales = reinterpret_cast<const float2 *>(v + SCALES) + lane % 4;
        uint32_t a[KEYS / 4];
        pack_weights<T>(weights, a);
        softmax.rescale(results);
        UNROLL
        for (int i = 0; i < KEYS / 16 * GROUPS; i++) {
            const int step = i / GROUPS, group = i % GROUPS;
            const float2 first = scales[group * KEYS / 2 + 8 * step],
                         last = scales[group * KEYS / 2 + 8 * step + 4];
            uint32_t words[4];
            load_fragments<true>(words, shared_address(v) + lane % 16 * PITCH + lane / 16 * 16 +
                                            16 * step * PITCH + 32 * group);
            UNROLL
            for (int j = 0; j < 4; j++) {
                const uint32_t b[] = {pair(words[j / 2 * 2], j % 2, j % 2 + 2, first),
                                      pair(words[j / 2 * 2 + 1], j % 2, j % 2 + 2, last)};
                multiply_fragments<T>(results + 16 * group + 4 * j, a + 4 * step, b);
            }
        }
    }

  private:
    DEVICE static uint32_t pair(uint32_t word, int low, int high, float2 scales) {
        return pack_pair<T>(widen_code(word, low) * scales.x, widen_code(word, high) * scales.y);
    }
};

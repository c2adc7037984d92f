// Writes the shaped pipeline's tiles, which may be those of the transposed product.
//
// A slab's 64 rows are then adjacent in the output. So the four warps of a group fill boxes
// together, and each box has 8 of the tile's columns as its rows, which suits every width.
#pragma once

#include "backends/cuda/gemm/writer.cuh"

// A box must not reach the next tile's columns. So the output's map has a first axis as long as a
// box, whose end cuts the box short. After the axis of rows, two more say where that end lies: one
// counts pieces of 16 bytes, and the other their spans.
struct cut_boxes {
    static constexpr int PIECE_SHIFT = 4, SPAN_SHIFT = 30;

    int64_t start; // the offset of the tile's first column, in row 0 of its item
    int columns;

    template <int WIDTH>
    DEVICE void store(const tile_writer &w, const place &at, int first, uint32_t box) const {
        const int count = min(columns - first, WIDTH);
        const int64_t end = start + (first + count) * (128 / WIDTH);
        if (count > 0)
            store_box(w.map,
                      {WIDTH - count, static_cast<int>(at.row),
                       static_cast<int>(end & ((1 << SPAN_SHIFT) - 1)) >> PIECE_SHIFT,
                       static_cast<int>(end >> SPAN_SHIFT)},
                      box);
        else // The writer counts on a group of stores for each box, to know which are still read.
            asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
};

// If it `transposes`, its sizes and bias are those of the transposed product, and its map is the
// output's own. Its epilogue is then fused and aligned, and has no C.
struct shaped_writer : tile_writer {
    static constexpr int BOX_ROWS = 8, BUFFER = 8 * BOX_ROWS * 128;

    bool transposes;
    bool only_rounds; // It has nothing to do but to round the sums to 16 bits, and to store them.
    // These are for `cut_boxes`.
    int columns, element_bytes;
    int64_t item_strides[2];

    DEVICE cut_boxes boxes_of(const place &at, int width) const {
        return {at.batch[0] * item_strides[0] + at.batch[1] * item_strides[1] +
                    at.column * element_bytes,
                min(width, columns - static_cast<int>(at.column))};
    }

    // Puts 64 of the tile's columns in the 8 boxes of a buffer.
    DEVICE void put_halves_transposed(const float *acc, char *buffer, int warp, int lane) const {
        const int row = lane / 16 * 8 + lane % 8, piece = 2 * warp + lane / 8 % 2;
        put_matrices<true>(acc, [&](int i) {
            return shared_address(buffer) + (16 * i + row) * 128 + (piece ^ lane % 8) * 16;
        });
    }

    // Puts 32 of them there: four boxes for the slab's first 32 rows, and four for the rest.
    static DEVICE void put_words_transposed(const float *acc, char *buffer, int warp, int lane) {
        const int g = lane / 4, t = lane % 4;
        UNROLL
        for (int i = 0; i < 16; i++) {
            const int row = 2 * t + i % 2, piece = warp % 2 * 4 + i / 2 % 2 * 2 + g / 4;
            *reinterpret_cast<float *>(buffer + warp / 2 * (BUFFER / 2) + (i / 4 * 8 + row) * 128 +
                                       (piece ^ row) * 16 + g % 4 * 4) = acc[i];
        }
    }

    // The group's memory is two buffers, of COLUMNS each. Each warp stores two boxes of one.
    template <int COLUMNS, int COUNT, class Put>
    DEVICE void send_transposed(const place &at, int warp, char *memory, Put put) const {
        const int lane = fresh_lane(), width = 2 * COUNT - narrower;
        const int first = 2 * BOX_ROWS * warp % COLUMNS,
                  row = static_cast<int>(at.row) - 16 * warp + 2 * BOX_ROWS * warp / COLUMNS * 32;
        UNROLL
        for (int i = 0; i < 2 * COUNT / COLUMNS; i++) {
            char *buffer = memory + i % 2 * BUFFER;
            if (i * COLUMNS >= width)
                break;
            if (i == 0)
                await_stores<0>();
            else if (i > 1)
                await_stores<2>();
            if (i != 1)
                group_sync(threadIdx.x / 128);
            put(i * COLUMNS / 2, buffer, lane);
            publish_shared();
            group_sync(threadIdx.x / 128);
            UNROLL
            for (int j = 0; j < 2; j++)
                if (const int column = i * COLUMNS + first + j * BOX_ROWS;
                    lane == 0 && column < width)
                    store_box(map,
                              {row, static_cast<int>(at.column) + column, at.batch[0], at.batch[1]},
                              shared_address(buffer) + (2 * warp + j) * BOX_ROWS * 128);
        }
    }

    // `memory` is the warp group's, and `warp` counts within that.
    template <int HELD, int COUNT>
    DEVICE void write(const place &at, int warp, uint2 begun, float (&acc)[COUNT], char *memory,
                      char *extra) const {
        // The writer's code is cold, and each jump over a term that is absent takes 100 cycles.
        if (only_rounds) {
            if (transposes)
                return send_transposed<64, COUNT>(
                    at, warp, memory, [&](int first, char *buffer, int lane) {
                        put_halves_transposed(acc + first, buffer, warp, lane);
                    });
            return send<64, COUNT>(
                at, memory + warp * 2 * BOX,
                [&](int first, char *box, int lane) { put_halves(acc + first, box, lane); },
                boxes_of(at, 2 * COUNT - narrower));
        }
        apply_fused(at, begun, acc, extra);
        if (!transposes)
            store_rows<HELD>(at, acc, memory + warp * 2 * BOX, boxes_of(at, 2 * COUNT - narrower));
        else if (type != MULACC_F32)
            send_transposed<64, COUNT>(at, warp, memory, [&](int first, char *buffer, int lane) {
                apply_gelu(acc + first);
                put_halves_transposed(acc + first, buffer, warp, lane);
            });
        else
            send_transposed<32, COUNT>(at, warp, memory, [&](int first, char *buffer, int lane) {
                put_words_transposed(acc + first, buffer, warp, lane);
            });
    }
};

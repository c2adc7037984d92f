// Loads matrices for the wgmma pipeline.
#pragma once

#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

// Each block loads its part of each operand, for all that share it. A k-major part is one box of
// lines. An MN-major or gated one is a box in each slab.
struct matrix_loader {
    CUtensorMap map[2];
    struct {
        bool mn_major;
        int in_batch[2]; // 0 along an axis where it broadcasts
        int lines;
        int boxes; // of a part; the rest of a stage gives results that are never written
        // For each rank in the cluster: the first of its part's rows, and the bits of all that
        // share it.
        uint8_t first[4], sharers[4];
    } side[2];
    int depth; // of a block, in elements
    int gates; // how many of B's lines, or 0 if the product is not gated
    int stage_bytes;

    template <int M, int N> DEVICE int bytes() const { return stage_bytes; }

    DEVICE void prefetch() const {
        prefetch_map(map[0]);
        prefetch_map(map[1]);
    }

    template <int SIDE, int LINES>
    DEVICE void load_side(uint32_t tile, uint32_t barrier, const place &at, int block,
                          int rank) const {
        const auto &own = side[SIDE];
        const int first = own.first[rank];
        const uint16_t sharers = own.sharers[rank];
        UNROLL
        for (int i = 0; i < LINES / 64; i++) {
            const int position = static_cast<int>(SIDE ? at.column : at.row) + 64 * i,
                      line = SIDE && gates ? gated_column<64>(position, gates) : position;
            // TMA is slow to fill a box that is wholly outside, and any lines will do for that.
            const int start = own.mn_major ? line : line + first,
                      inside = start < own.lines ? start : 0;
            const int2 corner =
                own.mn_major ? int2{inside, block * depth + first} : int2{block * depth, inside};
            if (i == 0 || i < own.boxes)
                multicast_box(tile + i * SLAB + first * 128, map[SIDE],
                              {corner.x, corner.y, at.batch[0] * own.in_batch[0],
                               at.batch[1] * own.in_batch[1]},
                              barrier, sharers);
        }
    }
};

struct narrowing_loader : matrix_loader {};

template <> inline constexpr bool loads_apart<matrix_loader> = true;
template <> inline constexpr bool loads_apart<narrowing_loader> = true;
template <> inline constexpr bool narrows<narrowing_loader> = true;

// Runs the tiles from FIRST_FLAT_TILE on. They have a file of their own, to be compiled in
// parallel.
mulacc_status run_flat_tiles(const session &s, const schedule &plan, int tile,
                             const narrowing_loader &loader, const epilogue &e);

// Steps a block through its share of a product by quantised weights.
#pragma once

#include "backends/cuda/gemm/weights.cuh"

// A run of one tile's chunks.
struct job {
    int tile, begin, end;
};

// Steps through a block's whole tiles, and then back through its span of the shared ones.
struct job_list {
    int chunks, tile, end;

    DEVICE job_list(const weights_product &p, const job_sharing &how, const tile_grid &grid)
        : chunks(div_up(p.w.k, CHUNK)), tile(blockIdx.x / how.parts),
          end(min(static_cast<int>(blockIdx.x + 1) * how.span,
                  (static_cast<int>(grid.count) - how.whole) * chunks)) {}

    DEVICE bool next(const job_sharing &how, job &now) {
        if (tile < how.whole) {
            const int part = blockIdx.x % how.parts;
            now = {tile, part * chunks / how.parts, (part + 1) * chunks / how.parts};
            tile += gridDim.x;
            return true;
        }
        const int begin = blockIdx.x * how.span, shared = (end - 1) / chunks;
        now = {how.whole + shared, max(begin - shared * chunks, 0), end - shared * chunks};
        const bool exists = end > begin;
        end -= now.end - now.begin;
        return exists;
    }
};

// Deals the tiles of a product to the blocks of a persistent wgmma kernel.
#pragma once

#include "backends/cuda/gemm/stream_k.cuh"

// Finds what `tile_at` does, without dividing. The Tensor Cores wait for this between two tiles.
struct tile_walk {
    divisor item, first_axis, band, height[2]; // The second height is the last band's.
    int whole_bands = 0;

    tile_walk() = default;
    tile_walk(int rows, int columns, int band_rows, int first_size)
        : item(int64_t{rows} * columns), first_axis(first_size),
          band(int64_t{std::min(band_rows, rows)} * columns), height{divisor(band_rows),
                                                                     divisor(rows % band_rows)},
          whole_bands(rows / band_rows) {}

    DEVICE place at(int index) const {
        int number = item.take(index), column = band.take(number);
        const int first = first_axis.take(index),
                  row = (number < whole_bands ? height[0] : height[1]).take(column);
        return {number * static_cast<int>(height[0].by) + row, column, {first, index}};
    }
};

// This is for a power of two up to 8.
__host__ __device__ constexpr int shift_of(int size) { return (size >> 1) - (size >> 3); }

// A cluster has up to eight blocks. Those whose tiles are one above the other each load a part
// of their B, and those that are abreast a part of their A.
struct schedule {
    int batch[2], cluster;
    int blocks, chunk; // of 128 bytes of k: in all, and for each item if k is split
    instruction kind;
    int form;
    int span = 0;
    passed_sums passed = {};
    int abreast = 1, wave = 0; // The second counts clusters, if that is not one block to an SM.

    // `deal` fills in the rest. It counts a cluster's tiles as one. With a span, those after the
    // first `tiles` are shared, and have `shared` blocks of k in all.
    int tiles = 0, shared = 0, rows = 0;
    tile_walk walk = {};
    // A tile that would start up to so far after this row or column starts there instead.
    struct {
        int start = 0, most = 0;

        DEVICE int moved(int first) const {
            return static_cast<unsigned>(first - start) < most ? start : first;
        }
    } last[2] = {};

    __host__ __device__ int stacked() const { return cluster >> shift_of(abreast); }

    // Covers m by n sums with tiles of that size. Returns how many thread blocks take them.
    int deal(const gpu &on, int64_t m, int64_t n, int height, int width) {
        constexpr int BAND_ROWS = 2048; // About as many rows as columns then run together.
        const int down = static_cast<int>(div_up(m, height * stacked())),
                  across = static_cast<int>(div_up(n, width * abreast)),
                  all = down * across * batch[0] * batch[1],
                  together = wave ? wave : on.sm_count / cluster;
        walk = tile_walk(down, across, BAND_ROWS / std::max(height, 128) / stacked(), batch[0]);
        tiles = span ? all - all % together : all;
        shared = (all - tiles) * blocks;
        rows = static_cast<int>(m);
        return std::max(std::min(tiles, together), shared ? div_up(shared, span) : 0) * cluster;
    }
};

// ptxas serialises the products of a lambda that is left as a function.
#define INLINED __attribute__((always_inline))

struct job {
    place at;
    int first, blocks;
};

// Steps through a thread block's whole tiles, and then back through its span of the shared ones.
struct job_list {
    const schedule &s;
    const int height, width, rank, own; // The last is the number of the block's cluster.
    int index = own, end = min((own + 1) * s.span, s.shared);
    job now = {};

    // Finds the first job, which every block has.
    DEVICE job_list(const schedule &plan, int tile_height, int tile_width, int cluster_number)
        : s(plan), height(tile_height), width(tile_width), rank(blockIdx.x & (s.cluster - 1)),
          own(cluster_number) {
        (void)next();
    }
    DEVICE job_list(const schedule &plan, int tile_height, int tile_width)
        : job_list(plan, tile_height, tile_width, blockIdx.x >> shift_of(plan.cluster)) {}

    // Waits for the kernel's inputs, and calls `work` with each job.
    template <class Work> DEVICE void for_each(Work work) {
        await_inputs();
        ROLLED
        do
            work(now);
        while (next());
    }

  private:
    DEVICE job job_of(int tile) const {
        place at = s.walk.at(tile);
        const int stacked = s.stacked(), first = s.chunk * at.batch[0];
        at.row =
            s.last[0].moved((static_cast<int>(at.row) * stacked + (rank & (stacked - 1))) * height);
        at.column = s.last[1].moved(
            (static_cast<int>(at.column) * s.abreast + (rank >> shift_of(stacked))) * width);
        return {at, first, s.chunk ? min(s.chunk, s.blocks - first) : s.blocks};
    }

    DEVICE bool next() {
        const int begin = own * s.span;
        const bool is_whole = index < s.tiles;
        if (!is_whole && end <= begin)
            return false;
        const int tile = is_whole ? 0 : static_cast<unsigned>(end - 1) / s.blocks;
        now = job_of(is_whole ? index : s.tiles + tile);
        if (is_whole) {
            index += gridDim.x >> shift_of(s.cluster);
        } else {
            now.first = max(begin - tile * s.blocks, 0);
            now.blocks = end - tile * s.blocks - now.first;
            end -= now.blocks;
        }
        return true;
    }
};

// Passes on a warp's sums if they stop short of the tile's end, and else adds those that were
// passed to it. Returns whether they are then to be written. Of each of its SLABS, the first `used`
// accumulators count.
template <int WARPS, int SLABS = 1, class V, int COUNT>
DEVICE bool join_sums(const schedule &s, const job &now, int warp, V (&acc)[COUNT],
                      int used = COUNT) {
    const bool reaches_end = now.first + now.blocks == s.blocks;
    if (now.at.row < s.rows) {
        int slot = blockIdx.x * WARPS + warp;
        if (!reaches_end)
            s.passed.put<SLABS>(slot, acc, used);
        ROLLED
        for (int left = reaches_end ? now.first : 0; left > 0; left -= s.span)
            s.passed.add<SLABS>(slot -= s.cluster * WARPS, acc, used);
    }
    return reaches_end;
}

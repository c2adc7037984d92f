// The contracts between the choice of a product's method and its kernels.
#pragma once

#include "backends/cuda/epilogue/epilogue.cuh"

// A factor as lines along k: the rows of A, or the columns of B. Its `row` leads from line to line.
struct factor : device_matrix {
    int64_t lines;
    bool turned; // its lines are adjacent, and not the elements along k
};

// With a `chunk`, item i of the first batch axis is the sums of that many steps from i chunk on.
struct factors {
    factor a, b;
    int64_t k, chunk;
    int batch[2];
};

struct tile_size {
    int m, n;
    const char *name;
};

mulacc_status multiply(session &s, const device_product *product, bool runs, mulacc_choice *choice);

// ---- Any operands, where they lie ----

inline bool suits_warps(const device_product &p) {
    const mulacc_type a = p.a.codes.type, b = p.b.codes.type;
    if (p.sums == MULACC_S32)
        return p.k && a == MULACC_S8 && b == MULACC_S8 && !p.a.zero.data && !p.b.zero.data;
    return p.k && !p.reproducible && (p.rounds_to_tf32 || (a == b && is_half(a)));
}

mulacc_status run_simple(const session &s, const device_product &p, bool tensor_cores);

// ---- Factors whose dense runs start on 16-byte boundaries ----

enum class instruction { BF16, F16, TF32, SPLIT_TF32, INTEGER };
constexpr tile_size PIPELINE_TILES[] = {{128, 256, "wgmma_128x256"},
                                        {128, 192, "wgmma_128x192"},
                                        {128, 128, "wgmma_128x128"},
                                        {128, 64, "wgmma_128x64"},
                                        {64, 64, "wgmma_64x64"}};

// Only 16-bit factors may be turned. Integers take the tiles whose number is even.
mulacc_status run_pipeline(const session &s, const factors &f, instruction kind, int tile,
                           int cluster, const epilogue &e);

// f32 or f64, on the f64 Tensor Cores.
constexpr tile_size DOUBLE_TILES[] = {
    {128, 128, "mma_f64_128x128"}, {64, 64, "mma_f64_64x64"}, {32, 64, "mma_f64_32x64"}};
mulacc_status run_doubles(const session &s, const factors &f, int tile, const epilogue &e);

// A float A, whose lines have zeros up to a 16-byte boundary, and an integer B without a table.
mulacc_status run_weights(const session &s, const factors &f, const device_product &p,
                          const epilogue &e);

// ---- Which tile ----

struct workload {
    int64_t m, n, blocks, items; // a block is 128 bytes of k
    int double_bytes;            // of an element for `run_doubles`, or 0 for the pipeline
    instruction kind;
    int most_parts;
    bool may_cluster;
};

struct tiling {
    int tile, cluster, parts;
};

tiling choose_tiling(const gpu &on, const workload &w);

// ---- Before and after ----

// Copies a factor into lines that are dense along k, with zeros up to a 16-byte boundary. It keeps
// the type or widens it to f32. With `splits`, 16 TF32 values are followed by 16 remainders.
mulacc_status stage(const session &s, const factor &from, const factor &to, int64_t k,
                    const int batch[2], bool splits);

// The sums of the codes in each line of a factor that is not turned, as s32.
mulacc_status sum_lines(const session &s, const factor &from, char *to, int64_t k,
                        const int batch[2]);

mulacc_status join_parts(const session &s, const epilogue &e, const device_matrix &parts,
                         int count);

// Items along a batch axis that differ.
__host__ __device__ inline int distinct(const device_matrix &m, const int batch[2], int axis) {
    return m.batch[axis] ? batch[axis] : 1;
}

// Tile number `index` of a grid. Bands of rows go by column, so that tiles which run together share
// their factors in L2.
template <class Index>
DEVICE void tile_at(Index index, Index rows, Index columns, int band, const int batch[2],
                    place &at) {
    const Index item = index / (rows * columns), within = index - item * rows * columns;
    const Index first = within / (band * columns) * band, rest = within - first * columns;
    const Index height = min(rows - first, static_cast<Index>(band));
    at = {first + rest % height,
          rest / height,
          {static_cast<int>(item % batch[0]), static_cast<int>(item / batch[0])}};
}

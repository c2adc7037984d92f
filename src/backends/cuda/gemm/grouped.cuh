// What the kernels of a grouped product share.
//
// Only the GPU can read the counts. So a first kernel cuts each expert's rows into bands, and lists
// those. The others are launched for as many bands as there can be.
#pragma once

#include "backends/cuda/gemm/operands.cuh"
#include "gemm/device_grouped.h"

struct band {
    int first, rows, expert;
    device_expert offset;
};

struct band_list {
    band *bands;
    int *count;
    int height, most; // the rows of a full band, and the most bands

    // For `find_expert`, or null: each band's expert, or with a `unit` its offset in those.
    int *experts;
    int64_t unit;
};

// Hopper's kernel reads and writes the bands where they lie, without padding.
struct grouped_tiling {
    int m, n;
};

// Returns whether that kernel can read the experts, and whether it can apply the epilogue too.
bool suits_grouped_pipeline(const session &s, const device_grouped &g);
bool fuses_grouped_epilogue(const epilogue &e);

grouped_tiling choose_grouped_tiling(const gpu &on, const device_grouped &g);

// `a` has dense rows on 16-byte boundaries. The second batch axis of a bias is the experts'.
mulacc_status run_grouped_pipeline(const session &s, const device_grouped &g, grouped_tiling tiling,
                                   const band_list &list, const device_matrix &a, bool gated,
                                   const epilogue &e);

// Returns the range of the experts' offsets from the first, and all their bits together.
struct reach {
    int64_t low, high, bits;
};
reach reach_of(const device_grouped &g);

// Returns the `unit` of a list of experts, or 0 if their offsets cannot be counted in one.
int64_t unit_of(const device_grouped &g);

// Each item of the product's first batch axis is a band, whose B lies at that band's offset.
mulacc_status run_bands(const session &s, const device_grouped &g, device_product p,
                        const band_list &list);
mulacc_status run_weights_of_bands(const session &s, const device_product &p,
                                   const band_list &list);

// The contracts of the implicit products on the Tensor Cores: the wgmma pipeline, and mma.sync
// for any type up to f64.
//
// Forward, A's lines are the cells and k is a window's taps and channels. For a gradient, k is the
// cells, and the lines of the two sides are the output channels and a window's taps and channels.
// Images have dense channels that come in whole 16 bytes, and a filter's taps are joined.
#pragma once

#include "backends/cuda/conv/windows.cuh"

// This is what image_store.cuh needs.
struct image_store {
    bool is_used, out_is_vector, term_is_vector;
    int kg, cells;
    struct {
        divisor cells, remainders;
        int out;
    } axis[3];
    device_matrix out;
    simple_epilogue e;
};

struct implicit_product {
    const device_conv &c;
    windows w;
    instruction kind;
    tiling tiles;
    int blocks, chunk; // of k: in the longest phase, and in each part if it is split
    int parts;
    char *passed;    // the pipeline's workspace, if it shares its last wave
    int first_phase; // Without `store`, there is only this one, and `w` has its cells.
    image_store store;
    bool is_swapped; // A gradient's windows are A's lines.
    // The gradient of a filter with one tap may have images whose pixels are adjacent instead. Each
    // item then starts a block.
    bool is_planar;
};

// Says whether TMA's im2col mode can walk the windows, with groups that do not fill whole blocks.
bool suits_im2col(const device_conv &c, const windows &w);
mulacc_status run_forward_pipeline(const session &s, const implicit_product &p, const epilogue &e);
// It takes only 16-bit images, unless they are planar.
mulacc_status run_gradient_pipeline(const session &s, const implicit_product &p, const epilogue &e);

// Says whether 32 bits can find each input, and tell that it is not in the padding.
bool suits_mma_loaders(const device_conv &c, const windows &w);
// A 16-bit filter may be MN-major if both its sizes fill whole blocks and pieces.
mulacc_status run_forward_mma(const session &s, const implicit_product &p, const epilogue &e);
mulacc_status run_gradient_mma(const session &s, const implicit_product &p, const epilogue &e);

// The f64 Tensor Cores take what mma.sync's loaders do, with a k-major filter. f64 has only this
// tile, and f32 the next one too.
constexpr int SQUARE_DOUBLE_TILE = 1;
mulacc_status run_implicit_doubles(const session &s, const implicit_product &p, const epilogue &e);

// Returns the pipeline's `form` of a forward product.
inline int forward_form(const device_conv &c, instruction kind) {
    const device_matrix &x = c.product.a.codes, &w = c.product.b.codes;
    return kind == instruction::INTEGER ? (x.type == MULACC_U8) + 2 * (w.type == MULACC_U8)
                                        : 2 * (w.row != bytes_of(w.type));
}

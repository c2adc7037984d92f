// The contract between the choice of an attention kernel and the kernels.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "nn/attention/device.h"

// The tiled kernels keep a row of the output in registers, which limits both of its widths.
constexpr int WIDEST_TILED = 256;

// Tiles of keys, values or both stay in L2 while they fill no more than this. Every GPU with more
// than 100 SMs has at least 40 MB.
constexpr int64_t L2_BUDGET_BYTES = 24 << 20;

// Adding a mask needs the scores scaled first, and so does finding the greatest under a scale that
// is negative, or that would leave the range of f32 in base 2.
inline bool has_usual_scale(const device_attention &p) {
    return p.scale > 1e-30F && p.scale < 1e30F;
}
inline bool scales_scores_first(const device_attention &p) {
    return p.mask.data || !has_usual_scale(p);
}

// Returns whether the mask hides the same keys from every query, as one for padding does.
inline bool only_hides_keys(const device_attention &p) {
    return p.mask.type == MULACC_U8 && !p.mask.row;
}

// Returns whether a matrix can be copied in aligned pieces of 16 bytes.
__host__ __device__ inline bool has_aligned_rows(const device_matrix &m, int64_t columns) {
    return m.column == bytes_of(m.type) && (reinterpret_cast<uintptr_t>(m.data) | m.row |
                                            m.batch[0] | m.batch[1] | columns * m.column) %
                                                   16 ==
                                               0;
}

// ---- tiled.cuh: any GPU ----

struct tiled_plan;

// A row is a query of one head. The heads that share a key head have their rows interleaved, so
// that one block reads each key once for all of them.
struct tiled_shape {
    mulacc_type type; // of its products: that of all the operands, or else f32
    int width;        // to which the problem's two widths are padded
    int rows, keys;   // of a block's tile of scores
    int threads, shared_bytes;
    const char *name;
    void (*kernel)(tiled_plan);
};

struct tiled_plan {
    device_attention p;
    int rows, row_blocks; // of one key head
    int parts;            // into which each row's keys are split
    int streams, section; // of keys, one for each part, key head and item; and how many fit in L2
    divisor by_group, by_parts, by_key_heads;
    bool scales_first;
    float *partials; // see partial_of
    int *faults;
};

// The table has each type's narrowest shapes first, and those with the fewest rows first.
struct tiled_shapes {
    const tiled_shape *first, *last;
};
template <class T> tiled_shapes tiled_shapes_for();
template <> tiled_shapes tiled_shapes_for<float>();
template <> tiled_shapes tiled_shapes_for<__half>();
template <> tiled_shapes tiled_shapes_for<__nv_bfloat16>();

// A part's result for a row is its weighted values, its shift and its total, and padding.
__host__ __device__ inline int64_t partial_floats(const device_attention &p) {
    return round_up(p.value_width, 4) + 4;
}

// `row` counts through all the key heads and items.
DEVICE float *partial_of(const tiled_plan &plan, int64_t row, int part) {
    return plan.partials + (row * plan.parts + part) * partial_floats(plan.p);
}

// merge.cu: adds up each row's parts in order, and writes the output.
mulacc_status merge_parts(const session &s, const tiled_plan &plan, mulacc_type type);

// ---- hopper.cu ----

// The operands have one 16-bit type and dense rows that the TMA can address, the scale is usual,
// and any mask only hides keys.
const char *hopper_attention_name(const session &s, const device_attention &p);
mulacc_status run_hopper_attention(const session &s, const device_attention &p);

// ---- wide.cu: any widths, with a block for each query ----

mulacc_status run_wide_attention(const session &s, const device_attention &p);

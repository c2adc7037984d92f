// The contract between the choice of an attention kernel and the kernels.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "nn/attention/device.h"

// The tiled kernels keep a row of the output in registers, which limits both of its widths.
constexpr int WIDEST_TILED = 256;

// Tiles of keys, values or both stay in L2 while they fill no more than this. Every GPU with more
// than 100 SMs has at least 40 MB.
constexpr int64_t L2_BUDGET_BYTES = 24 << 20;

// A row is a query of one head. A sequence with no more rows than this to a key head is decoded.
constexpr int DECODING_ROWS = 16;

// The Tensor Cores take this many rows, or keys, at once.
constexpr int BAND = 16;

// How an operand's rows reach shared memory: by copies of 16 bytes, by such copies that are then
// widened, or element by element.
enum class staging { COPIED, CONVERTED, GATHERED };

struct staged_operand : device_cache {
    int width;
    staging how;
};

// Queries and keys are numbered as in their operands, where a ragged batch packs them.
struct sequence {
    int item, first_query, end_query, first_key, end_key;
};

// Some of a sequence's rows, which one block computes.
struct alignas(16) row_block {
    sequence of;
    int index; // among that sequence's blocks
};

// What every kernel is given.
struct attention_problem {
    staged_operand q, k, v;
    device_matrix mask, out, key_count, query_start, key_start, page_table;
    int64_t batch, heads;
    int group, queries, keys, pages;
    int behind, ahead; // how many keys a query sees on each side of its own place
    divisor by_page_size;
    // A score is scale * dot, or with a soft cap scale * tanh(inner_scale * dot).
    float scale, inner_scale;
    float given_scale, soft_cap;
    bool causal, reproducible, has_indices; // The last is for counts and starts.
    const row_block *blocks;                // of a ragged batch, from list_blocks
    int *faults;
};

// Adding a mask needs the scores scaled first, and so does finding the greatest under a scale that
// is negative, or that would leave the range of f32 in base 2.
inline bool has_usual_scale(const attention_problem &p) {
    return p.scale > 1e-30F && p.scale < 1e30F;
}

// Returns whether the mask hides the same keys from every query, as one for padding does.
inline bool only_hides_keys(const attention_problem &p) {
    return p.mask.type == MULACC_U8 && !p.mask.row;
}

// The host cannot read a ragged batch's lengths, and so plans for their means.
inline int64_t typical_queries(const attention_problem &p) {
    return p.query_start.data ? div_up(int64_t{p.queries}, p.batch) : p.queries;
}
inline int64_t typical_keys(const attention_problem &p) {
    return p.key_start.data ? div_up(int64_t{p.keys}, p.batch) : p.keys;
}

// Returns how many keys some adjacent queries see between them, at most.
inline int64_t keys_in_reach(const attention_problem &p, int64_t queries) {
    return std::min(typical_keys(p), queries + p.behind + p.ahead);
}

// ---- ragged.cu ----

struct block_list {
    int rows, rows_per_query; // of a block
    bool skips_decoded;       // whether sequences of up to DECODING_ROWS rows are left out
};

// Some blocks stay empty, so that each one's place follows from its own sequence's start.
inline int64_t length_of(const attention_problem &p, block_list list) {
    return list.rows ? int64_t{p.queries} * list.rows_per_query / list.rows + p.batch : 0;
}

// Checks every sequence of a ragged batch, writes zeros for the queries of none, and unless the
// list has 0 rows, fills `blocks`.
mulacc_status list_blocks(const session &s, const attention_problem &p, block_list list,
                          row_block *blocks);

// ---- tiled.cuh and decode.cuh: any GPU ----

struct tiled_plan;

// The heads that share a key head have their rows interleaved, so that one block reads each key
// once for all of them.
struct tiled_shape {
    mulacc_type type; // of its tiles: that of all the float operands, or else f32
    int width;        // to which the problem's two widths are padded
    int rows, keys;   // of a block's tile of scores
    int threads, shared_bytes;
    const char *name;
    mulacc_status (*run)(const session &s, const tiled_plan &plan, shape grid);
};

struct tiled_plan {
    attention_problem p;
    int block_rows, row_blocks; // the rows of a block, and the blocks of a stream
    int rows;                   // of a stream, for which there are partial results
    int parts;                  // into which each row's keys are split
    int part_keys;              // or 0 if the parts share the keys in use evenly
    int streams, section; // of keys, one for each part, key head and item; and how many fit in L2
    int width;            // of the shape
    divisor by_group, by_parts, by_key_heads;
    bool scales_first;
    float unit;      // the logarithm to base 2 of the base of the softmax's shifts
    float *partials; // NULL if there is one part, or the parts are a cluster; see partial_of
};

// A table has the narrowest shapes first. Of those with one width that do not decode, only the
// first takes a mask, a cap, an unusual scale, pages or codes, and the fewest rows come first. The
// type is that of the products, so f64 is for f32 tiles on Hopper's f64 Tensor Cores.
struct tiled_shapes {
    const tiled_shape *first, *last;
};
template <class T> tiled_shapes tiled_shapes_for();
template <> tiled_shapes tiled_shapes_for<double>();
template <> tiled_shapes tiled_shapes_for<float>();
template <> tiled_shapes tiled_shapes_for<__half>();
template <> tiled_shapes tiled_shapes_for<__nv_bfloat16>();

// decode_codes.cu: these need keys and values that are CONVERTED, with scales and no gaps.
tiled_shapes code_decoding_shapes(mulacc_type type);

// decode_hopper.cu: these need a cache that has_key_maps or has_band_maps. Up to
// CLUSTER_RESULTS partial results for each block can be joined within a cluster.
tiled_shapes hopper_decoding_shapes(mulacc_type type);
constexpr int CLUSTER_RESULTS = 16, LARGEST_CLUSTER = 8;

// partial.cuh describes a part's result for a row.
__host__ __device__ constexpr int partial_floats(int width) { return width + 4; }

// `row` counts through all the key heads and items.
DEVICE float *partial_of(const tiled_plan &plan, int64_t row, int part) {
    return plan.partials + (row * plan.parts + part) * partial_floats(plan.width);
}

// tiling.cu: chooses a shape and the parts, for the sequences that are decoded or for the others.
struct tiled_launch {
    const tiled_shape *shape; // NULL if there is nothing to do
    tiled_plan plan;
    uint64_t partial_bytes;
};
tiled_launch choose_tiling(const session &s, const attention_problem &p, mulacc_type type,
                           bool decodes);
mulacc_status run_tiling(const session &s, tiled_launch t, const row_block *blocks, char *scratch);

// An f32 result may not drift, so its parts are short enough for a few hundred roundings each.
constexpr int LONGEST_F32_PART = 16384;

// merge.cu: adds up each row's parts in order, and writes the output.
mulacc_status merge_parts(const session &s, const tiled_plan &plan, mulacc_type type);

// ---- hopper.cuh ----

struct hopper_plan;

struct hopper_shape {
    int width, rows, keys, threads, shared_bytes;
    const char *name;
    void (*kernel[2])(hopper_plan); // for bf16 and for f16
};

// The float operands have one 16-bit type, the TMA can address the queries, the scale is usual, and
// any mask has dense rows.
const hopper_shape &choose_hopper_shape(const session &s, const attention_problem &p);
mulacc_status run_hopper_attention(const session &s, const attention_problem &p,
                                   const hopper_shape &shape);

inline bool suits_tma(const staged_operand &x) {
    const device_matrix &m = x.elements;
    return x.how == staging::COPIED && m.row > 0 && std::min(m.batch[0], m.batch[1]) >= 0 &&
           std::max({m.row, m.batch[0], m.batch[1]}) < TMA_STRIDE_LIMIT;
}

// A tile that starts before its sequence reads the last keys of the one before, which must be in
// use.
inline bool has_key_maps(const attention_problem &p) {
    return suits_tma(p.k) && suits_tma(p.v) && !p.page_table.data &&
           !(p.key_start.data && p.key_count.data);
}

// Returns whether the TMA can load a paged cache a band at a time.
inline bool has_band_maps(const attention_problem &p) {
    return suits_tma(p.k) && suits_tma(p.v) && p.page_table.data && p.by_page_size.by % BAND == 0 &&
           p.pages;
}

// ---- expand.cu: for a cache that is neither paged nor ragged, of under 2^31 elements ----

struct expansion {
    staged_operand k, v; // in the type of the queries
    uint64_t bytes;
};
expansion plan_expansion(const attention_problem &p, char *memory);
mulacc_status run_expansion(const session &s, const attention_problem &p, const expansion &to);

// ---- wide.cu: any widths, with a block for each query ----

mulacc_status run_wide_attention(const session &s, const attention_problem &p);

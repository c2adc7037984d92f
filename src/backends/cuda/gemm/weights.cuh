// The contracts between the planner of a product by quantised weights and its kernels.
#pragma once

#include "backends/cuda/format/weights.cuh"
#include "backends/cuda/gemm/few_rows.cuh"

// Says how some chunks' scales, or their others, lie in shared memory. All but `rows` and `last` is
// in bytes.
struct scale_plane {
    int rows, last; // The second is the number of the matrix's last.
    int at, pitch;
    int pair,
        second; // from the word of a pair's first position to the next pair's, and its second's
};

struct scale_layout {
    scale_plane scales, others;
    int bytes;
    int boxed_bytes; // that TMA brings, or 0 if each position's word is copied by itself
};

struct weights_product {
    int m, batch[2];
    bool gated;
    bool is_ready;     // The weights may be read before the kernel ahead has ended.
    bool is_read_once; // so that they need not stay in L2
    bool a_is_dense;   // Its rows are dense, and start on 16-byte boundaries.
    int *faults;
    device_matrix a;
    weights w;
    scale_layout staged = {};     // which each kernel fills in
    const int *experts = nullptr; // for `find_expert`, in the mma.sync kernels
};

// These codings have their own loops for groups of a chunk or more.
constexpr bool is_linear(coding kind) { return kind <= coding::FP8; }

// Whether such a loop serves.
constexpr bool scales_by_chunks(const weights &w) {
    return is_linear(w.kind) && 1 << w.scale_shift >= CHUNK;
}

// ---- What a kernel has in shared memory ----

// A strip is 16 positions, which are 8 pairs. A chunk of the first lines of some strips' pairs is
// followed by that of their second lines. The 16-byte pieces of a line are swizzled as by TMA.
constexpr int chunk_bytes(coding kind) { return 16 * bits_in(kind); }
constexpr int strip_bytes(coding kind) { return 16 * chunk_bytes(kind); }
constexpr bool is_swizzled(coding kind) { return 8 % bits_in(kind) == 0; }

// Returns how codes of any number of strips are aligned, which is to their swizzle's period.
constexpr int code_alignment(coding kind) {
    return is_swizzled(kind) ? 8 * chunk_bytes(kind) : 128;
}

// Where scales are copied by words, a row has one for each position. The gap after it puts the four
// rows that a warp reads at once in different banks.
constexpr int scale_pitch(int positions) { return 4 * positions + 32; }
scale_layout scales_by_words(const weights_product &p, int positions);

// TMA wants its boxes so aligned.
constexpr int BOX_ALIGNMENT = 128;

// Returns a layout without `boxed_bytes` if TMA cannot read the scales.
scale_layout scales_by_boxes(const weights_product &p, int positions, int chunks);

// Scales become terms, which are 16 bytes for each group of each pair. A slice is 32 steps.
constexpr int SLICES = CHUNK / 32;
constexpr int groups_in_slice(coding kind) { return 32 / smallest_group(kind); }
constexpr int terms_pitch(coding kind) { return 128 * groups_in_slice(kind) + 32; }
constexpr int terms_bytes(coding kind) { return SLICES * terms_pitch(kind); }

// ---- The mma.sync kernel for a few rows ----

constexpr int MMA_POSITIONS = 32, FEWEST_MMA_STAGES = 2, MOST_MMA_STAGES = 3;

// The gap after a row suits the width of the loads that a coding's order of steps needs.
constexpr int row_gap(coding kind, int element) {
    return element == 4 || is_woven(kind) ? 16 : bits_in(kind) == 8 ? 32 : 64;
}
constexpr int row_bytes(coding kind, int element) {
    return CHUNK * element + row_gap(kind, element);
}

// With these an SM holds 24 warps for 8 rows of 16 bits, and otherwise 16.
constexpr int mma_registers(int element, int rows) { return element * rows == 16 ? 80 : 128; }

// Shared memory has the codes of every warp's stages, and then the rest of each warp's memory:
// the scales and the rows of each stage, and its terms.
struct mma_sharing {
    int rows, warps, stages;
    scale_layout scales;
    int stage_bytes, warp_bytes; // without the codes
    int chunks, dense_chunks; // The second are those whose rows can be copied 16 bytes at a time.
};

// With `reproducible`, how k is shared out depends on nothing else.
mma_sharing choose_mma_sharing(const gpu &on, const weights_product &p, bool reproducible);

// Takes any product. Codes less their zero points are exact in 16 bits, and a scale multiplies its
// group's f32 sum, so no accuracy is lost.
mulacc_status run_weights_mma(const session &s, const weights_product &p, const mma_sharing &how,
                              const epilogue &e);

// ---- The same on Hopper, fed by TMA ----

// A stage has a chunk for each of the `warps` that multiply. Shared memory has a ring of stages for
// the weights, one for the rows, each warp's terms, their sums, and the barriers.
struct stream_sharing {
    int warps, blocks;
    int turns; // stages in a tile
    int weight_stages,
        row_stages; // The rows stay from tile to tile if they have one for each turn.
    scale_layout scales;
    int scales_at, stage_bytes;     // in a stage of weights
    int row_pitch, row_stage_bytes; // in one of rows
    int rows_at, terms_at, sums_at, barriers_at, bytes;
};

constexpr int MOST_STREAM_ROWS = 8, MOST_STREAM_WARPS = 12; // More would spill registers.

// Its `warps` are 0 if the kernel cannot take the product.
stream_sharing choose_stream_sharing(const gpu &on, const weights_product &p);

// Takes dense rows of 16 bits, whole chunks, and no batch. It is as accurate as the other.
mulacc_status run_weights_stream(const session &s, const weights_product &p,
                                 const stream_sharing &how, const epilogue &e);

// ---- Kernels with tiles of many rows ----

// A tile is `rows` by so many `groups` of positions, each of which some warps decode. Either
// `parts` blocks share out its k, or each block takes tiles in turn. Those after the first `whole`
// are shared, in spans of chunks, as stream_k.cuh describes.
struct job_sharing {
    int rows, groups, parts, blocks;
    int whole, span;
};

// ---- On mma.sync ----

constexpr int BAND = 16; // rows
constexpr int MOST_TILE_WARPS = 8;
constexpr int TILE_STAGES = 2;                                // More were no faster on an H200.
constexpr int WRITTEN_BYTES = BAND * (MMA_POSITIONS + 8) * 4; // in which a warp turns a band

// Scaling sums takes more registers. It is then as accurate as the kernel for a few rows, and
// otherwise it rounds each weight to the type of `a`.
constexpr int most_tile_rows(bool scales_sums) { return scales_sums ? 96 : 128; }

// A group is one warp's MMA_POSITIONS, and there are MOST_TILE_WARPS or half as many. Shared memory
// has a ring of stages, and then each warp's terms. A stage has a chunk of the rows, each warp's
// codes, and each warp's scales.
struct tile_sharing : job_sharing {
    bool scales_sums; // which needs `scales_by_chunks`
    scale_layout scales;
    int codes_at, scales_at, stage_bytes;
    int terms_at, bytes;

    constexpr int slot_bytes() const { return passed_bytes(MMA_POSITIONS / 16 * rows); }
    int64_t workspace() const {
        return span || parts > 1 ? int64_t{blocks} * groups * slot_bytes() : 0;
    }
};

// Its `rows` are 0 if none suits, or if the kernel for a few rows is quicker. Its workspace may
// take `room` bytes.
tile_sharing choose_tile_sharing(const gpu &on, const weights_product &p, bool may_round,
                                 double room);

// Takes a dense `a` of 16 bits.
mulacc_status run_weights_tiles(const session &s, const weights_product &p, const tile_sharing &how,
                                char *workspace, const epilogue &e);

// ---- On wgmma ----

constexpr int WGMMA_ROWS[] = {16, 32, 64, 96, 128, 160, 192, 256}, MOST_CLUSTER_PARTS = 8;

// An SM's registers hold this many warp groups that multiply, beside the one that feeds them.
constexpr int most_groups(int rows) { return rows <= 192 ? 3 : 2; }

// A stage of the rows is a chunk of them, or for a long tile half of one.
constexpr int slabs_in_stage(int rows) { return rows <= 128 ? 2 : 1; }
constexpr int row_stage_bytes(int rows) { return slabs_in_stage(rows) * rows * 128; }

// Whether it is as accurate as the other kernel. If not, it rounds each weight to the type of `a`.
constexpr bool scales_sums(coding kind, bool by_chunks, int rows) {
    return is_linear(kind) && rows <= (by_chunks ? 96 : 16);
}

// A group is a warp group's 64 positions, and the parts of a tile are a cluster. Shared memory has
// a ring of stages for the rows, one for each group's weights, each warp's terms, and the barriers
// of the first ring.
struct wgmma_sharing : job_sharing {
    int row_stages, weight_stages;
    scale_layout scales;
    int stage_bytes; // of weights: the codes, two barriers, and the scales
    int weights_at, terms_at, barriers_at, bytes;

    int64_t workspace() const {
        return span ? int64_t{4} * blocks * groups * passed_bytes(rows) : 0;
    }
};

// Its `rows` are 0 if none suits. Its workspace may take `room` bytes.
wgmma_sharing choose_wgmma_sharing(const gpu &on, const weights_product &p, bool may_round,
                                   double room);

// Takes a dense `a` of 16 bits.
mulacc_status run_weights_wgmma(const session &s, const weights_product &p,
                                const wgmma_sharing &how, char *workspace, const epilogue &e);

// ---- Other ways ----

// Rounds the weights at so many positions to the type of `a`, into lines that are `pitch` bytes
// apart, and are padded to whole chunks. In a gated product the gates come first. A weight that f16
// cannot hold sets `overflows` to 0.
mulacc_status widen_weights(const session &s, const weights_product &p, int first, int positions,
                            char *to, int64_t pitch, int *overflows);

// Computes a sum from the weights' values. The fast ways can overflow before a scale is applied,
// and can turn an infinite input into NaN.
struct mend_by_values {
    const weights_product *p;

    DEVICE float operator()(const place &at) const {
        const int64_t row = offset_of(p->a, {at.row, 0, {at.batch[0], at.batch[1]}});
        float sum = 0;
        ROLLED
        for (int l = 0; l < p->w.k && !isnan(sum); l++)
            sum += load_one<float>(p->a.data, p->a.type, row + l * p->a.column) *
                   weight_at(p->w, {l, at.column, {at.batch[0], at.batch[1]}});
        return sum;
    }
};

template <coding KIND> using coding_constant = std::integral_constant<coding, KIND>;

// Calls `function` with the coding as a constant.
template <class Function> DEVICE void with_coding(coding kind, Function function) {
    switch (kind) {
    case coding::NIBBLES:
        return function(coding_constant<coding::NIBBLES>{});
    case coding::BYTES:
        return function(coding_constant<coding::BYTES>{});
    case coding::FP8:
        return function(coding_constant<coding::FP8>{});
    case coding::TABLE:
        return function(coding_constant<coding::TABLE>{});
    case coding::WOVEN_2:
        return function(coding_constant<coding::WOVEN_2>{});
    case coding::WOVEN_3:
        return function(coding_constant<coding::WOVEN_3>{});
    case coding::WOVEN_4:
        return function(coding_constant<coding::WOVEN_4>{});
    case coding::WOVEN_5:
        return function(coding_constant<coding::WOVEN_5>{});
    case coding::WOVEN_6:
        return function(coding_constant<coding::WOVEN_6>{});
    }
    __builtin_unreachable();
}

// Calls `function` with the coding, and with whether its loop for whole chunks serves rows of X.
// The three parts of an f32 would make that a long run of sums, which the Tensor Cores round toward
// zero.
template <class X, class Function>
DEVICE void with_loop(const weights &w, bool by_chunks, Function function) {
    with_coding(
        w.kind, [&](auto kind) __attribute__((always_inline)) {
            if constexpr (is_linear(kind) && sizeof(X) == 2) {
                if (by_chunks)
                    return function(kind, std::true_type{});
            }
            function(kind, std::false_type{});
        });
}

template <class X, class Function> DEVICE void with_loop(const weights &w, Function function) {
    with_loop<X>(w, scales_by_chunks(w), function);
}

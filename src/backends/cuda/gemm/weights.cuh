// The contracts between the planner of a product by quantised weights and its kernels.
#pragma once

#include "backends/cuda/format/weights.cuh"
#include "backends/cuda/gemm/few_rows.cuh"

struct weights_product {
    int m, batch[2];
    bool gated;
    bool is_ready;     // The weights may be read before the kernel ahead has ended.
    bool is_read_once; // so that they need not stay in L2
    bool a_is_dense;   // Its rows are dense, and start on 16-byte boundaries.
    int *faults;
    device_matrix a;
    weights w;
    const int *experts = nullptr; // for `find_expert`, in the mma.sync kernel
};

// These codings have their own loops for groups of a chunk or more.
constexpr bool is_linear(coding kind) { return kind == coding::NIBBLES || kind == coding::BYTES; }

// Whether such a loop serves.
constexpr bool scales_by_chunks(const weights &w) {
    return is_linear(w.kind) && 1 << w.scale_shift >= CHUNK;
}

// ---- What a warp has in shared memory ----

// A strip is a chunk of 16 positions. A gap after each pair of them puts the eight lines that a
// warp reads at once in different banks.
constexpr int pair_bytes(coding kind) { return 16 * (2 * bits_in(kind) + 1); }
constexpr int strip_bytes(coding kind) { return 8 * pair_bytes(kind); }

// Scales arrive in slots of a word for each lane, and alternate with the others.
constexpr int SLOT = 128;
constexpr int scale_bytes(coding kind, bool by_chunks, int halves) {
    return 2 * SLOT * (by_chunks ? 1 : is_woven(kind) ? halves : 2 * halves);
}

// They become terms, which are two words for each group of each position: by group, and then by
// position. So a lane finds both of its positions' in one load.
constexpr int terms_bytes(coding kind, bool by_chunks, int positions) {
    return sizeof(uint2) * (by_chunks ? 32 : CHUNK / smallest_group(kind) * positions);
}

// ---- The mma.sync kernel ----

constexpr int MMA_POSITIONS = 32, FEWEST_MMA_STAGES = 2, MOST_MMA_STAGES = 3;

// The gap after a row suits the width of the loads that a coding's order of steps needs.
constexpr int row_bytes(coding kind, int element) {
    return CHUNK * element + (element == 4 || is_woven(kind) ? 16
                              : kind == coding::BYTES        ? 32
                                                             : 64);
}

// With these an SM holds 24 warps for 8 rows of 16 bits, and otherwise 16.
constexpr int mma_registers(int element, int rows) { return element * rows == 16 ? 80 : 128; }

struct mma_sharing {
    int rows, warps, stages;
    int stage_bytes, warp_bytes;
    int chunks, dense_chunks; // The second are those whose rows can be copied 16 bytes at a time.
};

// With `reproducible`, how k is shared out depends on nothing else.
mma_sharing choose_mma_sharing(const gpu &on, const weights_product &p, bool reproducible);

// Takes any product. Codes less their zero points are exact in 16 bits, and a scale multiplies its
// group's f32 sum, so no accuracy is lost.
mulacc_status run_weights_mma(const session &s, const weights_product &p, const mma_sharing &how,
                              const epilogue &e);

// ---- The wgmma kernel ----

constexpr int WGMMA_ROWS[] = {16, 32, 64, 96, 128}, MOST_CLUSTER_PARTS = 8;

// An SM's registers hold this many warp groups, beside the warps that feed them.
constexpr int most_groups(int rows) { return rows <= 32 ? 4 : 3; }
constexpr int wgmma_registers(int rows) { return most_groups(rows) == 4 ? 96 : 128; }

// Short tiles are bound by memory, and need about 64 KiB of codes in flight on each SM.
constexpr int weight_stages(coding kind, int rows) {
    return rows > 64 ? 3 : rows > 32 || bits_in(kind) > 5 ? 4 : 5;
}

// Whether it is as accurate as the other kernel. If not, it rounds each weight to the type of `a`.
constexpr bool scales_sums(coding kind, bool by_chunks, int rows) {
    return is_linear(kind) && rows <= (by_chunks ? 64 : 16);
}

// A tile is `rows` by `groups` times 64 columns, and a cluster of `parts` blocks shares out its k.
// Shared memory has a ring of `stages` for the rows, then each warp's own, and then the barriers.
struct wgmma_sharing {
    int rows, groups, parts;
    int stages, warp_bytes, barriers;
    int resident; // blocks on an SM
};

// Its `rows` are 0 if none suits.
wgmma_sharing choose_wgmma_sharing(const gpu &on, const weights_product &p, bool may_round);

// Takes a dense `a` of 16 bits.
mulacc_status run_weights_wgmma(const session &s, const weights_product &p,
                                const wgmma_sharing &how, const epilogue &e);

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

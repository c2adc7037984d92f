// The host's view of the shaped pipeline, which multiplies bf16, f16 and TF32 matrices on wgmma.
//
// Its tile is chosen for each call, to fill the SMs evenly. wgmma's A has 64 rows, but its B any
// multiple of 8 columns. So the kernel may compute the transpose, with the product's rows as those
// columns. A tile's height and width, and a side of the kernel, refer to the instruction's
// operands.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

constexpr int NARROWEST_TILE = 16, WIDEST_TILE = 256, LARGEST_CLUSTER = 8;
// Widths go up by 8 as far as this, and then by 16. A warp group holds two slabs of 64 rows only if
// the width is more than half of it, and no more than it.
constexpr int WIDEST_SHORT_TILE = 128;

// How a block's warp groups of consumers divide its work.
enum class teamwork : int {
    TOGETHER, // Each of two has half of every tile's rows.
    IN_TURN,  // Two take alternate tiles, so one multiplies while the other writes.
    ALONE,    // There is one, and the block takes only half of an SM.
    FIXED     // The tile is one of PIPELINE_TILES, whose own kernels take less time to start and to
              // write.
};

struct shaped_tiling {
    int transposes, height, width;
    teamwork team;
    // The blocks of a cluster either have adjacent tiles, and share their operands, or are `deep`,
    // and share out one tile's k.
    int stacked = 1, abreast = 1, deep = 1;
    // Or k is split through the workspace: into `parts` for a second kernel to add, or into spans
    // of so many blocks as stream_k.cuh describes.
    int parts = 1, span = 0;

    int cluster() const { return stacked * abreast * deep; }
    int groups() const { return team == teamwork::IN_TURN ? 2 : groups_on_a_tile(); }
    int groups_on_a_tile() const {
        return team == teamwork::FIXED ? height / 64 : team == teamwork::TOGETHER ? 2 : 1;
    }
    int slabs() const { return height / 64 / groups_on_a_tile(); } // of a warp group

    // Returns how many of a deep cluster's columns a block finishes. Some blocks may have none.
    int share() const {
        int columns = round_up(div_up(width, deep), 8);
        while (width % columns)
            columns += 8;
        return columns;
    }
};

// Says all that the choice of a tiling depends on. It has no padding, so it can be compared as
// bytes.
struct shaped_workload {
    struct operand_shape {
        int64_t lines, mn_major;
        int64_t alignment; // of its runs, in bytes, up to a cache line
    } side[2];
    int64_t blocks, items; // a block is 128 bytes of k
    int64_t is_tf32;       // Then only the kernel's A may be MN-major.
    int64_t out_bytes, out_alignment;
    int64_t may_transpose;                 // Then the epilogue does not read the output.
    int64_t room;                          // in bytes of workspace
    int64_t resident[LARGEST_CLUSTER + 1]; // `resident_clusters` of each size

    int64_t wave(const shaped_tiling &t) const {
        return resident[t.cluster()] * (t.team == teamwork::ALONE ? 2 : 1);
    }

    // It counts a cluster's tiles as one.
    int64_t tiles(const shaped_tiling &t) const {
        return div_up(side[t.transposes].lines, t.height * t.stacked) *
               div_up(side[!t.transposes].lines, t.width * t.abreast) * items;
    }

    // TMA is slow to fill in lines past an operand's edge. So the last tile along a side of the
    // kernel may move back, and write some of its neighbour's outputs again, with the same bits.
    bool moves_last(const shaped_tiling &t, int of_kernel) const {
        const operand_shape &own = side[of_kernel ^ t.transposes];
        const int size = of_kernel ? t.width : t.height;
        return may_transpose && t.team != teamwork::FIXED && !t.span && own.lines > size &&
               !(own.mn_major && size % 64);
    }

    // The second warp group of a tile does so many of its last blocks after the first has ended, so
    // one's outputs leave the SM while the other multiplies. The ring must have more stages.
    int lag(const shaped_tiling &t) const {
        constexpr int LAG = 3; // On an H200 this is within 2% of the best for any tile.
        const bool reads_a_into_registers = is_tf32 && side[t.transposes].mn_major;
        return t.team == teamwork::TOGETHER && t.deep == 1 && !reads_a_into_registers ? LAG : 0;
    }

    int64_t pitch_of_parts() const { return round_up(side[1].lines * 4, 16); }

    int64_t workspace_bytes(const shaped_tiling &t) const {
        if (!t.span)
            return t.parts > 1 ? t.parts * side[0].lines * pitch_of_parts() : 0;
        const int64_t sharers = div_up(tiles(t) % wave(t) * blocks, t.span) * t.cluster();
        if (t.team == teamwork::FIXED)
            return sharers * (t.height / 16) * passed_bytes(t.width);
        const bool is_large = t.slabs() * t.width > WIDEST_SHORT_TILE;
        return sharers * 8 * passed_bytes(is_large ? WIDEST_TILE : WIDEST_SHORT_TILE);
    }
};

// A block's shared memory has its barriers, then what each warp group's writer needs, and then as
// many stages as fit.
struct shaped_memory {
    static constexpr int MOST_STAGES = 16, BARRIER_BYTES = 1024, GROUP_BYTES = 17 * 1024;
    static constexpr int WHOLE_SM = 227 * 1024, HALF_SM = 113 * 1024;

    int ring_start, stage_bytes, stages;

    shaped_memory(const shaped_workload &w, const shaped_tiling &t)
        : ring_start(BARRIER_BYTES + t.groups() * GROUP_BYTES),
          stage_bytes(
              128 *
              (t.height + round_up(t.width, w.side[!t.transposes].mn_major ? 64 : 8 * t.stacked))),
          stages(std::min(((t.team == teamwork::ALONE ? HALF_SM : WHOLE_SM) - ring_start) /
                              stage_bytes,
                          MOST_STAGES)) {}

    int bytes() const { return ring_start + stages * stage_bytes; }
};

// Whether the transposing writer can apply this epilogue.
bool can_write_transposed(const epilogue &e);

shaped_workload shaped_workload_of(const session &s, const operands &f, instruction kind,
                                   const epilogue &e, double room);

shaped_tiling choose_shaped_tiling(const shaped_workload &w);

const char *name_of(const shaped_tiling &t);

// The operands' dense runs start on 16-byte boundaries, and the product is not gated.
mulacc_status run_shaped(const session &s, const operands &f, instruction kind,
                         const shaped_workload &w, const shaped_tiling &t, char *workspace,
                         const epilogue &e);

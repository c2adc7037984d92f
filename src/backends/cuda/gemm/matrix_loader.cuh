// Loads matrices for the wgmma pipelines.
#pragma once

#include "backends/cuda/epilogue/gated.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

// Each block loads its part of each operand, for all that share it. A k-major part is one box of
// lines. An MN-major one is a box for each 128 bytes of lines, and a gated one a box in each slab.
struct matrix_loader {
    CUtensorMap map[2];
    struct {
        bool mn_major, is_read_once;
        int in_batch[2]; // 0 along an axis where it broadcasts
        int lines;
        int boxes;     // of a part; the rest of a stage gives results that are never written
        int box_lines; // from one to the next
        // For each rank in the cluster: the first of its part's rows, and the bits of all that
        // share it.
        uint8_t first[8], sharers[8];
    } side[2];
    int depth; // of a block, in elements
    int gates; // how many of B's lines, or 0 if the product is not gated
    int stage_bytes;

    template <int M, int N> DEVICE int bytes() const { return stage_bytes; }

    DEVICE void prefetch() const {
        prefetch_map(map[0]);
        prefetch_map(map[1]);
    }

    template <int SIDE, int MOST_BOXES, bool MAY_GATE>
    DEVICE void load_boxes(uint32_t tile, uint32_t barrier, const place &at, int block,
                           int rank) const {
        const auto &own = side[SIDE];
        const int first = own.first[rank];
        const uint16_t sharers = own.sharers[rank];
        UNROLL
        for (int i = 0; i < MOST_BOXES; i++) {
            if (i && i >= own.boxes)
                break;
            const int position = static_cast<int>(SIDE ? at.column : at.row) + own.box_lines * i,
                      line = MAY_GATE && gates ? gated_column<64>(position, gates) : position;
            // TMA is slow to fill a box that is wholly outside, and any lines will do for that.
            const int start = own.mn_major ? line : line + first,
                      inside = start < own.lines ? start : 0;
            const int2 corner =
                own.mn_major ? int2{inside, block * depth + first} : int2{block * depth, inside};
            multicast_box(
                tile + (own.box_lines * i + first) * 128, map[SIDE],
                {corner.x, corner.y, at.batch[0] * own.in_batch[0], at.batch[1] * own.in_batch[1]},
                barrier, sharers, own.is_read_once);
        }
    }

    template <int SIDE, int LINES>
    DEVICE void load_side(uint32_t tile, uint32_t barrier, const place &at, int block,
                          int rank) const {
        load_boxes<SIDE, LINES / 64, SIDE == 1>(tile, barrier, at, block, rank);
    }
};

template <> inline constexpr bool loads_apart<matrix_loader> = true;

inline schedule schedule_of(const operands &f, instruction kind, int stacked, int abreast) {
    const int depth = 128 / bytes_of(f.a.type);
    const auto bit = [=](const operand &m) {
        return kind == instruction::INTEGER ? m.type == MULACC_U8 : m.mn_major;
    };
    schedule plan = {{f.batch[0], f.batch[1]},
                     stacked * abreast,
                     static_cast<int>(div_up(f.k, depth)),
                     static_cast<int>(f.chunk / depth),
                     kind,
                     bit(f.a) + 2 * bit(f.b)};
    plan.abreast = abreast;
    return plan;
}

inline mulacc_status prepare_loader(matrix_loader &l, const operands &f, const schedule &plan,
                                    int height, int width) {
    const int stacked = plan.stacked();
    l.depth = 128 / bytes_of(f.a.type);
    l.gates = f.gated ? static_cast<int>(f.b.lines / 2) : 0;
    for (int i = 0; i < 2; i++) {
        operand m = i ? f.b : f.a;
        const bool gated = i && f.gated, by_boxes = m.mn_major || gated;
        const int parts = i ? stacked : plan.abreast, box_lines = m.mn_major ? l.depth : 64,
                  lines = static_cast<int>(std::min<int64_t>(i ? width : height, m.lines));
        const int boxes = by_boxes ? div_up(gated ? width : lines, box_lines) : 1,
                  rows = by_boxes ? box_lines / parts : round_up(div_up(lines, parts), 8);
        l.side[i] = {m.mn_major,
                     false,
                     {m.batch[0] != 0, m.batch[1] != 0},
                     static_cast<int>(m.lines),
                     boxes,
                     box_lines,
                     {},
                     {}};
        for (int rank = 0; rank < plan.cluster; rank++) {
            l.side[i].first[rank] = rows * (i ? rank % stacked : rank / stacked);
            for (int other = 0; other < plan.cluster && parts > 1; other++)
                l.side[i].sharers[rank] |=
                    (i ? other / stacked == rank / stacked : other % stacked == rank % stacked)
                    << other;
        }
        l.stage_bytes += parts * boxes * rows * 128;
        m.row = m.mn_major ? m.column : m.row;
        TRY(map_of(&l.map[i], m, m.mn_major ? f.k : m.lines, m.mn_major ? m.lines : f.k, f.batch,
                   plan.kind == instruction::TF32, rows));
    }
    return MULACC_OK;
}

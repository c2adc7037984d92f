// Loads matrices whose runs are dense and aligned, for the mma.sync kernel.
#pragma once

#include "backends/cuda/gemm/mma_launch.cuh"
#include "backends/cuda/gemm/moved.cuh"

// It starts at the last block, which alone may be short, so that no other needs a check of k.
template <class Tile> struct matrix_cursor {
    const char *from;
    uint32_t pieces_apart; // in 16 bytes
    int64_t next_block, jump;
    int lines, steps; // how many there are from the thread's first on
    int lines_apart;  // of a k-major thread's pieces

    DEVICE int bytes(int i) const {
        const int along = Tile::MN_MAJOR ? lines : steps;
        const bool inside = Tile::MN_MAJOR ? i * Tile::RUNS_APART < steps : i * lines_apart < lines;
        return inside ? max(0, min(along, Tile::IN_PIECE)) * Tile::ELEMENT_BYTES : 0;
    }

    // Returns how far piece i is from the first, in 16 bytes. Lines past the edge repeat the last.
    DEVICE uint32_t distance(int i) const {
        return pieces_apart * (Tile::MN_MAJOR ? i : min(i, (lines - 1) / lines_apart));
    }
};

// On Hopper each instruction of the main loop delays mma.sync by one or two cycles. So a thread's
// pieces share one predicate, since lines past the edge reach no output, and one multiply-add finds
// each. Its factor is no constant, or ptxas would make two instructions of it.
template <class Tile, bool IS_FIRST>
DEVICE void fetch_block(matrix_cursor<Tile> &cursor, uint32_t tile, bool is_wanted) {
    is_wanted &= cursor.lines > 0;
    const uint32_t unit = is_wanted ? 16 : 0;
    UNROLL
    for (int i = 0; i < Tile::COUNT; i++) {
        const uint32_t to = tile + Tile::own_offset(i);
        const char *from = i ? moved(cursor.from, cursor.distance(i), unit) : cursor.from;
        if constexpr (IS_FIRST)
            copy_some(to, from, cursor.bytes(i));
        else
            asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0;"
                         "@p cp.async.cg.shared.global [%0], [%1], 16;}" ::"r"(to),
                         "l"(from), "r"(int{is_wanted})
                         : "memory");
    }
    cursor.from += IS_FIRST ? cursor.jump : cursor.next_block;
}

struct aligned_loader {
    operands f;

    static constexpr bool takes(instruction, int) { return true; }

    template <int SIDE, class Tile>
    DEVICE matrix_cursor<Tile> begin(const place &at, int first, int count) const {
        const operand &m = SIDE ? f.b : f.a;
        const bool gated = SIDE && f.gated;
        const int position = static_cast<int>(SIDE ? at.column : at.row) + Tile::line(0),
                  lines = static_cast<int>(m.lines) >> gated;
        const int line = gated ? gated_column<MMA_GATE_RUN>(position, lines) : position,
                  in_half = gated ? gated_column<MMA_GATE_RUN>(position, 0) : position;
        const int step = (first + count - 1) * Tile::DEPTH + Tile::step(0),
                  lines_apart = Tile::RUNS_APART >> gated;
        const int64_t next_block = Tile::MN_MAJOR ? Tile::DEPTH * m.column : 128;
        return {m.data + offset_of(m, {line, step, {at.batch[0], at.batch[1]}}),
                static_cast<uint32_t>(
                    (Tile::MN_MAJOR ? Tile::RUNS_APART * m.column : lines_apart * m.row) / 16),
                next_block,
                (1 - count) * next_block,
                lines - in_half,
                static_cast<int>(f.k) - step,
                lines_apart};
    }
};

template <> inline constexpr bool is_gating<aligned_loader> = true;

inline mma_schedule schedule_of(const operands &f, instruction kind) {
    const int depth = 128 / bytes_of(f.a.type);
    const auto bit = [=](const operand &m) {
        return kind == instruction::INTEGER ? m.type == MULACC_U8 : m.mn_major;
    };
    return {{f.batch[0], f.batch[1]},          static_cast<int>(div_up(f.k, depth)),
            static_cast<int>(f.chunk / depth), kind,
            bit(f.a) + 2 * bit(f.b),           f.experts};
}

// Loads matrices of any strides and alignment into the stages of the mma.sync kernel.
#pragma once

#include "backends/cuda/gemm/mma_matrices.cuh"

// An unaligned operand's tile is copied by words, with a warp's lanes along a run. Two 16-bit
// elements go through registers, and the SM's other blocks hide the wait.
template <class Tile> struct any_cursor {
    matrix_cursor<Tile> pieces;
    const operand &m;
    const char *tile_start; // of the current block
    int lines, steps;       // from there on
    int to_next_block;      // in steps
    bool is_aligned;

    DEVICE void copy_words(uint32_t tile) const {
        constexpr int IN_WORD = 4 / Tile::ELEMENT_BYTES, WORDS = Tile::PITCH / 4,
                      THREADS = Tile::RUNS_APART * Tile::IN_RUN, APART = THREADS / WORDS,
                      COUNT = 4 * Tile::COUNT;
        const int word = threadIdx.x % WORDS, run = threadIdx.x / WORDS;
        const int64_t along = Tile::MN_MAJOR ? m.row : m.column,
                      across = Tile::MN_MAJOR ? m.column : m.row;
        const int in_run = (Tile::MN_MAJOR ? lines : steps) - IN_WORD * word,
                  runs = (Tile::MN_MAJOR ? steps : lines) - run;
        const auto to = [&](int i) {
            return tile + Tile::offset(run + i * APART, word / 4) + word % 4 * 4;
        };
        [[maybe_unused]] uint16_t v[IN_WORD][COUNT];
        UNROLL
        for (int j = 0; j < IN_WORD; j++) {
            const char *from = tile_start + run * across + (IN_WORD * word + j) * along;
            const int count = j < in_run ? runs : 0;
            UNROLL
            for (int i = 0; i < COUNT; i++, from += APART * across)
                if constexpr (IN_WORD == 1)
                    asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3;"
                                 "cp.async.ca.shared.global [%0], [%1], 4, outside;}" ::"r"(to(i)),
                                 "l"(from), "r"(count), "r"(i * APART)
                                 : "memory");
                else
                    v[j][i] = i * APART < count ? *reinterpret_cast<const uint16_t *>(from) : 0;
        }
        if constexpr (IN_WORD == 2) {
            UNROLL
            for (int i = 0; i < COUNT; i++)
                asm volatile("st.shared.b32 [%0], %1;" ::"r"(to(i)), "r"(v[0][i] | v[1][i] << 16)
                             : "memory");
        }
    }
};

template <class Tile, bool IS_FIRST>
DEVICE void fetch_block(any_cursor<Tile> &cursor, uint32_t tile, bool is_wanted) {
    if (cursor.is_aligned)
        return fetch_block<Tile, IS_FIRST>(cursor.pieces, tile, is_wanted);
    if (is_wanted)
        cursor.copy_words(tile);
    cursor.tile_start += cursor.to_next_block * cursor.m.column;
    cursor.steps = cursor.to_next_block = Tile::DEPTH;
}

struct unaligned_loader : aligned_loader {
    bool is_aligned[2];

    static constexpr bool takes(instruction kind, int) {
        return kind != instruction::INTEGER && kind != instruction::SPLIT_TF32;
    }

    template <int SIDE, class Tile>
    DEVICE any_cursor<Tile> begin(const place &at, int first, int count) const {
        const operand &m = SIDE ? f.b : f.a;
        const int line = static_cast<int>(SIDE ? at.column : at.row),
                  step = (first + count - 1) * Tile::DEPTH;
        return {aligned_loader::begin<SIDE, Tile>(at, first, count),
                m,
                m.data + offset_of(m, {line, step, {at.batch[0], at.batch[1]}}),
                static_cast<int>(m.lines) - line,
                static_cast<int>(f.k) - step,
                (1 - count) * Tile::DEPTH,
                is_aligned[SIDE]};
    }
};

inline unaligned_loader unaligned_loader_of(const operands &f) {
    return {{f}, {has_whole_pieces(f.a, f.k), has_whole_pieces(f.b, f.k)}};
}

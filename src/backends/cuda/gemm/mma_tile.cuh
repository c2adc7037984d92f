// Lays out one operand's block of k in shared memory, for cp.async to fill and mma.sync to read.
#pragma once

#include "backends/cuda/gemm/fragments.cuh"

// Up to 16 bytes of an operand, which start on a 16-byte boundary. Zeros take the place of the
// rest. With no bytes, the address is not used.
struct piece {
    const char *from;
    int bytes;
};

// A tile has LINES lines by 128 bytes of k. A run is its dense direction: a line if it is k-major,
// and a step if it is MN-major. A thread copies the same piece of COUNT runs, so its piece i starts
// at `line(i)` and `step(i)` of the tile. Pieces are swizzled to spread a fragment over the banks.
template <int TILE_LINES, int THREADS, int BYTES, bool IS_MN_MAJOR> struct mma_tile {
    static constexpr bool MN_MAJOR = IS_MN_MAJOR;
    static constexpr int LINES = TILE_LINES, ELEMENT_BYTES = BYTES;
    static constexpr int DEPTH = 128 / BYTES, IN_PIECE = 16 / BYTES; // in elements
    static constexpr int PITCH = MN_MAJOR ? LINES * BYTES : 128, IN_RUN = PITCH / 16;
    static constexpr int COUNT = LINES * 8 / THREADS, RUNS_APART = THREADS / IN_RUN;

    static DEVICE int run(int i) { return threadIdx.x / IN_RUN + i * RUNS_APART; }
    static DEVICE int element() { return threadIdx.x % IN_RUN * IN_PIECE; }
    static DEVICE int line(int i) { return MN_MAJOR ? element() : run(i); }
    static DEVICE int step(int i) { return MN_MAJOR ? run(i) : element(); }

    static DEVICE uint32_t offset(uint32_t run, uint32_t piece) {
        return run * PITCH + (piece ^ (MN_MAJOR && BYTES == 4 ? run % 4 * 2 : run % 8)) * 16;
    }

    // Returns where the thread's piece i goes.
    static DEVICE uint32_t own_offset(int i) {
        return offset(run(0), threadIdx.x % IN_RUN) + i * RUNS_APART * PITCH;
    }

    // Returns the lane's offset for `read`, for a warp whose lines start at a multiple of 32.
    template <bool IS_B> static DEVICE uint32_t reader(uint32_t first) {
        const uint32_t lane = threadIdx.x % 32, lower = lane / 8 >> IS_B & 1,
                       later = lane / 8 >> !IS_B & 1;
        if constexpr (!MN_MAJOR)
            return offset(first + 8 * lower + lane % 8, later);
        else if constexpr (BYTES == 2)
            return offset(8 * later + lane % 8, first / 8 + lower);
        else
            return offset(lane % 4, first / 4 + lane / 16) + lane / 4 % 4 * 4;
    }

    // Reads the warp's 16 lines from 16 `group` on, for the 32 bytes of k from 32 `slice` on. They
    // are one fragment of A, or two of B. The tile's `start` is added last, which costs nothing if
    // it is uniform.
    template <bool IS_B>
    static DEVICE void read(uint32_t (&r)[4], uint32_t start, uint32_t from, int group, int slice) {
        if constexpr (!MN_MAJOR) {
            load_fragments<false>(r, (from ^ 32 * slice) + start + 16 * group * PITCH);
        } else if constexpr (BYTES == 2) {
            load_fragments<true>(r, (from ^ 32 * group) + start + 16 * slice * PITCH);
        } else {
            static_assert(BYTES == 4, "Bytes must be k-major.");
            UNROLL
            for (int i = 0; i < 4; i++) {
                const int lower = i >> IS_B & 1, later = i >> !IS_B & 1;
                asm volatile("ld.shared.b32 %0, [%1];"
                             : "=r"(r[i])
                             : "r"((from ^ (group % 2 * 64 + lower * 32)) + start +
                                   group / 2 * 128 + (8 * slice + 4 * later) * PITCH));
            }
        }
    }
};

// This is the mma.sync kernel. A block computes one tile. All its threads fill a ring of stages by
// cp.async, and each warp multiplies up to 64 rows by 64 columns.
//
// A Loader has takes(kind, form), which says which main loops it needs, and
// begin<SIDE, Tile>(at, first, count), which returns a thread's cursor in A or in B for that many
// blocks of k. A cursor's [i] is its piece i of an `mma_tile`, and advance() moves it to the next
// block. It may run a few blocks past the last, whose pieces are dropped. Only the first block may
// have parts of pieces.
#pragma once

#include "backends/cuda/gemm/mma.cuh"
#include "backends/cuda/gemm/mma_tile.cuh"
#include "backends/cuda/gemm/mma_writer.cuh"

struct mma_schedule {
    int batch[2];
    int blocks, chunk; // of 128 bytes of k: in all, and for each item if k is split
    instruction kind;
    int form; // Bits 0 and 1 say that A and B are MN-major, or that integer ones are unsigned.
    const int *experts = nullptr; // for `find_expert`
    int down = 0, across = 0, stages = 0;

    // Counts the tiles of the output, and returns how many there are in all.
    int64_t cover(const epilogue &e, int rows, int columns) {
        down = static_cast<int>(div_up(e.m, rows));
        across = static_cast<int>(div_up(e.sum_columns(), columns));
        return int64_t{down} * across * batch[0] * batch[1];
    }

    // Finds the corner of the block's tile, and returns whether its item is present.
    DEVICE bool find_tile(int rows, int columns, place &at) const {
        constexpr int BAND_TILES = 16; // so that a wave of them is about square
        tile_at<unsigned>(blockIdx.x, down, across, BAND_TILES, batch, at);
        at.row *= rows;
        at.column *= columns;
        return find_expert(experts, at);
    }

    // These give the tile's blocks of k.
    DEVICE int first_block(const place &at) const { return chunk * at.batch[0]; }
    DEVICE int block_count(const place &at) const {
        return chunk ? min(chunk, blocks - first_block(at)) : blocks;
    }
};

template <int TILE_M, int TILE_N> struct mma_shape {
    static constexpr int M = TILE_M, N = TILE_N;
    static constexpr int WARP_ROWS = M / 2, WARP_COLUMNS = std::min(N / 2, 64);
    static constexpr int THREADS = 64 * N / WARP_COLUMNS, STAGE = (M + N) * 128;
    static constexpr int DOWN = WARP_ROWS / 16, ACROSS = WARP_COLUMNS / 16;

    static DEVICE int warp_row() { return threadIdx.x / 32 % 2 * WARP_ROWS; }
    static DEVICE int warp_column() { return threadIdx.x / 64 * WARP_COLUMNS; }
};

// A loader that can read B in the gated order specialises this.
template <class Loader> constexpr bool is_gating = false;

// Starts to copy a cursor's block to `tile`, and advances it.
template <class Tile, bool IS_FIRST, class Cursor>
DEVICE void fetch_block(Cursor &cursor, uint32_t tile, bool is_wanted) {
    UNROLL
    for (int i = 0; i < Tile::COUNT; i++) {
        const piece p = cursor[i];
        const uint32_t to = tile + Tile::own_offset(i);
        if constexpr (IS_FIRST)
            copy_some(to, p.from, p.bytes);
        else
            asm volatile("{.reg .pred wanted, outside; setp.ne.b32 wanted, %3, 0; setp.eq.b32 "
                         "outside, %2, 0;"
                         "@wanted cp.async.cg.shared.global [%0], [%1], 16, outside;}" ::"r"(to),
                         "l"(p.from), "r"(p.bytes), "r"(int{is_wanted})
                         : "memory");
    }
    cursor.advance();
}

// Waits for the oldest of the `stages` - 1 blocks that are on their way.
DEVICE void await_stage(int stages) {
    asm volatile(
        "{.reg .pred two, three; setp.eq.b32 two, %0, 2; setp.eq.b32 three, %0, 3;"
        "@two cp.async.wait_group 0; @three cp.async.wait_group 1; cp.async.wait_group 2;}" ::"r"(
            stages)
        : "memory");
    __syncthreads();
}

// A slice is 32 bytes of k, and its fragments are read while those before them are multiplied. So
// a stage is free before its last slice is multiplied, and even two stages hide a block's latency.
//
// A split block is 16 leading parts and their 16 remainders. The Tensor Core rounds toward zero as
// it accumulates, so it is given one block at a time, with the small terms first.
template <instruction KIND, int FORM, class Shape, class Loader, class V, int DOWN, int COUNT>
DEVICE void multiply_blocks(const Loader &loader, const place &at, int first, int blocks,
                            int stages, uint32_t ring, V (&acc)[DOWN][COUNT]) {
    constexpr bool INTEGERS = KIND == instruction::INTEGER, SPLIT = KIND == instruction::SPLIT_TF32;
    constexpr int BYTES = INTEGERS ? 1 : KIND == instruction::TF32 || SPLIT ? 4 : 2;
    constexpr int PASSES = SPLIT ? 6 : 4, ACROSS = Shape::ACROSS, B_START = Shape::M * 128;
    // Copies wait until three quarters of a slice are multiplied, since reads of fragments would
    // queue behind them. They are under branches, across which ptxas does not move them.
    constexpr int FETCH_AT = 3 * ACROSS / 2 - 1;
    using A = mma_tile<Shape::M, Shape::THREADS, BYTES, !INTEGERS && (FORM & 1) != 0>;
    using B = mma_tile<Shape::N, Shape::THREADS, BYTES, !INTEGERS && (FORM & 2) != 0>;
    auto a = loader.template begin<0, A>(at, first, blocks);
    auto b = loader.template begin<1, B>(at, first, blocks);
    await_inputs();
    fetch_block<A, true>(a, ring, true);
    fetch_block<B, true>(b, ring + B_START, true);
    commit_copies();
    // The last stage gets only its A, as it does at the end of each turn of the loop below.
    uint32_t filling = ring + Shape::STAGE, reading = ring;
    ROLLED
    for (int block = 1; block < stages - 1; block++, filling += Shape::STAGE) {
        fetch_block<A, false>(a, filling, block < blocks);
        fetch_block<B, false>(b, filling + B_START, block < blocks);
        commit_copies();
    }
    fetch_block<A, false>(a, filling, stages - 1 < blocks);

    const uint32_t last = filling, in_a = A::template reader<false>(Shape::warp_row()),
                   in_b = B::template reader<true>(Shape::warp_column());
    uint32_t x[2][DOWN][4], y[2][ACROSS][4];
    const auto read = [&](int pass) {
        UNROLL
        for (int j = 0; j < ACROSS; j++)
            B::template read<true>(y[pass % 2][j], reading + B_START, in_b, j,
                                   SPLIT ? pass % 2 + (pass / 2 == 1) * 2 : pass);
        UNROLL
        for (int i = 0; i < DOWN; i++)
            A::template read<false>(x[pass % 2][i], reading, in_a, i,
                                    SPLIT ? pass % 2 + (pass / 2 == 0) * 2 : pass);
    };
    const auto round = [](auto &fragments) {
        UNROLL
        for (auto &fragment : fragments)
            for (uint32_t &bits : fragment)
                bits = rounded_to_tf32(bits);
    };
    await_stage(stages);
    read(0);
    ROLLED
    for (int left = blocks; left > 0; left--) {
        V part[DOWN][COUNT] = {};
        UNROLL
        for (int pass = 0; pass < PASSES; pass++) {
            if (pass == PASSES - 1) {
                await_stage(stages);
                filling = reading;
                reading = reading == last ? ring : reading + Shape::STAGE;
            }
            read((pass + 1) % PASSES);
            if constexpr (KIND == instruction::TF32) {
                round(x[pass % 2]);
                round(y[pass % 2]);
            }
            UNROLL
            for (int j = 0; j < 2 * ACROSS; j++) {
                UNROLL
                for (int turn = 0; turn < DOWN; turn++) {
                    const int i = j % 2 ? DOWN - 1 - turn : turn; // reuses an operand at each turn
                    mma<KIND, FORM>((SPLIT ? part : acc)[i] + 4 * j, x[pass % 2][i],
                                    y[pass % 2][j / 2] + j % 2 * 2);
                }
                if (j == FETCH_AT && pass == PASSES - 1 && left > stages)
                    fetch_block<A, false>(a, filling, true);
                if (j == FETCH_AT && pass == 0) {
                    if (left >= stages)
                        fetch_block<B, false>(b, filling + B_START, true);
                    commit_copies();
                }
            }
        }
        if constexpr (SPLIT) {
            UNROLL
            for (int i = 0; i < DOWN; i++)
                for (int j = 0; j < COUNT; j++)
                    acc[i][j] += part[i][j];
        }
    }
}

// Whether a kernel has the main loop for that instruction and form.
template <class Loader, class V, int WARP_ROWS>
constexpr bool has_loop(instruction kind, int form) {
    return Loader::takes(kind, form) && std::is_integral_v<V> == (kind == instruction::INTEGER) &&
           (kind != instruction::SPLIT_TF32 || (form == 0 && WARP_ROWS == 32));
}

constexpr int MMA_LOOPS = 4 * (static_cast<int>(instruction::INTEGER) + 1);

// One kernel holds every loop, so that they share the code that writes a tile.
template <int LOOP, class Shape, class Loader, class V, class... Arguments>
DEVICE void multiply_any_form(int loop, Arguments &...arguments) {
    if constexpr (LOOP < MMA_LOOPS) {
        constexpr auto KIND = static_cast<instruction>(LOOP / 4);
        if constexpr (has_loop<Loader, V, Shape::WARP_ROWS>(KIND, LOOP % 4))
            if (loop == LOOP)
                return multiply_blocks<KIND, LOOP % 4, Shape>(arguments...);
        multiply_any_form<LOOP + 1, Shape, Loader, V>(loop, arguments...);
    } else {
        __trap();
    }
}

template <int TILE, class V, class Loader,
          class Shape = mma_shape<MMA_TILES[TILE].m, MMA_TILES[TILE].n>>
__global__ __launch_bounds__(Shape::THREADS, most_mma_blocks(TILE)) void mma_kernel(
    const __grid_constant__ mma_schedule s, const __grid_constant__ Loader loader,
    const __grid_constant__ mma_writer writer) {
    extern __shared__ __align__(1024) char memory[];
    place at;
    if (!s.find_tile(Shape::M, Shape::N, at))
        return;
    const int first = s.first_block(at), blocks = s.block_count(at);
    const uint32_t ring = shared_address(memory);
    V acc[Shape::DOWN][8 * Shape::ACROSS] = {};
    multiply_any_form<0, Shape, Loader, V>(4 * static_cast<int>(s.kind) + s.form, loader, at, first,
                                           blocks, s.stages, ring, acc);
    __syncthreads(); // The writer reuses the ring.
    at.row += Shape::warp_row();
    at.column += Shape::warp_column();
    writer.write<is_gating<Loader>>(at, acc, memory);
}

// Multiplies f32 matrices on the FMA units, for GPUs whose f64 Tensor Cores are slow. The stages
// are filled and the tiles written as in the mma.sync kernel.
#include "backends/cuda/gemm/floats.cuh"
#include "backends/cuda/gemm/mma_words.cuh"

#include <cmath>
#include <iterator>

namespace {

constexpr int WARP_COLUMNS = 32, PITCH = mma_writer::PITCH<WARP_COLUMNS>;

// A lane's COUNT lines of one operand, of which it reads four steps at a time, in loads of 16
// bytes. LANES lanes have different lines. Those are interleaved, so that the lanes share no banks.
template <class Tile, int LANES, int COUNT> struct lane_lines {
    int first, lane; // the warp's first line, and which of the LANES this is

    // Returns the position of line i among the warp's.
    static DEVICE int line(bool mn_major, int lane, int i) {
        return mn_major ? 4 * (lane + i / 4 * LANES) + i % 4 : lane + i * LANES;
    }

    DEVICE void read(const char *tile, int four, float (&x)[COUNT][4]) const {
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            const uint32_t offset =
                Tile::MN_MAJOR
                    ? Tile::offset(i % 4, first / 4 + lane + i / 4 * LANES) + 4 * four * Tile::PITCH
                    : (Tile::offset(first + lane, 0) ^ 16 * (four ^ i * LANES % 8)) +
                          i * LANES * 128;
            const float4 v = *reinterpret_cast<const float4 *>(tile + offset);
            const float values[] = {v.x, v.y, v.z, v.w};
            UNROLL
            for (int j = 0; j < 4; j++)
                (Tile::MN_MAJOR ? x[i / 4 * 4 + j][i % 4] : x[i][j]) = values[j];
        }
    }
};

// What a block multiplies.
template <class Loader> struct tile_work {
    const Loader &loader;
    place at;
    int first, blocks, stages;
    char *memory;

    // Calls `use` with the start of each block's stage, and with a function that it must call once
    // to fetch a later block. A and B are the operands' tiles.
    template <class A, class B, class Use> DEVICE void for_each_block(Use use) const {
        constexpr int B_START = A::LINES * 128, STAGE = B_START + B::LINES * 128;
        auto a = loader.template begin<0, A>(at, first, blocks);
        auto b = loader.template begin<1, B>(at, first, blocks);
        const auto fetch = [&](auto is_first, int stage, bool is_wanted) {
            const uint32_t to = shared_address(memory) + stage * STAGE;
            fetch_block<A, is_first>(a, to, is_wanted);
            fetch_block<B, is_first>(b, to + B_START, is_wanted);
            commit_copies();
        };
        await_inputs();
        fetch(std::true_type{}, 0, true);
        ROLLED
        for (int block = 1; block < stages - 1; block++)
            fetch(std::false_type{}, block, block < blocks);
        ROLLED
        for (int left = blocks, stage = 0, free = stages - 1; left > 0; left--) {
            await_stage(stages);
            use(memory + stage * STAGE, [&] { fetch(std::false_type{}, free, left >= stages); });
            free = stage;
            stage = stage == stages - 1 ? 0 : stage + 1;
        }
        __syncthreads(); // The sums reuse the ring.
    }
};

// A warp has half of the tile's rows, and 32 columns. Its lanes are 8 down by 4 across, in an order
// in which each shares its loads with a neighbour, which halves their time.
template <int SIDE> struct float_tile {
    static constexpr int THREADS = 2 * SIDE, WARP_ROWS = SIDE / 2, ROWS = SIDE / 16, COLUMNS = 8;

    float acc[ROWS][COLUMNS] = {};
    const int row = threadIdx.x / 32 % 2 * (SIDE / 2), column = threadIdx.x / 64 * WARP_COLUMNS;
    const int down = threadIdx.x / 2 % 2 + threadIdx.x / 8 % 4 * 2,
              across = threadIdx.x % 2 + threadIdx.x / 4 % 2 * 2;

    // Leaves the warp's sums in `sums`, in rows of PITCH.
    template <int FORM, class Work> DEVICE void multiply(const Work &work, float *sums) {
        using A = mma_tile<SIDE, THREADS, 4, (FORM & 1) != 0>;
        using B = mma_tile<SIDE, THREADS, 4, (FORM & 2) != 0>;
        const lane_lines<A, 8, ROWS> of_a = {row, down};
        const lane_lines<B, 4, COLUMNS> of_b = {column, across};
        work.template for_each_block<A, B>([&](const char *a, auto fetch) {
            const char *b = a + SIDE * 128;
            float x[2][ROWS][4], y[2][COLUMNS][4];
            of_a.read(a, 0, x[0]);
            of_b.read(b, 0, y[0]);
            fetch();
            // In a shorter loop ptxas would leave the reads to its end, and then wait for them.
            UNROLL
            for (int four = 0; four < 8; four++) {
                if (four + 1 < 8) {
                    of_a.read(a, four + 1, x[(four + 1) % 2]);
                    of_b.read(b, four + 1, y[(four + 1) % 2]);
                }
                add(x[four % 2], y[four % 2]);
            }
        });
        UNROLL
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++)
                sums[of_a.line(A::MN_MAJOR, down, i) * PITCH + of_b.line(B::MN_MAJOR, across, j)] =
                    acc[i][j];
        __syncwarp();
    }

    DEVICE void add(const float (&x)[ROWS][4], const float (&y)[COLUMNS][4]) {
        UNROLL
        for (int step = 0; step < 4; step++)
            for (int i = 0; i < ROWS; i++)
                for (int turn = 0; turn < COLUMNS; turn++) {
                    const int j = i % 2 ? COLUMNS - 1 - turn : turn; // reuses an operand each time
                    acc[i][j] = fmaf(x[i][step], y[j][step], acc[i][j]);
                }
    }
};

// For a few rows, a thread has a column, and skips the rows that do not exist. A is made k-major as
// it is copied.
struct thin_tile {
    static constexpr int THREADS = FLOAT_TILES[THIN_TILE].n, WARP_ROWS = FLOAT_TILES[THIN_TILE].m;

    const int row = 0, column = threadIdx.x / 32 * WARP_COLUMNS;

    template <int FORM, class Work> DEVICE void multiply(const Work &work, float *sums) const {
        using A = mma_tile<WARP_ROWS, THREADS, 4, false>;
        using B = mma_tile<THREADS, THREADS, 4, (FORM & 2) != 0>;
        const int rows = static_cast<int>(work.loader.f.a.lines - work.at.row);
        float2 acc[WARP_ROWS] = {};
        work.template for_each_block<A, B>([&](const char *a, auto fetch) {
            const char *b = a + WARP_ROWS * 128;
            float4 y[8];
            UNROLL
            for (int i = 0; i < 8; i++) {
                const auto one = [&](int j) {
                    return *reinterpret_cast<const float *>(
                        b + B::offset(4 * i + j, threadIdx.x / 4) + threadIdx.x % 4 * 4);
                };
                y[i] = B::MN_MAJOR
                           ? float4{one(0), one(1), one(2), one(3)}
                           : *reinterpret_cast<const float4 *>(b + B::offset(threadIdx.x, i));
            }
            fetch();
            UNROLL
            for (int i = 0; i < WARP_ROWS; i++) {
                if (i % 2 == 0 && i >= rows)
                    break;
                UNROLL
                for (int j = 0; j < 8; j++) {
                    const float4 x = *reinterpret_cast<const float4 *>(a + A::offset(i, j));
                    acc[i].x = fmaf(x.z, y[j].z, fmaf(x.x, y[j].x, acc[i].x));
                    acc[i].y = fmaf(x.w, y[j].w, fmaf(x.y, y[j].y, acc[i].y));
                }
            }
        });
        UNROLL
        for (int i = 0; i < WARP_ROWS; i++)
            sums[i * PITCH + threadIdx.x % 32] = acc[i].x + acc[i].y;
        __syncwarp();
    }
};

template <int TILE>
using tile_type = std::conditional_t<TILE == THIN_TILE, thin_tile, float_tile<FLOAT_TILES[TILE].m>>;

// An SM has room for so many blocks of each tile, with up to so many stages. The large tile's sums
// need three, which every GPU has room for.
constexpr int MOST_BLOCKS[] = {1, 3, 1}, MOST_STAGES[] = {3, 3, 4};

template <int TILE, class Loader, class Tile = tile_type<TILE>>
__global__ __launch_bounds__(Tile::THREADS, MOST_BLOCKS[TILE]) void floats_kernel(
    const __grid_constant__ mma_schedule s, const __grid_constant__ Loader loader,
    const __grid_constant__ mma_writer writer) {
    extern __shared__ __align__(1024) char memory[];
    constexpr tile_size SIZE = FLOAT_TILES[TILE];
    place at;
    if (!s.find_tile(SIZE.m, SIZE.n, at))
        return;
    const tile_work<Loader> work = {loader,   at,    s.first_block(at), s.block_count(at),
                                    s.stages, memory};
    float *sums = reinterpret_cast<float *>(memory) + threadIdx.x / 32 * Tile::WARP_ROWS * PITCH;
    Tile x;
    if (TILE != THIN_TILE && s.form == 1)
        x.template multiply<1>(work, sums);
    else if (TILE != THIN_TILE && s.form == 3)
        x.template multiply<3>(work, sums);
    else if (s.form & 2)
        x.template multiply<2>(work, sums);
    else
        x.template multiply<0>(work, sums);
    at.row += x.row;
    at.column += x.column;
    ROLLED
    for (int row = 0; row < Tile::WARP_ROWS && at.row < writer.e.m; row += 16, at.row += 16)
        writer.write_rows<WARP_COLUMNS, true>(at, sums + row * PITCH);
}

template <int TILE> mulacc_status run_tile(const session &s, const operands &f, const epilogue &e) {
    constexpr tile_size SIZE = FLOAT_TILES[TILE];
    constexpr int STAGE = (SIZE.m + SIZE.n) * 128, RESERVED_SHARED_BYTES = 1024;
    mma_schedule plan = schedule_of(f, instruction::TF32);
    const int64_t tiles = plan.cover(e, SIZE.m, SIZE.n);
    plan.stages =
        std::min((s.on->sm_shared_bytes / MOST_BLOCKS[TILE] - RESERVED_SHARED_BYTES) / STAGE,
                 MOST_STAGES[TILE]);
    unaligned_loader loader = unaligned_loader_of(f);
    loader.is_aligned[0] &= TILE != THIN_TILE || !f.a.mn_major;
    const auto run = [&](auto own) {
        return launch(s, floats_kernel<TILE, decltype(own)>,
                      {tiles, tile_type<TILE>::THREADS, plan.stages * STAGE}, plan, own,
                      mma_writer_of(e, false));
    };
    // A loader that cannot copy words is up to a sixth faster for a short k.
    if constexpr (TILE != THIN_TILE)
        if (loader.is_aligned[0] && loader.is_aligned[1])
            return run(aligned_loader{f});
    return run(loader);
}

// These are in cycles unless they say otherwise. An SM does 128 multiply-adds a cycle, and a block
// is 32 steps. The shares of that rate are what an H200 reaches.
constexpr double OUTPUTS_PER_CYCLE = 4, SHARE_OF_PEAK[] = {0.8, 0.7, 0.45};
constexpr double BLOCK_LATENCY = 400, TILE_LATENCY = 2000, OUTPUTS_WRITTEN_PER_CYCLE = 6;
constexpr double REDUCTION_LAUNCH = 4000, OUTPUTS_REDUCED_PER_CYCLE = 300;
constexpr int FEWEST_BLOCKS_IN_A_PART = 2, MOST_PARTS_ON_AN_SM = 6;

double cycles(const gpu &on, const workload &w, int tile, int64_t tiles, int64_t parts) {
    const int64_t on_an_sm = div_up(tiles * parts, on.sm_count);
    const auto count = static_cast<double>(on_an_sm),
               waves = static_cast<double>(div_up(on_an_sm, MOST_BLOCKS[tile]));
    const double outputs = FLOAT_TILES[tile].m * FLOAT_TILES[tile].n,
                 multiplying = outputs / OUTPUTS_PER_CYCLE;
    const double block =
        std::max(count * multiplying / SHARE_OF_PEAK[tile], waves * (multiplying + BLOCK_LATENCY));
    const double reducing =
        REDUCTION_LAUNCH + static_cast<double>(parts * w.m * w.n) / OUTPUTS_REDUCED_PER_CYCLE;
    return static_cast<double>(div_up(w.blocks, parts)) * block +
           waves * (TILE_LATENCY + outputs / OUTPUTS_WRITTEN_PER_CYCLE) +
           (parts > 1 ? reducing : 0);
}

} // namespace

tiling choose_float_tiling(const gpu &on, const workload &w) {
    tiling best = {};
    double least = INFINITY;
    for (int i = 0; i < static_cast<int>(std::size(FLOAT_TILES)); i++) {
        const int64_t tiles =
            div_up(w.m, FLOAT_TILES[i].m) * div_up(w.n, FLOAT_TILES[i].n) * w.items;
        // Each count of parts is the most that puts so many blocks on every SM.
        for (int count = 0; count <= MOST_PARTS_ON_AN_SM; count++) {
            const int64_t parts = std::max<int64_t>(
                std::min({count * on.sm_count / tiles, w.blocks / FEWEST_BLOCKS_IN_A_PART,
                          int64_t{w.most_parts}}),
                1);
            if (const double cost = cycles(on, w, i, tiles, parts); cost < least) {
                least = cost;
                best = {i, 1, static_cast<int>(parts)};
            }
        }
    }
    return best;
}

mulacc_status run_floats(const session &s, const operands &f, int tile, const epilogue &e) {
    return (tile == THIN_TILE ? run_tile<THIN_TILE> : tile ? run_tile<1> : run_tile<0>)(s, f, e);
}

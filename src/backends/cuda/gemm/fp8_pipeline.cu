// Multiplies FP8 matrices on wgmma, in the manner of pipeline.cuh.
//
// The instruction keeps only 14 bits of its sums, so it is given one block of k at a time, and the
// result is added to f32 accumulators. The scales of groups are applied then, and other scales at
// the end. While one warp group adds, the other has the Tensor Cores.
#include "backends/cuda/gemm/fp8_scales.cuh"
#include "backends/cuda/gemm/gated_writer.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

using namespace fp8;

namespace {

// ---- The producers ----

// TMA is slow to fill a box past the edge. So a slab that lies there repeats the first, and gives
// results that are never written.
DEVICE int4 corner(const problem &p, int side, const place &at, int line, int block) {
    line = p.line(side, static_cast<int>(side ? at.column : at.row) + line);
    return {block * FP8_BLOCK, line < p.lines[side] ? line : 0, at.batch[0] * p.in_batch[side][0],
            at.batch[1] * p.in_batch[side][1]};
}

template <int M, int N>
DEVICE void load_codes(const problem &p, layout<M, N> &l, const job &now, int rank) {
    const int rows = max(0, min(p.lines[0] - static_cast<int>(now.at.row), M));
    ROLLED
    for (int block = now.first; block < now.first + now.blocks;
         block++, l.stages.advance(l.STAGES)) {
        const uint32_t full = l.stages.full(), b = l.stage() + M * 128;
        const auto of_b = [&](int line) { return corner(p, 1, now.at, line, block); };
        l.stages.await_empty();
        barrier_expect(full, (rows + N) * 128);
        if (p.reads_b_once) {
            UNROLL
            for (int i = 0; i < N / 64; i++)
                multicast_box(b + i * SLAB, p.map[1], of_b(64 * i), full, 0, true);
        } else {
            load_shared<N>(b, p.map[1], full, p.s.cluster, rank, of_b);
        }
        UNROLL
        for (int i = 0; i < M / 64; i++)
            if (64 * i < rows)
                load_box(l.stage() + i * SLAB, rows - 64 * i < 64 ? p.last_of_a : p.map[0],
                         corner(p, 0, now.at, 64 * i, block), full, false);
    }
}

// ---- The consumers ----

// Starts part = a b, for one block of k.
template <int FORM, int COUNT>
DEVICE void start_block(float (&d)[COUNT], uint64_t of_a, uint64_t of_b) {
    wgmma_fence();
    UNROLL
    for (int i = 0; i < 4; i++) {
        uint64_t a = of_a + 2 * i, b = of_b + 2 * i;
        int adds = i;
        // clang-format off
        if constexpr (FORM == 0) ANY_WGMMA("+f", "k32.f32.e4m3.e4m3", ", 1, 1");
        if constexpr (FORM == 1) ANY_WGMMA("+f", "k32.f32.e5m2.e4m3", ", 1, 1");
        if constexpr (FORM == 2) ANY_WGMMA("+f", "k32.f32.e4m3.e5m2", ", 1, 1");
        if constexpr (FORM == 3) ANY_WGMMA("+f", "k32.f32.e5m2.e5m2", ", 1, 1");
        // clang-format on
    }
    wgmma_commit();
}

// Multiplies COUNT blocks, and adds them in order. With two SETS of sums and of scales, one block
// is always on the Tensor Cores while another is added. The blocks' scales are at `sheet`, but the
// first SETS have been read, and as many are read from `next`.
template <int FORM, int COUNT, int SETS, class Scales, int M, int N>
DEVICE void add_blocks(const problem &p, layout<M, N> &l, int group, Scales *scales,
                       const float *sheet, const float *next, float (&acc)[N / 2]) {
    float part[SETS][N / 2];
    uint32_t empty[SETS];
    const auto start = [&](int set) INLINED {
        l.stages.await_full();
        start_block<FORM>(part[set], descriptor(l.stage() + group * SLAB),
                          descriptor(l.stage() + M * 128));
        empty[set] = l.stages.empty();
        l.stages.advance(l.STAGES);
    };
    UNROLL
    for (int set = 0; set < SETS; set++)
        start(set);
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        const int set = i % SETS;
        scales[set].find_factors();
        if (i + 1 < COUNT)
            wgmma_wait<SETS - 1>();
        else
            wgmma_wait<0>();
        pin(part[set]);
        release(empty[set], p.s.cluster);
        UNROLL
        for (int j = 0; j < N / 2; j++)
            acc[j] = scales[set].added(part[set][j], j, acc[j]);
        if (i + SETS < COUNT) {
            pin(acc);
            start(set);
        }
        scales[set].read(i + SETS < COUNT ? sheet + (i + SETS) * l.PITCH : next + set * l.PITCH);
    }
}

// ptxas serialises products that are still running when a loop turns. So where there are registers
// for two sets of sums, a turn has several blocks.
template <int FORM, scaling HOW, int M, int N>
DEVICE void add_run(const problem &p, layout<M, N> &l, int group, int blocks, float (&acc)[N / 2]) {
    constexpr int WIDEST = HOW == scaling::CAREFULLY ? 0 : HOW == scaling::COLUMNS ? 64 : 128;
    constexpr int SETS = N <= WIDEST ? 2 : 1, TOGETHER = SETS > 1 ? SHEET_BLOCKS / 2 : 1;
    const float *sheet = l.sheet();
    block_scales<HOW, M, N> scales[SETS];
    UNROLL
    for (int i = 0; i < SETS; i++)
        scales[i].read(sheet + i * l.PITCH);
    const auto add_turns = [&](auto count) INLINED {
        constexpr int COUNT = decltype(count)::value;
        ROLLED
        for (; blocks >= COUNT; blocks -= COUNT) {
            const float *next = sheet + (blocks > COUNT ? COUNT * l.PITCH : 0);
            add_blocks<FORM, COUNT, (COUNT > 1 ? SETS : 1)>(p, l, group, scales, sheet, next, acc);
            sheet = next;
        }
    };
    add_turns(std::integral_constant<int, TOGETHER>{});
    if constexpr (TOGETHER > 1)
        add_turns(std::integral_constant<int, 1>{});
}

// The widest tile has no registers for a second set of sums, so it goes by halves.
template <int FORM, int M, int N>
DEVICE void add_by_halves(const problem &p, layout<M, N> &l, int group, int blocks,
                          float (&acc)[N / 2]) {
    float part[N / 4];
    __builtin_assume(blocks > 0);
    ROLLED
    for (int block = 0; block < blocks; block++, l.stages.advance(l.STAGES)) {
        l.stages.await_full();
        UNROLL
        for (int half = 0; half < 2; half++) {
            start_block<FORM>(part, descriptor(l.stage() + group * SLAB),
                              descriptor(l.stage() + (M + half * N / 2) * 128));
            wgmma_wait<0>();
            pin(part);
            if (half)
                release(l.stages.empty(), p.s.cluster);
            UNROLL
            for (int i = 0; i < N / 4; i++)
                acc[half * N / 4 + i] += part[i];
        }
    }
}

template <int FORM, int M, int N>
DEVICE void multiply_tile(const problem &p, layout<M, N> &l, int group, int blocks, int rank,
                          float (&acc)[N / 2]) {
    if constexpr (!layout<M, N>::TAKES_GROUPS) {
        add_by_halves<FORM>(p, l, group, blocks, acc);
    } else if (!p.has_groups()) {
        add_run<FORM, scaling::NONE>(p, l, group, blocks, acc);
    } else {
        ROLLED
        for (int left = blocks; left > 0; left -= SHEET_BLOCKS, l.sheets.advance(2)) {
            l.sheets.await_full();
            // The lanes read the notes on the group's rows and on all the columns.
            const int block = threadIdx.x % SHEET_BLOCKS, nth = threadIdx.x % 32 / SHEET_BLOCKS,
                      count = min(left, SHEET_BLOCKS);
            const float note =
                l.sheet()[block * l.PITCH + M + N + (nth < N / 64 ? M / 64 + nth : group)];
            if (__all_sync(~0U, note > 0))
                add_run<FORM, scaling::SLABS>(p, l, group, count, acc);
            else if (__all_sync(~0U, note != HUGE_SCALES))
                add_run<FORM, scaling::COLUMNS>(p, l, group, count, acc);
            else
                add_run<FORM, scaling::CAREFULLY>(p, l, group, count, acc);
            __syncwarp();
            if (threadIdx.x % 32 == 0)
                barrier_arrive(l.sheets.empty(), rank);
        }
    }
}

template <int M, int N, class Writer>
__global__ __launch_bounds__(ring<M, N>::THREADS,
                             1) void fp8_kernel(const __grid_constant__ problem p,
                                                const __grid_constant__ Writer writer) {
    using Layout = layout<M, N>;
    constexpr int GROUPS = M / 64;
    using Registers = register_trade<Layout::TAKES_GROUPS ? 56 : 40>;
    extern __shared__ __align__(1024) char memory[];
    Layout l(memory);
    const schedule &s = p.s;
    const int warp = warp_number(), group = warp / 4;
    if (warp == 0) {
        l.stages.init(Layout::STAGES, 1, 4 * GROUPS * s.cluster);
        l.sheets.init(2, SCALE_WARPS, 4 * GROUPS);
    } else if (warp == 1 && elected()) {
        prefetch_map(p.map[0]);
        prefetch_map(p.last_of_a);
        prefetch_map(p.map[1]);
        writer.prefetch();
    }
    job_list jobs(s, M, N);
    const int rank = jobs.rank;
    await_barriers(s.cluster);

    if (group == GROUPS) {
        if constexpr (GROUPS == 2)
            Registers::give();
        if (warp % 4) {
            if constexpr (Layout::TAKES_GROUPS)
                if (p.has_groups())
                    jobs.for_each(
                        [&](const job &now) { load_sheets(p, l, now, warp % 4 - 1, rank); });
        } else if (elected()) {
            jobs.for_each([&](const job &now) { load_codes(p, l, now, rank); });
            l.stages.outlast_cluster(Layout::STAGES, s.cluster);
        }
    } else {
        if constexpr (GROUPS == 2)
            Registers::take();
        jobs.for_each([&](job &now) INLINED {
            float acc[N / 2] = {};
            char *extra = memory + Layout::EXTRAS + group * WRITER_EXTRA;
            now.at.row += 16 * warp;
            const auto begun = writer.template begin<N>(now.at);
            const line_scales scales(p, now.at);
            __syncwarp();
            if (s.form == 0)
                multiply_tile<0>(p, l, group, now.blocks, rank, acc);
            else if (s.form == 1)
                multiply_tile<1>(p, l, group, now.blocks, rank, acc);
            else if (s.form == 2)
                multiply_tile<2>(p, l, group, now.blocks, rank, acc);
            else
                multiply_tile<3>(p, l, group, now.blocks, rank, acc);
            if (!s.span || join_sums<4 * GROUPS>(s, now, warp, acc)) {
                scales.apply(p, acc, reinterpret_cast<float *>(extra));
                writer.write(now.at, begun, acc,
                             memory + Layout::WRITERS + warp * (WRITER_BYTES / 4), extra);
            }
            __syncwarp(); // which lets ptxas keep the rings in uniform registers
        });
        await_stores<0>();
    }
}

template <int NUMBER, class Writer>
mulacc_status run_shape(const session &s, problem &p, const epilogue &e) {
    constexpr int M = PIPELINE_TILES[NUMBER].m, N = PIPELINE_TILES[NUMBER].n;
    Writer writer = {};
    TRY(prepare_writer(writer, p.s, e));
    const int blocks = p.s.deal(*s.on, e.m, e.sum_columns(), M, N);
    return launch(s, fp8_kernel<M, N, Writer>,
                  {blocks, ring<M, N>::THREADS, layout<M, N>::BYTES, p.s.cluster}, p, writer);
}

} // namespace

mulacc_status run_fp8_pipeline(const session &s, const operands &f, const fp8_scales &scales,
                               const tiling &how, char *passed, const epilogue &e) {
    const int tile = how.tile, cluster = how.cluster;
    problem p = {};
    std::copy_n(f.batch, 2, p.s.batch);
    p.s.cluster = cluster;
    p.s.span = how.span;
    p.s.passed = {passed};
    p.s.blocks = static_cast<int>(div_up(f.k, FP8_BLOCK));
    p.s.chunk = static_cast<int>(f.chunk / FP8_BLOCK);
    p.gates = f.gated ? static_cast<int>(e.n) : 0;
    p.reads_b_once = cluster == 1 && f.a.lines <= PIPELINE_TILES[tile].m &&
                     (f.chunk || f.batch[0] == distinct(f.b, f.batch, 0)) &&
                     f.batch[1] == distinct(f.b, f.batch, 1);
    p.scales = scales;
    p.faults = s.on->faults;
    for (int i = 0; i < 2; i++) {
        operand m = i ? f.b : f.a;
        p.s.form |= (m.type == MULACC_E5M2) << i;
        p.lines[i] = static_cast<int>(m.lines);
        p.in_batch[i][0] = m.batch[0] != 0;
        p.in_batch[i][1] = m.batch[1] != 0;
        m.type = MULACC_U8;
        TRY(map_of(&p.map[i], m, m.lines, f.k, f.batch, false,
                   i ? shared_box_rows(tile, cluster) : 64));
        if (i == 0)
            TRY(map_of(&p.last_of_a, m, m.lines, f.k, f.batch, false, (p.lines[0] - 1) % 64 + 1));
    }
    if (f.gated)
        return (tile ? run_shape<2, gated_writer> : run_shape<0, gated_writer>)(s, p, e);
    static const decltype(&run_shape<0, tile_writer>) shapes[FP8_TILES] = {
        run_shape<0, tile_writer>, run_shape<1, tile_writer>, run_shape<2, tile_writer>,
        run_shape<3, tile_writer>, run_shape<4, tile_writer>};
    return shapes[tile](s, p, e);
}

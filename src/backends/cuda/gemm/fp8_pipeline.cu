// Multiplies FP8 matrices on wgmma, in the manner of pipeline.cuh.
//
// The instruction keeps only 14 bits of its sums, so it is given one block of k at a time, and the
// result is added to f32 accumulators. The scales of groups are applied then, and other scales at
// the end. While one warp group adds, the other has the Tensor Cores.
#include "backends/cuda/gemm/few_rows.cuh"
#include "backends/cuda/gemm/fp8.cuh"
#include "backends/cuda/gemm/gated_writer.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

namespace {

struct problem {
    CUtensorMap map[2], last_of_a; // The third has a short box, for the last slab of A.
    schedule s;                    // Bits 0 and 1 of its form say that A and B are E5M2.
    int in_batch[2][2];            // 0 along an axis where the operand broadcasts
    int lines[2];
    int gates; // how many of B's lines, or 0 if the product is not gated
    bool reads_b_once;
    fp8_scales scales;
    int *faults;

    __host__ __device__ bool has_groups() const {
        return scales.has_groups(0) || scales.has_groups(1);
    }

    // Returns the operand's line that comes at this position in the tiles.
    DEVICE int line(int side, int position) const {
        return side && gates ? gated_column<64>(position, gates) : position;
    }

    // Lines past the edge repeat the last.
    DEVICE int64_t scale_offset(int side, int position) const {
        return min(line(side, position), lines[side] - 1) * scales.of[side].row;
    }

    DEVICE int64_t item_offset(int side, const place &at) const {
        return offset_of(scales.of[side], {0, 0, {at.batch[0], at.batch[1]}});
    }
};

// The scales of groups come in sheets, each for so many blocks of k: a sector of a line's scales.
constexpr int SHEET_BLOCKS = 8, SCALE_WARPS = 3;

// The tiles' times were fitted with at most this many.
constexpr int MOST_STAGES = 8;

// One thread's position in a ring of COUNT slots, each with a full and an empty barrier.
template <int COUNT> struct cursor {
    uint32_t barriers, index = 0, parity = 0;

    DEVICE uint32_t full() const { return barriers + 16 * index; }
    DEVICE uint32_t empty() const { return full() + 8; }
    DEVICE void advance() {
        parity ^= index == COUNT - 1;
        index = index == COUNT - 1 ? 0 : index + 1;
    }
    // One warp calls this.
    DEVICE void init(int fillers, int emptiers) const {
        if (const int lane = threadIdx.x % 32; lane < 2 * COUNT)
            barrier_init(barriers + 8 * lane, lane % 2 ? emptiers : fillers);
    }
};

// Shared memory is as in `ring`, but gives up stages to make room for two sheets. For each block,
// a sheet has the rows' scales, the columns', and for each slab the one that its columns share
// or else 0.
template <int M, int N> struct layout {
    using Ring = ring<M, N>;
    static constexpr bool TAKES_GROUPS = N < 256;
    static constexpr int PITCH = M + N + 4, SHEET = TAKES_GROUPS ? 4 * SHEET_BLOCKS * PITCH : 0;
    static constexpr int STAGES =
        std::min(MOST_STAGES,
                 (227 * 1024 - 256 - (Ring::BARRIERS - Ring::WRITERS) - 2 * SHEET) / Ring::STAGE);
    static constexpr int WRITERS = STAGES * Ring::STAGE,
                         EXTRAS = WRITERS + Ring::GROUPS * WRITER_BYTES,
                         SHEETS = EXTRAS + Ring::GROUPS * WRITER_EXTRA,
                         BARRIERS = SHEETS + 2 * SHEET, BYTES = BARRIERS + 16 * (STAGES + 2);

    char *memory;
    cursor<STAGES> stages;
    cursor<2> sheets;

    DEVICE explicit layout(char *given)
        : memory(given), stages{shared_address(given) + BARRIERS}, sheets{stages.barriers +
                                                                          16 * STAGES} {}

    DEVICE uint32_t stage() const {
        return stages.barriers - BARRIERS + stages.index * Ring::STAGE;
    }
    DEVICE float *sheet() const {
        return reinterpret_cast<float *>(memory + SHEETS + sheets.index * SHEET);
    }
};

// ---- The producers ----

// TMA is slow to fill a box past the edge. So a slab that lies there repeats the first, and gives
// results that are never written.
DEVICE int4 corner(const problem &p, int side, const place &at, int line, int block) {
    line = p.line(side, static_cast<int>(side ? at.column : at.row) + line);
    return {block * FP8_BLOCK, line < p.lines[side] ? line : 0, at.batch[0] * p.in_batch[side][0],
            at.batch[1] * p.in_batch[side][1]};
}

DEVICE void load_box_once(uint32_t to, const CUtensorMap &map, int4 at, uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".L2::cache_hint [%0], [%1, {%2,%3,%4,%5}], [%6], %7;" ::"r"(to),
                 "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier),
                 "l"(evict_first())
                 : "memory");
}

template <int M, int N>
DEVICE void load_codes(const problem &p, layout<M, N> &l, const job &now, int rank) {
    const int rows = max(0, min(p.lines[0] - static_cast<int>(now.at.row), M));
    ROLLED
    for (int block = now.first; block < now.first + now.blocks; block++, l.stages.advance()) {
        const uint32_t full = l.stages.full(), b = l.stage() + M * 128;
        const auto of_b = [&](int line) { return corner(p, 1, now.at, line, block); };
        barrier_wait(l.stages.empty(), l.stages.parity ^ 1);
        barrier_expect(full, (rows + N) * 128);
        if (p.reads_b_once) {
            UNROLL
            for (int i = 0; i < N / 64; i++)
                load_box_once(b + i * SLAB, p.map[1], of_b(64 * i), full);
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

// One slab's part of a sheet, which a warp moves. A lane has every fourth line of one block.
template <int M, int N> struct slab_scales {
    static constexpr int APART = 32 / SHEET_BLOCKS;
    float scale[64 / APART];

    // The slabs of A come first. A side without groups gets ones.
    DEVICE void read(const problem &p, const job &now, int first, int slab) {
        const int side = slab >= M / 64, lane = threadIdx.x % 32;
        const device_matrix &m = p.scales.of[side];
        const int position = static_cast<int>(side ? now.at.column - M : now.at.row) + 64 * slab,
                  line = min(p.line(side, position) + lane / SHEET_BLOCKS, p.lines[side] - 1),
                  block = now.first + min(first + lane % SHEET_BLOCKS, now.blocks - 1);
        const char *from = m.data + p.item_offset(side, now.at) + line * m.row + block * m.column;
        const int left = p.lines[side] - 1 - line, stride = static_cast<int>(m.row);
        UNROLL
        for (float &each : scale)
            each = 1;
        if (m.column) {
            UNROLL
            for (int i = 0; i < 64 / APART; i++)
                scale[i] = __ldca(
                    reinterpret_cast<const float *>(from + int64_t{min(APART * i, left)} * stride));
        }
    }

    DEVICE void write(float *sheet, int slab, int *faults) const {
        const int lane = threadIdx.x % 32;
        float *of_block = sheet + lane % SHEET_BLOCKS * layout<M, N>::PITCH;
        // The bits of valid scales order as unsigned integers do, and all others come after.
        uint32_t least = UINT32_MAX, most = 0;
        UNROLL
        for (int i = 0; i < 64 / APART; i++) {
            of_block[64 * slab + APART * i + lane / SHEET_BLOCKS] = scale[i];
            least = min(least, __float_as_uint(scale[i]));
            most = max(most, __float_as_uint(scale[i]));
        }
        UNROLL
        for (int apart = SHEET_BLOCKS; apart < 32; apart *= 2) {
            least = min(least, __shfl_xor_sync(~0U, least, apart));
            most = max(most, __shfl_xor_sync(~0U, most, apart));
        }
        if (slab >= M / 64 && lane < SHEET_BLOCKS)
            of_block[M + N + slab - M / 64] = least == most ? scale[0] : 0;
        if (!least || most > __float_as_uint(FLT_MAX))
            faults[BAD_SCALE] = 1;
    }
};

template <int M, int N>
DEVICE void load_sheets(const problem &p, layout<M, N> &l, const job &now, int warp, int rank) {
    constexpr int SLABS = (M + N) / 64, EACH = div_up(SLABS, SCALE_WARPS);
    ROLLED
    for (int first = 0; first < now.blocks; first += SHEET_BLOCKS, l.sheets.advance()) {
        slab_scales<M, N> own[EACH];
        UNROLL
        for (int i = 0; i < EACH; i++)
            if (warp + i * SCALE_WARPS < SLABS)
                own[i].read(p, now, first, warp + i * SCALE_WARPS);
        barrier_wait(l.sheets.empty(), l.sheets.parity ^ 1);
        UNROLL
        for (int i = 0; i < EACH; i++)
            if (warp + i * SCALE_WARPS < SLABS)
                own[i].write(l.sheet(), warp + i * SCALE_WARPS, p.faults);
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            barrier_arrive(l.sheets.full(), rank);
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

// Which scales vary along k: none, or the rows' and one for each slab of columns, or all.
enum class scaling { NONE, SLABS, COLUMNS };

// What a thread multiplies the sums of one block of k by.
template <scaling HOW, int M, int N> struct block_scales {
    // A wide tile has no registers to find the factor of each sum while it waits.
    static constexpr bool FINDS_EARLY = HOW == scaling::SLABS || N <= 128;
    static constexpr int FACTORS = HOW == scaling::SLABS ? N / 32 : FINDS_EARLY ? N / 2 : 1;

    const float *all;
    float of_row[2], factor[FACTORS];

    DEVICE float factor_of(int i) const {
        const float2 two = reinterpret_cast<const float2 *>(all + M)[i / 4 * 4 + threadIdx.x % 4];
        return of_row[i / 2 % 2] * (i % 2 ? two.y : two.x);
    }

    DEVICE void read(const float *given) {
        const int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
        all = given;
        of_row[0] = all[row];
        of_row[1] = all[row + 8];
        if constexpr (FINDS_EARLY) {
            UNROLL
            for (int i = 0; i < FACTORS; i++)
                factor[i] =
                    HOW == scaling::SLABS ? of_row[i % 2] * all[M + N + i / 2] : factor_of(i);
            pin(factor);
        }
    }

    DEVICE float added(float part, int i, float sum) const {
        if constexpr (HOW == scaling::NONE)
            return sum + part;
        else if constexpr (HOW == scaling::SLABS)
            return fmaf(part, factor[i / 32 * 2 + i / 2 % 2], sum);
        else if constexpr (FINDS_EARLY)
            return fmaf(part, factor[i], sum);
        else
            return fmaf(part, factor_of(i), sum);
    }
};

// Multiplies one or two blocks, and adds them in order. `sheet` is at the first one's scales.
template <int FORM, int COUNT, scaling HOW, int M, int N>
DEVICE void add_blocks(const problem &p, layout<M, N> &l, int group, const float *sheet,
                       float (&acc)[N / 2]) {
    float part[COUNT][N / 2];
    uint32_t empty[COUNT];
    UNROLL
    for (int i = 0; i < COUNT; i++, l.stages.advance()) {
        barrier_wait(l.stages.full(), l.stages.parity);
        start_block<FORM>(part[i], descriptor(l.stage() + group * SLAB),
                          descriptor(l.stage() + M * 128));
        empty[i] = l.stages.empty();
    }
    UNROLL
    for (int i = 0; i < COUNT; i++) {
        block_scales<HOW, M, N> scales;
        if constexpr (HOW != scaling::NONE)
            scales.read(sheet + i * layout<M, N>::PITCH);
        if (i + 1 < COUNT)
            wgmma_wait<1>();
        else
            wgmma_wait<0>();
        pin(part[i]);
        release(empty[i], p.s.cluster);
        UNROLL
        for (int j = 0; j < N / 2; j++)
            acc[j] = scales.added(part[i][j], j, acc[j]);
    }
}

// A narrow tile's block takes less time than the instruction's latency, so two go together.
template <int FORM, scaling HOW, int M, int N>
DEVICE void add_run(const problem &p, layout<M, N> &l, int group, int blocks, float (&acc)[N / 2]) {
    constexpr int TOGETHER = N == 64 ? 2 : 1;
    const float *sheet = l.sheet();
    ROLLED
    for (; blocks >= TOGETHER; blocks -= TOGETHER, sheet += TOGETHER * layout<M, N>::PITCH)
        add_blocks<FORM, TOGETHER, HOW>(p, l, group, sheet, acc);
    if (TOGETHER > 1 && blocks)
        add_blocks<FORM, 1, HOW>(p, l, group, sheet, acc);
}

// The widest tile has no registers for a second set of sums, so it goes by halves.
template <int FORM, int M, int N>
DEVICE void add_by_halves(const problem &p, layout<M, N> &l, int group, int blocks,
                          float (&acc)[N / 2]) {
    float part[N / 4];
    __builtin_assume(blocks > 0);
    ROLLED
    for (int block = 0; block < blocks; block++, l.stages.advance()) {
        barrier_wait(l.stages.full(), l.stages.parity);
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
        for (int left = blocks; left > 0; left -= SHEET_BLOCKS, l.sheets.advance()) {
            barrier_wait(l.sheets.full(), l.sheets.parity);
            const int block = threadIdx.x % SHEET_BLOCKS,
                      slab = threadIdx.x % 32 / SHEET_BLOCKS % (N / 64);
            if (__all_sync(~0U, l.sheet()[block * layout<M, N>::PITCH + M + N + slab] != 0))
                add_run<FORM, scaling::SLABS>(p, l, group, min(left, SHEET_BLOCKS), acc);
            else
                add_run<FORM, scaling::COLUMNS>(p, l, group, min(left, SHEET_BLOCKS), acc);
            __syncwarp();
            if (threadIdx.x % 32 == 0)
                barrier_arrive(l.sheets.empty(), rank);
        }
    }
}

// A thread's share of the scales that do not vary along k: those of its two rows, and of two of the
// tile's columns. They are loaded early, so that the products hide the wait.
struct line_scales {
    float of[2][2] = {{1, 1}, {1, 1}};

    DEVICE line_scales(const problem &p, const place &at) {
        const int first[] = {static_cast<int>(at.row + threadIdx.x % 32 / 4),
                             static_cast<int>(at.column + threadIdx.x % 128)};
        UNROLL
        for (int side = 0; side < 2; side++)
            if (p.scales.of[side].data && !p.scales.has_groups(side))
                for (int i = 0; i < 2; i++)
                    of[side][i] = *reinterpret_cast<const float *>(
                        p.scales.of[side].data + p.item_offset(side, at) +
                        p.scale_offset(side, first[side] + i * (side ? 128 : 8)));
    }

    template <int COUNT>
    DEVICE void apply(const problem &p, float (&acc)[COUNT], float *shared) const {
        UNROLL
        for (int i = 0; i < 4; i++)
            check_scale(of[i / 2][i % 2], p.faults);
        if (p.scales.of[1].row && !p.scales.has_groups(1)) {
            group_sync(threadIdx.x / 128);
            shared[threadIdx.x % 128] = of[1][0];
            shared[threadIdx.x % 128 + 128] = of[1][1];
            group_sync(threadIdx.x / 128);
            UNROLL
            for (int i = 0; i < COUNT; i++) {
                const float2 two =
                    reinterpret_cast<const float2 *>(shared)[i / 4 * 4 + threadIdx.x % 4];
                acc[i] *= of[0][i / 2 % 2] * (i % 2 ? two.y : two.x);
            }
        } else {
            UNROLL
            for (int i = 0; i < COUNT; i++)
                acc[i] *= of[0][i / 2 % 2] * of[1][0];
        }
    }
};

template <int M, int N, class Writer>
__global__ __launch_bounds__(ring<M, N>::THREADS,
                             1) void fp8_kernel(const __grid_constant__ problem p,
                                                const __grid_constant__ Writer writer) {
    using Layout = layout<M, N>;
    constexpr int GROUPS = M / 64;
    // Three warp groups share the 168 registers a thread that each starts with.
    constexpr int PRODUCER_REGISTERS = Layout::TAKES_GROUPS ? 56 : 40,
                  CONSUMER_REGISTERS = (3 * 168 - PRODUCER_REGISTERS) / 2;
    extern __shared__ __align__(1024) char memory[];
    Layout l(memory);
    const schedule &s = p.s;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), group = warp / 4,
              rank = blockIdx.x & (s.cluster - 1);
    if (warp == 0) {
        l.stages.init(1, 4 * GROUPS * s.cluster);
        l.sheets.init(SCALE_WARPS, 4 * GROUPS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    } else if (warp == 1 && elected()) {
        prefetch_map(p.map[0]);
        prefetch_map(p.last_of_a);
        prefetch_map(p.map[1]);
        writer.prefetch();
    }
    job_list<M, N, true> jobs(s);
    job now = {};
    (void)jobs.next(s, rank, now); // Every block has one.
    __syncthreads();
    if (s.cluster > 1)
        cluster_sync();

    const auto for_each_tile = [&](auto work) INLINED {
        await_inputs();
        ROLLED
        do
            work();
        while (jobs.next(s, rank, now));
    };
    if (group == GROUPS) {
        if constexpr (GROUPS == 2)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS));
        if (warp % 4) {
            if constexpr (Layout::TAKES_GROUPS)
                if (p.has_groups())
                    for_each_tile([&] { load_sheets(p, l, now, warp % 4 - 1, rank); });
        } else if (elected()) {
            for_each_tile([&] { load_codes(p, l, now, rank); });
            // The other block arrives on this one's barriers until it has emptied every stage.
            for (int i = 0; i < Layout::STAGES && s.cluster > 1; i++, l.stages.advance())
                barrier_wait(l.stages.empty(), l.stages.parity ^ 1);
        }
    } else {
        if constexpr (GROUPS == 2)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
        for_each_tile([&]() INLINED {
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
    schedule &plan = p.s;
    Writer writer = {};
    TRY(prepare_writer(writer, plan, e));
    plan.down = static_cast<int>(div_up(e.m, M * plan.cluster));
    plan.across = static_cast<int>(div_up(e.sum_columns(), N));
    plan.tiles = plan.down * plan.across * plan.batch[0] * plan.batch[1];
    plan.walk = tile_walk(plan.down, plan.across, plan.band_rows(), plan.batch[0]);
    const int wave = s.on->sm_count / plan.cluster, shared = plan.span ? plan.tiles % wave : 0;
    plan.tiles -= shared;
    plan.shared = shared * plan.blocks;
    plan.rows = static_cast<int>(e.m);
    const int sharers = shared ? div_up(plan.shared, plan.span) : 0,
              blocks = std::max(std::min(plan.tiles, wave), sharers) * plan.cluster;
    return launch(s, fp8_kernel<M, N, Writer>,
                  {blocks, ring<M, N>::THREADS, layout<M, N>::BYTES, plan.cluster}, p, writer);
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

// Multiplies a few rows by many bf16 or f16 weights, as fast as memory gives those.
//
// The kernel is persistent. One warp fills a ring of stages by bulk copies, which run on from tile
// to tile, and the others multiply. The ring takes under half of an SM's shared memory, so that the
// next product can fill its own while this one ends, or while a small kernel between them runs.
#include "backends/cuda/gemm/few_rows.cuh"
#include "backends/cuda/gemm/hopper.cuh"

namespace {

constexpr int WARPS = 4, SLICE = 32, MOST_STAGES = 32;

struct problem {
    operands f;
    int tiles, stages, stage_bytes;
    int lead, ahead, evict;
};

// A stage has the tile's lines of B and then those of A. Their pitch puts the 64 bytes that four
// lanes read beside those of the next line.
template <int ACROSS, int DOWN, int SLICES> struct layout {
    using Sums = few_rows_sums<ACROSS, DOWN>;
    static constexpr int DEPTH = WARPS * SLICES * SLICE, PITCH = 2 * DEPTH + 64;
    static constexpr int SUMS = 16 * MOST_STAGES,
                         SUMS_BYTES = WARPS * sizeof(typename Sums::warp_sums),
                         RING = SUMS + 2 * SUMS_BYTES;
};

// One thread's position in the ring. A stage's barriers say that it is full, and that it is empty.
struct cursor {
    uint32_t barriers;
    int index = 0;
    uint32_t parity = 0;

    DEVICE uint32_t full() const { return barriers + 16 * index; }
    DEVICE uint32_t empty() const { return full() + 8; }
    DEVICE void advance(int stages) {
        parity ^= index == stages - 1;
        index = index == stages - 1 ? 0 : index + 1;
    }
};

DEVICE void copy_bulk(uint32_t to, const char *from, int bytes, uint32_t barrier, uint64_t policy) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1], %2, [%3], %4;" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
                 : "memory");
}

// Asks for the block's stages from `begin` to `end`, or for one operand of them. A lane copies a
// line.
template <class Layout>
DEVICE void fill(const problem &p, uint32_t base, int begin, int end, bool takes_a, bool takes_b,
                 int last, bool to_l2 = false) {
    constexpr int COLUMNS = Layout::Sums::COLUMNS;
    const operands &f = p.f;
    const int lane = threadIdx.x % 32 * (blockDim.x / 32 - WARPS) + threadIdx.x / 32 - WARPS, k = static_cast<int>(f.k),
              rows = static_cast<int>(f.a.lines), in_tile = div_up(k, Layout::DEPTH);
    uint64_t kept;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(kept));
    const uint64_t once = p.evict ? evict_first() : kept;
    cursor c = {base, begin % p.stages, static_cast<uint32_t>(begin / p.stages % 2)};
    ROLLED
    for (int i = begin, tile = begin / in_tile; i < end; tile++) {
        const place at = Layout::Sums::corner(f, blockIdx.x + tile * gridDim.x);
        const char *b = start_of_b(f, at, lane),
                   *a = f.a.data + offset_of(f.a, {lane, 0, {at.batch[0], at.batch[1]}});
        ROLLED
        for (int first = (i - tile * in_tile) * Layout::DEPTH; first < k && i < end;
             first += Layout::DEPTH, i++, c.advance(p.stages)) {
            const int bytes = 2 * min(Layout::DEPTH, k - first);
            const uint32_t to =
                base + Layout::RING + c.index * p.stage_bytes + lane * Layout::PITCH;
            if (to_l2) {
                if (lane < COLUMNS)
                    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(b + 2 * first),
                                 "r"(bytes));
                continue;
            }
            if (takes_b) {
                barrier_wait(c.empty(), c.parity ^ 1);
                if (lane == 0)
                    barrier_expect(c.full(), (COLUMNS + rows) * bytes);
                __syncwarp();
            }
            if (takes_a && lane < rows)
                copy_bulk(to + COLUMNS * Layout::PITCH, a + 2 * first, bytes, c.full(), kept);
            if (takes_b && lane < COLUMNS)
                copy_bulk(to, b + 2 * first, bytes, c.full(), once);
            if (takes_a && i >= last)
                let_next_kernel_start();
        }
    }
}

template <bool F16, int ACROSS, int DOWN, int SLICES>
__global__ __launch_bounds__(32 * (WARPS + 8),
                             2) void streaming_kernel(const __grid_constant__ problem p,
                                                      const __grid_constant__ epilogue e) {
    using Layout = layout<ACROSS, DOWN, SLICES>;
    using Sums = typename Layout::Sums;
    extern __shared__ __align__(128) char memory[];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, k = static_cast<int>(p.f.k);
    cursor c = {shared_address(memory)};
    if (warp == WARPS && lane < p.stages) {
        barrier_init(c.full() + 16 * lane, 1);
        barrier_init(c.empty() + 16 * lane, WARPS);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    __syncthreads();
    if (warp >= WARPS) {
        const int all =
                      div_up(p.tiles - static_cast<int>(blockIdx.x), static_cast<int>(gridDim.x)) *
                      div_up(k, Layout::DEPTH),
                  early = p.f.b_is_ready ? min(all, p.stages) : 0;
        fill<Layout>(p, c.barriers, 0, early, false, true, 0);
        if (p.ahead)
            fill<Layout>(p, c.barriers, early, min(all, early + p.ahead), false, true, 0, true);
        await_kernel_ahead();
        fill<Layout>(p, c.barriers, 0, early, true, false, all - p.lead);
        fill<Layout>(p, c.barriers, early, all, true, true, all - p.lead);
        return;
    }
    await_kernel_ahead();
    const int own = warp * SLICES * SLICE + lane % 4 * 8, g = lane / 4,
              rows = static_cast<int>(p.f.a.lines);
    ROLLED
    for (int tile = blockIdx.x, turn = 0; tile < p.tiles; tile += gridDim.x, turn ^= 1) {
        const place at = Sums::corner(p.f, tile);
        Sums sums;
        ROLLED
        for (int first = 0; first < k; first += Layout::DEPTH, c.advance(p.stages)) {
            const char *stage =
                memory + Layout::RING + c.index * p.stage_bytes + g * Layout::PITCH + 2 * own;
            uint4 w[SLICES][2 * ACROSS], x[SLICES][DOWN];
            barrier_wait(c.full(), c.parity);
            UNROLL
            for (int slice = 0; slice < SLICES; slice++) {
                const auto read = [&](int line, bool exists) {
                    return exists && first + own + slice * SLICE < k
                               ? *reinterpret_cast<const uint4 *>(stage + line * Layout::PITCH +
                                                                  2 * slice * SLICE)
                               : uint4{};
                };
                UNROLL
                for (int j = 0; j < 2 * ACROSS; j++)
                    w[slice][j] = read(8 * j, true);
                UNROLL
                for (int i = 0; i < DOWN; i++)
                    x[slice][i] = read(Sums::COLUMNS + 8 * i, 8 * i + g < rows);
            }
            UNROLL
            for (int slice = 0; slice < SLICES; slice++)
                sums.template add<F16>(w[slice], x[slice]);
            __syncwarp();
            if (lane == 0)
                asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(c.empty())
                             : "memory");
        }
        // With two places for the sums, a warp may go on while another reads the last tile's.
        sums.write(memory + Layout::SUMS + turn * Layout::SUMS_BYTES, WARPS, e, at);
    }
}

template <int ACROSS, int DOWN, int SLICES>
mulacc_status run_tile(const session &s, const operands &f, const epilogue &e) {
    using Layout = layout<ACROSS, DOWN, SLICES>;
    const int tiles = static_cast<int>(Layout::Sums::tiles(f));
    const int stage_bytes = (Layout::Sums::COLUMNS + static_cast<int>(e.m)) * Layout::PITCH;
    const int bytes = knob("KB", 113) * 1024;
    const int stages = std::clamp((bytes - Layout::RING) / stage_bytes, 2, MOST_STAGES);
    const int blocks = div_up(tiles, div_up(tiles, s.on->sm_count * knob("PER", 1)));
    const problem p = {
        f, tiles, stages, stage_bytes, knob("LEAD", 1), knob("AHEAD", 0), knob("EVICT", 1)};
    return launch(s,
                  f.a.type == MULACC_F16 ? streaming_kernel<true, ACROSS, DOWN, SLICES>
                                         : streaming_kernel<false, ACROSS, DOWN, SLICES>,
                  {blocks, 32 * (WARPS + knob("P", 8)), Layout::RING + stages * stage_bytes}, p, e);
}

} // namespace

mulacc_status stream_weights(const session &s, const operands &f, const epilogue &e) {
    const int wide = knob("WIDE", 0);
    if (e.m > 8)
        return (wide ? run_tile<2, 2, 2> : run_tile<1, 2, 4>)(s, f, e);
    return (wide == 1   ? run_tile<2, 1, 2>
            : wide == 2 ? run_tile<1, 1, 8>
                        : run_tile<1, 1, 4>)(s, f, e);
}

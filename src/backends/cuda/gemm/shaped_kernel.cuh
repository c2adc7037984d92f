// This is the shaped pipeline's kernel. It works as that of pipeline.cuh does, but its tile, its
// ring and the division of work among its warp groups are parameters. Only the number of
// accumulators is fixed, and each of the three sizes is compiled in a file of its own.
#pragma once

#include "backends/cuda/gemm/cluster_sums.cuh"
#include "backends/cuda/gemm/matrix_loader.cuh"
#include "backends/cuda/gemm/shaped.cuh"
#include "backends/cuda/gemm/shaped_multiply.cuh"
#include "backends/cuda/gemm/shaped_writer.cuh"

struct shaped_schedule : schedule {
    int height, width, loop;
    int groups, in_turn;
    int lag; // The second group does so many of a tile's last blocks after the first has ended.
    int ring_start, stage_bytes, stages;
    cluster_sums sums;
    // Each block of a deep cluster has so many blocks of k, and so many of them have one more.
    int each, longer;
};

using short_loops =
    main_loops<1, WIDEST_SHORT_TILE, 8, (WIDEST_SHORT_TILE - NARROWEST_TILE) / 8 + 1>;
using wide_loops = main_loops<1, WIDEST_TILE, 16, (WIDEST_TILE - WIDEST_SHORT_TILE) / 16>;
using tall_loops = main_loops<2, WIDEST_SHORT_TILE, 8, WIDEST_SHORT_TILE / 2 / 8>;

// With 128 accumulators the consumers need the registers of a whole warp group of producers.
template <class Loops> constexpr bool trades_registers = !std::is_same_v<Loops, short_loops>;

template <int SIDE, int MOST_BOXES>
DEVICE void produce(const shaped_schedule &s, const matrix_loader &loader, job_list &jobs,
                    ring_position &r) {
    const uint32_t first_stage = r.barriers + s.ring_start + SIDE * s.height * 128;
    jobs.for_each([&](const job &now) INLINED {
        ROLLED
        for (int i = 0; i < now.blocks; i++, r.advance(s.stages)) {
            r.await_empty();
            if constexpr (SIDE == 0)
                barrier_expect(r.full(), loader.stage_bytes);
            loader.load_boxes<SIDE, MOST_BOXES, false>(first_stage + r.index * s.stage_bytes,
                                                       r.full(), now.at, now.first + i, jobs.rank);
        }
    });
    if constexpr (SIDE == 0)
        r.outlast_cluster(s.stages, s.cluster);
}

template <class Loops>
__global__ __launch_bounds__(384,
                             1) void shaped_kernel(const __grid_constant__ shaped_schedule s,
                                                   const __grid_constant__ matrix_loader loader,
                                                   const __grid_constant__ shaped_writer writer) {
    constexpr int SLABS = Loops::SLABS, COUNT = Loops::WIDEST / 2;
    static_assert(WRITER_BYTES + WRITER_EXTRA == shaped_memory::GROUP_BYTES);
    extern __shared__ __align__(1024) char memory[];
    ring_position r = {shared_address(memory)};
    const uint32_t sums_barrier = r.barriers + 16 * shaped_memory::MOST_STAGES;
    const int warp = warp_number(), group = warp / 4;
    const bool is_deep = s.sums.deep > 1;
    if (warp == 0) {
        if (is_deep && threadIdx.x == 0)
            s.sums.init(sums_barrier, s.height);
        r.init(shaped_memory::MOST_STAGES, 1, s.sums.threads / 32 * s.cluster);
    } else if (warp == 1 && elected()) {
        loader.prefetch();
        writer.prefetch();
    }
    job_list jobs(s, s.height, s.width, number_of_cluster());
    const int part = is_deep ? rank_in_cluster() : 0;
    if (is_deep) {
        jobs.now.first = part * s.each + min(part, s.longer);
        jobs.now.blocks = s.each + (part < s.longer);
    }
    await_barriers(s.cluster);

    if (group == s.groups) {
        if constexpr (trades_registers<Loops>)
            register_trade<40>::give();
        if (warp % 4 == 0 && elected())
            produce<0, 4 * SLABS>(s, loader, jobs, r);
        else if (warp % 4 == 1 && elected())
            produce<1, Loops::WIDEST / 64>(s, loader, jobs, r);
    } else {
        if constexpr (trades_registers<Loops>)
            register_trade<40>::take();
        const int first_slab = s.in_turn ? 0 : group * SLABS;
        const uint32_t ring = r.barriers + s.ring_start;
        consumer c = {r,
                      ring + first_slab * SLAB,
                      ring + s.height * 128,
                      s.stages,
                      s.stage_bytes,
                      s.cluster,
                      part,
                      turns(s.in_turn | s.lag, group),
                      s.in_turn ? INT32_MAX
                      : group   ? s.lag
                                : 1};
        char *own = memory + shaped_memory::BARRIER_BYTES + group * shaped_memory::GROUP_BYTES;
        int is_others = s.in_turn & group;
        // A loop leaves the accumulators past its width as they are. If those had no value, ptxas
        // would keep a set for each loop.
        float acc[SLABS * COUNT] = {};
        jobs.for_each([&](job &now) INLINED {
            if (is_others) {
                c.skip(now.blocks, s.stages);
            } else {
                now.at.row += 64 * first_slab + 16 * (warp % 4);
                now.at.column += part * s.sums.share;
                uint2 begun[SLABS];
                UNROLL
                for (int i = 0; i < SLABS; i++)
                    begun[i] = writer.begin<2 * COUNT>(
                        {now.at.row + 64 * i, now.at.column, {now.at.batch[0], now.at.batch[1]}});
                __syncwarp();
                Loops::run(s.loop, c, now.blocks, acc);
                const bool writes =
                    is_deep ? s.sums.join<SLABS>(memory + s.ring_start, sums_barrier, part, acc)
                            : !s.span || join_sums<8, SLABS>(s, now, warp, acc, s.width / 2);
                UNROLL
                for (int i = 0; i < SLABS; i++, now.at.row += 64)
                    if (writes && now.at.row - 16 * (warp % 4) < s.rows)
                        writer.write<SLABS * COUNT>(
                            now.at, warp % 4, begun[i],
                            reinterpret_cast<float(&)[COUNT]>(acc[i * COUNT]), own,
                            own + WRITER_BYTES);
            }
            is_others ^= s.in_turn;
            __syncwarp(); // which lets ptxas keep the ring in uniform registers
        });
        await_stores<0>();
    }
}

// Fills in the plan's loop and the writer's width, and launches so many blocks.
template <class Loops>
mulacc_status launch_shaped(const session &s, int blocks, shaped_schedule &plan,
                            const matrix_loader &loader, shaped_writer &writer) {
    plan.loop = Loops::number_of(plan.width, plan.kind, plan.form);
    writer.narrower = static_cast<uint8_t>(Loops::WIDEST - plan.sums.share);
    return launch(s, shaped_kernel<Loops>,
                  {blocks, 128 * plan.groups + (trades_registers<Loops> ? 128 : 64),
                   plan.ring_start + plan.stages * plan.stage_bytes, plan.cluster * plan.sums.deep},
                  plan, loader, writer);
}

using shaped_launcher = mulacc_status(const session &s, int blocks, shaped_schedule &plan,
                                      const matrix_loader &loader, shaped_writer &writer);
shaped_launcher launch_short_tiles, launch_wide_tiles, launch_tall_tiles;

// Returns the kernel of the wide tiles, for asking about its occupancy.
const void *wide_tiles_kernel();

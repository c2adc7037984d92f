// This is the persistent, warp-specialised wgmma kernel. One thread of the last warp group fills a
// ring of stages by TMA, and each of the other groups multiplies 64 rows of the block's tiles.
//
// A Loader has prefetch(), bytes<M, N>() and load<M, N>(stage, barrier, tile, block, cluster,
// rank). A Writer has prefetch(), and begin<N>(at) and write(at, begun, acc, memory) for a warp's
// 16 rows.
#pragma once

#include "backends/cuda/gemm/hopper.cuh"
#include "backends/cuda/gemm/stream_k.cuh"

// Finds what `tile_at` does, without dividing. The Tensor Cores wait for this between two tiles.
struct tile_walk {
    divisor item, first_axis, band, height[2]; // The second height is the last band's.
    int whole_bands = 0;

    tile_walk() = default;
    tile_walk(int rows, int columns, int band_rows, int first_size)
        : item(int64_t{rows} * columns), first_axis(first_size),
          band(int64_t{std::min(band_rows, rows)} * columns), height{divisor(band_rows),
                                                                     divisor(rows % band_rows)},
          whole_bands(rows / band_rows) {}

    DEVICE place at(int index) const {
        int number = item.take(index), column = band.take(number);
        const int first = first_axis.take(index),
                  row = (number < whole_bands ? height[0] : height[1]).take(column);
        return {number * static_cast<int>(height[0].by) + row, column, {first, index}};
    }
};

// A cluster has one, two or four blocks. Those whose tiles are one above the other each load a part
// of their B, and those that are abreast a part of their A.
struct schedule {
    int down, across; // counting a cluster's tiles as one
    int batch[2], tiles, cluster;
    int blocks, chunk; // of 128 bytes of k: in all, and for each item if k is split
    instruction kind;
    int form;
    // With a span, the tiles after the first `tiles` are shared. They have `shared` blocks in all.
    int span = 0;
    passed_sums passed = {};
    int shared = 0, rows = 0;
    int abreast = 1, wave = 0; // The second counts clusters, if they cannot fill every SM.
    int narrower = 0; // Tiles have so many columns fewer than N, for a loader that narrows.
    tile_walk walk = {};

    __host__ __device__ int stacked() const { return cluster >> abreast / 2; }
    __host__ __device__ int band_rows() const { return 16 >> stacked() / 2; }
};

// A loader whose items have different lengths of k overloads this.
template <class Loader> DEVICE int blocks_of(const Loader &, const place &, int blocks) {
    return blocks;
}

// A loader that can narrow the tiles of 16-bit products specialises this.
template <class Loader> constexpr bool narrows = false;

// One thread cannot keep the smallest tiles fed. A loader that specialises this has a thread for A
// and one for B, which call its load_side<SIDE, LINES>.
template <class Loader> constexpr bool loads_apart = false;

// ptxas serialises the products of a lambda that is left as a function.
#define INLINED __attribute__((always_inline))

struct job {
    place at;
    int first, blocks;
};

// A loader may overload this to return what loads one job's blocks, in order, and keeps state.
template <int M, int N, class Loader>
DEVICE const Loader &cursor_of(const Loader &loader, const job &) {
    return loader;
}

// With WALKS, the schedule's `walk` has been filled in.
template <int M, int N, bool WALKS = false>
DEVICE job job_of(const schedule &s, int index, int rank) {
    place at;
    const int stacked = s.stacked();
    if constexpr (WALKS)
        at = s.walk.at(index);
    else
        tile_at<unsigned>(index, s.down, s.across, s.band_rows(), s.batch, at);
    at.row = (static_cast<int>(at.row) * stacked + (rank & (stacked - 1))) * M;
    at.column =
        (static_cast<int>(at.column) * s.abreast + (rank >> stacked / 2)) * (N - s.narrower);
    const int first = s.chunk * at.batch[0];
    return {at, first, s.chunk ? min(s.chunk, s.blocks - first) : s.blocks};
}

// Steps through a thread block's whole tiles, and then back through its span of the shared ones.
template <int M, int N, bool WALKS = false> struct job_list {
    int index, end;

    static DEVICE int cluster_of(const schedule &s) { return blockIdx.x >> s.cluster / 2; }

    DEVICE explicit job_list(const schedule &s)
        : index(cluster_of(s)), end(min((index + 1) * s.span, s.shared)) {}

    DEVICE bool next(const schedule &s, int rank, job &now) {
        const int begin = cluster_of(s) * s.span;
        const bool is_whole = index < s.tiles;
        if (!is_whole && end <= begin)
            return false;
        const int tile = is_whole ? 0 : static_cast<unsigned>(end - 1) / s.blocks;
        now = job_of<M, N, WALKS>(s, is_whole ? index : s.tiles + tile, rank);
        if (is_whole) {
            index += gridDim.x >> s.cluster / 2;
        } else {
            now.first = max(begin - tile * s.blocks, 0);
            now.blocks = end - tile * s.blocks - now.first;
            end -= now.blocks;
        }
        return true;
    }
};

// Passes on a warp's sums if they stop short of the tile's end, and else adds those that were
// passed to it. Returns whether they are then to be written.
template <int WARPS, class V, int COUNT>
DEVICE bool join_sums(const schedule &s, const job &now, int warp, V (&acc)[COUNT]) {
    const bool reaches_end = now.first + now.blocks == s.blocks;
    if (now.at.row < s.rows) {
        int slot = blockIdx.x * WARPS + warp;
        if (!reaches_end)
            s.passed.put(slot, acc);
        ROLLED
        for (int left = reaches_end ? now.first : 0; left > 0; left -= s.span)
            s.passed.add(slot -= s.cluster * WARPS, acc);
    }
    return reaches_end;
}

constexpr int WRITER_BYTES = 4 * 4096, WRITER_EXTRA = 1024; // for each warp group

// The ring of stages in shared memory, and one thread's position in it. A stage holds one block of
// k for A and for B. It has one barrier that says it is full and one that says it is empty. The
// ring takes what is left of the 227 KiB that Hopper gives a thread block.
template <int M, int N> struct ring {
    static constexpr int GROUPS = M / 64, STAGE = (M + N) * 128, THREADS = 128 * (GROUPS + 1);
    static constexpr int STAGES =
        std::min(13, (227 * 1024 - 256 - GROUPS * (WRITER_BYTES + WRITER_EXTRA)) / STAGE);
    static constexpr int WRITERS = STAGES * STAGE, EXTRAS = WRITERS + GROUPS * WRITER_BYTES;
    static constexpr int BARRIERS = EXTRAS + GROUPS * WRITER_EXTRA, BYTES = BARRIERS + 16 * STAGES;

    uint32_t base, index = 0, parity = 0;

    DEVICE uint32_t stage() const { return base + index * STAGE; }
    DEVICE uint32_t full() const { return base + BARRIERS + 16 * index; }
    DEVICE uint32_t empty() const { return full() + 8; }
    DEVICE void advance() {
        parity ^= index == STAGES - 1;
        index = index == STAGES - 1 ? 0 : index + 1;
    }
};

// Loads this block's share of B, whose box at a line is `corner(line)`. An odd number of slabs is
// shared by halves.
template <int N, class Corner>
DEVICE void load_shared(uint32_t to, const CUtensorMap &map, uint32_t barrier, int cluster,
                        int rank, Corner corner) {
    UNROLL
    for (int i = 0; i < N / 64; i++) {
        int4 from = corner(64 * i);
        const int half = N / 64 % 2 ? rank : 0;
        from.y += 32 * half;
        if (N / 64 % 2 || (i & (cluster - 1)) == rank)
            load_box(to + i * SLAB + half * SLAB / 2, map, from, barrier, cluster > 1);
    }
}

inline int shared_box_rows(int tile, int cluster) {
    return PIPELINE_TILES[tile].n / 64 % 2 ? 64 / cluster : 64;
}

// Tells the producer in each block of the cluster that this warp has finished with a stage.
DEVICE void release(uint32_t empty, int cluster) {
    if (threadIdx.x % 32 < cluster)
        barrier_arrive(empty, threadIdx.x % 32);
}

// Consumes so many stages into `acc`. `issue(a, b, block)` starts the products of one.
template <int M, int N, class V, class Issue>
DEVICE void consume(ring<M, N> &r, int group, int blocks, int cluster, V (&acc)[N / 2],
                    Issue issue) {
    uint32_t previous = 0;
    __builtin_assume(blocks > 0); // a path around the loop would make ptxas serialise the products
    ROLLED
    for (int block = 0; block < blocks; block++, r.advance()) {
        const uint64_t a = descriptor(r.stage() + group * SLAB),
                       b = descriptor(r.stage() + M * 128);
        barrier_wait(r.full(), r.parity);
        wgmma_fence();
        issue(a, b, block);
        wgmma_commit();
        wgmma_wait<1>();
        if (block)
            release(previous, cluster);
        previous = r.empty();
    }
    wgmma_wait<0>();
    pin(acc);
    release(previous, cluster);
}

template <instruction KIND, int FORM, int NARROWER = 0, int M, int N, class V>
DEVICE void multiply(ring<M, N> &r, int group, int blocks, int cluster, V (&acc)[N / 2]) {
    constexpr bool TAKES_MN_MAJOR = KIND != instruction::INTEGER;
    constexpr int A_STEP = TAKES_MN_MAJOR && FORM & 1 ? 16 * 128 : 32,
                  B_STEP = TAKES_MN_MAJOR && FORM & 2 ? 16 * 128 : 32;
    consume(r, group, blocks, cluster, acc, [&](uint64_t a, uint64_t b, int block) {
        UNROLL
        for (int i = 0; i < 4; i++)
            wgmma<KIND, FORM>(reinterpret_cast<V(&)[(N - NARROWER) / 2]>(acc), a + i * A_STEP / 16,
                              b + i * B_STEP / 16, block | i);
    });
}

// A block is 16 leading parts and their 16 remainders. The Tensor Core rounds toward zero as it
// accumulates, so it is given only short runs, with the small terms first.
template <int M, int N>
DEVICE void multiply_split(ring<M, N> &r, int group, int blocks, int cluster, float (&acc)[N / 2]) {
    constexpr int RUN = 2;
    float part[N / 2];
    UNROLL
    for (float &sum : acc)
        sum = 0;
    ROLLED
    for (int first = 0; first < blocks; first += RUN) {
        const int run = min(RUN, blocks - first);
        consume(r, group, run, cluster, part, [&](uint64_t a, uint64_t b, int block) {
            UNROLL
            for (int i = 0; i < 6; i++)
                wgmma<instruction::TF32, 0>(part, a + i % 2 * 2 + (i / 2 == 0) * 4,
                                            b + i % 2 * 2 + (i / 2 == 1) * 4, block | i);
        });
        UNROLL
        for (int i = 0; i < N / 2; i++)
            acc[i] += part[i];
    }
}

template <instruction KIND, class... Arguments>
DEVICE void multiply_form(int form, Arguments &...arguments) {
    if (form == 0)
        multiply<KIND, 0>(arguments...);
    else if (form == 1)
        multiply<KIND, 1>(arguments...);
    else if (form == 2)
        multiply<KIND, 2>(arguments...);
    else
        multiply<KIND, 3>(arguments...);
}

// A 16-bit loop's number holds its form, then how many units narrower it is, and then whether it
// is f16's. Comparing one number gives one jump, where a choice for each would give three.
template <int WIDTHS, int LOOP = 0, class... Arguments>
DEVICE void multiply_halves(int loop, Arguments &...arguments) {
    constexpr instruction KIND = LOOP < 4 * WIDTHS ? instruction::BF16 : instruction::F16;
    if constexpr (LOOP + 1 < 8 * WIDTHS)
        if (loop != LOOP)
            return multiply_halves<WIDTHS, LOOP + 1>(loop, arguments...);
    multiply<KIND, LOOP % 4, LOOP / 4 % WIDTHS * WIDTH_UNIT>(arguments...);
}

// One kernel holds every instruction's loop, since the code that writes a tile is far longer.
template <bool NARROWS = false, int M, int N, class V>
DEVICE void multiply_any(const schedule &s, ring<M, N> &r, int group, int blocks, V (&acc)[N / 2]) {
    [[maybe_unused]] constexpr int WIDTHS = NARROWS ? 64 / WIDTH_UNIT : 1;
    if constexpr (std::is_integral_v<V>)
        multiply_form<instruction::INTEGER>(s.form, r, group, blocks, s.cluster, acc);
    else if (s.kind == instruction::BF16 || s.kind == instruction::F16)
        multiply_halves<WIDTHS>(s.form + s.narrower / (WIDTH_UNIT / 4) +
                                    (s.kind == instruction::F16) * 4 * WIDTHS,
                                r, group, blocks, s.cluster, acc);
    else if (N > 128 || s.kind == instruction::TF32)
        multiply<instruction::TF32, 0>(r, group, blocks, s.cluster, acc);
    else if constexpr (N <= 128)
        multiply_split(r, group, blocks, s.cluster, acc);
}

template <int M, int N, class V, class Loader, class Writer>
__global__ __launch_bounds__(ring<M, N>::THREADS,
                             1) void pipeline_kernel(const __grid_constant__ schedule s,
                                                     const __grid_constant__ Loader loader,
                                                     const __grid_constant__ Writer writer) {
    using Ring = ring<M, N>;
    extern __shared__ __align__(1024) char memory[];
    Ring r = {shared_address(memory)};
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), group = warp / 4,
              rank = blockIdx.x & (s.cluster - 1);
    if (warp == 0) {
        if (threadIdx.x < 2 * Ring::STAGES) // Full and empty barriers alternate.
            barrier_init(r.full() + 8 * threadIdx.x,
                         threadIdx.x % 2 ? 4 * Ring::GROUPS * s.cluster : 1);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    } else if (warp == 1 && elected()) {
        loader.prefetch();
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
        do {
            now.blocks = blocks_of(loader, now.at, now.blocks);
            work();
        } while (jobs.next(s, rank, now));
    };
    if (group == Ring::GROUPS) {
        if constexpr (Ring::GROUPS == 2)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        const auto produce = [&](auto side) INLINED {
            constexpr int SIDE = decltype(side)::value;
            for_each_tile([&]() INLINED {
                auto &&cursor = cursor_of<M, N>(loader, now);
                ROLLED
                for (int i = 0; i < now.blocks; i++, r.advance()) {
                    barrier_wait(r.empty(), r.parity ^ 1);
                    if constexpr (SIDE == 0)
                        barrier_expect(r.full(), loader.template bytes<M, N>());
                    if constexpr (loads_apart<Loader>)
                        cursor.template load_side<SIDE, SIDE ? N : M>(
                            r.stage() + SIDE * M * 128, r.full(), now.at, now.first + i, rank);
                    else
                        cursor.template load<M, N>(r.stage(), r.full(), now.at, now.first + i,
                                                   s.cluster, rank);
                }
            });
            // The others arrive on this block's barriers until they have emptied every stage.
            for (int i = 0; SIDE == 0 && i < Ring::STAGES && s.cluster > 1; i++, r.advance())
                barrier_wait(r.empty(), r.parity ^ 1);
        };
        if (warp % 4 == 0 && elected())
            produce(std::integral_constant<int, 0>{});
        else if constexpr (loads_apart<Loader>)
            if (warp % 4 == 1 && elected())
                produce(std::integral_constant<int, 1>{});
    } else {
        if constexpr (Ring::GROUPS == 2)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        for_each_tile([&]() INLINED {
            V acc[N / 2];
            now.at.row += 16 * warp;
            const auto begun = writer.template begin<N>(now.at);
            __syncwarp();
            multiply_any<narrows<Loader>>(s, r, group, now.blocks, acc);
            if (!s.span || join_sums<4 * Ring::GROUPS>(s, now, warp, acc))
                writer.write(now.at, begun, acc, memory + Ring::WRITERS + warp * (WRITER_BYTES / 4),
                             memory + Ring::EXTRAS + group * WRITER_EXTRA);
            __syncwarp(); // which lets ptxas keep the ring in uniform registers
        });
        await_stores<0>();
    }
}

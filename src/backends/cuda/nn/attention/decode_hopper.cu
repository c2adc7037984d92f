// Decoding on Hopper, as in decode.cuh, but with the TMA filling a ring of buffers for each warp.
// That keeps more bytes in flight with far fewer instructions. Two blocks fit in an SM, so those of
// the next call start while these run. A few parts of the keys are a cluster, and need no second
// kernel.
//
// The tiles of a dense cache are counted back from its last key in use, so that no later one is
// read. Those of a paged cache keep to the pages, and may take in the unused end of the last.
#include <cooperative_groups.h>

#include <iterator>

#include "backends/cuda/nn/attention/maps.cuh"
#include "backends/cuda/nn/attention/partial.cuh"

namespace {

struct decoding_plan {
    operand_map k, v;
    tiled_plan tiled;
};

// A warp's units are the keys of its first tile, their values, the keys of its next, and so on.
template <class T, int WIDTH, int WARPS, int KEYS, int BUFFERS> struct ring {
    static constexpr int UNIT = KEYS * WIDTH * sizeof(T), BYTES = BUFFERS * UNIT;
    static constexpr int QUERIES = WARPS * BYTES,
                         INBOX = QUERIES + DECODING_ROWS * padded<T, WIDTH>::PITCH,
                         BARRIERS = INBOX + CLUSTER_RESULTS * partial_floats(WIDTH) * sizeof(float),
                         ALL_BYTES = BARRIERS + 8 * WARPS * BUFFERS;
};

// A weight of 0 would spread a NaN from the unused end of a page.
template <int WIDTH, int KEYS> DEVICE void clear_values(char *tile, int first_unused) {
    ROLLED
    for (int i = first_unused * WIDTH / 8 + threadIdx.x % 32; i < KEYS * WIDTH / 8; i += 32)
        *reinterpret_cast<uint4 *>(tile +
                                   swizzled<KEYS>::offset(i / (WIDTH / 8), i % (WIDTH / 8))) = {};
    publish_shared();
    __syncwarp();
}

template <class T, int WIDTH, int WARPS, int KEYS, int BUFFERS>
__global__ __launch_bounds__(32 * WARPS,
                             2) void hopper_decoding(const __grid_constant__ decoding_plan whole) {
    using layout = ring<T, WIDTH, WARPS, KEYS, BUFFERS>;
    constexpr int FLOATS = partial_floats(WIDTH);
    extern __shared__ __align__(1024) char shared[];
    const tiled_plan &plan = whole.tiled;
    const attention_problem &p = plan.p;
    const int warp = warp_number();
    char *const buffers = shared + warp * layout::BYTES;
    const uint32_t barriers = shared_address(shared + layout::BARRIERS) + 8 * BUFFERS * warp;
    const bool is_cluster = plan.parts > 1 && !plan.partials, counts_back = !p.page_table.data;
    const block_place place = block_place::of_decoding(plan);
    if (elected()) {
        UNROLL
        for (int i = 0; i < BUFFERS; i++)
            barrier_init(barriers + 8 * i, 1);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        prefetch_map(warp % 2 ? whole.v.map : whole.k.map);
    }
    __syncwarp();
    // No block may write to another's memory before that has started.
    if (is_cluster)
        cluster_sync();
    await_inputs();

    const auto job = tiled_job<KEYS>::find(plan, place, counts_back);
    if (job.count <= 0)
        return;
    if (warp == WARPS - 1)
        stage_queries<T, WIDTH>(plan, job, shared + layout::QUERIES, 0);
    commit_copies();

    int issued = 0, buffer = 0, parity = 0;
    const auto fill = [&](int into) {
        const int tile = job.begin + warp + issued / 2 * WARPS;
        const operand_map &from = issued++ % 2 ? whole.v : whole.k;
        if (tile >= job.end)
            return;
        // The page table is read for all the bands first, since no load can be moved past a copy.
        row_place at[KEYS / BAND];
        UNROLL
        for (int band = 0; band < KEYS / BAND; band++)
            at[band] = place_of_band(p, job.of.item, job.key_head,
                                     static_cast<uint32_t>(job.first_key(tile)) + BAND * band,
                                     job.seen_by_any);
        if (elected()) {
            barrier_expect(barriers + 8 * into, layout::UNIT);
            UNROLL
            for (int i = 0; i < KEYS / BAND * WIDTH / 64; i++) {
                const int band = i / (WIDTH / 64), slab = i % (WIDTH / 64);
                load_box(shared_address(buffers) + into * layout::UNIT +
                             (slab * KEYS + band * BAND) * 128,
                         from.map, from.box_at(at[band], slab), barriers + 8 * into, false);
            }
        }
    };
    const auto await_unit = [&] {
        barrier_wait(barriers + 8 * buffer, parity);
        return buffers + buffer * layout::UNIT;
    };
    // The products have used what they loaded from the buffer by the time that its refill is
    // issued.
    const auto release_unit = [&] {
        __syncwarp();
        fill(buffer);
        parity ^= ++buffer == BUFFERS;
        buffer = buffer == BUFFERS ? 0 : buffer;
    };
    ROLLED
    for (int i = 0; i < BUFFERS; i++)
        fill(i);
    await_copies<0>();
    __syncthreads();

    online_softmax<T> softmax[1];
    float results[1][WIDTH / 2] = {};
    ROLLED
    for (int tile = job.begin + warp; tile < job.end; tile += WARPS) {
        float scores[1][KEYS / 2] = {};
        products<T>::template add_scores<WIDTH, swizzled<KEYS>>(scores, shared + layout::QUERIES,
                                                                await_unit());
        pin(scores[0]);
        release_unit();
        weigh_tile<false>(plan, job, threadIdx.x % 32 / 4, tile, scores[0], softmax[0]);
        char *const values = await_unit();
        if (job.seen_by_any.end - job.first_key(tile) < KEYS)
            clear_values<WIDTH, KEYS>(values, job.seen_by_any.end - job.first_key(tile));
        products<T>::template add_values<swizzled<KEYS>>(results, softmax, scores, values);
        pin(results[0]);
        release_unit();
    }

    // In a cluster, the blocks are dealt the rows, and each sends the others their parts.
    float *const inbox = reinterpret_cast<float *>(shared + layout::INBOX);
    const auto cluster = cooperative_groups::this_cluster();
    join_warps<WARPS, layout::BYTES>(
        plan, job.count, results[0], softmax[0], shared, warp, [&](int row, const auto &sum) {
            int round = row;
            const int owner = plan.by_parts.take(round);
            if (plan.parts == 1)
                sum.template finish<T>(plan, job, row);
            else if (is_cluster)
                sum.store(cluster.map_shared_rank(
                    inbox + (round * plan.parts + place.part) * FLOATS, owner));
            else
                sum.store(partial_of(plan, job.first_partial + row, place.part));
        });
    if (!is_cluster)
        return;
    cluster.sync();
    ROLLED
    for (int first = warp * plan.parts; first + place.part < job.count;
         first += WARPS * plan.parts) {
        auto sum = partial<WIDTH>::none();
        sum.template add<LARGEST_CLUSTER>(inbox + first * FLOATS, FLOATS, plan.parts, plan.unit);
        sum.template finish<T>(plan, job, first + place.part);
    }
}

template <auto kernel> mulacc_status run(const session &s, const tiled_plan &plan, shape grid) {
    decoding_plan whole = {{}, {}, plan};
    TRY(map_cache(&whole.k, &whole.v, plan.p, BAND));
    return launch(s, kernel, grid, whole);
}

template <class T, int WIDTH, int WARPS, int KEYS, int BUFFERS>
constexpr tiled_shape shape_of(const char *name) {
    return {std::is_same_v<T, __half> ? MULACC_F16 : MULACC_BF16,
            WIDTH,
            DECODING_ROWS,
            WARPS * KEYS,
            32 * WARPS,
            ring<T, WIDTH, WARPS, KEYS, BUFFERS>::ALL_BYTES,
            name,
            run<hopper_decoding<T, WIDTH, WARPS, KEYS, BUFFERS>>};
}

template <class T> tiled_shapes shapes_for() {
    static const tiled_shape shapes[] = {shape_of<T, 64, 4, 64, 3>("tma_16x256x64"),
                                         shape_of<T, 128, 4, 32, 3>("tma_16x128x128"),
                                         shape_of<T, 256, 3, 16, 3>("tma_16x48x256")};
    return {shapes, shapes + std::size(shapes)};
}

} // namespace

tiled_shapes hopper_decoding_shapes(mulacc_type type) {
    return type == MULACC_F16 ? shapes_for<__half>() : shapes_for<__nv_bfloat16>();
}

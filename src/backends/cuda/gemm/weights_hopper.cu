// Multiplies 16-bit rows by quantised weights with wgmma.
//
// Only wgmma's A may come from registers, so the product is transposed. Each warp decodes its own
// strip of weights, a batch of fragments at a time, while the Tensor Cores multiply the batch
// before. The last warp group feeds the others: it has a warp for the weights of each, and one for
// the rows that they share.
//
// A wgmma of N rows takes N / 2 cycles, and other instructions can issue in only half of those. So
// decoding is hidden from about 160 rows on, and below that every instruction counts.
#include "backends/cuda/gemm/stream_k.cuh"
#include "backends/cuda/gemm/weights_boxes.cuh"
#include "backends/cuda/gemm/weights_jobs.cuh"
#include "backends/cuda/gemm/weights_terms.cuh"
#include "backends/cuda/gemm/weights_writer.cuh"

#include <iterator>

namespace {

// clang-format off
#define FROM_REGISTERS(n, count, inputs, type)                                                     \
    if constexpr (COUNT == count)                                                                  \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type               \
                     " {" NAMES_##count "}, " inputs ", 1, 1, 0;"                                  \
                     : "=r"(unused[0]), "=r"(unused[1]), "=r"(unused[2]), ACC_##count("+f")        \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{ADDS}))
#define ANY_FROM_REGISTERS(type)                                                                   \
    FROM_REGISTERS(16, 8, "{%11,%12,%13,%14}, %15, %16", type);                                    \
    FROM_REGISTERS(32, 16, "{%19,%20,%21,%22}, %23, %24", type);                                   \
    FROM_REGISTERS(64, 32, "{%35,%36,%37,%38}, %39, %40", type);                                   \
    FROM_REGISTERS(96, 48, "{%51,%52,%53,%54}, %55, %56", type);                                   \
    FROM_REGISTERS(128, 64, "{%67,%68,%69,%70}, %71, %72", type);                                  \
    FROM_REGISTERS(160, 80, "{%83,%84,%85,%86}, %87, %88", type);                                  \
    FROM_REGISTERS(192, 96, "{%99,%100,%101,%102}, %103, %104", type);                             \
    FROM_REGISTERS(256, 128, "{%131,%132,%133,%134}, %135, %136", type)

template <class T, bool ADDS, int COUNT>
DEVICE void multiply_fragment(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b) {
    uint32_t unused[3]; // The accumulators' names start after these.
    if constexpr (pairs<T>::F16) { ANY_FROM_REGISTERS("f16"); } else { ANY_FROM_REGISTERS("bf16"); }
}
// clang-format on

constexpr int STRIPS = 4, POSITIONS = 16 * STRIPS; // of a warp group
constexpr int ROWS_WARP = 3;                       // of the feeding group

struct row_ring : ring_cursor {
    uint32_t start, all_barriers; // For a warp that multiplies, `start` is as in a descriptor.

    DEVICE stage_barriers barriers() const {
        return {all_barriers + stage_barriers::BYTES * index};
    }
};

struct weight_ring : ring_cursor {
    uint32_t start;

    DEVICE uint32_t codes(const wgmma_sharing &how) const {
        return start + index * how.stage_bytes;
    }
    static DEVICE stage_barriers barriers(uint32_t codes, coding kind) {
        return {codes + STRIPS * strip_bytes(kind)};
    }
    static DEVICE uint32_t scales(uint32_t codes, coding kind) {
        return barriers(codes, kind).full + BOX_ALIGNMENT;
    }
};

// What a warp that multiplies keeps from tile to tile.
struct consumer {
    row_ring rows;
    weight_ring weights;
    scale_reader scales;
    uint32_t terms;
    int strip;
};

// Makes ptxas see that these fragments come round a loop. If it finds that out only from the
// wgmmas that are still reading them, it keeps every coding's from tile to tile, and runs out of
// registers. The stores never happen.
template <int COUNT> DEVICE void carry(const uint32_t (&a)[COUNT][4], bool never) {
    UNROLL
    for (const auto &v : a)
        asm volatile(
            "{.reg .pred p; setp.ne.b32 p, %4, 0; @p st.shared.v4.b32 [%0], {%0,%1,%2,%3};}"
            :
            : "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]), "r"(int{never}));
}

// Multiplies the next so many chunks.
template <coding KIND, class T, int N, bool BY_CHUNKS>
DEVICE void multiply_strip(const weights_product &p, const wgmma_sharing &how, consumer &c,
                           int chunks, scale_check &check, float (&total)[N / 2]) {
    constexpr bool EXACT = scales_sums(KIND, BY_CHUNKS, N);
    // A longer batch hides more latency, where there are registers for it.
    constexpr int BATCH = N <= 64 && (BY_CHUNKS || !EXACT) ? 4 : 2;
    // Whether a chunk's last batch is still being multiplied while the next chunk is begun. That
    // takes more instructions, which a shorter tile cannot spare.
    constexpr bool OVERLAPS = N > 128;
    constexpr int IN_STAGE = 4 * slabs_in_stage(N);
    using Strip = strip_decoder<KIND, T, true>;
    const typename Strip::constants constants(p.w, c.strip, STRIPS);
    const float table = KIND == coding::TABLE ? p.w.table[threadIdx.x % 16] : 0;
    const terms_memory<KIND> memory(c.terms);
    const bool leads = threadIdx.x % 32 == 0;

    // A group's sums are scaled only when the next group needs their registers.
    [[maybe_unused]] float sum[N / 2];
    const auto finish_group = [&](uint4 group) {
        wgmma_wait<0>();
        if constexpr (EXACT) {
            pin(sum);
            UNROLL
            for (int i = 0; i < N / 2; i++)
                total[i] += __uint_as_float(i & 2 ? group.z : group.x) * sum[i];
        }
        pin(total);
    };
    uint32_t taken = 0; // the barrier of the last stage of rows
    bool gives_back = false;
    [[maybe_unused]] uint32_t last[BATCH][4] = {};
    ROLLED
    do {
        const uint32_t codes = c.weights.codes(how);
        const stage_barriers of_weights = weight_ring::barriers(codes, KIND);
        barrier_wait(of_weights.full, c.weights.parity);
        c.weights.advance(how.weight_stages);
        const strip_terms<KIND, T, EXACT, BY_CHUNKS> terms(
            p, c.scales, weight_ring::scales(codes, KIND), 0, memory, check);
        if (!BY_CHUNKS)
            __syncwarp();
        Strip strip(constants, codes);
        uint4 own = {};
        uint64_t rows;
        UNROLL
        for (int first = 0; first < FRAGMENTS; first += BATCH) {
            const bool starts_group = EXACT && (!BY_CHUNKS || first == 0);
            const uint4 before = own;
            uint32_t a[BATCH][4];
            UNROLL
            for (int i = 0; i < BATCH; i++)
                decode_fragment<T, EXACT>(strip, terms, first + i, table, own, a[i]);
            UNROLL
            for (auto &fragment : a)
                pin(fragment);
            if (starts_group && first)
                finish_group(before);
            if (first % IN_STAGE == 0) {
                barrier_wait(c.rows.barriers().full, c.rows.parity);
                // Only the low word of a descriptor changes.
                rows = descriptor(0) >> 32 << 32 |
                       (c.rows.start + c.rows.index * (row_stage_bytes(N) / 16));
            }
            wgmma_fence();
            UNROLL
            for (int i = 0, f = first % IN_STAGE; i < BATCH; i++, f++) {
                const uint64_t b = rows + (f / 4 * N * 128 + f % 4 * 32) / 16;
                if (starts_group && i == 0)
                    multiply_fragment<T, false>(sum, a[i], b);
                else
                    multiply_fragment<T, true>(EXACT ? sum : total, a[i], b);
            }
            wgmma_commit();
            if (first + BATCH == FRAGMENTS)
                arrive_if(of_weights.empty(), leads);
            if (OVERLAPS || (first && first + BATCH < FRAGMENTS))
                wgmma_wait<1>();
            if (OVERLAPS && first == 0)
                carry(last, how.parts == 0);
            if (first % IN_STAGE == 0) {
                if (OVERLAPS || first)
                    arrive_if(taken, gives_back);
                taken = c.rows.barriers().empty();
                gives_back = leads;
                c.rows.advance(how.row_stages);
            }
            if (first + BATCH == FRAGMENTS)
                memcpy(last, a, sizeof last);
        }
        if (!OVERLAPS) {
            finish_group(own);
            arrive_if(taken, leads);
        }
    } while (--chunks);
    if (OVERLAPS) {
        finish_group({});
        arrive_if(taken, leads);
    }
}

template <int N>
DEVICE void feed_rows(const device_matrix &a, const wgmma_sharing &how, const CUtensorMap &map,
                      const place &at, const job &now, row_ring &r) {
    constexpr int SLABS = slabs_in_stage(N);
    ROLLED
    for (int slab = 2 * now.begin; slab < 2 * now.end; slab += SLABS, r.advance(how.row_stages)) {
        const stage_barriers b = r.barriers();
        barrier_wait(b.empty(), r.parity ^ 1);
        barrier_expect(b.full, row_stage_bytes(N));
        UNROLL
        for (int i = 0; i < SLABS; i++)
            load_box(r.start + (SLABS * r.index + i) * N * 128, map,
                     {(slab + i) * HALF_CHUNK, static_cast<int>(at.row),
                      a.batch[0] ? at.batch[0] : 0, a.batch[1] ? at.batch[1] : 0},
                     b.full, false);
    }
}

// Without BOXED the whole warp runs this, and a stage also waits for each lane's scales.
template <bool BOXED>
DEVICE void feed_weights(const weights_product &p, const wgmma_sharing &how,
                         const weight_maps &maps, const place &at, const job &now, weight_ring &r) {
    const int code_bytes = STRIPS * strip_bytes(p.w.kind), line_bytes = chunk_bytes(p.w.kind);
    const int position = static_cast<int>(at.column);
    const scale_loader<POSITIONS> scales(p, at);
    const uint64_t policy = policy_of(p);
    ROLLED
    for (int chunk = now.begin; chunk < now.end; chunk++, r.advance(how.weight_stages)) {
        const uint32_t codes = r.codes(how);
        const stage_barriers b = r.barriers(codes, p.w.kind);
        barrier_wait(b.empty(), r.parity ^ 1);
        if constexpr (!BOXED) {
            scales.copy(p, r.scales(codes, p.w.kind) + threadIdx.x % 32 * 4, chunk);
            asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(b.full)
                         : "memory");
            __syncwarp();
        }
        if (BOXED || elected()) {
            barrier_expect(b.full, code_bytes + p.staged.boxed_bytes);
            maps.load_codes(codes, code_bytes / 2,
                            {chunk * line_bytes, position / 2, p.w.codes.batch[0] ? at.batch[0] : 0,
                             p.w.codes.batch[1] ? at.batch[1] : 0},
                            b.full, policy);
            if constexpr (BOXED)
                maps.load_scales(p, r.scales(codes, p.w.kind), position, chunk * CHUNK, b.full);
        }
        if constexpr (!BOXED)
            __syncwarp();
    }
}

// Passes on a warp's sums if they stop short of the tile's end, and else adds those that were
// passed to it. Returns whether they are then to be written.
template <int COUNT>
DEVICE bool join_spans(const wgmma_sharing &how, const passed_sums &passed, const job &now,
                       int chunks, int warp, float (&total)[COUNT]) {
    int slot = blockIdx.x * 4 * how.groups + warp;
    if (now.end < chunks) {
        passed.put(slot, total);
        return false;
    }
    ROLLED
    for (int left = now.begin; left > 0; left -= how.span)
        passed.add(slot -= 4 * how.groups, total);
    return true;
}

template <class T, int N>
__global__ __launch_bounds__(128 * (most_groups(N) + 1), 1) void weights_kernel(
    const __grid_constant__ CUtensorMap map_of_rows, const __grid_constant__ weight_maps maps,
    const __grid_constant__ tile_grid grid, const __grid_constant__ wgmma_sharing how,
    const __grid_constant__ weights_product p, const passed_sums passed,
    const __grid_constant__ strip_writer writer) {
    // Where an equal share of the registers is too few, the feeding group gives up most of its own.
    constexpr bool IS_LONG = most_groups(N) == 2, IS_SHORT = N <= 64;
    constexpr int REGISTERS = IS_LONG ? 232 : 160, FEEDING_REGISTERS = IS_LONG ? 40 : 32;
    extern __shared__ __align__(1024) char memory[];
    const uint32_t base = shared_address(memory);
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const bool feeds = warp / 4 == how.groups;
    const int group = feeds ? warp % 4 : warp / 4;
    row_ring rows = {{}, base, base + how.barriers_at};
    weight_ring weights = {{}, base + how.weights_at + group * how.weight_stages * how.stage_bytes};
    if (feeds) {
        if (group < how.groups && lane < how.weight_stages)
            weight_ring::barriers(weights.start + lane * how.stage_bytes, p.w.kind)
                .init(p.staged.boxed_bytes ? 1 : 33, 4);
        else if (group == ROWS_WARP && lane < how.row_stages)
            row_ring{{lane}, 0, rows.all_barriers}.barriers().init(1, 4 * how.groups);
        publish_barriers();
    } else if (warp == 0 && elected()) {
        maps.prefetch(p);
        prefetch_map(map_of_rows);
    }
    job_list jobs(p, how, grid);
    job now;
    (void)jobs.next(how, now); // Every block has one.
    __syncthreads();
    const auto for_each_job = [&](auto work) __attribute__((always_inline)) {
        ROLLED
        do
            work(grid.corner(now.tile));
        while (jobs.next(how, now));
    };
    if (feeds) {
        if constexpr (!IS_SHORT)
            asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(FEEDING_REGISTERS));
        const auto bring_weights = [&](auto boxed) __attribute__((always_inline)) {
            for_each_job([&](place at) {
                at.column += POSITIONS * group;
                feed_weights<boxed.value>(p, how, maps, at, now, weights);
            });
        };
        if (group == ROWS_WARP || !p.is_ready)
            await_kernel_ahead();
        if (group < how.groups && !p.staged.boxed_bytes) {
            bring_weights(std::false_type{});
            asm volatile("cp.async.wait_all;" ::: "memory");
        } else if (elected()) {
            if (group == ROWS_WARP)
                for_each_job([&](place at) { feed_rows<N>(p.a, how, map_of_rows, at, now, rows); });
            else if (group < how.groups)
                bring_weights(std::true_type{});
        }
        __syncwarp();
        for (int i = 0; i < 2 && how.parts > 1; i++)
            cluster_sync(); // as the others do
        return;
    }
    if constexpr (!IS_SHORT)
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
    rows.start = __shfl_sync(~0U, static_cast<uint32_t>(descriptor(base)), 0);
    consumer c = {rows, weights, scale_reader(p, warp % 4, 0),
                  base + how.terms_at + warp * terms_bytes(p.w.kind), warp % 4};
    await_inputs();
    ROLLED
    do {
        float total[N / 2] = {};
        scale_check check;
        const int chunks = now.end - now.begin;
        const auto multiply = [&](auto kind, auto by_chunks) __attribute__((always_inline)) {
            multiply_strip<kind.value, T, N, by_chunks.value>(p, how, c, chunks, check, total);
        };
        with_loop<T>(p.w, multiply);
        const auto first = writer.begin(grid.corner(now.tile), 16 * warp);
        check.report(p, first.position);
        if (how.parts > 1)
            writer.write_parts(first, total, base, warp, how.parts, {&p});
        else if (join_spans(how, passed, now, jobs.chunks, warp, total))
            writer.write_all<T>(first, total, {&p});
        __syncwarp();
    } while (jobs.next(how, now));
}

template <class T, int NUMBER = 0> auto kernel_for(int rows) {
    if constexpr (NUMBER + 1 < std::size(WGMMA_ROWS)) {
        if (rows > WGMMA_ROWS[NUMBER])
            return kernel_for<T, NUMBER + 1>(rows);
    }
    return weights_kernel<T, WGMMA_ROWS[NUMBER]>;
}

mulacc_status encode_rows(const weights_product &p, int rows, CUtensorMap &map) {
    cuuint64_t size[4] = {static_cast<cuuint64_t>(p.w.k), static_cast<cuuint64_t>(p.m)};
    cuuint64_t stride[3] = {static_cast<cuuint64_t>(p.m > 1 ? p.a.row : 16)};
    for (int i = 0; i < 2; i++) {
        size[i + 2] = distinct(p.a, p.batch, i);
        stride[i + 1] = size[i + 2] > 1 ? p.a.batch[i] : 16;
    }
    return encode_map(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, p.a.data, size, stride, HALF_CHUNK,
                      rows);
}

} // namespace

mulacc_status run_weights_wgmma(const session &s, const weights_product &p,
                                const wgmma_sharing &how, char *workspace, const epilogue &e) {
    weights_product own = p;
    own.is_read_once = p.m <= how.rows;
    own.staged = how.scales;
    CUtensorMap map_of_rows;
    weight_maps maps = {};
    TRY(encode_rows(own, how.rows, map_of_rows));
    TRY(encode_weight_maps(own, POSITIONS, 1, maps));
    const tile_grid grid(p.m, p.w.lines, p.batch, how.rows, POSITIONS * how.groups);
    return launch(s,
                  p.a.type == MULACC_F16 ? kernel_for<__half>(how.rows)
                                         : kernel_for<__nv_bfloat16>(how.rows),
                  {how.blocks, 128 * (how.groups + 1), how.bytes, how.parts}, map_of_rows, maps,
                  grid, how, own, passed_sums{workspace}, strip_writer(e, how.parts));
}

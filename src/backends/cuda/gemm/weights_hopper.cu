// Multiplies 16-bit rows by quantised weights with wgmma.
//
// Only wgmma's A may come from registers, so the product is transposed. Each warp loads and decodes
// its own strip of weights, and one more warp feeds them all the rows by TMA. A warp decodes a
// slice of 32 steps while the Tensor Cores multiply the one before.
//
// A cluster may share out k. Its blocks then add their sums in order, through each other's shared
// memory. The kernel is not persistent: in a loop over tiles, what the compiler hoists for every
// coding leaves too few registers to overlap the products.
#include "backends/cuda/gemm/hopper.cuh"
#include "backends/cuda/gemm/weights_codes.cuh"

#include <iterator>

namespace {

// clang-format off
#define LIST_8 "%0,%1,%2,%3,%4,%5,%6,%7"
#define LIST_16 LIST_8 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define LIST_32 LIST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define LIST_48 LIST_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define LIST_64 LIST_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_8 EIGHT("+f", 0)
#define SUMS_16 SUMS_8, EIGHT("+f", 8)
#define SUMS_32 SUMS_16, EIGHT("+f", 16), EIGHT("+f", 24)
#define SUMS_48 SUMS_32, EIGHT("+f", 32), EIGHT("+f", 40)
#define SUMS_64 SUMS_48, EIGHT("+f", 48), EIGHT("+f", 56)
#define FROM_REGISTERS(n, count, inputs, type)                                                     \
    if constexpr (COUNT == count)                                                                  \
        asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type               \
                     " {" LIST_##count "}, " inputs ", 1, 1, 0;"                                   \
                     : SUMS_##count                                                                \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{ADDS}))
#define ANY_FROM_REGISTERS(type)                                                                   \
    FROM_REGISTERS(16, 8, "{%8,%9,%10,%11}, %12, %13", type); \
    FROM_REGISTERS(32, 16, "{%16,%17,%18,%19}, %20, %21", type); \
    FROM_REGISTERS(64, 32, "{%32,%33,%34,%35}, %36, %37", type); \
    FROM_REGISTERS(96, 48, "{%48,%49,%50,%51}, %52, %53", type); \
    FROM_REGISTERS(128, 64, "{%64,%65,%66,%67}, %68, %69", type)

template <class T, bool ADDS, int COUNT>
DEVICE void multiply_fragment(float (&d)[COUNT], const uint32_t (&a)[4], uint64_t b) {
    if constexpr (pairs<T>::F16) { ANY_FROM_REGISTERS("f16"); } else { ANY_FROM_REGISTERS("bf16"); }
}
// clang-format on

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

// Multiplies the chunks from `begin` to `end`. `memory` is the warp's own.
template <coding KIND, class T, int N, bool BY_CHUNKS>
DEVICE void multiply_strip(const weights &w, code_loader &codes, scale_reader &scales, int stages,
                           int begin, int end, uint32_t ring, char *memory, cursor &c,
                           float (&total)[N / 2]) {
    using Strip = strip_decoder<KIND, T, true>;
    constexpr bool SCALES_SUMS = scales_sums(KIND, BY_CHUNKS, N);
    constexpr int STAGES = weight_stages(KIND, N), STRIP = strip_bytes(KIND),
                  STAGE = STRIP + scale_bytes(KIND, BY_CHUNKS, 1);
    const int lane = kept(threadIdx.x % 32);
    int step = begin * CHUNK + lane / 16 * HALF_CHUNK;
    const auto fetch = [&](int offset, bool exists) {
        if (exists) {
            codes.copy<KIND, 1>(offset, 1);
            scales.copy<KIND, BY_CHUNKS, 1>(w, offset + STRIP, step);
            step += CHUNK;
        }
        commit_copies();
    };
    ROLLED
    for (int i = 0; i < STAGES - 1; i++)
        fetch(i * STAGE, begin + i < end);
    const typename Strip::constants constants(w);
    const float table = KIND == coding::TABLE ? w.table[lane % 16] : 0;
    auto *const stored =
        reinterpret_cast<uint2 *>(memory + kept(STAGES * STAGE + 8 * first_terms(KIND, BY_CHUNKS)));
    const auto *const terms =
        reinterpret_cast<uint4 *>(memory + kept(STAGES * STAGE + lane / 4 * 16));

    // A group's sums are scaled only when the next group needs their registers.
    [[maybe_unused]] float sum[N / 2] = {};
    [[maybe_unused]] uint4 group = {};
    const auto finish_group = [&](uint4 next) {
        wgmma_wait<0>();
        if constexpr (SCALES_SUMS) {
            pin(sum);
            UNROLL
            for (int i = 0; i < N / 2; i++)
                total[i] += __uint_as_float(i & 2 ? group.z : group.x) * sum[i];
            pin(total);
            group = next;
        }
    };
    uint32_t taken = 0; // the barrier of the last chunk's rows, for the lane that gives them back
    const auto give_back = [&] {
        if (taken)
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(taken) : "memory");
        taken = lane ? 0 : c.empty();
    };
    await_inputs();
    int left = end - begin, now = 0, last = (STAGES - 1) * STAGE;
    ROLLED
    do {
        await_copies<STAGES - 2>();
        share_terms<KIND, BY_CHUNKS>(w, scales, now + STRIP, stored, [&](const group_terms &t) {
            if constexpr (SCALES_SUMS)
                return exact_terms<KIND, T>(w, t);
            else
                return rounding_terms<KIND, T>(t);
        });
        __syncwarp();
        const Strip strip(constants, memory + now);
        const uint64_t rows = descriptor(ring) + c.index * (N * 2 * CHUNK / 16);
        UNROLL
        for (int slice = 0; slice < FRAGMENTS / 2; slice++) {
            const bool starts_group = SCALES_SUMS && (!BY_CHUNKS || slice == 0);
            const uint4 own = starts_group ? terms[8 * slice] : group;
            uint32_t a[2][4];
            UNROLL
            for (int i = 0, f = 2 * slice; i < 2; i++, f++) {
                if constexpr (SCALES_SUMS) {
                    UNROLL
                    for (int r = 0; r < 4; r++)
                        a[i][r] = strip.levels(f, r % 2, r / 2, r % 2 ? own.w : own.y);
                } else {
                    const uint4 v = rounded_fragment(strip, terms, f, table);
                    a[i][0] = v.x, a[i][1] = v.y, a[i][2] = v.z, a[i][3] = v.w;
                }
            }
            pin(a[0]);
            pin(a[1]);
            if (starts_group)
                finish_group(own);
            if (slice == 0)
                barrier_wait(c.full(), c.parity);
            wgmma_fence();
            UNROLL
            for (int i = 0; i < 2; i++) {
                const uint64_t b = rows + (slice / 2 * N * 128 + slice % 2 * 64 + 32 * i) / 16;
                if (starts_group && i == 0)
                    multiply_fragment<T, false>(sum, a[i], b);
                else
                    multiply_fragment<T, true>(SCALES_SUMS ? sum : total, a[i], b);
            }
            wgmma_commit();
            wgmma_wait<1>();
            if (slice == 0)
                give_back();
            if (slice == 1)
                fetch(last, left >= STAGES);
        }
        __syncwarp();
        c.advance(stages);
        last = now;
        now = now == (STAGES - 1) * STAGE ? 0 : now + STAGE;
    } while (--left);
    finish_group({});
    pin(total);
}

template <int N>
DEVICE void feed(const device_matrix &a, const wgmma_sharing &how, const CUtensorMap &map,
                 const place &at, int begin, int end, uint32_t ring, cursor &c) {
    await_inputs();
    ROLLED
    for (int chunk = begin; chunk < end; chunk++, c.advance(how.stages)) {
        barrier_wait(c.empty(), c.parity ^ 1);
        if (elected()) {
            barrier_expect(c.full(), N * 2 * CHUNK);
            UNROLL
            for (int i = 0; i < 2; i++)
                load_box(ring + (2 * c.index + i) * N * 128, map,
                         {chunk * CHUNK + i * HALF_CHUNK, static_cast<int>(at.row),
                          a.batch[0] ? at.batch[0] : 0, a.batch[1] ? at.batch[1] : 0},
                         c.full(), false);
        }
        __syncwarp();
    }
}

template <class T, int N>
__global__ __maxnreg__(wgmma_registers(N)) void weights_kernel(
    const __grid_constant__ CUtensorMap map, const __grid_constant__ tile_grid grid,
    const __grid_constant__ wgmma_sharing how, const __grid_constant__ weights_product p,
    const __grid_constant__ quad_writer writer) {
    extern __shared__ __align__(1024) char memory[];
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0), warps = grid.columns / 16;
    const uint32_t ring = shared_address(memory);
    cursor c = {ring + how.barriers};
    if (threadIdx.x < how.stages) {
        barrier_init(c.full() + 16 * threadIdx.x, 1);
        barrier_init(c.empty() + 16 * threadIdx.x, warps);
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    } else if (threadIdx.x == 32) {
        prefetch_map(map);
    }
    const int part = blockIdx.x % how.parts, chunks = div_up(p.w.k, CHUNK);
    const int begin = part * chunks / how.parts, end = (part + 1) * chunks / how.parts;
    __syncthreads();
    if (!p.is_ready)
        await_kernel_ahead();
    const place tile = grid.corner(blockIdx.x / how.parts);
    if (warp == warps) {
        feed<N>(p.a, how, map, tile, begin, end, ring, c);
        for (int i = 0; i < 2 && how.parts > 1; i++)
            cluster_sync(); // as the others do
        return;
    }
    const mend_by_values mend = {&p};
    float total[N / 2] = {};
    char *own = memory + how.stages * N * 2 * CHUNK + warp * how.warp_bytes;
    place at = tile;
    at.column += 16 * warp;
    code_loader codes(p, at, begin, own);
    at.column += threadIdx.x % 16;
    scale_reader scales(p, at, own);
    with_coding(p.w.kind, [&](auto kind) {
        constexpr coding KIND = decltype(kind)::value;
        if constexpr (scales_sums(KIND, true, N)) {
            if (scales_by_chunks(p.w))
                return multiply_strip<KIND, T, N, true>(p.w, codes, scales, how.stages, begin, end,
                                                        ring, own, c, total);
        }
        multiply_strip<KIND, T, N, false>(p.w, codes, scales, how.stages, begin, end, ring, own, c,
                                          total);
    });
    scales.report(p);
    const auto first = writer.begin(tile, 16 * warp);
    const auto quad = [&](int i) {
        return float4{total[4 * i], total[4 * i + 1], total[4 * i + 2], total[4 * i + 3]};
    };
    if (how.parts == 1) {
        UNROLL
        for (int i = 0; i < N / 8; i++)
            writer.write(first, 8 * i, quad(i), mend);
        return;
    }
    // The sums take the place of the operands.
    float4 *sums = reinterpret_cast<float4 *>(memory) + warp * N / 8 * 32 + threadIdx.x % 32;
    asm volatile("bar.sync 1, %0;" ::"r"(32 * warps) : "memory");
    UNROLL
    for (int i = 0; i < N / 8; i++)
        sums[32 * i] = quad(i);
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
    ROLLED
    for (int i = (part + warp) % how.parts; i < N / 8; i += how.parts) {
        float4 v[MOST_CLUSTER_PARTS] = {};
        UNROLL
        for (int j = 0; j < MOST_CLUSTER_PARTS; j++)
            if (j < how.parts)
                v[j] = *static_cast<const float4 *>(__cluster_map_shared_rank(sums + 32 * i, j));
        UNROLL
        for (int j = 1; j < MOST_CLUSTER_PARTS; j++)
            add_to(v[0], v[j]);
        writer.write(first, 8 * i, v[0], mend);
    }
    cluster_sync(); // No block may end while another reads its memory.
}

template <class T, int NUMBER = 0> auto kernel_for(int rows) {
    if constexpr (NUMBER + 1 < std::size(WGMMA_ROWS)) {
        if (rows > WGMMA_ROWS[NUMBER])
            return kernel_for<T, NUMBER + 1>(rows);
    }
    return weights_kernel<T, WGMMA_ROWS[NUMBER]>;
}

} // namespace

mulacc_status run_weights_wgmma(const session &s, const weights_product &p,
                                const wgmma_sharing &how, const epilogue &e) {
    cuuint64_t size[4] = {static_cast<cuuint64_t>(p.w.k), static_cast<cuuint64_t>(p.m)};
    cuuint64_t stride[3] = {static_cast<cuuint64_t>(p.m > 1 ? p.a.row : 16)};
    for (int i = 0; i < 2; i++) {
        size[i + 2] = distinct(p.a, p.batch, i);
        stride[i + 1] = size[i + 2] > 1 ? p.a.batch[i] : 16;
    }
    CUtensorMap map;
    TRY(encode_map(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, p.a.data, size, stride, HALF_CHUNK,
                   how.rows));
    const tile_grid grid(p.m, p.w.lines, p.batch, how.rows, 64 * how.groups);
    weights_product own = p;
    own.is_read_once = p.m <= how.rows;
    return launch(
        s,
        p.a.type == MULACC_F16 ? kernel_for<__half>(how.rows) : kernel_for<__nv_bfloat16>(how.rows),
        {grid.count * how.parts, 128 * how.groups + 32, how.barriers + 16 * how.stages, how.parts},
        map, grid, how, own, quad_writer(e));
}

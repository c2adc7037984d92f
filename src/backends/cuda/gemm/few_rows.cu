// Multiplies a few rows by bf16 or f16 weights, as fast as memory gives those.
//
// The weights go from global memory straight to the Tensor Cores' registers. A sum may take its
// steps in any order that both operands share, so a lane loads 16 adjacent bytes of each line.
#include "backends/cuda/gemm/few_rows.cuh"

namespace {

// A warp takes a chunk of k at a time, and asks for all its slices before it uses one.
constexpr int SLICE = 32, SLICES = 4, CHUNK = SLICE * SLICES, MOST_WARPS = 16;

struct problem {
    operands f;
    int ahead; // how many steps of each line are asked into L2 before they are loaded
    int rolling, first_wave, evict;
};

// Weights are read once, so they should displace nothing from either cache.
DEVICE uint4 load_weights(const char *from, bool inside, uint64_t policy) {
    uint4 v = {};
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %5, 0;"
        "@p ld.global.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4], %6;}"
        : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
        : "l"(from), "r"(int{inside}), "l"(policy));
    return v;
}

DEVICE uint4 load_activations(const char *from, bool inside) {
    return inside ? *reinterpret_cast<const uint4 *>(from) : uint4{};
}

template <bool F16, int ACROSS, int DOWN>
__global__ __launch_bounds__(32 * MOST_WARPS,
                             ACROSS == 1 && DOWN == 1
                                 ? 2
                                 : 1) void few_rows_kernel(const __grid_constant__ problem p,
                                                           const __grid_constant__ epilogue e) {
    using Sums = few_rows_sums<ACROSS, DOWN>;
    extern __shared__ __align__(16) char memory[];
    const operands &f = p.f;
    const place at = Sums::corner(f);
    const int warp = threadIdx.x / 32, warps = blockDim.x / 32, g = threadIdx.x % 32 / 4,
              t = threadIdx.x % 4, k = static_cast<int>(f.k);
    // Columns past the edge repeat the last, and are not written.
    const auto line = [&](int column) {
        const int64_t own = line_of_b(f, min(at.column + column, f.b.lines - 1));
        return f.b.data + offset_of(f.b, {own, 0, {at.batch[0], at.batch[1]}});
    };
    uint64_t policy;
    if (p.evict)
        asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    else
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    const char *own_line = line(threadIdx.x % Sums::COLUMNS);
    const auto prefetch = [&](int first, int steps) {
#if __CUDA_ARCH__ >= 900
        if (threadIdx.x < Sums::COLUMNS && first < k)
            asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(
                             own_line + 2 * first),
                         "r"(2 * min(steps, k - first)), "l"(policy));
#endif
    };
    // L2 is coherent, so this is right even if the kernel before is still writing the weights.
    if (p.ahead && blockIdx.x < p.first_wave)
        prefetch(0, p.ahead);

    const char *b[ACROSS][2], *a[DOWN];
    UNROLL
    for (int j = 0; j < 2 * ACROSS; j++)
        b[j / 2][j % 2] = line(8 * j + g);
    UNROLL
    for (int i = 0; i < DOWN; i++)
        a[i] = f.a.data + offset_of(f.a, {8 * i + g, 0, {at.batch[0], at.batch[1]}});
    Sums sums;
    await_inputs();
    ROLLED
    for (int first = warp * CHUNK; first < k; first += warps * CHUNK) {
        uint4 w[SLICES][ACROSS][2], x[SLICES][DOWN];
        UNROLL
        for (int slice = 0; slice < SLICES; slice++) {
            const int step = first + SLICE * slice + 8 * t;
            UNROLL
            for (int j = 0; j < 2 * ACROSS; j++)
                w[slice][j / 2][j % 2] = load_weights(b[j / 2][j % 2] + 2 * step, step < k, policy);
        }
        UNROLL
        for (int slice = 0; slice < SLICES; slice++) {
            const int step = first + SLICE * slice + 8 * t;
            UNROLL
            for (int i = 0; i < DOWN; i++)
                x[slice][i] = load_activations(a[i] + 2 * step, step < k && 8 * i + g < f.a.lines);
        }
        if (p.rolling && blockIdx.x < p.first_wave)
            prefetch(first + p.ahead, warps * CHUNK);
        UNROLL
        for (int slice = 0; slice < SLICES; slice++)
            for (int j = 0; j < ACROSS; j++)
                for (int i = 0; i < DOWN; i++) {
                    const uint4 low = w[slice][j][0], high = w[slice][j][1], row = x[slice][i];
                    multiply_add<F16>(sums.total[j][i], {low.x, high.x, low.y, high.y},
                                      {row.x, row.y});
                    multiply_add<F16>(sums.total[j][i], {low.z, high.z, low.w, high.w},
                                      {row.z, row.w});
                }
    }
    sums.write(memory, warps, e, at);
}

int knob(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

template <int ACROSS, int DOWN>
mulacc_status run_tile(const session &s, const operands &f, const epilogue &e) {
    using Sums = few_rows_sums<ACROSS, DOWN>;
    const int64_t tiles = Sums::tiles(f);
    const int warps = static_cast<int>(std::min<int64_t>(div_up(f.k, CHUNK), knob("WARPS", 8)));
    const int wave =
        std::min<int64_t>(tiles, s.on->sm_count * (ACROSS * DOWN == 1 ? 32 : 16) / warps);
    const int ahead = round_up((knob("AHEAD", 8) << 20) / (wave * Sums::COLUMNS * 2), 64);
    const problem p = {f, ahead, knob("ROLLING", 0), knob("ALL", 0) ? INT32_MAX : wave,
                       knob("EVICT", 1)};
    return launch(s,
                  f.a.type == MULACC_F16 ? few_rows_kernel<true, ACROSS, DOWN>
                                         : few_rows_kernel<false, ACROSS, DOWN>,
                  {tiles, 32 * warps, warps * static_cast<int>(sizeof(typename Sums::warp_sums))},
                  p, e);
}

} // namespace

mulacc_status run_few_rows(const session &s, const operands &f, const epilogue &e) {
    if (knob("WIDE", e.m > 8))
        return (e.m <= 8 ? run_tile<2, 1> : run_tile<2, 2>)(s, f, e);
    return (e.m <= 8 ? run_tile<1, 1> : run_tile<1, 2>)(s, f, e);
}

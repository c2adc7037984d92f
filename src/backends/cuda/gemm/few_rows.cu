// Multiplies a few rows by bf16 or f16 weights, which go from global memory straight to the Tensor
// Cores' registers.
#include "backends/cuda/gemm/few_rows.cuh"

namespace {

// A warp takes a chunk of k at a time, and asks for all its slices before it uses one.
constexpr int SLICE = 32, SLICES = 4, CHUNK = SLICE * SLICES;
// With many tiles, small blocks are all resident at once, and so end together.
constexpr int MOST_WARPS = 16, FEWEST_WARPS = 2;
// The kernel for few rows does not split k among thread blocks. So from this k on, the pipeline is
// faster unless there are this many columns for each SM and 8 rows. Both were fitted on an H200.
constexpr int64_t LONG_K = 8192, COLUMNS_PER_SM = 8;

DEVICE uint4 load_weights(const char *from, bool inside) {
    uint4 v = {};
    asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.L1::no_allocate.L2::cache_hint"
                 ".L2::128B.v4.u32 {%0,%1,%2,%3}, [%4], %6;}"
                 : "+r"(v.x), "+r"(v.y), "+r"(v.z), "+r"(v.w)
                 : "l"(from), "r"(int{inside}), "l"(evict_first()));
    return v;
}

template <bool F16, int DOWN>
__global__ __launch_bounds__(32 * MOST_WARPS,
                             2 / DOWN) void few_rows_kernel(const __grid_constant__ operands f,
                                                            const __grid_constant__ epilogue e) {
    using Sums = few_rows_sums<1, DOWN>;
    extern __shared__ __align__(16) char memory[];
    const place at = Sums::corner(f, blockIdx.x);
    const int warps = blockDim.x / 32, g = threadIdx.x % 32 / 4, k = static_cast<int>(f.k);
    const char *b[] = {start_of_b(f, at, g), start_of_b(f, at, g + 8)},
               *a = f.a.data + offset_of(f.a, {g, 0, {at.batch[0], at.batch[1]}});
    Sums sums;
    if (!f.b_is_ready)
        await_kernel_ahead();
    ROLLED
    for (int first = threadIdx.x / 32 * CHUNK; first < k; first += warps * CHUNK) {
        const int own = first + threadIdx.x % 4 * 8;
        uint4 w[SLICES][2], x[SLICES][DOWN];
        UNROLL
        for (int slice = 0, step = own; slice < SLICES; slice++, step += SLICE)
            for (int j = 0; j < 2; j++)
                w[slice][j] = load_weights(b[j] + 2 * step, step < k);
        if (first < warps * CHUNK)
            await_kernel_ahead();
        if (first + warps * CHUNK >= k)
            let_next_kernel_start();
        UNROLL
        for (int slice = 0, step = own; slice < SLICES; slice++, step += SLICE)
            for (int i = 0; i < DOWN; i++)
                x[slice][i] = step < k && 8 * i + g < f.a.lines
                                  ? *reinterpret_cast<const uint4 *>(a + 8 * i * f.a.row + 2 * step)
                                  : uint4{};
        UNROLL
        for (int slice = 0; slice < SLICES; slice++)
            sums.template add<F16>(w[slice], x[slice]);
    }
    sums.write(memory, warps, e, at);
}

template <int DOWN> mulacc_status run_rows(const session &s, const operands &f, const epilogue &e) {
    using Sums = few_rows_sums<1, DOWN>;
    const int64_t tiles = Sums::tiles(f);
    const int most_warps = tiles <= s.on->sm_count                   ? MOST_WARPS
                           : DOWN == 1 && tiles > 4 * s.on->sm_count ? FEWEST_WARPS
                                                                     : MOST_WARPS / 2;
    const int warps = static_cast<int>(std::min<int64_t>(div_up(f.k, CHUNK), most_warps));
    return launch(
        s, f.a.type == MULACC_F16 ? few_rows_kernel<true, DOWN> : few_rows_kernel<false, DOWN>,
        {tiles, 32 * warps, warps * static_cast<int>(sizeof(typename Sums::warp_sums))}, f, e);
}

} // namespace

bool suits_few_rows(const session &s, const device_product &p, const operand &b) {
    const int64_t columns = p.n * p.batch[0] * p.batch[1];
    return p.m <= MOST_FEW_ROWS && p.k % 8 == 0 && !b.mn_major &&
           (!s.has_wgmma() || p.k < LONG_K ||
            columns >= COLUMNS_PER_SM * div_up(p.m, 8) * s.on->sm_count);
}

mulacc_status run_few_rows(const session &s, const operands &f, const epilogue &e) {
    return (e.m <= 8 ? run_rows<1> : run_rows<2>)(s, f, e);
}

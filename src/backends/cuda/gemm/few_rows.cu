// Multiplies a few rows by bf16 or f16 weights, which go from global memory straight to the Tensor
// Cores' registers.
#include "backends/cuda/gemm/few_rows.cuh"

namespace {

// A warp takes a chunk of k at a time, and asks for all its slices before it uses one.
constexpr int SLICE = 32, SLICES = 4, CHUNK = SLICE * SLICES;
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
__global__ __launch_bounds__(32 * MOST_WARPS, 2 / DOWN) void few_rows_kernel(
    const __grid_constant__ operands f, const __grid_constant__ tile_grid grid,
    const __grid_constant__ quad_writer writer) {
    extern __shared__ __align__(16) char memory[];
    const place at = grid.corner(blockIdx.x);
    const int warps = blockDim.x / 32, g = threadIdx.x % 32 / 4, k = static_cast<int>(f.k);
    const auto start_of = [&](int position) {
        const int line = line_at(static_cast<int>(at.column) + position, writer.lines, f.gated);
        return f.b.data + offset_of(f.b, {line, 0, {at.batch[0], at.batch[1]}});
    };
    const char *b[] = {start_of(2 * g), start_of(2 * g + 1)},
               *a = f.a.data + offset_of(f.a, {g, 0, {at.batch[0], at.batch[1]}});
    float total[1][DOWN][4] = {};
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
        // A lane has the same 8 adjacent steps of each of its lines. That is not the instruction's
        // order, but a sum may take any that both operands share.
        UNROLL
        for (int slice = 0; slice < SLICES; slice++)
            for (int i = 0; i < DOWN; i++) {
                const uint4 low = w[slice][0], high = w[slice][1], v = x[slice][i];
                multiply_add<F16>(total[0][i], {low.x, high.x, low.y, high.y}, {v.x, v.y});
                multiply_add<F16>(total[0][i], {low.z, high.z, low.w, high.w}, {v.z, v.w});
            }
    }
    write_sums(total, memory, DOWN * QUAD_BYTES, writer, at, no_mending{});
}

// This was fitted on an H200. Up to 8 rows need many warps to keep memory busy. For more, an SM has
// room for half as many, and blocks that are all resident at once end together.
int warps_for(const gpu &on, int64_t tiles, int down, int64_t chunks) {
    const int64_t resident = int64_t{MOST_WARPS} * 2 / down * on.sm_count;
    int warps = MOST_WARPS;
    while (warps > (down == 1 ? MOST_WARPS / 2 : FEWEST_WARPS) && tiles * warps > resident)
        warps /= 2;
    return static_cast<int>(div_up(chunks, div_up(chunks, warps)));
}

template <int DOWN> mulacc_status run_rows(const session &s, const operands &f, const epilogue &e) {
    const tile_grid grid(f.a.lines, f.b.lines, f.batch, 8 * DOWN, 16);
    const int warps = warps_for(*s.on, grid.count, DOWN, div_up(f.k, CHUNK));
    return launch(
        s, f.a.type == MULACC_F16 ? few_rows_kernel<true, DOWN> : few_rows_kernel<false, DOWN>,
        {grid.count, 32 * warps, warps * DOWN * QUAD_BYTES}, f, grid, quad_writer(e));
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

// Joins the parts into which the tiled kernels have split each row's keys. A block takes a row, and
// parts that are empty change no bit of it.
#include "backends/cuda/nn/attention/partial.cuh"

namespace {

// A warp loads this many parts at once. A row has few warps, so the latency of a load is its time.
constexpr int AT_ONCE = 8, MOST_WARPS = 8;

template <class T, int WIDTH>
__global__
__launch_bounds__(32 * MOST_WARPS) void merge_kernel(const __grid_constant__ tiled_plan plan) {
    extern __shared__ __align__(16) float of_warps[];
    const int warp = warp_number(), warps = blockDim.x / 32, floats = partial_floats(plan.width);
    const int stream = blockIdx.x / plan.rows, in_stream = blockIdx.x % plan.rows,
              block = in_stream / plan.block_rows, row = in_stream % plan.block_rows;
    const float *const parts = partial_of(plan, blockIdx.x, 0);
#if __CUDA_ARCH__ >= 900
    // The next kernel may start even now. It waits for this one, and so for the one before.
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    await_inputs();

    const tiled_rows rows = tiled_rows::find(plan, stream, block);
    if (plan.p.query_start.data && row >= rows.count)
        return;
    auto sum = partial<WIDTH>::none();
    ROLLED
    for (int first = AT_ONCE * warp; first < plan.parts; first += AT_ONCE * warps)
        sum.template add<AT_ONCE>(parts + first * floats, floats, plan.parts - first, plan.unit,
                                  plan.width);
    if (warps > 1) {
        sum.store(of_warps + warp * floats, plan.width);
        __syncthreads();
        if (warp)
            return;
        sum.template add<MOST_WARPS - 1>(of_warps + floats, floats, warps - 1, plan.unit,
                                         plan.width);
    }
    sum.template finish<T>(plan, rows, row);
}

template <class T> auto kernel_for(int width) {
    return width <= 128 ? merge_kernel<T, 128> : merge_kernel<T, WIDEST_TILED>;
}

} // namespace

mulacc_status merge_parts(const session &s, const tiled_plan &plan, mulacc_type type) {
    const int warps = std::min(div_up(plan.parts, AT_ONCE), MOST_WARPS);
    const int64_t rows = int64_t{plan.streams} / plan.parts * plan.rows;
    return launch(
        s,
        type == MULACC_F32   ? kernel_for<float>(plan.width)
        : type == MULACC_F16 ? kernel_for<__half>(plan.width)
                             : kernel_for<__nv_bfloat16>(plan.width),
        {rows, 32 * warps, warps * partial_floats(plan.width) * static_cast<int>(sizeof(float))},
        plan);
}

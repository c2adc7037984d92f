// A global pass that only moves: one stage, whose lines are in global memory.
#include "backends/cuda/fft/stages.cuh"

using namespace fft;

namespace {

// A block takes this many items, of at most that many lines.
constexpr int THREADS = 256, ITEMS = 1024, MOST_LINES = 32;

template <class T>
__global__ __launch_bounds__(THREADS) void move_kernel(const __grid_constant__ problem g,
                                                       divisor pieces) {
    __shared__ line_start starts[MOST_LINES];
    int group = static_cast<int>(blockIdx.x);
    const int piece = pieces.take(group);
    const unsigned first_line = group * g.lines.by;
    if (threadIdx.x < g.lines.by)
        starts[threadIdx.x] = start_of(g, static_cast<int>(first_line + threadIdx.x));
    const share own = {starts, static_cast<int>(min(g.lines.by, g.total - first_line)),
                       piece * static_cast<int>((g.load.items ? g.load : g.store).taken.by)};
    await_inputs();
    __syncthreads();
    if (g.load.items)
        load_stage<T>(g, own, lines_in_global<T>{g.out, starts, true});
    else
        store_stage<T>(g, own, lines_in_global<T>{g.in, starts, false});
}

} // namespace

mulacc_status fft::run_move(const session &s, problem g, bool is_double) {
    stage &only = g.load.items ? g.load : g.store;
    const bool columns = g.load.items ? g.in_columns : g.out_columns;
    const int items = g.in.form == AS_SAMPLES || g.out.form == AS_SAMPLES ? 2 * ITEMS : ITEMS;
    const int lines = std::min<int64_t>(
        g.total, columns ? MOST_LINES / 2 : std::clamp(items / only.items, 1, MOST_LINES));
    const int pieces = div_up(only.items, items / lines);
    g.lines = divisor(lines);
    only.taken = divisor(div_up(only.items, pieces));
    return launch(s, is_double ? move_kernel<double> : move_kernel<float>,
                  {div_up(int64_t{g.total}, lines) * pieces, THREADS}, g, divisor(pieces));
}

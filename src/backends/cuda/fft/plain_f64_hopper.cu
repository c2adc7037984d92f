// This kernel serves the common f64 transforms, with each radix pass compiled for its role.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::plain_f64_kernel(const problem &g) {
    constexpr int THREADS = 512;
    using menu = plain_passes<>;
    return {menu::serves(g) ? fft_kernel<double, menu, THREADS> : nullptr, THREADS};
}

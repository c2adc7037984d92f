// This kernel serves the common f32 transforms, with each radix pass compiled for its role.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::plain_f32_kernel(const problem &g) {
    constexpr int THREADS = 768;
    using menu = plain_passes<20, 25>;
    return {menu::serves(g) ? fft_kernel<float, menu, THREADS> : nullptr, THREADS};
}

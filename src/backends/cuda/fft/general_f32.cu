// This kernel serves any f32 pass. It reads each radix pass's role when it runs.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::general_f32_kernel() {
    constexpr int THREADS = 512;
    return {fft_kernel<float, any_passes, THREADS>, THREADS};
}

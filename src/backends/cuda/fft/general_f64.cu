// This kernel serves any f64 pass. It reads each radix pass's role when it runs.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::general_f64_kernel() {
    constexpr int THREADS = 384;
    return {fft_kernel<double, any_passes, THREADS>, THREADS};
}

// This kernel serves the common f32 convolutions, and passes that pad or multiply their operands.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::ported_f32_kernel(const problem &g) {
    constexpr int THREADS = 768;
    using ported =
        pass_set<numbers<16, 8, 10, 12>,
                 numbers<READS | FORWARD | TWIDDLES, FORWARD | TWIDDLES, FORWARD | WRITES,
                         FORWARD | BACKWARD, TWIDDLES | BACKWARD, TWIDDLES | BACKWARD | WRITES,
                         READS | HALF | FORWARD | TWIDDLES, TWIDDLES | BACKWARD | WRITES | HALF>>;
    return {ported::serves(g) ? fft_kernel<float, ported, THREADS> : nullptr, THREADS};
}

// These kernels serve the common f32 transforms, with each radix pass compiled for its role.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::specialised_kernel(const problem &g) {
    using plain = pass_set<
        numbers<16, 8, 10, 15, 12, 14, 13, 11, 9, 7, 6, 5, 4, 3, 2>,
        numbers<READS | PLAIN | FORWARD | TWIDDLES, FORWARD | TWIDDLES, FORWARD | WRITES | PLAIN>>;
    using ported =
        pass_set<numbers<16, 8, 10, 12>,
                 numbers<READS | FORWARD | TWIDDLES, FORWARD | TWIDDLES, FORWARD | WRITES,
                         FORWARD | BACKWARD, TWIDDLES | BACKWARD, TWIDDLES | BACKWARD | WRITES,
                         READS | HALF | FORWARD | TWIDDLES, TWIDDLES | BACKWARD | WRITES | HALF>>;
    if (plain::serves(g))
        return {fft_kernel<float, plain, 768>, 768};
    return {ported::serves(g) ? fft_kernel<float, ported, 768> : nullptr, 768};
}

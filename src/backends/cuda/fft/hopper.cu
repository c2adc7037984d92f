// The f32 transforms whose passes are compiled for their roles.
#include "backends/cuda/fft/pass.cuh"

fft::kernel fft::usual_kernel(const problem &g) {
    using plain =
        menu<numbers<16, 8, 10, 15, 12, 14, 13, 11, 9, 7, 6, 5, 4, 3, 2>,
             numbers<READS | PLAIN | THERE | TWIDDLES, THERE | TWIDDLES, THERE | WRITES | PLAIN>>;
    using ported = menu<numbers<16, 8, 10, 12>,
                        numbers<READS | THERE | TWIDDLES, THERE | TWIDDLES, THERE | WRITES,
                                THERE | BACK, TWIDDLES | BACK, TWIDDLES | BACK | WRITES,
                                READS | HALF | THERE | TWIDDLES, TWIDDLES | BACK | WRITES | HALF>>;
    if (plain::serves(g))
        return {fft_kernel<float, plain, 768>, 768};
    return {ported::serves(g) ? fft_kernel<float, ported, 768> : nullptr, 768};
}

#include "backends/cuda/fft/stockham_kernel.cuh"

fft::stockham_kernel fft::stockham_f64_kernel(bool is_narrow) {
    return is_narrow ? stockham_kernel_of<double, narrow_radices, 768>()
                     : stockham_kernel_of<double, f64_radices, 512>();
}

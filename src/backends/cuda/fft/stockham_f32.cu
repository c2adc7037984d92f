#include "backends/cuda/fft/stockham_kernel.cuh"

fft::stockham_kernel fft::stockham_f32_kernel(bool is_narrow) {
    return is_narrow ? stockham_kernel_of<float, narrow_radices, 640, 2>()
                     : stockham_kernel_of<float, f32_radices, 768>();
}

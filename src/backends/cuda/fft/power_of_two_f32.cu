#include "backends/cuda/fft/power_of_two.cuh"

fft::kernel fft::power_of_two_f32_kernel(int n) { return power_of_two<float>::kernel_for(n); }

#include "backends/cuda/fft/power_of_two.cuh"

fft::kernel fft::power_of_two_f64_kernel(int n) { return power_of_two<double>::kernel_for(n); }

// The tiled kernels for f16. Each type has a file, so that they compile side by side.
#include "backends/cuda/nn/attention/shapes.cuh"

template <> tiled_shapes tiled_shapes_for<__half>() { return tensor_core_shapes<__half>(); }

// The tiled kernels for bf16. Each type has a file, so that they compile side by side.
#include "backends/cuda/nn/attention/shapes.cuh"

template <> tiled_shapes tiled_shapes_for<__nv_bfloat16>() {
    return tensor_core_shapes<__nv_bfloat16>();
}

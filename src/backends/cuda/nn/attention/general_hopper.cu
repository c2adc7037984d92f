// Hopper's general attention kernels. They have a file so that they compile beside the plain ones.
#include "backends/cuda/nn/attention/hopper.cuh"

#include <iterator>

const hopper_shape &general_hopper_shape(int width) {
    static const hopper_shape shapes[] = {shape_of<64, 2, 128, true>("wgmma_128x128x64_general"),
                                          shape_of<128, 2, 128, true>("wgmma_128x128x128_general"),
                                          shape_of<256, 2, 64, true>("wgmma_128x64x256_general")};
    return *std::find_if(std::begin(shapes), std::end(shapes),
                         [=](const hopper_shape &shape) { return shape.width >= width; });
}

// Makes TMA's maps for its im2col mode.
#pragma once

#include "backends/cuda/runtime/runtime.cuh"

// The axes are an image's channels, two or three that have windows, and its items. A box is 64
// pixels of 128 bytes, which step through the part between the two corners.
struct pixel_axes {
    int rank;
    cuuint64_t size[5], stride[4];
    int lower[3], upper[3];
    cuuint32_t step[5];
};

mulacc_status encode_pixel_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                               const pixel_axes &axes, unsigned box_channels);

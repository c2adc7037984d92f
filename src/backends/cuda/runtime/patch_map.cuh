// Makes TMA's maps of five axes, whose boxes are patches of an image.
#pragma once

#include "backends/cuda/runtime/runtime.cuh"

// The dense axis comes first. A box has 32, 64 or 128 bytes of it, with the swizzle of that width.
struct patch_axes {
    cuuint64_t size[5], stride[4];
    cuuint32_t box[5];
    int line_bytes;
};

mulacc_status encode_patch_map(CUtensorMap *map, CUtensorMapDataType type, void *data,
                               const patch_axes &axes);

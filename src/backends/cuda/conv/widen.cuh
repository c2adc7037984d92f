// The fast kernels want floats of one type. Operands of mixed types are therefore widened to f32 in
// the workspace, which is exact, and narrow groups may have their output rounded from there.
#pragma once

#include "backends/cuda/conv/conv.cuh"

struct conversion {
    device_matrix given, wide; // The second has no type if the operand stays as it is.
    int64_t size[6];           // of the row, the column and the batch
    int64_t offset;            // in scratch
};

struct widening {
    conversion operand[3]; // a, b and the output
    int64_t bytes;

    // Returns the convolution of the copies.
    device_conv applied_to(device_conv c, char *scratch) const;
    mulacc_status widen_inputs(const session &s, char *scratch) const;
    mulacc_status round_output(const session &s, char *scratch) const;
};

// It takes no bytes if nothing needs widening, or if the copies do not fit.
widening plan_widening(const device_conv &c, int64_t room);

/* Validated transforms and convolutions of signals, as a plug-in takes them. It is C and C++. No
 * output is empty, and no tensor has a quantization. */
#ifndef MLA_FFT_DEVICE_H
#define MLA_FFT_DEVICE_H

#include "device/backend.h"
#include "mulacc/fft.h"

/* Each kind is none, forward or inverse, and at least one tensor is complex. */
struct device_fft {
    mulacc_tensor in, out;
    mulacc_fft_params params;
    int32_t halved; /* the axis whose length changes, or -1 */
};

/* `out` is the part of the full convolution that begins at `start`. Along the axes that are not in
 * `convolved`, which has a bit for each, `a` and `b` broadcast. */
struct device_signal {
    mulacc_tensor a, b, out;
    uint32_t convolved;
    int64_t start[MULACC_MAX_RANK];
    bool conjugates_b;
    bool is_guarded; /* whether outliers must harm only the outputs that depend on them */
};

#endif

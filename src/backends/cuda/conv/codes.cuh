// The plan of the kernel for 8-bit layers whose groups are narrow, in any layout.
//
// A thread has a quad of four output channels, for a run of four pixels along the width. It reads
// the inputs that the quad depends on as words of four channels, and `dp4a` multiplies each by a
// word of weights, which has zeros for the channels of other groups.
#pragma once

#include "backends/cuda/conv/windows.cuh"

// Says whether the kernel takes a convolution, or each phase of one.
bool suits_codes(const device_conv &c);
// It takes no transposed convolution. The epilogue's lines are the width.
mulacc_status run_codes(const session &s, const device_conv &c, const epilogue &e);

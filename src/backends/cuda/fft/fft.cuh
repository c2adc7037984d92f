// The host functions that launch the kernels of fft/device.h's global passes.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "fft/device.h"

// A codelet is a transform that one thread does in its registers. Every kernel has those up to the
// first size, and one has some up to the second.
constexpr int LARGEST_RADIX = 16, WIDEST_RADIX = 25;

// A block usually transforms this many bytes, so that several share an SM. It is an estimate.
constexpr int BLOCK_BYTES = 32 * 1024;

inline int complex_bytes(bool is_double) { return is_double ? 16 : 8; }

// The longest transform that fits in a block's shared memory.
int longest_pass(const session &s, bool is_double);
// The same for a length with prime factors over 13, which add up to at most twice this. Past that,
// direct sums are slower than Bluestein's algorithm on an H200.
int longest_rough_pass(const session &s, bool is_double);
constexpr int LARGEST_PRIME_SUM = 97;

// chirp.cu explains this. The error is then under 2^-29 in f32, and 2^-56 in f64.
inline double chirp_gap(bool is_double) { return is_double ? 10 : 6.8; }

mulacc_status run_global_pass(const session &s, global_pass t);
mulacc_status fill_chirp(const session &s, const chirp &c);
mulacc_status run_overlap_add(const session &s, const overlap_add &o);

// The plan of the kernel for any length of which shared memory holds two copies.
//
// By Stockham's algorithm, each radix pass takes a line as [radix][rest][done] and leaves it as
// [rest][radix][done] in the other copy. So the line ends in its natural order, and every radix
// pass is the same code, which can also read or write global memory.
//
// The sub-transforms that an odd radix makes of a real line are conjugate in pairs. If the line is
// *halved*, only the first of each pair goes on.
#pragma once

#include "backends/cuda/fft/problem.cuh"

namespace fft {

struct stockham_pass {
    int radix;
    int roots; // is where a prime without a codelet has its table, or -1
    divisor butterflies, done;
    int written; // by the butterflies that have one twiddle
    float short_angle;
    double angle; // in half turns

    // These are in bytes: between the elements of a line, and between those of a butterfly.
    int from_step, to_step, from_apart, to_apart;
    bool in_columns; // adjacent threads take adjacent lines
    bool reads, halves, conjugates, has_twiddles, writes, has_outer_twiddles, scales;
};

// This is how an operand's elements get to or from the radix passes.
enum class route {
    DIRECT, // The first or the last of those moves them.
    DENSE,  // The block's lines are a stretch of complex numbers.
    STAGE,  // It is one of stages.cuh.
    PORT,   // It has options that only ports.cuh knows.
    HALVED  // It is the reals of a halved line, or its complex bins.
};

// A thread finds this many pairs of the outputs of a prime that has no codelet.
constexpr int PAIRS_OF_A_PRIME = 4;
// A thread moves this many elements through a port at once, if they divide the length.
constexpr int PORTED_AT_ONCE = 4;

struct stockham {
    route load, store;
    int passes, copies;
    int backward; // is the radix pass before which the spectrum is applied, or 0
    stockham_pass list[MOST_FACTORS];
    divisor first_radix;
};

struct stockham_kernel {
    void (*function)(problem, stockham);
    int threads, blocks; // An SM holds so many of the largest.
};

// Small codelets have a kernel of their own, with few registers, so that more loads are in flight.
constexpr int LARGEST_NARROW_RADIX = 10;
stockham_kernel stockham_f32_kernel(bool is_narrow);
stockham_kernel stockham_f64_kernel(bool is_narrow);

// Says whether it takes a pass that has no strands, and is quicker than pass.cuh.
bool suits_stockham(const session &s, const global_pass &t, const problem &g);
mulacc_status run_stockham(const session &s, const global_pass &t, problem &g);

} // namespace fft

// What the kernels of a global pass are told, and the functions that find those kernels.
#pragma once

#include "backends/cuda/fft/fft.cuh"

namespace fft {

struct alignas(16) line_start {
    int64_t in, out, multiplier;
    int in_index, out_index, twiddle;
};

struct pass {
    divisor radix, later, butterflies; // `later` is the product of the radices after this
    float short_angle;
    double angle; // in half turns
};

// These say what a radix pass does, in this order. A plain side is complex, all in range, and has
// no multiplier. With HALF, the second half of a line is out of range.
enum {
    READS = 1,
    FORWARD = 2,
    TWIDDLES = 4,
    BACKWARD = 8,
    WRITES = 16,
    PLAIN = 32,
    HALF = 64,
    ANY_ROLE = -1
};

// Element i of a line lies in shared memory at the sum of weight[d] (i / by[d]). That is the
// natural order with its padding before the radix passes, and the reversal of the digits after
// them.
struct order {
    int weight[MOST_FACTORS];
    uint32_t magic[MOST_FACTORS]; // 2^32 / by[d], rounded up; by[0] is 1
};

// A stage moves lines between an operand and shared memory, where the first or the last radix pass
// cannot. An item is a sample, an element of a line, or the bins that two elements give.
struct stage {
    int items;     // of a line, or 0 if there is no such stage
    divisor taken; // by a block, of each of its lines
    order in_shared;
    bool is_dense = false; // All the lines' items follow each other in the operand.
};

struct problem {
    uint8_t role[2 * MOST_FACTORS];
    int n, passes, pad, pitch; // each value of the first digit is followed by `pad` elements
    unsigned total;
    int rank, skip, strands;
    int prefetched_bytes;         // of each line, if they are rows that follow each other; or 0
    divisor lines;                // of a block
    bool in_columns, out_columns; // adjacent threads take adjacent lines
    double scale, twiddle_angle;
    const char *spectrum;
    pass_operand in, out;
    pass_signal signal;
    double signal_angle; // 2 / signal.length
    stage load, store;
    pass list[MOST_FACTORS];
    struct {
        divisor size;
        line_start step;
    } axis[MOST_PASS_AXES];
};

DEVICE line_start start_of(const problem &g, int line) {
    line_start s = {0, 0, 0, g.in.first, g.out.first, 0};
    ROLLED
    for (int i = 0; i < g.rank; i++) {
        const int digit = g.axis[i].size.take(line);
        const line_start &step = g.axis[i].step;
        s = {s.in + digit * step.in,
             s.out + digit * step.out,
             s.multiplier + digit * step.multiplier,
             s.in_index + digit * step.in_index,
             s.out_index + digit * step.out_index,
             s.twiddle + digit * step.twiddle};
    }
    return s;
}

constexpr int SECTOR = 32, CACHE_LINE = 128;

struct kernel {
    void (*function)(problem);
    int threads; // that an SM holds, and that a block may have
};

// These find a kernel for Hopper. The function is null if theirs does not serve the problem.
kernel plain_f32_kernel(const problem &g);
kernel plain_f64_kernel(const problem &g);
kernel ported_f32_kernel(const problem &g);

// These serve every problem, on every GPU.
kernel general_f32_kernel();
kernel general_f64_kernel();

// These find the kernel for one length, or else null. teams.cuh says what it serves.
kernel teams_f32_kernel(int n);
kernel teams_f64_kernel(int n);

// Only those kernels take strands, from this length on.
constexpr int SHORTEST_TEAM_LINE = 16;

// This finds one for lines that are not simple, or that are convolved.
kernel ported_teams_kernel(int n, bool is_double);

// The elements of a line that each thread of those kernels has. Short lines have fewer, so that
// adjacent threads fill a sector.
__host__ __device__ constexpr int elements_for(int n) {
    return n % 10 == 0 ? 10 : n <= 16 ? 4 : n <= 64 ? 8 : 16;
}

// short_lines.cuh says what this serves. A block has at most a line for each thread.
constexpr int LONGEST_SHORT_LINE = 32, SHORT_THREADS = 128;
kernel short_lines_kernel(int n, bool is_double);

// Runs a pass that only moves.
mulacc_status run_move(const session &s, problem g, bool is_double);

} // namespace fft

// What the host asks about a global pass, whichever kernel it sets up.
#pragma once

#include "backends/cuda/fft/problem.cuh"

namespace fft {

// Whether an operand is a line that is all in range, and read or written as it is.
inline bool is_simple(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    int64_t highest = p.first + int64_t{t.n - 1} * p.step;
    for (int i = 0; i < t.batch.rank; i++)
        highest += (t.batch.axis[i].size - 1) * t.batch.axis[i].*index;
    return p.form == AS_LINE && !p.mirror && !p.multiplier && p.first >= 0 && highest < p.count;
}

inline bool is_plain(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    return !p.is_real && !p.is_paired && is_simple(t, p, index);
}

inline int items_of(const global_pass &t, const pass_operand &p) {
    return p.form == AS_LINE ? t.n : p.form == AS_SAMPLES ? t.signal.length : t.n / 2 + 1;
}

// Returns the numbers that a line or its complex bins take, counting a paired line's reals.
inline int items_in_memory(const global_pass &t, const pass_operand &p) {
    return p.form == AS_BINS ? t.signal.length / 2 + 1 : t.n << p.is_paired;
}

// Whether the lines, which are `row` bytes apart, fill a stretch of memory.
inline bool has_dense_rows(const global_pass &t, const problem &g, const pass_operand &p,
                           int64_t row) {
    const int bytes = complex_bytes(t.is_double) >> (p.is_real || p.is_paired);
    return g.rank == 1 && p.step * p.stride == bytes << p.is_paired &&
           row == items_in_memory(t, p) * bytes && !g.axis[0].step.in_index &&
           !g.axis[0].step.out_index;
}

// Has the kernel send a block's lines to L2, if they are dense rows.
inline void plan_prefetch(const global_pass &t, problem &g) {
    const bool is_whole =
        t.in.form == AS_BINS ? !t.in.is_real : is_simple(t, t.in, &pass_axis::in_index);
    if (is_whole && !t.in.first && has_dense_rows(t, g, t.in, g.axis[0].step.in))
        g.prefetched_bytes = static_cast<int>(g.axis[0].step.in);
}

// Such a batch waits for chains of instructions, and not for memory. The limit was fitted on an
// H200.
inline bool is_small_batch(const session &s, const problem &g) {
    constexpr int64_t ELEMENTS_FOR_AN_SM = 16384;
    return int64_t{g.total} * g.n < ELEMENTS_FOR_AN_SM * s.on->sm_count;
}

constexpr int RESERVED_SHARED_BYTES = 1024; // by CUDA, for each block

// A block may have 227 KiB on Hopper, 163 on an A100 and 99 on the others. 3 KiB are left over.
inline int shared_bytes(const session &s) {
    return (s.on->major == 9 ? 224 : s.has_fast_f64() ? 160 : 96) * 1024;
}

// Columns come a cache line at a time, or as little as a sector if SMs would else be idle.
inline int least_lines(const session &s, const problem &g, int bytes) {
    if (!g.in_columns && !g.out_columns)
        return 1;
    int lines = CACHE_LINE / bytes;
    while (lines * bytes > SECTOR && g.total / lines < static_cast<unsigned>(s.on->sm_count))
        lines /= 2;
    return lines;
}

// Two blocks on an SM overlap their loads and their arithmetic, which is worth half a cache line.
inline int lines_for_two_blocks(const session &s, int lines, int bytes, int line_bytes) {
    return lines * bytes >= CACHE_LINE && 2 * lines * line_bytes > shared_bytes(s) ? lines / 2
                                                                                   : lines;
}

// Finds codelets of at most the size `largest` for a length, and returns how many they are. The
// wide ones are worth their registers only if they save a pass.
inline int smooth_radices(int n, int largest, int (&radices)[MOST_FACTORS]) {
    int passes = mla_even_factors(n, LARGEST_RADIX, radices);
    for (const int wide : {20, WIDEST_RADIX}) {
        for (int count = 1, rest = n; wide <= largest && rest % wide == 0; count++) {
            int others[MOST_FACTORS];
            rest /= wide;
            const int more = rest == 1 ? 0 : mla_even_factors(rest, LARGEST_RADIX, others);
            if (count + more < passes) {
                std::copy_n(others, more, std::fill_n(radices, count, wide));
                passes = count + more;
            }
        }
    }
    return passes;
}

} // namespace fft

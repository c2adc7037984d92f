// The kernel of a global pass, which transforms any smooth length that fits in shared memory. It
// serves what stockham.cuh does not: the longest lines, and large batches with many radix passes.
//
// Each factor of the length is a radix pass, which applies one codelet and its twiddles in place.
// The first reads global memory and the last writes it, taking its butterflies in the order of
// their outputs. A convolution multiplies by the spectrum in the last pass and goes back through
// the others, so nothing is ever reordered. Samples, bins and short lines go through a stage
// instead (stages.cuh).
#pragma once

#include <utility>

#include "backends/cuda/fft/ports.cuh"

namespace fft {

DEVICE int opaque(int x) {
    asm volatile("" : "+r"(x));
    return x;
}

// `number` counts the passes, forward and then backward. A ROLE of ANY_ROLE is read when it runs.
template <class T, int R, int ROLE> DEVICE void run_pass(const problem &g, int number) {
    extern __shared__ __align__(16) line_start starts[];
    auto *memory = reinterpret_cast<complex<T> *>(starts + g.lines.by);
    const int last = g.passes - 1, which = last - abs(number - last),
              role = ROLE == ANY_ROLE ? g.role[number] : ROLE;
    const bool columns = role & WRITES && !(role & READS) ? g.out_columns : g.in_columns;
    constexpr bool IS_PLAIN = ROLE != ANY_ROLE && ROLE & PLAIN;
    constexpr int USED = ROLE != ANY_ROLE && ROLE & HALF ? R / 2 : R;
    const pass &p = g.list[which];
    ROLLED
    for (int task = threadIdx.x; task < g.lines.by * p.butterflies.by; task += blockDim.x) {
        // Hoisted out of the loop, the multiples of these would spill.
        const int apart = opaque(p.butterflies.by),
                  stride = opaque(p.later.by + (which ? 0 : g.pad));
        int rest = task;
        const int minor = columns ? g.lines.take(rest) : p.butterflies.take(rest);
        const int line = columns ? minor : rest, first = columns ? rest : minor;
        if (blockIdx.x * g.lines.by + line >= g.total)
            continue;
        int place = first, low = first;
        rest = first;
        if (!(role & TWIDDLES)) {
            place = 0;
            ROLLED
            for (int i = 0; i < last; i++)
                place += g.list[i].radix.take(rest) * (g.list[i].later.by + (i ? 0 : g.pad));
        } else if (!(role & (READS | WRITES))) {
            low = p.later.take(rest);
            place = rest = rest * p.later.by * R + low;
            g.list[0].later.take(rest);
            place += rest * g.pad;
        }
        complex<T> v[R], *own = memory + line * g.pitch + place;
        if (role & READS) {
            complex<T> some[USED];
            read<IS_PLAIN>(g.in, starts[line], first, apart, some);
            UNROLL
            for (int j = 0; j < R; j++)
                v[j] = j < USED ? some[j % USED] : complex<T>{};
        } else {
            UNROLL
            for (int j = 0; j < R; j++)
                v[j] = own[j * stride];
        }
        if (role & FORWARD)
            codelet(v);
        if (role & TWIDDLES) {
            twiddle(v, sizeof(T) == 4 ? p.short_angle * static_cast<T>(low)
                                      : static_cast<T>(p.angle * low));
        } else if (role & BACKWARD) {
            times_spectrum(g, starts[line], first, apart, v);
        }
        if (role & BACKWARD)
            codelet(v);
        if (role & WRITES) {
            complex<T> some[USED];
            UNROLL
            for (int j = 0; j < USED; j++)
                some[j] = v[j];
            write<IS_PLAIN>(g, starts[line], first, apart, some);
        } else {
            const int again = opaque(stride);
            UNROLL
            for (int j = 0; j < R; j++)
                own[j * again] = v[j];
        }
    }
}

template <int... N> using numbers = std::integer_sequence<int, N...>;

// This lists the radix passes that one kernel holds. Each role that is known saves a fifth of the
// instructions. But the hungriest pass decides what all the others spill, so they are in several
// kernels.
template <class Radices, class Roles> struct pass_set;

template <int... RADIX, int... ROLE> struct pass_set<numbers<RADIX...>, numbers<ROLE...>> {
    static constexpr int IGNORED = ((ROLE & PLAIN) | ...) ? 0 : PLAIN;
    static constexpr bool HAS_STAGES = ((ROLE == ANY_ROLE || ROLE == FORWARD) || ...);

    static constexpr int MOST_PASSES =
        ((ROLE == ANY_ROLE) || ...) ? int{MOST_FACTORS} : 4; // with stages

    static bool serves(const problem &g) {
        bool all = (HAS_STAGES && g.passes <= MOST_PASSES) || !(g.load.items || g.store.items);
        for (int i = 0; i < g.passes; i++)
            all &= ((g.list[i].radix.by == RADIX) || ...);
        for (int i = 0; g.role[i]; i++)
            all &= (((g.role[i] & ~IGNORED) == ROLE) || ...);
        return all;
    }

    template <class T, int R> static DEVICE bool run_role(const problem &g, int number) {
        return (((ROLE == ANY_ROLE || (g.role[number] & ~IGNORED) == ROLE) &&
                 (run_pass<T, R, ROLE>(g, number), true)) ||
                ...);
    }

    template <class T> static DEVICE void run(const problem &g, int number) {
        const int radix = g.list[g.passes - 1 - abs(number + 1 - g.passes)].radix.by;
        (void)((radix == RADIX && run_role<T, RADIX>(g, number)) || ...);
    }
};

template <int... WIDE>
using plain_passes =
    pass_set<numbers<16, 8, 10, WIDE..., 15, 12, 14, 13, 11, 9, 7, 6, 5, 4, 3, 2>,
             numbers<READS | PLAIN | FORWARD | TWIDDLES, FORWARD | TWIDDLES, FORWARD,
                     FORWARD | WRITES | PLAIN, READS | PLAIN | FORWARD | WRITES>>;
using any_passes =
    pass_set<numbers<16, 8, 4, 2, 1, 10, 15, 12, 14, 13, 11, 9, 7, 6, 5, 3>, numbers<ANY_ROLE>>;

// Smaller blocks that share an SM have as many registers for each thread.
template <class T, class Menu, int THREADS>
__global__ __launch_bounds__(THREADS) void fft_kernel(const __grid_constant__ problem g) {
    extern __shared__ __align__(16) line_start starts[];
    for (int i = threadIdx.x; i < g.lines.by; i += blockDim.x)
        starts[i] = start_of(g, blockIdx.x * g.lines.by + i);
    const share own = {starts, static_cast<int>(min(g.lines.by, g.total - blockIdx.x * g.lines.by)),
                       0};
    using lines = lines_in_shared<T, Menu::MOST_PASSES>;
    auto *memory = reinterpret_cast<complex<T> *>(starts + g.lines.by);
    await_inputs();
    prefetch_lines(g, own.lines);
    if (Menu::HAS_STAGES && g.load.items) {
        __syncthreads();
        load_stage<T>(g, own, lines_in_shared<T, 2>{memory, g.pitch, g.load.in_shared});
    }
    ROLLED
    for (int number = 0; g.role[number]; number++) {
        __syncthreads();
        Menu::template run<T>(g, number);
    }
    if (Menu::HAS_STAGES && g.store.items) {
        __syncthreads();
        store_stage<T>(g, own, lines{memory, g.pitch, g.store.in_shared});
    }
}

} // namespace fft

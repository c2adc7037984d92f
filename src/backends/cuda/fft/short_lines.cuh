// A global pass for lines so short that one codelet transforms them. A thread has a whole line.
//
// The block copies its lines to shared memory in the order of the operand, all at once, and back
// likewise. It serves lines that are all in range, and complex bins.
#pragma once

#include <utility>

#include "backends/cuda/fft/stages.cuh"

namespace fft {

// Calls move(address, place) for each element, of BYTES, in the block's lines. Those of a paired
// line are its reals. `starts` are the lines' offsets in the operand.
template <int BYTES, class Move>
DEVICE void for_each_element(const problem &g, const pass_operand &p, const stage &s, bool columns,
                             const int64_t *starts, int lines, Move move) {
    const int64_t stride = p.step * p.stride >> p.is_paired;
    const int slot = p.is_paired ? 1 : 2, pitch = 2 * g.pitch, thread = threadIdx.x;
    if (columns) {
        const int line = thread & (g.lines.by - 1), apart = SHORT_THREADS >> g.lines.shift;
        if (line >= lines)
            return;
        int item = thread >> g.lines.shift;
        char *at = p.data + starts[line] + item * stride;
        _Pragma("unroll 4") for (; item < s.items; item += apart, at += apart * stride)
            move(at, line * pitch + item * slot);
        return;
    }
    const auto for_each_task = [&](auto address) {
        _Pragma("unroll 4") for (int task = thread; task < lines * s.items; task += SHORT_THREADS) {
            int line = task;
            const int item = s.taken.take(line);
            move(address(task, line, item), line * pitch + item * slot);
        }
    };
    char *const first = p.data + starts[0];
    if (s.is_dense)
        for_each_task([&](int task, int, int) { return first + task * BYTES; });
    else
        for_each_task(
            [&](int, int line, int item) { return p.data + starts[line] + item * stride; });
}

// Turns a line's bins into the line whose forward transform is their inverse one.
template <class T> DEVICE void tangle_line(const problem &g, const complex<T> *w, complex<T> *own) {
    const auto bin = [&](int k, bool has_imaginary) {
        return complex<T>{own[k].re, !has_imaginary ? 0 : g.in.conjugates ? -own[k].im : own[k].im};
    };
    _Pragma("unroll 2") for (int k = 0; 2 * k <= g.n; k++) {
        twins<T> x = {bin(k, k), conjugate(bin(k, k))};
        if (g.n < g.signal.length)
            x = untangle<true, T>({x.near, bin(g.n - k, k)}, w[k]);
        own[k] = x.far;
        own[g.n - k] = x.near;
    }
}

// Turns a paired line's transform into twice its bins.
template <class T> DEVICE void untangle_line(int n, const complex<T> *w, complex<T> *own) {
    own[n] = own[0];
    _Pragma("unroll 2") for (int k = 0; 2 * k <= n; k++) {
        const twins<T> x = untangle<false, T>({own[k], own[n - k]}, w[k]);
        own[n - k] = x.far;
        own[k] = x.near;
    }
}

template <int N, class T> DEVICE void transform_line(const pass_operand &in, complex<T> *own) {
    const bool conjugates = in.conjugates && in.form == AS_LINE;
    complex<T> v[N];
    UNROLL
    for (int j = 0; j < N; j++) {
        v[j] = own[j];
        v[j].im = in.is_real ? 0 : conjugates ? -v[j].im : v[j].im;
    }
    codelet(v);
    UNROLL
    for (int j = 0; j < N; j++)
        own[j] = v[j];
}

template <int FIRST, class T, int... MORE>
DEVICE void transform_line(const problem &g, complex<T> *own, std::integer_sequence<int, MORE...>) {
    (void)((g.n == FIRST + MORE && (transform_line<FIRST + MORE>(g.in, own), true)) || ...);
}

// It has the lengths from FIRST on, for half of all, so that short ones get by with few registers.
template <class T, int FIRST>
__global__ __launch_bounds__(SHORT_THREADS) void short_kernel(const __grid_constant__ problem g) {
    __shared__ int64_t starts[2][SHORT_THREADS];
    __shared__ complex<T> w[LONGEST_SHORT_LINE / 2 + 1];
    extern __shared__ __align__(16) char memory[];
    T *const reals = reinterpret_cast<T *>(memory);
    const int thread = threadIdx.x, lines = min(g.lines.by, g.total - blockIdx.x * g.lines.by);
    if (thread < lines) {
        const line_start start = start_of(g, blockIdx.x * g.lines.by + thread);
        starts[0][thread] = start.in + start.in_index * g.in.stride;
        starts[1][thread] = start.out + start.out_index * g.out.stride;
    }
    const bool is_halved = g.n < g.signal.length;
    if (const int k = SHORT_THREADS - 1 - thread; is_halved && 2 * k <= g.n)
        w[k] = some_half_turns(static_cast<T>(g.signal_angle * k));
    __syncthreads();
    await_inputs();
    const auto load = [&](auto element) {
        constexpr int BYTES = sizeof element;
        for_each_element<BYTES>(
            g, g.in, g.load, g.in_columns, starts[0], lines,
            [&](const char *from, int place) { copy_element<BYTES>(reals + place, from); });
    };
    g.in.is_real || g.in.is_paired ? load(T{}) : load(complex<T>{});
    commit_copies();
    await_copies<0>();
    __syncthreads();
    const bool untangles = is_halved && g.out.form == AS_BINS;
    if (thread < lines) {
        complex<T> *const own = reinterpret_cast<complex<T> *>(memory) + thread * g.pitch;
        if (g.in.form == AS_BINS)
            tangle_line(g, w, own);
        transform_line<FIRST>(g, own, std::make_integer_sequence<int, LONGEST_SHORT_LINE / 2>{});
        if (untangles)
            untangle_line(g.n, w, own);
    }
    __syncthreads();
    const T scale = static_cast<T>(untangles ? g.scale / 2 : g.scale);
    const T other = g.out.conjugates ? -scale : scale;
    if (g.out.is_real || g.out.is_paired)
        for_each_element<sizeof(T)>(
            g, g.out, g.store, g.out_columns, starts[1], lines,
            [&](char *to, int place) { *reinterpret_cast<T *>(to) = reals[place] * scale; });
    else
        for_each_element<2 * sizeof(T)>(
            g, g.out, g.store, g.out_columns, starts[1], lines, [&](char *to, int place) {
                const complex<T> x = *reinterpret_cast<const complex<T> *>(reals + place);
                *reinterpret_cast<complex<T> *>(to) = {x.re * scale, x.im * other};
            });
}

template <class T> kernel short_kernel_for(int n) {
    constexpr int HALF = LONGEST_SHORT_LINE / 2;
    return {n <= HALF ? short_kernel<T, 1> : short_kernel<T, HALF + 1>, SHORT_THREADS};
}

} // namespace fft

// Moves a thread's elements of a line, which are evenly apart, between an operand and its
// registers. Unless it is plain, the operand may have all the options of fft/device.h.
#pragma once

#include "backends/cuda/fft/stages.cuh"

namespace fft {

template <class T, int R>
DEVICE void times_multiplier(const pass_operand &p, int64_t offset, int index, int apart,
                             complex<T> (&v)[R]) {
    const char *from = p.multiplier + offset + index * p.multiplier_stride;
    UNROLL
    for (int j = 0; j < R; j++, from += apart * p.multiplier_stride)
        v[j] = v[j] * (has(p, index + j * apart) ? at<T>(from) : complex<T>{});
}

template <bool IS_PLAIN, class T, int R>
DEVICE void read(const pass_operand &p, const line_start &line, int first, int apart,
                 complex<T> (&v)[R]) {
    const int index = line.in_index + first * p.step;
    const char *from = p.data + line.in + index * p.stride;
    apart *= p.step;
    if (IS_PLAIN) {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = at<T>(from);
    } else if (p.mirror) {
        UNROLL
        for (int j = 0; j < R; j++) {
            const int i = index + j * apart, twin = p.mirror - i;
            v[j] = has(p, i) ? at<T>(p.data + line.in + min(i, twin) * p.stride) : complex<T>{};
            v[j].im = !i || i == twin ? 0 : i < twin ? v[j].im : -v[j].im;
        }
        if (!index && p.count < p.mirror) {
            v[0].re /= 2;
        }
    } else if (p.is_real) {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = {has(p, index + j * apart) ? *reinterpret_cast<const T *>(from) : 0, 0};
    } else if (p.is_paired) {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = has(p, index + j * apart) ? pair_at<T>(p, from) : complex<T>{};
    } else {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = has(p, index + j * apart) ? at<T>(from) : complex<T>{};
    }
    if (!IS_PLAIN && p.multiplier)
        times_multiplier(p, line.multiplier, index, apart, v);
    if (p.conjugates) {
        UNROLL
        for (complex<T> &x : v)
            x.im = -x.im;
    }
}

template <bool IS_PLAIN, class T, int R>
DEVICE void write(const problem &g, const line_start &line, int first, int apart,
                  complex<T> (&v)[R]) {
    const pass_operand &p = g.out;
    if (g.twiddle_angle != 0)
        twiddle_pass(g.twiddle_angle * line.twiddle, first, apart, v);
    if (g.scale != 1 || p.conjugates) {
        const T scale = static_cast<T>(g.scale), other = p.conjugates ? -scale : scale;
        UNROLL
        for (complex<T> &x : v)
            x = {x.re * scale, x.im * other};
    }
    const int index = line.out_index + first * p.step, step = apart * p.step;
    if (!IS_PLAIN && p.multiplier)
        times_multiplier(p, 0, index, step, v);
    const int low = max(0, line.out_index + g.skip);
    const auto count = static_cast<unsigned>(max(p.count - low, 0));
    const auto each = [&](auto put) {
        char *to = p.data + line.out + index * p.stride;
        UNROLL
        for (int j = 0; j < R; j++, to += step * p.stride)
            if (IS_PLAIN || static_cast<unsigned>(index - low + j * step) < count)
                put(to, v[j]);
    };
    if (!IS_PLAIN && p.is_real)
        each([](char *to, complex<T> x) { *reinterpret_cast<T *>(to) = x.re; });
    else if (!IS_PLAIN && p.is_paired)
        each([&](char *to, complex<T> x) { store_pair(p, to, x); });
    else
        each([](char *to, complex<T> x) { *reinterpret_cast<complex<T> *>(to) = x; });
}

// A thread has few loads in flight, and takes several turns. So the block first sends all its lines
// to L2.
DEVICE void prefetch_lines(const problem &g, int lines) {
    const char *const from = g.in.data + blockIdx.x * g.lines.by * int64_t{g.prefetched_bytes};
    ROLLED
    for (int at = threadIdx.x * CACHE_LINE; at < lines * g.prefetched_bytes;
         at += blockDim.x * CACHE_LINE)
        asm volatile("prefetch.global.L2 [%0];" ::"l"(from + at));
}

// Also conjugates the products.
template <class T, int R>
DEVICE void times_spectrum(const problem &g, const line_start &line, int first, int apart,
                           complex<T> (&v)[R]) {
    const auto *spectrum =
        reinterpret_cast<const complex<T> *>(g.spectrum + line.multiplier) + first * g.in.step;
    apart *= g.in.step;
    UNROLL
    for (int j = 0; j < R; j++)
        v[j] = conjugate(v[j] * spectrum[j * apart]);
}

} // namespace fft

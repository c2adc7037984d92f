// The stages of a global pass, which move elements between an operand and the lines that are
// transformed. fft/device.h says how lines stand for samples and bins.
//
// Adjacent threads take elements that are adjacent in the operand, wherever they lie in the line.
#pragma once

#include "backends/cuda/fft/butterfly.cuh"
#include "backends/cuda/fft/problem.cuh"

namespace fft {

template <class T> DEVICE complex<T> at(const char *address) {
    return *reinterpret_cast<const complex<T> *>(address);
}
template <class T> DEVICE T real_at(const char *address) {
    return *reinterpret_cast<const T *>(address);
}
template <class T> DEVICE complex<T> pair_at(const pass_operand &p, const char *address) {
    return {real_at<T>(address), real_at<T>(address + (p.stride >> 1))};
}
template <class T> DEVICE void store_pair(const pass_operand &p, char *to, complex<T> x) {
    *reinterpret_cast<T *>(to) = x.re;
    *reinterpret_cast<T *>(to + (p.stride >> 1)) = x.im;
}

// Calls use(kind), so that the loops in it need not ask what an operand's elements are.
enum element_kind { COMPLEX, PAIRED, REAL };
template <class Use> DEVICE void with_kind_of(const pass_operand &p, Use use) {
    if (p.is_real)
        use(std::integral_constant<element_kind, REAL>{});
    else if (p.is_paired)
        use(std::integral_constant<element_kind, PAIRED>{});
    else
        use(std::integral_constant<element_kind, COMPLEX>{});
}

template <class T>
DEVICE complex<T> load_element(element_kind kind, const pass_operand &p, const char *from) {
    return kind == REAL     ? complex<T>{real_at<T>(from), 0}
           : kind == PAIRED ? pair_at<T>(p, from)
                            : at<T>(from);
}
template <class T>
DEVICE void store_element(element_kind kind, const pass_operand &p, char *to, complex<T> x) {
    if (kind == REAL)
        *reinterpret_cast<T *>(to) = x.re;
    else if (kind == PAIRED)
        store_pair(p, to, x);
    else
        *reinterpret_cast<complex<T> *>(to) = x;
}

template <int BYTES> DEVICE void copy_element(const void *to, const char *from) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(shared_address(to)), "l"(from),
                 "n"(BYTES)
                 : "memory");
}

DEVICE bool has(const pass_operand &p, int index) {
    return static_cast<unsigned>(index) < static_cast<unsigned>(p.count);
}

// What a block takes: some lines, and their items from `first` on.
struct share {
    const line_start *starts;
    int lines, first;
};

// A thread loads this many numbers from global memory before it uses one.
constexpr int IN_FLIGHT = 8;

// It reads TERMS terms of the order, of which those that a length does not need are zeros.
template <class T, int TERMS> struct lines_in_shared {
    static constexpr int BATCH = 4;
    complex<T> *memory;
    int pitch;
    const order &o;

    DEVICE complex<T> *address(int line, int i) const {
        int place = line * pitch + i * o.weight[0];
        UNROLL
        for (int d = 1; d < TERMS; d++)
            place += static_cast<int>(__umulhi(i, o.magic[d])) * o.weight[d];
        return memory + place;
    }
    DEVICE void put(int line, int i, complex<T> x) const { *address(line, i) = x; }
};

// For a pass that only moves. Only the lines that bins are read into may be paired.
template <class T> struct lines_in_global {
    static constexpr int BATCH = IN_FLIGHT;
    const pass_operand &p;
    const line_start *starts;
    bool is_output;

    DEVICE complex<T> *address(int line, int i) const {
        return reinterpret_cast<complex<T> *>(
            p.data + (is_output ? starts[line].out : starts[line].in) + i * p.stride);
    }
    DEVICE void put(int line, int i, complex<T> x) const {
        store_element(p.is_paired ? PAIRED : COMPLEX, p, reinterpret_cast<char *>(address(line, i)),
                      x);
    }
};

// Calls use(line, item, load(line, item)) for each of the block's items, BATCH loads at a time.
template <int BATCH, class Load, class Use>
DEVICE void for_each_item(const problem &g, const stage &s, bool columns, const share &own,
                          Load load, Use use) {
    const divisor minor = columns ? g.lines : s.taken;
    const int end = min(own.first + static_cast<int>(s.taken.by), s.items), threads = blockDim.x;
    ROLLED
    for (int task = threadIdx.x; task < g.lines.by * s.taken.by; task += BATCH * threads) {
        decltype(load(0, 0)) loaded[BATCH];
        int line[BATCH], item[BATCH];
        UNROLL
        for (int i = 0; i < BATCH; i++) {
            int rest = task + i * threads;
            const int low = minor.take(rest);
            line[i] = columns ? low : rest;
            item[i] = own.first + (columns ? rest : low);
            // A repeated load is cheaper than a branch.
            loaded[i] = load(min(line[i], own.lines - 1), min(item[i], end - 1));
        }
        UNROLL
        for (int i = 0; i < BATCH; i++)
            if (line[i] < own.lines && item[i] < end)
                use(line[i], item[i], loaded[i]);
    }
}

// ---- Lines ----

template <class T, class Lines>
DEVICE void read_lines(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.in;
    const T sign = p.conjugates ? -1 : 1;
    with_kind_of(p, [&](auto kind) {
        for_each_item<IN_FLIGHT>(
            g, g.load, g.in_columns, own,
            [&](int line, int j) {
                const line_start &start = own.starts[line];
                return load_element<T>(
                    kind, p, p.data + start.in + (start.in_index + j * p.step) * p.stride);
            },
            [&](int line, int j, complex<T> x) {
                lines.put(line, j, {x.re, x.im * sign});
            });
    });
}

template <class T, class Lines>
DEVICE void write_lines(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.out;
    const T scale = static_cast<T>(g.scale), other = p.conjugates ? -scale : scale;
    with_kind_of(p, [&](auto kind) {
        for_each_item<Lines::BATCH>(
            g, g.store, g.out_columns, own,
            [&](int line, int k) { return *lines.address(line, k); },
            [&](int line, int k, complex<T> x) {
                const line_start &start = own.starts[line];
                store_element<T>(kind, p,
                                 p.data + start.out + (start.out_index + k * p.step) * p.stride,
                                 {x.re * scale, x.im * other});
            });
    });
}

// ---- Samples ----

DEVICE int place_of_sample(const pass_signal &s, int t) {
    return !s.shuffles ? t : t & 1 ? s.length - 1 - (t >> 1) : t >> 1;
}

// Returns any sample, with its padding and its end's weight.
template <class T> DEVICE complex<T> padded_sample(const problem &g, const char *line, int index) {
    const pass_operand &p = g.in;
    const pass_signal &s = g.signal;
    const element_kind kind = p.is_real ? REAL : COMPLEX;
    if (index > 0 && index < p.count - 1)
        return load_element<T>(kind, p, line + index * p.stride);
    const int end = index <= 0 ? 0 : p.count - 1, beyond = abs(index - end);
    if (!p.count || (beyond && (beyond > s.pad || s.pad_mode == MULACC_STFT_ZEROS)))
        return {};
    const complex<T> edge = load_element<T>(kind, p, line + end * p.stride);
    if (!beyond || s.pad_mode == MULACC_STFT_EDGE)
        return edge * static_cast<T>(s.end_weight);
    const complex<T> twin = load_element<T>(kind, p, line + (end + (end - index)) * p.stride);
    return s.pad_mode == MULACC_STFT_EVEN ? twin : edge + edge - twin;
}

template <class T, class Lines>
DEVICE void read_samples(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.in;
    const pass_signal &s = g.signal;
    struct sample {
        complex<T> value;
        T weight;
    };
    // The ends are as the rest, unless they have a weight.
    const int margin = s.end_weight != 1;
    const auto inner = static_cast<unsigned>(max(p.count - 2 * margin, 0));
    for_each_item<IN_FLIGHT>(
        g, g.load, g.in_columns, own,
        [&](int line, int t) {
            const int index = own.starts[line].in_index + t;
            const char *const from = p.data + own.starts[line].in + index * p.stride;
            sample x = {{}, 1};
            if (t < s.used && static_cast<unsigned>(index - margin) < inner) {
                x.value.re = real_at<T>(from);
                if (!p.is_real)
                    x.value.im = real_at<T>(from + sizeof(T));
            }
            if (t < s.used && s.window)
                x.weight = real_at<T>(s.window + t * s.window_stride);
            return x;
        },
        [&](int line, int t, sample x) {
            const int index = own.starts[line].in_index + t, place = place_of_sample(s, t);
            if (t < s.used && static_cast<unsigned>(index - margin) >= inner)
                x.value = padded_sample<T>(g, p.data + own.starts[line].in, index);
            x.value = x.value * (s.alternates && t & 1 ? -x.weight : x.weight);
            if (g.n < s.length)
                reinterpret_cast<T *>(lines.address(line, place >> 1))[place & 1] = x.value.re;
            else
                *lines.address(line, place) = x.value;
        });
}

// Samples that are written are real, and all in range.
template <class T, class Lines>
DEVICE void write_samples(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.out;
    const pass_signal &s = g.signal;
    const T scale = static_cast<T>(g.scale), odd = s.alternates ? -scale : scale;
    const int is_paired = g.n < s.length;
    for_each_item<Lines::BATCH>(
        g, g.store, g.out_columns, own,
        [&](int line, int t) {
            const int place = place_of_sample(s, t);
            return reinterpret_cast<const T *>(
                lines.address(line, place >> is_paired))[place & is_paired];
        },
        [&](int line, int t, T x) {
            *reinterpret_cast<T *>(p.data + own.starts[line].out + t * p.stride) =
                x * (t & 1 ? odd : scale);
        });
}

// ---- Bins ----

// Elements k and n - k of a line, or those two bins.
template <class T> struct twins { complex<T> near, far; };

// A line that pairs the samples has the spectrum of the even ones plus i times that of the odd
// ones. This gives twice the bins from its elements k and n - k, or if it is the INVERSE, those
// from the bins. `w` is exp(-pi i k / n).
template <bool INVERSE, class T> DEVICE twins<T> untangle(twins<T> x, complex<T> w) {
    const complex<T> sum = x.near + conjugate(x.far);
    const complex<T> turned =
        (x.near - conjugate(x.far)) * complex<T>{w.im, INVERSE ? w.re : -w.re};
    return {sum + turned, conjugate(sum - turned)};
}

template <class T> DEVICE complex<T> factor_of_bin(const pass_signal &s, int k) {
    const T weight = k == 0              ? static_cast<T>(s.first_weight)
                     : 2 * k == s.length ? static_cast<T>(s.middle_weight)
                                         : 1;
    return complex<T>{static_cast<T>(s.factor[0]), static_cast<T>(s.factor[1])} * weight;
}

template <class T> DEVICE complex<T> rotated(const problem &g, int k, complex<T> x) {
    return g.signal.rotates ? conjugate(x * few_half_turns(static_cast<T>(g.signal_angle / 4) * k))
                            : x;
}

template <class T, bool ARE_REAL, bool IS_PAIRED, class Lines>
DEVICE void read_bins(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.in;
    const int n = g.n, length = g.signal.length;
    const T angle = static_cast<T>(g.signal_angle), sign = p.conjugates ? -1 : 1;
    const auto load = [&](const char *line, int k) {
        if constexpr (ARE_REAL)
            return complex<T>{
                real_at<T>(line + (p.first + k * p.step) * p.stride),
                real_at<T>(line + (p.first + (k ? length - k : 0) * p.step) * p.stride)};
        else
            return at<T>(line + k * p.stride);
    };
    const auto bin = [&](int k, complex<T> x, bool has_imaginary) {
        if constexpr (ARE_REAL)
            x = rotated<T>(g, k, {x.re, k ? x.im : 0}) * factor_of_bin<T>(g.signal, k);
        return complex<T>{x.re, has_imaginary ? x.im * sign : 0};
    };
    for_each_item<IN_FLIGHT / 2>(
        g, g.load, g.in_columns, own,
        [&](int line, int k) {
            const char *const from = p.data + own.starts[line].in;
            return twins<T>{load(from, k), IS_PAIRED ? load(from, n - k) : complex<T>{}};
        },
        [&](int line, int k, twins<T> x) {
            x.near = bin(k, x.near, k);
            if (IS_PAIRED)
                x = untangle<true, T>({x.near, bin(n - k, x.far, k)}, some_half_turns(angle * k));
            else
                x.far = conjugate(x.near);
            // The forward transform of the reversed line is the inverse one.
            lines.put(line, k, x.far);
            if (k)
                lines.put(line, n - k, x.near);
        });
}

template <class T, bool ARE_REAL, bool IS_PAIRED, class Lines>
DEVICE void write_bins(const problem &g, const share &own, const Lines &lines) {
    const pass_operand &p = g.out;
    const pass_signal &s = g.signal;
    const int n = g.n;
    const T angle = static_cast<T>(g.signal_angle),
            scale = static_cast<T>(IS_PAIRED ? g.scale / 2 : g.scale),
            other = p.conjugates ? -scale : scale;
    const auto store_real = [&](char *line, int element, T x) {
        const int index = p.first + (element >> s.keeps_odd) * p.step;
        if ((!s.keeps_odd || element & 1) && has(p, index))
            *reinterpret_cast<T *>(line + index * p.stride) = x;
    };
    const auto store = [&](char *line, int k, complex<T> x) {
        x = {x.re * scale, x.im * other};
        if constexpr (ARE_REAL) {
            x = rotated(g, k, x * factor_of_bin<T>(s, k));
            store_real(line, k, x.re);
            if (k && 2 * k < s.length)
                store_real(line, s.length - k, x.im);
        } else {
            *reinterpret_cast<complex<T> *>(line + k * p.stride) = x;
        }
    };
    for_each_item<Lines::BATCH / 2>(
        g, g.store, g.out_columns, own,
        [&](int line, int k) {
            return twins<T>{*lines.address(line, k),
                            IS_PAIRED ? *lines.address(line, k ? n - k : 0) : complex<T>{}};
        },
        [&](int line, int k, twins<T> x) {
            char *const to = p.data + own.starts[line].out;
            if (IS_PAIRED) {
                x = untangle<false>(x, some_half_turns(angle * k));
                store(to, n - k, x.far);
            }
            store(to, k, x.near);
        });
}

template <class T, class Lines>
DEVICE void load_stage(const problem &g, const share &own, const Lines &lines) {
    if (g.in.form == AS_LINE)
        read_lines<T>(g, own, lines);
    else if (g.in.form == AS_SAMPLES)
        read_samples<T>(g, own, lines);
    else if (g.n < g.signal.length)
        g.in.is_real ? read_bins<T, true, true>(g, own, lines)
                     : read_bins<T, false, true>(g, own, lines);
    else
        g.in.is_real ? read_bins<T, true, false>(g, own, lines)
                     : read_bins<T, false, false>(g, own, lines);
}

template <class T, class Lines>
DEVICE void store_stage(const problem &g, const share &own, const Lines &lines) {
    if (g.out.form == AS_LINE)
        write_lines<T>(g, own, lines);
    else if (g.out.form == AS_SAMPLES)
        write_samples<T>(g, own, lines);
    else if (g.n < g.signal.length)
        g.out.is_real ? write_bins<T, true, true>(g, own, lines)
                      : write_bins<T, false, true>(g, own, lines);
    else
        g.out.is_real ? write_bins<T, true, false>(g, own, lines)
                      : write_bins<T, false, false>(g, own, lines);
}

} // namespace fft

// The kernel that stockham.cuh describes. Each radix has one copy of its code, so a small batch
// waits little for instructions.
#pragma once

#include <utility>

#include "backends/cuda/fft/ports.cuh"
#include "backends/cuda/fft/stockham.cuh"

namespace fft {

// Returns the address of element j. The radix in the text keeps the compiler from sharing the
// codelets' addresses, which would then all be in registers at once.
template <int R> DEVICE char *element_of(char *first, int apart, int j) {
    if (j)
        asm volatile("mad.wide.s32 %0, %1, %2, %0; // %3"
                     : "+l"(first)
                     : "r"(apart), "r"(j), "n"(R));
    return first;
}

// A thread's work in a radix pass. Its addresses may be in shared or in global memory.
template <class T> struct butterfly {
    const stockham_pass &p;
    char *from, *to;
    T angle;
    complex<T> first, step, fourth; // The twiddles between global passes follow from these.

    template <int R> DEVICE void turn_outputs(complex<T> (&v)[R]) const {
        const complex<T> second = step * step, third = second * step;
        complex<T> w = first;
        UNROLL
        for (int j = 0; j < R; j++) {
            w = j && j % 4 == 0 ? w * fourth : w;
            v[j] = v[j] * (j % 4 == 0 ? w : w * (j % 4 == 1 ? step : j % 4 == 2 ? second : third));
        }
    }

    template <int R> DEVICE void store(const complex<T> (&v)[R], int count = R) const {
        UNROLL
        for (int j = 0; j < count; j++)
            *reinterpret_cast<complex<T> *>(element_of<R>(to, p.to_apart, j)) = v[j];
    }

    template <int R> DEVICE void run(const problem &g) const {
        complex<T> v[R];
        UNROLL
        for (int j = 0; j < R; j++)
            v[j] = at<T>(element_of<R>(from, p.from_apart, j));
        if (p.conjugates) {
            UNROLL
            for (complex<T> &x : v)
                x.im = -x.im;
        }
        codelet(v);
        if (p.has_twiddles)
            twiddle(v, angle);
        else if (R < 20 && p.has_outer_twiddles)
            turn_outputs(v);
        if (p.scales) {
            const T scale = static_cast<T>(g.scale), other = g.out.conjugates ? -scale : scale;
            UNROLL
            for (complex<T> &x : v)
                x = {x.re * scale, x.im * other};
        }
        store(v);
    }

    // The compiler drops the sums of -0, and what only the other outputs need.
    template <int R> DEVICE void run_halved() const {
        complex<T> v[R];
        UNROLL
        for (int j = 0; j < R; j++)
            v[j] = {real_at<T>(element_of<R>(from, p.from_apart, j)), -T{0}};
        codelet(v);
        twiddle(v, angle);
        store(v, R / 2 + 1);
    }
};

// Calls use(radix) with that number from a sorted list as a constant. A chain of comparisons would
// miss the instruction cache at each.
template <int FIRST, int COUNT, int... RADIX, class Use>
DEVICE void bisect(int radix, std::integer_sequence<int, RADIX...> list, Use use) {
    constexpr int SORTED[] = {RADIX...}, MIDDLE = SORTED[FIRST + COUNT / 2];
    if constexpr (COUNT == 1)
        use(std::integral_constant<int, MIDDLE>{});
    else if (radix < MIDDLE)
        bisect<FIRST, COUNT / 2>(radix, list, use);
    else
        bisect<FIRST + COUNT / 2, COUNT - COUNT / 2>(radix, list, use);
}

template <int... RADIX, class Use>
DEVICE void with_radix(int radix, std::integer_sequence<int, RADIX...> list, Use use) {
    bisect<0, sizeof...(RADIX)>(radix, list, use);
}

// These list a kernel's codelets, and those that can halve a line.
struct narrow_radices {
    using all = std::integer_sequence<int, 2, 3, 4, 5, 6, 7, 8, 9, LARGEST_NARROW_RADIX>;
    using odd = std::integer_sequence<int, 3, 5, 7, 9>;
};
struct f64_radices {
    using all =
        std::integer_sequence<int, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, LARGEST_RADIX>;
    using odd = std::integer_sequence<int, 3, 5, 7, 9, 11, 13, 15>;
};
struct f32_radices {
    using all = std::integer_sequence<int, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17,
                                      19, 20, WIDEST_RADIX>;
    using odd = std::integer_sequence<int, 3, 5, 7, 9, 11, 13, 15, WIDEST_RADIX>;
};

// Returns exp(-pi i x) for any x, which is reduced before it is rounded.
template <class T> DEVICE complex<T> many_half_turns(double x) {
    return half_turns(static_cast<T>(x - 2 * rint(x / 2)));
}

template <class T> struct stockham_block {
    static constexpr int BYTES = sizeof(complex<T>);

    const problem &g;
    const stockham &s;
    share own;
    complex<T> *from, *to, *roots;

    // Splits a task into its line and its place there, and leaves what follows those.
    DEVICE int2 find(int &task, bool in_columns, const divisor &places) const {
        const int minor = (in_columns ? g.lines : places).take(task),
                  major = (in_columns ? places : g.lines).take(task);
        return in_columns ? int2{minor, major} : int2{major, minor};
    }

    // Calls use(line, place) for so many places of each of the block's lines.
    template <int UNROLLED, class Use>
    DEVICE void for_each(bool in_columns, const divisor &places, Use use) const {
        const divisor minor = in_columns ? g.lines : places;
        const int tasks = (in_columns ? g.lines.by : own.lines) * places.by;
#pragma unroll UNROLLED
        for (int task = threadIdx.x; task < tasks; task += blockDim.x) {
            int high = task;
            const int low = minor.take(high);
            if (!in_columns || low < own.lines)
                use(in_columns ? low : high, in_columns ? high : low, task);
        }
    }

    DEVICE void fill_roots() const {
        ROLLED
        for (int number = s.passes - 1; number >= 0 && s.list[number].roots >= 0; number--) {
            const stockham_pass &p = s.list[number];
            ROLLED
            for (int i = threadIdx.x; i < p.radix; i += blockDim.x) {
                const complex<double> w = half_turns(2.0 * i / p.radix);
                roots[p.roots + i] = {static_cast<T>(w.re), static_cast<T>(w.im)};
            }
        }
    }

    template <int R> DEVICE void get(int line, int first, int apart, complex<T> (&v)[R]) const {
        UNROLL
        for (int j = 0; j < R; j++)
            v[j] = from[line * g.pitch + first + j * apart];
    }

    template <int R>
    DEVICE void put(complex<T> *copy, int line, int first, int apart,
                    const complex<T> (&v)[R]) const {
        UNROLL
        for (int j = 0; j < R; j++)
            copy[line * g.pitch + first + j * apart] = v[j];
    }

    template <int R> DEVICE void read_port() const {
        for_each<1>(g.in_columns, g.load.taken, [&](int line, int j, int) {
            complex<T> v[R];
            read<false>(g.in, own.starts[line], j, g.load.taken.by, v);
            put(to, line, j, g.load.taken.by, v);
        });
    }

    template <int R> DEVICE void write_port() const {
        for_each<1>(g.out_columns, g.store.taken, [&](int line, int k, int) {
            complex<T> v[R];
            get(line, k, g.store.taken.by, v);
            write<false>(g, own.starts[line], k, g.store.taken.by, v);
        });
    }

    DEVICE void load() const {
        if (s.load == route::DENSE) {
            const char *first = g.in.data + own.starts[0].in + g.in.first * g.in.stride;
            for_each<4>(false, g.load.taken, [&](int line, int j, int task) {
                copy_element<BYTES>(to + line * g.pitch + j, first + task * BYTES);
            });
            commit_copies();
            await_copies<0>();
        } else if (s.load == route::STAGE) {
            load_stage<T>(g, own, lines_in_shared<T, 1>{to, g.pitch, g.load.in_shared});
        } else {
            g.load.taken.by < g.n ? read_port<PORTED_AT_ONCE>() : read_port<1>();
        }
    }

    // Bin k of a halved line is element k % radix of sub-transform k / radix, if that went on.
    DEVICE complex<T> bin_of_halved(int line, int k) const {
        const int radix = s.first_radix.by, kept = radix / 2 + 1;
        const int strand = s.first_radix.take(k), length = s.list[0].butterflies.by;
        const bool is_kept = strand < kept;
        const complex<T> x =
            from[line * g.pitch +
                 (is_kept ? k * kept + strand : (length - 1 - k) * kept + radix - strand)];
        return {x.re, is_kept ? x.im : -x.im};
    }

    DEVICE void store() const {
        const T scale = static_cast<T>(g.scale), other = g.out.conjugates ? -scale : scale;
        if (s.store == route::DENSE) {
            auto *first = reinterpret_cast<complex<T> *>(g.out.data + own.starts[0].out +
                                                         g.out.first * g.out.stride);
            for_each<4>(false, g.store.taken, [&](int line, int k, int task) {
                const complex<T> x = from[line * g.pitch + k];
                first[task] = {x.re * scale, x.im * other};
            });
        } else if (s.store == route::HALVED) {
            for_each<2>(g.out_columns, g.store.taken, [&](int line, int k, int) {
                const complex<T> x = bin_of_halved(line, k);
                store_element<T>(COMPLEX, g.out,
                                 g.out.data + own.starts[line].out + k * g.out.stride,
                                 {x.re * scale, k ? x.im * other : 0});
            });
        } else if (s.store == route::STAGE) {
            store_stage<T>(g, own, lines_in_shared<T, 1>{from, g.pitch, g.store.in_shared});
        } else {
            g.store.taken.by < g.n ? write_port<PORTED_AT_ONCE>() : write_port<1>();
        }
    }

    DEVICE void apply_spectrum() const {
        const divisor &places = g.load.taken;
        const auto apply = [&](auto count) {
            for_each<1>(g.in_columns, places, [&](int line, int k, int) {
                complex<T> v[decltype(count)::value];
                get(line, k, places.by, v);
                times_spectrum(g, own.starts[line], k, places.by, v);
                put(from, line, k, places.by, v);
            });
        };
        places.by < g.n ? apply(std::integral_constant<int, PORTED_AT_ONCE>{})
                        : apply(std::integral_constant<int, 1>{});
        __syncthreads();
    }

    template <class Radices> DEVICE void codelet_pass(int number) const {
        const stockham_pass &p = s.list[number];
        const int radix = p.radix;
        for_each<1>(p.in_columns, p.butterflies, [&](int line, int first, int) {
            const line_start &start = own.starts[line];
            int high = first;
            const int low = p.done.take(high), place = high * p.written + low;
            butterfly<T> b = {p, reinterpret_cast<char *>(from), reinterpret_cast<char *>(to),
                              sizeof(T) == 4 ? p.short_angle * static_cast<T>(high)
                                             : static_cast<T>(p.angle * high)};
            const int64_t in_shared = static_cast<unsigned>(line * g.pitch * BYTES);
            b.from = p.reads ? g.in.data + start.in : b.from + in_shared;
            b.to = p.writes ? g.out.data + start.out : b.to + in_shared;
            b.from += int64_t{first} * p.from_step;
            b.to += int64_t{place} * p.to_step;
            if (p.has_outer_twiddles) {
                const double angle = g.twiddle_angle * start.twiddle, step = angle * p.done.by;
                b.first = many_half_turns<T>(angle * first);
                b.step = many_half_turns<T>(step);
                b.fourth = many_half_turns<T>(4 * step);
            }
            if (p.halves)
                with_radix(radix, typename Radices::odd{},
                           [&](auto r) { b.template run_halved<decltype(r)::value>(); });
            else
                with_radix(radix, typename Radices::all{},
                           [&](auto r) { b.template run<decltype(r)::value>(g); });
        });
    }

    // It sums directly. Outputs k and prime - k share their sums, and a thread has several pairs.
    DEVICE void prime_pass(int number) const {
        constexpr int PAIRS = PAIRS_OF_A_PRIME;
        const stockham_pass &p = s.list[number];
        const int prime = p.radix, half = prime / 2, apart = p.butterflies.by;
        const complex<T> *const table = roots + p.roots;
        ROLLED
        for (int task = threadIdx.x; task < g.lines.by * apart * div_up(half + 1, PAIRS);
             task += blockDim.x) {
            int group = task;
            const auto [line, first] = find(group, p.in_columns, p.butterflies);
            const complex<T> *near = from + line * g.pitch + first, *far = near + prime * apart;
            complex<T> even[PAIRS], odd[PAIRS] = {};
            unsigned k[PAIRS], turn[PAIRS] = {};
            UNROLL
            for (int i = 0; i < PAIRS; i++) {
                k[i] = min(group * PAIRS + i, half) * BYTES;
                even[i] = *near;
            }
            _Pragma("unroll 2") for (int j = 0; j < half; j++) {
                const complex<T> x = *(near += apart), y = *(far -= apart);
                const complex<T> sum = x + y, difference = x - y;
                UNROLL
                for (int i = 0; i < PAIRS; i++) {
                    turn[i] = min(turn[i] + k[i], turn[i] + k[i] - prime * BYTES);
                    const complex<T> w = at<T>(reinterpret_cast<const char *>(table) + turn[i]);
                    even[i] = even[i] + sum * w.re;
                    odd[i] = odd[i] + difference * w.im;
                }
            }
            int high = first;
            const int low = p.done.take(high);
            complex<T> *const y = to + line * g.pitch + high * p.written + low;
            const auto keep = [&](int place, complex<T> x) {
                y[place * p.done.by] = high ? x * many_half_turns<T>(p.angle * (high * place)) : x;
            };
            UNROLL
            for (int i = 0; i < PAIRS; i++) {
                const int place = group * PAIRS + i;
                if (place <= half)
                    keep(place, {even[i].re - odd[i].im, even[i].im + odd[i].re});
                if (place && place <= half)
                    keep(prime - place, {even[i].re + odd[i].im, even[i].im - odd[i].re});
            }
        }
    }

    DEVICE void swap_copies() {
        complex<T> *const written = to;
        to = from;
        from = written;
        __syncthreads();
    }
};

template <class T, class Radices, int THREADS, int BLOCKS>
__global__ __launch_bounds__(THREADS,
                             BLOCKS) void any_length_kernel(const __grid_constant__ problem g,
                                                            const __grid_constant__ stockham s) {
    extern __shared__ __align__(16) line_start starts[];
    const int lines = min(g.lines.by, g.total - blockIdx.x * g.lines.by),
              copy = g.lines.by * g.pitch;
    auto *memory = reinterpret_cast<complex<T> *>(starts + g.lines.by);
    stockham_block<T> block = {
        g, s, {starts, lines, 0}, memory + copy, memory, memory + s.copies * copy};
    // A radix pass wants the offset of a line's first element.
    for (int i = threadIdx.x; i < lines; i += blockDim.x) {
        line_start start = start_of(g, blockIdx.x * g.lines.by + i);
        start.in += s.list[0].reads ? start.in_index * g.in.stride : 0;
        start.out += s.store == route::DIRECT ? start.out_index * g.out.stride : 0;
        starts[i] = start;
    }
    block.fill_roots();
    __syncthreads();
    await_inputs();
    prefetch_lines(g, lines);
    if (!s.list[0].reads) {
        block.load();
        block.swap_copies();
    }
    ROLLED
    for (int number = 0;; number++) {
        if (s.list[number].roots < 0)
            block.template codelet_pass<Radices>(number);
        else
            block.prime_pass(number);
        if (number == s.passes - 1)
            break;
        block.swap_copies();
        if (number + 1 == s.backward)
            block.apply_spectrum();
    }
    if (s.store != route::DIRECT) {
        block.swap_copies();
        block.store();
    }
}

template <class T, class Radices, int THREADS, int BLOCKS = 1>
stockham_kernel stockham_kernel_of() {
    return {any_length_kernel<T, Radices, THREADS, BLOCKS>, THREADS, BLOCKS};
}

} // namespace fft

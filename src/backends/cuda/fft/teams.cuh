// A global pass whose length is known when it is compiled: a power of two, or a round decimal one.
// It takes three fifths of the instructions of pass.cuh's, which on the fastest memory decides the
// speed.
//
// A team of threads has a line, and thread t keeps elements t, t + TEAM, ... in its registers. They
// pass through shared memory between two radix passes, by Stockham's algorithm.
//
// It serves complex or paired lines that are all in range, complex bins, and the frames of a real
// signal whose samples and window are dense. Of strands, the second half of a block's lines are the
// twins of the first.
#pragma once

#include "backends/cuda/fft/stages.cuh"

namespace fft {

template <class T, int N> struct team_member {
    static constexpr int E = elements_for(N), TEAM = N / E, BYTES = sizeof(complex<T>);

    const problem &g;
    complex<T> v[E];
    int t;
    unsigned line;
    complex<T> *shared;

    // A thread may change its line and its place at an exchange.
    DEVICE void take_place(bool columns) {
        extern __shared__ __align__(16) char memory[];
        const unsigned thread = threadIdx.x,
                       own = columns ? thread & (g.lines.by - 1) : thread / TEAM;
        t = static_cast<int>(columns ? thread >> g.lines.shift : thread % TEAM);
        line = blockIdx.x * g.lines.by + own;
        shared = reinterpret_cast<complex<T> *>(memory) + own * g.pitch;
    }

    DEVICE bool is_twin() const { return line & g.lines.by / 2; }

    // Returns the line's place in the batch, which twins share.
    DEVICE unsigned number() const {
        const unsigned half = g.lines.by / 2;
        return g.strands > 1 ? blockIdx.x * half + (line & (half - 1)) : line;
    }

    // Its twiddle index is the strand.
    DEVICE line_start start() const {
        line_start s = start_of(g, static_cast<int>(min(number(), g.total - 1)));
        if (g.strands > 1 && is_twin()) {
            const int further = s.twiddle ? g.strands - 2 * s.twiddle : g.strands / 2;
            s.in_index += further;
            s.out_index += further * N;
            s.twiddle += further;
        }
        return s;
    }

    // Returns where the twin of the thread's first element lies. The others' are TEAM further back.
    DEVICE complex<T> *twin_of_first(int strand) const {
        const int apart = !strand || 2 * strand == g.strands ? 0 : g.lines.by / 2 * g.pitch;
        return shared + (is_twin() ? -apart : apart) + (N - t - (strand != 0));
    }

    // Returns exp(-pi i k / n) for that element, which is number k of the whole line's n.
    DEVICE complex<T> root_of_first(int strand) const {
        return few_half_turns(static_cast<T>(t * g.strands + strand) *
                              static_cast<T>(g.signal_angle));
    }

    // Calls use(kind, stride), with a constant for the stride of a dense line.
    template <class Use> static DEVICE void with_layout_of(const pass_operand &p, Use use) {
        if (p.is_paired)
            use(PAIRED, p.step * p.stride);
        else if (p.step * p.stride == BYTES)
            use(COMPLEX, int64_t{BYTES});
        else
            use(COMPLEX, p.step * p.stride);
    }

    // Returns exp(-pi i k / N) for this thread's element i, given that for its first.
    static DEVICE complex<T> root_of(int i, complex<T> first) {
        constexpr roots<T, 2 * E> w;
        return i ? first * complex<T>{w.cosine[i], -w.sine[i]} : first;
    }

    DEVICE void read_line(const char *from) {
        with_layout_of(g.in, [&](element_kind kind, int64_t stride) {
            from += t * stride;
            UNROLL
            for (int i = 0; i < E; i++, from += TEAM * stride)
                v[i] = load_element<T>(kind, g.in, from);
        });
        if (g.in.conjugates) {
            UNROLL
            for (complex<T> &x : v)
                x.im = -x.im;
        }
    }

    DEVICE void read_frame(const char *signal, int first) {
        const int used = g.signal.used;
        const T *const window = reinterpret_cast<const T *>(g.signal.window) + 2 * t;
        if (first >= 0 && first <= g.in.count - used) {
            const T *const x = reinterpret_cast<const T *>(signal) + first + 2 * t;
            const auto load = [&](const T *from, int j) { return j < used - 2 * t ? from[j] : 0; };
            UNROLL
            for (int i = 0; i < E; i++)
                v[i] = {load(x, 2 * i * TEAM), load(x, 2 * i * TEAM + 1)};
            UNROLL
            for (int i = 0; i < E; i++)
                v[i] = {v[i].re * load(window, 2 * i * TEAM),
                        v[i].im * load(window, 2 * i * TEAM + 1)};
        } else {
            ROLLED
            for (int i = 0; i < 2 * E; i++) {
                const int j = i / 2 * 2 * TEAM + i % 2;
                reinterpret_cast<T *>(shared + t)[j] =
                    j < used - 2 * t ? window[j] * padded_sample<T>(g, signal, first + 2 * t + j).re
                                     : 0;
            }
            UNROLL
            for (int i = 0; i < E; i++)
                v[i] = shared[t + i * TEAM];
        }
        __syncthreads();
    }

    // A thread tangles the bins of its first E / 2 elements with their twins, and so makes another
    // thread's last. The forward transform of the reversed line is the inverse one.
    DEVICE void read_bins(const char *bins, int strand) {
        const int64_t stride = g.in.step * g.in.stride, first = t * stride + strand * g.in.stride;
        const char *near = bins + first, *far = bins + N * stride - first;
        UNROLL
        for (int i = 0; i < E / 2; i++, near += TEAM * stride, far -= TEAM * stride) {
            v[i] = at<T>(near);
            v[E / 2 + i] = at<T>(far);
        }
        const T sign = g.in.conjugates ? -1 : 1;
        if (t == 0 && !strand) {
            const complex<T> middle = at<T>(near);
            shared[N / 2] = {2 * middle.re, -2 * sign * middle.im};
            v[0].im = v[E / 2].im = 0;
        }
        const complex<T> w = root_of_first(strand);
        complex<T> *const twin = twin_of_first(strand);
        UNROLL
        for (int i = 0; i < E / 2; i++) {
            const twins<T> z = untangle<true, T>(
                {{v[i].re, sign * v[i].im}, {v[E / 2 + i].re, sign * v[E / 2 + i].im}},
                root_of(i, w));
            v[i] = z.far;
            twin[-i * TEAM] = z.near;
        }
        __syncthreads();
        UNROLL
        for (int i = E / 2; i < E; i++)
            v[i] = shared[t + i * TEAM];
        __syncthreads();
    }

    // Gaps keep the threads on different banks. For a power of two one follows every E elements.
    // Otherwise they continue each run of DONE threads in the bank where the last one ended. Either
    // way, the place of each sum below is the sum of its terms' places.
    template <int DONE> static DEVICE constexpr unsigned place_of(unsigned i) {
        constexpr int BANKS = CACHE_LINE / BYTES;
        if constexpr (E & (E - 1))
            return DONE == 1 ? i : i + i / (DONE * E) * (BANKS - DONE * (E - 1) % BANKS);
        else
            return i + i / E;
    }

    // The radix passes that are left, after those whose product is DONE.
    template <int DONE> DEVICE void transform() {
        constexpr int LEFT = N / DONE;
        if constexpr (LEFT <= E) {
            UNROLL
            for (int i = 0; i < E / LEFT; i++) {
                complex<T> some[LEFT];
                UNROLL
                for (int j = 0; j < LEFT; j++)
                    some[j] = v[i + j * (E / LEFT)];
                codelet(some);
                UNROLL
                for (int j = 0; j < LEFT; j++)
                    v[i + j * (E / LEFT)] = some[j];
            }
        } else {
            const unsigned high = static_cast<unsigned>(t) / DONE,
                           low = static_cast<unsigned>(t) % DONE;
            codelet(v);
            twiddle(v, static_cast<T>(high) * (T{2} / LEFT));
            if (DONE > 1)
                __syncthreads();
            complex<T> *const to = shared + place_of<DONE>(low + high * DONE * E);
            UNROLL
            for (int k = 0; k < E; k++)
                to[place_of<DONE>(k * DONE)] = v[k];
            if (DONE == 1)
                take_place(g.out_columns);
            __syncthreads();
            const complex<T> *const from = shared + place_of<DONE>(t);
            UNROLL
            for (int i = 0; i < E; i++)
                v[i] = from[place_of<DONE>(i * TEAM)];
            transform<DONE * E>();
        }
    }

    DEVICE void scale_by(T scale) {
        if (scale == 1 && !g.out.conjugates)
            return;
        const T other = g.out.conjugates ? -scale : scale;
        UNROLL
        for (complex<T> &x : v)
            x = {x.re * scale, x.im * other};
    }

    DEVICE void write_line(char *to, int twiddle_index) {
        if (g.twiddle_angle != 0)
            twiddle_pass(g.twiddle_angle * twiddle_index, t, TEAM, v);
        scale_by(static_cast<T>(g.scale));
        with_layout_of(g.out, [&](element_kind kind, int64_t stride) {
            to += t * stride;
            UNROLL
            for (int i = 0; i < E; i++, to += TEAM * stride)
                store_element(kind, g.out, to, v[i]);
        });
    }

    DEVICE void share_last_half() {
        __syncthreads();
        UNROLL
        for (int i = E / 2; i < E; i++)
            shared[t + i * TEAM] = v[i];
        if (t == 0)
            shared[N] = v[0];
        __syncthreads();
    }

    // It follows share_last_half.
    DEVICE void write_bins(char *bins, int strand) {
        const complex<T> w = root_of_first(strand), middle = v[E / 2];
        const complex<T> *const twin = twin_of_first(strand);
        UNROLL
        for (int i = 0; i < E / 2; i++) {
            const twins<T> x = untangle<false, T>({v[i], twin[-i * TEAM]}, root_of(i, w));
            v[i] = x.near;
            v[E / 2 + i] = x.far;
        }
        const T scale = static_cast<T>(g.scale);
        scale_by(scale / 2);
        with_layout_of(g.out, [&](element_kind, int64_t stride) {
            const int64_t first = t * stride + strand * g.out.stride;
            char *near = bins + first, *far = bins + N * stride - first;
            UNROLL
            for (int i = 0; i < E / 2; i++, near += TEAM * stride, far -= TEAM * stride) {
                store_element(COMPLEX, g.out, near, v[i]);
                store_element(COMPLEX, g.out, far, v[E / 2 + i]);
            }
            if (t == 0 && !strand)
                store_element<T>(
                    COMPLEX, g.out, near,
                    {middle.re * scale, middle.im * (g.out.conjugates ? scale : -scale)});
        });
    }
};

template <class T> constexpr int TEAMS_THREADS = sizeof(T) == 4 ? 1024 : 512;

// A thread that has fewer elements gets fewer registers, so that as many loads are in flight.
template <class T, int N>
constexpr int TEAMS_REGISTERS = elements_for(N) == 10 ? 48 : 64 * 1024 / TEAMS_THREADS<T>;

// A block has a team for each of its lines. Columns and strands come in a power of two.
template <class T, int N>
__global__
__maxnreg__((TEAMS_REGISTERS<T, N>)) void teams_kernel(const __grid_constant__ problem g) {
    team_member<T, N> m = {g, {}, 0, 0, nullptr};
    m.take_place(g.in_columns);
    const line_start in = m.start();
    await_inputs();
    if (g.in.form == AS_LINE)
        m.read_line(g.in.data + in.in + in.in_index * g.in.stride);
    else if (g.in.form == AS_BINS)
        m.read_bins(g.in.data + in.in, in.twiddle);
    else
        m.read_frame(g.in.data + in.in, in.in_index);
    m.template transform<1>();
    if (g.out.form == AS_BINS)
        m.share_last_half();
    if (m.number() >= g.total)
        return;
    const line_start out = m.start();
    if (g.out.form == AS_BINS)
        m.write_bins(g.out.data + out.out, out.twiddle);
    else
        m.write_line(g.out.data + out.out + out.out_index * g.out.stride, out.twiddle);
}

template <class T, int... N> kernel teams_kernel_among(int n) {
    kernel found = {};
    (void)((n == N && (found = {teams_kernel<T, N>, TEAMS_THREADS<T>}, true)) || ...);
    return found;
}

} // namespace fft

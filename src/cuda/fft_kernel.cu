// Transforms of any smooth length that fits in shared memory, in one trip through the device's.
//
// Each pass works in place. The first reads global memory and the last writes it, taking its
// butterflies in the order of their outputs. A convolution turns round in the last pass and goes
// back through the others, so nothing is ever reordered.
#include "cuda/butterfly.cuh"
#include "cuda/fft.cuh"

namespace {

constexpr int MOST_AXES = MULACC_MAX_RANK + 2;

struct line_start {
    int64_t in, out, factor;
    int in_index, out_index, turn;
};

struct pass {
    divisor radix, later, butterflies; // `later` is the product of the radices after this
    double angle;                      // in half turns
};

struct problem {
    int n, passes, pad, pitch; // each value of the first digit is followed by `pad` elements
    int total, rank, skip;
    divisor lines;                // of a block
    bool in_columns, out_columns; // adjacent threads take adjacent lines
    double scale, turn_angle;
    const char *spectrum;
    port in, out;
    pass list[MOST_PASSES];
    struct {
        divisor size;
        line_start step;
    } axis[MOST_AXES];
};

template <class T> DEVICE complex<T> at(const char *address) {
    return *reinterpret_cast<const complex<T> *>(address);
}

DEVICE bool has(const port &p, int index) {
    return static_cast<unsigned>(index) < static_cast<unsigned>(p.count);
}

template <class T, int R>
DEVICE void times_factor(const port &p, int64_t offset, int index, int apart, complex<T> (&v)[R]) {
    const char *from = p.factor + offset + index * p.factor_stride;
    UNROLL
    for (int j = 0; j < R; j++, from += apart * p.factor_stride)
        if (has(p, index + j * apart))
            v[j] = v[j] * at<T>(from);
}

template <class T, int R>
DEVICE void read(const port &p, const line_start &line, int first, int apart, complex<T> (&v)[R]) {
    const int index = line.in_index + first * p.step;
    const char *from = p.data + line.in + index * p.stride;
    apart *= p.step;
    if (p.mirror) {
        UNROLL
        for (int j = 0; j < R; j++) {
            const int i = index + j * apart, twin = p.mirror - i;
            v[j] = has(p, i) ? at<T>(p.data + line.in + min(i, twin) * p.stride) : complex<T>{};
            v[j].im = !i || i == twin ? 0 : i < twin ? v[j].im : -v[j].im;
        }
    } else if (p.is_real) {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = {has(p, index + j * apart) ? *reinterpret_cast<const T *>(from) : 0, 0};
    } else {
        UNROLL
        for (int j = 0; j < R; j++, from += apart * p.stride)
            v[j] = has(p, index + j * apart) ? at<T>(from) : complex<T>{};
    }
    if (p.factor)
        times_factor(p, line.factor, index, apart, v);
    if (p.conjugates) {
        UNROLL
        for (complex<T> &x : v)
            x.im = -x.im;
    }
}

// The twiddles between two trips. f32 builds them up in f64, where the angles are exact enough.
template <class T, int R> DEVICE void turn(double angle, int first, int apart, complex<T> (&v)[R]) {
    const complex<double> step = half_turns(angle * apart);
    complex<double> w = half_turns(angle * first);
    UNROLL
    for (int j = 0; j < R; j++) {
        v[j] = v[j] * complex<T>{static_cast<T>(w.re), static_cast<T>(w.im)};
        w = sizeof(T) == 8 && j % 4 == 3 ? half_turns(angle * (first + (j + 1) * apart)) : w * step;
    }
}

template <class T, int R>
DEVICE void write(const problem &g, const line_start &line, int first, int apart,
                  complex<T> (&v)[R]) {
    const port &p = g.out;
    if (g.turn_angle != 0)
        turn(g.turn_angle * line.turn, first, apart, v);
    if (g.scale != 1 || p.conjugates) {
        const T scale = static_cast<T>(g.scale), other = p.conjugates ? -scale : scale;
        UNROLL
        for (complex<T> &x : v)
            x = {x.re * scale, x.im * other};
    }
    const int index = line.out_index + first * p.step, step = apart * p.step;
    if (p.factor)
        times_factor(p, 0, index, step, v);
    const int low = max(0, line.out_index + g.skip);
    const auto count = static_cast<unsigned>(max(p.count - low, 0));
    const auto each = [&](auto put) {
        char *to = p.data + line.out + index * p.stride;
        UNROLL
        for (int j = 0; j < R; j++, to += step * p.stride)
            if (static_cast<unsigned>(index - low + j * step) < count)
                put(to, v[j]);
    };
    if (p.is_real)
        each([](char *to, complex<T> x) { *reinterpret_cast<T *>(to) = x.re; });
    else
        each([](char *to, complex<T> x) { *reinterpret_cast<complex<T> *>(to) = x; });
}

// `number` counts the passes there and back.
template <class T, int R>
DEVICE void run_pass(const problem &g, int number, int lines, const line_start *starts,
                     complex<T> *memory) {
    const int last = g.passes - 1, which = last - abs(number - last);
    const bool reads = !number, writes = number == (g.spectrum ? 2 * last : last);
    const bool columns = writes && !reads ? g.out_columns : g.in_columns;
    const pass &p = g.list[which];
    const int apart = p.butterflies.by, stride = p.later.by + (which ? 0 : g.pad);
    ROLLED
    for (int task = threadIdx.x; task < g.lines.by * apart; task += blockDim.x) {
        int rest = task;
        const int minor = columns ? g.lines.take(rest) : p.butterflies.take(rest);
        const int line = columns ? minor : rest, first = columns ? rest : minor;
        if (line >= lines)
            continue;
        int place = 0, low = 0;
        rest = first;
        if (which == last) {
            ROLLED
            for (int i = 0; i < last; i++)
                place += g.list[i].radix.take(rest) * (g.list[i].later.by + (i ? 0 : g.pad));
        } else {
            low = p.later.take(rest);
            place = rest = rest * p.later.by * R + low;
            g.list[0].later.take(rest);
            place += rest * g.pad;
        }
        complex<T> v[R], *own = memory + line * g.pitch + place;
        if (reads) {
            read(g.in, starts[line], first, apart, v);
        } else {
            UNROLL
            for (int j = 0; j < R; j++)
                v[j] = own[j * stride];
        }
        if (number <= last)
            butterfly(v);
        if (which != last) {
            twiddle(v, static_cast<T>(p.angle * low));
        } else if (g.spectrum) {
            const auto *spectrum =
                reinterpret_cast<const complex<T> *>(g.spectrum + starts[line].factor) + first;
            UNROLL
            for (int j = 0; j < R; j++) {
                v[j] = v[j] * spectrum[j * apart];
                v[j].im = -v[j].im;
            }
        }
        if (g.spectrum && number >= last)
            butterfly(v);
        if (writes) {
            write(g, starts[line], first, apart, v);
        } else {
            UNROLL
            for (int j = 0; j < R; j++)
                own[j * stride] = v[j];
        }
    }
}

template <class T, int R = MOST_RADIX, class... Arguments>
DEVICE void run_radix(int radix, Arguments &...arguments) {
    if (radix == R)
        run_pass<T, R>(arguments...);
    else if constexpr (R > 1)
        run_radix<T, R - 1>(radix, arguments...);
}

// Three blocks of a third of these threads have the same registers.
template <class T> constexpr int MOST_THREADS = 3072 / sizeof(T);

template <class T>
__global__ __launch_bounds__(MOST_THREADS<T>) void fft_kernel(const __grid_constant__ problem g) {
    extern __shared__ __align__(16) char shared[];
    auto *memory = reinterpret_cast<complex<T> *>(shared);
    auto *starts = reinterpret_cast<line_start *>(memory + g.lines.by * g.pitch);
    const int lines = min(g.lines.by, g.total - blockIdx.x * g.lines.by);
    for (int line = threadIdx.x; line < lines; line += blockDim.x) {
        line_start s = {0, 0, 0, g.in.first, g.out.first, 0};
        ROLLED
        for (int i = 0, rest = blockIdx.x * g.lines.by + line; i < g.rank; i++) {
            const int digit = g.axis[i].size.take(rest);
            const line_start &step = g.axis[i].step;
            s = {s.in + digit * step.in,
                 s.out + digit * step.out,
                 s.factor + digit * step.factor,
                 s.in_index + digit * step.in_index,
                 s.out_index + digit * step.out_index,
                 s.turn + digit * step.turn};
        }
        starts[line] = s;
    }
    await_inputs();
    ROLLED
    for (int number = 0; number < (g.spectrum ? 2 * g.passes - 1 : g.passes); number++) {
        __syncthreads();
        run_radix<T>(g.list[g.passes - 1 - abs(number + 1 - g.passes)].radix.by, g, number, lines,
                     starts, memory);
    }
}

template <class T>
__global__ void chirp_kernel(complex<T> *chirp, complex<T> *wrapped, int n, int length,
                             double sign) {
    await_inputs();
    const int64_t j = blockIdx.x * int64_t{blockDim.x} + threadIdx.x, near = min(j, length - j);
    const complex<double> w =
        half_turns(sign * static_cast<double>(near * near % (2 * int64_t{n})) / n);
    if (j < n)
        chirp[j] = {static_cast<T>(w.re), static_cast<T>(w.im)};
    if (j < length)
        wrapped[j] =
            near < n ? complex<T>{static_cast<T>(w.re), static_cast<T>(-w.im)} : complex<T>{};
}

bool split_into(int64_t n, int count, int most, std::vector<int> &found) {
    if (count == 1 && n <= most)
        found.push_back(static_cast<int>(n));
    if (count == 1)
        return n <= most;
    const auto even =
        static_cast<int64_t>(std::ceil(std::pow(static_cast<double>(n), 1.0 / count) - 1e-9));
    for (int64_t factor = even; factor <= std::min<int64_t>(most, n); factor++)
        if (n % factor == 0 && split_into(n / factor, count - 1, static_cast<int>(factor), found)) {
            found.insert(found.begin(), static_cast<int>(factor));
            return true;
        }
    return false;
}

int shared_bytes(const session &s) {
    return (s.on->major == 9 ? 224 : s.has_fast_f64() ? 160 : 96) * 1024;
}

} // namespace

std::vector<int> factors_of(int64_t n, int most) {
    std::vector<int> found;
    for (int count = 1; count <= MOST_PASSES && !split_into(n, count, most, found); count++) {
    }
    return found;
}

int longest_trip(const session &s, bool is_double) {
    return shared_bytes(s) / (is_double ? 16 : 8) - 64;
}

mulacc_status run_trip(const session &s, trip t) {
    const auto in_step = [&](const line_axis &a) {
        return std::abs(a.in + a.in_index * t.in.stride);
    };
    t.batch.erase(std::remove_if(t.batch.begin(), t.batch.end(),
                                 [](const line_axis &a) { return a.size == 1; }),
                  t.batch.end());
    std::stable_sort(t.batch.begin(), t.batch.end(), [&](const line_axis &a, const line_axis &b) {
        return in_step(a) < in_step(b);
    });
    problem g = {};
    g.n = t.n;
    g.total = 1;
    for (const line_axis &a : t.batch) {
        g.axis[g.rank++] = {divisor(a.size),
                            {a.in, a.out, a.factor, a.in_index, a.out_index, a.turn}};
        g.total *= static_cast<int>(a.size);
    }
    int later = t.n;
    for (const int radix : factors_of(t.n, MOST_RADIX)) {
        g.list[g.passes++] = {divisor(radix), divisor(later / radix), divisor(t.n / radix),
                              2.0 / later};
        later /= radix;
    }
    g.pad = g.list[0].later.by % 2 == 0;
    g.pitch = g.passes == 1 ? 0 : (t.n + g.pad * static_cast<int>(g.list[0].radix.by)) | 1;
    g.in_columns =
        g.rank && in_step(t.batch[0]) && in_step(t.batch[0]) < std::abs(t.in.step * t.in.stride);
    g.out_columns = g.rank && std::abs(t.batch[0].out + t.batch[0].out_index * t.out.stride) <
                                  std::abs(t.out.step * t.out.stride);
    g.skip = t.skip;
    g.scale = t.scale;
    g.turn_angle = t.turns ? 2.0 / static_cast<double>(t.turns) : 0;
    g.spectrum = t.spectrum;
    g.in = t.in;
    g.out = t.out;

    // A block has 32 KiB of lines, or for columns enough to read 64 bytes at a time.
    const int bytes = t.is_double ? 16 : 8,
              line_bytes = g.pitch * bytes + static_cast<int>(sizeof(line_start));
    int lines = std::clamp(std::min(32768 / bytes / t.n, g.total / (2 * s.on->processors)), 1, 256);
    if (g.in_columns || g.out_columns)
        lines = std::min(std::max(lines / 8 * 8, 64 / bytes), shared_bytes(s) / line_bytes);
    lines = std::min(lines, g.total);
    g.lines = divisor(lines);
    const int together = std::clamp(shared_bytes(s) / (lines * line_bytes + 1024), 1, 3),
              most = 6144 / bytes / together;
    const int tasks = lines * static_cast<int>(g.list[0].butterflies.by),
              threads = round_up(div_up(tasks, div_up(tasks, most)), 32);
    return launch(s, t.is_double ? fft_kernel<double> : fft_kernel<float>,
                  {div_up(int64_t{g.total}, lines), threads, lines * line_bytes}, g);
}

mulacc_status fill_chirp(const session &s, char *chirp, char *wrapped, int n, int length,
                         bool inverse, bool is_double) {
    const auto fill = [&](auto zero) {
        using T = decltype(zero);
        return launch(s, chirp_kernel<T>, {div_up(length, 256), 256},
                      reinterpret_cast<complex<T> *>(chirp),
                      reinterpret_cast<complex<T> *>(wrapped), n, length, inverse ? -1.0 : 1.0);
    };
    return is_double ? fill(0.0) : fill(0.0F);
}

// Sets up one trip of a transform: its passes, its blocks and its kernel.
#include "backends/cuda/fft/pass.cuh"

using namespace fft;

namespace {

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

bool is_plain(const trip &t, const port &p, int line_axis::*index) {
    int64_t highest = p.first + int64_t{t.n - 1} * p.step;
    for (const line_axis &a : t.batch)
        highest += (a.size - 1) * a.*index;
    return !p.is_real && !p.mirror && !p.factor && p.first >= 0 && highest < p.count;
}

void assign_roles(const trip &t, problem &g) {
    const int last = g.passes - 1, end = t.spectrum ? 2 * last : last;
    for (int number = 0; number <= end; number++)
        g.role[number] = (number <= last ? THERE : 0) | (number != last ? TWIDDLES : 0) |
                         (t.spectrum && number >= last ? BACK : 0);
    g.role[0] |= READS | (end && is_plain(t, t.in, &line_axis::in_index) ? PLAIN : 0);
    const auto is_half = [&](const port &side) {
        return t.spectrum && end && !side.first && side.count <= t.n / 2;
    };
    g.role[0] |= is_half(t.in) ? HALF : 0;
    g.role[end] |= is_half(t.out) ? HALF : 0;
    g.role[end] |=
        WRITES | (end && !t.spectrum && is_plain(t, t.out, &line_axis::out_index) ? PLAIN : 0);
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
        g.total *= static_cast<unsigned>(a.size);
    }
    int later = t.n;
    for (const int radix : factors_of(t.n, MOST_RADIX)) {
        g.list[g.passes++] = {divisor(radix), divisor(later / radix), divisor(t.n / radix),
                              static_cast<float>(2.0 / later), 2.0 / later};
        later /= radix;
    }
    g.pad = g.list[0].later.by % 2 == 0;
    g.pitch = g.passes == 1 ? 0 : (t.n + g.pad * static_cast<int>(g.list[0].radix.by)) | 1;
    g.in_columns =
        g.rank && in_step(t.batch[0]) && in_step(t.batch[0]) < std::abs(t.in.step * t.in.stride);
    g.out_columns = g.rank && std::abs(t.batch[0].out + t.batch[0].out_index * t.out.stride) <
                                  std::abs(t.out.step * t.out.stride);
    assign_roles(t, g);
    g.skip = t.skip;
    g.scale = t.scale;
    g.turn_angle = t.turns ? 2.0 / static_cast<double>(t.turns) : 0;
    g.spectrum = t.spectrum;
    g.in = t.in;
    g.out = t.out;

    // A block has 32 KiB of lines, or twice that where its rounds of butterflies are ragged.
    // Columns come 128 bytes at a time.
    const int bytes = t.is_double ? 16 : 8,
              line_bytes = g.pitch * bytes + static_cast<int>(sizeof(line_start));
    int lines = std::clamp(std::min((t.n & (t.n - 1) || t.in.factor ? 65536 : 32768) / bytes / t.n,
                                    static_cast<int>(g.total) / (2 * s.on->processors)),
                           1, 256);
    if (g.in_columns || g.out_columns)
        lines = std::min(std::max(lines / 8 * 8, 128 / bytes), shared_bytes(s) / line_bytes);
    lines = std::min(lines, static_cast<int>(g.total));
    g.lines = divisor(lines);
    using any =
        menu<numbers<16, 8, 4, 2, 1, 10, 15, 12, 14, 13, 11, 9, 7, 6, 5, 3>, numbers<ANY_ROLE>>;
    kernel k = s.on->major == 9 && !t.is_double ? usual_kernel(g) : kernel{};
    if (!k.function)
        k = t.is_double ? kernel{fft_kernel<double, any, 384>, 384}
                        : kernel{fft_kernel<float, any, 512>, 512};
    const int together =
        std::clamp(shared_bytes(s) / (lines * line_bytes + 1024), 1, k.threads / (2048 / bytes));
    const int tasks = lines * static_cast<int>(g.list[0].butterflies.by);
    const int threads = round_up(div_up(tasks, div_up(tasks, k.threads / together)), 32);
    return launch(s, k.function, {div_up(int64_t{g.total}, lines), threads, lines * line_bytes}, g);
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

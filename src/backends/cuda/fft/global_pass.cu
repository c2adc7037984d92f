// Sets up one global pass of a transform: its radices, its blocks and its kernel.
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

bool is_plain(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    int64_t highest = p.first + int64_t{t.n - 1} * p.step;
    for (int i = 0; i < t.batch.rank; i++)
        highest += (t.batch.axis[i].size - 1) * t.batch.axis[i].*index;
    return !p.is_real && !p.mirror && !p.multiplier && p.first >= 0 && highest < p.count;
}

void assign_roles(const global_pass &t, problem &g) {
    const int last = g.passes - 1, end = t.spectrum ? 2 * last : last;
    for (int number = 0; number <= end; number++)
        g.role[number] = (number <= last ? FORWARD : 0) | (number != last ? TWIDDLES : 0) |
                         (t.spectrum && number >= last ? BACKWARD : 0);
    g.role[0] |= READS | (end && is_plain(t, t.in, &pass_axis::in_index) ? PLAIN : 0);
    const auto is_half = [&](const pass_operand &side) {
        return t.spectrum && end && !side.first && side.count <= t.n / 2;
    };
    g.role[0] |= is_half(t.in) ? HALF : 0;
    g.role[end] |= is_half(t.out) ? HALF : 0;
    g.role[end] |=
        WRITES | (end && !t.spectrum && is_plain(t, t.out, &pass_axis::out_index) ? PLAIN : 0);
}

// A block may have 227 KiB on Hopper, 163 on an A100 and 99 on the others. 3 KiB are left over.
int shared_bytes(const session &s) {
    return (s.on->major == 9 ? 224 : s.has_fast_f64() ? 160 : 96) * 1024;
}

} // namespace

// The 64 elements leave room for a line's padding and its `line_start`.
int longest_pass(const session &s, bool is_double) {
    return shared_bytes(s) / complex_bytes(is_double) - 64;
}

mulacc_status run_global_pass(const session &s, global_pass t) {
    const auto in_step = [&](const pass_axis &a) {
        return std::abs(a.in + a.in_index * t.in.stride);
    };
    pass_axis *const axes = t.batch.axis;
    t.batch.rank = static_cast<int>(
        std::remove_if(axes, axes + t.batch.rank, [](const pass_axis &a) { return a.size == 1; }) -
        axes);
    std::stable_sort(axes, axes + t.batch.rank, [&](const pass_axis &a, const pass_axis &b) {
        return in_step(a) < in_step(b);
    });
    problem g = {};
    g.n = t.n;
    g.total = 1;
    for (; g.rank < t.batch.rank; g.rank++) {
        const pass_axis &a = axes[g.rank];
        g.axis[g.rank] = {divisor(a.size),
                          {a.in, a.out, a.multiplier, a.in_index, a.out_index, a.twiddle}};
        g.total *= static_cast<unsigned>(a.size);
    }
    int radices[MOST_FACTORS], later = t.n;
    g.passes = mla_even_factors(t.n, LARGEST_RADIX, radices);
    for (int i = 0; i < g.passes; i++) {
        const int radix = radices[i];
        g.list[i] = {divisor(radix), divisor(later / radix), divisor(t.n / radix),
                     static_cast<float>(2.0 / later), 2.0 / later};
        later /= radix;
    }
    g.pad = g.list[0].later.by % 2 == 0;
    g.pitch = g.passes == 1 ? 0 : (t.n + g.pad * static_cast<int>(g.list[0].radix.by)) | 1;
    g.in_columns =
        g.rank && in_step(axes[0]) && in_step(axes[0]) < std::abs(t.in.step * t.in.stride);
    g.out_columns = g.rank && std::abs(axes[0].out + axes[0].out_index * t.out.stride) <
                                  std::abs(t.out.step * t.out.stride);
    assign_roles(t, g);
    g.skip = t.skip;
    g.scale = t.scale;
    g.twiddle_angle = t.twiddle_period ? 2.0 / static_cast<double>(t.twiddle_period) : 0;
    g.spectrum = t.spectrum;
    g.in = t.in;
    g.out = t.out;

    // A block has 32 KiB of lines, or twice that where its rounds of butterflies are ragged.
    // Columns come 128 bytes at a time.
    const int bytes = complex_bytes(t.is_double),
              line_bytes = g.pitch * bytes + static_cast<int>(sizeof(line_start));
    int lines = std::clamp(
        std::min((t.n & (t.n - 1) || t.in.multiplier ? 2 * BLOCK_BYTES : BLOCK_BYTES) / bytes / t.n,
                 static_cast<int>(g.total) / (2 * s.on->sm_count)),
        1, 256);
    if (g.in_columns || g.out_columns)
        lines = std::min(std::max(lines / 8 * 8, 128 / bytes), shared_bytes(s) / line_bytes);
    lines = std::min(lines, static_cast<int>(g.total));
    g.lines = divisor(lines);
    using any =
        pass_set<numbers<16, 8, 4, 2, 1, 10, 15, 12, 14, 13, 11, 9, 7, 6, 5, 3>, numbers<ANY_ROLE>>;
    kernel k = s.on->major == 9 && !t.is_double ? specialised_kernel(g) : kernel{};
    if (!k.function)
        k = t.is_double ? kernel{fft_kernel<double, any, 384>, 384}
                        : kernel{fft_kernel<float, any, 512>, 512};
    // Blocks that fit on an SM together share out its threads. CUDA keeps 1 KiB for each.
    const int together =
        std::clamp(shared_bytes(s) / (lines * line_bytes + 1024), 1, k.threads / (2048 / bytes));
    const int tasks = lines * static_cast<int>(g.list[0].butterflies.by);
    const int threads = round_up(div_up(tasks, div_up(tasks, k.threads / together)), 32);
    return launch(s, k.function, {div_up(int64_t{g.total}, lines), threads, lines * line_bytes}, g);
}

mulacc_status fill_chirp(const session &s, const chirp &c) {
    constexpr int THREADS = 256;
    const auto fill = [&](auto zero) {
        using T = decltype(zero);
        return launch(s, chirp_kernel<T>, {div_up(c.length, THREADS), THREADS},
                      reinterpret_cast<complex<T> *>(c.chirp),
                      reinterpret_cast<complex<T> *>(c.wrapped), c.n, c.length,
                      c.inverse ? -1.0 : 1.0);
    };
    return c.is_double ? fill(0.0) : fill(0.0F);
}

// Sets up one global pass of a transform: its radices, its blocks and its kernel.
#include "backends/cuda/fft/butterfly.cuh"
#include "backends/cuda/fft/problem.cuh"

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

// Whether an operand is a line that is all in range, and read or written as it is.
bool is_simple(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    int64_t highest = p.first + int64_t{t.n - 1} * p.step;
    for (int i = 0; i < t.batch.rank; i++)
        highest += (t.batch.axis[i].size - 1) * t.batch.axis[i].*index;
    return p.form == AS_LINE && !p.mirror && !p.multiplier && p.first >= 0 && highest < p.count;
}

bool is_plain(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    return !p.is_real && !p.is_paired && is_simple(t, p, index);
}

// Pairs of reals that are adjacent and aligned are complex numbers.
void join_pairs(const global_pass &t, pass_operand &p, int64_t pass_axis::*step) {
    auto offsets = reinterpret_cast<intptr_t>(p.data);
    for (int i = 0; i < t.batch.rank; i++)
        offsets |= t.batch.axis[i].*step;
    p.is_paired &= p.stride != complex_bytes(t.is_double) || offsets % p.stride;
}

order natural_order(const problem &g) {
    return {
        2, {1, g.pad}, {0, static_cast<uint32_t>(div_up(int64_t{1} << 32, g.list[0].later.by))}};
}

order reversed_digits(const problem &g) {
    order o = {g.passes, {}, {}};
    for (int d = 0, before = 1, spanned = 0; d < g.passes; before *= g.list[d++].radix.by) {
        const int stride = static_cast<int>(g.list[d].later.by) + (d ? 0 : g.pad);
        o.weight[d] = stride - spanned;
        o.magic[d] = static_cast<uint32_t>(div_up(int64_t{1} << 32, before));
        spanned = stride * static_cast<int>(g.list[d].radix.by);
    }
    return o;
}

int items_of(const global_pass &t, const pass_operand &p) {
    return p.form == AS_LINE ? t.n : p.form == AS_SAMPLES ? t.signal.length : t.n / 2 + 1;
}

constexpr int SECTOR = 32;

// A radix pass can take an operand that is a line. But a stage is better where adjacent threads
// would not fill a sector, and where the other side has one and only it admits a plain kernel.
void choose_stages(const global_pass &t, problem &g) {
    const bool has_signal = t.in.form != AS_LINE || t.out.form != AS_LINE;
    const auto items = [&](const pass_operand &p, int pass_axis::*index, const pass &direct,
                           bool columns) {
        const bool is_narrow =
            !columns &&
            static_cast<int>(direct.butterflies.by) * complex_bytes(t.is_double) < SECTOR;
        const bool is_better =
            is_narrow || (has_signal && (g.passes == 1 || !is_plain(t, p, index)));
        return p.form != AS_LINE ||
                       (is_better && !t.spectrum && !t.twiddle_period && is_simple(t, p, index))
                   ? items_of(t, p)
                   : 0;
    };
    const int loaded = items(t.in, &pass_axis::in_index, g.list[0], g.in_columns),
              stored = items(t.out, &pass_axis::out_index, g.list[g.passes - 1], g.out_columns);
    g.load = {loaded, divisor(loaded), natural_order(g)};
    g.store = {stored, divisor(stored), reversed_digits(g)};
}

void assign_roles(const global_pass &t, problem &g) {
    const int last = g.passes - 1, end = t.spectrum ? 2 * last : last;
    for (int number = 0; number <= end; number++)
        g.role[number] = (number <= last ? FORWARD : 0) | (number != last ? TWIDDLES : 0) |
                         (t.spectrum && number >= last ? BACKWARD : 0);
    if (!g.load.items)
        g.role[0] |= READS | (end && is_plain(t, t.in, &pass_axis::in_index) ? PLAIN : 0);
    const auto is_half = [&](const pass_operand &side) {
        return t.spectrum && end && !side.first && side.count <= t.n / 2;
    };
    g.role[0] |= is_half(t.in) ? HALF : 0;
    g.role[end] |= is_half(t.out) ? HALF : 0;
    if (!g.store.items)
        g.role[end] |=
            WRITES | (end && !t.spectrum && is_plain(t, t.out, &pass_axis::out_index) ? PLAIN : 0);
}

// A block may have 227 KiB on Hopper, 163 on an A100 and 99 on the others. 3 KiB are left over.
int shared_bytes(const session &s) {
    return (s.on->major == 9 ? 224 : s.has_fast_f64() ? 160 : 96) * 1024;
}

// Orders the batch's axes by the input's steps, and fills in what no kernel's choice affects.
problem problem_of(global_pass &t) {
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
    join_pairs(t, t.in, &pass_axis::in);
    join_pairs(t, t.out, &pass_axis::out);
    problem g = {};
    g.n = t.n;
    g.total = 1;
    for (; g.rank < t.batch.rank; g.rank++) {
        const pass_axis &a = axes[g.rank];
        g.axis[g.rank] = {divisor(a.size),
                          {a.in, a.out, a.multiplier, a.in_index, a.out_index, a.twiddle}};
        g.total *= static_cast<unsigned>(a.size);
    }
    // A pair's columns are those of its reals.
    const auto along = [](const pass_operand &p) {
        return std::abs(p.step * p.stride) >> p.is_paired;
    };
    g.in_columns = g.rank && in_step(axes[0]) && in_step(axes[0]) < along(t.in);
    g.out_columns =
        g.rank && std::abs(axes[0].out + axes[0].out_index * t.out.stride) < along(t.out);
    g.skip = t.skip;
    g.scale = t.scale;
    g.twiddle_angle = t.twiddle_period ? 2.0 / static_cast<double>(t.twiddle_period) : 0;
    g.spectrum = t.spectrum;
    g.in = t.in;
    g.out = t.out;
    g.signal = t.signal;
    g.signal_angle = t.signal.length ? 2.0 / t.signal.length : 0;
    return g;
}

void choose_radices(const global_pass &t, problem &g) {
    int radices[MOST_FACTORS], later = t.n;
    g.passes = mla_even_factors(t.n, LARGEST_RADIX, radices);
    for (int i = 0; i < g.passes; i++) {
        const int radix = radices[i];
        g.list[i] = {divisor(radix), divisor(later / radix), divisor(t.n / radix),
                     static_cast<float>(2.0 / later), 2.0 / later};
        later /= radix;
    }
    g.pad = g.list[0].later.by % 2 == 0;
}

kernel kernel_for(const session &s, const problem &g, bool is_double) {
    kernel k = {};
    if (s.on->major == 9)
        k = is_double ? plain_f64_kernel(g) : plain_f32_kernel(g);
    if (s.on->major == 9 && !is_double && !k.function)
        k = ported_f32_kernel(g);
    return k.function ? k : is_double ? general_f64_kernel() : general_f32_kernel();
}

} // namespace

// The 64 elements leave room for a line's padding and its `line_start`.
int longest_pass(const session &s, bool is_double) {
    return shared_bytes(s) / complex_bytes(is_double) - 64;
}

mulacc_status run_global_pass(const session &s, global_pass t) {
    problem g = problem_of(t);
    if (t.only_moves) {
        (t.in.form != AS_LINE ? g.load : g.store).items =
            items_of(t, t.in.form != AS_LINE ? t.in : t.out);
        return run_move(s, g, t.is_double);
    }
    choose_radices(t, g);
    choose_stages(t, g);
    assign_roles(t, g);
    const bool uses_shared = g.passes > 1 || g.load.items || g.store.items;
    g.pitch = uses_shared ? (t.n + g.pad * static_cast<int>(g.list[0].radix.by)) | 1 : 0;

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
    const kernel k = kernel_for(s, g, t.is_double);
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

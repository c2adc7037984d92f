// Sets up one global pass of a transform: its radices, its blocks and its kernel.
#include "backends/cuda/fft/setup.cuh"
#include "backends/cuda/fft/stockham.cuh"

using namespace fft;

namespace {

// Pairs of reals that are adjacent and aligned are complex numbers.
void join_pairs(const global_pass &t, pass_operand &p, int64_t pass_axis::*step) {
    auto offsets = reinterpret_cast<intptr_t>(p.data);
    for (int i = 0; i < t.batch.rank; i++)
        offsets |= t.batch.axis[i].*step;
    p.is_paired &= p.stride != complex_bytes(t.is_double) || offsets % p.stride;
}

order natural_order(const problem &g) {
    return {{1, g.pad}, {0, static_cast<uint32_t>(div_up(int64_t{1} << 32, g.list[0].later.by))}};
}

order reversed_digits(const problem &g) {
    order o = {};
    for (int d = 0, before = 1, spanned = 0; d < g.passes; before *= g.list[d++].radix.by) {
        const int stride = static_cast<int>(g.list[d].later.by) + (d ? 0 : g.pad);
        o.weight[d] = stride - spanned;
        o.magic[d] = static_cast<uint32_t>(div_up(int64_t{1} << 32, before));
        spanned = stride * static_cast<int>(g.list[d].radix.by);
    }
    return o;
}

// A radix pass can take an operand that is a line. But a stage is better where adjacent threads
// would not fill the sectors that they write, and where another is needed and only a stage admits a
// plain kernel.
void choose_stages(const global_pass &t, problem &g) {
    const bool has_stage = t.in.form != AS_LINE || t.out.form != AS_LINE;
    const auto items = [&](const pass_operand &p, int pass_axis::*index, bool is_wanted) {
        is_wanted |= has_stage && !is_plain(t, p, index);
        const bool can = !t.spectrum && !t.twiddle_period && is_simple(t, p, index);
        return p.form != AS_LINE || (is_wanted && can) ? items_of(t, p) : 0;
    };
    const int adjacent =
        static_cast<int>(g.list[g.passes - 1].butterflies.by) * complex_bytes(t.is_double);
    const int loaded = items(t.in, &pass_axis::in_index, false),
              stored = items(t.out, &pass_axis::out_index, !g.out_columns && adjacent < SECTOR);
    g.load = {loaded, divisor(loaded), natural_order(g)};
    g.store = {stored, divisor(stored), reversed_digits(g)};
}

void assign_roles(const global_pass &t, problem &g) {
    const int last = g.passes - 1, end = t.spectrum ? 2 * last : last;
    for (int number = 0; number <= end; number++)
        g.role[number] = (number <= last ? FORWARD : 0) | (number != last ? TWIDDLES : 0) |
                         (t.spectrum && number >= last ? BACKWARD : 0);
    const bool reads = !g.load.items, writes = !g.store.items;
    const bool reads_plain = is_plain(t, t.in, &pass_axis::in_index),
               writes_plain = !t.spectrum && is_plain(t, t.out, &pass_axis::out_index);
    if (!end && reads && writes) {
        g.role[0] |= READS | WRITES | (reads_plain && writes_plain ? PLAIN : 0);
        return;
    }
    const auto is_half = [&](const pass_operand &side) {
        return t.spectrum && !side.first && side.count <= t.n / 2;
    };
    // The twiddles of an only pass are ones, and save the kernels a role.
    if (reads)
        g.role[0] |= READS | TWIDDLES | (reads_plain ? PLAIN : 0) | (is_half(t.in) ? HALF : 0);
    if (writes)
        g.role[end] |= WRITES | (writes_plain ? PLAIN : 0) | (is_half(t.out) ? HALF : 0);
}

// Whether two axes of a batch can be one.
bool continues(const pass_axis &a, const pass_axis &next) {
    return next.in == a.size * a.in && next.out == a.size * a.out &&
           next.multiplier == a.size * a.multiplier && next.in_index == a.size * a.in_index &&
           next.out_index == a.size * a.out_index && next.twiddle == a.size * a.twiddle;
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
    for (int i = t.batch.rank - 1; i > 0; i--) {
        if (continues(axes[i - 1], axes[i])) {
            axes[i - 1].size *= axes[i].size;
            std::copy(axes + i + 1, axes + t.batch.rank, axes + i);
            t.batch.rank--;
        }
    }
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
    g.strands = std::max(t.strands, 1);
    g.scale = t.scale;
    g.twiddle_angle = t.twiddle_period ? 2.0 / static_cast<double>(t.twiddle_period) : 0;
    g.spectrum = t.spectrum;
    g.in = t.in;
    g.out = t.out;
    g.signal = t.signal;
    g.signal_angle = t.signal.length ? 2.0 / t.signal.length : 0;
    return g;
}

void choose_radices(const global_pass &t, int largest, problem &g) {
    int radices[MOST_FACTORS], later = t.n;
    g.passes = smooth_radices(t.n, largest, radices);
    for (int i = 0; i < g.passes; i++) {
        const int radix = radices[i];
        g.list[i] = {divisor(radix), divisor(later / radix), divisor(t.n / radix),
                     static_cast<float>(2.0 / later), 2.0 / later};
        later /= radix;
    }
    g.pad = g.list[0].later.by % 2 == 0;
}

// Fills in the radix passes and the stages, and returns their kernel.
kernel choose_kernel(const session &s, const global_pass &t, problem &g) {
    const auto with_radices = [&, bare = g](int largest) -> problem & {
        choose_radices(t, largest, g = bare);
        choose_stages(t, g);
        assign_roles(t, g);
        return g;
    };
    kernel k = {};
    if (s.on->major == 9)
        k = t.is_double ? plain_f64_kernel(with_radices(LARGEST_RADIX))
                        : plain_f32_kernel(with_radices(WIDEST_RADIX));
    if (k.function)
        return k;
    with_radices(LARGEST_RADIX);
    if (s.on->major == 9 && !t.is_double)
        k = ported_f32_kernel(g);
    return k.function ? k : t.is_double ? general_f64_kernel() : general_f32_kernel();
}

// Whether teams.cuh serves an operand.
bool suits_a_team(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    const int64_t real_bytes = complex_bytes(t.is_double) / 2;
    return p.form == AS_LINE   ? !p.is_real && is_simple(t, p, index)
           : p.form == AS_BINS ? !p.is_real
                               : p.is_real && p.stride == real_bytes && t.signal.window &&
                                     t.signal.window_stride == real_bytes;
}

mulacc_status run_teams(const session &s, kernel k, int bytes, problem &g) {
    // A block has at least this many threads. It was fitted on an H200 with bench/gpu/fft.py.
    constexpr int FEWEST_THREADS = 128;
    const int team = g.n / elements_for(g.n);
    g.pitch = g.n + team + (g.in_columns || g.out_columns);
    const int together = g.strands > 1 ? 2 : 1;
    int lines = least_lines(s, g, bytes) * together;
    while (lines * team < FEWEST_THREADS)
        lines *= 2;
    while (lines * team > k.threads || lines * g.pitch * bytes > shared_bytes(s))
        lines /= 2;
    // Two blocks on an SM overlap their loads and their arithmetic, which is worth half a cache
    // line.
    if (lines * team == k.threads && lines * bytes >= CACHE_LINE)
        lines /= 2;
    g.lines = divisor(lines);
    return launch(
        s, k.function,
        {div_up(int64_t{g.total}, lines / together), lines * team, lines * g.pitch * bytes}, g);
}

// Whether short_lines.cuh serves an operand.
bool suits_short_lines(const global_pass &t, const pass_operand &p, int pass_axis::*index) {
    return p.form == AS_BINS
               ? !p.is_real
               : is_simple(t, p, index) && !(p.is_paired && (p.step != 1 || p.conjugates));
}

mulacc_status run_short_lines(const session &s, const global_pass &t, problem &g) {
    // A small batch has as few as this in a block, so that more SMs share it.
    constexpr int FEWEST_LINES = 16;
    const auto stage_of = [&](const pass_operand &p, int64_t row) {
        const int items = items_in_memory(t, p);
        return stage{items, divisor(items), {}, has_dense_rows(t, g, p, row)};
    };
    g.load = stage_of(t.in, g.axis[0].step.in);
    g.store = stage_of(t.out, g.axis[0].step.out);
    g.pitch = (t.n + 1) | 1;
    const int bytes = g.pitch * complex_bytes(t.is_double);
    int lines = SHORT_THREADS;
    while (lines > FEWEST_LINES && g.total / lines < static_cast<unsigned>(s.on->sm_count))
        lines /= 2;
    g.lines = divisor(lines);
    return launch(s, short_lines_kernel(t.n, t.is_double).function,
                  {div_up(int64_t{g.total}, lines), SHORT_THREADS, lines * bytes}, g);
}

mulacc_status run_radix_passes(const session &s, const global_pass &t, problem &g) {
    const kernel k = choose_kernel(s, t, g);
    const bool uses_shared = g.passes > 1 || g.load.items || g.store.items;
    g.pitch = uses_shared ? (t.n + g.pad * static_cast<int>(g.list[0].radix.by)) | 1 : 0;

    // A block has 32 KiB of lines, or in rows of f32 twice that where its rounds of butterflies are
    // ragged.
    const int bytes = complex_bytes(t.is_double);
    const int line_bytes = g.pitch * bytes + static_cast<int>(sizeof(line_start));
    const bool is_ragged = t.n & (t.n - 1) || t.in.multiplier;
    const int wanted = is_ragged && !t.is_double && !g.in_columns ? 2 * BLOCK_BYTES : BLOCK_BYTES;
    int lines = std::clamp(
        std::min(wanted / (bytes * t.n), static_cast<int>(g.total) / (2 * s.on->sm_count)), 1, 256);
    if (g.in_columns || g.out_columns) {
        lines = std::min(std::max(lines / 8 * 8, least_lines(s, g, bytes)),
                         shared_bytes(s) / line_bytes);
        lines = lines_for_two_blocks(s, lines, bytes, line_bytes);
    }
    lines = std::min(lines, static_cast<int>(g.total));
    g.lines = divisor(lines);
    // Blocks that fit on an SM together share out its threads.
    const int block_bytes = lines * line_bytes;
    const int64_t blocks = div_up(int64_t{g.total}, lines);
    const int most = static_cast<int>(
        std::min<int64_t>(div_up(blocks, s.on->sm_count), k.threads / (2048 / bytes)));
    const int together =
        std::clamp(shared_bytes(s) / (block_bytes + RESERVED_SHARED_BYTES), 1, most);
    // A stage's thread loads half as many numbers at a time as a codelet's.
    const int tasks = lines * std::max(static_cast<int>(g.list[0].butterflies.by),
                                       div_up(std::max(g.load.items, g.store.items), 8));
    const int threads = round_up(div_up(tasks, div_up(tasks, k.threads / together)), 32);
    plan_prefetch(t, g);
    return launch(s, k.function, {blocks, std::min(threads, k.threads), block_bytes}, g);
}

} // namespace

// The 64 elements leave room for a line's padding and its `line_start`.
int longest_pass(const session &s, bool is_double) {
    return shared_bytes(s) / complex_bytes(is_double) - 64;
}

// The primes' roots take the rest.
int longest_rough_pass(const session &s, bool is_double) {
    return longest_pass(s, is_double) / 2 - LARGEST_PRIME_SUM;
}

mulacc_status run_global_pass(const session &s, global_pass t) {
    problem g = problem_of(t);
    if (t.only_moves) {
        (t.in.form != AS_LINE ? g.load : g.store).items =
            items_of(t, t.in.form != AS_LINE ? t.in : t.out);
        return run_move(s, g, t.is_double);
    }
    const auto suit = [&](auto suits) {
        return !t.spectrum && suits(t, t.in, &pass_axis::in_index) &&
               suits(t, t.out, &pass_axis::out_index);
    };
    const kernel k = t.is_double ? teams_f64_kernel(t.n) : teams_f32_kernel(t.n);
    const bool suits_teams = k.function && suit(suits_a_team);
    // On an H200 a team is quicker on a short line, unless it has to untangle bins. So is
    // stockham.cuh on a small batch of columns, which it need not stage.
    const bool are_few_columns = g.in_columns && g.out_columns && is_small_batch(s, g) && t.n > 1 &&
                                 mla_rough_part(t.n) == 1;
    if (t.n <= LONGEST_SHORT_LINE && !t.twiddle_period && !t.strands && suit(suits_short_lines) &&
        (t.signal.length || !(suits_teams || are_few_columns)))
        return run_short_lines(s, t, g);
    if (suits_teams)
        return run_teams(s, k, complex_bytes(t.is_double), g);
    if (const kernel ported = ported_teams_kernel(t.n, t.is_double);
        ported.function && t.in.form == AS_LINE && t.out.form == AS_LINE)
        return run_teams(s, ported, complex_bytes(t.is_double), g);
    return suits_stockham(s, t, g) ? run_stockham(s, t, g) : run_radix_passes(s, t, g);
}

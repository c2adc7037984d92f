// Chooses the radices, the routes and the blocks of the kernel of stockham.cuh.
#include "backends/cuda/fft/stockham.cuh"

#include "backends/cuda/fft/setup.cuh"

#include <utility>

using namespace fft;

namespace {

constexpr int LARGEST_PRIME_CODELET = 19; // in f32
// These were fitted on an H200 with bench/gpu/fft.py. A block has about this much in each copy,
// unless an SM would then get fewer blocks.
constexpr int COPY_BYTES = 16 * 1024, FEWEST_BLOCKS_FOR_AN_SM = 2, FEWEST_THREADS = 128,
              MOST_LINES = 128;

// Whether 32 bits hold the distance between any two elements of a line.
bool is_near(const global_pass &t, const pass_operand &p) {
    return std::abs(static_cast<double>(p.stride) * p.step) * t.n < INT32_MAX;
}

bool is_halved(const global_pass &t) {
    return t.in.is_real && t.out.form == AS_BINS && !t.out.is_real && t.in.form == AS_LINE &&
           t.n % 2 && mla_rough_part(t.n) < t.n && t.n > LARGEST_RADIX && is_near(t, t.in);
}

// Twiddles between passes leave no registers for the wide codelets.
int largest_radix(const global_pass &t) {
    return t.is_double || t.twiddle_period ? LARGEST_RADIX : WIDEST_RADIX;
}

// The first radix is the stride of the threads' stores, so it is the least even one. Primes without
// a codelet come last, where they need no twiddles.
void choose_radices(const global_pass &t, stockham &x) {
    const bool halves = is_halved(t);
    int rough = mla_rough_part(t.n), radix[MOST_FACTORS];
    x.passes = rough == t.n ? 0 : smooth_radices(t.n / rough, largest_radix(t), radix);
    int codelets = x.passes;
    for (int prime = 17; rough > 1; prime += 2)
        for (; rough % prime == 0; rough /= prime) {
            radix[x.passes++] = prime;
            codelets += !t.is_double && prime <= LARGEST_PRIME_CODELET;
        }
    std::stable_sort(radix, radix + codelets, [](int a, int b) { return (a & -a) < (b & -b); });
    for (int i = 0, left = t.n, done = 1, roots = 0; i < x.passes; i++) {
        stockham_pass &p = x.list[i];
        p.radix = radix[i];
        p.roots = i < codelets ? -1 : roots;
        p.butterflies = divisor(left / radix[i] * done);
        p.done = divisor(done);
        p.halves = halves && !i;
        p.written = done *= p.halves ? radix[i] / 2 + 1 : radix[i];
        p.short_angle = static_cast<float>(p.angle = 2.0 / left);
        p.has_twiddles = i + 1 < x.passes;
        roots += i < codelets ? 0 : radix[i];
        left /= radix[i];
    }
    x.first_radix = divisor(radix[0]);
    if (t.spectrum) {
        std::copy_n(x.list, x.passes, x.list + x.passes);
        x.backward = std::exchange(x.passes, 2 * x.passes);
    }
}

// A radix pass moves runs of as many elements as it has butterflies. It would waste much of each
// sector if those were very short, unless the lines are columns.
route route_of(const global_pass &t, const problem &g, bool is_output, const stockham_pass &pass) {
    const pass_operand &p = is_output ? t.out : t.in;
    const auto index = is_output ? &pass_axis::out_index : &pass_axis::in_index;
    if (p.form != AS_LINE)
        return route::STAGE;
    const bool twiddles = is_output && t.twiddle_period, has_codelet = pass.roots < 0;
    const int run = static_cast<int>(pass.butterflies.by) * complex_bytes(t.is_double);
    const bool is_short =
        !(is_output ? g.out_columns : g.in_columns) && !twiddles && !t.spectrum && run < SECTOR;
    if (is_plain(t, p, index) && has_codelet && !is_short && is_near(t, p))
        return route::DIRECT;
    if (twiddles || t.spectrum || !is_simple(t, p, index))
        return route::PORT;
    const bool is_dense =
        is_plain(t, p, index) && (is_output || has_codelet || !p.conjugates) &&
        has_dense_rows(t, g, p, is_output ? g.axis[0].step.out : g.axis[0].step.in);
    return is_dense ? route::DENSE : route::STAGE;
}

stage stage_of(const global_pass &t, const pass_operand &p, bool is_port) {
    const int items = items_of(t, p);
    return {items,
            divisor(is_port && items % PORTED_AT_ONCE == 0 ? items / PORTED_AT_ONCE : items),
            {{1}, {}}};
}

int tasks_of(const stockham_pass &p) {
    return static_cast<int>(p.butterflies.by) *
           (p.roots < 0 ? 1 : div_up(p.radix / 2 + 1, PAIRS_OF_A_PRIME));
}

void choose_routes(const global_pass &t, problem &g, stockham &x) {
    stockham_pass &first = x.list[0], &last = x.list[x.passes - 1];
    x.load = first.halves ? route::HALVED : route_of(t, g, false, first);
    x.store = first.halves ? route::HALVED : route_of(t, g, true, last);
    first.reads = first.halves || x.load == route::DIRECT;
    first.conjugates = t.in.conjugates && (first.reads || x.load == route::DENSE);
    last.writes = x.store == route::DIRECT;
    last.has_outer_twiddles = last.writes && t.twiddle_period;
    last.scales = last.writes && (t.scale != 1 || t.out.conjugates);
    const int bytes = complex_bytes(t.is_double);
    for (stockham_pass *p = &first; p <= &last; p++) {
        p->from_step = p->reads ? static_cast<int>(g.in.step * g.in.stride) : bytes;
        p->to_step = p->writes ? static_cast<int>(g.out.step * g.out.stride) : bytes;
        p->from_apart = p->from_step * static_cast<int>(p->butterflies.by);
        p->to_apart = p->to_step * static_cast<int>(p->done.by);
    }
    x.copies = std::min(x.passes + 1 - first.reads - last.writes, 2);
    g.load = stage_of(t, t.in, x.load == route::PORT || t.spectrum);
    g.store = stage_of(t, t.out, x.store == route::PORT);
}

// Returns the block's shared memory. Threads that take adjacent lines, whose pitch is odd, meet no
// conflicts between banks whatever the radices.
int choose_lines(const session &s, const global_pass &t, problem &g, stockham &x) {
    const stockham_pass &last = x.list[x.passes - 1];
    const int bytes = complex_bytes(t.is_double), abreast = CACHE_LINE / bytes;
    const int held = static_cast<int>(last.butterflies.by) * last.radix;
    g.pitch = held | 1;
    const int root_bytes = (last.roots < 0 ? 0 : last.roots + last.radix) * bytes;
    const int line_bytes = x.copies * g.pitch * bytes + static_cast<int>(sizeof(line_start));
    const auto spread = static_cast<int>(div_up(g.total, FEWEST_BLOCKS_FOR_AN_SM * s.on->sm_count));
    int lines = std::clamp(std::min(COPY_BYTES / (held * bytes), spread), 1, MOST_LINES);
    if (lines >= abreast)
        lines -= lines % abreast;
    else if (g.in_columns || g.out_columns)
        lines = least_lines(s, g, bytes);
    lines = std::min({lines_for_two_blocks(s, lines, bytes, line_bytes),
                      (shared_bytes(s) - root_bytes) / line_bytes, static_cast<int>(g.total)});
    g.lines = divisor(lines);
    for (stockham_pass *p = x.list; p <= &last; p++)
        p->in_columns = p->reads ? g.in_columns : p->writes ? g.out_columns : lines % abreast == 0;
    return lines * line_bytes + root_bytes;
}

// A thread has one task in each radix pass if the limit allows, and about four elements in a stage.
// Otherwise the longest tasks come in even rounds.
int threads_for(const session &s, const problem &g, const stockham &x, int limit) {
    const int lines = static_cast<int>(g.lines.by);
    const bool has_stage = !x.list[0].reads || !x.list[x.passes - 1].writes;
    int most = has_stage ? lines * g.pitch / 4 : 0, fewest = INT32_MAX;
    for (int i = 0; i < x.passes; i++) {
        most = std::max(most, lines * tasks_of(x.list[i]));
        fewest = std::min(fewest, lines * tasks_of(x.list[i]));
    }
    return round_up(most <= limit ? most
                    : fewest <= limit && is_small_batch(s, g)
                        ? limit
                        : div_up(fewest, div_up(fewest, limit)),
                    32);
}

} // namespace

// With more than two radix passes, pass.cuh's single copy lets an SM hold more lines.
bool fft::suits_stockham(const session &s, const global_pass &t, const problem &g) {
    if (t.n == 1 || t.n > longest_rough_pass(s, t.is_double))
        return false;
    if (mla_rough_part(t.n) > 1 || is_halved(t))
        return true;
    int radices[MOST_FACTORS];
    const int passes = smooth_radices(t.n, largest_radix(t), radices) * (t.spectrum ? 2 : 1);
    return passes <= (is_small_batch(s, g) ? MOST_FACTORS : 2);
}

mulacc_status fft::run_stockham(const session &s, const global_pass &t, problem &g) {
    stockham x = {};
    choose_radices(t, x);
    choose_routes(t, g, x);
    // A call whose passes alternate between the two kernels starts each more slowly.
    const bool is_narrow =
        !is_small_batch(s, g) && std::all_of(x.list, x.list + x.passes, [](const stockham_pass &p) {
            return p.radix <= LARGEST_NARROW_RADIX;
        });
    const stockham_kernel k = (t.is_double ? stockham_f64_kernel : stockham_f32_kernel)(is_narrow);
    const int block_bytes = choose_lines(s, t, g, x);
    const int64_t blocks = div_up(int64_t{g.total}, g.lines.by);
    const int together = static_cast<int>(std::clamp<int64_t>(
        shared_bytes(s) / (block_bytes + RESERVED_SHARED_BYTES), 1,
        std::min<int64_t>(div_up(blocks, s.on->sm_count), k.threads * k.blocks / FEWEST_THREADS)));
    const int limit = std::min(k.threads * k.blocks / together, k.threads) / 32 * 32;
    plan_prefetch(t, g);
    return launch(s, k.function, {blocks, threads_for(s, g, x, limit), block_bytes}, g, x);
}

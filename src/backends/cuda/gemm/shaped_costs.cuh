// Estimates the time of a product on the shaped pipeline.
#pragma once

#include <cmath>

#include "backends/cuda/gemm/shaped.cuh"

// bench/gpu/tilings.py fitted these on an H200, and it rewrites them. They are in cycles unless
// they are factors, or shares by which something takes longer.
struct shaped_costs {
    double launch = 1910;
    double alone_launch = 1900; // instead, for a block that takes half an SM
    double fixed_launch = 2030; // instead, for a fixed tile
    double crowding = 543;      // if the idle SMs cannot hold the next kernel while this one ends
    double fixed_crowding = 340;
    double alone_doubling = 362; // if two such blocks of this kernel share an SM
    double tall_launch = 123;    // more, if a warp group has two slabs
    double first_rows = 7.55;    // for each row of the first stage, when every SM loads
    double cluster_start = 36.5;
    double eight_start = 332;   // more, for eight that share operands
    double member_start = 7.35; // for each block of a cluster

    // These are for a block of k. A row is 128 bytes.
    double multiplying = 0.932; // a factor on the Tensor Cores' peak
    double slowing = 0.0211;    // a share, by which the clock falls when every SM multiplies
    double reading_a = 1.95;    // for each row that wgmma reads from shared memory
    double reading_b = 0.414;
    double issuing = 210; // the least for a warp group
    double fixed_issuing = 195;
    double register_wait = 250;    // for an A in registers
    double unshared = 0.0517;      // a share, for the power that loading takes without a cluster
    double four_sharing = 0.0032;  // a share, since four blocks wait for each other
    double eight_sharing = 0.0656; // more, for eight
    double row_loaded = 0.575;
    double row_on_16 = 0.992;  // more, if it does not start on 32 bytes
    double row_outside = 0.33; // for one that TMA fills with zeros
    double row_cut = 0.779;    // for an MN-major one that it fills in part
    double box = 81.9;         // for each that a producer asks for
    double l2_row = 2.9;       // for one that starts on a cache line, when every SM loads
    double l2_row_on_64 = 3.22;
    double l2_row_on_32 = 3.5;
    double l2_row_on_16 = 4.88;
    double l2_idle = 0.3;         // the share of that time which is left when no other SM loads
    double l2_deep = 1.13;        // a factor, since a large cluster keeps to one group of SMs
    double l2_own_rows = 0.286;   // a share, for rows that no other cluster reads
    double ring_latency = 468;    // The ring's other stages hide it.
    double cluster_latency = 205; // more, for shared operands
    double memory_latency = 960;  // more, for rows that miss L2

    // These are for a tile. A row of the output is also 128 bytes.
    double tile_start = 219;
    double alternate_start = 1500; // instead, for groups that take turns
    double lagging = 0.391;        // the share of a lag that hides writing
    double writing_start = 1130;   // for each slab
    double fixed_writing_start = 604;
    double fixed_storing = 0.887; // a factor
    double row_written = 4.5;     // by the consumers, if two groups share it
    double row_written_alone = 5.94;
    double row_drained = 2.27; // from the last tile, when every SM writes
    double row_stored = 2.51;  // the least, when every SM writes
    double transposed = 1.11;  // a factor on writing
    double transposed_storing = 1.21;
    double storing_on_32 = 0.303; // shares, for rows that do not start on a cache line
    double storing_on_16 = 1.92;
    double transposed_narrow_storing = 36.5;
    double narrow_storing = 321; // bytes by which a tile's rows seem longer

    // These are for splits of k.
    double deep_start = 168;
    double deep_block = 75;     // for each block of the cluster
    double deep_pair = 561;     // more, for a cluster of two
    double deep_filling = 1050; // more, when as many clusters run as can
    double deep_row = 13.8;     // for each 128 bytes of sums that a block sends
    double passing = 524;
    double each_passing = 932; // for each block that passes sums to the last
    double row_passed = 3.43;
    double sharing = 1.04;   // a factor on shared blocks, since tiles are out of step in L2
    double reduction = 4610; // for the kernel that adds parts
    double row_reduced = 0.126;

    // These are for the whole product.
    double cached_bytes = 2.86e+07; // Beyond about so many, its operands come from memory.
    double memory_row = 0.0546;
    double fixed_memory_row = 0.0616; // Those kernels keep every operand in L2 alike.
    double memory_row_written = 0.0707;
};

// An SM's Tensor Cores do 2048 16-bit multiply-adds a cycle, and a block is 64 such steps.
constexpr double WGMMA_OUTPUTS_PER_CYCLE = 32;

// However k is split, a tiling is hardly quicker than this. Most tilings need no closer estimate.
inline double least_cycles(const shaped_costs &c, const shaped_workload &w,
                           const shaped_tiling &t) {
    const auto tiles = static_cast<double>(w.tiles(t)), blocks = static_cast<double>(w.blocks),
               waves = tiles / static_cast<double>(w.resident[t.cluster()]);
    const double rows =
        static_cast<double>(std::min<int64_t>(t.height, w.side[t.transposes].lines)) / t.abreast +
        static_cast<double>(std::min<int64_t>(t.width, w.side[!t.transposes].lines)) / t.stacked;
    const double multiplying =
                     std::max(t.height * t.width / WGMMA_OUTPUTS_PER_CYCLE * c.multiplying,
                              t.height * c.reading_a),
                 loading = rows * c.l2_row,
                 writing =
                     static_cast<double>(t.height * t.width * w.out_bytes) / 128 * c.row_written;
    const double whole =
                     blocks * std::max(std::ceil(waves) * multiplying, waves * loading) + writing,
                 split = blocks * waves * std::max(multiplying, loading) + c.deep_start +
                         c.each_passing + writing;
    return c.launch +
           (t.team == teamwork::FIXED ? c.fixed_writing_start : c.writing_start * t.slabs()) +
           c.first_rows * rows * std::min(waves, 1.0) + std::min(whole, split);
}

class shaped_estimate {
  public:
    shaped_estimate(const shaped_costs &costs, const shaped_workload &work,
                    const shaped_tiling &how)
        : c(costs), w(work), t(how) {}

    double cycles() const {
        const double start =
            (is_fixed                    ? c.fixed_launch
             : t.team == teamwork::ALONE ? c.alone_launch
                                         : c.launch) +
            (2 * running > w.wave(t) ? (is_fixed ? c.fixed_crowding : c.crowding) : 0) +
            (t.team == teamwork::ALONE && count > 1 ? c.alone_doubling : 0) +
            (t.slabs() > 1 ? c.tall_launch : 0) +
            c.first_rows * busy * (rows_of_a / t.abreast + rows_of_b / t.stacked) +
            (t.stacked * t.abreast > 1 ? c.cluster_start + c.member_start * t.cluster() : 0) +
            (t.stacked * t.abreast > 4 ? c.eight_start : 0);
        return start + soft_maximum(on_an_sm(), from_memory()) + joining();
    }

  private:
    const shaped_costs &c;
    const shaped_workload &w;
    const shaped_tiling &t;

    const shaped_workload::operand_shape &a = w.side[t.transposes], &b = w.side[!t.transposes];
    const bool is_fixed = t.team == teamwork::FIXED;
    const int64_t tiles = w.tiles(t) * t.parts, wave = w.resident[t.cluster()],
                  running = t.span ? div_up(tiles * w.blocks, t.span) : tiles;
    // The busiest SM has so many whole tiles, and this share of the SMs work.
    const double count = static_cast<double>(t.span ? tiles / wave : div_up(tiles, wave)),
                 busy = static_cast<double>(std::min(running, wave) * t.cluster()) /
                        static_cast<double>(w.resident[1]);
    const int height = static_cast<int>(std::min<int64_t>(t.height, a.lines)),
              width = static_cast<int>(std::min<int64_t>(t.width, b.lines));
    const double rows_of_a = round_up(height, a.mn_major ? 64 : 8),
                 rows_of_b = round_up(width, b.mn_major ? 64 : 8);
    const double rows_read = static_cast<double>((a.lines + b.lines) * w.blocks * w.items),
                 rows_written =
                     static_cast<double>(a.lines * b.lines * w.items * w.out_bytes) / 128;
    // This share of them misses L2.
    const double missed = 1 / (1 + fourth(c.cached_bytes / 128 / (rows_read + rows_written)));

    static double fourth(double x) { return x * x * x * x; }

    // Returns a little more than the greatest, and more so if the others are near it.
    template <class... Times> static double soft_maximum(Times... times) {
        return std::sqrt(std::sqrt((fourth(times) + ...)));
    }

    static double by_alignment(int64_t bytes, double line, double on_64, double on_32,
                               double on_16) {
        return bytes >= 128 ? line : bytes >= 64 ? on_64 : bytes >= 32 ? on_32 : on_16;
    }

    // Returns the time to fill in what the last tile has past the operand's edge, for one of the
    // blocks that share it.
    double filling(int of_kernel) const {
        const shaped_workload::operand_shape &side = of_kernel ? b : a;
        const int size = of_kernel ? t.width : t.height,
                  sharers = of_kernel ? t.stacked : t.abreast;
        if (w.moves_last(t, of_kernel))
            return 0;
        if (side.mn_major)
            return side.lines % size % 64 ? c.row_cut * 64 / sharers : 0;
        const int64_t box = round_up(div_up(std::min<int64_t>(size, side.lines), sharers), 8);
        return c.row_outside *
               static_cast<double>(round_up(side.lines % size, box) - side.lines % size);
    }

    // Returns the time of a block of k, for a tile that has the SM to itself or shares it.
    double block(int together) const {
        const int64_t of_b = std::min<int64_t>(
            b.alignment, b.mn_major && b.lines > t.width ? 2 * (t.width & -t.width) : 128);
        const double own_a = rows_of_a / t.abreast, own_b = rows_of_b / t.stacked,
                     received = rows_of_a + rows_of_b - own_a - own_b;
        const auto rows = [&](auto... costs) {
            return own_a * by_alignment(a.alignment, costs...) +
                   own_b * by_alignment(of_b, costs...);
        };
        const double boxes = std::max(a.mn_major ? rows_of_a / (w.is_tf32 ? 32 : 64) : 1,
                                      b.mn_major ? rows_of_b / 64 : 1);
        const double loading = c.row_loaded * (rows_of_a + rows_of_b) + rows(0, 0, 0, c.row_on_16) +
                               c.box * boxes + (filling(0) + filling(1)) / std::max(count, 1.0),
                     from_l2 =
                         (c.l2_idle + (1 - c.l2_idle) * busy) *
                         rows(c.l2_row, c.l2_row_on_64, c.l2_row_on_32, c.l2_row_on_16) *
                         (t.deep > 2 ? c.l2_deep : 1) *
                         (1 +
                          c.l2_own_rows *
                              (own_a / static_cast<double>(div_up(b.lines, t.width * t.abreast)) +
                               own_b / static_cast<double>(div_up(a.lines, t.height * t.stacked))) /
                              (own_a + own_b));
        const double peak = t.height * t.width / WGMMA_OUTPUTS_PER_CYCLE,
                     multiplying =
                         std::max(peak * c.multiplying,
                                  t.height / 64 * (64 * c.reading_a + t.width * c.reading_b));
        // A warp group that waits for its products leaves the Tensor Cores to any other.
        const double of_a_group =
            (w.is_tf32 && a.mn_major ? peak / t.groups_on_a_tile() + c.register_wait * t.slabs()
             : is_fixed              ? c.fixed_issuing
                                     : c.issuing) /
            together;
        const double waiting =
            (c.ring_latency + (received > 0 ? c.cluster_latency : 0) + missed * c.memory_latency) /
            (shaped_memory(w, t).stages - 1) / together;
        return soft_maximum(
            std::max(multiplying * (1 + busy * (c.slowing + (received > 0 ? 0 : c.unshared)) +
                                    (t.stacked * t.abreast > 2 ? c.four_sharing : 0) +
                                    (t.stacked * t.abreast > 4 ? c.eight_sharing : 0)),
                     of_a_group),
            loading, from_l2, waiting);
    }

    double on_an_sm() const {
        const int together = t.team == teamwork::ALONE && count > 1 ? 2 : 1;
        const int64_t bytes = t.parts > 1 ? 4 : w.out_bytes,
                      share = t.deep > 1 ? t.share() : t.width,
                      run = (t.transposes ? t.height : share) * bytes,
                      alignment = std::min(t.parts > 1 ? 128 : w.out_alignment, run & -run);
        const double rows = static_cast<double>(height * std::min<int64_t>(share, width) * bytes) /
                            128,
                     stored = rows *
                              (t.transposes ? c.transposed_storing
                               : is_fixed   ? c.fixed_storing
                                            : 1) *
                              (1 +
                               by_alignment(alignment, 0, c.storing_on_32 / 2, c.storing_on_32,
                                            c.storing_on_16) +
                               (t.transposes ? c.transposed_narrow_storing : c.narrow_storing) /
                                   static_cast<double>(run));
        const double writing =
            (is_fixed ? c.fixed_writing_start : c.writing_start * t.slabs()) +
            static_cast<double>(t.height * share * bytes) / 128 *
                (t.transposes ? c.transposed : 1) *
                (t.groups_on_a_tile() == 2 ? c.row_written : c.row_written_alone) -
            c.lagging * static_cast<double>(std::min<int64_t>(w.lag(t), w.blocks)) * t.height *
                t.width / WGMMA_OUTPUTS_PER_CYCLE / 2;
        const double each = block(together),
                     reading = static_cast<double>(div_up(w.blocks, t.parts * t.deep)) * each;
        const double least = busy * stored * c.row_stored;
        const double later =
            t.team == teamwork::TOGETHER || is_fixed
                ? soft_maximum(reading + c.tile_start + writing, least)
                : soft_maximum(reading, (reading + c.alternate_start + writing) / 2, least);
        const double first = t.span ? t.span * each * c.sharing : reading;
        return first + (t.span ? count : count - 1) * later + writing +
               busy * stored * c.row_drained;
    }

    double from_memory() const {
        return missed * (rows_read * (is_fixed ? c.fixed_memory_row : c.memory_row) +
                         rows_written * c.memory_row_written);
    }

    double joining() const {
        const double rows = height * t.width / 32.0;
        if (t.deep > 1)
            return c.deep_start + c.deep_block * t.deep + (t.deep == 2 ? c.deep_pair : 0) +
                   c.deep_filling *
                       std::min(static_cast<double>(tiles) / static_cast<double>(wave), 1.0) +
                   c.deep_row * t.height * t.width / 32 * std::max(count, 1.0);
        if (t.span)
            return c.passing +
                   static_cast<double>(div_up(w.blocks, t.span) - (w.blocks % t.span == 0)) *
                       (c.each_passing + c.row_passed * rows);
        return t.parts > 1 ? c.reduction + static_cast<double>(t.parts * a.lines * b.lines) / 32 *
                                               c.row_reduced
                           : 0;
    }
};

inline double cycles_of(const shaped_costs &c, const shaped_workload &w, const shaped_tiling &t) {
    return shaped_estimate(c, w, t).cycles();
}

// Chooses a batch norm's packs, tiles and parts. Under `reproducible`, the order of the additions
// depends on the shape of a channel alone.
#include "backends/cuda/nn/batch_norm_plan.cuh"

#include "backends/cuda/nn/cluster.cuh"
#include "backends/cuda/nn/raw.cuh"

namespace {

// The most terms that a thread adds up in f32.
constexpr int LONGEST_CHAIN = 128;

// An SM holds this many of the kernel's threads.
constexpr int RESIDENT_THREADS = 1024;

// The rest were fitted on an H200, to the rows of bench/gpu/training.py.

// The packs that a thread takes: in a launch for both passes, in one that finds sums, and in one
// that only maps, along a channel or across channels.
constexpr int PACKS_FOR_BOTH = 32, PACKS_TO_SUM = 96, PACKS_ALONG = 32, PACKS_ACROSS = 8;

// A small problem is spread over one part in this many of the GPU's threads. Each thread of a
// launch for both passes lengthens its block's sum, so it takes fewer.
constexpr int SPREAD_OF_ONE_PASS = 4, SPREAD_OF_BOTH = 16;

// Tiles narrow as far as a sector, to make more blocks, only in operands up to this size.
constexpr int64_t NARROWED_BYTES = 8 << 20;

// A block's share is not split further from the first size down. Past the second, a launch for both
// passes that leaves SMs idle is slower than two launches.
constexpr int64_t SMALL_SHARE = 8 << 10, LARGE_SHARE = 96 << 10;

bool fits_pack(const device_batch_norm &b, bool of_channels) {
    const mulacc_type type = b.type[AT_X];
    const int alignment = alignment_of(BATCH_NORM_PACK, type);
    bool fits = (of_channels ? b.channels : b.positions.size[0]) % BATCH_NORM_PACK == 0;
    for (int slot = AT_OUT; slot <= AT_Y; slot++) {
        const int64_t channel = b.channel_stride[slot], position = b.positions.stride[0][slot];
        fits &= !b.data[slot] || (b.type[slot] == type && is_aligned(b.data[slot], alignment) &&
                                  (of_channels ? channel : position) == bytes_of(type) &&
                                  (of_channels ? position : channel) % alignment == 0 &&
                                  keeps_alignment(b.positions, 1, slot, type, BATCH_NORM_PACK));
    }
    return fits;
}

struct planner {
    batch_norm_plan p = {};
    device_loops positions; // of packs, unless those hold channels
    int pack_bytes;
    bool is_across;

    // Chooses the packs, and the widest tile.
    explicit planner(const device_batch_norm &b) {
        const int64_t channel = std::abs(b.channel_stride[AT_X]),
                      position = std::abs(b.positions.stride[0][AT_X]);
        is_across = !b.reproducible && channel && (channel < position || b.positions.count == 1);
        p.b = b;
        p.share = 1.0 / b.positions.count;
        p.unbias = 1 / (1 - p.share);
        p.pack =
            !b.reproducible && b.positions.count && fits_pack(b, is_across) ? BATCH_NORM_PACK : 1;
        p.packs_channels = is_across && p.pack > 1;
        pack_bytes = p.pack * bytes_of(b.type[AT_X]);
        positions = in_packs(b.positions, is_across ? 1 : p.pack);
        set_lanes(is_across ? shift_for(b.channels / p.pack, std::min(32, LARGEST_TILE / p.pack))
                            : 0);
    }

    void set_lanes(int shift) {
        p.lane_shift = shift;
        p.tile = (p.packs_channels ? p.pack : 1) << shift;
        p.tiles = static_cast<int>(div_up(int64_t{p.b.channels}, p.tile));
    }

    int64_t tile_bytes() const {
        return int64_t{positions.count} * pack_bytes * (p.b.data[AT_Y] ? 2 : 1) << p.lane_shift;
    }

    // Gives a tile as many rows as it can up to `most`, or else as few as it can, and returns them.
    int64_t set_rows(int64_t most) {
        // So many rows must be adjacent for their loads to fill sectors.
        const int64_t adjacent = is_across ? 1 : p.pack == 1 ? 32 : 16;
        device_loops l = positions;
        int chosen = -1;
        int64_t width = 0, rows = 0, before = 1;
        for (int axis = 0; axis < l.rank; before *= l.size[axis++]) {
            const int64_t size = l.size[axis], rest = l.count / size;
            int64_t own = std::min(size, std::max(most / rest, div_up(adjacent, before)));
            if (before < adjacent && own < size)
                own = std::max(own - own % adjacent, std::min(own, adjacent));
            // An outer axis keeps neighbouring rows together, and is worth a tenth of them.
            if (chosen < 0 || (rows > most ? own * rest <= rows
                                           : own * rest <= most && own * rest * 10 >= rows * 9)) {
                chosen = axis;
                width = own;
                rows = own * rest;
            }
        }
        if (chosen >= 0) {
            p.each = static_cast<int>(div_up(int64_t{l.size[chosen]}, width));
            p.full = static_cast<int>(l.size[chosen] - (p.each - 1) * width);
            for (int slot = AT_OUT; slot <= AT_Y; slot++)
                p.step[slot] = l.stride[chosen][slot] * width;
            l.stride[chosen][AT_PLACE] = 1;
            l.size[chosen] = static_cast<int>(width);
            l.count = static_cast<int>(rows);
        }
        p.firsts = loops(l);
        return std::max<int64_t>(rows, 1);
    }

    // A block has whole warps, and a thread for each channel of its tile.
    void set_blocks(int64_t rows, int64_t parts, bool is_cluster) {
        p.threads =
            std::max(p.tile, static_cast<int>(round_up(div_up(rows, parts) << p.lane_shift, 32)));
        p.parts = static_cast<int>(is_cluster ? parts : div_up(rows, p.threads >> p.lane_shift));
        p.is_cluster = is_cluster;
        p.by_inner = divisor(is_cluster ? p.parts : p.tiles);
    }

    int64_t in_warps(int64_t rows) const { return round_up(rows, 32 >> p.lane_shift); }

    // Returns the rows with which each thread has this many batches, or fewer if SMs would be idle.
    int64_t rows_to_load(const session &s, int batches, int spread) const {
        const int64_t count = positions.count,
                      each = batches * batch_for(pack_bytes, p.pack, p.b.data[AT_Y]);
        return std::max(div_up(count, each), std::min(count, rows_to_fill(s) / spread));
    }

    // Returns the rows of a tile with which one wave of threads fills the GPU.
    int64_t rows_to_fill(const session &s) const {
        return std::max<int64_t>(1, int64_t{RESIDENT_THREADS} * s.on->sm_count / p.tiles >>
                                        p.lane_shift);
    }
};

} // namespace

bool plan_both_passes(const session &s, const device_batch_norm &b, batch_norm_plan *plan) {
    planner l(b);
    const batch_norm_plan &p = l.p;
    const int cluster = largest_cluster(s), enough = s.on->sm_count * 3 / 4;
    const int64_t count = l.positions.count;
    int parts = 1;
    int64_t rows = div_up(count, 16);
    if (!b.reproducible) {
        const bool narrows = l.tile_bytes() * p.tiles <= NARROWED_BYTES;
        while (narrows && p.lane_shift && l.pack_bytes << p.lane_shift > SECTOR_BYTES &&
               p.tiles < enough && l.tile_bytes() > SMALL_SHARE / 4)
            l.set_lanes(p.lane_shift - 1);
        while (parts < cluster && int64_t{p.tiles} * parts < enough &&
               l.tile_bytes() / parts > SMALL_SHARE)
            parts *= 2;
        // Rounded up to whole warps, the rows that fill the GPU would start a second wave.
        const int64_t fill = l.rows_to_fill(s), in_one_wave = fill - fill % l.in_warps(1);
        rows = std::min(std::max(in_one_wave, div_up(count, PACKS_FOR_BOTH)),
                        l.rows_to_load(s, 1, SPREAD_OF_BOTH));
    }
    // Two blocks of a cluster must fit in an SM, or some clusters would wait for a second wave.
    const int64_t largest =
        (parts > 1 || p.packs_channels ? LARGEST_BLOCK / 2 : LARGEST_BLOCK) >> p.lane_shift;
    rows = l.set_rows(std::min(l.in_warps(rows), largest * parts));
    if (rows > largest * parts || p.each > LONGEST_CHAIN)
        return false;
    l.set_blocks(rows, parts, parts > 1);
    *plan = p;
    plan->stored_parts = parts;
    // Blocks that pack channels are half the size, so twice as many fill the GPU.
    return b.reproducible || int64_t{p.tiles} * parts >= (p.packs_channels ? 2 : 1) * enough ||
           l.tile_bytes() / parts <= LARGE_SHARE;
}

batch_norm_plan plan_one_pass(const session &s, const device_batch_norm &b, bool finds_sums) {
    planner l(b);
    const int64_t count = l.positions.count, block = LARGEST_BLOCK / 4 >> l.p.lane_shift;
    int64_t rows = div_up(count, finds_sums    ? PACKS_TO_SUM
                                 : l.is_across ? PACKS_ACROSS
                                               : PACKS_ALONG);
    if (!b.reproducible) {
        const int64_t fill = l.rows_to_fill(s), whole_waves = round_up(rows, fill);
        rows = std::min(whole_waves,
                        std::max(rows, l.rows_to_load(s, finds_sums ? 2 : 1, SPREAD_OF_ONE_PASS)));
    }
    rows = l.set_rows(rows > block ? rows - rows % block : l.in_warps(rows));
    l.set_blocks(rows, div_up(rows, block), false);
    return l.p;
}

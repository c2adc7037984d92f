// Shares out a product by quantised weights among blocks and warps, and lays out their memory.
#include "backends/cuda/gemm/mma.cuh"
#include "backends/cuda/gemm/weights.cuh"

#include <cmath>

namespace {

constexpr int RESERVED_BYTES = 1024; // of shared memory, by the system, for each block
constexpr int SM_REGISTERS = 65536;

constexpr int BARRIER_BYTES = 16;      // of a stage
constexpr int MOST_STREAM_STAGES = 31; // A lane of one warp sets up each, and one the sums.

// Lays out shared memory. Deeper rings were no faster on an H200, and a block takes longer to
// start with more memory.
bool lay_out(const gpu &on, const weights_product &p, int64_t chunks, wgmma_sharing &how) {
    constexpr int FEWEST_STAGES = 2, STAGES = 4;
    const coding kind = p.w.kind;
    how.scales = scales_by_boxes(p, 64, 1);
    if (!how.scales.boxed_bytes)
        how.scales = scales_by_words(p, 64);
    how.stage_bytes =
        round_up(4 * strip_bytes(kind) + BOX_ALIGNMENT + how.scales.bytes, code_alignment(kind));
    const int in_chunk = 2 / slabs_in_stage(how.rows), warps = 4 * how.groups;
    const int sums = how.parts > 1 ? warps * round_up(how.rows / 8, how.parts) * QUAD_BYTES : 0;
    how.row_stages =
        static_cast<int>(std::clamp<int64_t>(chunks * in_chunk, FEWEST_STAGES, STAGES));
    how.weight_stages = static_cast<int>(std::min<int64_t>(chunks, STAGES));
    for (;;) {
        how.weights_at = how.row_stages * row_stage_bytes(how.rows);
        how.terms_at = how.weights_at + how.groups * how.weight_stages * how.stage_bytes;
        how.barriers_at = how.terms_at + warps * terms_bytes(kind);
        how.bytes = std::max(how.barriers_at + BARRIER_BYTES * how.row_stages, sums);
        if (how.bytes <= on.sm_shared_bytes - RESERVED_BYTES)
            return true;
        if (how.row_stages > FEWEST_STAGES && how.row_stages >= how.weight_stages * in_chunk)
            how.row_stages--;
        else if (how.weight_stages > FEWEST_STAGES)
            how.weight_stages--;
        else
            return false;
    }
}

// What the busiest block does.
struct block_work {
    int64_t chunks, tiles_written;
    double sums_added; // of other blocks, for each of those that it shares
};

// Deals out the tiles to so many resident blocks. Those of the last so many waves are shared.
block_work deal_out(int resident, int tiles, int chunks, int shared_waves, job_sharing &how) {
    how.whole = tiles;
    how.blocks = std::min(tiles * how.parts, resident);
    const int waves = div_up(tiles, resident);
    if (!shared_waves)
        return {int64_t{waves} * div_up(chunks, how.parts), waves, 0};
    how.whole = (waves - shared_waves) * resident;
    const int shared = (tiles - how.whole) * chunks;
    how.span = div_up(shared, resident);
    how.blocks = how.whole ? resident : div_up(shared, how.span);
    const double sharers = static_cast<double>(chunks) / how.span;
    return {int64_t{waves - shared_waves} * chunks + how.span, waves,
            chunks % how.span ? std::max(sharers, 1.0) : sharers - 1};
}

// The constants were fitted on an H200, to the times of every tiling of about 100 products. Most
// are for one row of a warp group's tile.
double microseconds(const weights_product &p, const wgmma_sharing &t, const block_work &work) {
    // These are for a chunk. Decoding is hidden if the Tensor Cores take longer than it and the
    // time in which they stall other instructions. Fewer groups hide less of each other's latency.
    constexpr double DECODING_BY_CHUNKS = 0.139, DECODING = 0.2, MULTIPLYING = 0.00253;
    constexpr double SHORT_BATCHES = 0.025; // for a tile of over 64 rows that scales its sums
    // These are added, for each coding.
    constexpr double OF_CODING[] = {0, 0.048, 0.077, 0.093, 0, 0.033, 0, 0.016, 0.033};
    constexpr double STALLING[] = {0.00206, 0.00151, 0.00151}, SLOWER[] = {1.74, 1.23, 1};
    // These are for a tile.
    constexpr double WRITING = 0.004, ADDING_PARTS = 0.0054, PASSING = 0.0063, ADDING = 0.0012;
    constexpr double JOINING_PARTS = 1.5, JOINING_SPANS = 1.05, AWAITING = 0.41;

    const bool by_chunks = scales_by_chunks(p.w) && scales_sums(p.w.kind, true, t.rows);
    const double decoding =
        OF_CODING[static_cast<int>(p.w.kind)] +
        (by_chunks ? DECODING_BY_CHUNKS + (t.rows > 64) * SHORT_BATCHES : DECODING);
    const double rows = t.rows * t.groups,
                 chunk = std::max(MULTIPLYING * t.rows, STALLING[t.groups - 1] * t.rows +
                                                            SLOWER[t.groups - 1] * decoding);
    return static_cast<double>(work.chunks) * t.groups * chunk +
           static_cast<double>(work.tiles_written) * WRITING * rows +
           (t.parts > 1 ? JOINING_PARTS + ADDING_PARTS * rows : 0) +
           (t.span ? JOINING_SPANS + PASSING * rows + work.sums_added * (AWAITING + ADDING * rows)
                   : 0);
}

// Returns how many clusters of this size run at once. Each must fit in a GPC, which on an H200
// leaves so many of its 132 SMs to use.
int most_clusters(const gpu &on, int size) {
    constexpr int SMS[MOST_CLUSTER_PARTS] = {132, 132, 117, 120, 110, 102, 105, 120};
    return SMS[size - 1] * on.sm_count / SMS[0] / size;
}

bool lay_out(const gpu &on, const weights_product &p, int most_warps, bool keeps_rows,
             stream_sharing &how) {
    constexpr int STAGES = 3; // More were no faster on an H200.
    const coding kind = p.w.kind;
    const int chunks = p.w.k / CHUNK, tiles = div_up(p.w.lines, MMA_POSITIONS);
    how.blocks = std::min(tiles, on.sm_count);
    // A stage starts at a block of any format, which is at most two chunks.
    how.warps = round_up(div_up(chunks, div_up(chunks, most_warps)), 2);
    how.turns = div_up(chunks, how.warps);
    how.weight_stages =
        static_cast<int>(std::min<int64_t>(int64_t{how.turns} * div_up(tiles, how.blocks), STAGES));
    how.row_stages = keeps_rows ? how.turns : std::min(how.turns, STAGES);
    how.scales = scales_by_boxes(p, MMA_POSITIONS, how.warps);
    if ((!how.scales.boxed_bytes && (p.w.scales.type || p.w.others.type)) ||
        how.weight_stages + how.row_stages > MOST_STREAM_STAGES)
        return false;
    const int strips = how.warps * MMA_POSITIONS / 16;
    how.scales_at = strips * strip_bytes(kind);
    how.stage_bytes = round_up(how.scales_at + how.scales.bytes, code_alignment(kind));
    how.row_pitch = how.warps * CHUNK * 2 + row_gap(kind, 2);
    how.row_stage_bytes = p.m * how.row_pitch;
    how.rows_at = how.weight_stages * how.stage_bytes;
    how.terms_at = how.rows_at + how.row_stages * how.row_stage_bytes;
    how.sums_at = how.terms_at + (scales_by_chunks(p.w) ? 0 : strips * terms_bytes(kind));
    how.barriers_at = how.sums_at + strips * QUAD_BYTES;
    how.bytes = how.barriers_at + BARRIER_BYTES * (1 + how.weight_stages + how.row_stages);
    return how.bytes <= on.sm_shared_bytes - RESERVED_BYTES;
}

// Lays out shared memory for so many blocks on an SM, and returns whether they fit.
bool lay_out(const gpu &on, const weights_product &p, int blocks, tile_sharing &how) {
    const coding kind = p.w.kind;
    how.scales = scales_by_words(p, MMA_POSITIONS);
    how.codes_at = how.rows * CHUNK * 2;
    how.scales_at = how.codes_at + how.groups * MMA_POSITIONS * chunk_bytes(kind);
    how.stage_bytes =
        round_up(how.scales_at + how.groups * how.scales.bytes, code_alignment(coding::BYTES));
    const int terms = how.scales_sums ? 0 : how.groups * MMA_POSITIONS / 16 * terms_bytes(kind);
    how.terms_at = TILE_STAGES * how.stage_bytes;
    how.bytes = std::max(how.terms_at + terms, how.groups * WRITTEN_BYTES);
    return blocks * (how.bytes + RESERVED_BYTES) <= on.sm_shared_bytes;
}

// The constants were fitted on an H100, to the times of the likely tilings of 200 random products.
// An SM has room for so many `blocks`.
double cycles(const gpu &on, const weights_product &p, const tile_sharing &t, int blocks,
              const block_work &work) {
    // These are for a warp's chunk, where it rounds weights and where it scales sums. A band
    // takes the Tensor Core of the SM's quarter, which two warps share unless one is alone.
    constexpr double DECODING[] = {1150, 690}, ALONE = 1.36;
    // These are for the launch, for a shared tile, and for each band of a tile.
    constexpr double STARTING = 8000, JOINING = 2950, SECOND_JOB = 3400;
    constexpr double WRITING = 950, PASSING = 550, ADDING = 280;

    const double bands = t.rows / BAND, band = 4 * BAND * MMA_POSITIONS * CHUNK / mma_rate(on);
    const bool is_alone =
        t.groups * std::min(div_up(t.blocks, on.sm_count), blocks) < MOST_TILE_WARPS;
    const double chunk = (DECODING[t.scales_sums] + bands * band) * (is_alone ? ALONE : 2);
    const double joining = JOINING + bands * (PASSING + ADDING * (work.sums_added + t.parts - 1));
    return STARTING + static_cast<double>(work.chunks) * chunk +
           static_cast<double>(work.tiles_written) * bands * WRITING +
           (t.span || t.parts > 1 ? joining : 0) +
           (t.span && div_up(p.w.k, CHUNK) % t.span ? SECOND_JOB : 0);
}

// Estimates the kernel for a few rows in the same way. It starts sooner and shares k within a
// block, but decodes the weights again for each band.
double cycles_by_bands(const gpu &on, const weights_product &p) {
    constexpr double STARTING = 6300, OF_CHUNK[] = {430, 270}; // by `scales_by_chunks`
    const auto tiles =
        static_cast<double>(tile_grid(p.m, p.w.lines, p.batch, BAND, MMA_POSITIONS).count);
    return STARTING + tiles * div_up(p.w.k, CHUNK) * OF_CHUNK[scales_by_chunks(p.w)] / on.sm_count;
}

} // namespace

tile_sharing choose_tile_sharing(const gpu &on, const weights_product &p, bool may_round,
                                 double room) {
    const int chunks = div_up(p.w.k, CHUNK);
    tile_sharing best = {};
    double least = cycles_by_bands(on, p);
    const auto consider = [&](tile_sharing how, int blocks, int tiles, int parts, int waves) {
        how.parts = parts;
        const block_work work = deal_out(blocks * on.sm_count, tiles, chunks, waves, how);
        const double cost = cycles(on, p, how, blocks, work);
        // The GPU deals out whole tiles better, since some are short or absent.
        how.blocks = how.span ? how.blocks : tiles * parts;
        if (cost < least && static_cast<double>(how.workspace()) <= std::max(room, 0.0)) {
            least = cost;
            best = how;
        }
    };
    for (int rows = BAND; rows <= std::min(round_up(p.m, BAND), most_tile_rows(false));
         rows += BAND)
        for (const int warps : {MOST_TILE_WARPS, MOST_TILE_WARPS / 2}) {
            tile_sharing how = {};
            how.rows = rows, how.groups = warps;
            how.scales_sums = scales_by_chunks(p.w) && rows <= most_tile_rows(true);
            int blocks = MOST_TILE_WARPS / warps;
            while (blocks && !lay_out(on, p, blocks, how))
                blocks--;
            if (!blocks || !(may_round || how.scales_sums))
                continue;
            const int resident = blocks * on.sm_count,
                      tiles = static_cast<int>(
                          tile_grid(p.m, p.w.lines, p.batch, rows, MMA_POSITIONS * warps).count);
            for (int waves = 0; waves <= std::min(div_up(tiles, resident), 2); waves++)
                consider(how, blocks, tiles, 1, waves);
            for (int parts = 2; parts <= std::min(resident / tiles, chunks); parts += 1 + parts / 8)
                consider(how, blocks, tiles, parts, 0);
        }
    return best;
}

wgmma_sharing choose_wgmma_sharing(const gpu &on, const weights_product &p, bool may_round,
                                   double room) {
    const int chunks = div_up(p.w.k, CHUNK);
    wgmma_sharing best = {};
    double least = INFINITY;
    const auto consider = [&](int rows, int groups, int tiles, int parts, int shared_waves) {
        wgmma_sharing how = {};
        how.rows = rows, how.groups = groups, how.parts = parts;
        const block_work work = deal_out(on.sm_count, tiles, chunks, shared_waves, how);
        const double cost = microseconds(p, how, work);
        if (cost < least && (!how.span || static_cast<double>(how.workspace()) <= room) &&
            lay_out(on, p, work.chunks, how)) {
            least = cost;
            best = how;
        }
    };
    for (const int rows : WGMMA_ROWS) {
        if (!may_round && !scales_sums(p.w.kind, scales_by_chunks(p.w), rows))
            break;
        for (int groups = 1; groups <= most_groups(rows); groups++) {
            const int tiles =
                div_up(p.m, rows) * div_up(p.w.lines, 64 * groups) * p.batch[0] * p.batch[1];
            for (int waves = 0; waves <= std::min(div_up(tiles, on.sm_count), 2); waves++)
                consider(rows, groups, tiles, 1, waves);
            for (int parts = 2; parts <= std::min(MOST_CLUSTER_PARTS, chunks); parts++)
                if (tiles <= most_clusters(on, parts))
                    consider(rows, groups, tiles, parts, 0);
        }
        if (rows >= p.m)
            break;
    }
    return best;
}

stream_sharing choose_stream_sharing(const gpu &on, const weights_product &p) {
    constexpr int FEWEST_WARPS = 8;
    if (p.m > MOST_STREAM_ROWS || !p.a_is_dense || p.w.k % CHUNK || p.batch[0] * p.batch[1] > 1)
        return {};
    stream_sharing how = {};
    for (const bool keeps_rows : {true, false})
        for (int warps = MOST_STREAM_WARPS; warps >= FEWEST_WARPS; warps -= 4)
            if (lay_out(on, p, warps, keeps_rows, how))
                return how;
    return {};
}

mma_sharing choose_mma_sharing(const gpu &on, const weights_product &p, bool reproducible) {
    // Every GPU gives a block 99 KiB, which the fewest warps with two stages never exceed.
    constexpr int FEWEST_WARPS = 4, MOST_WARPS = 16;
    constexpr int WARPS_IN_WAVES = 6; // fitted on an H200
    const coding kind = p.w.kind;
    const int element = bytes_of(p.a.type);
    const bool by_chunks = element == 2 && scales_by_chunks(p.w);
    mma_sharing how = {};
    how.rows = element == 2 && p.m > 8 ? 16 : 8;
    how.chunks = div_up(p.w.k, CHUNK);
    how.dense_chunks = p.a_is_dense ? p.w.k / CHUNK : 0;
    how.scales = scales_by_words(p, MMA_POSITIONS);
    how.stage_bytes = how.scales.bytes + std::min(p.m, how.rows) * row_bytes(kind, element);
    const int strips = MMA_POSITIONS / 16, terms = by_chunks ? 0 : strips * terms_bytes(kind);
    const int64_t tiles = tile_grid(p.m, p.w.lines, p.batch, how.rows, MMA_POSITIONS).count;
    const auto warp_bytes = [&](int stages) {
        return stages * (strips * strip_bytes(kind) + how.stage_bytes) + terms;
    };
    const auto blocks_in_sm = [&](int warps, int stages) {
        return std::min(SM_REGISTERS / (32 * mma_registers(element, how.rows)) / 4 * 4 / warps,
                        on.sm_shared_bytes / (warps * warp_bytes(stages) + RESERVED_BYTES));
    };
    // Blocks that are all resident at once end together.
    const auto all_fit = [&](int warps, int stages) {
        return int64_t{blocks_in_sm(warps, stages)} * on.sm_count >= tiles;
    };
    how.warps = reproducible ? FEWEST_WARPS : MOST_WARPS;
    while (how.warps > FEWEST_WARPS && !all_fit(how.warps, FEWEST_MMA_STAGES))
        how.warps /= 2;
    // If they cannot be, larger blocks leave a shorter last wave.
    if (!reproducible && !all_fit(how.warps, FEWEST_MMA_STAGES) &&
        blocks_in_sm(WARPS_IN_WAVES, FEWEST_MMA_STAGES) > 1)
        how.warps = WARPS_IN_WAVES;
    how.warps = std::min(how.warps, how.chunks);
    const bool is_long = how.chunks > FEWEST_MMA_STAGES * how.warps;
    // Enough warps hide the latency by themselves.
    const bool are_few = tiles * how.warps < int64_t{MOST_WARPS} * on.sm_count;
    how.stages = is_long && are_few && all_fit(how.warps, MOST_MMA_STAGES) ? MOST_MMA_STAGES
                                                                           : FEWEST_MMA_STAGES;
    how.warp_bytes = how.stages * how.stage_bytes + terms;
    return how;
}

// Chooses the tiles and the rings of the halo kernel.
#include "backends/cuda/conv/halo.cuh"

#include <cmath>

namespace {

constexpr int SLAB_ROWS = 64, TILE_ROWS = HALO_SLABS * SLAB_ROWS, RUN_ROWS = 8;
constexpr int LONGEST_BOX = 256, SWIZZLE_PERIOD = 1024, MOST_SLOTS = 16;
constexpr int MOST_PATCH_SLOTS = 4, FEWEST_FILTER_SLOTS = 3, LARGEST_FILTER_SLOT = 24 * 1024;

// These are in cycles, and were fitted on an H200 to 1,400 random layers of bench/gpu/conv.py.
constexpr double LAUNCH = 9700, PHASE_START = 1720, BLOCK_OF_A_TAP = 47, READING_A_SLAB = 14.6;
constexpr double LOADING_A_PIXEL = 4, LOADING_A_RAGGED_PIXEL = 5.5;
constexpr double WRITING_A_BYTE = 10, WRITING_A_PLANE = 84,
                 QUANTISING = 70; // in each of a job's pixels

// This is a warp group's tile, and how its slabs lie in the patch.
struct cover {
    int width, height, planes;
    bool in_columns;
};

struct planner {
    const windows &w;
    int64_t planes;        // along the depth, or without one the items
    int pixel_bytes, room; // for one patch
    cover best = {};
    double least = INFINITY;

    int cells(int axis) const { return static_cast<int>(w.axis[axis].cells.by); }
    int halo(int axis) const { return w.axis[axis].span - 1; }

    // Of covers that take as many tiles, it keeps the one with the smallest patch.
    void consider(const cover &t) {
        const int64_t across = int64_t{t.width} + halo(WIDTH),
                      down = int64_t{t.height} + halo(HEIGHT);
        if (across > LONGEST_BOX || down > LONGEST_BOX ||
            across * down * t.planes * pixel_bytes > room)
            return;
        const double cost =
            static_cast<double>(int64_t{div_up(cells(WIDTH), t.width)} *
                                div_up(cells(HEIGHT), t.height) * div_up(planes, t.planes)) *
            static_cast<double>(16 * TILE_ROWS + across * down * t.planes);
        if (cost < least) {
            least = cost;
            best = t;
        }
    }

    // Tries rectangles whose cells are within so many adjacent pixels of the patch.
    void consider_flat(int rows, int count) {
        for (int height = 1; height <= std::min(cells(HEIGHT), rows / 4); height++) {
            const int64_t widest = (rows - int64_t{height - 1} * halo(WIDTH)) / height;
            if (widest < 1)
                break;
            consider({div_up(cells(WIDTH), div_up(cells(WIDTH), widest)), height, count, false});
        }
    }

    bool choose() {
        consider({RUN_ROWS, 2 * RUN_ROWS, 1, true});
        consider({2 * RUN_ROWS, RUN_ROWS, 1, true});
        consider({RUN_ROWS, RUN_ROWS, 2, true});
        consider_flat(TILE_ROWS, 1);
        consider_flat(SLAB_ROWS, 2);
        const int64_t pitch = int64_t{cells(WIDTH)} + halo(WIDTH);
        const int64_t plane = pitch * (int64_t{cells(HEIGHT)} + halo(HEIGHT));
        const int64_t spare = TILE_ROWS - (cells(HEIGHT) - 1) * pitch - cells(WIDTH);
        if (spare >= 2 * plane)
            consider({cells(WIDTH), cells(HEIGHT), static_cast<int>(spare / plane + 1), false});
        return least < INFINITY;
    }
};

void lay_out_tiles(const windows &w, const cover &t, int64_t items, halo_plan &h) {
    const bool is_deep = has_depth(w);
    const int across = t.width + w.axis[WIDTH].span - 1, down = t.height + w.axis[HEIGHT].span - 1;
    const int tile[] = {t.width, t.height, is_deep ? t.planes : 1, is_deep ? 1 : t.planes};
    std::copy_n(tile, AXES, h.tile);
    h.patch[0] = divisor(across);
    h.patch[1] = divisor(down);
    h.next_run = t.in_columns ? across : RUN_ROWS;
    h.next_slab = t.planes == 2        ? std::max(across * down, SLAB_ROWS)
                  : !t.in_columns      ? SLAB_ROWS
                  : t.width > RUN_ROWS ? RUN_ROWS
                                       : RUN_ROWS * across;
    int64_t count = div_up(items, tile[ITEM]);
    for (int i = 0; i < 3; count *= h.tiles[i++].by)
        h.tiles[i] = divisor(div_up(w.axis[i].cells.by, tile[i]));
    h.pairs = divisor(div_up(count, HALO_GROUPS));
    h.patch_bytes = round_up(h.patch_pixels() * h.pixel_bytes, SWIZZLE_PERIOD);
}

int tap_bytes_of(const halo_plan &h) {
    return h.pixel_bytes * (h.mn_major ? round_up(h.columns, 64) : h.columns);
}

// Patches get more than two slots only if that leaves the filter four.
void lay_out_rings(const device_conv &c, const windows &w, halo_plan &h) {
    const int line = (w.axis[WIDTH].span - 1) / w.axis[WIDTH].dilation + 1;
    const int slot = HALO_GROUPS * h.patch_bytes;
    h.tap_bytes = tap_bytes_of(h);
    const int largest = std::min(LARGEST_FILTER_SLOT, (HALO_RING_BYTES - 2 * slot) / 4);
    h.taps_in_slot = div_up(line, div_up(line, std::max(largest / h.tap_bytes, 1)));
    const int filter_slot = h.taps_in_slot * h.tap_bytes;
    h.patch_slots = std::clamp((HALO_RING_BYTES - 4 * filter_slot) / slot, 2, MOST_PATCH_SLOTS);
    h.filter_slots = std::min((HALO_RING_BYTES - h.patch_slots * slot) / filter_slot, MOST_SLOTS);
    const int64_t lines = taps_of(c) / c.axis[WIDTH].taps * h.blocks;
    const int64_t left = HALO_RING_BYTES - lines * line * h.tap_bytes;
    h.is_resident = w.phases == 1 && c.groups * h.column_tiles.by == 1 && lines <= MOST_SLOTS &&
                    left >= 2 * slot;
    if (h.is_resident) {
        h.taps_in_slot = line;
        h.filter_slots = static_cast<int>(lines);
        h.patch_slots = static_cast<int>(std::min<int64_t>(left / slot, MOST_PATCH_SLOTS));
    }
}

// With few columns, wgmma waits for shared memory to give it the pixels.
double cycles_of(const gpu &on, const device_conv &c, const windows &w, bool has_planes,
                 const halo_plan &h) {
    const double columns = h.columns, bytes = bytes_of(c.product.out.codes.type);
    const double step = std::max(columns / 2, READING_A_SLAB + columns / 4);
    const double products = static_cast<double>(taps_of(c)) *
                            (HALO_GROUPS * HALO_SLABS * h.steps * step + BLOCK_OF_A_TAP * h.blocks);
    const double patches = static_cast<double>(c.axis[DEPTH_AXIS].taps) * w.phases /
                           w.axis[DEPTH_AXIS].period * h.blocks * HALO_GROUPS;
    const bool is_ragged = c.cg * bytes_of(c.product.a.codes.type) % STEP_BYTES;
    const double loading =
        patches * h.patch_pixels() * (is_ragged ? LOADING_A_RAGGED_PIXEL : LOADING_A_PIXEL);
    const double writing =
        PHASE_START + columns * ((has_planes ? WRITING_A_PLANE : WRITING_A_BYTE * bytes) +
                                 (bytes == 1 ? QUANTISING : 0));
    return LAUNCH +
           div_up(h.jobs, on.sm_count) * (std::max(products, loading) + w.phases * writing);
}

// Replaces `best` if blocks of so many bytes of channels are quicker.
void consider_blocks(const gpu &on, const device_conv &c, const windows &w, bool has_planes,
                     int pixel_bytes, halo_plan &best) {
    const mulacc_type type = c.product.a.codes.type;
    const int64_t pixel = c.cg * bytes_of(type), items = c.axis[ITEM].out;
    halo_plan h = best;
    h.pixel_bytes = pixel_bytes;
    h.steps = static_cast<int>(div_up(pixel, STEP_BYTES));
    h.blocks = static_cast<int>(div_up(pixel, pixel_bytes));
    const int unit = HALO_COLUMN_UNIT * (is_byte(type) ? 2 : 1);
    h.columns = static_cast<int>(std::min<int64_t>(round_up(c.kg, unit), MOST_HALO_COLUMNS));
    const int room = (HALO_RING_BYTES - FEWEST_FILTER_SLOTS * tap_bytes_of(h)) / (2 * HALO_GROUPS);
    planner with = {w, has_depth(w) ? w.axis[DEPTH_AXIS].cells.by : items, pixel_bytes,
                    room / SWIZZLE_PERIOD * SWIZZLE_PERIOD};
    if (!with.choose())
        return;
    lay_out_tiles(w, with.best, items, h);
    for (; h.columns; h.columns -= unit) {
        h.column_tiles = divisor(div_up(c.kg, h.columns));
        h.jobs = static_cast<int>(c.groups * h.column_tiles.by * h.pairs.by);
        h.cycles = cycles_of(on, c, w, has_planes, h);
        if (h.cycles < best.cycles)
            best = h;
    }
}

} // namespace

// Narrower blocks leave room for a patch with a wide halo.
bool plan_halo(const gpu &on, const device_conv &c, const windows &w, bool mn_major,
               bool has_planes, halo_plan &h) {
    const int64_t pixel = c.cg * bytes_of(c.product.a.codes.type);
    bool suits =
        w.phases <= MOST_HALO_PHASES && !(c.groups > 1 && pixel % STEP_BYTES && has_depth(w));
    for (const window_axis &a : w.axis) {
        suits &= a.stride == 1 || a.cells.by == 1;
        for (int i = 0; i < a.period; i++)
            suits &= w.entry[a.first_entry + i].first >= 0;
    }
    if (!suits)
        return false;
    h = {};
    h.mn_major = mn_major;
    h.cycles = INFINITY;
    if (pixel > 64)
        consider_blocks(on, c, w, has_planes, 128, h);
    consider_blocks(on, c, w, has_planes, pixel > 32 ? 64 : 32, h);
    if (h.columns)
        lay_out_rings(c, w, h);
    return h.columns;
}

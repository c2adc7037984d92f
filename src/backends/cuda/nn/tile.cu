// Chooses a tile's shape, its teams and how it is filled, and launches a kernel over the tiles.
#include "backends/cuda/nn/tile.cuh"

namespace {

// A thread holds up to this much once the GPU is full. It spreads the cost of a group's joins, and
// an SM's 1024 threads then have 128 KiB in flight.
constexpr int THREAD_BYTES = 128;

// A group is split into parts of up to the first size. A cluster's parts may grow to the second, at
// which an SM of Hopper still holds two.
constexpr int PART_BYTES = 64 * 1024, CLUSTER_PART_BYTES = 100 * 1024;

// One block takes longer over this many bytes than a cluster does to exchange its statistics.
constexpr int SLOW_BYTES = 32 * 1024;

constexpr int BANKS_BYTES = 128; // of shared memory, side by side

constexpr unsigned SLOTS = 1U << AT_OUT | 1U << AT_X | 1U << AT_WEIGHT | 1U << AT_BIAS;

// Returns whether a slot's groups follow one another with no gaps, all along one axis.
bool is_one_line(const tile_plan &plan, int slot) {
    const device_groups &g = plan.g;
    const int size = bytes_of(g.type[slot]);
    return g.within.rank == 1 && g.within.stride[0][slot] == size &&
           (plan.tile_groups == 1 || g.across.count == 1 ||
            (plan.parts.by == 1 && g.across.rank == 1 &&
             g.across.stride[0][slot] == int64_t{size} * g.within.count));
}

// Returns whether the elements of a group are adjacent in X, even if other operands have more axes.
bool has_dense_groups(const device_groups &g) {
    int64_t next = bytes_of(g.type[AT_X]);
    for (int axis = 0; axis < g.within.rank; next *= g.within.size[axis++])
        if (g.within.stride[axis][AT_X] != next)
            return false;
    return true;
}

bool may_write_back(const tile_plan &plan) {
    return plan.pack == 1 && plan.type == plan.g.type[AT_OUT] && is_one_line(plan, AT_X) &&
           is_one_line(plan, AT_OUT);
}

// Returns whether lines across the groups may start or end within a vector.
bool is_ragged_across(const device_groups &g) {
    const mulacc_type type = g.type[AT_X];
    return !is_aligned(g.data[AT_X], 16) || g.within.stride[0][AT_X] % 16 ||
           int64_t{g.across.size[0]} * bytes_of(type) % 16 ||
           !keeps_alignment(g.across, 1, AT_X, type, 16);
}

// With the same remainder as the stride, every line across the groups is aligned as it is in X. A
// vector more keeps what is copied around one line from the next.
int gap_after_line(const device_groups &g) {
    return is_ragged_across(g) ? 16 + static_cast<int>(g.within.stride[0][AT_X] & 15) : 0;
}

void split_groups(const session &s, tile_plan &plan) {
    const device_groups &g = plan.g;
    const int size = bytes_of(g.type[AT_X]);
    const bool has_clusters = s.has_wgmma(), is_exact = g.reproducible;
    const auto bytes = [&] {
        const int line = size << plan.spacing_shift;
        return int64_t{g.within.count} * (line + (line < SECTOR_BYTES ? 0 : gap_after_line(g)));
    };
    const auto tiles = [&] { return div_up(int64_t{g.across.count}, 1 << plan.spacing_shift); };
    constexpr int64_t CLUSTER_BYTES = int64_t{LARGEST_CLUSTER} * CLUSTER_PART_BYTES;

    // A narrower tile may fit where a wide one does not, but its lines keep a whole sector.
    const int64_t room = has_clusters ? CLUSTER_BYTES : PART_BYTES;
    if ((int64_t{g.within.count} * SECTOR_BYTES) <= room)
        while (plan.spacing_shift && size << plan.spacing_shift > SECTOR_BYTES &&
               (bytes() > room / 2 || tiles() < s.on->sm_count / 4))
            plan.spacing_shift--;

    int64_t parts = div_up(bytes(), PART_BYTES);
    if (has_clusters && !is_exact && bytes() <= CLUSTER_BYTES) {
        parts = int64_t{1} << shift_for(parts, LARGEST_CLUSTER);
        while (bytes() >= SLOW_BYTES && parts < LARGEST_CLUSTER &&
               2 * parts * tiles() <= s.on->sm_count)
            parts *= 2;
    }
    // Parts start on the boundaries of vectors if their group does.
    plan.part_length = static_cast<int>(
        parts == 1 ? plan.length : round_up(div_up(int64_t{plan.length}, parts), 8));
    plan.parts = divisor(div_up(int64_t{plan.length}, plan.part_length));
    plan.in_cluster = has_clusters && plan.parts.by > 1 && plan.parts.by <= LARGEST_CLUSTER;
    const int last = plan.length - static_cast<int>(plan.parts.by - 1) * plan.part_length;
    plan.part_share[0] = 1.0 / (plan.part_length * plan.pack);
    plan.part_share[1] = 1.0 / (last * plan.pack);
}

// Returns whether the teams of a warp would crowd a few banks of shared memory, if their groups lay
// there with no gaps.
bool has_bank_conflicts(const tile_plan &plan) {
    const int pack_bytes = plan.pack * bytes_of(plan.g.type[AT_X]),
              line = plan.part_length * pack_bytes;
    return std::min(line & -line, BANKS_BYTES) > 2 * std::max(pack_bytes << plan.size_shift, 8);
}

// Adjacent threads should write a whole sector. But more than four that have few elements each
// lose more in their joins.
void widen_for_stores(tile_plan &plan) {
    if (!plan.g.reproducible && !plan.spacing_shift)
        plan.size_shift = std::max(plan.size_shift, plan.pack > 1 ? shift_for(plan.length, 2)
                                                                  : shift_for(plan.length / 4, 4));
}

void form_teams(const session &s, tile_plan &plan) {
    const device_groups &g = plan.g;
    const int size = bytes_of(g.type[AT_X]), elements = plan.part_length * plan.pack;
    const int64_t busy = int64_t{BUSY_THREADS} * s.on->sm_count,
                  all = int64_t{g.across.count} * g.within.count;
    const int most = THREAD_BYTES / size, least = std::max(plan.pack, 4);
    const int each = g.reproducible
                         ? most / 2
                         : 1 << shift_for(std::max<int64_t>(div_up(all, busy), least), most);
    // Large blocks wait long at barriers, but rows without packs take enough time to hide that.
    const int largest = LARGEST_BLOCK / (plan.pack == 1 && !plan.spacing_shift ? 2 : 4);
    plan.size_shift = shift_for(div_up(elements, each), largest >> plan.spacing_shift);
    if (plan.parts.by > 1) // The team, or the teams that lie side by side, are then a whole block.
        plan.size_shift = std::max(plan.size_shift, 5 - plan.spacing_shift);

    plan.tile_groups = 2; // So far it is only known that a tile of short groups has several.
    if (!may_write_back(plan) || has_bank_conflicts(plan))
        widen_for_stores(plan);
    const int span = 1 << (plan.size_shift + plan.spacing_shift);
    plan.threads = plan.parts.by > 1 ? span : std::max(span, SMALL_BLOCK);
    const int rounds = plan.parts.by > 1 ? 1 : each / div_up(elements, 1 << plan.size_shift);
    plan.tile_groups = (plan.threads >> plan.size_shift) * std::max(rounds, 1);
}

void choose_filling(tile_plan &plan) {
    const device_groups &g = plan.g;
    const int size = bytes_of(g.type[AT_X]), teams = plan.threads >> plan.size_shift;
    const bool has_ragged_groups = !is_aligned(g.data[AT_X], 16) ||
                                   int64_t{g.within.count} * size % 16 ||
                                   !keeps_alignment(g.across, 0, AT_X, g.type[AT_X], 16);
    int line_bytes = plan.part_length * plan.pack * size, lines = 1;
    plan.run = g.across.count;
    plan.filling = BY_THREADS;
    plan.pack_pitch = plan.pack * size;
    plan.group_pitch = line_bytes;
    if (plan.spacing_shift) {
        if (g.within.rank == 1 && g.across.stride[0][AT_X] == size &&
            2 * g.across.size[0] > teams && teams * size >= SECTOR_BYTES) {
            plan.filling = LINES_ACROSS;
            plan.run = g.across.size[0];
            const int64_t tiles = div_up(int64_t{plan.run}, plan.tile_groups);
            plan.tile_groups = static_cast<int>(round_up(div_up(int64_t{plan.run}, tiles), teams));
            plan.is_ragged = is_ragged_across(g);
        }
        lines = plan.part_length;
        line_bytes = plan.tile_groups * size;
        plan.group_pitch = size;
        plan.pack_pitch = line_bytes + (plan.is_ragged ? gap_after_line(g) : 0);
    } else if (is_one_line(plan, AT_X) && !has_bank_conflicts(plan)) {
        plan.filling = ONE_LINE;
        plan.is_ragged = has_ragged_groups;
        plan.writes_back = may_write_back(plan);
        line_bytes *= plan.tile_groups;
    } else if (has_dense_groups(g) && line_bytes >= SECTOR_BYTES) {
        plan.filling = LINES_OF_GROUPS;
        plan.is_ragged = has_ragged_groups;
        // An odd number of a team's spans puts its neighbours on other banks.
        const int span = std::clamp(plan.pack_pitch << plan.size_shift, 16, BANKS_BYTES / 2);
        plan.group_pitch = (div_up(line_bytes + (plan.is_ragged ? 14 : 0), span) | 1) * span;
        lines = plan.tile_groups;
    }
    // A line has at least the threads for 128 bytes, and more if there are too few lines.
    plan.line_shift = shift_for(std::min(div_up(line_bytes, 16), std::max(8, plan.threads / lines)),
                                plan.threads);
    plan.run_tiles = divisor(div_up(int64_t{plan.run}, plan.tile_groups));
    plan.tiles = int64_t{plan.run_tiles.by} * (g.across.count / plan.run);
    plan.tile_offset = join_bytes(plan.threads, plan.spacing_shift);
    plan.shared_bytes = plan.tile_offset + 32 +
                        (plan.spacing_shift ? plan.part_length * plan.pack_pitch
                                            : plan.tile_groups * plan.group_pitch);
}

// Returns whether a kernel for one type can take these groups. They have one axis, along which
// nothing broadcasts and steps have 32 bits. A 16-bit X goes with only its own type, or f32
// weights.
bool is_plain(const device_groups &g) {
    const mulacc_type type = g.type[AT_X];
    bool is = g.within.rank == 1;
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        const int64_t step = std::abs(g.within.stride[0][slot]);
        const bool is_affine = slot == AT_WEIGHT || slot == AT_BIAS;
        is &= !g.data[slot] || (step && step <= INT32_MAX &&
                                (type == MULACC_F32 || g.type[slot] == type ||
                                 (is_affine && g.type[slot] == MULACC_F32)));
    }
    return is;
}

// Plans strips, and returns whether they suit the problem.
bool plan_strips(const session &s, tile_plan &plan) {
    const device_groups &g = plan.g;
    const int64_t busy = int64_t{BUSY_THREADS} * s.on->sm_count,
                  packs = int64_t{g.across.count} * plan.length;
    const int most = strip_packs_for(plan.pack), largest = LARGEST_BLOCK >> plan.spacing_shift;
    if (!plan.type || plan.length > most * largest)
        return false;
    // Of large operands, tiles are better for long groups, and for most rows that take no packs.
    plan.tile_groups = 2;
    const bool is_short = plan.pack > 1        ? plan.length <= most * SMALL_BLOCK
                          : plan.spacing_shift ? plan.length <= most
                                               : plan.length <= most / 2 && !may_write_back(plan);
    if (!is_short && packs > busy * most * (plan.pack > 1 ? 4 : 2))
        return false;
    // Each thread has much the same work to set up, so a few warps for each SM finish soonest.
    const int each =
        static_cast<int>(std::clamp<int64_t>(div_up(packs, busy / 4), plan.pack > 1 ? 2 : 4, most));
    plan.size_shift = shift_for(div_up(plan.length, each), largest);
    widen_for_stores(plan);
    plan.threads = std::max(1 << (plan.size_shift + plan.spacing_shift), SMALL_BLOCK);
    plan.tile_groups = plan.threads >> plan.size_shift;
    plan.run = g.across.count;
    plan.tiles = div_up(int64_t{plan.run}, plan.tile_groups);
    plan.shared_bytes = join_bytes(plan.threads, plan.spacing_shift);
    plan.part_share[1] = plan.share;
    plan.is_small = packs <= busy * most;
    return plan.in_registers = true;
}

device_groups in_memory_order(device_groups g) {
    if (!g.reproducible)
        sort_axes(g.within, AT_X);
    return g;
}

void set_operands(tile_plan &plan, const device_groups &g) {
    plan.g = g;
    plan.groups = loops(g.across);
    plan.packs = loops(in_packs(g.within, plan.pack));
}

} // namespace

// Under `reproducible`, the order of the additions depends on a group's length and type alone.
tile_plan plan_tiles(const session &s, const device_groups &given) {
    const device_groups g = in_memory_order(given);
    tile_plan plan = {};
    if (!g.reproducible && is_plain(g))
        plan.type = g.type[AT_X];
    const int widest = is_half(plan.type) ? 8 : 4;
    plan.pack = !g.reproducible && groups_take_packs(g, SLOTS, widest) ? widest : 1;
    plan.length = g.within.count / plan.pack;
    plan.share = 1.0 / g.within.count;
    set_operands(plan, g);
    if (plan.pack == 1 && lies_across(g))
        plan.spacing_shift = shift_for(g.across.size[0], 32);
    if (plan_strips(s, plan))
        return plan;
    split_groups(s, plan);
    form_teams(s, plan);
    choose_filling(plan);
    return plan;
}

bool fuse_addition(tile_plan &plan, const device_groups &given) {
    const device_groups fused = in_memory_order(given);
    const unsigned slots = SLOTS | 1U << AT_ADDEND | 1U << AT_RESIDUAL;
    if (fused.within.rank != plan.g.within.rank || (plan.type && !is_plain(fused)) ||
        (plan.parts.by > 1 && !plan.in_cluster) ||
        (plan.pack > 1 && !groups_take_packs(fused, slots, plan.pack)))
        return false;
    // An addend that lies the other way is better transposed by the addition's own kernel.
    for (const int slot : {AT_ADDEND, AT_RESIDUAL})
        if (lies_across(fused, slot) && !plan.spacing_shift && !plan.is_small)
            return false;
    set_operands(plan, fused);
    plan.filling = BY_ADDING;
    plan.is_ragged = plan.writes_back = false;
    return true;
}

mulacc_status reserve_statistics(session &s, tile_plan &plan) {
    if (plan.parts.by == 1 || plan.in_cluster)
        return MULACC_OK;
    return s.borrow_new(sizeof *plan.statistics * plan.g.across.count * (plan.parts.by + 1),
                        reinterpret_cast<char **>(&plan.statistics));
}

mulacc_status launch_tiles(const session &s, tile_plan plan, void (*kernel)(tile_plan)) {
    const int parts = static_cast<int>(plan.parts.by);
    const shape grid = {plan.tiles * parts, plan.threads, plan.shared_bytes,
                        plan.in_cluster ? parts : 1};
    if (parts == 1 || plan.in_cluster)
        return launch(s, kernel, grid, plan);
    for (const tile_phase phase : {MEASURE, MERGE, APPLY}) {
        plan.phase = phase;
        TRY(launch(s, kernel,
                   phase == MERGE ? shape{plan.tiles, plan.threads, plan.tile_offset} : grid,
                   plan));
    }
    return MULACC_OK;
}

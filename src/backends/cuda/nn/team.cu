// Chooses how many threads share a group, and how they lie in their block.
#include "backends/cuda/nn/team.cuh"

namespace {

// The block of a group that is split has this many threads.
constexpr int SPLIT_BLOCK = 256;

// A part has at least this many chunks, or the launch that joins the parts would cost more.
constexpr int LEAST_PART_CHUNKS = 4;

} // namespace

bool groups_take_packs(const device_groups &g, unsigned slots, int pack) {
    bool takes = g.within.rank && g.within.size[0] % pack == 0 && g.within.stride[0][AT_X];
    for (int slot = 0; slot < DEVICE_SLOTS; slot++)
        if (slots >> slot & 1 && g.data[slot] && g.within.stride[0][slot])
            takes &= takes_packs(g.within, slot, g.data[slot], g.type[slot], pack) &&
                     keeps_alignment(g.across, 0, slot, g.type[slot], pack);
    return takes;
}

bool lies_across(const device_groups &g, int slot) {
    const int64_t apart = g.across.rank ? std::abs(g.across.stride[0][slot]) : 0;
    return !g.reproducible && apart && apart < std::abs(g.within.stride[0][slot]);
}

// Under `reproducible`, the order of the additions depends on the shape of a group alone.
team_plan plan_teams(const session &s, const device_groups &g, unsigned slots, bool may_split) {
    team_plan plan = {};
    plan.g = g;
    plan.groups = loops(g.across);
    // The widest pack gives each thread more to do, which only pays once the GPU is full.
    const int64_t busy = int64_t{BUSY_THREADS} * s.on->sm_count;
    const bool is_large = int64_t{g.across.count} * g.within.count >= busy * chunk_for(4);
    const bool is_kept = g.within.count <= largest_keeping_block(8) * chunk_for(8);
    plan.pack = widest_pack(g.type[AT_X], [&](int pack) {
        return !g.reproducible && (pack < 8 || (is_large && (may_split || is_kept))) &&
               groups_take_packs(g, slots, pack);
    });
    const int chunk = chunk_for(plan.pack);
    const device_loops packs = in_packs(g.within, plan.pack);
    const int64_t elements = g.within.rank ? g.within.size[0] : g.within.count,
                  groups = g.across.count;
    plan.length = static_cast<int>(elements / plan.pack);
    std::copy_n(packs.stride[0], DEVICE_SLOTS, plan.step);
    device_loops segments = {std::max(packs.rank - 1, 0), 1, {}, {}};
    for (int axis = 0; axis < segments.rank; axis++) {
        segments.count *= segments.size[axis] = packs.size[axis + 1];
        std::copy_n(packs.stride[axis + 1], DEVICE_SLOTS, segments.stride[axis]);
    }
    plan.segments = loops(segments);

    const int64_t wanted = div_up(elements, chunk);
    may_split &= !g.reproducible;
    if (plan.pack == 1 && lies_across(g)) {
        plan.spacing_shift = shift_for(g.across.size[0], 32);
        const int most = (may_split ? SPLIT_BLOCK : LARGEST_BLOCK) >> plan.spacing_shift;
        plan.size_shift = shift_for(wanted, most);
        plan.threads = 1 << (plan.spacing_shift + plan.size_shift);
        if (plan.threads < SMALL_BLOCK && plan.size_shift == 0)
            plan.spacing_shift = 0;
        else if (plan.threads < 32)
            plan.spacing_shift = 5 - plan.size_shift;
        plan.threads = plan.spacing_shift ? 1 << (plan.spacing_shift + plan.size_shift)
                                          : std::max(plan.threads, SMALL_BLOCK);
    } else {
        const bool is_long = wanted > LARGEST_BLOCK * LEAST_PART_CHUNKS;
        plan.size_shift = shift_for(wanted, may_split && (is_long || groups * SPLIT_BLOCK >= busy)
                                                ? SPLIT_BLOCK
                                                : LARGEST_BLOCK);
        plan.threads = std::max(
            {1 << plan.size_shift, 32, 1 << shift_for(groups << plan.size_shift, SMALL_BLOCK)});
    }
    const int64_t pieces = div_up(elements, chunk << plan.size_shift);
    plan.by_pieces = divisor(pieces);
    plan.chunks = static_cast<int>(pieces * segments.count);
    plan.parts = 1;
    const int64_t threads = groups << plan.size_shift;
    if (may_split && threads < busy && plan.chunks > LEAST_PART_CHUNKS)
        plan.parts =
            static_cast<int>(std::min<int64_t>(div_up(2 * busy, threads), div_up(plan.chunks, 2)));
    return plan;
}

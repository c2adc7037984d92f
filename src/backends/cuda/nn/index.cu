// Gather and scatter.
#include "backends/cuda/nn/loops.cuh"

namespace {

constexpr int THREADS = 128;

// Of a scatter's equal indices only the last writes. Up to this many are searched for a later one,
// so that appending to a cache is one launch. For more, a table says which index wins each entry.
constexpr int MOST_SEARCHED = 32;

struct problem {
    device_groups g;
    loops positions; // of packs
    int *winners, *faults;

    // Returns -1 for an index out of range.
    DEVICE int64_t entry_for(int64_t index) const {
        index += index < 0 ? g.entries : 0;
        if (index >= 0 && index < g.entries)
            return index;
        faults[BAD_INDEX] = 1;
        return -1;
    }

    DEVICE int64_t index_at(int64_t offset) const {
        return load_index(g.data[AT_INDEX] + offset, g.type[AT_INDEX]);
    }
    DEVICE int64_t entry(int64_t offset) const { return entry_for(index_at(offset)); }

    DEVICE bool is_last(int64_t number, int64_t of_entry) const {
        if (winners)
            return winners[of_entry] == number;
        bool is = true;
        for (int64_t later = number + 1; later < g.count; later++)
            is &= entry(later * g.count_stride) != of_entry;
        return is;
    }
};

// A first launch clears the entries that the indices name, so that the others need no clearing.
__global__ void winners_kernel(const __grid_constant__ problem p, bool clears) {
    const uint32_t number = blockIdx.x * THREADS + threadIdx.x;
    await_inputs();
    const int64_t entry = number < p.g.count ? p.entry(number * p.g.count_stride) : -1;
    if (entry >= 0 && clears)
        p.winners[entry] = 0;
    else if (entry >= 0)
        atomicMax(p.winners + entry, static_cast<int>(number));
}

template <int PACK>
__global__ __launch_bounds__(THREADS) void indexed_kernel(const __grid_constant__ problem p) {
    const device_groups &g = p.g;
    constexpr int PACKS = packs_for(PACK);
    const bool gathers = g.function == DEVICE_GATHER;
    const uint32_t first = blockIdx.x * (PACKS * THREADS) + threadIdx.x,
                   count = p.positions.given.count;
    if (first >= count)
        return;
    offsets places[PACKS];
    int64_t indices[PACKS];
    UNROLL
    for (int i = 0; i < PACKS; i++)
        places[i] = p.positions.at(static_cast<int>(min(first + i * THREADS, count - 1)));
    await_inputs();
    UNROLL
    for (int i = 0; i < PACKS; i++)
        indices[i] = p.index_at(places[i].of[AT_INDEX]);
    const char *from[PACKS];
    char *to[PACKS];
    UNROLL
    for (int i = 0; i < PACKS; i++) {
        const offsets &at = places[i];
        const int64_t entry = p.entry_for(indices[i]),
                      offset = max(entry, int64_t{0}) * g.entry_stride;
        const bool writes =
            first + i * THREADS < count && entry >= 0 && (gathers || p.is_last(at.of[AT_Y], entry));
        from[i] = g.data[AT_X] + at.of[AT_X] + (gathers ? offset : 0);
        to[i] = writes ? g.data[AT_OUT] + at.of[AT_OUT] + (gathers ? 0 : offset) : nullptr;
    }
    float v[PACKS * PACK];
    load_packs<PACK>(v, g.type[AT_X], !g.across.stride[0][AT_X], g.entries ? PACKS : 0,
                     [&](int i) { return from[i]; });
    UNROLL
    for (int i = 0; i < PACKS; i++) {
        float pack[PACK];
        UNROLL
        for (int j = 0; j < PACK; j++)
            pack[j] = v[i * PACK + j];
        store_packs<PACK>(pack, g.type[AT_OUT], to[i] != nullptr, [&](int) { return to[i]; });
    }
}

bool fits_pack(const device_groups &g, int pack) {
    const device_loops &l = g.across;
    const int indexed = g.function == DEVICE_GATHER ? AT_X : AT_OUT;
    return l.rank && l.size[0] % pack == 0 && !l.stride[0][AT_INDEX] && !l.stride[0][AT_Y] &&
           l.stride[0][AT_OUT] && g.entry_stride % alignment_of(pack, g.type[indexed]) == 0 &&
           takes_packs(l, AT_X, g.data[AT_X], g.type[AT_X], pack) &&
           takes_packs(l, AT_OUT, g.data[AT_OUT], g.type[AT_OUT], pack);
}

} // namespace

mulacc_status run_indexed(session &s, const device_groups &g, mulacc_choice *) {
    const int pack = widest_pack(g.type[AT_OUT], [&](int size) { return fits_pack(g, size); });
    problem p = {g, loops(in_packs(g.across, pack)), nullptr, s.on->faults};
    if (g.function == DEVICE_SCATTER && g.count > MOST_SEARCHED && g.entries) {
        TRY(s.borrow_new(g.entries * sizeof *p.winners, reinterpret_cast<char **>(&p.winners)));
        for (const bool clears : {true, false})
            TRY(launch(s, winners_kernel, {div_up(g.count, THREADS), THREADS}, p, clears));
    }
    return launch(s, for_pack(pack, [](auto PACK) { return indexed_kernel<PACK.value>; }),
                  {div_up(int64_t{g.across.count} / pack, packs_for(pack) * THREADS), THREADS}, p);
}

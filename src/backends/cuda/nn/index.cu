// Gather and scatter. A thread moves packs that share an index.
#include "backends/cuda/nn/spread.cuh"

namespace {

constexpr int THREADS = 128, MARKING_THREADS = 1024;

// Of a scatter's equal indices only the last writes. Each block searches up to this many for those
// that equal its own, so that appending to a cache is one launch. For more, a table in memory says
// which index wins each entry.
constexpr int MOST_SEARCHED = 4096;

// One block marks the winners of this many indices in less time than a second launch takes.
constexpr int MOST_FOR_A_BLOCK = 4 * MARKING_THREADS;

struct problem {
    device_groups g;
    spread positions;
    int *winners, *faults;

    DEVICE int64_t index_at(int64_t offset) const {
        return load_index(g.data[AT_INDEX] + offset, g.type[AT_INDEX]);
    }

    // Returns -1 for an index out of range.
    DEVICE int64_t entry(int64_t offset) const {
        int64_t index = index_at(offset);
        index += index < 0 ? g.entries : 0;
        if (index >= 0 && index < g.entries)
            return index;
        faults[BAD_INDEX] = 1;
        return -1;
    }

    // Returns whether no later index names the same entry. All of a block must call it.
    DEVICE bool is_last(int number, int64_t of_entry) const {
        if (winners || g.count == 1)
            return !winners || (of_entry >= 0 && winners[of_entry] == number);
        // The block's entries are in a hash table, with the last index that names each.
        constexpr int SLOT_BITS = 9, SLOTS = 1 << SLOT_BITS, AT_ONCE = 8;
        constexpr auto EMPTY = ~0ULL;
        __shared__ unsigned long long entries[SLOTS];
        __shared__ int last[SLOTS];
        const auto hash = [](uint64_t x) {
            return static_cast<uint32_t>(x) * 0x9e3779b1 >> (32 - SLOT_BITS);
        };
        UNROLL
        for (int i = 0; i < SLOTS; i += THREADS) {
            entries[i + threadIdx.x] = EMPTY;
            last[i + threadIdx.x] = 0;
        }
        __syncthreads();
        const auto key = static_cast<unsigned long long>(max(of_entry, int64_t{0}));
        uint32_t own = hash(key);
        if (const uint32_t same = __match_any_sync(~0U, key); threadIdx.x % 32 + 1 == __ffs(same))
            for (unsigned long long found;
                 (found = atomicCAS(entries + own, EMPTY, key)) != EMPTY && found != key;)
                own = (own + 1) % SLOTS;
        __syncthreads();
        const auto find = [&](unsigned long long sought) {
            uint32_t slot = hash(sought);
            while (entries[slot] != EMPTY && entries[slot] != sought)
                slot = (slot + 1) % SLOTS;
            return slot;
        };
        ROLLED
        for (int first = static_cast<int>(threadIdx.x); first < g.count;
             first += AT_ONCE * THREADS) {
            int64_t indices[AT_ONCE] = {};
            UNROLL
            for (int i = 0; i < AT_ONCE; i++)
                if (first + i * THREADS < g.count)
                    indices[i] = index_at((first + i * THREADS) * g.count_stride);
            UNROLL
            for (int i = 0; i < AT_ONCE; i++) {
                if (first + i * THREADS >= g.count)
                    break;
                const uint32_t slot = find(indices[i] + (indices[i] < 0 ? g.entries : 0));
                if (entries[slot] != EMPTY)
                    atomicMax(last + slot, first + i * THREADS);
            }
        }
        __syncthreads();
        return last[find(key)] == number;
    }
};

// The entries that the indices name are cleared first, so that the others need no clearing.
__global__ __launch_bounds__(MARKING_THREADS) void winners_kernel(const __grid_constant__ problem p,
                                                                  bool clears, bool marks) {
    constexpr int EACH = MOST_FOR_A_BLOCK / MARKING_THREADS;
    const uint32_t first = blockIdx.x * MOST_FOR_A_BLOCK + threadIdx.x;
    int64_t entries[EACH];
    await_inputs();
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const uint32_t number = first + i * MARKING_THREADS;
        entries[i] = number < p.g.count ? p.entry(number * p.g.count_stride) : -1;
    }
    UNROLL
    for (const int64_t entry : entries)
        if (clears && entry >= 0)
            p.winners[entry] = 0;
    __syncthreads();
    UNROLL
    for (int i = 0; i < EACH; i++)
        if (marks && entries[i] >= 0)
            atomicMax(p.winners + entries[i], static_cast<int>(first + i * MARKING_THREADS));
}

// Loads wait for an index, so a thread has twice the usual 16-bit packs in flight.
constexpr int moved_for(int pack) { return pack == 1 ? 8 : 4; }

template <int PACK>
__global__ __launch_bounds__(THREADS) void indexed_kernel(const __grid_constant__ problem p) {
    const device_groups &g = p.g;
    constexpr int COUNT = moved_for(PACK) * PACK;
    const bool gathers = g.function == DEVICE_GATHER;
    const uint32_t own = blockIdx.x * THREADS + threadIdx.x;
    const int thread = static_cast<int>(min(own, p.positions.threads - 1));
    const offsets at = p.positions.firsts.at(thread);
    int present = own < p.positions.threads ? p.positions.count(thread) : 0;
    await_inputs();
    int64_t entry = 0;
    if (gathers)
        entry = p.entry(at.of[AT_INDEX]);
    const fetched<PACK, COUNT> packs(
        g.type[AT_X], !g.across.stride[0][AT_X], entry < 0 ? 0 : present,
        p.positions.from(g.data[AT_X] + at.of[AT_X] + entry * g.entry_stride, AT_X));
    if (!gathers) {
        entry = p.entry(at.of[AT_INDEX]);
        present = p.is_last(static_cast<int>(at.of[AT_Y]), entry) ? present : 0;
    }
    float v[COUNT];
    packs.unpack(v);
    store_packs<PACK>(
        v, g.type[AT_OUT], entry < 0 ? 0 : present,
        p.positions.from(g.data[AT_OUT] + at.of[AT_OUT] + (gathers ? 0 : entry * g.entry_stride),
                         AT_OUT));
}

bool fits_pack(const device_groups &g, int pack) {
    const device_loops &l = g.across;
    const int indexed = g.function == DEVICE_GATHER ? AT_X : AT_OUT;
    return l.rank && l.size[0] % pack == 0 && !l.stride[0][AT_INDEX] && !l.stride[0][AT_Y] &&
           l.stride[0][AT_OUT] && g.entry_stride % alignment_of(pack, g.type[indexed]) == 0 &&
           takes_packs(l, AT_X, g.data[AT_X], g.type[AT_X], pack) &&
           takes_packs(l, AT_OUT, g.data[AT_OUT], g.type[AT_OUT], pack);
}

// Returns whether searching for later indices costs less than a table of winners.
bool may_search(const problem &p) {
    // The launches for a table take as long as reading this many indices, and the table slows a
    // block as that many do.
    constexpr int64_t LAUNCH_READS = 3 << 20, BLOCK_READS = 256;
    const int64_t blocks = div_up(p.positions.threads, THREADS);
    return p.g.count <= MOST_SEARCHED && (p.g.count - BLOCK_READS) * blocks <= LAUNCH_READS;
}

} // namespace

mulacc_status run_indexed(session &s, const device_groups &g, mulacc_choice *) {
    const int pack = widest_pack(g.type[AT_OUT], [&](int size) { return fits_pack(g, size); });
    const auto shares_index = [&](int axis) {
        return !g.across.stride[axis][AT_INDEX] && !g.across.stride[axis][AT_Y];
    };
    problem p = {g, spread(s, in_packs(g.across, pack), pack, moved_for(pack), shares_index),
                 nullptr, s.on->faults};
    if (g.function == DEVICE_SCATTER && g.entries && !may_search(p)) {
        TRY(s.borrow_new(g.entries * sizeof *p.winners, reinterpret_cast<char **>(&p.winners)));
        const shape grid = {div_up(g.count, MOST_FOR_A_BLOCK), MARKING_THREADS};
        if (grid.blocks > 1)
            TRY(launch(s, winners_kernel, grid, p, true, false));
        TRY(launch(s, winners_kernel, grid, p, grid.blocks == 1, true));
    }
    return launch(s, for_pack(pack, [](auto PACK) { return indexed_kernel<PACK.value>; }),
                  {div_up(p.positions.threads, THREADS), THREADS}, p);
}

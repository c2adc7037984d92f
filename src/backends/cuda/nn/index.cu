// Gather and scatter. A thread moves packs that share an index.
#include "backends/cuda/nn/spread.cuh"
#include "backends/cuda/nn/team.cuh"

#include <utility>

namespace {

// Of a scatter's equal indices only the last writes. Each block searches up to this many for those
// that equal its own, so that appending to a cache is one launch. For more, a table in memory says
// which index wins each entry.
constexpr int SEARCHED_EACH = 8, MOST_SEARCHED = SEARCHED_EACH * LARGEST_BLOCK;

// A block's hash table has two slots for each thread.
constexpr int SEARCH_BYTES = 2 * (sizeof(uint64_t) + sizeof(int));

// One block marks the winners of this many indices in less time than a second launch takes.
constexpr int MOST_FOR_A_BLOCK = 4 * LARGEST_BLOCK;

struct problem {
    device_groups g;
    spread positions;
    int *winners, *faults;

    // The table of winners is complete, with -1 for none, and the scatter is a gather through it.
    bool is_inverted;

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
        extern __shared__ __align__(16) char of_threads[];
        constexpr auto EMPTY = ~0ULL;
        const int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x),
                  slots = 2 * threads;
        auto *const entries = reinterpret_cast<unsigned long long *>(of_threads);
        int *const last = reinterpret_cast<int *>(entries + slots);
        const auto hash = [&](uint64_t x) {
            return __umulhi(static_cast<uint32_t>(x) * 0x9e3779b1, slots);
        };
        int64_t indices[SEARCHED_EACH] = {};
        UNROLL
        for (int i = 0; i < SEARCHED_EACH; i++)
            if (thread + i * threads < g.count)
                indices[i] = index_at((thread + i * threads) * g.count_stride);
        entries[thread] = entries[threads + thread] = EMPTY;
        last[thread] = last[threads + thread] = 0;
        __syncthreads();
        const auto key = static_cast<unsigned long long>(max(of_entry, int64_t{0}));
        if (__shfl_up_sync(~0U, key, 1) != key || thread % 32 == 0)
            for (uint32_t slot = hash(key);; slot = (slot + 1) & (slots - 1))
                if (const auto found = atomicCAS(entries + slot, EMPTY, key);
                    found == EMPTY || found == key)
                    break;
        __syncthreads();
        const auto find = [&](unsigned long long sought) {
            uint32_t slot = hash(sought);
            while (entries[slot] != EMPTY && entries[slot] != sought)
                slot = (slot + 1) & (slots - 1);
            return slot;
        };
        UNROLL
        for (int i = 0; i < SEARCHED_EACH; i++) {
            if (thread + i * threads >= g.count)
                break;
            const uint32_t slot = find(indices[i] + (indices[i] < 0 ? g.entries : 0));
            if (entries[slot] != EMPTY)
                atomicMax(last + slot, thread + i * threads);
        }
        __syncthreads();
        return last[find(key)] == number;
    }
};

// Unless the table must be complete, only the entries that the indices name are cleared.
__global__ __launch_bounds__(LARGEST_BLOCK) void winners_kernel(const __grid_constant__ problem p,
                                                                bool clears, bool marks) {
    constexpr int EACH = MOST_FOR_A_BLOCK / LARGEST_BLOCK;
    const uint32_t first = blockIdx.x * MOST_FOR_A_BLOCK + threadIdx.x;
    int64_t entries[EACH];
    await_inputs();
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const uint32_t number = first + i * LARGEST_BLOCK;
        entries[i] = number < p.g.count && (marks || !p.is_inverted)
                         ? p.entry(number * p.g.count_stride)
                         : -1;
    }
    UNROLL
    for (int i = 0; i < EACH; i++) {
        const int64_t entry = p.is_inverted ? int64_t{first + i * LARGEST_BLOCK} : entries[i];
        if (clears && entry >= 0 && entry < p.g.entries)
            p.winners[entry] = -1;
    }
    __syncthreads();
    UNROLL
    for (int i = 0; i < EACH; i++)
        if (marks && entries[i] >= 0)
            atomicMax(p.winners + entries[i], static_cast<int>(first + i * LARGEST_BLOCK));
}

// Loads wait for an index, so a thread has twice the usual 16-bit packs in flight.
constexpr int moved_for(int pack) { return pack == 1 ? 8 : 4; }

template <int PACK>
__global__ __launch_bounds__(LARGEST_BLOCK) void indexed_kernel(const __grid_constant__ problem p) {
    const device_groups &g = p.g;
    constexpr int COUNT = moved_for(PACK) * PACK;
    const bool gathers = g.function == DEVICE_GATHER;
    offsets at;
    int present = p.positions.find(blockIdx.x * blockDim.x + threadIdx.x, at);
    await_inputs();
    int64_t entry = 0;
    if (gathers)
        entry = p.is_inverted ? p.index_at(at.of[AT_INDEX]) : p.entry(at.of[AT_INDEX]);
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

int pack_of(const device_groups &g) {
    return widest_pack(g.type[AT_OUT], [&](int size) { return fits_pack(g, size); });
}

problem problem_of(const session &s, const device_groups &g) {
    const int pack = pack_of(g);
    const auto shares_index = [&](int axis) {
        return !g.across.stride[axis][AT_INDEX] && !g.across.stride[axis][AT_Y];
    };
    return {g, spread(s, in_packs(g.across, pack), pack, moved_for(pack), shares_index), nullptr,
            s.on->faults, false};
}

mulacc_status run_copy(const session &s, const problem &p, int threads, int shared_bytes = 0) {
    return launch(s, for_pack(pack_of(p.g), [](auto PACK) { return indexed_kernel<PACK.value>; }),
                  {div_up(int64_t{p.positions.threads}, threads), threads, shared_bytes}, p);
}

// Where each thread takes a single element of a long row, those of a large block share sectors in
// L1.
mulacc_status run_gather(const session &s, const problem &p) {
    const device_groups &g = p.g;
    const bool picks = g.across.stride[0][AT_INDEX] && std::abs(g.entry_stride) < SECTOR_BYTES &&
                       g.entries > 2 * LARGEST_BLOCK &&
                       p.positions.threads >= 1U * LARGEST_BLOCK * s.on->sm_count;
    return run_copy(s, p, picks ? LARGEST_BLOCK : SMALL_BLOCK);
}

// Returns a scatter's axis of indices, or -1 if there is only one.
int indexed_axis(const device_loops &l) {
    for (int axis = 0; axis < l.rank; axis++)
        if (l.stride[axis][AT_Y])
            return axis;
    return -1;
}

// Scattered reads cost less than scattered writes, so the loops follow the output.
device_groups in_output_order(device_groups g) {
    device_loops &l = g.across;
    if (indexed_axis(l) >= 0)
        l.stride[indexed_axis(l)][AT_OUT] = g.entry_stride;
    sort_axes(l, AT_OUT);
    if (indexed_axis(l) >= 0)
        l.stride[indexed_axis(l)][AT_OUT] = 0;
    return g;
}

device_groups inverse_of(device_groups g, int *winners) {
    device_loops &l = g.across;
    const int axis = indexed_axis(l);
    int64_t *const stride = l.stride[axis];
    stride[AT_OUT] = std::exchange(g.entry_stride, std::exchange(stride[AT_X], 0));
    stride[AT_INDEX] = sizeof *winners;
    stride[AT_Y] = 0;
    l.count = static_cast<int>(l.count / g.count * g.entries);
    l.size[axis] = static_cast<int>(std::exchange(g.entries, g.count));
    g.function = DEVICE_GATHER;
    g.data[AT_INDEX] = reinterpret_cast<char *>(winners);
    g.type[AT_INDEX] = MULACC_S32;
    return g;
}

mulacc_status run_scatter(session &s, problem p) {
    const device_groups &g = p.g;
    // The launches for a table take as long as reading this many indices, and the table slows each
    // thread as that many do.
    constexpr int64_t LAUNCH_READS = 2 << 20, THREAD_READS = 2;
    const int threads =
        1 << shift_for(std::max<int64_t>(div_up(g.count, SEARCHED_EACH / 2), SMALL_BLOCK),
                       LARGEST_BLOCK);
    const int64_t reads =
        (g.count - THREAD_READS * threads) * div_up(int64_t{p.positions.threads}, threads);
    if (g.count == 1 || (g.count <= MOST_SEARCHED && reads <= LAUNCH_READS))
        return run_copy(s, p, threads, threads * SEARCH_BYTES);

    TRY(s.borrow_new(std::max<int64_t>(g.entries, 1) * sizeof *p.winners,
                     reinterpret_cast<char **>(&p.winners)));
    p.is_inverted =
        g.entries && g.entries <= 2 * g.count && g.across.count / g.count * g.entries <= INT32_MAX;
    const shape marking = {div_up(g.count, MOST_FOR_A_BLOCK), LARGEST_BLOCK},
                clearing = {div_up(p.is_inverted ? g.entries : g.count, MOST_FOR_A_BLOCK),
                            LARGEST_BLOCK};
    const bool at_once = marking.blocks == 1 && clearing.blocks == 1;
    if (!at_once)
        TRY(launch(s, winners_kernel, clearing, p, true, false));
    TRY(launch(s, winners_kernel, marking, p, at_once, true));
    if (!p.is_inverted)
        return run_copy(s, p, SMALL_BLOCK);
    problem inverse = problem_of(s, inverse_of(g, p.winners));
    inverse.is_inverted = true;
    return run_gather(s, inverse);
}

} // namespace

mulacc_status run_indexed(session &s, const device_groups &g, mulacc_choice *) {
    return g.function == DEVICE_GATHER ? run_gather(s, problem_of(s, g))
                                       : run_scatter(s, problem_of(s, in_output_order(g)));
}

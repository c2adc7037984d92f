// Top-k. It selects among keys that all differ, and then sorts them, so the order in which atomics
// gather them never shows.
//
//   short groups   A few threads hold a group in registers, and take its best key k times.
//   a small k      A block reads a part of a group once, and keeps only the keys that reach a
//                  rising floor. The parts' best are the next launch's group.
//   a large k      This is in top_k_large.cu.
#include "backends/cuda/nn/top_k.cuh"

using namespace top_k;

namespace {

// Up to this many keys are sorted by counting those before each, which needs no barriers.
constexpr int MOST_COUNTED = 256;

// ---- Short groups ----

__global__ __launch_bounds__(SMALL_BLOCK) void short_kernel(const __grid_constant__ problem p,
                                                            int size_shift) {
    const int size = 1 << size_shift, rank = static_cast<int>(threadIdx.x) & (size - 1);
    const uint32_t group = blockIdx.x * (SMALL_BLOCK >> size_shift) + (threadIdx.x >> size_shift);
    const bool is_present = group < static_cast<uint32_t>(p.g.across.count);
    const offsets origin = p.groups.at(is_present ? static_cast<int>(group) : 0);
    await_inputs();
    const chunk c(p, origin, 0, p.length, rank, size);
    uint64_t keys[EACH], taken = UINT64_MAX, own = 0;
    UNROLL
    for (int i = 0; i < EACH; i++)
        keys[i] = c.key(p, i);
    ROLLED
    for (int place = 0; place < p.k; place++) {
        uint64_t best = 0;
        UNROLL
        for (const uint64_t key : keys)
            best = key < taken && key > best ? key : best;
        taken = join_team(
            best, [](uint64_t a, uint64_t b) { return max(a, b); }, size_shift, 0);
        // The team's threads write adjacent places together.
        const int turn = place & (size - 1);
        own = turn == rank ? taken : own;
        if ((turn == size - 1 || place == p.k - 1) && rank <= turn && is_present)
            p.write(origin, place - turn + rank, own);
    }
}

// ---- A small k ----

// A block's keys that may be among the best k.
struct candidates {
    uint64_t *keys;
    int *count, *histogram;
    uint64_t floor;

    // Returns how many there then are.
    DEVICE int offer(uint64_t key) const {
        if (key < floor)
            return 0;
        const int place = atomicAdd(count, 1);
        keys[place] = key;
        return place + 1;
    }

    // Raises the floor until from k to `wanted` keys are left. It begins and ends at a barrier.
    DEVICE void thin_out(int k, int wanted) {
        const int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x),
                  all = *count;
        floor_search search(all);
        ROLLED
        while (search.kept > wanted && search.digits < DIGITS) {
            for (int i = thread; i < BINS; i += threads)
                histogram[i] = 0;
            __syncthreads();
            for (int i = thread; i < all; i += threads)
                search.count(keys[i], histogram);
            __syncthreads();
            search.narrow(histogram, k);
            *count = 0;
            __syncthreads();
        }
        if (!search.digits)
            return;
        floor = max(floor, search.floor);
        ROLLED
        for (int first = 0; first < all; first += threads) {
            const uint64_t key = first + thread < all ? keys[first + thread] : 0;
            __syncthreads();
            offer(key);
        }
        __syncthreads();
    }
};

// Returns a rank that k elements of a chunk reach, and seldom many more. Each warp finds its share
// of them among its threads' best.
DEVICE uint32_t estimate_floor(const chunk &c, float sign, int k, uint32_t *of_warps) {
    float best = -INFINITY;
    UNROLL
    for (int i = 0; i < EACH; i++)
        best = c.has(i) ? fmaxf(best, c.x[i] * sign) : best;
    const int warps = static_cast<int>(blockDim.x / 32);
    uint32_t own = rank_of(best), floor = 0;
    ROLLED
    for (int taken = 0; taken * warps < k;) {
        floor = __reduce_max_sync(~0U, own);
        taken += __popc(__ballot_sync(~0U, own == floor));
        own = own == floor ? 0 : own;
    }
    if (threadIdx.x % 32 == 0)
        of_warps[threadIdx.x / 32] = floor;
    __syncthreads();
    floor = __reduce_min_sync(~0U, of_warps[threadIdx.x & (warps - 1)]);
    return floor > rank_of(-INFINITY) ? floor : 0; // That also stands for NaN, and for no element.
}

// Shared memory has room for `spare` keys besides those of a chunk.
__global__ __launch_bounds__(MOST_THREADS) void small_k_kernel(const __grid_constant__ problem p,
                                                               int spare) {
    extern __shared__ __align__(16) char of_threads[];
    __shared__ int count, histogram[BINS];
    __shared__ uint32_t of_warps[MOST_THREADS / 32];
    candidates best = {reinterpret_cast<uint64_t *>(of_threads), &count, histogram, 1};
    const int thread = static_cast<int>(threadIdx.x), threads = static_cast<int>(blockDim.x),
              k = p.k;
    int group = static_cast<int>(blockIdx.x);
    const uint32_t begin = p.parts.take(group) * p.part_length,
                   end = min(p.length, begin + p.part_length);
    const offsets origin = p.groups.at(group);
    const float sign = wants_least(p.g.function) ? -1 : 1;
    if (thread == 0)
        count = 0;
    __syncthreads();
    await_inputs();
    ROLLED
    for (uint32_t first = begin; first < end; first += EACH * threads) {
        int held = 0;
        if (p.from) {
            const uint64_t *const from = p.from + int64_t{group} * p.length;
            uint64_t keys[EACH];
            UNROLL
            for (int i = 0; i < EACH; i++)
                keys[i] =
                    first + thread + i * threads < end ? from[first + thread + i * threads] : 0;
            UNROLL
            for (const uint64_t key : keys)
                held = max(held, best.offer(key));
        } else {
            const chunk c(p, origin, first, end, thread, threads);
            if (first == begin && k <= threads)
                best.floor =
                    max(uint64_t{estimate_floor(c, sign, k, of_warps) & p.format.rank_mask} << 32,
                        best.floor);
            // Comparing floats is cheaper than making keys. NaN on either side lets one through.
            const float least =
                with_rank(static_cast<uint32_t>(best.floor >> 32) & p.format.rank_mask);
            UNROLL
            for (int i = 0; i < EACH; i++)
                if (!(c.x[i] * sign < least))
                    held = max(held, best.offer(c.key(p, i)));
        }
        if (__syncthreads_or(held > spare))
            best.thin_out(k, p.wanted);
    }
    if (count > p.wanted)
        best.thin_out(k, p.wanted);

    const int all = count;
    uint64_t *const to = p.to + int64_t{blockIdx.x} * k;
    const auto put = [&](int place, uint64_t key) {
        if (p.to)
            to[place] = key;
        else
            p.write(origin, place, key);
    };
    if (all <= MOST_COUNTED && (all > k || !p.to)) {
        ROLLED
        for (int i = thread; i < all; i += threads) {
            const uint64_t key = best.keys[i];
            int place = 0;
            _Pragma("unroll 8") for (int j = 0; j < all; j++) place += best.keys[j] > key;
            if (place < k)
                put(place, key);
        }
        return;
    }
    if (!p.to)
        sort_keys(best.keys, all);
    ROLLED
    for (int i = thread; i < k; i += threads)
        put(i, i < all ? best.keys[i] : 0);
}

// A block gets through this many chunks in about the time that one more launch takes.
constexpr int UNSPLIT_CHUNKS = 4;

// One launch for a small k.
struct level {
    uint32_t length, part_length;
    int parts, threads;
};

level plan_level(const session &s, const problem &p, uint32_t length, bool is_first) {
    const int64_t groups = p.g.across.count;
    const bool is_counted = p.k <= MOST_COUNTED, are_few = groups < s.on->sm_count;
    const int most = is_counted && is_first ? MOST_THREADS / 2 : MOST_THREADS;
    // With twice as many threads as k, the first chunk gives a good floor. A sort needs fewer.
    const int64_t useful = std::min<int64_t>(is_counted && is_first ? 2 * p.k
                                             : are_few              ? most
                                                                    : p.k / 4,
                                             length / 4);
    const int threads =
        1 << shift_for(std::max({int64_t{32}, div_up(int64_t{length}, EACH), useful}), most);
    const int64_t size = EACH * threads, chunks = div_up(int64_t{length}, size);
    // Each level must shrink its groups by enough to repay its launch.
    const int64_t least = std::max(div_up(int64_t{8} * p.k, size), int64_t{1}),
                  wanted = div_up(int64_t{BUSY_THREADS} * s.on->sm_count, groups * threads);
    const int64_t each =
        chunks <= UNSPLIT_CHUNKS ? chunks : std::max(least, div_up(chunks, wanted));
    return {length, static_cast<uint32_t>(std::min(each, chunks) * size),
            static_cast<int>(div_up(chunks, each)), threads};
}

mulacc_status run_small_k(session &s, problem p) {
    // A level leaves at most a quarter of its keys, so this is more than any length needs.
    level levels[20] = {};
    int count = 0;
    int64_t keys = 0;
    for (uint32_t length = p.length; !count || levels[count - 1].parts > 1; count++) {
        levels[count] = plan_level(s, p, length, !count);
        length = levels[count].parts * p.k;
        keys += levels[count].parts > 1 ? int64_t{p.g.across.count} * length : 0;
    }
    uint64_t *next = nullptr;
    if (keys)
        TRY(s.borrow_new(keys * sizeof *next, reinterpret_cast<char **>(&next)));
    for (const level *l = levels; l < levels + count; l++) {
        p.length = l->length;
        p.part_length = l->part_length;
        p.parts = divisor(l->parts);
        p.from = p.to;
        p.to = l->parts > 1 ? next : nullptr;
        const int64_t blocks = int64_t{p.g.across.count} * l->parts;
        next += p.to ? blocks * p.k : 0;
        p.wanted = p.k <= MOST_COUNTED ? std::min(2 * p.k + 32, MOST_COUNTED)
                   : p.to              ? p.k
                                       : std::min(with_slack(p.k), MOST_SORTED);
        const uint32_t size = EACH * l->threads;
        const int spare =
            l->length <= size ? static_cast<int>(size) : 2 * std::max(p.k, MOST_COUNTED);
        // The compiler reads the keys in pairs, and eight at a turn.
        const int64_t room = round_up(l->length <= size ? l->length : size + spare, 8);
        TRY(launch(s, small_k_kernel, {blocks, l->threads, static_cast<int>(room * sizeof *next)},
                   p, spare));
    }
    return MULACC_OK;
}

} // namespace

mulacc_status run_top_k(session &s, const device_groups &g, mulacc_choice *) {
    problem p = {};
    p.g = g;
    p.groups = loops(g.across);
    p.k = static_cast<int>(g.count);
    p.length = g.within.count;
    const int rank_bits = g.type[AT_X] == MULACC_BF16  ? 16
                          : g.type[AT_X] == MULACC_F16 ? 19
                                                       : 32,
              number_bits = shift_for(p.length, INT32_MAX);
    p.format = {g.function, ~0U << (32 - rank_bits), (1U << number_bits) - 1,
                64 - rank_bits - number_bits};
    p.takes_packs = g.within.stride[0][AT_X] &&
                    takes_packs(g.within, AT_X, g.data[AT_X], g.type[AT_X], 4) &&
                    keeps_alignment(g.across, 0, AT_X, g.type[AT_X], 4);
    // Counted in one thread's rounds, making its keys costs 4, and a group in the next kernel 160.
    const int size_shift = shift_for(div_up(int64_t{p.length}, EACH), 64);
    if (size_shift <= 5 && (p.k + 4) << size_shift <= 160)
        return launch(s, short_kernel,
                      {div_up(int64_t{g.across.count}, SMALL_BLOCK >> size_shift), SMALL_BLOCK}, p,
                      size_shift);
    // If k is large for its group, too few blocks would share the first level.
    const bool is_one_chunk = p.length <= EACH * MOST_THREADS,
               is_lonely = p.k > 2 * MOST_COUNTED && g.across.count <= 2 &&
                           p.length > 2 * EACH * MOST_THREADS;
    return (is_one_chunk ? p.k <= MOST_SORTED : p.k <= LARGEST_SMALL_K && !is_lonely)
               ? run_small_k(s, p)
               : run_large_k(s, p);
}

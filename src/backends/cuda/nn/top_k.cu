// Top-k. It selects among keys that all differ, and then sorts them, so the order in which atomics
// gather them never shows.
//
//   short groups   A few threads hold a group in registers, and take its best key k times.
//   a small k      A block reads a part of a group once, and keeps only the keys that reach a
//                  rising floor. The parts' best are the next launch's group.
//   a large k      Each launch finds one more digit of the floor. The keys that reach it are sorted
//                  in runs, and those are merged.
#include "backends/cuda/nn/keys.cuh"
#include "backends/cuda/nn/team.cuh"

namespace {

// A thread takes this many elements at a time.
constexpr int EACH = 16;

// The keys of a chunk and twice this k fit in 99 KB of shared memory.
constexpr int LARGEST_SMALL_K = 2048, MOST_THREADS = 512;

// Up to this many keys are sorted by counting those before each, which needs no barriers.
constexpr int MOST_COUNTED = 256;

constexpr int DIGIT_BITS = 8, BINS = 1 << DIGIT_BITS, DIGITS = 64 / DIGIT_BITS;

struct problem {
    device_groups g;
    loops groups;
    int k;
    bool takes_packs;

    // A launch covers `length` elements or keys of each group, and writes `written` keys for each.
    uint32_t length, part_length;
    divisor parts;
    const uint64_t *from; // null for X
    uint64_t *to;         // null for the results
    uint32_t written;

    int wanted; // A search for the floor ends once at most this many keys reach it.

    DEVICE void write(const offsets &origin, int place, uint64_t key) const {
        const int64_t *const stride = g.within.stride[0];
        write_value(g, origin.of[AT_OUT] + place * stride[AT_OUT], value_in(key));
        write_index(g, AT_INDEX, origin.of[AT_INDEX] + place * stride[AT_INDEX], number_in(key));
    }
};

// One thread's share of the elements from `first` up to `end`, of which a team takes EACH each.
struct chunk {
    float x[EACH];
    uint32_t start, near, far, end;

    DEVICE chunk(const problem &p, const offsets &origin, uint32_t first, uint32_t up_to, int rank,
                 int threads)
        : far(4 * threads), end(up_to) {
        const int64_t stride = p.g.within.stride[0][AT_X];
        const bool in_packs = p.takes_packs && (end % 4 == 0 || end - first >= EACH / 4 * far);
        start = first + (in_packs ? 4 * rank : rank);
        near = in_packs ? 1 : threads;
        const char *const from = p.g.data[AT_X] + origin.of[AT_X] + start * stride;
        const int64_t apart = (in_packs ? far : near) * stride;
        const auto where = [=](int i) { return from + i * apart; };
        const int present =
            start < end
                ? static_cast<int>((end - start - 1) >> (__ffs(in_packs ? far : near) - 1)) + 1
                : 0;
        if (in_packs)
            load_packs<4>(x, p.g.type[AT_X], false, present, where);
        else
            load_packs<1>(x, p.g.type[AT_X], false, present, where);
    }

    DEVICE uint32_t number(int i) const { return start + i / 4 * far + i % 4 * near; }
    DEVICE bool has(int i) const { return number(i) < end; }
    DEVICE uint64_t key(const problem &p, int i) const {
        return has(i) ? key_of(p.g.function, x[i], number(i)) : 0;
    }
};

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

// ---- Radix select, and sorting ----

// It finds the digits of the k-th key, from the top. `kept` keys reach `floor`, of which `above`
// differ from it in a digit that is known.
struct floor_search {
    uint64_t floor = 0;
    int digits = 0, above = 0, kept;

    DEVICE explicit floor_search(int count) : kept(count) {}
    DEVICE int shift() const { return 64 - DIGIT_BITS * (digits + 1); }

    DEVICE void count(uint64_t key, int *histogram) const {
        if (key && (key ^ floor) >> shift() < BINS)
            atomicAdd(histogram + (key >> shift()) % BINS, 1);
    }

    // Each warp does this for itself. A lane has eight bins, and the first lane the highest.
    DEVICE void narrow(const int *histogram, int k) {
        const int lane = threadIdx.x % 32, top = BINS - 1 - 8 * lane;
        int counts[8], own = 0;
        UNROLL
        for (int i = 0; i < 8; i++)
            own += counts[i] = histogram[top - i];
        int through = own;
        UNROLL
        for (int apart = 1; apart < 32; apart *= 2) {
            const int earlier = __shfl_up_sync(~0U, through, apart);
            through += lane >= apart ? earlier : 0;
        }
        const int finder = __ffs(static_cast<int>(__ballot_sync(~0U, above + through >= k))) - 1;
        int before = 0, reached = above + through - own, digit = 0;
        UNROLL
        for (int i = 0; i < 8; i++)
            if (reached < k) {
                before = reached;
                reached += counts[i];
                digit = top - i;
            }
        floor |= static_cast<uint64_t>(__shfl_sync(~0U, digit, finder)) << shift();
        above = __shfl_sync(~0U, before, finder);
        kept = __shfl_sync(~0U, reached, finder);
        digits++;
    }
};

// Sorts a power of two of keys in shared memory, the greatest first, by Batcher's bitonic network.
DEVICE void sort_keys(uint64_t *keys, int count) {
    ROLLED
    for (int run = 2; run <= count; run *= 2) {
        ROLLED
        for (int apart = run / 2; apart; apart /= 2) {
            // Pairs up to 32 apart stay within a warp from one step to the next.
            if (apart >= 32 || run == 2)
                __syncthreads();
            else
                __syncwarp();
            for (int pair = static_cast<int>(threadIdx.x); pair < count / 2; pair += blockDim.x) {
                const int i = 2 * pair - (pair & (apart - 1));
                const uint64_t first = keys[i], second = keys[i + apart];
                if ((first < second) == !(i & run)) {
                    keys[i] = second;
                    keys[i + apart] = first;
                }
            }
        }
    }
    __syncthreads();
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
                best.floor = max(uint64_t{estimate_floor(c, sign, k, of_warps)} << 32, best.floor);
            // Comparing floats is cheaper than making keys. NaN on either side lets one through.
            const float least = with_rank(static_cast<uint32_t>(best.floor >> 32));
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
    if (!p.to) {
        const int padded = 1 << (32 - __clz(all - 1));
        for (int i = all + thread; i < padded; i += threads)
            best.keys[i] = 0;
        sort_keys(best.keys, padded);
    }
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
    const int most = p.k > MOST_COUNTED || !is_first ? MOST_THREADS : 256;
    // With twice as many threads as k, the first chunk gives a good floor. Keys get no such floor.
    const int64_t useful = std::min<int64_t>(is_first ? 2 * p.k : most, length / 4);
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
        const int sorted = 1 << shift_for(p.k, LARGEST_SMALL_K);
        p.wanted = p.k <= MOST_COUNTED ? std::min(2 * p.k + 32, MOST_COUNTED) : p.to ? p.k : sorted;
        const int spare = 2 * std::max(sorted, p.wanted);
        const int64_t room = std::min<int64_t>(EACH * l->threads, l->length) + spare;
        TRY(launch(s, small_k_kernel, {blocks, l->threads, static_cast<int>(room * sizeof *next)},
                   p, spare));
    }
    return MULACC_OK;
}

// ---- A large k ----

constexpr int RUN = 2048, DIGIT_THREADS = BINS, MERGE_THREADS = 256;

// Each group has a histogram for each digit, and then the count of its keys.
constexpr int COUNTERS = DIGITS * BINS + 2;

// Counts the given digit, unless the floor is known already. After the last, it gathers the keys.
__global__ __launch_bounds__(DIGIT_THREADS) void digit_kernel(const __grid_constant__ problem p,
                                                              int *all_counters, int digit) {
    __shared__ int histogram[BINS], count, base;
    const int thread = static_cast<int>(threadIdx.x);
    int group = static_cast<int>(blockIdx.x);
    const uint32_t begin = p.parts.take(group) * p.part_length,
                   end = min(p.length, begin + p.part_length);
    const offsets origin = p.groups.at(group);
    int *const counters = all_counters + int64_t{group} * COUNTERS;
    floor_search search(static_cast<int>(p.length));
    histogram[thread] = count = 0;
    __syncthreads();
    await_inputs();
    ROLLED
    while (search.digits < digit && search.kept > p.wanted)
        search.narrow(counters + search.digits * BINS, p.k);
    if (digit < DIGITS && search.kept <= p.wanted)
        return;
    ROLLED
    for (uint32_t first = begin; first < end; first += EACH * DIGIT_THREADS) {
        const chunk c(p, origin, first, end, thread, DIGIT_THREADS);
        uint64_t keys[EACH];
        int own = 0;
        UNROLL
        for (int i = 0; i < EACH; i++) {
            keys[i] = c.key(p, i);
            own += keys[i] && keys[i] >= search.floor;
        }
        if (digit < DIGITS) {
            UNROLL
            for (const uint64_t key : keys)
                search.count(key, histogram);
            continue;
        }
        int place = own ? atomicAdd(&count, own) : 0;
        __syncthreads();
        if (thread == 0) {
            base = atomicAdd(counters + DIGITS * BINS, count);
            count = 0;
        }
        __syncthreads();
        place += base;
        UNROLL
        for (const uint64_t key : keys)
            if (key && key >= search.floor)
                p.to[int64_t{group} * p.written + place++] = key;
    }
    __syncthreads();
    if (histogram[thread])
        atomicAdd(counters + digit * BINS + thread, histogram[thread]);
}

// Sorts a run of a group's keys in place, and pads it with zeros.
__global__ __launch_bounds__(RUN / 4) void run_kernel(const __grid_constant__ problem p,
                                                      const int *all_counters) {
    __shared__ uint64_t keys[RUN];
    int group = static_cast<int>(blockIdx.x);
    const int first = p.parts.take(group) * RUN;
    uint64_t *const run = p.to + int64_t{group} * p.written + first;
    await_inputs();
    const int count = all_counters[int64_t{group} * COUNTERS + DIGITS * BINS] - first;
    for (int i = static_cast<int>(threadIdx.x); i < RUN; i += RUN / 4)
        keys[i] = i < count ? run[i] : 0;
    if (count > 0)
        sort_keys(keys, RUN);
    for (int i = static_cast<int>(threadIdx.x); i < RUN; i += RUN / 4)
        run[i] = keys[i];
}

// Merges runs of this length in pairs. A key's place is its own, and one for each greater key of
// the other run. Of the zeros, those of the first run go first.
__global__ __launch_bounds__(MERGE_THREADS) void merge_kernel(const __grid_constant__ problem p,
                                                              int run) {
    int group = static_cast<int>(blockIdx.x);
    const int number = p.parts.take(group) * MERGE_THREADS + static_cast<int>(threadIdx.x),
              other = (number & -run) ^ run;
    const uint64_t *const keys = p.from + int64_t{group} * p.written;
    await_inputs();
    const uint64_t key = keys[number];
    int low = 0, high = max(0, min(run, static_cast<int>(p.written) - other));
    while (low < high) {
        const int middle = (low + high) / 2;
        if (keys[other + middle] > key || (!key && number & run))
            low = middle + 1;
        else
            high = middle;
    }
    const int place = (number & ~run) + low;
    if (p.to)
        p.to[int64_t{group} * p.written + place] = key;
    else if (place < p.k)
        p.write(p.groups.at(group), place, key);
}

mulacc_status run_large_k(session &s, problem p) {
    // A quarter more keys than k usually end the search a digit or two sooner.
    const int64_t groups = p.g.across.count, size = EACH * DIGIT_THREADS;
    p.written = p.wanted =
        round_up(static_cast<int>(std::min<uint32_t>(p.length, p.k + p.k / 4)), RUN);
    const int64_t keys = groups * p.written, counter_bytes = groups * COUNTERS * sizeof(int);
    char *memory;
    TRY(s.borrow_new(counter_bytes + 2 * keys * sizeof *p.to, &memory));
    TRY(cudaMemsetAsync(memory, 0, counter_bytes, s.stream()));
    int *const counters = reinterpret_cast<int *>(memory);
    uint64_t *one = reinterpret_cast<uint64_t *>(memory + counter_bytes), *other = one + keys;

    const int64_t chunks = div_up(int64_t{p.length}, size),
                  each = div_up(chunks, div_up(int64_t{s.most_useful_blocks()} / 2, groups));
    p.part_length = static_cast<uint32_t>(each * size);
    p.parts = divisor(div_up(chunks, each));
    p.to = one;
    for (int digit = p.length > p.written ? 0 : DIGITS; digit <= DIGITS; digit++)
        TRY(launch(s, digit_kernel, {groups * p.parts.by, DIGIT_THREADS}, p, counters, digit));
    p.parts = divisor(p.written / RUN);
    TRY(launch(s, run_kernel, {groups * p.parts.by, RUN / 4}, p, counters));
    p.parts = divisor(p.written / MERGE_THREADS);
    for (int run = RUN; run < p.wanted; run *= 2, std::swap(one, other)) {
        p.from = one;
        p.to = 2 * run < p.wanted ? other : nullptr;
        TRY(launch(s, merge_kernel, {groups * p.parts.by, MERGE_THREADS}, p, run));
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
    p.takes_packs = g.within.stride[0][AT_X] &&
                    takes_packs(g.within, AT_X, g.data[AT_X], g.type[AT_X], 4) &&
                    keeps_alignment(g.across, 0, AT_X, g.type[AT_X], 4);
    // A round costs each thread about as much as an eighth of the general kernel's work on a group.
    const int size_shift = shift_for(div_up(int64_t{p.length}, EACH), 64);
    if (size_shift <= 5 && p.k << size_shift <= 128)
        return launch(s, short_kernel,
                      {div_up(int64_t{g.across.count}, SMALL_BLOCK >> size_shift), SMALL_BLOCK}, p,
                      size_shift);
    return p.k <= LARGEST_SMALL_K ? run_small_k(s, p) : run_large_k(s, p);
}

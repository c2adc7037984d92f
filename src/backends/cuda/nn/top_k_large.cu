// Top-k for a large k. Each launch finds one more digit of the floor. The keys that reach it are
// sorted in runs, and those are merged.
#include "backends/cuda/nn/top_k.cuh"

namespace top_k {
namespace {

constexpr int RUN = 4096, DIGIT_THREADS = BINS, MERGE_THREADS = 256, WAYS = 4;
static_assert(RUN <= MOST_SORTED);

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

// Sorts a run of a group's keys in place, and pads it with zeros. An only run is the result.
__global__ __launch_bounds__(MOST_THREADS) void run_kernel(const __grid_constant__ problem p,
                                                           const int *all_counters) {
    __shared__ uint64_t keys[RUN];
    int group = static_cast<int>(blockIdx.x);
    const int first = p.parts.take(group) * RUN, thread = static_cast<int>(threadIdx.x);
    const offsets origin = p.groups.at(group);
    uint64_t *const run = p.to + int64_t{group} * p.written + first;
    await_inputs();
    const int count = min(RUN, all_counters[int64_t{group} * COUNTERS + DIGITS * BINS] - first);
    UNROLL
    for (int i = 0; i < RUN; i += MOST_THREADS)
        keys[thread + i] = thread + i < count ? run[thread + i] : 0;
    sort_keys(keys, count);
    ROLLED
    for (int i = thread; i < RUN; i += MOST_THREADS)
        if (p.written > RUN)
            run[i] = keys[i];
        else if (i < p.k)
            p.write(origin, i, keys[i]);
}

// Merges runs of this length, WAYS at a time. A key's place is its own, and one for each greater
// key of the other runs. Of the zeros, those of an earlier run go first.
__global__ __launch_bounds__(MERGE_THREADS) void merge_kernel(const __grid_constant__ problem p,
                                                              int run) {
    int group = static_cast<int>(blockIdx.x);
    const int number = p.parts.take(group) * MERGE_THREADS + static_cast<int>(threadIdx.x),
              own = number & -run, begin = number & -WAYS * run;
    const uint64_t *const keys = p.from + int64_t{group} * p.written;
    await_inputs();
    const uint64_t key = keys[number];
    int other[WAYS - 1], before[WAYS - 1] = {}, length[WAYS - 1];
    UNROLL
    for (int i = 0; i < WAYS - 1; i++) {
        other[i] = own ^ (i + 1) * run;
        length[i] = min(run, static_cast<int>(p.written) - other[i]);
    }
    ROLLED
    for (int step = run; step; step /= 2) {
        uint64_t met[WAYS - 1];
        UNROLL
        for (int i = 0; i < WAYS - 1; i++)
            met[i] = before[i] + step <= length[i] ? keys[other[i] + before[i] + step - 1] : 0;
        UNROLL
        for (int i = 0; i < WAYS - 1; i++)
            before[i] += met[i] > key ? step : 0;
    }
    int place = begin + number - own;
    UNROLL
    for (int i = 0; i < WAYS - 1; i++)
        place += !key && other[i] < own ? run : before[i];
    if (p.to)
        p.to[int64_t{group} * p.written + place] = key;
    else if (place < p.k)
        p.write(p.groups.at(group), place, key);
}

} // namespace

mulacc_status run_large_k(session &s, problem p) {
    const int64_t groups = p.g.across.count, size = EACH * DIGIT_THREADS;
    p.written = p.wanted =
        round_up(static_cast<int>(std::min<uint32_t>(p.length, with_slack(p.k))), RUN);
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
    const shape grid = {groups * p.parts.by, DIGIT_THREADS};
    const int digits = p.length > p.written ? div_up(64 - p.format.number_shift, DIGIT_BITS) : 0;
    for (int digit = 0; digit <= digits; digit++)
        TRY(launch(s, digit_kernel, grid, p, counters, digit < digits ? digit : DIGITS));
    p.parts = divisor(p.written / RUN);
    TRY(launch(s, run_kernel, {groups * p.parts.by, MOST_THREADS}, p, counters));
    p.parts = divisor(p.written / MERGE_THREADS);
    for (int run = RUN; run < p.wanted; run *= WAYS, std::swap(one, other)) {
        p.from = one;
        p.to = WAYS * run < p.wanted ? other : nullptr;
        TRY(launch(s, merge_kernel, {groups * p.parts.by, MERGE_THREADS}, p, run));
    }
    return MULACC_OK;
}

} // namespace top_k

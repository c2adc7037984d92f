// Radix select and merge sort of 64-bit keys, by the threads of a block. The key 0 stands for none.
#pragma once

#include "backends/cuda/runtime/values.cuh"

constexpr int DIGIT_BITS = 8, BINS = 1 << DIGIT_BITS, DIGITS = 64 / DIGIT_BITS;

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

// A thread sorts this many keys. It is odd, so that neighbouring threads' are on other banks.
constexpr int SORTED_EACH = 9;

// Gives the keys from place `skipped` on of the merge of two adjacent runs, which part at `middle`.
DEVICE void merge_some(const uint64_t *keys, int middle, int end, int skipped,
                       uint64_t (&own)[SORTED_EACH]) {
    int i = max(0, skipped - (end - middle));
    for (int high = min(skipped, middle); i < high;) {
        const int guess = (i + high) / 2;
        if (keys[guess] >= keys[middle + skipped - 1 - guess])
            i = guess + 1;
        else
            high = guess;
    }
    int j = middle + skipped - i;
    uint64_t first = i < middle ? keys[i] : 0, second = j < end ? keys[j] : 0;
    UNROLL
    for (uint64_t &key : own) {
        const bool takes_first = first >= second;
        const int at = takes_first ? ++i : ++j;
        const uint64_t next = at < (takes_first ? middle : end) ? keys[at] : 0;
        key = takes_first ? first : second;
        first = takes_first ? next : first;
        second = takes_first ? second : next;
    }
}

// Sorts keys in shared memory, the greatest first. It begins and ends at a barrier.
DEVICE void sort_keys(uint64_t *keys, int count) {
    const int thread = static_cast<int>(threadIdx.x), first = thread * SORTED_EACH;
    uint64_t own[SORTED_EACH] = {};
    __syncthreads();
    if (first < count) {
        UNROLL
        for (int i = 0; i < SORTED_EACH; i++)
            own[i] = first + i < count ? keys[first + i] : 0;
        UNROLL
        for (int sorted = 1; sorted < SORTED_EACH; sorted++) {
            UNROLL
            for (int i = sorted; i; i--) {
                const uint64_t a = own[i - 1], b = own[i];
                own[i - 1] = a < b ? b : a;
                own[i] = a < b ? a : b;
            }
        }
    }
    ROLLED
    for (int threads = 1;; threads *= 2) { // of a run
        UNROLL
        for (int i = 0; i < SORTED_EACH; i++)
            if (first + i < count)
                keys[first + i] = own[i];
        __syncthreads();
        const int run = threads * SORTED_EACH, begin = (thread & -2 * threads) * SORTED_EACH;
        if (run >= count)
            return;
        if (first < count)
            merge_some(keys + begin, min(run, count - begin), min(2 * run, count - begin),
                       first - begin, own);
        __syncthreads();
    }
}

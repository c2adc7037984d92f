// A team of threads works through a group: the elements that one reduction, softmax or norm covers.
//
// A group is segments along its first axis, and the team takes a segment in chunks. A chunk has
// 16 or 32 elements for each thread, so a group of one chunk is read once and stays in registers.
#pragma once

#include "backends/cuda/nn/loops.cuh"

// A block of short groups has the first many threads, which leave an SM less idle at a barrier.
constexpr int SMALL_BLOCK = 128, LARGEST_BLOCK = 1024;

// An SM needs about this many threads, each with a chunk in flight, to keep memory busy.
constexpr int BUSY_THREADS = 1024;

constexpr int chunk_for(int pack) { return pack == 8 ? 32 : 16; }

// A kernel that keeps a chunk of 32 between passes needs 80 registers, so its blocks are smaller.
constexpr int largest_keeping_block(int pack) { return pack == 8 ? 256 : LARGEST_BLOCK; }
#define KEEPING_BOUNDS(PACK) __launch_bounds__(largest_keeping_block(PACK), PACK == 8 ? 3 : 1)

struct team_plan {
    device_groups g;
    loops groups, segments;
    int64_t step[DEVICE_SLOTS]; // from pack to pack
    int pack, length;           // of a segment, in packs
    divisor by_pieces;          // the chunks of a segment
    int chunks, parts;          // of a group; and how many blocks share them

    // Both are powers of two. A team's threads are `spacing` apart in their block. That is 1,
    // unless neighbouring groups are nearer in memory than a group's own elements.
    int size_shift, spacing_shift;
    int threads;

    int64_t blocks() const {
        return div_up(int64_t{g.across.count}, threads >> size_shift) * parts;
    }
};

// Plans the teams of an operator that reads, and perhaps writes, the slots with these bits. It may
// split a group among blocks only if `may_split`.
team_plan plan_teams(const session &s, const device_groups &g, unsigned slots, bool may_split);

// Returns whether packs along the groups can reach the slots with these bits.
bool groups_take_packs(const device_groups &g, unsigned slots, int pack);

// Returns whether a slot's neighbouring groups are nearer in memory than a group's own elements,
// and the order of the additions is free to follow that.
bool lies_across(const device_groups &g, int slot = AT_X);

// Returns the bytes at the start of shared memory that `join_team` uses.
inline int join_bytes(int threads, int spacing_shift) {
    return (threads / 32 << spacing_shift) * static_cast<int>(sizeof(double2));
}

template <class V> DEVICE V plus(V a, V b) {
    if constexpr (std::is_arithmetic_v<V>)
        return a + b;
    else
        return {a.x + b.x, a.y + b.y};
}

// Gives each of a team's threads the same join of all their values. Every thread of the block
// must call it. It also orders the team's earlier loads before its later stores.
template <class V, class Join>
DEVICE V join_team(V x, Join both, int size_shift, int spacing_shift) {
    extern __shared__ __align__(16) char of_threads[];
    const int spacing = 1 << spacing_shift, span = spacing << size_shift;
    const auto shuffle = [&](int end) {
        ROLLED
        for (int apart = spacing; apart < min(end, 32); apart *= 2) {
            uint32_t words[sizeof x / 4];
            memcpy(words, &x, sizeof x);
            UNROLL
            for (uint32_t &word : words)
                word = __shfl_xor_sync(~0U, word, apart);
            V other;
            memcpy(&other, words, sizeof x);
            x = both(x, other);
        }
    };
    shuffle(span);
    if (span <= 32)
        return x;
    V *const of_warps = reinterpret_cast<V *>(of_threads);
    const int lane = threadIdx.x % 32, warps = span / 32, own = lane & (spacing - 1);
    __syncthreads();
    if (lane < spacing)
        of_warps[threadIdx.x / 32 * spacing + lane] = x;
    __syncthreads();
    const V *const first = of_warps + (threadIdx.x & -span) / 32 * spacing + own;
    int warp = lane >> spacing_shift & (warps - 1);
    x = first[warp * spacing];
    while ((warp += 32 >> spacing_shift) < warps)
        x = both(x, first[warp * spacing]);
    shuffle(warps * spacing);
    return x;
}

template <int PACK> struct team {
    static constexpr int CHUNK = chunk_for(PACK), PACKS = CHUNK / PACK;

    struct chunk {
        offsets at;  // of this thread's first pack
        int present; // how many packs it has
    };

    const team_plan &plan;
    int rank, group, part; // The group is -1 for a team beyond the last, which still must join.
    int length;            // of its segments, in packs
    offsets origin;

    DEVICE explicit team(const team_plan &given) : plan(given), length(given.length) {
        const uint32_t own = plan.spacing_shift ? threadIdx.x & ((1 << plan.spacing_shift) - 1)
                                                : threadIdx.x >> plan.size_shift;
        const uint32_t block = plan.parts == 1 ? blockIdx.x : blockIdx.x / plan.parts;
        const uint32_t number = block * (blockDim.x >> plan.size_shift) + own;
        rank = static_cast<int>(threadIdx.x >> plan.spacing_shift) & ((1 << plan.size_shift) - 1);
        part = static_cast<int>(blockIdx.x - block * plan.parts);
        group = number < static_cast<uint32_t>(plan.g.across.count) ? static_cast<int>(number) : -1;
        origin = plan.groups.at(max(group, 0));
    }

    DEVICE bool leads() const { return rank == 0 && group >= 0; }

    DEVICE chunk chunk_of(int number) const {
        chunk c = {origin};
        uint32_t first = rank;
        if (plan.chunks > 1) {
            first += static_cast<uint32_t>(plan.by_pieces.take(number)) * PACKS << plan.size_shift;
            c.at = plan.segments.at(number, origin);
        }
        UNROLL
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            c.at.of[slot] += first * plan.step[slot];
        const int left = static_cast<int>(length - first);
        c.present = group < 0 || left <= 0 ? 0 : min(PACKS, ((left - 1) >> plan.size_shift) + 1);
        return c;
    }

    DEVICE auto packs_of(int slot, const chunk &c) const {
        char *const first = plan.g.data[slot] + c.at.of[slot];
        const int64_t apart = plan.step[slot] << plan.size_shift;
        return [=](int i) { return first + i * apart; };
    }

    // The elements that the thread lacks become zeros.
    DEVICE void load(int slot, const chunk &c, float (&v)[CHUNK]) const {
        load_packs<PACK>(v, plan.g.type[slot], !plan.step[slot], c.present, packs_of(slot, c));
    }
    DEVICE void store(const chunk &c, const float (&v)[CHUNK]) const {
        store_packs<PACK>(v, plan.g.type[AT_OUT], c.present, packs_of(AT_OUT, c));
    }

    // Calls work(chunk) with each chunk of this part in `x`. A group's only chunk is loaded by the
    // first pass alone, and later ones find `x` as the pass before left it.
    template <class Work> DEVICE void pass(bool is_first, float (&x)[CHUNK], Work work) const {
        ROLLED
        for (uint32_t number = part; number < static_cast<uint32_t>(plan.chunks);
             number += plan.parts) {
            const chunk c = chunk_of(static_cast<int>(number));
            if (is_first || plan.chunks > 1)
                load(AT_X, c, x);
            work(c);
        }
    }

    template <class V, class Join> DEVICE V join(V x, Join both) const {
        return join_team(x, both, plan.size_shift, plan.spacing_shift);
    }

    DEVICE double sum(double x) const {
        return join(x, [](double a, double b) { return a + b; });
    }
    DEVICE double2 sum(double2 x) const {
        return join(x, [](double2 a, double2 b) { return double2{a.x + b.x, a.y + b.y}; });
    }
};

// Adds up term(i) over a chunk, in four short chains.
template <class V, int COUNT, class Term> DEVICE V sum_of(Term term) {
    V sums[4];
    UNROLL
    for (int i = 0; i < COUNT; i++)
        sums[i % 4] = i < 4 ? term(i) : sums[i % 4] + term(i);
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// A chunk is added up in f32 unless that overflows, and chunks are added in f64. So a long group
// does not drift, and GPUs with slow f64 lose little.
template <int COUNT> DEVICE double sum_of(const float (&x)[COUNT]) {
    const float sum = sum_of<float, COUNT>([&](int i) { return x[i]; });
    return isfinite(sum) ? sum : sum_of<double, COUNT>([&](int i) { return double{x[i]}; });
}

// `kernel_for(pack)` returns the kernel for a constant pack.
template <class Pick, class... Arguments>
mulacc_status launch_teams(const session &s, const team_plan &plan, Pick kernel_for,
                           Arguments... arguments) {
    const int shared_bytes = join_bytes(plan.threads, plan.spacing_shift);
    return launch(s, for_pack(plan.pack, kernel_for), {plan.blocks(), plan.threads, shared_bytes},
                  plan, arguments...);
}

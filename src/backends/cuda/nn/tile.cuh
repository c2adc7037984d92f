// A block holds a tile in shared memory: some groups, or one part of each. Its teams then pass over
// them several times, though memory is read once.
//
// Registers would hold a third as much, and only in loops that are unrolled for one length. Copies
// into shared memory also need no thread to wait, so they move whole vectors whatever the groups'
// length, alignment and direction.
#pragma once

#include "backends/cuda/nn/team.cuh"
#include "nn/norm/device.h"

// How a tile gets into shared memory. A line is adjacent elements of X.
enum tile_filling {
    ONE_LINE,
    LINES_OF_GROUPS, // a line for each group
    LINES_ACROSS,    // a line for each element, with that element of every group
    BY_THREADS,      // each thread loads its own elements
    BY_ADDING        // likewise, but it makes them from the addends, and stores them in X too
};

// The blocks of a cluster exchange their parts' statistics. Without one, those go through memory,
// and the kernel runs three times.
enum tile_phase { WHOLE, MEASURE, MERGE, APPLY };

constexpr int LARGEST_CLUSTER = 8;

struct tile_plan {
    device_groups g;
    loops groups, packs; // across the groups, and within one
    mulacc_type type;    // 0, or that of X and OUT in a plain problem; see `is_plain`
    int pack;
    int length, part_length; // in packs
    divisor parts;
    double share, part_share[2]; // 1 over the elements of a group, of a part and of the last part

    // A tile lies within a run of groups.
    int run, tile_groups;
    divisor run_tiles;
    int64_t tiles;

    int size_shift, spacing_shift, threads; // as in team_plan

    tile_filling filling;
    int line_shift;              // of the threads that copy one line
    int group_pitch, pack_pitch; // in shared memory
    int tile_offset, shared_bytes;
    bool is_ragged;   // A line may start or end within a vector.
    bool writes_back; // Results replace the tile, which is then copied out as one line.
    bool is_small;    // Latency matters more than instructions do.
    bool in_cluster;
    bool in_registers; // The groups are strips, and need no tile.

    tile_phase phase;
    double2 *statistics; // of each part of each group, if they go through memory
};

// A thread of a strip holds up to this many packs.
constexpr int strip_packs_for(int pack) { return pack == 1 ? 16 : 4; }

tile_plan plan_tiles(const session &s, const device_groups &g);

// Makes a norm's plan fill its tiles by adding, and returns whether it can.
bool fuse_addition(tile_plan &plan, const device_groups &fused);

// A thread's place in its team, and what it knows of the operands. A TYPE that is not 0 is the
// plan's.
template <mulacc_type TYPE> struct member {
    static constexpr bool HAS_16_BITS = TYPE == MULACC_BF16 || TYPE == MULACC_F16;

    const tile_plan &plan;
    int rank, team;

    DEVICE explicit member(const tile_plan &given) : plan(given) {
        const int thread = static_cast<int>(threadIdx.x), spacing = 1 << plan.spacing_shift;
        rank = thread >> plan.spacing_shift & ((1 << plan.size_shift) - 1);
        team = (thread >> plan.size_shift & -spacing) + (thread & (spacing - 1));
    }

    DEVICE mulacc_type type_of(int slot) const {
        if (!HAS_16_BITS)
            return TYPE && slot == AT_X ? TYPE : plan.g.type[slot];
        const bool is_affine = slot == AT_WEIGHT || slot == AT_BIAS;
        return is_affine && plan.g.type[slot] == MULACC_F32 ? MULACC_F32 : TYPE;
    }
    DEVICE int step(int slot) const { return static_cast<int>(plan.packs.given.stride[0][slot]); }

    template <class V, class Join> DEVICE V join(V x, Join both) const {
        return join_team(x, both, plan.size_shift, plan.spacing_shift);
    }
    template <class V> DEVICE V sum(V x) const {
        return join(x, [](V a, V b) { return plus(a, b); });
    }
};

// Adds up a thread's elements in short chains, where term(sum, x) adds one. `MOST` is as in `pass`.
template <class V, int... MOST, class Holder, class Term> DEVICE V add_up(Holder &t, Term term) {
    V total = {};
    t.template pass<MOST...>([&](auto &x, int) {
        V sum = {};
        UNROLL
        for (const float value : x)
            term(sum, value);
        total = plus(total, sum);
    });
    return total;
}

template <mulacc_type TYPE, int PACK> struct tile : member<TYPE> {
    using member<TYPE>::plan, member<TYPE>::rank, member<TYPE>::type_of, member<TYPE>::step;

    // A thread takes this many packs at a time while it has that many left; in global
    // memory, the second many.
    static constexpr int PACKS = packs_for(PACK), PLACES = TYPE ? PACKS : 1;

    int part, first_pack, packs;
    int first_group, groups, before; // `before` counts the run's earlier groups.
    char *memory;
    offsets corner; // of the tile's first element

    // Of the group in hand. A team that has none must still join, and has the count 0.
    int group, count;
    offsets origin;
    char *held;

    DEVICE explicit tile(const tile_plan &given) : member<TYPE>(given) {
        extern __shared__ __align__(16) char of_threads[];
        int number = static_cast<int>(blockIdx.x);
        part = plan.phase == MERGE ? 0 : plan.parts.take(number);
        first_pack = part * plan.part_length;
        packs = min(plan.part_length, plan.length - first_pack);
        before = plan.run_tiles.take(number) * plan.tile_groups;
        first_group = number * plan.run + before;
        groups = min(plan.tile_groups, plan.run - before);
        memory = of_threads + plan.tile_offset;
        corner = start_of(plan.groups.at(first_group));
    }

    DEVICE bool broadcasts(int slot) const { return !TYPE && !plan.packs.given.stride[0][slot]; }

    // Returns the offsets of the first pack of this part, given those of its group.
    DEVICE offsets start_of(offsets of_group) const {
        UNROLL
        for (int slot = 0; slot < DEVICE_SLOTS; slot++)
            of_group.of[slot] += TYPE ? int64_t{first_pack} * step(slot) : 0;
        return TYPE ? of_group : plan.packs.at(first_pack, of_group);
    }

    // Returns a function of a slot, which returns where this thread's packs lie from number `first`
    // on. Only a plain problem has more than one at a time.
    DEVICE auto places(int first) const {
        const offsets at = TYPE ? origin : plan.packs.at(first_pack + first, origin);
        return [this, at, first](int slot) {
            char *const start = plan.g.data[slot] + at.of[slot];
            const int own = step(slot), shift = plan.size_shift, number = first_pack + first;
            return [=](int i) { return start + (TYPE ? int64_t{number + (i << shift)} * own : 0); };
        };
    }
    DEVICE auto held_packs(int first) const {
        return [=](int i) { return held + (first + (i << plan.size_shift)) * plan.pack_pitch; };
    }

    // A line lies as far into a vector in shared memory as it does in X.
    DEVICE int head_of(const offsets &line) const {
        return static_cast<int>(reinterpret_cast<uintptr_t>(plan.g.data[AT_X] + line.of[AT_X]) %
                                16);
    }

    DEVICE void take_group(int number) {
        group = first_group + min(number, groups - 1);
        count = number < groups ? packs : 0;
        origin = plan.groups.at(group);
        held = memory + number * plan.group_pitch;
        if (plan.is_ragged)
            held += head_of(plan.filling == LINES_OF_GROUPS ? start_of(origin) : corner);
    }

    // ---- Filling and emptying ----

    // The bytes from `begin` to `end` go in whole vectors, and the rest two at a time.
    struct line {
        char *global, *shared;
        int begin, end, bytes;

        // Up to `spare_before` and `spare_after` bytes around it may be copied too.
        DEVICE line(char *in_global, char *in_shared, int length, int spare_before = 0,
                    int spare_after = 0)
            : global(in_global), shared(in_shared), bytes(length) {
            const int head = static_cast<int>(reinterpret_cast<uintptr_t>(global) % 16),
                      tail = (head + bytes) % 16;
            begin = head <= spare_before ? -head : 16 - head;
            end = bytes + (tail && 16 - tail <= spare_after ? 16 - tail : -tail);
        }

        DEVICE void copy_edge(bool is_end, char *to, const char *from) const {
            const int first = is_end ? max(end, begin) : 0,
                      last = is_end ? bytes : min(begin, bytes);
            uint16_t words[7] = {};
            UNROLL
            for (int i = 0; i < 7; i++)
                if (first + 2 * i < last)
                    words[i] = reinterpret_cast<const uint16_t *>(from + first)[i];
            UNROLL
            for (int i = 0; i < 7; i++)
                if (first + 2 * i < last)
                    reinterpret_cast<uint16_t *>(to + first)[i] = words[i];
        }
    };

    DEVICE line line_of(int number, int slot) const {
        const int size = bytes_of(type_of(AT_X));
        char *const data = plan.g.data[slot], *const first = memory + head_of(corner);
        if (plan.filling == ONE_LINE)
            return {data + corner.of[slot], first, groups * packs * PACK * size};
        if (plan.filling == LINES_ACROSS)
            return {data + corner.of[slot] + number * plan.packs.given.stride[0][slot],
                    first + number * plan.pack_pitch, groups * size, min(before, 8) * size,
                    min(plan.run - before - groups, 8) * size};
        const offsets start = start_of(plan.groups.at(first_group + number));
        return {data + start.of[slot], memory + number * plan.group_pitch + head_of(start),
                packs * PACK * size};
    }

    DEVICE void copy_lines_in() const {
        const int lines = plan.filling == ONE_LINE       ? 1
                          : plan.filling == LINES_ACROSS ? packs
                                                         : groups;
        const int thread = static_cast<int>(threadIdx.x), width = 1 << plan.line_shift;
        ROLLED
        for (int i = thread >> plan.line_shift; i < lines; i += plan.threads >> plan.line_shift) {
            const line l = line_of(i, AT_X);
            ROLLED
            for (int byte = l.begin + 16 * (thread & (width - 1)); byte < l.end; byte += 16 * width)
                copy_async(shared_address(l.shared + byte), l.global + byte, 16);
        }
        commit_copies();
        ROLLED
        for (int edge = thread; plan.is_ragged && edge < 2 * lines; edge += plan.threads) {
            const line l = line_of(edge / 2, AT_X);
            l.copy_edge(edge % 2, l.shared, l.global);
        }
        await_copies<0>();
        __syncthreads();
    }

    DEVICE void copy_line_out() const {
        const line l = line_of(0, AT_OUT);
        __syncthreads();
        if ((reinterpret_cast<uintptr_t>(l.global) - shared_address(l.shared)) % 16) {
            using T = std::conditional_t<TYPE == MULACC_F32, uint32_t, uint16_t>;
            _Pragma("unroll 4") for (int byte = sizeof(T) * threadIdx.x; byte < l.bytes;
                                     byte += sizeof(T) * plan.threads) *
                reinterpret_cast<T *>(l.global + byte) =
                *reinterpret_cast<const T *>(l.shared + byte);
            return;
        }
        ROLLED
        for (int byte = l.begin + 16 * threadIdx.x; byte < l.end; byte += 16 * plan.threads)
            *reinterpret_cast<uint4 *>(l.global + byte) =
                *reinterpret_cast<const uint4 *>(l.shared + byte);
        if (threadIdx.x < 2)
            l.copy_edge(threadIdx.x, l.global, l.shared);
    }

    // Fills in this thread's elements of the group in hand.
    template <bool MAY_ADD> DEVICE void load_own() const {
        constexpr int LOADS = !TYPE       ? 1
                              : PACK == 1 ? 8
                                          : 2,
                      COUNT = LOADS * PACK,
                      SOME = PACK == 8 ? PACK : COUNT; // Registers hold no more as f32.
        const bool adds = MAY_ADD && plan.filling == BY_ADDING;
        ROLLED
        for (int first = rank; first < count; first += LOADS << plan.size_shift) {
            const int present = ((count - first - 1) >> plan.size_shift) + 1;
            const auto in = places(first);
            const auto fetch = [&](int slot) {
                return fetched<PACK, COUNT>(type_of(slot), broadcasts(slot), present, in(slot));
            };
            const auto put = [&](const auto &x, int skipped, auto where) {
                store_packs<PACK>(x, type_of(AT_X), present - skipped,
                                  [&](int i) { return where(skipped + i); });
            };
            if (!adds) {
                float x[COUNT];
                fetch(AT_X).unpack(x);
                put(x, 0, held_packs(first));
                continue;
            }
            const auto addend = fetch(AT_ADDEND), residual = fetch(AT_RESIDUAL);
            UNROLL
            for (int done = 0; done < COUNT; done += SOME) {
                float x[SOME], y[SOME];
                addend.unpack(x, done);
                residual.unpack(y, done);
                UNROLL
                for (int i = 0; i < SOME; i++)
                    x[i] += y[i];
                put(x, done / PACK, in(AT_X));
                put(x, done / PACK, held_packs(first));
            }
        }
    }

    // ---- Passes over the group in hand ----

    template <int COUNT, class Work> DEVICE void visit(int first, Work work) const {
        float x[COUNT];
        load_packs<PACK>(x, type_of(AT_X), false, COUNT / PACK, held_packs(first));
        work(x, first);
    }

    // Calls work(x, first) with arrays of this thread's elements, and the number of their first
    // pack.
    template <int MOST = PACKS, class Work> DEVICE void pass(Work work) const {
        int first = rank;
        if constexpr (MOST > 1) {
            ROLLED
            for (; first + ((MOST - 1) << plan.size_shift) < count;
                 first += MOST << plan.size_shift)
                visit<MOST * PACK>(first, work);
        }
        ROLLED
        for (; first < count; first += 1 << plan.size_shift)
            visit<PACK>(first, work);
    }

    // Calls work(x, load), where load(slot, y) gives another operand's elements, and stores x.
    template <int MOST = PLACES, class Work> DEVICE void map(Work work) const {
        pass<MOST>([&](auto &x, int first) {
            constexpr int PRESENT = sizeof x / sizeof *x / PACK;
            const auto in = places(first);
            work(x, [&](int slot, auto &y) {
                load_packs<PACK>(y, type_of(slot), broadcasts(slot), PRESENT, in(slot));
            });
            if (TYPE && PACK == 1 && plan.writes_back)
                store_packs<PACK>(x, type_of(AT_OUT), PRESENT, held_packs(first));
            else
                store_packs<PACK>(x, type_of(AT_OUT), PRESENT, in(AT_OUT));
        });
    }
};

// The statistics of a group's parts. A few are merged by each thread, and more by a team.
struct part_statistics {
    const tile_plan &plan;
    const double2 *first; // In a cluster, each block has its own at this address.
    int rank;

    DEVICE bool are_few() const { return plan.parts.by <= LARGEST_CLUSTER; }

    // Returns the join of term(statistics, elements) over the parts.
    template <class V, class Term, class Join> DEVICE V fold(V x, Term term, Join both) const {
        const int parts = static_cast<int>(plan.parts.by), shift = are_few() ? 0 : plan.size_shift;
        _Pragma("unroll 4") for (int i = are_few() ? 0 : rank; i < parts; i += 1 << shift) {
            const double2 *at = first + i;
#if __CUDA_ARCH__ >= 900
            if (plan.in_cluster)
                at = static_cast<const double2 *>(__cluster_map_shared_rank(first, i));
#endif
            const int packs = min(plan.part_length, plan.length - i * plan.part_length);
            x = both(x, term(*at, packs * plan.pack));
        }
        return are_few() ? x : join_team(x, both, plan.size_shift, plan.spacing_shift);
    }
};

// An Operator has measure(tile), which returns the statistics of the part in hand in 16 bytes;
// merge(part_statistics), which returns those of the group; and apply(tile, statistics). One that
// IS_NORM may have weights and addends.
template <class Operator, mulacc_type TYPE, int PACK>
__global__
__launch_bounds__(LARGEST_BLOCK) void tile_kernel(const __grid_constant__ tile_plan plan) {
    __shared__ double2 exchanged[32];
    tile<TYPE, PACK> t(plan);
    await_inputs();
    if (plan.phase != MERGE && plan.filling < BY_THREADS)
        t.copy_lines_in();
    ROLLED
    for (int first = 0; first < t.groups; first += plan.threads >> plan.size_shift) {
        t.take_group(first + t.team);
        if (plan.phase != MERGE && plan.filling >= BY_THREADS)
            t.template load_own<Operator::IS_NORM>();
        double2 statistics = {};
        if (plan.phase <= MEASURE)
            statistics = Operator::measure(t);
        if (plan.parts.by > 1) {
            const bool leads = t.rank == 0 && t.count;
            double2 *const own = plan.in_cluster
                                     ? exchanged + t.group - t.first_group
                                     : plan.statistics + int64_t{t.group} * (plan.parts.by + 1);
            if (plan.phase <= MEASURE && leads)
                own[plan.in_cluster ? 0 : t.part] = statistics;
#if __CUDA_ARCH__ >= 900
            if (plan.in_cluster) {
                __cluster_barrier_arrive();
                __cluster_barrier_wait();
            }
#endif
            if (plan.in_cluster || plan.phase == MERGE)
                statistics = Operator::merge(part_statistics{plan, own, t.rank});
            if (plan.phase == MERGE && leads)
                own[plan.parts.by] = statistics;
            if (plan.phase == MEASURE || plan.phase == MERGE)
                return;
            if (plan.phase == APPLY)
                statistics = own[plan.parts.by];
        }
        Operator::apply(t, statistics);
    }
    if (TYPE && PACK == 1 && plan.writes_back)
        t.copy_line_out();
#if __CUDA_ARCH__ >= 900
    if (plan.in_cluster) { // A block's memory must last until the others have read it.
        __cluster_barrier_arrive_relaxed();
        __cluster_barrier_wait();
    }
#endif
}

// Borrows the memory for statistics, if the plan needs any.
mulacc_status reserve_statistics(session &s, tile_plan &plan);
mulacc_status launch_tiles(const session &s, tile_plan plan, void (*kernel)(tile_plan));

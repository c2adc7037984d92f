// What the warp-specialised kernels share: a ring of slots in shared memory, which producers fill
// and consumers empty, and the steps by which a thread block sets that up.
#pragma once

#include "backends/cuda/gemm/hopper.cuh"

// One thread's position in a ring of `count` slots. Each has one barrier that says it is full and
// one that says it is empty.
struct ring_position {
    uint32_t barriers, index = 0, parity = 0;

    DEVICE uint32_t full() const { return barriers + 16 * index; }
    DEVICE uint32_t empty() const { return full() + 8; }
    DEVICE void await_full() const { barrier_wait(full(), parity); }
    DEVICE void await_empty() const { barrier_wait(empty(), parity ^ 1); }

    DEVICE void advance(uint32_t count) {
        parity ^= index == count - 1;
        index = index == count - 1 ? 0 : index + 1;
    }

    DEVICE void skip(uint32_t slots, uint32_t count) {
        const uint32_t laps = (index + slots) / count;
        parity ^= laps & 1;
        index += slots - laps * count;
    }

    // One warp calls this, with a constant count. The instruction takes uniform registers, so lanes
    // that made a barrier each would go one by one, with a fence for each.
    DEVICE void init(int count, int fillers, int emptiers) const {
        if (elected()) {
            UNROLL
            for (int i = 0; i < 2 * count; i++)
                barrier_init(barriers + 8 * i, i % 2 ? emptiers : fillers);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }

    // A producer calls this last. The other blocks of its cluster arrive on its barriers until they
    // have emptied every slot.
    DEVICE void outlast_cluster(int count, int cluster) {
        ROLLED
        for (int i = 0; i < count && cluster > 1; i++, advance(count))
            await_empty();
    }
};

// Tells the producer in each block of the cluster that this warp has finished with a slot. Those
// blocks are the ones from `first` on.
DEVICE void release(uint32_t empty, int cluster, int first = 0) {
    if (threadIdx.x % 32 < cluster)
        barrier_arrive(empty, first + threadIdx.x % 32);
}

// Does what `multicast_box` does. What is read only once is the first to leave L2, and an H200 then
// reads it faster from memory.
DEVICE void multicast_box(uint32_t to, const CUtensorMap &map, int4 at, uint32_t barrier,
                          uint16_t blocks, bool is_read_once) {
    uint64_t usual, once;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(usual));
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(once));
    const uint64_t policy = is_read_once ? once : usual;
    if (blocks)
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes."
            "multicast::cluster.L2::cache_hint [%0], [%1, {%2,%3,%4,%5}], [%6], %7, %8;" ::"r"(to),
            "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier), "h"(blocks),
            "l"(policy)
            : "memory");
    else
        asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".L2::cache_hint [%0], [%1, {%2,%3,%4,%5}], [%6], %7;" ::"r"(to),
                     "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(barrier),
                     "l"(policy)
                     : "memory");
}

// Reading the lane's number anew keeps what follows from it out of the registers of the main loop.
DEVICE int fresh_lane() {
    int lane;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
    __builtin_assume(lane >= 0 && lane < 32);
    return lane;
}

// Waits until the barriers of every block in the cluster have been made.
DEVICE void await_barriers(int cluster) {
    if (cluster > 1)
        cluster_sync();
    else
        __syncthreads();
}

// Lets two warp groups take turns on the Tensor Cores, with group 0 first. Each waits on a named
// barrier, and those before the first are `group_sync`'s.
struct turns {
    static constexpr int FIRST = 3;

    int own; // or 0 if they take none

    DEVICE turns(bool are_taken, int group) : own(are_taken ? FIRST + group : 0) {
        if (group)
            pass();
    }

    DEVICE void take(bool now = true) const {
        asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p bar.sync %0, 256;}" ::"r"(own),
                     "r"(int{own && now})
                     : "memory");
    }
    DEVICE void pass() const {
        asm volatile("{.reg .pred p; setp.ne.b32 p, %0, 0; @p bar.arrive %1, 256;}" ::"r"(own),
                     "r"(2 * FIRST + 1 - own)
                     : "memory");
    }
};

// Each of three warp groups starts with 168 registers a thread. The producers keep so many, and the
// two groups of consumers take the rest.
template <int KEPT> struct register_trade {
    static DEVICE void give() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(KEPT)); }
    static DEVICE void take() {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"((3 * 168 - KEPT) / 2));
    }
};

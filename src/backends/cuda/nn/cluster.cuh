// On Hopper the blocks of a cluster run together, and can read each other's shared memory. So they
// can join their sums without a second launch. Elsewhere no kernel may call these.
#pragma once

#include "backends/cuda/runtime/values.cuh"

// Returns the most blocks that a cluster may have. Disabling wgmma stands for an older GPU.
inline int largest_cluster(const session &s) { return s.has_wgmma() ? 8 : 1; }

// The two halves of a barrier for all the cluster's threads.
DEVICE void arrive_in_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive();
#endif
}
DEVICE void await_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_wait();
#endif
}

// A block must not end while another may still read its memory. So a thread calls this once it has
// used what it read, and await_cluster at its end.
DEVICE void leave_cluster() {
#if __CUDA_ARCH__ >= 900
    __cluster_barrier_arrive_relaxed();
#endif
}

// Returns the same place in the shared memory of one of the cluster's blocks.
template <class T> DEVICE const T *in_block(const T *own, [[maybe_unused]] int block) {
#if __CUDA_ARCH__ >= 900
    return static_cast<const T *>(__cluster_map_shared_rank(own, block));
#else
    return own;
#endif
}

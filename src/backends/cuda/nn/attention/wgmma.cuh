// The two warp-group products of attention, for 64 rows and 16 steps.
#pragma once

#include "backends/cuda/gemm/hopper.cuh"

// Every operand but the accumulators comes first and is marked as written, so that the numbers of
// all the operands are the same for any count of accumulators.
// clang-format off
#define SCORES(n, count, type)                                                                     \
    asm volatile("{.reg .pred adds; setp.ne.b32 adds, %2, 0; wgmma.mma_async.sync.aligned.m64n" #n \
                 "k16.f32." type "." type " {" NAMES_##count "}, %0, %1, adds, 1, 1, 0, 0;}"       \
                 : "+l"(q), "+l"(k), "+r"(adds), ACC_##count("+f"))
#define VALUES(n, count, type, a)                                                                  \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type                   \
                 " {" NAMES_##count "}, {%1, %2, " a "}, %0, 1, 1, 1, 1;"                          \
                 : "+l"(v), "+r"(w[0]), "+r"(w[1]), ACC_##count("+f") : "r"(w[2]), "r"(w[3]))

// d = q k^T, or with `adds` d + q k^T. Both operands are descriptors of shared memory.
template <class T, int COUNT> DEVICE void multiply_keys(float (&d)[COUNT], uint64_t q, uint64_t k, int adds) {
    constexpr bool F16 = std::is_same_v<T, __half>;
    static_assert(COUNT == 32 || COUNT == 40 || COUNT == 48 || COUNT == 64 || COUNT == 88);
    if constexpr (COUNT == 32) { if constexpr (F16) SCORES(64, 32, "f16"); else SCORES(64, 32, "bf16"); }
    if constexpr (COUNT == 40) { if constexpr (F16) SCORES(80, 40, "f16"); else SCORES(80, 40, "bf16"); }
    if constexpr (COUNT == 48) { if constexpr (F16) SCORES(96, 48, "f16"); else SCORES(96, 48, "bf16"); }
    if constexpr (COUNT == 64) { if constexpr (F16) SCORES(128, 64, "f16"); else SCORES(128, 64, "bf16"); }
    if constexpr (COUNT == 88) { if constexpr (F16) SCORES(176, 88, "f16"); else SCORES(176, 88, "bf16"); }
}

// d += w v, where the weights are four words in registers, and v lies with a row for each step.
template <class T, int COUNT> DEVICE void multiply_values(float (&d)[COUNT], uint32_t *w, uint64_t v) {
    constexpr bool F16 = std::is_same_v<T, __half>;
    static_assert(COUNT == 32 || COUNT == 48 || COUNT == 64 || COUNT == 96 || COUNT == 128);
    if constexpr (COUNT == 32) { if constexpr (F16) VALUES(64, 32, "f16", "%35, %36"); else VALUES(64, 32, "bf16", "%35, %36"); }
    if constexpr (COUNT == 48) { if constexpr (F16) VALUES(96, 48, "f16", "%51, %52"); else VALUES(96, 48, "bf16", "%51, %52"); }
    if constexpr (COUNT == 64) { if constexpr (F16) VALUES(128, 64, "f16", "%67, %68"); else VALUES(128, 64, "bf16", "%67, %68"); }
    if constexpr (COUNT == 96) { if constexpr (F16) VALUES(192, 96, "f16", "%99, %100"); else VALUES(192, 96, "bf16", "%99, %100"); }
    if constexpr (COUNT == 128) { if constexpr (F16) VALUES(256, 128, "f16", "%131, %132"); else VALUES(256, 128, "bf16", "%131, %132"); }
}
// clang-format on

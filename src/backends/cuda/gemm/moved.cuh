// Steps a pointer in a main loop, where every instruction counts.
#pragma once

#include "backends/cuda/gemm/gemm.cuh"

// Moves a pointer by `count` times `bytes`. ptxas makes one instruction of this pair, and up to
// three of mad.wide.
template <class Integer> DEVICE const char *moved(const char *from, Integer count, Integer bytes) {
    static_assert(sizeof(Integer) == 4);
#define MOVE(type)                                                                                 \
    asm("{.reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc." type " low, %1, %2, low;"      \
        "madc.hi." type " high, %1, %2, high; mov.b64 %0, {low, high};}"                           \
        : "+l"(from)                                                                               \
        : "r"(count), "r"(bytes))
    if constexpr (std::is_signed_v<Integer>)
        MOVE("s32");
    else
        MOVE("u32");
#undef MOVE
    return from;
}

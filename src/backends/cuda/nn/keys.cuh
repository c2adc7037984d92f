// What the operators that select elements share: keys that order them, and writing results.
#pragma once

#include "backends/cuda/nn/loops.cuh"

constexpr uint32_t SIGN_BIT = 1U << 31;

DEVICE bool wants_least(int function) {
    return function == MULACC_REDUCE_MIN || function == MULACC_REDUCE_ARGMIN ||
           function == DEVICE_LEAST;
}

// Ranks order as the numbers do, and the two zeros have the same.
DEVICE uint32_t rank_of(float number) {
    const uint32_t bits = __float_as_uint(number + 0.0F);
    return bits & SIGN_BIT ? ~bits : bits | SIGN_BIT;
}
DEVICE float with_rank(uint32_t rank) {
    return __uint_as_float(rank & SIGN_BIT ? rank & ~SIGN_BIT : ~rank);
}

// A key orders a group's elements as a selection wants them, the best greatest, and no two are
// equal. From the top, it has the rank, and the element's number, inverted. Its last bit is the
// sign, which tells the zeros apart. 0 is no element's key.
struct key_format {
    int function;

    // A 16-bit type and a short group need fewer bits, which saves a radix select some passes.
    uint32_t rank_mask = ~0U, number_mask = INT32_MAX;
    int number_shift = 1;

    DEVICE uint64_t key_of(float x, uint32_t number) const {
        constexpr uint32_t NAN_FIRST = 0xffff0000, NAN_LAST = 0x10000;
        const uint32_t rank = isnan(x) ? (function == DEVICE_LEAST ? NAN_LAST : NAN_FIRST)
                                       : rank_of(wants_least(function) ? -x : x);
        return uint64_t{rank & rank_mask} << 32 | uint64_t{~number & number_mask} << number_shift |
               __float_as_uint(x) >> 31;
    }

    DEVICE int number_in(uint64_t key) const {
        return static_cast<int>(~static_cast<uint32_t>(key >> number_shift) & number_mask);
    }

    DEVICE float value_in(uint64_t key) const {
        const uint32_t bits = __float_as_uint(with_rank(static_cast<uint32_t>(key >> 32)));
        return __uint_as_float((bits & rank_mask & ~SIGN_BIT) | static_cast<uint32_t>(key) << 31);
    }
};

DEVICE void write_value(const device_groups &g, int64_t offset, float x) {
    const float v[] = {x};
    store_packs<1>(v, g.type[AT_OUT], 1, [&](int) { return g.data[AT_OUT] + offset; });
}

DEVICE void write_index(const device_groups &g, int slot, int64_t offset, int index) {
    if (g.type[slot] == MULACC_S64)
        *reinterpret_cast<int64_t *>(g.data[slot] + offset) = index;
    else
        *reinterpret_cast<int32_t *>(g.data[slot] + offset) = index;
}

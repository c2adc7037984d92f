// Moves elements of any type between global memory and values in registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <type_traits>

#include "backends/cuda/runtime/runtime.cuh"
#include "mulacc/tensor.h"

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

__host__ __device__ inline bool is_nibble(mulacc_type type) {
    return type == MULACC_S4 || type == MULACC_U4;
}
__host__ __device__ inline bool is_byte(mulacc_type type) {
    return type == MULACC_S8 || type == MULACC_U8;
}
__host__ __device__ inline bool is_half(mulacc_type type) {
    return type == MULACC_BF16 || type == MULACC_F16;
}
__host__ __device__ inline bool is_code(mulacc_type type) {
    return is_nibble(type) || is_byte(type);
}

// Returns the stride between adjacent elements.
__host__ __device__ inline int bytes_of(mulacc_type type) {
    return is_code(type) ? 1 : is_half(type) ? 2 : type == MULACC_F64 || type == MULACC_S64 ? 8 : 4;
}

inline int bits_of(mulacc_type type) { return is_nibble(type) ? 4 : 8 * bytes_of(type); }
inline int elements_per_byte(mulacc_type type) { return is_nibble(type) ? 2 : 1; }

__host__ __device__ inline float lowest_code(mulacc_type type) {
    return type == MULACC_S8 ? -128 : type == MULACC_S4 ? -8 : 0;
}
__host__ __device__ inline float highest_code(mulacc_type type) {
    return lowest_code(type) + (is_nibble(type) ? 15 : 255);
}

// Rounds to nearest even. A NaN stays one.
DEVICE float to_tf32(float x) {
    const uint32_t bits = __float_as_uint(x);
    return __uint_as_float((isnan(x) ? bits | 0x400000 : bits + 0xfff + (bits >> 13 & 1)) &
                           0xffffe000);
}

template <class V, class T> DEVICE V value_of(T x) {
    if constexpr (std::is_arithmetic_v<T>)
        return static_cast<V>(x);
    else
        return static_cast<V>(static_cast<float>(x));
}

// Rounds two values to a 16-bit T, the first in the low half.
template <class T> DEVICE uint32_t pack_pair(float low, float high) {
    uint32_t word;
    if constexpr (std::is_same_v<T, __half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}

template <class T, class V, int R>
DEVICE void load_as(const char *from, int64_t step, int count, V (&v)[R]) {
    UNROLL
    for (int i = 0; i < R; i++, from += i < count ? step : 0)
        v[i] = value_of<V>(*reinterpret_cast<const T *>(from));
}

// Loads `count` elements, `step` apart. The rest of `v` repeats the last. Only an f64 V may read
// f64.
template <class V, int R>
DEVICE void load(const char *data, mulacc_type type, int64_t offset, int64_t step, int count,
                 V (&v)[R]) {
    constexpr bool real = std::is_floating_point_v<V>;
    if (std::is_same_v<V, double> && type == MULACC_F64) {
        load_as<double>(data + offset, step, count, v);
    } else if (real && (type == MULACC_F32 || type == MULACC_TF32)) {
        load_as<float>(data + offset, step, count, v);
    } else if (real && type == MULACC_BF16) {
        load_as<__nv_bfloat16>(data + offset, step, count, v);
    } else if (real && type == MULACC_F16) {
        load_as<__half>(data + offset, step, count, v);
    } else if (type == MULACC_S32) {
        load_as<int32_t>(data + offset, step, count, v);
    } else {
        const int half = is_nibble(type), mask = half ? 15 : 255,
                  sign = -static_cast<int>(lowest_code(type));
        UNROLL
        for (int i = 0; i < R; i++, offset += i < count ? step : 0)
            v[i] = static_cast<V>(
                ((static_cast<uint8_t>(data[offset >> half]) >> 4 * (offset & half) & mask) ^
                 sign) -
                sign);
    }
}

template <class V> DEVICE V load_one(const char *data, mulacc_type type, int64_t offset) {
    V v[1];
    load(data, type, offset, 0, 1, v);
    return v[0];
}

template <class V, int R, class Encode>
DEVICE void store_as(char *to, int64_t step, int count, const V (&v)[R], Encode encode) {
    UNROLL
    for (int i = 0; i < R; i++, to += step)
        if (i < count)
            *reinterpret_cast<decltype(encode(v[0])) *>(to) = encode(v[i]);
}

// A V that is not f32 has the type of the elements. For an 8-bit type the values are whole.
template <class V, int R>
DEVICE void store(char *to, mulacc_type type, int64_t step, int count, const V (&v)[R]) {
    if constexpr (std::is_same_v<V, float>) {
        const float low = lowest_code(type), high = highest_code(type);
        if (type == MULACC_BF16)
            return store_as(to, step, count, v, [](float x) { return __float2bfloat16_rn(x); });
        if (type == MULACC_F16)
            return store_as(to, step, count, v, [](float x) { return __float2half_rn(x); });
        if (type == MULACC_TF32)
            return store_as(to, step, count, v, [](float x) { return to_tf32(x); });
        if (is_byte(type))
            return store_as(to, step, count, v, [=](float x) {
                return static_cast<uint8_t>(__float2int_rn(fminf(fmaxf(x, low), high)));
            });
    }
    store_as(to, step, count, v, [](V x) { return x; });
}

DEVICE void check_scale(float scale, int *faults) {
    if (!(scale > 0 && scale <= FLT_MAX))
        faults[BAD_SCALE] = 1;
}

DEVICE void check_zero(float zero, mulacc_type codes, int *faults) {
    if (is_code(codes) && (zero < lowest_code(codes) || zero > highest_code(codes)))
        faults[BAD_ZERO_POINT] = 1;
}

// Divides a number under 2^31 by multiplying.
struct divisor {
    uint32_t by = 1, magic = 0, shift = 0;

    divisor() = default;
    explicit divisor(int64_t number) : by(static_cast<uint32_t>(std::max<int64_t>(number, 1))) {
        while (uint64_t{1} << shift < by)
            shift++;
        magic = static_cast<uint32_t>((((uint64_t{1} << shift) - by) << 32) / by + 1);
    }

    // Returns the remainder, and leaves the quotient.
    DEVICE int take(int &number) const {
        const uint32_t whole = number;
        number = static_cast<int>((__umulhi(whole, magic) + whole) >> shift);
        return static_cast<int>(whole - number * by);
    }
};

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes, or if `bytes` is 0 to write as many zeros.
DEVICE void copy_async(uint32_t to, const char *from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
                 : "memory");
}

// Does the same for 0 to 16 bytes. The instruction could do that, but would count as reading
// all 16.
DEVICE void copy_some(uint32_t to, const char *from, int bytes) {
    if (bytes % 16 == 0)
        return copy_async(to, from, bytes);
    ROLLED
    for (int i = 0; i < 16; i++)
        asm volatile("st.shared.u8 [%0], %1;" ::"r"(to + i), "r"(i < bytes ? int{from[i]} : 0)
                     : "memory");
}

DEVICE int64_t load_index(const char *at, mulacc_type type) {
    return type == MULACC_S64 ? *reinterpret_cast<const int64_t *>(at)
                              : *reinterpret_cast<const int32_t *>(at);
}

// The shuffle tells ptxas that the lanes agree, so it drops its code for a warp that has diverged.
DEVICE int warp_number() {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    __builtin_assume(warp >= 0);
    return warp;
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

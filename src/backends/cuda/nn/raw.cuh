// Packs that stay in registers as they lay in memory. A kernel that knows their type can load
// several operands before it waits for any, and 16-bit types take half the registers.
#pragma once

#include "backends/cuda/nn/loops.cuh"

// Stands for f32, bf16 or f16, which is then told at run time. Its packs have one element.
struct any_float {
    uint32_t bits;
};

template <class T> constexpr mulacc_type type_for(mulacc_type told) {
    return std::is_same_v<T, float>           ? MULACC_F32
           : std::is_same_v<T, __nv_bfloat16> ? MULACC_BF16
           : std::is_same_v<T, __half>        ? MULACC_F16
                                              : told;
}

// COUNT adjacent elements, aligned as alignment_of says. A T of uint8_t is s8 or u8, as told.
template <class T, int COUNT> struct raw_pack {
    using element = T;
    static constexpr int N = COUNT, BYTES = N * sizeof(T);
    uint32_t word[div_up(BYTES, 4)];

    DEVICE void load(const char *from, mulacc_type type) {
        if constexpr (std::is_same_v<T, any_float>)
            word[0] = type == MULACC_F32 ? *reinterpret_cast<const uint32_t *>(from)
                                         : *reinterpret_cast<const uint16_t *>(from);
        else if constexpr (BYTES == 1)
            word[0] = *reinterpret_cast<const uint8_t *>(from);
        else if constexpr (BYTES == 2)
            word[0] = *reinterpret_cast<const uint16_t *>(from);
        else
            load_words<std::conditional_t<BYTES == 4, uint32_t,
                                          std::conditional_t<BYTES == 8, uint2, uint4>>>(from);
    }

    DEVICE float at(int i, [[maybe_unused]] mulacc_type type) const {
        const uint32_t bits = word[i * sizeof(T) / 4];
        const auto half = [&] { return __half2float(__ushort_as_half(bits >> i % 2 * 16)); };
        if constexpr (std::is_same_v<T, any_float>)
            return type == MULACC_F16 ? half()
                                      : __uint_as_float(bits << (type == MULACC_F32 ? 0 : 16));
        else if constexpr (std::is_same_v<T, __nv_bfloat16>)
            return __uint_as_float(i % 2 ? bits & 0xffff0000 : bits << 16);
        else if constexpr (std::is_same_v<T, __half>)
            return half();
        else if constexpr (std::is_same_v<T, float>)
            return __uint_as_float(bits);
        else // A byte in the low bits of 2^23 needs no conversion, which is a slow instruction.
            return __uint_as_float(__byte_perm(bits ^ (type == MULACC_S8 ? 0x80808080 : 0),
                                               0x4b000000, 0x7440 + i % 4)) -
                   (type == MULACC_S8 ? 0x1p23F + 128 : 0x1p23F);
    }

    DEVICE static void store(char *to, mulacc_type type, const float (&v)[N]) {
        store_packs<N>(v, type_for<T>(type), 1, [=](int) { return to; });
    }

  private:
    template <class Wide> DEVICE void load_words(const char *from) {
        Wide wide[BYTES / sizeof(Wide)];
        UNROLL
        for (unsigned i = 0; i < BYTES / sizeof(Wide); i++)
            wide[i] = reinterpret_cast<const Wide *>(from)[i];
        memcpy(word, wide, BYTES);
    }
};

using any_element = raw_pack<any_float, 1>;

// Returns how many elements of this type fill 16 bytes.
inline int full_pack(mulacc_type type) { return 16 / bytes_of(type); }

// Returns pick(raw_pack), for a pack that has one element, four of f32, or HALVES of a 16-bit type.
// `is_mixed` says that other operands have other types, and then the pack has one element.
template <int HALVES = 8, class Pick>
auto for_raw_pack(mulacc_type type, bool is_mixed, int pack, Pick pick) {
    const auto of = [&](auto element) {
        using T = decltype(element);
        return pack == 1 ? pick(raw_pack<T, 1>{})
                         : pick(raw_pack < T, sizeof(T) == 4 ? 4 : HALVES > {});
    };
    return is_mixed              ? pick(any_element{})
           : type == MULACC_F32  ? of(float{})
           : type == MULACC_BF16 ? of(__nv_bfloat16{})
                                 : of(__half{});
}

// Returns whether any of the first `slots` is present with a type other than X's.
template <class Problem> bool has_mixed_types(const Problem &p, int slots) {
    for (int slot = 0; slot < slots; slot++)
        if (p.data[slot] && p.data[AT_X] && p.type[slot] != p.type[AT_X])
            return true;
    return false;
}

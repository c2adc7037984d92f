// Finds each operand's element at a position of nested loops, and moves packs of elements between
// memory and registers. A pack is one element, or four or eight that are adjacent and aligned.
// Each thread needs 16 bytes in a load to keep enough in flight, so 16-bit types take eight.
#pragma once

#include "backends/cuda/runtime/values.cuh"
#include "nn/device.h"

template <int VALUE> using constant = std::integral_constant<int, VALUE>;

// Memory is read and written in sectors of this size.
constexpr int SECTOR_BYTES = 32;

// Returns the widest pack for which `fits(pack)` holds.
template <class Fits> int widest_pack(mulacc_type type, Fits fits) {
    return is_half(type) && fits(8) ? 8 : fits(4) ? 4 : 1;
}

// Returns pick(pack), with the pack as a constant.
template <class Pick> auto for_pack(int pack, Pick pick) {
    return pack == 8 ? pick(constant<8>{}) : pack == 4 ? pick(constant<4>{}) : pick(constant<1>{});
}

// A thread that only maps elements has this many packs in flight for each input.
constexpr int packs_for(int pack) { return pack == 1 ? 4 : 2; }

inline int alignment_of(int pack, mulacc_type type) { return std::min(pack * bytes_of(type), 16); }

inline bool is_aligned(const char *data, int bytes) {
    return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

// Returns the least shift for which 1 << shift reaches `count`, or else `most`.
inline int shift_for(int64_t count, int most) {
    int shift = 0;
    while (int64_t{1} << shift < std::min<int64_t>(count, most))
        shift++;
    return shift;
}

inline void swap_axes(device_loops &l, int one, int other) {
    std::swap(l.size[one], l.size[other]);
    std::swap(l.stride[one], l.stride[other]);
}

// Puts the loops in a slot's order in memory, with those along which it broadcasts last.
inline void sort_axes(device_loops &l, int slot) {
    const auto distance = [&](int axis) {
        return static_cast<uint64_t>(std::abs(l.stride[axis][slot]) - 1);
    };
    for (int sorted = 1; sorted < l.rank; sorted++)
        for (int axis = sorted; axis && distance(axis) < distance(axis - 1); axis--)
            swap_axes(l, axis, axis - 1);
}

struct offsets {
    int64_t of[DEVICE_SLOTS];
};

struct loops {
    device_loops given;
    divisor size[MULACC_MAX_RANK];

    loops() = default;
    explicit loops(const device_loops &l) : given(l) {
        for (int i = 0; i < l.rank; i++)
            size[i] = divisor(l.size[i]);
    }

    // The compiler drops the slots that a caller does not read.
    DEVICE offsets at(int number, offsets from = {}) const {
        const auto move = [&](int axis, int digit) {
            UNROLL
            for (int slot = 0; slot < DEVICE_SLOTS; slot++)
                from.of[slot] += digit * given.stride[axis][slot];
        };
        if (given.rank <= 1) {
            move(0, number);
            return from;
        }
        move(0, size[0].take(number));
        if (given.rank == 2) {
            move(1, number);
            return from;
        }
        ROLLED
        for (int i = 1; i < given.rank; i++)
            move(i, size[i].take(number));
        return from;
    }
};

// Returns whether every stride of a slot, from axis `first` on, keeps a pack aligned.
inline bool keeps_alignment(const device_loops &l, int first, int slot, mulacc_type type,
                            int pack) {
    for (int axis = first; axis < l.rank; axis++)
        if (l.stride[axis][slot] % alignment_of(pack, type))
            return false;
    return true;
}

// Returns whether packs along the first axis can reach an operand, which may be absent. One
// that broadcasts along that axis fills its pack from one element.
inline bool takes_packs(const device_loops &l, int slot, const char *data, mulacc_type type,
                        int pack) {
    return !data || l.stride[0][slot] == 0 ||
           (l.stride[0][slot] == bytes_of(type) && keeps_alignment(l, 1, slot, type, pack) &&
            is_aligned(data, alignment_of(pack, type)));
}

// Returns the same loops with packs, not elements, along the first axis.
inline device_loops in_packs(device_loops l, int pack) {
    l.count /= pack;
    l.size[0] /= pack;
    for (int64_t &stride : l.stride[0])
        stride *= pack;
    return l;
}

// Returns the low or the high one of two 16-bit T.
template <class T> DEVICE float half_of(uint32_t pair, int is_high) {
    if constexpr (std::is_same_v<T, __half>)
        return __half2float(__ushort_as_half(static_cast<uint16_t>(pair >> 16 * is_high)));
    else
        return __uint_as_float(is_high ? pair & 0xffff0000 : pair << 16);
}

// The first `present` packs of an operand, of which pack i is at where(i). The others are zeros.
// Nothing waits for them until `unpack`, so the loads of several operands overlap.
template <int PACK, int COUNT> struct fetched {
    uint32_t words[COUNT] = {}; // A 16-bit pack takes the first half of its words.
    mulacc_type type;

    template <class Where>
    DEVICE fetched(mulacc_type of_type, bool broadcasts, int present, Where where) : type(of_type) {
        if (PACK > 1 && broadcasts)
            fill(present, where);
        else if (type == MULACC_F32)
            fetch<4 * PACK>(present, where);
        else
            fetch<2 * PACK>(present, where);
    }

    template <int BYTES, class Where> DEVICE void fetch(int present, Where where) {
        UNROLL
        for (int i = 0; i < COUNT / PACK; i++) {
            if (i >= present)
                continue;
            const char *const from = where(i);
            uint32_t *const to = words + i * PACK;
            if constexpr (BYTES == 2) {
                to[0] = *reinterpret_cast<const uint16_t *>(from);
            } else if constexpr (BYTES == 4) {
                to[0] = *reinterpret_cast<const uint32_t *>(from);
            } else if constexpr (BYTES == 8) {
                const uint2 v = *reinterpret_cast<const uint2 *>(from);
                to[0] = v.x, to[1] = v.y;
            } else {
                UNROLL
                for (int j = 0; j < BYTES / 4; j += 4) {
                    const uint4 v = reinterpret_cast<const uint4 *>(from)[j / 4];
                    to[j] = v.x, to[j + 1] = v.y, to[j + 2] = v.z, to[j + 3] = v.w;
                }
            }
        }
    }

    template <class Where> DEVICE void fill(int present, Where where) {
        const bool is_wide = type == MULACC_F32;
        if (is_wide)
            fetch<4>(present, where);
        else
            fetch<2>(present, where);
        UNROLL
        for (int i = COUNT - 1; i >= 0; i--)
            words[i] = words[i / PACK * PACK] * (is_wide ? 1 : 0x10001);
    }

    // Gives the elements from number `first` on.
    template <int SOME> DEVICE void unpack(float (&v)[SOME], int first = 0) const {
        const auto each = [&](auto PER_WORD, auto value) {
            UNROLL
            for (int i = 0; i < SOME; i++)
                v[i] =
                    value(words[first + i / PACK * PACK + i % PACK / PER_WORD.value], i % PACK % 2);
        };
        if (type == MULACC_F32)
            each(constant<1>{}, [](uint32_t word, int) { return __uint_as_float(word); });
        else if (type == MULACC_BF16)
            each(constant<2>{},
                 [](uint32_t word, int i) { return half_of<__nv_bfloat16>(word, i); });
        else
            each(constant<2>{}, [](uint32_t word, int i) { return half_of<__half>(word, i); });
    }
};

template <int PACK, int COUNT, class Where>
DEVICE void load_packs(float (&v)[COUNT], mulacc_type type, bool broadcasts, int present,
                       Where where) {
    fetched<PACK, COUNT>(type, broadcasts, present, where).unpack(v);
}

template <int PACK, int COUNT, class Where>
DEVICE void store_packs(const float (&v)[COUNT], mulacc_type type, int present, Where where) {
    const auto as = [&](auto element) {
        using T = decltype(element);
        UNROLL
        for (int i = 0; i < COUNT / PACK; i++) {
            const float *const x = v + PACK * i;
            if (i >= present)
                continue;
            char *const to = where(i);
            if constexpr (PACK == 1) {
                *reinterpret_cast<T *>(to) = static_cast<T>(x[0]);
            } else if constexpr (sizeof(T) == 4) {
                UNROLL
                for (int j = 0; j < PACK; j += 4)
                    reinterpret_cast<float4 *>(to)[j / 4] = {x[j], x[j + 1], x[j + 2], x[j + 3]};
            } else {
                const auto two = [&](int j) { return pack_pair<T>(x[j], x[j + 1]); };
                if constexpr (PACK == 4)
                    *reinterpret_cast<uint2 *>(to) = {two(0), two(2)};
                else
                    *reinterpret_cast<uint4 *>(to) = {two(0), two(2), two(4), two(6)};
            }
        }
    };
    if (type == MULACC_F32)
        as(float{});
    else if (type == MULACC_BF16)
        as(__nv_bfloat16{});
    else
        as(__half{});
}

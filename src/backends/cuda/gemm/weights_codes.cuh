// Turns a strip of codes into the Tensor Cores' fragments: 16 positions by 16 steps, in f16 or
// bf16.
//
// A code in the low bits of the right constant makes a float that is that constant more than it. So
// a mask and a subtraction give two levels, which are codes less their zero point.
#pragma once

#include "backends/cuda/gemm/weights_loads.cuh"

constexpr int FRAGMENTS = CHUNK / 16;
constexpr uint32_t BOTH = 0x10001; // Times this, a 16-bit value is in both halves of a word.

// This is arithmetic on pairs of T, which are held as words.
template <class T> struct pairs {
    static constexpr bool F16 = std::is_same_v<T, __half>;
    static constexpr uint32_t BASE = F16 ? 0x6400 : 0x4300, ONE = F16 ? 0x3c00 : 0x3f80;
    using Two = std::conditional_t<F16, __half2, __nv_bfloat162>;

    static DEVICE Two two(uint32_t x) { return reinterpret_cast<const Two &>(x); }
    static DEVICE uint32_t word(Two x) { return reinterpret_cast<const uint32_t &>(x); }
    static DEVICE uint32_t minus(uint32_t a, uint32_t b) { return word(__hsub2(two(a), two(b))); }
    static DEVICE uint32_t low(uint32_t x) { return word({two(x).x, two(x).x}); }
    static DEVICE uint32_t high(uint32_t x) { return word({two(x).y, two(x).y}); }
    static DEVICE uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
        return word(__hfma2(two(a), two(b), two(c)));
    }
    static DEVICE float rounded(float x) { return static_cast<float>(static_cast<T>(x)); }
};

template <uint32_t MASK> DEVICE uint32_t masked_xor(uint32_t x, uint32_t y) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(x) : "n"(MASK), "r"(y)); // x & MASK ^ y
    return x;
}

// Loads four matrices of 8 rows of 16 bytes. Lane i names row i % 8 of matrix i / 8.
DEVICE uint4 load_four(const char *row) {
    uint32_t v[4];
    load_fragments<false>(v, shared_address(row));
    return {v[0], v[1], v[2], v[3]};
}

// With IN_ORDER, a lane gets the steps that the instruction gives it. Otherwise it gets those that
// are cheapest, which `step_of` names; 32 steps then still make two fragments.
template <coding KIND, class T, bool IN_ORDER> struct strip_decoder {
    using P = pairs<T>;
    static constexpr int BITS = bits_in(KIND);
    // Where plain codes must come in order, each lane of a quad reads all of them.
    static constexpr bool BY_WORDS = is_woven(KIND) || !IN_ORDER;

    // What a lane computes only once.
    struct constants {
        int offset; // of what it reads in a strip
        uint32_t base, selector;

        DEVICE explicit constants(const weights &w) {
            const int lane = threadIdx.x % 32, t = lane % 4;
            offset =
                kept(BY_WORDS ? lane % 8 * pair_bytes(KIND) + 16 * (lane / 8 % 2 * BITS + lane / 16)
                              : lane / 4 * pair_bytes(KIND));
            base =
                kept((P::BASE ^ (is_woven(KIND) ? 0 : w.flip) ^ (BITS == 8 && !P::F16 ? 0x80 : 0)) *
                     BOTH);
            selector = BY_WORDS ? 0 : kept(BITS == 8 ? 0x100 + 0x202 * t : 0x40 + 0x11 * t);
        }
    };

    const constants c;
    const char *lines;
    uint32_t words[BITS + 1][2];

    DEVICE strip_decoder(const constants &own, const char *strip)
        : c(own), lines(strip + c.offset) {
        UNROLL
        for (int i = 0; i < BITS && BY_WORDS; i += 2) {
            const uint4 v = load_four(lines + 16 * i);
            words[i][0] = v.x, words[i][1] = v.y, words[i + 1][0] = v.z, words[i + 1][1] = v.w;
        }
    }

    // A lane's element i, of its four in a fragment, is `step_of` after its first step in the
    // chunk.
    static DEVICE int first_step() {
        return threadIdx.x % 4 * (IN_ORDER || is_woven(KIND) ? 2 : 32 / BITS);
    }
    static DEVICE int step_of(int fragment, int i) {
        if (IN_ORDER || is_woven(KIND))
            return 16 * fragment + i % 2 + i / 2 * 8;
        return (BITS == 8 ? 16 * fragment : fragment / 2 * 32 + fragment % 2 * 4) + i;
    }

    // Returns a zero point as `levels` takes it, in the low half.
    static DEVICE uint32_t zero_bits(int zero) {
        if (BITS == 8 && !P::F16)
            return __float_as_uint(static_cast<float>(zero - 128)) >> 16;
        return P::BASE + zero;
    }

    // Returns two codes in the low bits of a word's halves: the lane's elements 2 j and 2 j + 1 of
    // a fragment, at the first or second of its positions.
    DEVICE uint32_t codes(int fragment, int second, int j) const {
        // Times 0x1001, a byte has its upper nibble at the start of the upper half. A dot product
        // does that beside the unit for logic, which is the busier.
        const uint32_t spread = 0x1001U << 16 * j;
        if constexpr (!BY_WORDS) {
            const uint4 v = *reinterpret_cast<const uint4 *>(
                lines + 16 * (second * BITS + fragment * BITS / 8));
            const bool upper = BITS == 8 ? j : fragment % 2;
            const uint32_t a = upper ? v.z : v.x, b = upper ? v.w : v.y;
            const uint32_t own = __byte_perm(a, b, c.selector);
            return BITS == 8 ? own : __dp2a_lo(spread, own, 0U);
        } else if constexpr (!is_woven(KIND) && BITS == 4) {
            const uint32_t own = words[fragment / 2][second];
            return fragment % 2 ? __dp2a_hi(spread, own, 0U) : __dp2a_lo(spread, own, 0U);
        } else if constexpr (BITS == 8) {
            return __byte_perm(words[fragment][second], 0, 0x100 + 0x202 * j);
        } else {
            constexpr int LOW = low_plane(KIND), HIGH = BITS - LOW;
            const uint32_t low = words[fragment * LOW / 8][second];
            if constexpr (HIGH == 0)
                return low >> (fragment * LOW % 8 + 8 * j);
            const uint32_t high = words[LOW + fragment * HIGH / 8][second];
            const int up = LOW - fragment * HIGH % 8;
            uint32_t both;
            asm("lop3.b32 %0, %1, %2, %3, 0xe4;" // takes the first where the mask is set
                : "=r"(both)
                : "r"(low >> fragment * LOW % 8), "r"(up >= 0 ? high << up : high >> -up),
                  "n"(((1 << LOW) - 1) * 0x01010101));
            return both >> 8 * j;
        }
    }

    // Returns their levels. Both halves of `zero` have its bits.
    DEVICE uint32_t levels(int fragment, int second, int j, uint32_t zero) const {
        const uint32_t x = codes(fragment, second, j);
        if constexpr (BITS == 8 && !P::F16) {
            // bf16 has room for seven bits. The eighth falls on the exponent, and gives 128 or 256.
            const uint32_t rest = masked_xor<0x7f * BOTH>(x, P::BASE * BOTH),
                           top = masked_xor<0x80 * BOTH>(x, c.base);
            return P::minus(P::minus(rest, top), zero);
        } else {
            return P::minus(masked_xor<((1 << BITS) - 1) * BOTH>(x, c.base), zero);
        }
    }

    // Returns their entries of a table, of which lane i holds number i % 16.
    DEVICE uint2 entries(int fragment, int second, int j, uint32_t table) const {
        const uint32_t x = codes(fragment, second, j);
        return {__shfl_sync(~0U, table, x), __shfl_sync(~0U, table, x >> 16)};
    }
};

// The terms of a kernel that scales sums are the scale, and then the offset or the zero point's
// bits.
template <coding KIND, class T> DEVICE uint2 exact_terms(const weights &w, const group_terms &t) {
    const float scale = KIND == coding::TABLE && pairs<T>::F16 ? t.scale * w.table_unit : t.scale;
    return {__float_as_uint(scale), has_offsets(KIND)
                                        ? __float_as_uint(t.offset)
                                        : strip_decoder<KIND, T, true>::zero_bits(t.zero) * BOTH};
}

// Those of one that rounds weights are the scale in two parts, and the zero point and the offset.
// In bf16 the parts are terms, so that the scale itself is not rounded. In f16 they are factors, so
// that a small one does not underflow.
template <coding KIND, class T> DEVICE uint2 rounding_terms(const group_terms &t) {
    using P = pairs<T>;
    if constexpr (KIND == coding::TABLE)
        return {__float_as_uint(t.scale), 0};
    const bool is_small = fabsf(t.scale) < 0x1p-6F;
    const uint32_t scale =
        P::F16 ? pack_pair<T>(is_small ? t.scale * 0x1p12F : t.scale, is_small ? 0x1p-12F : 1)
               : pack_pair<T>(t.scale - P::rounded(t.scale), t.scale);
    const uint32_t zero = strip_decoder<KIND, T, true>::zero_bits(t.zero);
    return {scale, has_offsets(KIND) ? pack_pair<T>(0, t.offset) | zero : zero};
}

constexpr int groups_in_half(coding kind, bool by_chunks) {
    return by_chunks ? 1 : HALF_CHUNK / smallest_group(kind);
}

// Returns where a lane stores a strip's terms. Lane i has those of position i % 16, in half i / 16
// of the chunk.
DEVICE int first_terms(coding kind, bool by_chunks) {
    const int lane = threadIdx.x % 32;
    return lane / 16 * 16 * groups_in_half(kind, by_chunks) + lane % 16;
}

template <coding KIND, bool BY_CHUNKS, class Convert>
DEVICE void share_terms(const weights &w, scale_reader &scales, int offset, uint2 *first,
                        Convert convert) {
    constexpr int GROUPS = groups_in_half(KIND, BY_CHUNKS);
    group_terms terms[GROUPS];
    scales.interpret<KIND, GROUPS, 1>(w, offset, terms);
    UNROLL
    for (int j = 0; j < GROUPS; j++)
        first[16 * j] = convert(terms[j]);
}

// Returns a fragment of weights that are rounded to T, from the lane's `rounding_terms`.
template <coding KIND, class T>
DEVICE uint4 rounded_fragment(const strip_decoder<KIND, T, true> &strip, const uint4 *terms,
                              int fragment, float table) {
    using P = pairs<T>;
    const uint4 both = terms[16 * fragment / smallest_group(KIND) * 8];
    const auto two_weights = [&](int second, int j) {
        const uint32_t scale = second ? both.z : both.x, rest = second ? both.w : both.y;
        if constexpr (KIND == coding::TABLE) {
            const uint2 v = strip.entries(fragment, second, j, __float_as_uint(table));
            return pack_pair<T>(__uint_as_float(v.x) * __uint_as_float(scale),
                                __uint_as_float(v.y) * __uint_as_float(scale));
        } else {
            const uint32_t q = strip.levels(fragment, second, j, P::low(rest)),
                           offset = has_offsets(KIND) ? P::high(rest) : 0;
            return P::F16 ? P::fma(P::fma(q, P::low(scale), 0), P::high(scale), offset)
                          : P::fma(q, P::high(scale), P::fma(q, P::low(scale), offset));
        }
    };
    return {two_weights(0, 0), two_weights(1, 0), two_weights(0, 1), two_weights(1, 1)};
}

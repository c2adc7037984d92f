// Copies chunks of quantised weights into shared memory with cp.async: the codes, and their scales.
//
// The kernels are bound by the instructions that they issue, so what is here is done once a chunk
// only if it must be.
#pragma once

#include "backends/cuda/gemm/moved.cuh"
#include "backends/cuda/gemm/weights.cuh"

// Returns its argument, but the compiler cannot then compute that again in each turn of a loop.
template <class T> DEVICE T kept(T x) {
    if constexpr (sizeof(T) == 8)
        asm volatile("" : "+l"(x));
    else
        asm volatile("" : "+r"(x));
    return x;
}

// It does the same to ptxas, which cannot see through a shuffle. The whole warp must call it.
DEVICE uint32_t opaque(uint32_t x) { return __shfl_sync(~0U, x, threadIdx.x); }

// Shared memory is reached by its 32-bit addresses. The compiler cannot tell how those are aligned,
// and would split a vector.
template <class V> DEVICE V read_shared(uint32_t from) {
    uint4 v;
    if constexpr (sizeof(V) == 4)
        asm volatile("ld.shared.b32 %0, [%1];" : "=r"(v.x) : "r"(from) : "memory");
    else if constexpr (sizeof(V) == 8)
        asm volatile("ld.shared.v2.b32 {%0,%1}, [%2];"
                     : "=r"(v.x), "=r"(v.y)
                     : "r"(from)
                     : "memory");
    else
        asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "r"(from)
                     : "memory");
    return reinterpret_cast<const V &>(v);
}

DEVICE void write_shared(uint32_t to, uint32_t word) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
}

DEVICE void write_shared(uint32_t to, uint4 v) {
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z),
                 "r"(v.w)
                 : "memory");
}

// Returns where a piece lies in a line of codes, given where the line's first lies.
template <coding KIND> DEVICE uint32_t piece_at(uint32_t first, int piece) {
    return is_swizzled(KIND) ? first ^ 16 * piece : first + 16 * piece;
}

// Returns where that first piece lies, for a line of one of a strip's pairs.
template <coding KIND> DEVICE uint32_t first_piece(int pair) {
    return piece_at<KIND>(pair * chunk_bytes(KIND),
                          is_swizzled(KIND) ? pair * bits_in(KIND) / 8 : 0);
}

DEVICE uint64_t policy_of(const weights_product &p) {
    uint64_t policy = evict_first();
    if (!p.is_read_once)
        asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
    return policy;
}

// Brings a warp the codes of some adjacent strips. Four lanes share a pair.
template <int STRIPS> struct code_loader {
    const char *from[2 * STRIPS];
    int bytes; // from the lane's first piece to the end of its line
    uint64_t policy;

    // `at` has the first position as its column.
    DEVICE code_loader(const weights_product &p, const place &at)
        : bytes(kept(p.w.line_bytes - threadIdx.x % 4 * 16)), policy(kept(policy_of(p))) {
        const char *first = p.w.codes.data + threadIdx.x % 4 * 16 +
                            offset_of(p.w.codes, {0, 0, {at.batch[0], at.batch[1]}});
        const int position = static_cast<int>(at.column) + threadIdx.x % 32 / 4 * 2;
        UNROLL
        for (int i = 0; i < 2 * STRIPS; i++)
            from[i] = kept(first + p.w.codes.row * line_at(position + i % STRIPS * 16 + i / STRIPS,
                                                           p.w.lines, p.gated));
    }

    template <coding KIND> static DEVICE uint32_t own_offset() {
        return piece_at<KIND>(first_piece<KIND>(threadIdx.x % 32 / 4), threadIdx.x % 4);
    }

    // `to` includes the lane's own offset.
    template <coding KIND> DEVICE void copy(uint32_t to, int chunk) const {
        constexpr int BITS = bits_in(KIND);
        // If ptxas can split this address into a lane's part and a uniform one, it makes an illegal
        // instruction of a copy that has a policy.
        to = opaque(to);
        const int start = chunk * chunk_bytes(KIND);
        UNROLL
        for (int i = 0; i < 2 * STRIPS; i++)
            for (int j = 0; j < BITS; j += 4)
                asm volatile(
                    "{.reg .pred p, outside; setp.ne.b32 p, %4, 0; setp.ne.b32 outside, %2, 0;"
                    "@p cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, "
                    "outside, %3;}" ::"r"(piece_at<KIND>(to, j) + i * 8 * chunk_bytes(KIND)),
                    "l"(moved(from[i], chunk, chunk_bytes(KIND)) + 16 * j),
                    "r"(int{!is_woven(KIND) && start + 16 * j >= bytes}), "l"(policy),
                    "r"(int{j + 4 <= BITS || j + threadIdx.x % 4 < BITS})
                    : "memory");
    }
};

// Returns where a position's zero point lies in the word that is fetched for it.
DEVICE int byte_in_word(const weights &w, int line) {
    const auto address = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(w.others.data));
    return w.others_by_words ? (address + line * static_cast<int>(w.others.column)) % 4 : 0;
}

// Brings the scales and the others of so many positions. Lane i has position i of each 32.
template <int POSITIONS> struct scale_loader {
    static constexpr int EACH = POSITIONS / 32, PITCH = scale_pitch(POSITIONS);

    const char *scales[EACH], *others[EACH];
    int positions; // from the lane's first to the edge

    // `at` has the first position as its column.
    DEVICE scale_loader(const weights_product &p, const place &at) {
        const int position = static_cast<int>(at.column) + threadIdx.x % 32;
        positions = kept(p.w.lines - position);
        UNROLL
        for (int i = 0; i < EACH; i++) {
            const int line = line_at(position + 32 * i, p.w.lines, p.gated);
            const place own = {0, line, {at.batch[0], at.batch[1]}};
            scales[i] = kept(p.w.scales.data + offset_of(p.w.scales, own));
            others[i] =
                kept(p.w.others.data + offset_of(p.w.others, own) - byte_in_word(p.w, line));
        }
    }

    // `to` includes the lane's own offset, which is a word for each lane before it. Past the edge
    // the others are zeros, which are right whatever byte of them is read.
    DEVICE void copy(const weights_product &p, uint32_t to, int chunk) const {
        for_each_word(p.staged.scales, chunk * CHUNK >> p.w.scale_shift,
                      [&](int slot, int i, int row) {
                          asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + slot),
                                       "l"(moved(scales[i], row, static_cast<int>(p.w.scales.row)))
                                       : "memory");
                      });
        if (!p.staged.others.rows)
            return;
        to += p.staged.others.at;
        const auto other = [&](int i, int row) {
            return moved(others[i], row, static_cast<int>(p.w.others.row));
        };
        const int first = chunk * CHUNK >> p.w.other_shift;
        if (p.w.others_by_words)
            return for_each_word(p.staged.others, first, [&](int slot, int i, int row) {
                asm volatile("{.reg .pred outside; setp.le.s32 outside, %2, %3;"
                             "cp.async.ca.shared.global [%0], [%1], 4, outside;}" ::"r"(to + slot),
                             "l"(other(i, row)), "r"(positions), "r"(32 * i)
                             : "memory");
            });
        ROLLED
        for (int j = 0; j < p.staged.others.rows; j++)
            for (int i = 0; i < EACH; i++)
                write_shared(to + j * PITCH + 128 * i,
                             static_cast<uint8_t>(*other(i, min(first + j, p.staged.others.last))));
    }

  private:
    template <class Function>
    static DEVICE void for_each_word(const scale_plane &plane, int first, Function function) {
        const auto in_row = [&](int j) {
            const int row = j ? min(first + j, plane.last) : first;
            UNROLL
            for (int i = 0; i < EACH; i++)
                function(j * PITCH + 128 * i, i, row);
        };
        if (plane.rows)
            in_row(0);
        if (plane.rows < 2)
            return;
        in_row(1);
        if (plane.rows > 2)
            in_row(2), in_row(3);
    }
};

// Brings a warp its chunks of quantised weights: codes and scales, into shared memory.
//
// The kernels are bound by the instructions that they issue, so what is here is done once a chunk
// only if it must be.
#pragma once

#include "backends/cuda/gemm/weights.cuh"

// Returns its argument, but the compiler cannot then compute that again in each turn of a loop.
template <class T> DEVICE T kept(T x) {
    if constexpr (sizeof(T) == 8)
        asm volatile("" : "+l"(x));
    else
        asm volatile("" : "+r"(x));
    return x;
}

// Copies a run of chunks, of some adjacent strips. Four lanes share a line.
struct code_loader {
    const char *from;
    int64_t apart;  // of eight positions
    int positions;  // from the lane's first to the edge
    int bytes_left; // in its line
    uint32_t to;
    uint64_t policy = evict_first();

    // `at` has the first position as its column.
    DEVICE code_loader(const weights_product &p, const place &at, int chunk, const char *memory) {
        const int line = threadIdx.x % 32 / 4, piece = threadIdx.x % 4, bits = bits_in(p.w.kind);
        const int own = static_cast<int>(at.column) + line, start = 16 * (chunk * bits + piece);
        from =
            p.w.codes.data + start +
            offset_of(p.w.codes, {line_at(own, p.w.lines, p.gated), 0, {at.batch[0], at.batch[1]}});
        apart = kept(8 * p.w.codes.row >> p.gated);
        positions = kept(p.w.lines - own);
        bytes_left = p.w.line_bytes - start;
        to = kept(shared_address(memory) + line / 2 * pair_bytes(p.w.kind) +
                  16 * (line % 2 * bits + piece));
        if (!p.is_read_once)
            asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
        policy = kept(policy);
    }

    // Copies to `offset` in the memory, and moves on by so many chunks.
    template <coding KIND, int STRIPS> DEVICE void copy(int offset, int chunks) {
        constexpr int BITS = bits_in(KIND);
        // If ptxas can split this address into a lane's part and a uniform one, it makes an illegal
        // instruction of a copy that has a policy. It cannot see through a shuffle.
        const uint32_t own = __shfl_sync(~0U, to + offset, threadIdx.x);
        const char *line = from;
        UNROLL
        for (int i = 0; i < 2 * STRIPS; i++, line += apart)
            for (int j = 0; j < BITS; j += 4)
                asm volatile(
                    "{.reg .pred p; setp.ne.b32 p, %4, 0;"
                    "@p cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, "
                    "%3;}" ::"r"(own + 4 * i * pair_bytes(KIND) + 16 * j),
                    "l"(line + 16 * j), "r"(is_woven(KIND) || bytes_left > 16 * j ? 16 : 0),
                    "l"(policy),
                    "r"(int{8 * i < positions && (j + 4 <= BITS || j + threadIdx.x % 4 < BITS)})
                    : "memory");
        from += chunks * 16 * BITS;
        bytes_left -= chunks * 16 * BITS;
    }
};

// A weight is scale (code - zero) + offset, where the code is unsigned. Woven codes have their
// middle as the zero point, so that the two terms seldom cancel.
struct group_terms {
    float scale, offset;
    int zero;
};

// Brings a lane the scales of some halves of its line's chunks, and checks those that come from the
// caller.
struct scale_reader {
    const char *scales, *others;
    uint32_t to;
    uint32_t selector; // of a zero point: a whole word, or one byte with its sign or with zeros
    uint32_t worst_scale = 0, all_zeros = 0;

    // `at` has the position as its column.
    DEVICE scale_reader(const weights_product &p, place at, const char *memory) {
        at = {0,
              line_at(static_cast<int>(at.column), p.w.lines, p.gated),
              {at.batch[0], at.batch[1]}};
        scales = kept(p.w.scales.data + offset_of(p.w.scales, at));
        others = p.w.others.data + offset_of(p.w.others, at);
        const int byte = p.w.others_by_words ? reinterpret_cast<uintptr_t>(others) % 4 : 0;
        others = kept(others - byte);
        selector = kept(p.w.others.type == MULACC_S32  ? 0x3210
                        : p.w.others.type == MULACC_S8 ? 0x8880 + 0x1111 * byte
                                                       : 0x4440 + byte);
        to = kept(shared_address(memory) + threadIdx.x % 32 * 4);
    }

    static DEVICE const char *in_row(const char *line, const device_matrix &m, int row) {
        // The compiler would multiply 64 bits by 64.
        asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(line) : "r"(row), "r"(static_cast<int>(m.row)));
        return line;
    }

    // Copies to `offset` in the memory those from step `first` on, or with BY_CHUNKS its one group.
    template <coding KIND, bool BY_CHUNKS, int HALVES>
    DEVICE void copy(const weights &w, int offset, int first) const {
        const auto word = [&](int slot, const char *from) {
            asm volatile(
                "cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + offset + slot * SLOT),
                "l"(from)
                : "memory");
        };
        if (is_woven(KIND) || (!BY_CHUNKS && w.form != scaling::FLOATS)) {
            UNROLL
            for (int i = 0; i < HALVES; i++) {
                const int step = first + i * HALF_CHUNK; // They are padded to whole chunks.
                word(2 * i, in_row(scales, w.scales, step >> HALF_CHUNK_SHIFT));
                if (!is_linear(KIND) && w.others.type)
                    word(2 * i + 1, in_row(others, w.others, step >> w.other_shift));
            }
            return;
        }
        const auto each = [&](auto function) {
            UNROLL
            for (int i = 0; i < (BY_CHUNKS ? 1 : 2 * HALVES); i++)
                function(2 * i, min(first + 32 * i, w.k - 1) >> w.scale_shift);
        };
        if (w.scales.type)
            each([&](int slot, int row) { word(slot, in_row(scales, w.scales, row)); });
        if (!w.others.type)
            return;
        if (w.others_by_words) {
            each([&](int slot, int row) { word(slot + 1, in_row(others, w.others, row)); });
            return;
        }
        ROLLED
        for (int i = 0; i < (BY_CHUNKS ? 1 : 2 * HALVES); i++)
            asm volatile(
                "{.reg .b32 x; ld.global.u8 x, [%1]; st.shared.u32 [%0], x;}" ::"r"(
                    to + offset + (2 * i + 1) * SLOT),
                "l"(in_row(others, w.others, min(first + 32 * i, w.k - 1) >> w.scale_shift))
                : "memory");
    }

    // Returns the terms of the groups that have arrived there, of which a half has GROUPS.
    template <coding KIND, int GROUPS, int HALVES>
    DEVICE void interpret(const weights &w, int offset, group_terms (&terms)[HALVES * GROUPS]) {
        constexpr int MIDDLE = 1 << (bits_in(KIND) - 1);
        const auto word = [&](int slot) {
            uint32_t x;
            asm volatile("ld.shared.u32 %0, [%1];" : "=r"(x) : "r"(to + offset + slot * SLOT));
            return x;
        };
        if constexpr (!is_woven(KIND)) {
            if (GROUPS == 1 || w.form == scaling::FLOATS) {
                UNROLL
                for (int i = 0; i < HALVES * GROUPS; i++) {
                    const uint32_t scale = w.scales.type ? word(2 * i) : __float_as_uint(1);
                    worst_scale = max(worst_scale, scale - 1);
                    terms[i] = {__uint_as_float(scale), 0, w.flip};
                }
                if (!w.others.type)
                    return;
                UNROLL
                for (int i = 0; i < HALVES * GROUPS; i++) {
                    int zero;
                    asm("prmt.b32 %0, %1, 0, %2;"
                        : "=r"(zero)
                        : "r"(word(2 * i + 1)), "r"(selector));
                    all_zeros |= terms[i].zero += zero;
                }
                return;
            }
        }
        const auto in_form = [&](scaling form) {
            UNROLL
            for (int i = 0; i < HALVES; i++) {
                const uint32_t own = word(2 * i),
                               other = !is_linear(KIND) && w.others.type ? word(2 * i + 1) : 0;
                UNROLL
                for (int j = 0; j < GROUPS; j++) {
                    const group_values g = block_group(KIND, form, own, other, j);
                    const float shifted =
                        fmaf(static_cast<float>(MIDDLE - w.zero), g.scale, g.offset);
                    terms[i * GROUPS + j] = {g.scale, has_offsets(KIND) ? shifted : 0, MIDDLE};
                }
            }
        };
        if (smallest_group(KIND) == 16 || (!is_linear(KIND) && w.form == scaling::TWO_LEVELS))
            in_form(scaling::TWO_LEVELS);
        else
            in_form(w.form == scaling::EXPONENTS ? w.form : scaling::HALVES);
    }

    // Reports any scale or zero point so far that was wrong.
    DEVICE void report(const weights_product &p) const {
        check_scale(__uint_as_float(worst_scale + 1), p.faults);
        if (all_zeros >> bits_in(p.w.kind))
            p.faults[BAD_ZERO_POINT] = 1;
    }
};

// Turns a strip's scales into the terms that its levels need, and applies them.
//
// Lane t of a quad interprets the scales of slice t of the chunk, for the quad's pair of positions.
// A group's terms are four words: a scale and one other for each of the two.
#pragma once

#include "backends/cuda/gemm/weights_codes.cuh"

// A weight is scale (code - zero) + offset, where the code is unsigned. Woven codes have their
// middle as the zero point, so that the two terms seldom cancel.
struct group_terms {
    float scale, offset;
    int zero;
};

// What a lane has seen of the scales and zero points that come from the caller.
struct scale_check {
    uint32_t worst_scale = 0, all_zeros = 0;

    // Reports any that was wrong, unless the lane's pair is past the edge.
    DEVICE void report(const weights_product &p, int position) const {
        if (position >= p.w.lines)
            return;
        check_scale(__uint_as_float(worst_scale + 1), p.faults);
        if (all_zeros >> bits_in(p.w.kind))
            p.faults[BAD_ZERO_POINT] = 1;
    }
};

// Reads a lane's scales from shared memory.
struct scale_reader {
    uint32_t scales[2], others[2]; // the offsets of its words
    uint32_t parity;               // of its slice
    uint32_t selector[2]; // of a zero point: a whole word, or a byte with its sign or with zeros

    // It is for one strip and one chunk of those in a stage. Tiles must start at multiples of 8
    // positions.
    DEVICE scale_reader(const weights_product &p, int strip, int chunk) {
        const int pair = 8 * strip + threadIdx.x % 32 / 4,
                  step = chunk * CHUNK + threadIdx.x % 4 * 32;
        const auto find = [&](const scale_plane &plane, int shift, uint32_t(&offset)[2]) {
            const int first = (plane.at + (step >> shift) * plane.pitch + pair * plane.pair) & ~3;
            offset[0] = kept(first);
            offset[1] = opaque(first + plane.second);
        };
        parity = opaque(threadIdx.x % 2);
        find(p.staged.scales, p.w.scale_shift, scales);
        find(p.staged.others, p.w.other_shift, others);
        UNROLL
        for (int i = 0; i < 2; i++) {
            const int byte = byte_in_word(p.w, p.gated ? pair + i * (p.w.lines / 2) : 2 * pair + i);
            selector[i] = kept(p.w.others.type == MULACC_S32  ? 0x3210
                               : p.w.others.type == MULACC_S8 ? 0x8880 + 0x1111 * byte
                                                              : 0x4440 + byte);
        }
    }

    // Calls `use` with the number of each group in the lane's slice, and its two positions' terms.
    // They are for so many strips after the reader's own.
    template <coding KIND, bool BY_CHUNKS, class Use>
    DEVICE void interpret(const weights_product &p, uint32_t stage, int strips, scale_check &check,
                          Use use) const {
        const auto words_of = [&](const scale_plane &plane, const uint32_t(&offset)[2]) {
            const uint32_t from = stage + 8 * strips * plane.pair;
            return uint2{read_shared<uint32_t>(from + offset[0]),
                         read_shared<uint32_t>(from + offset[1])};
        };
        constexpr int MIDDLE = 1 << (bits_in(KIND) - 1), GROUPS = groups_in_slice(KIND);
        const weights &w = p.w;
        if constexpr (!is_woven(KIND)) {
            if (BY_CHUNKS || KIND == coding::FP8 || w.form == scaling::FLOATS) {
                uint2 scale = {__float_as_uint(1), __float_as_uint(1)};
                if (p.staged.scales.rows)
                    scale = words_of(p.staged.scales, scales);
                check.worst_scale = max(check.worst_scale, scale.x - 1);
                check.worst_scale = max(check.worst_scale, scale.y - 1);
                int zero[] = {w.flip, w.flip};
                if (KIND != coding::FP8 && KIND != coding::TABLE && p.staged.others.rows) {
                    const uint2 words = words_of(p.staged.others, others);
                    zero[0] += permuted(words.x, 0, selector[0]);
                    zero[1] += permuted(words.y, 0, selector[1]);
                    check.all_zeros |= zero[0] | zero[1];
                }
                return use(0, {__uint_as_float(scale.x), 0, zero[0]},
                           {__uint_as_float(scale.y), 0, zero[1]});
            }
        }
        const uint2 own = words_of(p.staged.scales, scales);
        uint2 other = {};
        if (!is_linear(KIND) && p.staged.others.rows)
            other = words_of(p.staged.others, others);
        const auto in_form = [&](scaling form) {
            UNROLL
            for (int j = 0; j < GROUPS; j++) {
                const auto terms = [&](uint32_t word, uint32_t other_word) {
                    const group_values g =
                        block_group(KIND, form, word, other_word, parity * GROUPS + j);
                    const float shifted =
                        fmaf(static_cast<float>(MIDDLE - w.zero), g.scale, g.offset);
                    return group_terms{g.scale, has_offsets(KIND) ? shifted : 0, MIDDLE};
                };
                use(j, terms(own.x, other.x), terms(own.y, other.y));
            }
        };
        if (smallest_group(KIND) == 16 || (!is_linear(KIND) && w.form == scaling::TWO_LEVELS))
            in_form(scaling::TWO_LEVELS);
        else
            in_form(w.form == scaling::EXPONENTS ? w.form : scaling::HALVES);
    }
};

// The terms of a kernel that scales sums are the scale, and then the offset or the zero point's.
template <coding KIND, class T> DEVICE uint2 exact_terms(const weights &w, const group_terms &t) {
    using P = pairs<T>;
    const float unit = KIND == coding::TABLE ? (P::F16 ? w.table_unit : 1)
                       : KIND == coding::FP8 ? 1
                                             : P::LEVEL_UNIT;
    return {__float_as_uint(t.scale * unit),
            is_woven(KIND) ? __float_as_uint(t.offset) : P::zero_term(t.zero)};
}

// One that rounds weights has the scale in two parts. In bf16 the parts are terms, so that the
// scale itself is not rounded. In f16 they are factors, so that a small one does not underflow.
template <coding KIND, class T> DEVICE uint2 rounding_terms(const group_terms &t) {
    using P = pairs<T>;
    if constexpr (KIND == coding::TABLE || KIND == coding::FP8)
        return {__float_as_uint(t.scale), 0};
    const float whole = t.scale * P::LEVEL_UNIT;
    const bool is_small = fabsf(t.scale) < 1;
    const uint32_t scale =
        P::F16 ? pack_pair<T>(is_small ? whole * 64 : t.scale, is_small ? 1.0F / 64 : P::LEVEL_UNIT)
               : pack_pair<T>(whole - P::rounded(whole), whole);
    return {scale, is_woven(KIND) ? pack_pair<T>(t.offset, 0) : P::zero_term(t.zero)};
}

// Where a lane finds its pair's terms in the warp's own memory, and where it leaves its slice's.
template <coding KIND> struct terms_memory {
    uint32_t pair, slice;

    DEVICE explicit terms_memory(uint32_t memory)
        : pair(kept(memory + threadIdx.x % 32 / 4 * 16)),
          slice(opaque(pair + threadIdx.x % 4 * terms_pitch(KIND))) {}
};

// The terms of a chunk of one strip. With BY_CHUNKS it has one group, which every lane interprets.
// Otherwise they pass through memory, and the warp synchronises before it reads them.
template <coding KIND, class T, bool EXACT, bool BY_CHUNKS> struct strip_terms {
    uint4 only;
    uint32_t pair;

    // The strip is so many after the reader's own.
    DEVICE strip_terms(const weights_product &p, const scale_reader &reader, uint32_t stage,
                       int strips, const terms_memory<KIND> &memory, scale_check &check)
        : pair(memory.pair + strips * terms_bytes(KIND)) {
        const auto convert = [&](const group_terms &t) {
            return EXACT ? exact_terms<KIND, T>(p.w, t) : rounding_terms<KIND, T>(t);
        };
        const auto keep = [&](int j, group_terms first, group_terms second) {
            const uint2 x = convert(first), y = convert(second);
            only = {x.x, x.y, y.x, y.y};
            if (!BY_CHUNKS)
                write_shared(memory.slice + strips * terms_bytes(KIND) + 128 * j, only);
        };
        reader.interpret<KIND, BY_CHUNKS>(p, stage, strips, check, keep);
    }

    DEVICE uint4 of(int fragment) const {
        if constexpr (BY_CHUNKS)
            return only;
        return read_shared<uint4>(pair + fragment / 2 * terms_pitch(KIND) +
                                  fragment % groups_in_slice(KIND) * 128);
    }
};

// Gives a fragment of weights that are rounded to T, from their `rounding_terms`.
template <class T, class Strip>
DEVICE void round_fragment(const Strip &strip, uint4 terms, int fragment, float table,
                           uint32_t (&rounded)[4]) {
    using P = pairs<T>;
    constexpr coding KIND = Strip::CODING;
    UNROLL
    for (int i = 0; i < 4; i++) {
        const uint32_t scale = i % 2 ? terms.z : terms.x, other = i % 2 ? terms.w : terms.y;
        const auto scaled = [&](float low, float high) {
            return pack_pair<T>(low * __uint_as_float(scale), high * __uint_as_float(scale));
        };
        if constexpr (KIND == coding::TABLE) {
            const uint2 v = strip.entries(fragment, i % 2, i / 2, __float_as_uint(table));
            rounded[i] = scaled(__uint_as_float(v.x), __uint_as_float(v.y));
        } else if constexpr (KIND == coding::FP8) {
            const __half2 v = strip.floats(fragment, i % 2, i / 2);
            rounded[i] = scaled(__low2float(v), __high2float(v));
        } else {
            const uint32_t q = strip.levels(fragment, i % 2, i / 2, other),
                           offset = has_offsets(KIND) ? P::low(other) : 0;
            rounded[i] = P::F16 ? P::fma(P::fma(q, P::low(scale), 0), P::high(scale), offset)
                                : P::fma(q, P::high(scale), P::fma(q, P::low(scale), offset));
        }
    }
}

// Gives the next fragment of a strip whose steps come in order: its levels if the kernel scales
// sums, and else its rounded weights. `own` holds the terms of the current group.
template <class T, bool EXACT, class Strip, class Terms>
DEVICE void decode_fragment(Strip &strip, const Terms &terms, int fragment, float table, uint4 &own,
                            uint32_t (&decoded)[4]) {
    if (fragment % 2 == 0)
        strip.load(fragment / 2);
    if (fragment % (smallest_group(Strip::CODING) / 16) == 0)
        own = terms.of(fragment);
    if constexpr (EXACT) {
        UNROLL
        for (int i = 0; i < 4; i++)
            decoded[i] = strip.levels(fragment, i % 2, i / 2, i % 2 ? own.w : own.y);
    } else {
        round_fragment<T>(strip, own, fragment, table, decoded);
    }
}

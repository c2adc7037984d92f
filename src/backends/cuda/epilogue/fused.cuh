// The common epilogues, which a kernel applies in registers and not as a list of steps.
#pragma once

#include <cmath>

#include "backends/cuda/epilogue/epilogue.cuh"

struct fused_epilogue {
    static constexpr int TERMS = 8;

    // What a fused epilogue reads is together, since each line of the parameters is a cache miss.
    // It has at most alpha, a float bias along one axis and a clamp; for 16 bits also C or a GELU.
    bool is_fused, is_aligned; // The second says that the output's rows come in whole 16 bytes.
    uint8_t type, activation;
    uint8_t narrower; // by so many columns, in a pipeline's narrowed tiles
    float alpha, low, high;
    device_matrix bias, c;
    float beta;
    float tail[TERMS]; // log2 of GELU's gate at -x, highest power first
    epilogue e;

    // Computes max(x, 0) - |x| gate(-|x|), with one special-function instruction.
    DEVICE float gelu(float x) const {
        const float size = fminf(fabsf(x), 32);
        float power = tail[0], positive;
        UNROLL
        for (int i = 1; i < TERMS; i++)
            power = fmaf(power, size, tail[i]);
        asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
        asm("max.NaN.f32 %0, %1, 0f00000000;" : "=f"(positive) : "f"(x));
        return fmaf(-size, power, positive);
    }

    template <int COUNT> DEVICE void activate(float (&acc)[COUNT]) const {
        if (activation == MULACC_CLAMP) {
            UNROLL
            for (float &x : acc)
                asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;"
                    : "+f"(x)
                    : "f"(low), "f"(high));
        }
    }

    // Calls `use` with the function of a gated product's gates.
    template <class Use> DEVICE void with_gate(Use use) const {
        if (activation == MULACC_SILU)
            use([](float x) { return silu(x); });
        else if (activation == MULACC_GELU)
            use([](float x) { return ::gelu(x); });
        else if (activation == MULACC_GELU_TANH)
            use([](float x) { return gelu_tanh(x); });
        else
            use([&](float x) { return clamped(x, low, high); });
    }

    // Widens two elements of C, which has the output's 16-bit type.
    DEVICE float2 pair_of_c(uint32_t bits) const {
        return type == MULACC_F16
                   ? __half22float2(reinterpret_cast<const __half2 &>(bits))
                   : float2{__uint_as_float(bits << 16), __uint_as_float(bits & 0xffff0000)};
    }
};

inline bool has_aligned_rows(const epilogue &e, const device_matrix &out) {
    const auto suits = [](int64_t stride) {
        return stride % 16 == 0 && stride >= 0 && stride < TMA_STRIDE_LIMIT;
    };
    return reinterpret_cast<uintptr_t>(out.data) % 16 == 0 && out.column == bytes_of(out.type) &&
           e.n * out.column % 16 == 0 && (e.m == 1 || suits(out.row)) && suits(out.batch[0]) &&
           suits(out.batch[1]);
}

// Reads the epilogue's steps back, to see whether a writer can apply them all in registers.
inline void find_fused_steps(fused_epilogue &w, bool integers) {
    // These polynomials give GELU, in its two forms, within a relative 5e-5 up to x = 3 and an
    // absolute 2e-7 beyond.
    static const float tails[][8] = {{0, 0, -0.000365083224F, 0.00625891408F, -0.0496651209F,
                                      -0.462238514F, -1.15002301F, -1.00006111F},
                                     {-2.38952108e-05F, 0.000766148885F, -0.00748755413F,
                                      0.025355811F, -0.071516967F, -0.448671547F, -1.15316807F,
                                      -0.999934426F}};
    const epilogue &e = w.e;
    const step *s = e.list, *end = s + e.steps;
    const auto is_float = [](mulacc_type type) { return type == MULACC_F32 || is_half(type); };
    w.alpha = s < end && !s->from.data && s->then == step::TIMES_COEFFICIENT
                  ? static_cast<float>((s++)->coefficient)
                  : 1;
    if (s < end && s->then == step::ADD_X && s->into_x == step::SET && is_half(e.out.type) &&
        s->from.type == e.out.type && s->from.row && has_aligned_rows(e, s->from)) {
        w.beta = static_cast<float>(s->coefficient);
        w.c = (s++)->from;
    }
    if (s < end && s->then == step::ADD_X && s->coefficient == 1 && is_float(s->from.type) &&
        !s->from.row != !s->from.column && s->into_x == step::SET)
        w.bias = (s++)->from;
    w.is_aligned = has_aligned_rows(e, e.out);
    // A gated product's writer adds no C, and a bias only to whole columns before the gate.
    const bool suits_gate =
        w.is_aligned && !integers && !w.c.data && !w.bias.row && s == e.list + e.sum_steps;
    const bool gelu = e.activation == MULACC_GELU || e.activation == MULACC_GELU_TANH;
    if (gelu)
        std::copy_n(tails[e.activation == MULACC_GELU_TANH], 8, w.tail);
    s += s < end && s->then == step::ACTIVATE &&
         (e.activation == MULACC_CLAMP ||
          (e.gated ? gelu || e.activation == MULACC_SILU : gelu && is_half(e.out.type)));
    w.type = static_cast<uint8_t>(e.out.type);
    w.activation = static_cast<uint8_t>(e.activation);
    w.low = e.activation ? static_cast<float>(e.low) : -INFINITY;
    w.high = e.activation ? static_cast<float>(e.high) : INFINITY;
    w.is_fused =
        e.line == e.m && e.out.column == bytes_of(e.out.type) && (!e.gated || suits_gate) &&
        (integers ? !e.steps && e.out.type == MULACC_S32 : s == end && is_float(e.out.type));
}

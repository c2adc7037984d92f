// The online softmax, on a warp's 16 rows in the layout of the Tensor Cores' accumulators.
//
// Four adjacent lanes are a quad. Quad g holds the rows g and g + 8, which are its halves 0 and 1.
// Element 4 j + 2 half + i of lane q of a quad is at column 8 j + 2 q + i.
#pragma once

#include "backends/cuda/nn/attention/row.cuh"

constexpr float LOG2_E = 1.4426950408889634F;

// The greatest weight of a row is at least 2 to this power. In f16 that keeps weights of 2^-32 of
// it.
template <class T> constexpr float HEADROOM = std::is_same_v<T, __half> ? 8 : 0;

// A row's total is at least its greatest weight. A much smaller one means that the scores have
// overflowed or were too large to shift exactly, or that a mask hides every key.
DEVICE bool is_sound_total(float total, float headroom) {
    return total >= exp2f(headroom - 2) && total <= FLT_MAX;
}

DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Four successive words are the A operand for 16 keys, of mma.sync and of wgmma alike.
template <class T, int COUNT>
DEVICE void pack_weights(const float (&weights)[2 * COUNT], uint32_t (&words)[COUNT]) {
    UNROLL
    for (int i = 0; i < COUNT; i++)
        words[i] = pack_pair<T>(weights[2 * i], weights[2 * i + 1]);
}

// Hides the keys that each half does not see, of the tile that starts at `first`, which may be
// negative.
template <int COUNT>
DEVICE void hide_unseen(float (&scores)[COUNT], int first, key_range upper, key_range lower) {
    const uint32_t own = static_cast<uint32_t>(first) + threadIdx.x % 4 * 2;
    UNROLL
    for (int i = 0; i < COUNT; i++)
        if (!(i / 2 % 2 ? lower : upper).has(own + i / 4 * 8 + i % 2))
            scores[i] = -INFINITY;
}

// Replaces each score s by tanh(scale s), for a soft cap. The GPU's own tanh errs by 2^-11, which a
// cap of 50 would make 2% of a weight. Nearly all scores are far under the cap, where a minimax
// polynomial for tanh(x) / x errs by 2^-23 and leaves the exponential's unit to the softmax.
template <int COUNT> DEVICE void cap_scores(float (&scores)[COUNT], float scale) {
    constexpr float REACH = 0.6F;
    const auto near_zero = [](float x) {
        const float u = x * x;
        return x * fmaf(u,
                        fmaf(u, fmaf(u, fmaf(u, 0.0156124146F, -0.0522116755F), 0.133131143F),
                             -0.333325974F),
                        1);
    };
    float greatest[2] = {};
    UNROLL
    for (int i = 0; i < COUNT; i++)
        greatest[i % 2] = fmaxf(greatest[i % 2], fabsf(scores[i] *= scale));
    if (!__any_sync(~0U, fmaxf(greatest[0], greatest[1]) > REACH)) {
        UNROLL
        for (float &x : scores)
            x = near_zero(x);
        return;
    }
    // The compiler would otherwise keep what the two ways share, for which there are no registers.
    UNROLL
    for (float &x : scores) {
        asm volatile("" : "+f"(x));
        float inverse;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fast_exp2(2 * LOG2_E * x) + 1));
        // A score that has overflowed becomes NaN, so that its row is redone.
        x = fabsf(x) <= REACH ? near_zero(x) : fmaf(-2, inverse, fmaf(0, x, 1));
    }
}

// A row keeps its shift until its scores have grown by more than this, in the shift's own unit. So
// most tiles need not rescale the results. A weight then stays under e^4 2^HEADROOM, which f16
// holds.
constexpr float SLACK = 4;

template <class T> struct online_softmax {
    // The weights so far are relative to `shift`, and each lane has its own share of their total.
    // The results so far must be multiplied by `kept` before the latest weights join them.
    float shift[2] = {-FLT_MAX, -FLT_MAX}, total[2] = {}, kept[2];

    // Turns scores into weights. Scores that are not `scaled` yet take their scale, which must be
    // positive, in the FMA that shifts them; the shift is then in base 2, and otherwise in base e.
    template <int COUNT> DEVICE void weigh(float (&scores)[COUNT], float scale, bool scaled) {
        // Two chains for each row hide the latency of the arithmetic.
        float greatest[4], offset[2], sum[4];
        UNROLL
        for (int i = 0; i < COUNT; i++)
            greatest[i % 4] = i < 4 ? scores[i] : fmaxf(greatest[i % 4], scores[i]);
        const float factor = scaled ? LOG2_E : scale * LOG2_E;
        UNROLL
        for (int half = 0; half < 2; half++) {
            float now = fmaxf(greatest[2 * half], greatest[2 * half + 1]);
            now = fmaxf(now, __shfl_xor_sync(~0U, now, 1));
            now = fmaxf(now, __shfl_xor_sync(~0U, now, 2));
            now = scaled ? now : fmaf(now, factor, -HEADROOM<T>);
            now = now > shift[half] + SLACK ? now : shift[half];
            kept[half] = fast_exp2((shift[half] - now) * (scaled ? LOG2_E : 1));
            shift[half] = now;
            offset[half] = scaled ? HEADROOM<T> : -now;
        }
        if (scaled) {
            UNROLL
            for (int i = 0; i < COUNT; i++)
                scores[i] -= shift[i / 2 % 2];
        }
        UNROLL
        for (int i = 0; i < COUNT; i++) {
            scores[i] = fast_exp2(fmaf(scores[i], factor, offset[i / 2 % 2]));
            sum[i % 4] = i < 4 ? scores[i] : sum[i % 4] + scores[i];
        }
        UNROLL
        for (int half = 0; half < 2; half++)
            total[half] = fmaf(total[half], kept[half], sum[2 * half] + sum[2 * half + 1]);
    }

    template <int COUNT> DEVICE void rescale(float (&results)[COUNT]) const {
        if (!__any_sync(~0U, kept[0] != 1 || kept[1] != 1))
            return;
        UNROLL
        for (int i = 0; i < COUNT; i++)
            results[i] *= kept[i / 2 % 2];
    }

    DEVICE float row_total(int half) const {
        const float pair = total[half] + __shfl_xor_sync(~0U, total[half], 1);
        return pair + __shfl_xor_sync(~0U, pair, 2);
    }
};

// Exchanges words within a quad, so that word i of lane q becomes word q of lane i.
DEVICE void transpose_quad(uint32_t (&words)[4]) {
    UNROLL
    for (int apart = 1; apart <= 2; apart++) {
        const bool is_upper = threadIdx.x & apart;
        UNROLL
        for (int i = 0; i < 4; i += apart == 1 ? 2 : 1) {
            if (i & apart)
                continue;
            const uint32_t got =
                __shfl_xor_sync(~0U, is_upper ? words[i] : words[i + apart], apart);
            words[i] = is_upper ? got : words[i];
            words[i + apart] = is_upper ? words[i + apart] : got;
        }
    }
}

// Divides one half's results by their total and stores them, if its row `exists`. A 16-bit T is the
// type of `out`, whose rows are then dense and aligned. Returns whether this lane doubts the row.
template <class T, int COUNT>
DEVICE bool store_row(const attention_problem &p, const float (&results)[COUNT], int half,
                      float total, row_place at, bool seen, bool exists) {
    const int lane = threadIdx.x % 4, columns = exists ? p.v.width : 0;
    const float inverse = seen ? 1 / total : 0;
    char *const row = row_of(p.out, at);
    bool doubts = seen && !is_sound_total(total, HEADROOM<T>);
    if constexpr (std::is_same_v<T, float>) {
        UNROLL
        for (int i = 0; i < COUNT / 2; i++) {
            const int column = i / 2 * 8 + 2 * lane + i % 2;
            const float value = results[i / 2 * 4 + 2 * half + i % 2] * inverse;
            doubts |= !isfinite(value);
            if (column < columns)
                store_float(row + column * p.out.column, p.out.type, value);
        }
    } else {
        using pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
        const pair zero = {};
        pair probe = zero; // It becomes NaN if a rounded value is not finite.
        UNROLL
        for (int j = 0; j < COUNT / 4; j += 4) {
            uint32_t words[4];
            UNROLL
            for (int i = 0; i < 4; i++) {
                const float *two = results + 4 * (j + i) + 2 * half;
                words[i] = pack_pair<T>(two[0] * inverse, two[1] * inverse);
                pair both;
                memcpy(static_cast<void *>(&both), &words[i], sizeof both);
                probe = __hfma2(both, zero, probe);
            }
            transpose_quad(words);
            if (8 * (j + lane) < columns)
                reinterpret_cast<uint4 *>(row)[j + lane] = {words[0], words[1], words[2], words[3]};
        }
        doubts |= __hisnan(probe.x) || __hisnan(probe.y);
    }
    return exists && doubts;
}

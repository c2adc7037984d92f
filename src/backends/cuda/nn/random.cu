// Random numbers and dropout. Each step is that of nn/elementwise/kernels/random.c, rounded as it
// is there, so the bits are the CPU's.
//
// A thread takes runs of elements whose numbers in the generator's sequence are consecutive, so
// that it uses all four words of a block whatever the layout.
#include "backends/cuda/nn/quick_math.cuh"
#include "backends/cuda/nn/raw.cuh"
#include "base/series.h"
#include "nn/elementwise/device.h"

namespace {

constexpr int THREADS = 256, WORDS = 4;

// The offsets of this slot are made to give a run's first place along the runs' axis.
constexpr int AT_PLACE = AT_Y;

// The packs that a thread of the dense kernel has in flight.
constexpr int PACKS = 4;

// A thread finds its place once for a long run. That pays if as many elements lie between two of
// its own, so that a warp's accesses are still adjacent.
constexpr int LONG_RUN = 16;

// Below this many threads for each SM, more threads are better than more work for each.
constexpr int BUSY_THREADS = 512;

struct problem {
    random_input random;
    uint32_t key[PHILOX_ROUNDS][2];
    char *data[AT_X + 1];
    mulacc_type type[AT_X + 1];
    int64_t step[AT_X + 1]; // along a run
    int length;             // of that axis
    loops runs;
};

// As v_log, for a positive normal number.
DEVICE float logarithm(float x) {
    const uint32_t bits = __float_as_uint(x) - ROOT_OF_HALF_BITS;
    const auto n = static_cast<float>(static_cast<int32_t>(bits) >> 23);
    const float f = __uint_as_float((bits & 0x7fffff) + ROOT_OF_HALF_BITS) - 1;
    const float s = __fdiv_rn(f, f + 2), square = __fmul_rn(s, s);
    const float rest = fmaf(square, polynomial(square, ATANH_SERIES), -f);
    return fmaf(n, LOG_OF_2_HIGH, f + fmaf(s, rest, __fmul_rn(n, LOG_OF_2_LOW)));
}

// As v_sine_and_cosine, but with the cosine first.
DEVICE float2 cosine_and_sine(uint32_t turn) {
    const uint32_t quarter = (turn + (1U << 29)) >> 30;
    const float angle = __fmul_rn(static_cast<float>(static_cast<int32_t>(turn - (quarter << 30))),
                                  RADIANS_PER_STEP);
    const float square = __fmul_rn(angle, angle);
    const float s = __fmul_rn(angle, polynomial(square, SINE_SERIES)),
                c = polynomial(square, COSINE_SERIES);
    return {__uint_as_float(__float_as_uint(quarter & 1 ? s : c) ^ ((quarter + 1) >> 1 << 31)),
            __uint_as_float(__float_as_uint(quarter & 1 ? c : s) ^ (quarter >> 1 << 31))};
}

// Draws the values of COUNT / WORDS blocks, whose rounds overlap.
template <int COUNT> DEVICE void draw(const problem &p, uint32_t first_block, float *value) {
    const random_input &r = p.random;
    uint32_t word[COUNT];
    UNROLL
    for (int i = 0; i < COUNT; i += WORDS) {
        const uint64_t counter = r.philox.offset + (first_block + i / WORDS);
        uint32_t *const w = word + i;
        memcpy(w, &counter, sizeof counter);
        memcpy(w + 2, &r.philox.sequence, sizeof counter);
        UNROLL
        for (const auto &key : p.key) {
            const uint64_t first = uint64_t{w[0]} * PHILOX_MULTIPLIER_0,
                           second = uint64_t{w[2]} * PHILOX_MULTIPLIER_1;
            w[0] = static_cast<uint32_t>(second >> 32) ^ w[1] ^ key[0];
            w[1] = static_cast<uint32_t>(second);
            w[2] = static_cast<uint32_t>(first >> 32) ^ w[3] ^ key[1];
            w[3] = static_cast<uint32_t>(first);
        }
    }
    const auto each = [&](auto function) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            value[i] = function(word[i]);
    };
    switch (r.distribution) {
    case RANDOM_BITS:
        return each([](uint32_t w) { return __uint_as_float(w); });
    case RANDOM_UNIFORM:
        return each([&](uint32_t w) {
            const float y = fmaf(static_cast<float>(w >> 8) * 0x1p-24F, r.scale, r.offset);
            return y < r.ceiling ? y : r.ceiling;
        });
    case RANDOM_DROPOUT:
        return each([&](uint32_t w) { return w >= r.threshold ? r.scale : 0; });
    case RANDOM_NORMAL:
        UNROLL
        for (int i = 0; i < COUNT; i += 2) {
            const float uniform = fmaf(static_cast<float>(word[i] >> 1), 0x1p-31F, 0x1p-32F);
            const float radius = __fmul_rn(r.scale, __fsqrt_rn(logarithm(uniform) * -2));
            const float2 direction = cosine_and_sine(word[i + 1]);
            value[i] = fmaf(radius, direction.x, r.offset);
            value[i + 1] = fmaf(radius, direction.y, r.offset);
        }
    }
}

// Draws a run of elements that may have any step, and start anywhere in a block.
template <class T, int RUN> DEVICE void draw_run(const problem &p, const offsets &at, int present) {
    const auto number = static_cast<uint32_t>(at.of[AT_INDEX]), skipped = number % WORDS;
    raw_pack<T, 1> x[RUN] = {};
    if (const char *from = p.data[AT_X]) {
        from += at.of[AT_X];
        UNROLL
        for (int i = 0; i < RUN; i++, from += p.step[AT_X])
            if (i < present)
                x[i].load(from, p.type[AT_X]);
    }
    float drawn[RUN + WORDS] = {}, value[RUN];
    draw<RUN>(p, number / WORDS, drawn);
    if (skipped) {
        if (skipped + present > RUN)
            draw<WORDS>(p, (number + RUN) / WORDS, drawn + RUN);
        UNROLL
        for (int shift = 2; shift; shift--) {
            UNROLL
            for (int i = 0; i < RUN + shift - 1; i++)
                drawn[i] = skipped & shift ? drawn[i + shift] : drawn[i];
        }
    }
    UNROLL
    for (int i = 0; i < RUN; i++)
        value[i] = drawn[i];
    if (p.data[AT_X]) {
        UNROLL
        for (int i = 0; i < RUN; i++)
            value[i] *= x[i].at(0, p.type[AT_X]);
    }
    char *const to = p.data[AT_OUT] + at.of[AT_OUT];
    store_packs<1>(value, type_for<T>(p.type[AT_OUT]), present,
                   [&](int i) { return to + i * p.step[AT_OUT]; });
}

template <class T, int RUN>
__global__ __launch_bounds__(THREADS) void strided_kernel(const __grid_constant__ problem p) {
    const uint32_t run = blockIdx.x * THREADS + threadIdx.x;
    const offsets at = p.runs.at(static_cast<int>(run));
    await_inputs();
    if (run < static_cast<uint32_t>(p.runs.given.count))
        draw_run<T, RUN>(p, at, min(RUN, p.length - static_cast<int>(at.of[AT_PLACE])));
}

// For operands that are one aligned row. The first threads also take the ragged end.
template <class Pack>
__global__ __launch_bounds__(THREADS) void dense_kernel(const __grid_constant__ problem p,
                                                        int each) {
    constexpr int N = Pack::N;
    const uint32_t first = blockIdx.x * each * THREADS + threadIdx.x, packs = p.length / N;
    const int present =
        first < packs ? min(each, static_cast<int>(div_up(packs - first, THREADS))) : 0;
    const int64_t offset = int64_t{first} * Pack::BYTES;
    Pack x[PACKS] = {};
    await_inputs();
    UNROLL
    for (int i = 0; i < PACKS; i++)
        if (p.data[AT_X] && i < present)
            x[i].load(p.data[AT_X] + offset + i * THREADS * Pack::BYTES, p.type[AT_X]);
    ROLLED
    for (int i = 0; i < present; i++) {
        float value[N];
        draw<N>(p, (first + i * THREADS) * (N / WORDS), value);
        if (p.data[AT_X]) {
            UNROLL
            for (int j = 0; j < N; j++)
                value[j] *= x[0].at(j, p.type[AT_X]);
            UNROLL
            for (int j = 1; j < PACKS; j++)
                x[j - 1] = x[j];
        }
        Pack::store(p.data[AT_OUT] + offset + i * THREADS * Pack::BYTES, p.type[AT_OUT], value);
    }
    if (const int64_t number = int64_t{packs} * N + first; number < p.length) {
        offsets at = {{number * p.step[AT_OUT], number * p.step[AT_X]}};
        at.of[AT_INDEX] = number;
        draw_run<typename Pack::element, WORDS>(p, at, 1);
    }
}

} // namespace

mulacc_status run_random(session &s, const device_random &r, mulacc_choice *) {
    problem p = {};
    p.random = r.random;
    const uint64_t seed = r.random.philox.seed;
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        p.key[round][0] = static_cast<uint32_t>(seed) + round * PHILOX_KEY_STEP_0;
        p.key[round][1] = static_cast<uint32_t>(seed >> 32) + round * PHILOX_KEY_STEP_1;
    }
    device_loops l = r.loops;
    int axis = l.rank - 1;
    while (axis && l.stride[axis][AT_INDEX] != 1)
        axis--;
    p.length = l.size[axis];
    // Bits pass through as those of f32.
    const mulacc_type type = r.type[AT_OUT] == MULACC_S32 ? MULACC_F32 : r.type[AT_OUT];
    const int pack = full_pack(type);
    bool is_dense = l.rank == 1;
    for (int slot = AT_OUT; slot <= AT_X; slot++) {
        p.data[slot] = r.data[slot];
        p.type[slot] = slot == AT_OUT ? type : r.type[slot];
        p.step[slot] = l.stride[axis][slot];
        is_dense &= !p.data[slot] || (p.type[slot] == type && p.step[slot] &&
                                      takes_packs(l, slot, p.data[slot], type, pack));
    }
    const int64_t busy = int64_t{BUSY_THREADS} * s.on->sm_count;
    if (is_dense) {
        const int64_t packs = div_up(int64_t{l.count}, pack);
        const auto each = static_cast<int>(std::min<int64_t>(div_up(packs, busy), PACKS));
        const auto kernel = type == MULACC_F32    ? dense_kernel<raw_pack<float, 4>>
                            : type == MULACC_BF16 ? dense_kernel<raw_pack<__nv_bfloat16, 8>>
                                                  : dense_kernel<raw_pack<__half, 8>>;
        return launch(s, kernel, {div_up(packs, each * THREADS), THREADS}, p, each);
    }
    const bool is_mixed = has_mixed_types(p, AT_X + 1);
    const bool is_long = !is_mixed && std::abs(p.step[AT_OUT]) >= LONG_RUN * bytes_of(type) &&
                         p.length >= LONG_RUN && l.count >= 8 * busy;
    const int run = is_long ? LONG_RUN : WORDS;
    l.size[axis] = static_cast<int>(div_up(int64_t{p.length}, run));
    l.count = l.count / p.length * l.size[axis];
    l.stride[axis][AT_PLACE] = 1;
    for (int64_t &stride : l.stride[axis])
        stride *= run;
    p.runs = loops(l);
    const auto kernel = for_raw_pack(type, is_mixed, 1, [&](auto raw) {
        using T = typename decltype(raw)::element;
        if constexpr (!std::is_same_v<T, any_float>)
            if (is_long)
                return strided_kernel<T, LONG_RUN>;
        return strided_kernel<T, WORDS>;
    });
    return launch(s, kernel, {div_up(int64_t{l.count}, THREADS), THREADS}, p);
}

// A row's result over a part of its keys, and how one warp adds up such results and finishes the
// row. In memory it is `columns` weighted values, its shift, its total, and two floats of padding.
#pragma once

#include "backends/cuda/nn/attention/job.cuh"

// Stores one half's results, as a warp of the tiled kernels holds them, or as codes.cuh does.
template <bool OF_CODES = false, int COUNT>
DEVICE void store_partial(float *to, const float (&results)[COUNT], int half, float shift,
                          float total) {
    const int lane = threadIdx.x % 4;
    UNROLL
    for (int j = 0; j < COUNT / 4; j += 1 + OF_CODES) {
        const float *const own = results + 4 * j + 2 * half;
        if constexpr (OF_CODES)
            reinterpret_cast<float4 *>(to)[2 * j + lane] = {own[0], own[4], own[1], own[5]};
        else
            reinterpret_cast<float2 *>(to)[4 * j + lane] = {own[0], own[1]};
    }
    if (lane == 0)
        *reinterpret_cast<float2 *>(to + 2 * COUNT) = {shift, total};
}

// Every lane has the shift and the total, and its own four of each 128 values.
template <int WIDTH> struct partial {
    static constexpr int VECTORS = div_up(WIDTH, 128);
    float4 values[VECTORS];
    float shift, total;

    DEVICE static partial none() { return {{}, -FLT_MAX, 0}; }

    DEVICE static partial load(const float *from, int columns) {
        const float2 statistics = *reinterpret_cast<const float2 *>(from + columns);
        partial result = {{}, statistics.x, statistics.y};
        UNROLL
        for (int i = 0, at = threadIdx.x % 32; i < VECTORS; i++, at += 32)
            result.values[i] = reinterpret_cast<const float4 *>(from)[min(at, columns / 4 - 1)];
        return result;
    }

    DEVICE void store(float *to, int columns = WIDTH) const {
        UNROLL
        for (int i = 0, at = threadIdx.x % 32; i < VECTORS; i++, at += 32)
            if (4 * at < columns)
                reinterpret_cast<float4 *>(to)[at] = values[i];
        if (threadIdx.x % 32 == 0)
            *reinterpret_cast<float2 *>(to + columns) = {shift, total};
    }

    // Adds, in order, the first MOST of `count` results that are `apart` floats from each other.
    // `unit` is the logarithm to base 2 of the shifts' base.
    template <int MOST>
    DEVICE void add(const float *first, int apart, int count, float unit, int columns = WIDTH) {
        partial others[MOST];
        float now = shift;
        UNROLL
        for (int i = 0; i < MOST; i++)
            others[i] = load(first + min(i, count - 1) * apart, columns);
        UNROLL
        for (const partial &other : others)
            now = fmaxf(now, other.shift);
        const partial before = *this;
        *this = {{}, now, 0};
        add_scaled(before, unit, true);
        UNROLL
        for (int i = 0; i < MOST; i++)
            add_scaled(others[i], unit, i < count);
    }

    // Writes a row of the output, which is as store_row takes it.
    template <class T>
    DEVICE void finish(const tiled_plan &plan, const tiled_rows &rows, int row) const {
        const attention_problem &p = plan.p;
        const row_place at = rows.place_of(plan, row);
        const key_range seen = keys_seen(p, rows.of, at.row);
        const float inverse = seen.is_empty()  ? 0
                              : sizeof(T) == 4 ? 1 / total
                                               : __fdividef(1, total),
                    limit = p.out.type == MULACC_F16 ? 65504 : 3.38e38F;
        bool doubts = !seen.is_empty() && !is_sound_total(total, HEADROOM<T>);
        char *const to = row_of(p.out, at);
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            const int column = 128 * i + 4 * (threadIdx.x % 32);
            const float y[] = {values[i].x * inverse, values[i].y * inverse, values[i].z * inverse,
                               values[i].w * inverse};
            UNROLL
            for (int j = 0; j < 4; j++) {
                doubts |= !(fabsf(y[j]) <= limit);
                if (sizeof(T) == 4 && column + j < p.v.width)
                    store_float(to + (column + j) * p.out.column, p.out.type, y[j]);
            }
            if (sizeof(T) == 2 && column < p.v.width)
                *reinterpret_cast<uint2 *>(to + 2 * column) = {pack_pair<T>(y[0], y[1]),
                                                               pack_pair<T>(y[2], y[3])};
        }
        if (__any_sync(~0U, doubts)) {
            __syncwarp(); // The first results must be stored before these.
            attend_in_f64(p, at, seen);
        }
    }

  private:
    DEVICE void add_scaled(const partial &other, float unit, bool exists) {
        const float kept = exists ? fast_exp2((other.shift - shift) * unit) : 0;
        UNROLL
        for (int i = 0; i < VECTORS; i++) {
            const float4 x = values[i], y = other.values[i];
            values[i] = {fmaf(y.x, kept, x.x), fmaf(y.y, kept, x.y), fmaf(y.z, kept, x.z),
                         fmaf(y.w, kept, x.w)};
        }
        total = fmaf(other.total, kept, total);
    }
};

// Adds up the results of a decoding block's warps, which have APART bytes each from `memory` on,
// and hands each row to one warp's `use(row, sum)`.
template <int WARPS, int APART, bool OF_CODES = false, class T, int COUNT, class Use>
DEVICE void join_warps(const tiled_plan &plan, int rows, const float (&results)[COUNT],
                       const online_softmax<T> &softmax, char *memory, int warp, Use use) {
    constexpr int FLOATS = partial_floats(2 * COUNT);
    static_assert(DECODING_ROWS * FLOATS * sizeof(float) <= APART);
    UNROLL
    for (int half = 0; half < 2; half++) {
        const int row = threadIdx.x % 32 / 4 + 8 * half;
        const float total = softmax.row_total(half);
        if (row < rows)
            store_partial<OF_CODES>(reinterpret_cast<float *>(memory + warp * APART) + row * FLOATS,
                                    results, half, softmax.shift[half], total);
    }
    __syncthreads();
    ROLLED
    for (int row = warp; row < rows; row += WARPS) {
        auto sum = partial<2 * COUNT>::none();
        sum.template add<WARPS>(reinterpret_cast<float *>(memory) + row * FLOATS,
                                APART / sizeof(float), WARPS, plan.unit);
        use(row, sum);
    }
}

// Writes the mma.sync kernel's tiles. A warp sends 16 rows at a time through shared memory. If the
// epilogue is fused a lane then takes four adjacent columns, and else one for `apply_epilogue`.
// The commonest results of 16 bits are finished in registers instead, and pass through rounded.
#pragma once

#include "backends/cuda/epilogue/fused.cuh"
#include "backends/cuda/epilogue/gated.cuh"

// In a gated product, gates and up projections alternate by this many columns.
constexpr int MMA_GATE_RUN = 8;

struct mma_writer : fused_epilogue {
    bool rounds_first; // so that `write_rounded` serves

    // Rows of WIDTH sums are this far apart, which spreads a fragment over the banks.
    template <int WIDTH> static constexpr int PITCH = WIDTH + 8;

    // Returns where in a row the gate of an output column is.
    static DEVICE int gate_of(int column) { return column + (column & -MMA_GATE_RUN); }

    template <int COUNT>
    DEVICE void read_bias(const place &at, int64_t apart, int count, float (&v)[COUNT]) const {
        const char *from = bias.data + offset_of(bias, at);
        if (bias.type == MULACC_BF16)
            load_as<__nv_bfloat16>(from, apart, count, v);
        else if (bias.type == MULACC_F16)
            load_as<__half>(from, apart, count, v);
        else
            load_as<float>(from, apart, count, v);
    }

    // Reads the lane's four sums in each of its rows, and applies alpha and the bias.
    template <int WIDTH, int ROWS_APART, int COUNT>
    DEVICE void read_biased(const float *sums, const place &at, int rows, float (&y)[COUNT]) const {
        float biases[4] = {}, of_rows[COUNT / 4] = {};
        if (bias.column)
            read_bias(at, bias.column, 4, biases);
        else if (bias.row)
            read_bias(at, ROWS_APART * bias.row, rows, of_rows);
        UNROLL
        for (int i = 0; i < COUNT / 4; i++) {
            float *own = y + 4 * i;
            const float4 four =
                *reinterpret_cast<const float4 *>(sums + i * ROWS_APART * PITCH<WIDTH>);
            own[0] = four.x, own[1] = four.y, own[2] = four.z, own[3] = four.w;
            if (bias.data || alpha != 1) {
                UNROLL
                for (int j = 0; j < 4; j++)
                    own[j] = fmaf(own[j], alpha, bias.row ? of_rows[i] : biases[j]);
            }
        }
    }

    template <int ROWS_APART, int COUNT>
    DEVICE void add_c(const place &at, int rows, float (&y)[COUNT]) const {
        const char *from = c.data + offset_of(c, at);
        uint2 bits[COUNT / 4];
        UNROLL
        for (int i = 0; i < COUNT / 4; i++)
            bits[i] = i < rows ? *reinterpret_cast<const uint2 *>(from + i * ROWS_APART * c.row)
                               : uint2{};
        UNROLL
        for (int i = 0; i < COUNT / 2; i++) {
            const float2 x = pair_of_c(i % 2 ? bits[i / 2].y : bits[i / 2].x);
            y[2 * i] = fmaf(beta, x.x, y[2 * i]);
            y[2 * i + 1] = fmaf(beta, x.y, y[2 * i + 1]);
        }
    }

    template <int ROWS_APART, int COUNT>
    DEVICE void store_fours(const place &at, int rows, const float (&y)[COUNT]) const {
        const auto each = [&](auto encode) {
            char *to = e.out.data + offset_of(e.out, at);
            UNROLL
            for (int i = 0; i < COUNT / 4; i++, to += ROWS_APART * e.out.row)
                if (i < rows)
                    *reinterpret_cast<decltype(encode(y)) *>(to) = encode(y + 4 * i);
        };
        if (type == MULACC_BF16)
            each([](const float *x) {
                return uint2{pack_pair<__nv_bfloat16>(x[0], x[1]),
                             pack_pair<__nv_bfloat16>(x[2], x[3])};
            });
        else if (type == MULACC_F16)
            each([](const float *x) {
                return uint2{pack_pair<__half>(x[0], x[1]), pack_pair<__half>(x[2], x[3])};
            });
        else
            each([](const float *x) { return float4{x[0], x[1], x[2], x[3]}; });
    }

    // Integer sums pass through as their bits, since they have no steps.
    template <int WIDTH, bool GATED, bool INTEGERS>
    DEVICE void write_fused(place at, const float *sums) const {
        constexpr int LANES = WIDTH / (GATED ? 8 : 4), ROWS_APART = 32 / LANES;
        const int row = threadIdx.x % 32 / LANES, column = threadIdx.x % LANES * 4;
        at.row += row;
        at.column += column;
        if (at.row >= e.m || at.column >= e.n)
            return;
        const int rows = div_up(static_cast<int>(min(e.m - at.row, int64_t{16})), ROWS_APART);
        sums += row * PITCH<WIDTH> + (GATED ? gate_of(column) : column);
        float y[4 * 16 / ROWS_APART];
        read_biased<WIDTH, ROWS_APART>(sums, at, rows, y);
        if constexpr (GATED) {
            float up[4 * 16 / ROWS_APART];
            read_biased<WIDTH, ROWS_APART>(sums + MMA_GATE_RUN,
                                           {at.row, at.column + e.n, {at.batch[0], at.batch[1]}},
                                           rows, up);
            with_gate([&](auto function) {
                UNROLL
                for (int i = 0; i < 4 * 16 / ROWS_APART; i++)
                    y[i] = function(y[i]) * up[i];
            });
        } else if constexpr (!INTEGERS) {
            if (c.data)
                add_c<ROWS_APART>(at, rows, y);
            activate(y);
            if (activation > MULACC_CLAMP) {
                UNROLL
                for (float &x : y)
                    x = gelu(x);
            }
        }
        store_fours<ROWS_APART>(at, rows, y);
    }

    template <int WIDTH, bool MAY_GATE, class V>
    DEVICE void write_rows(place at, const V *sums) const {
        constexpr bool INTEGERS = std::is_integral_v<V>;
        const int lane = threadIdx.x % 32;
        const auto *floats = reinterpret_cast<const float *>(sums);
        if constexpr (MAY_GATE) {
            if (e.gated) {
                at.column /= 2;
                if (!INTEGERS && is_fused)
                    return write_fused<WIDTH, true, false>(at, floats);
                constexpr int COLUMNS = WIDTH / 2, ROWS = COLUMNS / 2;
                const int row = lane / COLUMNS * ROWS;
                const V *own = sums + row * PITCH<WIDTH> + gate_of(lane % COLUMNS);
                return apply_gated_to_rows(
                    e, {at.row + row, at.column + lane % COLUMNS, {at.batch[0], at.batch[1]}}, ROWS,
                    [&](int i, bool is_up) {
                        return own[i * PITCH<WIDTH> + is_up * MMA_GATE_RUN];
                    });
            }
        }
        if constexpr (sizeof(V) == 4)
            if (is_fused)
                return write_fused<WIDTH, false, INTEGERS>(at, floats);
        constexpr int LANES = std::min(WIDTH, 32), ROWS = LANES / 2;
        const int row = lane / LANES * ROWS;
        ROLLED
        for (int column = lane % LANES; column < WIDTH; column += LANES)
            apply_epilogue_to_rows<WIDTH == 64 ? 16 : 8>(
                e, {at.row + row, at.column + column, {at.batch[0], at.batch[1]}}, ROWS,
                [&](int i) { return sums[(row + i) * PITCH<WIDTH> + column]; });
    }

    // Takes 32 rows at a time, which fit in the memory of 16 that are not rounded.
    template <int DOWN, int COUNT>
    DEVICE void write_rounded(const place &at, const float (&acc)[DOWN][COUNT],
                              char *memory) const {
        constexpr int BYTES = 2 * PITCH<2 * COUNT>, LANES = COUNT / 4, ROWS_APART = 32 / LANES;
        const int lane = threadIdx.x % 32, row = lane / LANES, column = lane % LANES * 8;
        const int rows = static_cast<int>(e.m - at.row) - row,
                  columns = static_cast<int>(e.n - at.column);
        if (columns <= 0)
            return;
        float biases[2][COUNT / 4] = {};
        UNROLL
        for (int i = 0; i < 2 && bias.data; i++)
            read_bias({0, at.column + lane % 4 * 2 + i, {at.batch[0], at.batch[1]}},
                      8 * bias.column, columns / 8, biases[i]);
        char *to = e.out.data +
                   offset_of(e.out, {at.row + row, at.column + column, {at.batch[0], at.batch[1]}});
        UNROLL
        for (int first = 0; first < DOWN; first += 2) {
            float y[2 * COUNT];
            memcpy(y, acc[first], sizeof y);
            if (bias.data || alpha != 1) {
                UNROLL
                for (int i = 0; i < 2 * COUNT; i++)
                    y[i] = fmaf(y[i], alpha, biases[i % 2][i % COUNT / 4]);
            }
            activate(y);
            const auto keep = [&](auto zero) {
                char *own = memory + lane / 4 * BYTES + lane % 4 * 4;
                UNROLL
                for (int i = 0; i < 2 * COUNT; i += 2)
                    *reinterpret_cast<uint32_t *>(own + (i / COUNT * 16 + i % 4 * 4) * BYTES +
                                                  i % COUNT / 4 * 16) =
                        pack_pair<decltype(zero)>(y[i], y[i + 1]);
            };
            __syncwarp();
            if (type == MULACC_BF16)
                keep(__nv_bfloat16{});
            else
                keep(__half{});
            __syncwarp();
            uint4 v[32 / ROWS_APART];
            UNROLL
            for (int i = 0; i < 32 / ROWS_APART; i++)
                v[i] = *reinterpret_cast<const uint4 *>(memory + (row + i * ROWS_APART) * BYTES +
                                                        2 * column);
            UNROLL
            for (int i = 0; i < 32 / ROWS_APART; i++, to += ROWS_APART * e.out.row)
                if (16 * first + i * ROWS_APART < rows && column < columns)
                    *reinterpret_cast<uint4 *>(to) = v[i];
        }
    }

    // `at` is the warp's first row and column of sums.
    template <bool MAY_GATE, class V, int DOWN, int COUNT>
    DEVICE void write(place at, const V (&acc)[DOWN][COUNT], char *memory) const {
        constexpr int WIDTH = 2 * COUNT;
        struct alignas(2 * sizeof(V)) Two {
            V first, second;
        };
        V *sums = reinterpret_cast<V *>(memory) + threadIdx.x / 32 * 16 * PITCH<WIDTH>;
        if constexpr (std::is_same_v<V, float> && DOWN % 2 == 0)
            if (rounds_first)
                return write_rounded(at, acc, reinterpret_cast<char *>(sums));
        V *own = sums + threadIdx.x % 32 / 4 * PITCH<WIDTH> + threadIdx.x % 4 * 2;
        ROLLED
        for (int part = 0; part < DOWN && at.row < e.m; part++, at.row += 16) {
            __syncwarp();
            UNROLL
            for (int i = 0; i < DOWN; i++)
                if (i == part) {
                    UNROLL
                    for (int j = 0; j < COUNT / 2; j++)
                        *reinterpret_cast<Two *>(own + j % 2 * 8 * PITCH<WIDTH> +
                                                 j / 2 * 8) = {acc[i][2 * j], acc[i][2 * j + 1]};
                }
            __syncwarp();
            write_rows<WIDTH, MAY_GATE>(at, sums);
        }
    }
};

inline mma_writer mma_writer_of(const epilogue &e, bool integers) {
    mma_writer writer = {};
    writer.e = e;
    find_fused_steps(writer, integers);
    writer.is_fused &= writer.is_aligned;
    writer.rounds_first = writer.is_fused && is_half(e.out.type) && !e.gated && !writer.c.data &&
                          !writer.bias.row && e.activation <= MULACC_CLAMP;
    return writer;
}

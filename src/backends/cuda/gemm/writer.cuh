// Writes the pipeline's tiles. Each warp has 16 rows, and sends them through shared memory 128
// bytes wide at a time: to the output if the epilogue was fused in registers, and else to
// `apply_epilogue`.
//
// Of each 8 columns, a thread has two adjacent ones in row lane / 4, and the same two 8 rows down.
#pragma once

#include "backends/cuda/epilogue/fused.cuh"
#include "backends/cuda/gemm/hopper.cuh"

struct tile_writer : fused_epilogue {
    static constexpr int BOX = 16 * 128;

    CUtensorMap map;

    DEVICE void prefetch() const {
        if (is_fused && is_aligned)
            prefetch_map(map);
    }

    // Loads the bits of two of the biases. Nothing uses them yet, so the products hide the wait.
    template <int N> DEVICE uint2 begin(const place &at) const {
        uint32_t v[2] = {};
        if (is_fused && c.data) {
            const place line = {at.row + threadIdx.x % 16,
                                at.column + threadIdx.x % 32 / 16 * 64,
                                {at.batch[0], at.batch[1]}};
            UNROLL
            for (int i = 0; i < N; i += 128)
                if (line.row < e.m && line.column + i < min(e.n, at.column + N))
                    asm volatile(
                        "prefetch.global.L2 [%0];" ::"l"(c.data + offset_of(c, line) + 2 * i));
        }
        if (is_fused && bias.data) {
            const int64_t first =
                bias.row ? at.row + threadIdx.x % 32 / 4 : at.column + threadIdx.x % 128;
            const int64_t size = bias.row ? e.m : e.n, apart = bias.row ? 8 : 128,
                          stride = bias.row + bias.column;
            const char *from = bias.data + offset_of(bias, {0, 0, {at.batch[0], at.batch[1]}}) +
                               min(first, size - 1) * stride;
            if (is_half(bias.type))
                load_as<uint16_t>(from, apart * stride, first + apart < size ? 2 : 1, v);
            else
                load_as<uint32_t>(from, apart * stride, first + apart < size ? 2 : 1, v);
        }
        return {v[0], v[1]};
    }

    DEVICE float bias_of(uint32_t bits) const {
        return bias.type == MULACC_F16
                   ? __half2float(__ushort_as_half(bits))
                   : __uint_as_float(bias.type == MULACC_BF16 ? bits << 16 : bits);
    }

    template <int COUNT>
    DEVICE void add_bias(float2 begun, float (&acc)[COUNT], float *shared) const {
        if (bias.column) {
            group_sync(threadIdx.x / 128);
            shared[threadIdx.x % 128] = begun.x;
            shared[threadIdx.x % 128 + 128] = begun.y;
            group_sync(threadIdx.x / 128);
            UNROLL
            for (int i = 0; i < COUNT; i += 2) {
                const float2 pair =
                    reinterpret_cast<const float2 *>(shared)[i / 4 * 4 + threadIdx.x % 4];
                acc[i] = fmaf(acc[i], alpha, pair.x);
                acc[i + 1] = fmaf(acc[i + 1], alpha, pair.y);
            }
        } else {
            UNROLL
            for (int i = 0; i < COUNT; i++)
                acc[i] = fmaf(acc[i], alpha, i & 2 ? begun.y : begun.x);
        }
    }

    template <int COUNT> DEVICE void add_c(const place &at, float (&acc)[COUNT]) const {
        constexpr int AT_ONCE = COUNT % 64 ? COUNT / 2 : 32;
        const place own = {at.row + threadIdx.x % 32 / 4,
                           at.column + threadIdx.x % 4 * 2,
                           {at.batch[0], at.batch[1]}};
        const char *from = c.data + offset_of(c, own);
        const int columns = static_cast<int>(e.n - own.column);
        const int in_row[] = {own.row < e.m ? columns : 0, own.row + 8 < e.m ? columns : 0};
        UNROLL
        for (int first = 0; first < COUNT / 2; first += AT_ONCE) {
            uint32_t two[AT_ONCE];
            UNROLL
            for (int i = first; i < first + AT_ONCE; i++)
                two[i - first] =
                    i / 2 * 8 < in_row[i % 2]
                        ? *reinterpret_cast<const uint32_t *>(from + i % 2 * 8 * c.row + i / 2 * 16)
                        : 0;
            UNROLL
            for (int i = first; i < first + AT_ONCE; i++) {
                const float2 x = pair_of_c(two[i - first]);
                acc[2 * i] = fmaf(beta, x.x, acc[2 * i]);
                acc[2 * i + 1] = fmaf(beta, x.y, acc[2 * i + 1]);
            }
        }
    }

    // Puts 32 columns of 32-bit values in a box, swizzled as TMA reads it.
    template <class V> static DEVICE void put_words(const V *acc, char *box) {
        const int row = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
        using Two = std::conditional_t<std::is_integral_v<V>, uint2, float2>;
        UNROLL
        for (int i = 0; i < 8; i++)
            *reinterpret_cast<Two *>(box + (row + i % 2 * 8) * 128 +
                                     ((i / 2 * 2 + t / 2) ^ row) * 16 +
                                     t % 2 * 8) = {acc[2 * i], acc[2 * i + 1]};
    }

    // Reads one of those back, from the lane's column.
    template <class V> static DEVICE V word_in_row(const char *box, int row) {
        const int lane = threadIdx.x % 32;
        return *reinterpret_cast<const V *>(box + row * 128 + (lane / 4 ^ row % 8) * 16 +
                                            lane % 4 * 4);
    }

    // Puts 64 columns of 16-bit values in a box.
    template <bool F16, bool GELU> DEVICE void put_halves(const float *acc, char *box) const {
        const int lane = threadIdx.x % 32;
        UNROLL
        for (int j = 0; j < 4; j++) {
            uint32_t two[4];
            UNROLL
            for (int i = 0; i < 4; i++) {
                const float *x = acc + 8 * j + 2 * i;
                const float first = GELU ? gelu(x[0]) : x[0], second = GELU ? gelu(x[1]) : x[1];
                if constexpr (F16)
                    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(two[i]) : "f"(second), "f"(first));
                else
                    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(two[i]) : "f"(second), "f"(first));
            }
            asm volatile(
                "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                    shared_address(box) + lane % 16 * 128 + ((2 * j + lane / 16) ^ lane % 8) * 16),
                "r"(two[0]), "r"(two[1]), "r"(two[2]), "r"(two[3])
                : "memory");
        }
    }

    // Stores the first `columns` of a box by the lanes, since the rest belong to the next tile.
    template <int WIDTH>
    DEVICE void store_part(const place &at, int first, int columns, const char *box) const {
        int lane; // Reading it here keeps what follows from it out of the kernel's registers.
        asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
        __builtin_assume(lane >= 0 && lane < 32);
        const int column = lane % 8 * (WIDTH / 8);
        const place own = {
            at.row + lane / 8, at.column + first + column, {at.batch[0], at.batch[1]}};
        char *to = e.out.data + offset_of(e.out, own);
        const int rows = column < columns && own.column < e.n ? static_cast<int>(e.m - own.row) : 0;
        UNROLL
        for (int i = 0; i < 16; i += 4) {
            const int row = lane / 8 + i;
            const uint4 piece =
                *reinterpret_cast<const uint4 *>(box + row * 128 + (lane ^ row) % 8 * 16);
            if (i < rows)
                *reinterpret_cast<uint4 *>(to + i * e.out.row) = piece;
        }
    }

    // The warp's memory is two boxes, so that one is filled while the other is read.
    template <int WIDTH, int COUNT, class Put>
    DEVICE void send(const place &at, char *memory, Put put) const {
        UNROLL
        for (int i = 0; i < 2 * COUNT / WIDTH; i++) {
            char *box = memory + i % 2 * BOX;
            const int left = 2 * COUNT - i * WIDTH, columns = left > 64 ? WIDTH : left - narrower;
            if (columns <= 0)
                break;
            if (i == 0)
                await_stores<0>();
            else if (i > 1)
                await_stores<1>();
            __syncwarp();
            put(i * WIDTH / 2, box);
            publish_shared();
            __syncwarp();
            if (columns < WIDTH)
                store_part<WIDTH>(at, i * WIDTH, columns, box);
            else if (threadIdx.x % 32 == 0)
                store_box(map,
                          {static_cast<int>(at.column) + i * WIDTH, static_cast<int>(at.row),
                           at.batch[0], at.batch[1]},
                          shared_address(box));
        }
    }

    template <bool F16, int COUNT>
    DEVICE void send_halves(const place &at, const float (&acc)[COUNT], char *memory) const {
        if (activation > MULACC_CLAMP)
            send<64, COUNT>(at, memory,
                            [&](int first, char *box) { put_halves<F16, true>(acc + first, box); });
        else
            send<64, COUNT>(at, memory, [&](int first, char *box) {
                put_halves<F16, false>(acc + first, box);
            });
    }

    // Finishes a fused epilogue for the lane's column of a box, where TMA cannot write the rows.
    template <class V> DEVICE void store_column(const place &at, const char *box) const {
        V y[16];
        UNROLL
        for (int i = 0; i < 16; i++)
            y[i] = word_in_row<V>(box, i);
        if constexpr (!std::is_integral_v<V>) {
            if (activation > MULACC_CLAMP) {
                UNROLL
                for (float &x : y)
                    x = gelu(x);
            }
            __builtin_assume(type == MULACC_F32 || is_half(type));
        }
        if (at.column < e.n)
            store(e.out.data + offset_of(e.out, at), type, e.out.row,
                  static_cast<int>(min(e.m - at.row, int64_t{16})), y);
    }

    template <class V, int COUNT>
    DEVICE void write_any(const place &at, const V (&acc)[COUNT], char *box) const {
        const int lane = threadIdx.x % 32;
        ROLLED
        for (int part = 0; part < COUNT / 16 && at.row < e.m && at.column + 32 * part < e.n;
             part++) {
            __syncwarp();
            UNROLL
            for (int i = 0; i < COUNT / 16; i++)
                if (i == part)
                    put_words(acc + 16 * i, box);
            __syncwarp();
            constexpr int AT_ONCE = COUNT > 96 ? 8 : 16; // with 128 accumulators, more would spill
            const place own = {at.row, at.column + 32 * part + lane, {at.batch[0], at.batch[1]}};
            if (32 * part + lane >= 2 * COUNT - narrower)
                continue;
            if (is_fused)
                store_column<V>(own, box);
            else
                apply_epilogue_to_rows<AT_ONCE>(e, own, 16,
                                                [&](int i) { return word_in_row<V>(box, i); });
        }
    }

    template <class V, int COUNT>
    DEVICE void write(const place &at, uint2 begun, V (&acc)[COUNT], char *memory,
                      char *extra) const {
        if constexpr (!std::is_integral_v<V>) {
            if (is_fused) {
                if (bias.data || alpha != 1)
                    add_bias({bias_of(begun.x), bias_of(begun.y)}, acc,
                             reinterpret_cast<float *>(extra));
                if (c.data)
                    add_c(at, acc);
                activate(acc);
            }
        }
        if (!is_fused || !is_aligned)
            return write_any(at, acc, memory);
        if constexpr (!std::is_integral_v<V>) {
            if (type == MULACC_BF16)
                return send_halves<false>(at, acc, memory);
            if (type == MULACC_F16)
                return send_halves<true>(at, acc, memory);
        }
        send<32, COUNT>(at, memory, [&](int first, char *box) { put_words(acc + first, box); });
    }
};

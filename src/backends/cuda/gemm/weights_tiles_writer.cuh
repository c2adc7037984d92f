// Ends a job of the mma.sync kernel for tiles of quantised weights: joins the sums of the blocks
// that share the tile, and writes them.
#pragma once

#include "backends/cuda/gemm/mma_writer.cuh"
#include "backends/cuda/gemm/stream_k.cuh"
#include "backends/cuda/gemm/weights_jobs.cuh"

// A thread has four quads in each band: one of each strip for its first 8 rows, and then the rest.
using tile_sums = float[most_tile_rows(false) / BAND][BAND];

// Passes sums as `passed_sums` does, but a slot has only as many bands as the tiles. A tile may
// have many short parts, so their flags are awaited together, and several are read at once.
struct passed_bands {
    char *slots;

    // Passes on a warp's sums if they stop short of the tile's end, and else adds those that were
    // passed to it. Returns whether they are then to be written.
    DEVICE bool join(const tile_sharing &how, const job &now, int chunks, int warp, int bands,
                     tile_sums &total) const {
        const int64_t apart = how.groups * how.slot_bytes();
        char *const own = slots + blockIdx.x * apart + warp * how.slot_bytes();
        if (now.end < chunks) {
            put(own, bands, total);
            return false;
        }
        if (!now.begin)
            return true;
        const int others = how.span ? div_up(now.begin, how.span) : how.parts - 1;
        ROLLED
        for (int i = 1 + threadIdx.x % 32; i <= others; i += 32) {
            auto *const flag = reinterpret_cast<uint64_t *>(own - i * apart);
            uint64_t seen = 0;
            ROLLED
            for (int n = 0; seen != passed_sums::READY && n < passed_sums::MOST_POLLS; n++)
                asm volatile("ld.acquire.gpu.global.b64 %0, [%1];"
                             : "=l"(seen)
                             : "l"(flag)
                             : "memory");
            *flag = 0;
        }
        __syncwarp();
        if (bands == 1)
            add<0, 1>(own, apart, others, bands, total);
        else if (bands == 2)
            add<0, 2>(own, apart, others, bands, total);
        else
            add<0, AT_ONCE>(own, apart, others, bands, total);
        if (bands > AT_ONCE)
            add<AT_ONCE, AT_ONCE>(own, apart, others, bands, total);
        return true;
    }

  private:
    static constexpr int AT_ONCE = 4; // bands, for which there are registers

    static DEVICE float4 *quad(char *slot, int band, int i) {
        return reinterpret_cast<float4 *>(slot + PASSED_FLAG_BYTES) + threadIdx.x % 32 +
               8 * (BAND * band + i);
    }

    static DEVICE void put(char *slot, int bands, const tile_sums &total) {
        UNROLL
        for (int band = 0; band < most_tile_rows(false) / BAND; band++) {
            UNROLL
            for (int i = 0; i < BAND; i += 4) {
                const float *v = total[band] + i;
                __stcg(quad(slot, band, i), float4{v[0], v[1], v[2], v[3]});
            }
            if (band + 1 == bands)
                break;
        }
        __syncwarp();
        if (threadIdx.x % 32 == 0)
            asm volatile("st.release.gpu.global.b64 [%0], %1;" ::"l"(slot), "l"(passed_sums::READY)
                         : "memory");
    }

    // Adds COUNT bands from FIRST on, of the so many slots before `slot`.
    template <int FIRST, int COUNT>
    static DEVICE void add(char *slot, int64_t apart, int others, int bands, tile_sums &total) {
        ROLLED
        for (; others > 0; others -= AT_ONCE / COUNT) {
            UNROLL
            for (int j = 0; j < AT_ONCE / COUNT; j++) {
                slot -= apart;
                UNROLL
                for (int band = FIRST; band < FIRST + COUNT; band++)
                    for (int i = 0; i < BAND; i += 4) {
                        const float4 x =
                            j < others && band < bands ? __ldcg(quad(slot, band, i)) : float4{};
                        float *v = total[band] + i;
                        v[0] += x.x, v[1] += x.y, v[2] += x.z, v[3] += x.w;
                    }
            }
        }
    }
};

// Turns each band in the warp's `memory`, for the dense kernel's writer. `at` has the warp's first
// position as its column.
DEVICE void write_bands(const weights_product &p, const mma_writer &writer, place at, int bands,
                        const tile_sums &total, char *memory) {
    constexpr int PITCH = mma_writer::PITCH<MMA_POSITIONS>;
    static_assert(BAND * PITCH * sizeof(float) == WRITTEN_BYTES && MMA_GATE_RUN == 8);
    const int pair = threadIdx.x % 32 / 4, row = threadIdx.x % 4 * 2,
              second = p.gated ? MMA_GATE_RUN : 1;
    float *const sums = reinterpret_cast<float *>(memory), *const own = sums + row * PITCH +
                                                                        (p.gated ? pair : 2 * pair);
    const auto row_of = [](int i) { return i / 8 * 8 + i % 2; };
    const auto sum = [&](int i) -> float & {
        return own[row_of(i) * PITCH + i / 4 % 2 * 16 + i / 2 % 2 * second];
    };
    ROLLED
    for (int band = 0; band < bands; band++, at.row += BAND) {
        float all = 0;
        __syncwarp();
        UNROLL
        for (int j = 0; j < most_tile_rows(false) / BAND; j++)
            if (j == band) {
                UNROLL
                for (int i = 0; i < BAND; i++)
                    all += sum(i) = total[j][i];
            }
        ROLLED
        for (int i = 0; i < BAND && !isfinite(all); i++) {
            const int position =
                static_cast<int>(at.column) + i / 4 % 2 * 16 + 2 * pair + i / 2 % 2;
            if (at.row + row + row_of(i) < p.m && position < p.w.lines && !isfinite(sum(i)))
                sum(i) = mend_by_values{&p}({at.row + row + row_of(i),
                                             line_at(position, p.w.lines, p.gated),
                                             {at.batch[0], at.batch[1]}});
        }
        __syncwarp();
        writer.write_rows<MMA_POSITIONS, true>(at, sums);
    }
}

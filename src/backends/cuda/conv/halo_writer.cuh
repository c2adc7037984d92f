// Writes the halo kernel's sums. A warp has 16 rows of each slab, and lanes i and i + 16 find the
// pixel of row i. Of each 8 columns, a thread has two adjacent ones in row lane / 4, and the same
// two 8 rows down.
//
// Only two warps share a scheduler, so this is bound by its chains of dependent instructions. The
// whole epilogue is therefore applied to a slab at once, in registers.
#pragma once

#include "backends/cuda/conv/finish_codes.cuh"
#include "backends/cuda/conv/halo.cuh"
#include "backends/cuda/gemm/ring.cuh"

struct halo_output {
    code_epilogue e; // For floats it is only the simple part, and the output.
    bool out_is_vector, term_is_vector;
    int kg;
    int size[AXES], period[AXES]; // of the output, and of its cells
};

// This is in shared memory, for each warp group.
struct halo_columns {
    float bias[MOST_HALO_COLUMNS], scale[MOST_HALO_COLUMNS];
    uint32_t excess[MOST_HALO_COLUMNS]; // is what x's zero point adds to a sum
};

// A warp passes its rows through shared memory, 128 bytes at a time. The spare bytes spread them
// over the banks.
constexpr int STAGED_BYTES = 16 * (128 + 32);

struct halo_row {
    int pixel[AXES];
    bool exists = true;

    // `tile` is its first cell.
    DEVICE halo_row(const halo_plan &h, const halo_output &o, const int (&tile)[AXES],
                    const halo_phase &phase, int slab) {
        const int row = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 16;
        int plane = slab * h.next_slab + row / 8 * h.next_run + row % 8;
        const int across = h.patch[0].take(plane), down = h.patch[1].take(plane);
        const bool is_deep = h.tile[DEPTH_AXIS] > 1;
        const int at[] = {across, down, is_deep ? plane : 0, is_deep ? 0 : plane};
        UNROLL
        for (int i = 0; i < AXES; i++) {
            pixel[i] = (tile[i] + at[i]) * o.period[i] + (i < 3 ? phase.remainder[i % 3] : 0);
            exists &= at[i] < h.tile[i] && pixel[i] < o.size[i];
        }
    }

    // `channel` is counted through all the groups.
    DEVICE int64_t offset_in(const device_matrix &m, int channel) const {
        return channel * m.column + pixel[0] * m.row + pixel[1] * m.batch[1] +
               pixel[2] * m.batch[2] + pixel[3] * m.batch[3];
    }
};

template <int COUNT> struct slab_writer {
    const halo_output &o;
    const halo_row row;
    const int channel, columns; // The first is counted through all the groups.
    const int lane = fresh_lane();

    // Returns a pair from a table with an entry for each column: that of sum i.
    template <class V> DEVICE V of_column(const V *table, int i) const {
        using pair = std::conditional_t<std::is_integral_v<V>, uint2, float2>;
        const pair two = reinterpret_cast<const pair *>(table)[i / 4 * 4 + lane % 4];
        return i % 2 ? two.y : two.x;
    }

    DEVICE void prefetch_term() const {
        const device_matrix &term = o.e.term;
        for (int i = lane / 16 * 128; o.term_is_vector && row.exists && i < columns * term.column;
             i += 256)
            asm volatile(
                "prefetch.global.L2 [%0];" ::"l"(term.data + row.offset_in(term, channel) + i));
    }

    // Calls use(i, address) for every STEPth of the thread's sums that an image has.
    template <int STEP, class Use>
    DEVICE void for_each_sum(const device_matrix &m, int64_t stride, Use use) const {
        const int64_t own = row.offset_in(m, channel);
        const uint32_t rows = __ballot_sync(~0U, row.exists) >> lane / 4;
        UNROLL
        for (int half = 0; half < 2; half++) {
            char *at = m.data + __shfl_sync(~0U, own, lane / 4 + 8 * half) + lane % 4 * 2 * stride;
            const int left = rows >> 8 * half & 1 ? columns - lane % 4 * 2 : 0;
            UNROLL
            for (int first = 0; first < 2 * COUNT; first += 8, at += 8 * stride) {
                UNROLL
                for (int i = 0; i < 2; i += STEP)
                    if (first + i < left)
                        use(first / 2 + 2 * half + i, at + i * stride);
            }
        }
    }

    DEVICE void load_term(float (&v)[COUNT]) const {
        const device_matrix &term = o.e.term;
        uint32_t bits[COUNT] = {};
        const auto load = [&](auto element) {
            return [&](int i, const char *at) {
                bits[i] = *reinterpret_cast<const decltype(element) *>(at);
            };
        };
        if (term.type == MULACC_F32) {
            for_each_sum<1>(term, term.column, load(uint32_t{}));
        } else if (o.term_is_vector) {
            for_each_sum<2>(term, 2, load(uint32_t{}));
            UNROLL
            for (int i = 0; i < COUNT; i += 2)
                bits[i + 1] = bits[i] >> 16;
        } else {
            for_each_sum<1>(term, term.column, load(uint16_t{}));
        }
        const int shift = term.type == MULACC_BF16 ? 16 : 0;
        UNROLL
        for (int i = 0; i < COUNT; i++)
            v[i] = term.type == MULACC_F16
                       ? __half2float(__ushort_as_half(static_cast<uint16_t>(bits[i])))
                       : __uint_as_float(bits[i] << shift);
    }

    // Stages 16 columns, from the one whose first sum is y[0].
    template <int BYTES, int PITCH, class Encode>
    DEVICE void stage(const float *y, char *to, Encode encode) const {
        if constexpr (BYTES == 2) {
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                             shared_address(to) + lane % 16 * PITCH + lane / 16 * 16),
                         "r"(encode(y[0], y[1])), "r"(encode(y[2], y[3])), "r"(encode(y[4], y[5])),
                         "r"(encode(y[6], y[7]))
                         : "memory");
        } else {
            UNROLL
            for (int i = 0; i < 8; i += 2) {
                char *at = to + (lane / 4 + i % 4 * 4) * PITCH + (i / 4 * 8 + lane % 4 * 2) * BYTES;
                if constexpr (BYTES == 1)
                    *reinterpret_cast<uint16_t *>(at) =
                        static_cast<uint16_t>(encode(y[i], y[i + 1]));
                else
                    *reinterpret_cast<float2 *>(at) = {y[i], y[i + 1]};
            }
        }
    }

    template <bool HAS_BYTES> DEVICE void store(const float (&y)[COUNT], char *staged) const {
        const device_matrix &out = o.e.out.codes;
        if (!o.out_is_vector)
            return with_encoding<HAS_BYTES>(out.type, [&](auto element, auto encode) {
                for_each_sum<1>(out, out.column, [&](int i, char *at) {
                    using E = decltype(element);
                    *reinterpret_cast<E *>(at) = static_cast<E>(encode(y[i], 0));
                });
            });
        const int64_t own = row.offset_in(out, channel);
        const uint32_t rows = __ballot_sync(~0U, row.exists) >> lane / 8;
        char *to[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            to[i] = out.data + lane % 8 * 16 + __shfl_sync(~0U, own, 4 * i + lane / 8);
        with_encoding<HAS_BYTES>(out.type, [&](auto element, auto encode) {
            constexpr int BYTES = sizeof element, WIDTH = 128 / BYTES,
                          PITCH = BYTES == 4 ? 160 : 144;
            UNROLL
            for (int first = 0; first < 2 * COUNT; first += WIDTH) {
                __syncwarp();
                UNROLL
                for (int i = first; i < std::min(first + WIDTH, 2 * COUNT); i += 16)
                    stage<BYTES, PITCH>(y + i / 2, staged + (i - first) * BYTES, encode);
                __syncwarp();
                uint4 piece[4];
                UNROLL
                for (int i = 0; i < 4; i++)
                    piece[i] = *reinterpret_cast<const uint4 *>(
                        staged + (4 * i + lane / 8) * PITCH + lane % 8 * 16);
                UNROLL
                for (int i = 0; i < 4; i++)
                    if (rows >> 4 * i & 1 && first + lane % 8 * (WIDTH / 8) < columns)
                        *reinterpret_cast<uint4 *>(to[i] + first * BYTES) = piece[i];
            }
        });
    }

    DEVICE void write(float (&sum)[COUNT], const halo_columns &table, std::nullptr_t,
                      char *staged) const {
        apply_simple_epilogue(
            o.e, sum, [&](int i) { return of_column(table.bias, i); },
            [&](float(&v)[COUNT]) { load_term(v); });
        store<false>(sum, staged);
    }

    DEVICE void write(uint32_t (&sum)[COUNT], const halo_columns &table, const quantiser &q,
                      char *staged) const {
        float y[COUNT];
        UNROLL
        for (int i = 0; i < COUNT; i++)
            sum[i] -= of_column(table.excess, i);
        apply_code_epilogue(
            o.e, q, sum, [&](int i) { return of_column(table.scale, i); },
            [&](int i) { return of_column(table.bias, i); }, y);
        store<true>(y, staged);
    }
};

// The halo kernel's main loop. The swizzle is a function of the address in shared memory, so wgmma
// may start at any pixel.
#pragma once

#include "backends/cuda/conv/halo_loader.cuh"

namespace halo {

// Returns the high word of wgmma's descriptor, for lines of so many bytes whose runs are `apart`.
DEVICE uint32_t layout_of(int line_bytes, int apart) {
    return apart >> 4 | (line_bytes == 128 ? 1U : line_bytes == 64 ? 2U : 3U) << 30;
}

DEVICE uint64_t descriptor_of(uint32_t low, uint32_t high) { return low | uint64_t{high} << 32; }

// TMA pads with zeros, so a warp group puts x's zero point in the padding of its patch.
struct padder {
    bool is_used;
    uint32_t zeros; // has it in each byte
    const int (&tile)[AXES];

    DEVICE void pad(const halo_problem &p, uint32_t patch, int deep) const {
        const halo_plan &h = p.h;
        const int first[] = {tile[0] - p.axis[0].before, tile[1] - p.axis[1].before,
                             tile[2] - p.axis[2].before + deep};
        ROLLED
        for (int pixel = threadIdx.x % 128; pixel < h.patch_pixels(); pixel += 128) {
            int plane = pixel;
            const int at[] = {h.patch[0].take(plane), h.patch[1].take(plane),
                              h.tile[DEPTH_AXIS] > 1 ? plane : 0};
            bool is_inside = true;
            UNROLL
            for (int i = 0; i < 3; i++)
                is_inside &= static_cast<unsigned>(first[i] + at[i]) < p.axis[i].in;
            ROLLED
            for (int i = is_inside ? h.pixel_bytes : 0; i < h.pixel_bytes; i += 16)
                asm volatile(
                    "st.shared.v4.b32 [%0], {%1,%1,%1,%1};" ::"r"(
                        patch + pixel * h.pixel_bytes + ((i + 16 * pixel) & (h.pixel_bytes - 1))),
                    "r"(zeros)
                    : "memory");
        }
        publish_shared();
        group_sync(threadIdx.x / 128);
    }
};

// Sums one phase. A turn of the outer loop takes one slot of the filter. Addresses count 16 bytes,
// as descriptors do.
template <instruction KIND, int FORM, class V, int COUNT>
DEVICE void multiply_phase(const halo_problem &p, halo_rings &r, const halo_phase &taps, int group,
                           const padder &padding, V (&acc)[HALO_SLABS][COUNT]) {
    constexpr bool MN_MAJOR = KIND != instruction::INTEGER && FORM;
    const halo_plan &h = p.h;
    const int pixel = h.pixel_bytes / 16, line = h.patch[0].by * pixel, in_block = pixel / 2;
    const int next_tap = p.axis[WIDTH].dilation * pixel, next_slab = h.next_slab * pixel;
    const int next_line = p.axis[HEIGHT].dilation * line - taps.count[WIDTH] * next_tap;
    const uint32_t of_a = layout_of(h.pixel_bytes, h.next_run * h.pixel_bytes);
    const uint32_t of_b =
        MN_MAJOR ? layout_of(128, 1024) : layout_of(h.pixel_bytes, 8 * h.pixel_bytes);
    const uint32_t next_columns = (MN_MAJOR ? 4 * h.pixel_bytes : 1) << 16;
    constexpr int A_STEP = STEP_BYTES / 16, B_STEP = MN_MAJOR ? 128 : A_STEP;
    int planes = taps.count[DEPTH_AXIS], steps_left = h.steps, lines = 0, left = taps.count[WIDTH];
    int adds = 0;
    uint32_t a = 0, used_taps = 0, used_patch = 0;
    ROLLED
    do {
        if (!lines) {
            r.patches.await_full();
            if (KIND == instruction::INTEGER && padding.is_used)
                padding.pad(p, r.patch(h, group),
                            taps.offset[2] + (taps.count[2] - planes) * p.axis[2].dilation);
            lines = taps.count[HEIGHT];
            a = ((r.patch(h, group) & 0x3ffff) >> 4 | 1 << 16) + taps.offset[WIDTH] * pixel +
                taps.offset[HEIGHT] * line;
        }
        const int steps = min(steps_left, in_block);
        int count = min(left, h.taps_in_slot);
        uint32_t b = (r.taps(h) & 0x3ffff) >> 4 | next_columns;
        left -= count;
        r.filter.await_full();
        ROLLED
        do {
            int step = 0;
            ROLLED
            do {
                wgmma_fence();
                UNROLL
                for (int i = 0; i < HALO_SLABS; i++)
                    wgmma<KIND, FORM>(acc[i],
                                      descriptor_of(a + step * A_STEP + i * next_slab, of_a),
                                      descriptor_of(b + step * B_STEP, of_b), adds);
                wgmma_commit();
                adds = 1;
            } while (++step < steps);
            a += next_tap;
            b += h.tap_bytes / 16;
        } while (--count);
        wgmma_wait<1>();
        release(used_taps, used_taps != 0);
        release(used_patch, used_patch != 0);
        used_taps = r.filter.empty();
        used_patch = 0;
        r.filter.advance(h.filter_slots);
        if (!left) {
            left = taps.count[WIDTH];
            a += next_line;
            if (!--lines) {
                used_patch = r.patches.empty();
                r.patches.advance(h.patch_slots);
                if (!(steps_left -= steps)) {
                    steps_left = h.steps;
                    planes--;
                }
            }
        }
    } while (planes);
    wgmma_wait<0>();
    UNROLL
    for (auto &slab : acc)
        pin(slab);
    r.filter.parity &= !h.is_resident;
    release(used_taps, 1);
    release(used_patch, 1);
}

template <class V, class... Arguments>
DEVICE void multiply_any(const halo_problem &p, Arguments &...arguments) {
    if constexpr (std::is_integral_v<V>) {
        if (p.form == 0)
            multiply_phase<instruction::INTEGER, 0>(p, arguments...);
        else if (p.form == 1)
            multiply_phase<instruction::INTEGER, 1>(p, arguments...);
        else if (p.form == 2)
            multiply_phase<instruction::INTEGER, 2>(p, arguments...);
        else
            multiply_phase<instruction::INTEGER, 3>(p, arguments...);
    } else if (p.kind == instruction::TF32) {
        multiply_phase<instruction::TF32, 0>(p, arguments...);
    } else if (p.kind == instruction::BF16) {
        p.form ? multiply_phase<instruction::BF16, 2>(p, arguments...)
               : multiply_phase<instruction::BF16, 0>(p, arguments...);
    } else {
        p.form ? multiply_phase<instruction::F16, 2>(p, arguments...)
               : multiply_phase<instruction::F16, 0>(p, arguments...);
    }
}

} // namespace halo

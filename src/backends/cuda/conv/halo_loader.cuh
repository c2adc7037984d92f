// What the halo kernel is told, its two rings, and the two threads that fill them by TMA.
#pragma once

#include "backends/cuda/conv/halo_writer.cuh"
#include "backends/cuda/gemm/schedule.cuh"

namespace halo {

constexpr int CONSUMERS = 4 * HALO_GROUPS, THREADS = 32 * CONSUMERS + 128;
constexpr int TABLES = HALO_RING_BYTES + CONSUMERS * STAGED_BYTES;
constexpr int BARRIERS = TABLES + HALO_GROUPS * sizeof(halo_columns), RING_BARRIERS = 16 * 16;
constexpr int SHARED_BYTES = BARRIERS + 2 * RING_BARRIERS;
static_assert(SHARED_BYTES <= 227 * 1024);

struct halo_problem {
    CUtensorMap image, filter;
    halo_plan h;
    struct {
        int in, before, dilation, tap_step;
    } axis[3];
    int phases;
    instruction kind;
    int form;  // as wgmma takes it
    int depth; // of a block of channels, in elements
    // A step that ran on into the next group would let its NaNs through. So such a group gets the
    // depth's axis of the map, and else this leads to its channels.
    int group_channels;
    bool isolates;
    device_operand x;
    const uint32_t *filter_sums; // for each phase and output channel, if x has a zero point
    int outputs;
    halo_phase phase[MOST_HALO_PHASES];
};

struct halo_job {
    int column, pair, group;

    DEVICE halo_job(const halo_plan &h, int number)
        : column(h.column_tiles.take(number) * h.columns), pair(h.pairs.take(number)),
          group(number) {}

    // Finds the first cell of a warp group's tile. The last pair's second may be past the items.
    DEVICE void find_tile(const halo_plan &h, int which, int (&at)[AXES]) const {
        int rest = HALO_GROUPS * pair + which;
        UNROLL
        for (int i = 0; i < AXES; i++)
            at[i] = (i < 3 ? h.tiles[i % 3].take(rest) : rest) * h.tile[i];
    }
};

struct halo_rings {
    uint32_t base;
    ring_position patches, filter;

    DEVICE explicit halo_rings(uint32_t memory)
        : base(memory), patches{memory + BARRIERS}, filter{memory + BARRIERS + RING_BARRIERS} {}

    DEVICE uint32_t patch(const halo_plan &h, int group) const {
        return base + (patches.index * HALO_GROUPS + group) * h.patch_bytes;
    }
    DEVICE uint32_t taps(const halo_plan &h) const {
        return base + h.patch_slots * HALO_GROUPS * h.patch_bytes +
               filter.index * h.taps_in_slot * h.tap_bytes;
    }
};

// Calls work(job, phase's number, its taps) for each phase of the block's share of so many jobs.
template <class Work> DEVICE void for_each_phase(const halo_problem &p, int jobs, Work work) {
    ROLLED
    for (int number = blockIdx.x; number < jobs; number += gridDim.x) {
        const halo_job now(p.h, number);
        ROLLED
        for (int phase = 0; phase < p.phases; phase++)
            work(now, phase, p.phase[phase]);
    }
}

DEVICE void load_five_axes(uint32_t to, const CUtensorMap &map, const int (&at)[5],
                           uint32_t barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2,%3,%4,%5,%6}], [%7];" ::"r"(to),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier)
                 : "memory");
}

DEVICE void load_patches(const halo_problem &p, halo_rings &r) {
    const halo_plan &h = p.h;
    const auto &a = p.axis;
    for_each_phase(p, h.jobs, [&](const halo_job &now, int, const halo_phase &taps) INLINED {
        ROLLED
        for (int deep = 0; deep < taps.count[DEPTH_AXIS]; deep++) {
            const int further = taps.offset[DEPTH_AXIS] + deep * a[2].dilation - a[2].before;
            ROLLED
            for (int block = 0; block < h.blocks; block++, r.patches.advance(h.patch_slots)) {
                r.patches.await_empty();
                barrier_expect(r.patches.full(), HALO_GROUPS * h.patch_pixels() * h.pixel_bytes);
                ROLLED
                for (int i = 0; i < HALO_GROUPS; i++) {
                    int at[AXES];
                    now.find_tile(h, i, at);
                    load_five_axes(r.patch(h, i), p.image,
                                   {now.group * p.group_channels + block * p.depth,
                                    at[0] - a[0].before, at[1] - a[1].before,
                                    p.isolates ? now.group : at[2] + further, at[ITEM]},
                                   r.patches.full());
                }
            }
        }
    });
}

DEVICE void load_line_of_taps(const halo_problem &p, halo_rings &r, const halo_job &now,
                              int channel, int tap, int count) {
    const halo_plan &h = p.h;
    ROLLED
    for (; count > 0; count -= h.taps_in_slot, r.filter.advance(h.filter_slots)) {
        const int bytes = min(count, h.taps_in_slot) * h.tap_bytes;
        const uint32_t slot = r.taps(h), full = r.filter.full();
        r.filter.await_empty();
        barrier_expect(full, bytes);
        ROLLED
        for (int done = 0; done < bytes; done += h.tap_bytes, tap += p.axis[WIDTH].tap_step) {
            load_five_axes(slot + done, p.filter,
                           {h.mn_major ? now.column : channel, h.mn_major ? channel : now.column,
                            tap, now.group, 0},
                           full);
            if (h.mn_major && h.columns > 64)
                load_five_axes(slot + done + h.tap_bytes / 2, p.filter,
                               {now.column + 64, channel, tap, now.group, 0}, full);
        }
    }
}

DEVICE void load_filter(const halo_problem &p, halo_rings &r) {
    const auto &a = p.axis;
    for_each_phase(p, p.h.is_resident ? gridDim.x : p.h.jobs,
                   [&](const halo_job &now, int, const halo_phase &taps) INLINED {
                       ROLLED
                       for (int deep = 0; deep < taps.count[DEPTH_AXIS]; deep++) {
                           ROLLED
                           for (int block = 0; block < p.h.blocks; block++) {
                               ROLLED
                               for (int down = 0; down < taps.count[HEIGHT]; down++)
                                   load_line_of_taps(p, r, now, block * p.depth,
                                                     taps.first_tap + deep * a[2].tap_step +
                                                         down * a[1].tap_step,
                                                     taps.count[WIDTH]);
                           }
                       }
                   });
}

} // namespace halo

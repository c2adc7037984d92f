// Loads a tap's pixels by TMA's im2col mode.
#pragma once

#include "backends/cuda/conv/implicit.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"
#include "backends/cuda/runtime/pixel_map.cuh"

// A block that ran on into the next group would let its NaNs through. So such a group gets the
// map's last axis, and the items take the depth's.
inline bool isolates_groups(const device_conv &c) {
    return !c.is_gradient && c.groups > 1 && c.cg * bytes_of(c.product.a.codes.type) % 128;
}

inline int64_t upper_corner(const window_axis &a) {
    return (int64_t{a.cells.by} - 1) * a.stride - a.before - (a.in - 1);
}

#define LOAD_PIXELS(rank, multicast, operands)                                                     \
    asm volatile("cp.async.bulk.tensor." rank                                                      \
                 ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes" multicast           \
                 " [%0], [%1, " operands ";" ::"r"(to),                                            \
                 "l"(&map), "r"(barrier), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z),           \
                 "r"(at.w), "h"(static_cast<uint16_t>(tap[0])),                                    \
                 "h"(static_cast<uint16_t>(tap[1])), "h"(static_cast<uint16_t>(tap[2])),           \
                 "h"(uint16_t{3})                                                                  \
                 : "memory")

struct pixel_loader {
    CUtensorMap map;
    windows w;
    divisor blocks; // of a tap's channels
    int depth;      // of a block, in elements
    int group_channels;
    bool has_five_axes, isolates;

    // Returns the map's coordinates of a cell's first input. A map of four axes has no z.
    DEVICE int4 corner(int cell, int group) const {
        int at[3];
        const int item = find_cell(w, min(cell, w.cells - 1), at);
        return {at[0] - w.axis[0].before, at[1] - w.axis[1].before,
                isolates ? item : at[2] - w.axis[2].before, isolates ? group : item};
    }

    // Loads 64 cells from `at` on. With `to_both` they go to both blocks of the cluster.
    DEVICE void load(uint32_t to, uint32_t barrier, int channel, int4 at, const int (&tap)[3],
                     bool to_both) const {
        if (has_five_axes && to_both)
            LOAD_PIXELS("5d", ".multicast::cluster", "{%3,%4,%5,%6,%7}], [%2], {%8,%9,%10}, %11");
        else if (has_five_axes)
            LOAD_PIXELS("5d", "", "{%3,%4,%5,%6,%7}], [%2], {%8,%9,%10}");
        else if (to_both)
            LOAD_PIXELS("4d", ".multicast::cluster", "{%3,%4,%5,%7}], [%2], {%8,%9}, %11");
        else
            LOAD_PIXELS("4d", "", "{%3,%4,%5,%7}], [%2], {%8,%9}");
    }
};

#undef LOAD_PIXELS

inline mulacc_status describe_pixels(const implicit_product &p, pixel_loader &l) {
    const device_conv &c = p.c;
    const device_matrix &x = c.product.a.codes;
    l.w = p.w;
    l.depth = 128 / bytes_of(x.type);
    l.blocks = divisor(div_up(c.cg, l.depth));
    l.isolates = isolates_groups(c);
    l.has_five_axes = l.isolates || has_depth(p.w);
    l.group_channels = l.isolates || c.groups == 1 ? 0 : static_cast<int>(c.cg);
    pixel_axes axes = {1,  {static_cast<cuuint64_t>(l.isolates ? c.cg : c.groups * c.cg)},
                       {}, {},
                       {}, {1, 1, 1, 1, 1}};
    const auto add = [&](int64_t size, int64_t stride) {
        axes.stride[axes.rank - 1] = size > 1 ? stride : 16;
        axes.size[axes.rank++] = size;
    };
    for (int i = 0; i < 2 + has_depth(p.w); i++) {
        const window_axis &a = p.w.axis[i];
        add(a.in, image_stride(&x, i));
        axes.step[i + 1] = a.stride;
        axes.lower[i] = -a.before;
        axes.upper[i] = static_cast<int>(upper_corner(a));
    }
    add(c.axis[ITEM].in, image_stride(&x, ITEM));
    if (l.isolates)
        add(c.groups, x.batch[0]);
    return encode_pixel_map(&l.map, map_type(x.type, p.kind == instruction::TF32), x.data, axes,
                            l.depth);
}

// Returns the pipeline's schedule for that batch and form.
inline schedule schedule_of(const implicit_product &p, int64_t first, int64_t second, int form) {
    schedule plan = {};
    plan.batch[0] = static_cast<int>(first);
    plan.batch[1] = static_cast<int>(second);
    plan.cluster = p.tiles.cluster;
    plan.blocks = p.blocks;
    plan.chunk = p.chunk;
    plan.kind = p.kind;
    plan.form = form;
    plan.span = p.tiles.span;
    plan.passed = {p.passed};
    return plan;
}

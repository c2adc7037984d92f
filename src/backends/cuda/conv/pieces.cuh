// Finds 16-byte pieces of an image for cp.async, in a few instructions each.
//
// A cell and a tap each have an offset and a code, and adding theirs finds a piece. A code holds
// the three coordinates in fields that each end in a guard bit. Adding `low` sets a guard if the
// input has begun along that axis, and subtracting from `high` keeps it if the input has not ended.
#pragma once

#include "backends/cuda/conv/implicit.cuh"
#include "backends/cuda/gemm/mma_launch.cuh"

struct spot {
    static constexpr uint32_t NOWHERE = 1U << 31; // is the code of what does not exist

    int offset; // in pieces
    uint32_t code;
};

struct pieced_image {
    const char *data; // is where the first cell's window starts
    int64_t group;
    int stride[AXES];
    uint32_t unit[3]; // of a code. It is 0 along an axis that has no padding.
    uint32_t low, high, guards;

    DEVICE spot spot_of(const int (&at)[3], int item, bool exists) const {
        return {at[0] * stride[0] + at[1] * stride[1] + at[2] * stride[2] + item * stride[ITEM],
                exists ? at[0] * unit[0] + at[1] * unit[1] + at[2] * unit[2] : spot::NOWHERE};
    }
};

// This is what stays the same for all of a thread's pieces in a block.
struct anchor {
    const char *from;
    uint32_t low, high;

    anchor() = default;
    DEVICE anchor(const pieced_image &image, const char *data, spot tap)
        : from(data + int64_t{tap.offset} * 16), low(image.low + tap.code),
          high(image.high - tap.code) {}

    DEVICE piece at(const pieced_image &image, spot cell) const {
        const bool inside = !(~((low + cell.code) & (high - cell.code)) & image.guards);
        return {from + int64_t{cell.offset} * 16, inside ? 16 : 0};
    }
};

// Returns false if the codes or the offsets do not fit.
inline bool describe_pieces(const device_matrix &m, const windows &w, int64_t items,
                            pieced_image &image) {
    image = {m.data, m.batch[0], {}, {}, spot::NOWHERE, spot::NOWHERE, spot::NOWHERE};
    image.stride[ITEM] = items > 1 ? static_cast<int>(m.batch[ITEM] / 16) : 0;
    double farthest = static_cast<double>(items - 1) * static_cast<double>(m.batch[ITEM]);
    for (int i = 0, shift = 0; i < 3; i++) {
        const window_axis &a = w.axis[i];
        const int64_t reach = (int64_t{a.cells.by} - 1) * a.stride + a.span;
        const int64_t stride = a.in > 1 ? image_stride(&m, i) : 0;
        image.data -= a.before * stride;
        image.stride[i] = static_cast<int>(stride / 16);
        farthest += static_cast<double>(reach) * static_cast<double>(stride);
        if (a.before <= 0 && reach - a.before <= a.in)
            continue;
        int bits = 0;
        while (int64_t{1} << bits < reach)
            bits++;
        if (shift + bits >= 31)
            return false;
        const int64_t guard = int64_t{1} << bits;
        image.unit[i] = 1U << shift;
        image.low += static_cast<uint32_t>(guard - std::clamp<int64_t>(a.before, 0, guard))
                     << shift;
        image.high +=
            static_cast<uint32_t>(guard - 1 + std::clamp<int64_t>(a.before + a.in, 0, guard))
            << shift;
        image.guards += static_cast<uint32_t>(guard) << shift;
        shift += bits + 1;
    }
    return farthest / 16 < INT32_MAX;
}

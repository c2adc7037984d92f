// Copies a convolution's operands between layouts, and pads them.
#include "backends/cuda/conv/boxes.cuh"

namespace {

constexpr int THREADS = 256;
// With this many pixels in a box, each thread has all its loads in flight at once.
constexpr int BOX_PIXELS = 128;
// A pixel of fewer bytes would leave most of a box empty.
constexpr int FEWEST_TURNED_BYTES = 32;

struct copying {
    padding p;
    divisor size[5]; // the first counts 8 bytes
    int64_t count;
    divisor block;
};

template <class T> __global__ void pad_kernel(const __grid_constant__ copying c) {
    constexpr int IN_WORD = 8 / sizeof(T);
    const padding &p = c.p;
    const int64_t number = blockIdx.x * int64_t{THREADS} + threadIdx.x;
    await_inputs();
    if (number >= c.count)
        return;
    int rest = static_cast<int>(number);
    int first = c.size[0].take(rest) * IN_WORD;
    const char *from = p.from;
    bool inside = true;
    UNROLL
    for (int i = 1; i < 6; i++) {
        const int at = (i < 5 ? c.size[i % 5].take(rest) : rest) - static_cast<int>(p.before[i]);
        inside &= static_cast<unsigned>(at) < static_cast<unsigned>(p.valid[i]);
        from += at * p.stride[i];
        if (int block = at; i == 4 && p.block_size) {
            c.block.take(block);
            first -= block * static_cast<int>(p.valid[0]);
            from += block * p.block_step;
        }
    }
    from += first * p.stride[0];
    const T zero = sizeof(T) == 1 && p.zero.data
                       ? static_cast<T>(load_one<int>(p.zero.data, p.zero.type, 0))
                       : 0;
    uint64_t word = 0;
    UNROLL
    for (int i = 0; i < IN_WORD; i++)
        word |= uint64_t{inside && static_cast<unsigned>(first + i) < p.valid[0]
                             ? *reinterpret_cast<const T *>(from + i * p.stride[0])
                             : zero}
                << 8 * sizeof(T) * i;
    reinterpret_cast<uint64_t *>(p.to)[number] = word;
}

struct turning {
    box from, to;
    divisor slices, tiles[3];
    int64_t count;
};

template <class T>
__global__ __launch_bounds__(THREADS, 5) void turn_kernel(const __grid_constant__ turning t) {
    int number = blockIdx.x;
    const int slice = t.slices.take(number);
    tabulate(t.from);
    tabulate(t.to);
    const box_place from(t.from, t.tiles, slice, number);
    __syncthreads();
    await_inputs();
    load_box<T>(t.from, from, 0);
    await_boxes();
    store_box<T>(t.to, box_place(t.to, t.tiles, slice, number), 0);
}

struct copied_axis {
    int64_t size, valid, before, stride, to_stride;

    bool absorb(const copied_axis &next) {
        if (size != valid || before || next.stride != size * stride ||
            next.to_stride != size * to_stride)
            return false;
        *this = {size * next.size, size * next.valid, size * next.before, stride, to_stride};
        return true;
    }
};

// The pixels' axes go in the order of the side whose channels are apart.
bool plan_turning(const padding &p, turning &t) {
    const bool reads_apart = p.stride[0] != p.bytes;
    copied_axis axis[6];
    int count = 0;
    for (int i = 0; i < 6; i++)
        if (i == 0 || p.size[i] > 1 || p.before[i])
            axis[count++] = {p.size[i], p.valid[i], p.before[i], p.stride[i], p.to_stride[i]};
    const bool joins_groups = p.size[1] > 1 && axis[0].absorb(axis[1]);
    const auto apart = [&](const copied_axis &a) {
        return std::abs(reads_apart ? a.stride : a.to_stride);
    };
    std::sort(axis + 1 + joins_groups, axis + count,
              [&](const copied_axis &a, const copied_axis &b) { return apart(a) < apart(b); });
    int used = 1;
    for (int i = 1 + joins_groups; i < count; i++)
        if (used == 1 || !axis[used - 1].absorb(axis[i]))
            axis[used++] = axis[i];
    if ((p.bytes != 2 && p.bytes != 4) || p.block_size ||
        reads_apart == (p.to_stride[0] != p.bytes) ||
        axis[0].size * p.bytes < FEWEST_TURNED_BYTES || used > 1 + AXES)
        return false;
    std::fill(axis + used, axis + 6, copied_axis{1, 1, 0, 0, 0});
    int64_t size[2][AXES], stride[2][AXES];
    for (int i = 0; i < AXES; i++) {
        size[0][i] = axis[i + 1].valid, stride[0][i] = axis[i + 1].stride;
        size[1][i] = axis[i + 1].size, stride[1][i] = axis[i + 1].to_stride;
    }
    const int in_slice = SLICE_BYTES / p.bytes;
    t = {{}, {}, divisor(div_up(axis[0].size, in_slice)), {}, div_up(axis[0].size, in_slice)};
    if (!describe_box(const_cast<char *>(p.from), p.bytes, axis[0].valid, p.stride[0], in_slice,
                      size[0], stride[0], t.from) ||
        !describe_box(p.to, p.bytes, axis[0].size, p.to_stride[0], in_slice, size[1], stride[1],
                      t.to))
        return false;
    for (int i = 0; i < AXES; i++) {
        const int64_t tiles =
            div_up(size[1][i], std::min(BOX_PIXELS / t.to.pixels, 1 << extent_bits(i)));
        const int64_t extent = div_up(size[1][i], tiles);
        t.from.span(i, extent, extent, axis[i + 1].before);
        t.to.span(i, extent, extent, 0);
        t.count *= tiles;
        if (i < 3)
            t.tiles[i] = divisor(tiles);
    }
    t.from.table_at = SLICE_BYTES;
    t.to.table_at = SLICE_BYTES + 8;
    return t.count <= 1 << 30;
}

// Makes the elements 8 bytes each, if the first axis is dense and all is aligned.
padding in_words(padding p) {
    uint64_t bits = reinterpret_cast<uintptr_t>(p.from) | p.valid[0] * p.bytes;
    for (int i = 1; i < 6; i++)
        bits |= p.valid[i] > 1 ? p.stride[i] : 0;
    if (p.stride[0] == p.bytes && bits % 8 == 0 && !p.zero.data && !p.block_size) {
        p.valid[0] /= 8 / p.bytes;
        p.stride[0] = p.bytes = 8;
    }
    return p;
}

} // namespace

bool is_turned(const padding &p) {
    turning t;
    return plan_turning(p, t);
}

mulacc_status pad_copy(const session &s, const padding &p) {
    if (turning t; plan_turning(p, t))
        return launch(s, p.bytes == 2 ? turn_kernel<__half> : turn_kernel<float>,
                      {t.count, THREADS, BOX_PIXELS * PIXEL_PITCH}, t);
    copying c = {in_words(p),
                 {divisor(p.size[0] * p.bytes / 8)},
                 p.size[0] * p.bytes / 8,
                 divisor(p.block_size)};
    for (int i = 1; i < 6; i++) {
        if (i < 5)
            c.size[i] = divisor(p.size[i]);
        c.count *= p.size[i];
    }
    const auto kernel = c.p.bytes == 1   ? pad_kernel<uint8_t>
                        : c.p.bytes == 2 ? pad_kernel<uint16_t>
                        : c.p.bytes == 4 ? pad_kernel<uint32_t>
                                         : pad_kernel<uint64_t>;
    return launch(s, kernel, {div_up(c.count, THREADS), THREADS}, c);
}

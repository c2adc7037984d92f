// Runs convolutions on the wgmma pipeline. TMA's im2col mode gathers each tap's pixels.
#include "backends/cuda/conv/conv.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

namespace {

// A window is a line of blocks: those of one tap's channels, for each tap. Forward it is k, and the
// pixels are A's rows. For the gradient it is B's columns, and the pixels are k.
struct image_loader {
    CUtensorMap image, other;
    divisor blocks, taps_across, out[2];
    int stride[2], dilation[2], pad[2];
    tap_choice taps;
    int depth, cg, last_block;
    bool mn_major, is_gradient;

    DEVICE void prefetch() const {
        prefetch_map(image);
        prefetch_map(other);
    }

    template <int M, int N> DEVICE int bytes() const { return (M + N) * 128; }

    // Returns the block's first channel in its group, and its tap in the whole filter.
    DEVICE int2 load_window(uint32_t to, uint32_t barrier, int group, int pixel, int block) const {
        const int channel = blocks.take(block) * depth, across = taps_across.take(block);
        const int x = out[0].take(pixel) * stride[0] - pad[0],
                  y = out[1].take(pixel) * stride[1] - pad[1];
        load_pixels(to, image, {group * cg + channel, x, y, pixel},
                    {across * dilation[0], block * dilation[1]}, barrier);
        return {channel, taps.first + across * taps.step[0] + block * taps.step[1]};
    }

    template <int M, int N>
    DEVICE void load(uint32_t stage, uint32_t barrier, const place &at, int block, int cluster,
                     int rank) const {
        const int row = static_cast<int>(at.row), column = static_cast<int>(at.column);
        if (is_gradient) {
            UNROLL
            for (int i = 0; i < M / 64; i++)
                load_box(stage + i * SLAB, other, {row + 64 * i, 64 * block, 0, at.batch[1]},
                         barrier, false);
            ROLLED
            for (int i = 0; i < N / 64; i++)
                load_window(stage + (M / 64 + i) * SLAB, barrier, at.batch[1], 64 * block,
                            min(column / 64 + i, last_block));
            return;
        }
        int2 in_filter;
        UNROLL
        for (int i = 0; i < M / 64; i++)
            in_filter = load_window(stage + i * SLAB, barrier, at.batch[0], row + 64 * i, block);
        load_shared<N>(stage + M * 128, other, barrier, cluster, rank, [&](int line) {
            return mn_major ? int4{column + line, in_filter.x, in_filter.y, at.batch[0]}
                            : int4{in_filter.x, column + line, in_filter.y, at.batch[0]};
        });
    }
};

mulacc_status map_image(const device_conv &c, bool rounds, image_loader &l) {
    const device_matrix &x = c.product.a.codes;
    cuuint64_t size[4] = {static_cast<cuuint64_t>(c.groups * c.cg)}, stride[3];
    cuuint32_t step[4] = {1, 1, 1, 1};
    int lower[2], upper[2];
    for (int i = 0; i < 3; i++) {
        const int which = i < 2 ? i : ITEM;
        const device_axis &a = c.axis[which];
        size[i + 1] = a.in;
        stride[i] = a.in > 1 ? image_stride(&x, which) : 16;
        if (which == ITEM)
            break;
        step[i + 1] = l.stride[i] = static_cast<int>(a.stride);
        l.out[i] = divisor(a.out);
        l.dilation[i] = static_cast<int>(a.dilation);
        l.pad[i] = static_cast<int>(a.pad);
        lower[i] = -l.pad[i];
        upper[i] = static_cast<int>((a.out - 1) * a.stride - a.pad - (a.in - 1));
    }
    return encode_pixel_map(&l.image, map_type(x.type, rounds), x.data, size, stride, l.depth,
                            lower, upper, step);
}

} // namespace

mulacc_status run_conv_pipeline(const session &s, const device_conv &c, const device_matrix &whole,
                                tap_choice taps, instruction kind, tiling how, const split *p,
                                const epilogue &e) {
    const mulacc_type type = c.product.a.codes.type;
    const int groups = static_cast<int>(c.groups);
    image_loader l = {};
    l.depth = 128 / bytes_of(type);
    l.blocks = divisor(div_up(c.cg, l.depth));
    l.taps_across = divisor(c.axis[WIDTH].taps);
    l.taps = taps;
    l.cg = static_cast<int>(c.cg);
    l.last_block = static_cast<int>(l.blocks.by * taps_of(c) - 1);
    l.is_gradient = p;
    l.mn_major = p || whole.row != bytes_of(type);
    TRY(map_image(c, kind == instruction::TF32, l));
    if (p) {
        const int batch[] = {1, groups};
        TRY(map_of(&l.other, {whole.data, whole.row, whole.column, {0, whole.batch[0]}, type},
                   pixels_of(c), c.kg, batch, false, 64));
        return run_tiles(s,
                         {0,
                          0,
                          {p->parts, groups},
                          0,
                          1,
                          static_cast<int>(div_up(pixels_of(c), 64)),
                          static_cast<int>(p->chunk / 64),
                          kind,
                          3},
                         how.tile, l, e);
    }
    const int batch[] = {taps.all, groups};
    const device_matrix filter = {whole.data,
                                  l.mn_major ? whole.row : whole.column,
                                  bytes_of(type),
                                  {whole.batch[1], whole.batch[0]},
                                  type};
    TRY(map_of(&l.other, filter, l.mn_major ? c.cg : c.kg, l.mn_major ? c.kg : c.cg, batch,
               kind == instruction::TF32, shared_box_rows(how.tile, how.cluster)));
    const int form = kind == instruction::INTEGER
                         ? (type == MULACC_U8) + 2 * (whole.type == MULACC_U8)
                         : 2 * l.mn_major;
    return run_tiles(s, {0, 0, {groups, 1}, 0, how.cluster, l.last_block + 1, 0, kind, form},
                     how.tile, l, e);
}

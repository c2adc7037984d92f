// Runs a filter's gradient on the wgmma pipeline. The batch is the parts and the groups.
#include "backends/cuda/conv/im2col.cuh"

namespace {

// On the side of the windows, a slab is one block of one tap's channels.
struct gradient_loader {
    pixel_loader image; // If the images are planar, its map is an ordinary one.
    CUtensorMap dy;
    divisor plane; // in blocks
    int last_slab;
    bool is_swapped, is_planar;

    DEVICE void prefetch() const {
        prefetch_map(image.map);
        prefetch_map(dy);
    }

    template <int M, int N> DEVICE int bytes() const { return (M + N) * 128; }
};

// One thread issues all the loads, so it finds its slabs' taps only once.
template <int SLABS> struct gradient_cursor {
    const gradient_loader &l;
    int channel[SLABS], offsets[SLABS]; // The second has a byte for each axis.

    DEVICE gradient_cursor(const gradient_loader &loader, const place &at) : l(loader) {
        UNROLL
        for (int i = 0; i < SLABS; i++) {
            int tap =
                min(static_cast<int>(l.is_swapped ? at.row : at.column) / 64 + i, l.last_slab);
            channel[i] = at.batch[1] * l.image.group_channels + l.image.blocks.take(tap) * 64;
            offsets[i] = 0;
            UNROLL
            for (int j = 0; j < 3; j++)
                offsets[i] +=
                    (j < 2 ? l.image.w.entry[j].count.take(tap) : tap) * l.image.w.axis[j].dilation
                    << 8 * j;
        }
    }

    // The blocks of a cluster take B's slabs in turn.
    template <int M, int N>
    DEVICE void load(uint32_t stage, uint32_t barrier, const place &at, int block, int cluster,
                     int rank) const {
        const auto for_each_slab = [&](int side, auto load_slab) {
            UNROLL
            for (int i = 0; i < (side ? N : M) / 64; i++)
                if (!side || (i & (cluster - 1)) == rank)
                    load_slab(stage + side * M * 128 + i * SLAB, i,
                              static_cast<int>(side ? at.column : at.row) + 64 * i,
                              side && cluster > 1);
        };
        const int group = at.batch[1];
        if (l.is_planar) {
            const int pixel = l.plane.take(block) * l.image.depth;
            UNROLL
            for (int side = 0; side < 2; side++)
                for_each_slab(side, [&](uint32_t to, int, int line, bool to_both) {
                    load_box(to, side != l.is_swapped ? l.image.map : l.dy,
                             {pixel, line, block, group}, barrier, to_both);
                });
            return;
        }
        const int4 corner = l.image.corner(64 * block, group);
        const auto load_dy = [&](uint32_t to, int, int line, bool to_both) {
            load_box(to, l.dy, {line, 64 * block, 0, group}, barrier, to_both);
        };
        const auto load_window = [&](uint32_t to, int i, int, bool to_both) {
            l.image.load(to, barrier, channel[i], corner,
                         {offsets[i] & 255, offsets[i] >> 8 & 255, offsets[i] >> 16}, to_both);
        };
        if (l.is_swapped) {
            for_each_slab(0, load_window);
            for_each_slab(1, load_dy);
        } else {
            for_each_slab(0, load_dy);
            for_each_slab(1, load_window);
        }
    }
};

template <int M, int N>
DEVICE gradient_cursor<std::max(M, N) / 64> cursor_of(const gradient_loader &l, const job &now) {
    return {l, now.at};
}

} // namespace

mulacc_status run_gradient_pipeline(const session &s, const implicit_product &p,
                                    const epilogue &e) {
    const device_conv &c = p.c;
    const device_matrix &x = c.product.a.codes, &dy = c.product.b.codes;
    const int groups = static_cast<int>(c.groups), bytes = bytes_of(x.type);
    gradient_loader l = {};
    l.is_swapped = p.is_swapped;
    l.is_planar = p.is_planar;
    if (p.is_planar) {
        const int batch[] = {static_cast<int>(c.axis[ITEM].in), groups};
        const int64_t plane = pixels_of(c) / batch[0];
        const auto map_planes = [&](CUtensorMap *map, const device_matrix &m, int64_t channels) {
            return map_of(map, {m.data, m.column, bytes, {m.batch[ITEM], m.batch[0]}, m.type},
                          channels, plane, batch, p.kind == instruction::TF32, 64);
        };
        l.image.depth = 128 / bytes;
        l.plane = divisor(div_up(plane, l.image.depth));
        TRY(map_planes(&l.image.map, x, c.cg));
        TRY(map_planes(&l.dy, dy, c.kg));
    } else {
        const int batch[] = {1, groups};
        TRY(describe_pixels(p, l.image));
        TRY(map_of(&l.dy, {dy.data, dy.row, dy.column, {0, dy.batch[0]}, dy.type}, pixels_of(c),
                   c.kg, batch, false, 64));
        l.last_slab = static_cast<int>(l.image.blocks.by * taps_of(c) - 1);
    }
    const schedule plan = schedule_of(p, p.parts, groups, p.is_planar ? 0 : 3);
    tile_writer writer = {};
    TRY(prepare_writer(writer, plan, e));
    using runner = decltype(&run_tile<0, float, gradient_loader, tile_writer>);
    static const runner tiles[] = {run_tile<0, float>, run_tile<1, float>, run_tile<2, float>,
                                   run_tile<3, float>, run_tile<4, float>};
    return tiles[p.tiles.tile](s, plan, l, writer);
}

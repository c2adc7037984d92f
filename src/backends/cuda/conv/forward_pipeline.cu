// Runs convolutions on the wgmma pipeline. Along k lie the blocks of one tap's channels, for each
// tap.
#include "backends/cuda/conv/im2col.cuh"
#include "backends/cuda/conv/image_store.cuh"

namespace {

// These are the ranges of the fields of an im2col map, with four axes and with five.
constexpr int TMA_LONGEST_STRIDE = 8, TMA_FARTHEST_CORNER[] = {127, 15},
              TMA_FARTHEST_OFFSET[] = {127, 31};

struct forward_loader {
    pixel_loader image;
    CUtensorMap filter;
    int cg, first_phase, last_group;
    int absent; // a coordinate past the end of each map's last axis
    bool mn_major;

    DEVICE void prefetch() const {
        prefetch_map(image.map);
        prefetch_map(filter);
    }

    template <int M, int N> DEVICE int bytes() const { return (M + N) * 128; }
};

// One thread issues all the loads, so it steps from tap to tap and does not divide. A phase with no
// taps gets one block of zeros, from outside both maps.
template <int SLABS> struct forward_cursor {
    const forward_loader &l;
    int4 corner[SLABS];
    int group, first_channel, channel;
    int tap, offset[3];
    int count[2], left[2]; // of the phase's taps along the width and the height

    DEVICE forward_cursor(const forward_loader &loader, const job &now) : l(loader) {
        const phase_windows phase(l.image.w, l.first_phase + now.at.batch[1]);
        group = phase.taps ? min(now.at.batch[0], l.last_group) : l.absent;
        first_channel = phase.taps ? group * l.image.group_channels : 0;
        int rest = now.first;
        channel = l.image.blocks.take(rest) * l.image.depth;
        tap = phase.find_tap(l.image.w, rest, offset);
        UNROLL
        for (int i = 0; i < 2; i++) {
            const divisor &taps = l.image.w.entry[phase.entry[i]].count;
            count[i] = taps.by;
            left[i] = count[i] - taps.take(rest);
        }
        UNROLL
        for (int i = 0; i < SLABS; i++) {
            corner[i] = l.image.corner(static_cast<int>(now.at.row) + 64 * i, group);
            corner[i].w = phase.taps ? corner[i].w : l.absent;
        }
    }

    DEVICE void advance() {
        if ((channel += l.image.depth) < l.cg)
            return;
        channel = 0;
        UNROLL
        for (int i = 0; i < 3; i++) {
            const window_axis &a = l.image.w.axis[i];
            tap += a.tap_step;
            offset[i] += a.dilation;
            if (i == 2 || --left[i % 2])
                break;
            left[i % 2] = count[i % 2];
            tap -= count[i % 2] * a.tap_step;
            offset[i] -= count[i % 2] * a.dilation;
        }
    }

    template <int M, int N>
    DEVICE void load(uint32_t stage, uint32_t barrier, const place &at, int, int cluster,
                     int rank) {
        UNROLL
        for (int i = 0; i < SLABS; i++)
            l.image.load(stage + i * SLAB, barrier, first_channel + channel, corner[i], offset,
                         false);
        load_shared<N>(stage + M * 128, l.filter, barrier, cluster, rank, [&](int line) {
            const int column = static_cast<int>(at.column) + line;
            return l.mn_major ? int4{column, channel, tap, group}
                              : int4{channel, column, tap, group};
        });
        advance();
    }
};

template <int M, int N>
DEVICE forward_cursor<M / 64> cursor_of(const forward_loader &l, const job &now) {
    return {l, now};
}

DEVICE int blocks_of(const forward_loader &l, const place &at, int blocks) {
    if (l.image.w.phases == 1)
        return blocks;
    return max(phase_windows(l.image.w, at.batch[1]).taps * l.image.blocks.by, 1);
}

struct image_writer : tile_writer {
    image_store store;

    // With dense channels, a fused epilogue's boxes go out in whole cache lines.
    template <int COUNT>
    DEVICE void scatter(const place &at, uint2 begun, float (&acc)[COUNT], char *box,
                        char *extra) const {
        const int lane = threadIdx.x % 32;
        if (bias.data || alpha != 1)
            add_bias({bias_of(begun.x), bias_of(begun.y)}, acc, reinterpret_cast<float *>(extra));
        activate(acc);
        place own = {at.row + lane % 16, at.column, {at.batch[0], at.batch[1]}};
        const uint32_t rows = __ballot_sync(~0U, find_pixel(store, own)) >> lane / 8;
        const int64_t offset = offset_of(store.out, own);
        const int columns = store.kg - static_cast<int>(at.column);
        char *to[4];
        UNROLL
        for (int i = 0; i < 4; i++)
            to[i] = store.out.data + lane % 8 * 16 + __shfl_sync(~0U, offset, 4 * i + lane / 8);
        const auto send_boxes = [&](auto element, auto put) {
            constexpr int WIDTH = 128 / sizeof element;
            UNROLL
            for (int part = 0; part < 2 * COUNT / WIDTH; part++) {
                char *half = box + part % 2 * BOX;
                put(acc + WIDTH / 2 * part, half);
                __syncwarp();
                UNROLL
                for (int i = 0; i < 4; i++) {
                    const int row = 4 * i + lane / 8;
                    const uint4 piece =
                        *reinterpret_cast<const uint4 *>(half + row * 128 + (lane ^ row) % 8 * 16);
                    if (rows >> 4 * i & 1 && WIDTH * part + lane % 8 * (WIDTH / 8) < columns)
                        *reinterpret_cast<uint4 *>(to[i] + 128 * part) = piece;
                }
            }
        };
        if (type == MULACC_F32)
            return send_boxes(float{},
                              [&](const float *sums, char *half) { put_words(sums, half, lane); });
        send_boxes(uint16_t{},
                   [&](const float *sums, char *half) { put_halves(sums, half, lane); });
    }

    template <class V, int COUNT>
    DEVICE void write(const place &at, uint2 begun, V (&acc)[COUNT], char *memory,
                      char *extra) const {
        if constexpr (!std::is_integral_v<V>) {
            if (store.is_used && is_fused)
                return scatter(at, begun, acc, memory, extra);
            if (store.is_used)
                return store_image<1, COUNT>(store, at, reinterpret_cast<float *>(memory),
                                             [&](int i) { return acc[i]; });
        }
        tile_writer::write(at, begun, acc, memory, extra);
    }
};

void prepare_to_scatter(image_writer &w) {
    const simple_epilogue &e = w.store.e;
    w.is_fused =
        w.store.out_is_vector && !e.term.data && (!e.activation || e.activation == MULACC_CLAMP);
    w.type = static_cast<uint8_t>(w.store.out.type);
    w.activation = static_cast<uint8_t>(e.activation);
    w.alpha = e.alpha;
    w.low = e.low;
    w.high = e.high;
    w.bias = {e.bias.data, 0, e.bias.column, {e.bias.batch[0]}, e.bias.type};
}

} // namespace

bool suits_im2col(const device_conv &c, const windows &w) {
    const bool five = isolates_groups(c) || has_depth(w);
    bool suits = !(isolates_groups(c) && has_depth(w));
    for (int i = 0; i < 2 + has_depth(w); i++) {
        const window_axis &a = w.axis[i];
        // A phase that runs alone may have a cell less, and each range reaches one further down.
        suits &= a.stride <= TMA_LONGEST_STRIDE && a.span - 1 <= TMA_FARTHEST_OFFSET[five] &&
                 std::max<int64_t>(std::abs(a.before), std::abs(upper_corner(a))) <=
                     TMA_FARTHEST_CORNER[five];
    }
    return suits;
}

mulacc_status run_forward_pipeline(const session &s, const implicit_product &p, const epilogue &e) {
    const device_conv &c = p.c;
    const device_matrix &w = c.product.b.codes;
    const int form = forward_form(p.c, p.kind), groups = static_cast<int>(c.groups);
    forward_loader l = {};
    TRY(describe_pixels(p, l.image));
    l.cg = static_cast<int>(c.cg);
    l.first_phase = p.first_phase;
    l.last_group = groups - 1;
    l.absent = static_cast<int>(std::max(c.groups, c.axis[ITEM].in));
    l.mn_major = p.kind != instruction::INTEGER && form;
    const int batch[] = {static_cast<int>(taps_of(c)), groups};
    TRY(map_of(
        &l.filter,
        {w.data, l.mn_major ? w.row : w.column, bytes_of(w.type), {w.batch[1], w.batch[0]}, w.type},
        l.mn_major ? c.cg : c.kg, l.mn_major ? c.kg : c.cg, batch, p.kind == instruction::TF32,
        shared_box_rows(p.tiles.tile, p.tiles.cluster)));
    const schedule plan = schedule_of(p, groups * p.parts, p.w.phases, form);
    image_writer writer = {};
    writer.store = p.store;
    writer.e = e;
    if (p.store.is_used)
        prepare_to_scatter(writer);
    else
        TRY(prepare_writer(writer, plan, e));
    using runner = decltype(&run_tile<0, float, forward_loader, image_writer>);
    static const runner floats[] = {run_tile<0, float>, run_tile<1, float>, run_tile<2, float>,
                                    run_tile<3, float>, run_tile<4, float>};
    static const runner whole[] = {run_tile<0, uint32_t>, run_tile<2, uint32_t>,
                                   run_tile<4, uint32_t>};
    const int tile = p.tiles.tile;
    return (p.kind == instruction::INTEGER ? whole[tile / 2] : floats[tile])(s, plan, l, writer);
}

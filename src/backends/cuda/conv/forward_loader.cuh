// Gives each thread its pieces of a convolution's image and filter, as mma_kernel.cuh asks. Along k
// lie each tap's channels with no gap, so a block may hold several taps.
#pragma once

#include "backends/cuda/conv/pieces.cuh"

namespace pieced {

struct forward_loader {
    pieced_image image;
    device_matrix filter;
    windows w;
    divisor cg;
    int kg, first_phase, last_group;

    static constexpr bool takes(instruction kind, int form) {
        const bool halves = kind == instruction::BF16 || kind == instruction::F16;
        return kind == instruction::INTEGER || (halves && form == 2) ||
               (kind != instruction::SPLIT_TF32 && form == 0);
    }

    template <int SIDE, class Tile> DEVICE auto begin(const place &at, int first, int) const;

    // Each phase has its own length of k, which is one block of zeros if it has no taps.
    DEVICE int blocks_at(const mma_schedule &s, const place &at) const {
        const int steps = phase_windows(w, first_phase + at.batch[1]).taps * cg.by;
        return s.chunk ? min(s.chunk, s.blocks - s.chunk * at.batch[0])
                       : max(div_up(steps * bytes_of(filter.type), 128), 1);
    }
};

template <class Tile> struct image_cursor {
    const forward_loader &l;
    const phase_windows phase;
    const char *data;
    int step;
    spot cells[Tile::COUNT];
    anchor tap;

    DEVICE image_cursor(const forward_loader &loader, const place &at, int first)
        : l(loader), phase(l.w, l.first_phase + at.batch[1]),
          data(l.image.data + min(at.batch[0], l.last_group) * l.image.group),
          step((first - 1) * Tile::DEPTH + Tile::step(0)) {
        // The lanes that share lines each find one of them.
        int corner[3];
        const int line = static_cast<int>(at.row) + Tile::line(threadIdx.x % Tile::COUNT);
        const int item = find_cell(l.w, min(line, l.w.cells - 1), corner);
        const spot own = l.image.spot_of(corner, item, true);
        UNROLL
        for (int i = 0; i < Tile::COUNT; i++)
            cells[i] = {__shfl_sync(~0U, own.offset, i, Tile::COUNT),
                        __shfl_sync(~0U, own.code, i, Tile::COUNT)};
        advance();
    }

    DEVICE piece operator[](int i) const { return tap.at(l.image, cells[i]); }

    DEVICE void advance() {
        int number = step += Tile::DEPTH, offset[3];
        const int channel = l.cg.take(number);
        phase.find_tap(l.w, number, offset);
        tap = {l.image, data + channel * Tile::ELEMENT_BYTES,
               l.image.spot_of(offset, 0, number < phase.taps)};
    }
};

// If the filter is MN-major, a block has one tap.
template <class Tile> struct filter_cursor {
    const forward_loader &l;
    const phase_windows phase;
    const char *data, *from;
    int step, lines, count;

    DEVICE filter_cursor(const forward_loader &loader, const place &at, int first)
        : l(loader), phase(l.w, l.first_phase + at.batch[1]),
          step((first - 1) * Tile::DEPTH + Tile::step(0)) {
        const int line = static_cast<int>(at.column) + Tile::line(0);
        data = l.filter.data + offset_of(l.filter, {0, line, {min(at.batch[0], l.last_group)}});
        lines = line >= l.kg     ? 0
                : Tile::MN_MAJOR ? Tile::COUNT
                                 : div_up(l.kg - line, Tile::RUNS_APART);
        advance();
    }

    DEVICE piece operator[](int i) const {
        return {from + i * Tile::RUNS_APART * (Tile::MN_MAJOR ? l.filter.row : l.filter.column),
                i < count ? 16 : 0};
    }

    DEVICE void advance() {
        int number = step += Tile::DEPTH, offset[3];
        const int channel = l.cg.take(number);
        from = data + phase.find_tap(l.w, number, offset) * l.filter.batch[1] +
               channel * (Tile::MN_MAJOR ? l.filter.row : Tile::ELEMENT_BYTES);
        count = number < phase.taps ? lines : 0;
    }
};

template <int SIDE, class Tile>
DEVICE auto forward_loader::begin(const place &at, int first, int) const {
    return std::conditional_t<SIDE, filter_cursor<Tile>, image_cursor<Tile>>(*this, at, first);
}

inline forward_loader forward_loader_of(const implicit_product &p) {
    const device_conv &c = p.c;
    forward_loader l = {{},
                        c.product.b.codes,
                        p.w,
                        divisor(c.cg),
                        static_cast<int>(c.kg),
                        p.first_phase,
                        static_cast<int>(c.groups) - 1};
    describe_pieces(c.product.a.codes, p.w, c.axis[ITEM].in, l.image);
    return l;
}

inline mma_schedule forward_schedule_of(const implicit_product &p) {
    return {{static_cast<int>(p.c.groups) * p.parts, p.w.phases},
            p.blocks,
            p.chunk,
            p.kind,
            forward_form(p.c, p.kind)};
}

} // namespace pieced

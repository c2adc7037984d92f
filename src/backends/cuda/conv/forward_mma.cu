// Runs convolutions on the mma.sync kernel. Along k lie each tap's channels with no gap, so a block
// may hold several taps.
#include "backends/cuda/conv/image_store.cuh"
#include "backends/cuda/conv/pieces.cuh"

namespace {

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

// It differs from a product's kernel in that each phase has its own length of k, which is one block
// of zeros if it has no taps, and in that it can store an image.
template <int TILE, class V, class Shape = mma_shape<MMA_TILES[TILE].m, MMA_TILES[TILE].n>>
__global__ __launch_bounds__(Shape::THREADS, most_mma_blocks(TILE)) void forward_kernel(
    const __grid_constant__ mma_schedule s, const __grid_constant__ forward_loader l,
    const __grid_constant__ mma_writer writer, const __grid_constant__ image_store store) {
    extern __shared__ __align__(1024) char memory[];
    place at;
    tile_at<unsigned>(blockIdx.x, s.down, s.across, 16, s.batch, at);
    at.row *= Shape::M;
    at.column *= Shape::N;
    const int steps = phase_windows(l.w, l.first_phase + at.batch[1]).taps * l.cg.by;
    const int first = s.chunk * at.batch[0],
              blocks = s.chunk ? min(s.chunk, s.blocks - first)
                               : max(div_up(steps * bytes_of(l.filter.type), 128), 1);
    const uint32_t ring = shared_address(memory);
    constexpr int COUNT = 8 * Shape::ACROSS;
    V acc[Shape::DOWN][COUNT] = {};
    multiply_any_form<0, Shape, forward_loader, V>(4 * static_cast<int>(s.kind) + s.form, l, at,
                                                   first, blocks, s.stages, ring, acc);
    __syncthreads(); // The writers reuse the ring.
    at.row += Shape::warp_row();
    at.column += Shape::warp_column();
    if constexpr (!std::is_integral_v<V>)
        if (store.is_used)
            return store_image<Shape::DOWN, COUNT>(
                store, at, reinterpret_cast<float *>(memory) + threadIdx.x / 32 * STORE_FLOATS,
                [&](int i) { return acc[i / COUNT][i % COUNT]; });
    writer.write<false>(at, acc, memory);
}

template <int TILE, class V>
mulacc_status run_tile(const session &s, const implicit_product &p, const forward_loader &l,
                       const epilogue &e) {
    using Shape = mma_shape<MMA_TILES[TILE].m, MMA_TILES[TILE].n>;
    mma_schedule plan = {
        {(l.last_group + 1) * p.parts, p.w.phases}, p.blocks, p.chunk, p.kind, forward_form(p)};
    plan.down = static_cast<int>(div_up(e.m, Shape::M));
    plan.across = static_cast<int>(div_up(e.n, Shape::N));
    plan.stages = std::clamp(p.chunk ? p.chunk : p.blocks, 2, mma_residence(*s.on, TILE).stages);
    return launch(s, forward_kernel<TILE, V>,
                  {int64_t{plan.down} * plan.across * plan.batch[0] * plan.batch[1], Shape::THREADS,
                   plan.stages * Shape::STAGE},
                  plan, l, mma_writer_of(e, std::is_integral_v<V>), p.store);
}

} // namespace

bool suits_mma_loaders(const device_conv &c, const windows &w) {
    pieced_image image;
    return describe_pieces(c.product.a.codes, w, c.axis[ITEM].in, image) &&
           (!c.is_gradient || c.product.b.codes.row / 16 * pixels_of(c) < INT32_MAX);
}

mulacc_status run_forward_mma(const session &s, const implicit_product &p, const epilogue &e) {
    const device_conv &c = p.c;
    const int groups = static_cast<int>(c.groups);
    forward_loader l = {
        {},        c.product.b.codes, p.w, divisor(c.cg), static_cast<int>(c.kg), p.first_phase,
        groups - 1};
    describe_pieces(c.product.a.codes, p.w, c.axis[ITEM].in, l.image);
    using runner = decltype(&run_tile<0, float>);
    static const runner floats[] = {run_tile<0, float>, run_tile<1, float>, run_tile<2, float>,
                                    run_tile<3, float>};
    static const runner whole[] = {run_tile<1, uint32_t>, run_tile<3, uint32_t>};
    const int tile = p.tiles.tile;
    return (p.kind == instruction::INTEGER ? whole[tile / 2] : floats[tile])(s, p, l, e);
}

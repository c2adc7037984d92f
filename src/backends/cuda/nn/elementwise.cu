// The rows of base/elementwise.h, for any types and strides.
#include "backends/cuda/nn/derivatives.cuh"
#include "backends/cuda/nn/short_results.cuh"
#include "backends/cuda/nn/spread.cuh"

namespace {

constexpr int THREADS = 128;

#define APPLY_ROW(NAME, vector, scalar, ...)                                                       \
    case MULACC_##NAME:                                                                            \
        return each([=]([[maybe_unused]] float x, [[maybe_unused]] float y) { return scalar; });

#define APPLY_GRADIENT_ROW(NAME, ...)                                                              \
    CASE_OF_GRADIENT_ROW(NAME)                                                                     \
    return each([=](float x, float dy) { return gradient_of<MULACC_##NAME>(x, dy, low, high); });

template <int COUNT>
DEVICE void apply(const device_elementwise &e, float (&xs)[COUNT], const float (&ys)[COUNT]) {
    const float low = e.low, high = e.high;
    const auto each = [&](auto function) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            xs[i] = function(xs[i], ys[i]);
    };
    if (e.type[AT_OUT] != MULACC_F32 && e.function == MULACC_GELU)
        return each([](float x, float) { return short_gelu(x); });
    if (e.type[AT_OUT] != MULACC_F32 && e.function == MULACC_SILU)
        return each([](float x, float) { return short_silu(x); });
    switch (e.function) { EACH_ELEMENTWISE(APPLY_ROW) EACH_ACTIVATION(APPLY_GRADIENT_ROW) }
    __trap();
}

template <int PACK, int COUNT> DEVICE auto &first_pack(float (&v)[COUNT]) {
    return reinterpret_cast<float(&)[PACK]>(v);
}

struct problem {
    device_elementwise e;
    spread positions; // of packs
    int rest;         // A single axis may have elements after them, which one more thread takes.
};

template <int PACK>
__global__ __launch_bounds__(THREADS) void elementwise_kernel(const __grid_constant__ problem p) {
    constexpr int COUNT = spread_for(PACK) * PACK;
    const device_elementwise &e = p.e;
    const uint32_t thread = blockIdx.x * THREADS + threadIdx.x;
    const bool takes_rest = PACK > 1 && p.rest && thread == p.positions.threads;
    offsets at;
    const int present = p.positions.find(thread, at);
    if (!present && !takes_rest)
        return;
    const auto rest_of = [&](int slot) {
        return [&, slot](int i) {
            return e.data[slot] + (e.loops.count - p.rest + i) * e.loops.stride[0][slot];
        };
    };
    const auto packs_of = [&](int slot) {
        return p.positions.from(e.data[slot] + at.of[slot], slot);
    };
    const auto fetch = [&](int slot) {
        return fetched<PACK, COUNT>(e.type[slot], !e.loops.stride[0][slot],
                                    e.data[slot] ? present : 0, packs_of(slot));
    };
    await_inputs();
    float x[COUNT], y[COUNT] = {};
    const auto first = fetch(AT_X);
    if (e.data[AT_Y])
        fetch(AT_Y).unpack(y);
    first.unpack(x);
    if (takes_rest) {
        load_packs<1>(first_pack<PACK>(x), e.type[AT_X], false, e.data[AT_X] ? p.rest : 0,
                      rest_of(AT_X));
        load_packs<1>(first_pack<PACK>(y), e.type[AT_Y], false, e.data[AT_Y] ? p.rest : 0,
                      rest_of(AT_Y));
    }
    apply(e, x, y);
    store_packs<PACK>(x, e.type[AT_OUT], present, packs_of(AT_OUT));
    if (takes_rest)
        store_packs<1>(first_pack<PACK>(x), e.type[AT_OUT], p.rest, rest_of(AT_OUT));
}

// ---- An input that lies transposed to the output is turned a tile at a time. ----

constexpr int TILE = 64, TILE_THREADS = 256, EACH = TILE * TILE / TILE_THREADS,
              ROWS_APART = TILE_THREADS / TILE;

// The output is dense along the columns, and a transposed input along the rows.
struct tiled_problem {
    device_elementwise e;
    loops tiles; // whose first two axes are across the columns and down the rows
    int columns, rows;
    int64_t column_stride[AT_Y + 1], row_stride[AT_Y + 1];
    bool in_squares;
    int ahead; // If not 0, a block prefetches the tile that is this many after its own.

    __host__ DEVICE bool is_transposed(int slot) const {
        return row_stride[slot] && abs(row_stride[slot]) < abs(column_stride[slot]);
    }
};

// A thread's elements of a tile. If all the operands take packs, they are a square, which it
// transposes in its registers. Otherwise they are in one column, and cross shared memory.
struct share_of_tile {
    static constexpr int SIDE = 4;
    static_assert(SIDE * SIDE == EACH);

    const tiled_problem &p;
    offsets origin;
    int columns, rows; // from the tile's corner to the ends
    int along, down;

    DEVICE explicit share_of_tile(const tiled_problem &given, int number) : p(given) {
        origin = p.tiles.at(number);
        columns = p.columns - TILE * p.tiles.size[0].take(number);
        rows = p.rows - TILE * p.tiles.size[1].take(number);
        // A warp's squares are eight across and four down, which is whole sectors both ways.
        const int thread = static_cast<int>(threadIdx.x), warp = thread / 32;
        along = p.in_squares ? SIDE * (thread % 8 + warp % 2 * 8) : thread % TILE;
        down = p.in_squares ? SIDE * (thread / 8 % 4 + warp / 2 * 4) : thread / TILE;
    }

    DEVICE int present(bool transposed) const {
        const int length = transposed ? rows : columns, lines = transposed ? columns : rows;
        return along < length ? div_up(min(lines, TILE) - down, ROWS_APART) : 0;
    }
    DEVICE auto elements(int slot, bool transposed) const {
        const int64_t near = (transposed ? p.row_stride : p.column_stride)[slot],
                      far = (transposed ? p.column_stride : p.row_stride)[slot];
        char *const first = p.e.data[slot] + origin.of[slot] + along * near + down * far;
        return [=](int i) { return first + i * ROWS_APART * far; };
    }

    DEVICE int square_present() const { return along < columns && down < rows ? SIDE : 0; }
    DEVICE auto square(int slot, bool transposed) const {
        char *const first = p.e.data[slot] + origin.of[slot] + along * p.column_stride[slot] +
                            down * p.row_stride[slot];
        const int64_t far = (transposed ? p.column_stride : p.row_stride)[slot];
        return [=](int i) { return first + i * far; };
    }

    DEVICE void load(int slot, float (&v)[EACH]) const {
        __shared__ float tile[TILE][TILE + 1];
        const bool transposed = p.is_transposed(slot);
        if (p.in_squares) {
            float lines[EACH];
            load_packs<SIDE>(lines, p.e.type[slot], !p.column_stride[slot], square_present(),
                             square(slot, transposed));
            UNROLL
            for (int i = 0; i < EACH; i++)
                v[i] = transposed ? lines[i % SIDE * SIDE + i / SIDE] : lines[i];
            return;
        }
        load_packs<1>(v, p.e.type[slot], false, present(transposed), elements(slot, transposed));
        if (!transposed)
            return;
        __syncthreads();
        UNROLL
        for (int i = 0; i < EACH; i++)
            tile[along][down + i * ROWS_APART] = v[i];
        __syncthreads();
        UNROLL
        for (int i = 0; i < EACH; i++)
            v[i] = tile[down + i * ROWS_APART][along];
    }

    // A thread takes a line of X, which in a 16-bit type is as long as a cache line.
    DEVICE void prefetch(int line) const {
        const bool transposed = p.is_transposed(AT_X);
        if (line < (transposed ? columns : rows))
            asm volatile("prefetch.global.L2 [%0];" ::"l"(
                p.e.data[AT_X] + origin.of[AT_X] +
                line * (transposed ? p.column_stride : p.row_stride)[AT_X]));
    }

    DEVICE void store(const float (&v)[EACH]) const {
        if (p.in_squares)
            store_packs<SIDE>(v, p.e.type[AT_OUT], square_present(), square(AT_OUT, false));
        else
            store_packs<1>(v, p.e.type[AT_OUT], present(false), elements(AT_OUT, false));
    }
};

__global__
__launch_bounds__(TILE_THREADS) void transposing_kernel(const __grid_constant__ tiled_problem p) {
    const int tile = static_cast<int>(blockIdx.x);
    const share_of_tile own(p, tile);
    float x[EACH] = {}, y[EACH] = {};
    await_inputs();
    if (p.ahead && threadIdx.x < TILE && blockIdx.x + p.ahead < gridDim.x)
        share_of_tile(p, tile + p.ahead).prefetch(static_cast<int>(threadIdx.x));
    if (p.e.data[AT_X])
        own.load(AT_X, x);
    if (p.e.data[AT_Y])
        own.load(AT_Y, y);
    apply(p.e, x, y);
    own.store(x);
}

// Returns the axis along which a transposed input is dense, or 0. Tiles that would be mostly empty
// are not worth it, and the cache then serves the strided loads.
int transposed_axis(const device_elementwise &e) {
    const device_loops &l = e.loops;
    for (int slot = AT_X; slot <= AT_Y; slot++)
        for (int axis = 1; e.data[slot] && axis < l.rank; axis++)
            if (std::abs(l.stride[axis][slot]) == bytes_of(e.type[slot]) &&
                std::abs(l.stride[0][slot]) > bytes_of(e.type[slot]) &&
                std::min(l.size[0], l.size[axis]) >=
                    (is_half(e.type[slot]) ? TILE / 2 : TILE / 4 + 1))
                return axis;
    return 0;
}

mulacc_status run_transposing(const session &s, const device_elementwise &e, int axis) {
    tiled_problem p = {e, {}, e.loops.size[0], e.loops.size[axis], {}, {}, false, 0};
    device_loops l = e.loops;
    swap_axes(l, 1, axis);
    std::copy_n(l.stride[0], AT_Y + 1, p.column_stride);
    std::copy_n(l.stride[1], AT_Y + 1, p.row_stride);
    constexpr int SIDE = share_of_tile::SIDE;
    device_loops turned = l;
    swap_axes(turned, 0, 1);
    p.in_squares = p.columns % SIDE == 0 && p.rows % SIDE == 0 && !p.is_transposed(AT_OUT);
    for (int slot = AT_OUT; slot <= AT_Y; slot++)
        p.in_squares &=
            takes_packs(p.is_transposed(slot) ? turned : l, slot, e.data[slot], e.type[slot], SIDE);
    for (int i = 0; i < 2; i++) {
        l.count /= l.size[i];
        l.size[i] = static_cast<int>(div_up(int64_t{l.size[i]}, TILE));
        l.count *= l.size[i];
        for (int64_t &stride : l.stride[i])
            stride *= TILE;
    }
    p.tiles = loops(l);
    // An SM holds four blocks, whose own 16-bit tiles are too few bytes in flight.
    p.ahead = e.data[AT_X] && is_half(e.type[AT_X]) ? 4 * s.on->sm_count : 0;
    return launch(s, transposing_kernel, {l.count, TILE_THREADS}, p);
}

} // namespace

mulacc_status run_elementwise(session &s, const device_elementwise &e, mulacc_choice *) {
    switch (e.function) {
        EACH_ELEMENTWISE(CASE_OF_ROW)
        EACH_ACTIVATION(CASE_OF_GRADIENT_ROW)
        break;
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the cuda back end has no element-wise function %d",
                    e.function);
    }
    if (const int axis = transposed_axis(e))
        return run_transposing(s, e, axis);
    const int pack = widest_pack(e.type[AT_OUT], [&](int size) {
        bool fits = e.loops.count >= size && (e.loops.size[0] % size == 0 || e.loops.rank == 1);
        for (int slot = AT_OUT; slot <= AT_Y; slot++)
            fits &= takes_packs(e.loops, slot, e.data[slot], e.type[slot], size);
        return fits;
    });
    const problem p = {
        e, spread(s, in_packs(e.loops, pack), pack, spread_for(pack), [](int) { return true; }),
        e.loops.size[0] % pack};
    return launch(s, for_pack(pack, [](auto PACK) { return elementwise_kernel<PACK.value>; }),
                  {div_up(int64_t{p.positions.threads} + (p.rest > 0), THREADS), THREADS}, p);
}

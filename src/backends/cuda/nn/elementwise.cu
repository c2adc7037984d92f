// The rows of base/elementwise.h, for any types and strides.
#include "backends/cuda/epilogue/activation.cuh"
#include "backends/cuda/nn/loops.cuh"

namespace {

constexpr int THREADS = 128;

#define APPLY_ROW(NAME, vector, scalar, ...)                                                       \
    case MULACC_##NAME:                                                                            \
        return each([=]([[maybe_unused]] float x, [[maybe_unused]] float y) { return scalar; });

template <int COUNT>
DEVICE void apply(const device_elementwise &e, float (&xs)[COUNT], const float (&ys)[COUNT]) {
    const float low = e.low, high = e.high;
    const auto each = [&](auto function) {
        UNROLL
        for (int i = 0; i < COUNT; i++)
            xs[i] = function(xs[i], ys[i]);
    };
    switch (e.function) { EACH_ELEMENTWISE(APPLY_ROW) }
    __trap();
}

struct problem {
    device_elementwise e;
    loops positions; // of packs
};

template <int PACK>
__global__ __launch_bounds__(THREADS) void elementwise_kernel(const __grid_constant__ problem p) {
    constexpr int PACKS = packs_for(PACK);
    const device_elementwise &e = p.e;
    const uint32_t first = blockIdx.x * (PACKS * THREADS) + threadIdx.x,
                   count = p.positions.given.count;
    const int present = first < count ? static_cast<int>(div_up(count - first, THREADS)) : 0;
    offsets at[PACKS];
    UNROLL
    for (int i = 0; i < PACKS; i++)
        at[i] = p.positions.at(static_cast<int>(first + i * THREADS));
    await_inputs();
    float v[2][PACKS * PACK] = {};
    UNROLL
    for (int slot = AT_X; slot <= AT_Y; slot++)
        if (e.data[slot])
            load_packs<PACK>(v[slot - AT_X], e.type[slot], !e.loops.stride[0][slot], present,
                             [&](int i) { return e.data[slot] + at[i].of[slot]; });
    apply(e, v[0], v[1]);
    store_packs<PACK>(v[0], e.type[AT_OUT], present,
                      [&](int i) { return e.data[AT_OUT] + at[i].of[AT_OUT]; });
}

// ---- An input that lies transposed to the output crosses shared memory, a tile at a time. ----

constexpr int TILE = 64, TILE_THREADS = 256, EACH = TILE * TILE / TILE_THREADS,
              ROWS_APART = TILE_THREADS / TILE;

// The output is dense along the columns, and a transposed input along the rows.
struct tiled_problem {
    device_elementwise e;
    loops tiles; // whose first two axes are across the columns and down the rows
    int columns, rows;
    int64_t column_stride[AT_Y + 1], row_stride[AT_Y + 1];
};

__global__
__launch_bounds__(TILE_THREADS) void transposing_kernel(const __grid_constant__ tiled_problem p) {
    __shared__ float tile[TILE][TILE + 1];
    const device_elementwise &e = p.e;
    const offsets origin = p.tiles.at(static_cast<int>(blockIdx.x));
    int number = static_cast<int>(blockIdx.x);
    const int columns = p.columns - TILE * p.tiles.size[0].take(number),
              rows = p.rows - TILE * p.tiles.size[1].take(number);
    const int along = threadIdx.x % TILE, down = threadIdx.x / TILE;
    const auto present = [&](int length, int lines) {
        return along < length ? div_up(min(lines, TILE) - down, ROWS_APART) : 0;
    };
    const auto where = [&](int slot, int64_t near, int64_t far) {
        char *const first = e.data[slot] + origin.of[slot] + along * near + down * far;
        return [=](int i) { return first + i * ROWS_APART * far; };
    };
    await_inputs();
    float v[2][EACH] = {};
    UNROLL
    for (int slot = AT_X; slot <= AT_Y; slot++) {
        if (!e.data[slot])
            continue;
        float(&own)[EACH] = v[slot - AT_X];
        const int64_t column = p.column_stride[slot], row = p.row_stride[slot];
        const bool transposed = row && abs(row) < abs(column);
        load_packs<1>(own, e.type[slot], false,
                      transposed ? present(rows, columns) : present(columns, rows),
                      where(slot, transposed ? row : column, transposed ? column : row));
        if (!transposed)
            continue;
        __syncthreads();
        UNROLL
        for (int i = 0; i < EACH; i++)
            tile[along][down + i * ROWS_APART] = own[i];
        __syncthreads();
        UNROLL
        for (int i = 0; i < EACH; i++)
            own[i] = tile[down + i * ROWS_APART][along];
    }
    apply(e, v[0], v[1]);
    store_packs<1>(v[0], e.type[AT_OUT], present(columns, rows),
                   where(AT_OUT, p.column_stride[AT_OUT], p.row_stride[AT_OUT]));
}

// Returns the axis along which a transposed input is dense, or 0. Tiles that would be mostly empty
// are not worth it, and the cache then serves the strided loads.
int transposed_axis(const device_elementwise &e) {
    const device_loops &l = e.loops;
    for (int slot = AT_X; slot <= AT_Y; slot++)
        for (int axis = 1; e.data[slot] && axis < l.rank; axis++)
            if (std::abs(l.stride[axis][slot]) == bytes_of(e.type[slot]) &&
                std::abs(l.stride[0][slot]) > bytes_of(e.type[slot]) &&
                std::min(l.size[0], l.size[axis]) >= TILE / 4)
                return axis;
    return 0;
}

mulacc_status run_transposing(const session &s, const device_elementwise &e, int axis) {
    tiled_problem p = {e, {}, e.loops.size[0], e.loops.size[axis], {}, {}};
    device_loops l = e.loops;
    std::swap(l.size[1], l.size[axis]);
    std::swap(l.stride[1], l.stride[axis]);
    std::copy_n(l.stride[0], AT_Y + 1, p.column_stride);
    std::copy_n(l.stride[1], AT_Y + 1, p.row_stride);
    for (int i = 0; i < 2; i++) {
        l.count /= l.size[i];
        l.size[i] = static_cast<int>(div_up(int64_t{l.size[i]}, TILE));
        l.count *= l.size[i];
        for (int64_t &stride : l.stride[i])
            stride *= TILE;
    }
    p.tiles = loops(l);
    return launch(s, transposing_kernel, {l.count, TILE_THREADS}, p);
}

mulacc_status run_packs(const session &s, const device_elementwise &e, int pack) {
    const device_loops packs = in_packs(e.loops, pack);
    return launch(s, for_pack(pack, [](auto PACK) { return elementwise_kernel<PACK.value>; }),
                  {div_up(int64_t{packs.count}, packs_for(pack) * THREADS), THREADS},
                  problem{e, loops(packs)});
}

} // namespace

mulacc_status run_elementwise(session &s, const device_elementwise &e, mulacc_choice *) {
    switch (e.function) {
        EACH_ELEMENTWISE(CASE_OF_ROW)
        break;
    default:
        return FAIL(MULACC_ERROR_UNSUPPORTED, "the cuda back end has no element-wise function %d",
                    e.function);
    }
    if (const int axis = transposed_axis(e))
        return run_transposing(s, e, axis);
    // A second launch for the last few elements takes about as long as this many elements do.
    constexpr int WORTH_A_LAUNCH = 1 << 20;
    const int pack = widest_pack(e.type[AT_OUT], [&](int size) {
        bool fits =
            e.loops.size[0] % size == 0 || (e.loops.rank == 1 && e.loops.count >= WORTH_A_LAUNCH);
        for (int slot = AT_OUT; slot <= AT_Y; slot++)
            fits &= takes_packs(e.loops, slot, e.data[slot], e.type[slot], size);
        return fits && e.loops.count > 1;
    });
    const int rest = e.loops.size[0] % pack;
    TRY(run_packs(s, e, pack));
    if (!rest)
        return MULACC_OK;
    device_elementwise tail = e;
    tail.loops.count = tail.loops.size[0] = rest;
    for (int slot = AT_OUT; slot <= AT_Y; slot++)
        tail.data[slot] += e.data[slot] ? (e.loops.count - rest) * e.loops.stride[0][slot] : 0;
    return run_packs(s, tail, 1);
}

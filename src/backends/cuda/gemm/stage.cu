// Copies operands into the form that the fast kernels read.
#include "backends/cuda/gemm/stage.cuh"

namespace {

constexpr int SIDE = 64, THREADS = 256, EACH = SIDE * SIDE / THREADS;

struct staging {
    operand from, to;
    int64_t k;
    int batch[2];
};

enum class form { COPY, NIBBLES, WIDE, SPLIT };

// Reads a tile along whichever way is dense, and writes it along k, 16 bytes a thread.
template <class T, form FORM>
__global__ __launch_bounds__(THREADS) void stage_kernel(const __grid_constant__ staging g) {
    using V = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
    constexpr int IN_PIECE = FORM == form::NIBBLES ? 32 : 16 / sizeof(T), PIECES = SIDE / IN_PIECE;
    __shared__ V tile[SIDE][SIDE + 1];
    await_inputs();
    const int64_t down = div_up(g.from.lines, SIDE), along = div_up(g.k, SIDE);
    for (int64_t index = blockIdx.x; index < down * along * g.batch[0] * g.batch[1];
         index += gridDim.x) {
        place at;
        tile_at<unsigned>(index, down, along, 8, g.batch, at);
        at.row *= SIDE;
        at.column *= SIDE;
        const int lines = static_cast<int>(min(g.from.lines - at.row, int64_t{SIDE}));
        const int steps = static_cast<int>(min(g.k - at.column, int64_t{SIDE}));
        const bool mn_major = g.from.mn_major;
        const int lane = threadIdx.x % SIDE, first = threadIdx.x / SIDE * EACH;
        const int count =
            lane < (mn_major ? lines : steps) ? (mn_major ? steps : lines) - first : 0;
        const int64_t apart = mn_major ? g.from.column : g.from.row;
        const int64_t offset =
            offset_of(g.from, at) + lane * (mn_major ? g.from.row : g.from.column) + first * apart;
        std::conditional_t<FORM == form::COPY, V, float> v[EACH];
        if (count > 0) {
            if constexpr (FORM == form::COPY)
                load_as<T>(g.from.data + offset, apart, count, v);
            else
                load(g.from.data, g.from.type, offset, apart, count, v);
        }
        __syncthreads();
        UNROLL
        for (int i = 0; i < EACH; i++) {
            V bits = 0;
            if (i < count)
                bits = FORM == form::COPY      ? static_cast<V>(v[i])
                       : FORM == form::NIBBLES ? static_cast<int>(v[i]) & 15
                                               : __float_as_uint(static_cast<float>(v[i]));
            (mn_major ? tile[lane][first + i] : tile[first + i][lane]) = bits;
        }
        __syncthreads();
        char *to = g.to.data + offset_of(g.to, {at.row, 0, {at.batch[0], at.batch[1]}}) /
                                   (FORM == form::NIBBLES ? 2 : 1);
        const int64_t pitch = g.to.row / (FORM == form::NIBBLES ? 2 : 1);
        for (int i = threadIdx.x; i < SIDE * PIECES; i += THREADS) {
            const int line = i / PIECES, step = i % PIECES * IN_PIECE;
            if (line >= lines || step >= round_up(steps, FORM == form::SPLIT ? 16 : IN_PIECE))
                continue;
            alignas(16) V word[16 / sizeof(V)] = {};
            constexpr int IN_WORD = IN_PIECE * sizeof(V) / 16;
            UNROLL
            for (int j = 0; j < IN_PIECE; j++)
                word[j / IN_WORD] |= tile[line][step + j]
                                     << j % IN_WORD * (8 * sizeof(V) / IN_WORD);
            const int64_t piece = (at.column + step) / IN_PIECE;
            uint4 *row = reinterpret_cast<uint4 *>(to + line * pitch);
            if constexpr (FORM == form::SPLIT) {
                alignas(16) float high[4], low[4];
                UNROLL
                for (int j = 0; j < 4; j++) {
                    const float x = __uint_as_float(word[j]), near = to_tf32(x);
                    high[j] = isinf(near) ? __uint_as_float(word[j] & 0xffffe000) : near;
                    low[j] = to_tf32(x - high[j]);
                }
                row[piece + piece / 4 * 4] = *reinterpret_cast<uint4 *>(high);
                row[piece + piece / 4 * 4 + 4] = *reinterpret_cast<uint4 *>(low);
            } else {
                row[piece] = *reinterpret_cast<uint4 *>(word);
            }
        }
    }
}

// Runs that are already dense only have to move to 16-byte boundaries.
struct realigning {
    const char *from;
    char *to;
    int64_t from_apart[3], to_apart[3]; // along the runs, and the two batch axes
    divisor pieces, runs, first_axis;
    int64_t run_bytes;
    int total; // of pieces
};

// Returns the 16 bytes that start so many into these 32.
DEVICE uint4 shifted(uint4 low, uint4 high, int bytes) {
    uint32_t w[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    UNROLL
    for (int words = 2; words; words /= 2)
        for (int i = 0; i < 4 + words; i++)
            w[i] = bytes & 4 * words ? w[i + words] : w[i];
    const auto word = [&](int i) { return __funnelshift_r(w[i], w[i + 1], 8 * bytes); };
    return {word(0), word(1), word(2), word(3)};
}

// A thread writes one piece. It reads the two aligned ones around that, unless they leave the run.
__global__ __launch_bounds__(THREADS) void realign_kernel(const __grid_constant__ realigning g) {
    int index = blockIdx.x * THREADS + threadIdx.x;
    const bool exists = index < g.total;
    const int64_t first = int64_t{16} * g.pieces.take(index), left = g.run_bytes - first;
    const int run = g.runs.take(index), item = g.first_axis.take(index);
    const auto offset = [&](const int64_t(&apart)[3]) {
        return first + run * apart[0] + item * apart[1] + index * apart[2];
    };
    const char *from = g.from + offset(g.from_apart);
    const int past = static_cast<int>(reinterpret_cast<uintptr_t>(from) % 16);
    await_inputs();
    if (!exists)
        return;
    uint4 piece;
    if (first && left + past >= 32) {
        const auto *around = reinterpret_cast<const uint4 *>(from - past);
        piece = shifted(__ldcs(around), __ldcs(around + 1), past);
    } else {
        uint32_t w[4] = {};
        UNROLL
        for (int i = 0; i < 16; i++)
            w[i / 4] |= (i < left ? uint32_t{static_cast<uint8_t>(from[i])} : 0) << i % 4 * 8;
        piece = {w[0], w[1], w[2], w[3]};
    }
    *reinterpret_cast<uint4 *>(g.to + offset(g.to_apart)) = piece;
}

// Each warp sums the codes of one line.
__global__ void sum_kernel(const __grid_constant__ staging g) {
    await_inputs();
    const int64_t total = g.from.lines * g.batch[0] * g.batch[1];
    const uint32_t flip = g.from.type == MULACC_S8 ? 0x80808080 : 0;
    for (int64_t i = blockIdx.x * int64_t{THREADS / 32} + threadIdx.x / 32; i < total;
         i += gridDim.x * int64_t{THREADS / 32}) {
        const int64_t item = i / g.from.lines;
        const char *line = g.from.data + offset_of(g.from, {i % g.from.lines,
                                                            0,
                                                            {static_cast<int>(item % g.batch[0]),
                                                             static_cast<int>(item / g.batch[0])}});
        uint32_t sum = 0;
        for (int64_t at = threadIdx.x % 32; at < g.k / 16; at += 32) {
            const uint4 v = reinterpret_cast<const uint4 *>(line)[at];
            for (const uint32_t word : {v.x, v.y, v.z, v.w})
                sum = __dp4a(word ^ flip, 0x01010101U, sum);
        }
        if (const int64_t at = g.k / 16 * 16 + threadIdx.x % 32; at < g.k)
            sum += static_cast<uint8_t>(line[at] ^ flip);
        sum = __reduce_add_sync(~0U, sum);
        if (threadIdx.x % 32 == 0)
            reinterpret_cast<uint32_t *>(g.to.data)[i] =
                sum - (flip & 128) * static_cast<uint32_t>(g.k);
    }
}

staging staging_of(const operand &from, const operand &to, int64_t k, const int batch[2]) {
    return {from, to, k, {distinct(from, batch, 0), distinct(from, batch, 1)}};
}

mulacc_status realign(const session &s, const staging &g) {
    const auto apart = [](const operand &m) { return m.mn_major ? m.column : m.row; };
    const int64_t runs = g.from.mn_major ? g.k : g.from.lines,
                  bytes = (g.from.mn_major ? g.from.lines : g.k) * bytes_of(g.from.type),
                  total = div_up(bytes, 16) * runs * g.batch[0] * g.batch[1];
    return launch(s, realign_kernel, {div_up(total, THREADS), THREADS},
                  realigning{g.from.data,
                             g.to.data,
                             {apart(g.from), g.from.batch[0], g.from.batch[1]},
                             {apart(g.to), g.to.batch[0], g.to.batch[1]},
                             divisor(div_up(bytes, 16)),
                             divisor(runs),
                             divisor(g.batch[0]),
                             bytes,
                             static_cast<int>(total)});
}

} // namespace

mulacc_status stage(const session &s, const operand &from, const operand &to, int64_t k,
                    const int batch[2], bool splits) {
    const staging g = staging_of(from, to, k, batch);
    if (!splits && from.type == to.type && from.mn_major == to.mn_major &&
        can_realign(from, k, batch))
        return realign(s, g);
    const int bytes = bytes_of(from.type);
    const auto kernel = splits                 ? stage_kernel<uint32_t, form::SPLIT>
                        : from.type != to.type ? stage_kernel<uint32_t, form::WIDE>
                        : is_nibble(from.type) ? stage_kernel<uint8_t, form::NIBBLES>
                        : bytes == 1           ? stage_kernel<uint8_t, form::COPY>
                        : bytes == 2           ? stage_kernel<uint16_t, form::COPY>
                        : bytes == 4           ? stage_kernel<uint32_t, form::COPY>
                                               : stage_kernel<uint64_t, form::COPY>;
    return launch(s, kernel,
                  {div_up(from.lines, SIDE) * div_up(k, SIDE) * g.batch[0] * g.batch[1], THREADS},
                  g);
}

mulacc_status sum_lines(const session &s, const operand &from, char *to, int64_t k,
                        const int batch[2]) {
    staging g = staging_of(from, {}, k, batch);
    g.to.data = to;
    return launch(s, sum_kernel,
                  {div_up(from.lines * g.batch[0] * g.batch[1], THREADS / 32), THREADS}, g);
}

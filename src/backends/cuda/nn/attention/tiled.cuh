// Attention for any GPU, within 99 KB of shared memory. A block owns some rows and streams a part
// of their keys, and the scores never leave its registers. The values of a tile arrive while its
// keys are multiplied, and the next keys while its values are.
//
// Decoding is the same kernel with one warp a block. Its many blocks then keep enough loads in
// flight, with no need to share a row among warps.
#pragma once

#include <iterator>

#include "backends/cuda/nn/attention/products.cuh"

// Starts to copy ROWS rows to shared memory, with zeros beyond `rows` and `columns`. `source(row,
// more)` returns where a row starts, which is `more` rows after the last one asked for. Only f32
// tiles take operands of other types or layouts.
template <class T, int WIDTH, int ROWS, int THREADS, class Source>
DEVICE void stage_rows(char *to, const device_matrix &m, int rows, int columns, Source source) {
    constexpr int EACH = 16 / sizeof(T), PIECES = WIDTH / EACH,
                  ACROSS = PIECES % 8                          ? 4
                           : THREADS == 32 && PIECES % 16 == 0 ? 16
                                                               : 8;
    constexpr int DOWN = THREADS / ACROSS, ROW = PITCH<T, WIDTH>;
    static_assert(ROWS % DOWN == 0);
    const int piece = threadIdx.x % ACROSS, first = threadIdx.x / ACROSS;
    to += first * ROW + 16 * piece;
    if (sizeof(T) == 2 || (m.type == MULACC_F32 && has_aligned_rows(m, columns))) {
        UNROLL
        for (int i = 0; i < ROWS; i += DOWN) {
            const char *const from = source(first + i, i ? DOWN : first) + 16 * piece;
            UNROLL
            for (int j = 0; j < PIECES; j += ACROSS)
                copy_async(shared_address(to) + i * ROW + 16 * j, from + 16 * j,
                           first + i < rows && EACH * (piece + j) < columns ? 16 : 0);
        }
    } else if (has_aligned_rows(m, columns)) {
        _Pragma("unroll 4") for (int i = 0; i < ROWS; i += DOWN) {
            const uint2 *const from =
                reinterpret_cast<const uint2 *>(source(first + i, i ? DOWN : first)) + piece;
            UNROLL
            for (int j = 0; j < PIECES; j += ACROSS) {
                const uint2 x =
                    first + i < rows && EACH * (piece + j) < columns ? __ldg(from + j) : uint2{};
                const auto widen = [&](uint32_t word) {
                    return m.type == MULACC_BF16
                               ? __uint_as_float(word << 16)
                               : __half2float(__ushort_as_half(static_cast<uint16_t>(word)));
                };
                *reinterpret_cast<float4 *>(to + i * ROW + 16 * j) = {widen(x.x), widen(x.x >> 16),
                                                                      widen(x.y), widen(x.y >> 16)};
            }
        }
    } else {
        ROLLED
        for (int i = 0; i < ROWS; i += DOWN) {
            const char *const from = source(first + i, i ? DOWN : first);
            _Pragma("unroll 4") for (int column = piece; column < WIDTH;
                                     column +=
                                     ACROSS) reinterpret_cast<float *>(to + i * ROW -
                                                                       16 * piece)[column] =
                first + i < rows && column < columns ? load_float(from + column * m.column, m.type)
                                                     : 0;
        }
    }
}

template <class Element, int COUNT>
DEVICE void add_mask_of_type(float (&scores)[COUNT], const device_attention &p, const char *row,
                             int half, int first, int seen) {
    UNROLL
    for (int i = 0; i < COUNT / 2; i++) {
        const uint32_t key = first + threadIdx.x % 4 * 2 + i / 2 * 8 + i % 2;
        const float x =
            key < static_cast<uint32_t>(seen)
                ? value_of<float>(*reinterpret_cast<const Element *>(row + key * p.mask.column))
                : 0;
        const float mask = sizeof(Element) > 1 ? x : x != 0 ? 0 : -INFINITY;
        float &score = scores[i / 2 * 4 + 2 * half + i % 2];
        score = mask == -INFINITY ? mask : score + mask;
    }
}

// Adds the mask's `row` to one half's scaled scores. A hidden key's score may have been NaN.
template <int COUNT>
DEVICE void add_mask(float (&scores)[COUNT], const device_attention &p, const char *row, int half,
                     int first, int seen) {
    if (p.mask.type == MULACC_U8)
        add_mask_of_type<uint8_t>(scores, p, row, half, first, seen);
    else if (p.mask.type == MULACC_F32)
        add_mask_of_type<float>(scores, p, row, half, first, seen);
    else if (p.mask.type == MULACC_BF16)
        add_mask_of_type<__nv_bfloat16>(scores, p, row, half, first, seen);
    else
        add_mask_of_type<__half>(scores, p, row, half, first, seen);
}

// This is what one block computes.
struct tiled_job {
    int item, key_head, part, first_row;
    int64_t rows_before; // of the earlier key heads and items

    // Blocks start in the order of their numbers. The streams of one section share L2, and under a
    // causal mask their last rows, which take longest, go first.
    DEVICE tiled_job(const tiled_plan &plan, int block_rows) {
        const int each = plan.section * plan.row_blocks, within = blockIdx.x % each;
        const int before = blockIdx.x / each * plan.section,
                  streams = min(plan.section, plan.streams - before);
        item = before + within % streams;
        first_row = (plan.row_blocks - 1 - within / streams) * block_rows;
        part = plan.by_parts.take(item);
        rows_before = int64_t{item} * plan.rows;
        key_head = plan.by_key_heads.take(item);
    }

    // A row past the end stands for the last one.
    DEVICE query_place place_of(const tiled_plan &plan, int row) const {
        int query = min(first_row + row, plan.rows - 1);
        const int head = key_head * static_cast<int>(plan.by_group.by) + plan.by_group.take(query);
        return {item, head, query};
    }
};

template <int COUNT>
DEVICE void store_partial(const device_attention &p, float *to, const float (&results)[COUNT],
                          int half, float shift, float total) {
    const int lane = threadIdx.x % 4, columns = static_cast<int>(partial_floats(p)) - 4;
    UNROLL
    for (int j = 0; j < COUNT / 4; j++)
        if (8 * j + 2 * lane < columns)
            reinterpret_cast<float2 *>(to)[4 * j + lane] = {results[4 * j + 2 * half],
                                                            results[4 * j + 2 * half + 1]};
    if (lane == 0)
        *reinterpret_cast<float2 *>(to + columns) = {shift, total};
}

// Each of WARPS warps has TILES times 16 rows. With two tiles no register is left for a mask.
template <class T, int WIDTH, int WARPS, int TILES, int KEYS>
__global__
__launch_bounds__(32 * WARPS,
                  sizeof(T) == 2 && TILES == 1 && WIDTH <= 96
                      ? 3
                      : 2) void tiled_attention(const __grid_constant__ tiled_plan plan) {
    constexpr int THREADS = 32 * WARPS, ROWS = 16 * TILES * WARPS, ROW = PITCH<T, WIDTH>;
    extern __shared__ __align__(16) char tiles[];
    char *const q = tiles, *const k = q + ROWS * ROW, *const v = k + KEYS * ROW;
    const device_attention &p = plan.p;
    const tiled_job job(plan, ROWS);
    const int warp_row = threadIdx.x / 32 * 16 * TILES, own_row = warp_row + threadIdx.x % 32 / 4;
    const bool scales_first = sizeof(T) == 4 || (TILES == 1 && plan.scales_first);
    await_inputs();

    const int in_use = keys_in_use(p, job.item, plan.faults);
    const auto seen_by = [&](int row) {
        return keys_seen(p, in_use, job.place_of(plan, row).query);
    };
    const int seen_by_all = seen_by(0), seen_by_any = seen_by(ROWS - 1);
    const int count = div_up(static_cast<uint32_t>(seen_by_any), KEYS),
              each = div_up(count, plan.parts);
    const int begin = job.part * each, end = min(count, begin + each);
    const auto stage_keys = [&](char *to, const device_matrix &m, int64_t columns, int tile) {
        const char *from = row_of(m, job.item, job.key_head, tile * KEYS);
        stage_rows<T, WIDTH, KEYS, THREADS>(to, m, seen_by_any - tile * KEYS,
                                            static_cast<int>(columns),
                                            [&](int, int more) { return from += more * m.row; });
    };
    if (begin < end) {
        stage_keys(k, p.k, p.width, begin);
        stage_rows<T, WIDTH, ROWS, THREADS>(
            q, p.q, plan.rows - job.first_row, static_cast<int>(p.width),
            [&](int row, int) { return row_of(p.q, job.place_of(plan, row)); });
    }

    commit_copies();
    // A lone warp knows without a barrier when it has finished with a buffer. So it refills each at
    // once, and has both in flight while it waits.
    constexpr bool ALONE = WARPS == 1;
    const auto refill = [&](char *to, const device_matrix &m, int64_t columns, int tile) {
        __syncwarp();
        if (tile < end)
            stage_keys(to, m, columns, tile);
        commit_copies();
    };
    const auto await_tile = [] {
        await_copies<ALONE>();
        __syncthreads();
    };
    if (ALONE)
        refill(v, p.v, p.value_width, begin);

    online_softmax<T> softmax[TILES];
    float results[TILES][WIDTH / 2] = {};
    ROLLED
    for (int tile = begin; tile < end; tile++) {
        await_tile();
        if (!ALONE)
            refill(v, p.v, p.value_width, tile);
        float scores[TILES][KEYS / 2] = {};
        add_scores<T, WIDTH>(scores, q + warp_row * ROW, k);
        if (!ALONE)
            await_tile();
        refill(k, p.k, p.width, tile + 1);

        if (scales_first) {
            UNROLL
            for (float &score : scores[0])
                score *= p.scale;
            UNROLL
            for (int half = 0; half < 2; half++)
                if (p.mask.data)
                    add_mask(scores[0], p, row_of(p.mask, job.place_of(plan, own_row + 8 * half)),
                             half, tile * KEYS, seen_by_any);
        }
        if (seen_by_all - tile * KEYS < KEYS) {
            UNROLL
            for (int i = 0; i < TILES; i++) {
                const int seen[] = {seen_by(own_row + 16 * i), seen_by(own_row + 16 * i + 8)};
                hide_unseen(scores[i], tile * KEYS, seen);
            }
        }
        UNROLL
        for (int i = 0; i < TILES; i++)
            softmax[i].weigh(scores[i], p.scale, scales_first);
        if (ALONE)
            await_tile();
        add_values(results, softmax, scores, v);
        if (ALONE)
            refill(v, p.v, p.value_width, tile + 1);
    }

    uint32_t doubts = 0;
    UNROLL
    for (int i = 0; i < 2 * TILES; i++) {
        const int row = own_row + 8 * i;
        const bool exists = row < plan.rows - job.first_row;
        const float total = softmax[i / 2].row_total(i % 2);
        if (plan.parts == 1)
            doubts |= store_row<T>(p, results[i / 2], i % 2, total, job.place_of(plan, row),
                                   seen_by(row), exists)
                      << i;
        else if (exists)
            store_partial(p, partial_of(plan, job.rows_before + job.first_row + row, job.part),
                          results[i / 2], i % 2, softmax[i / 2].shift[i % 2], total);
    }
    ROLLED
    for (int row = own_row; __any_sync(~0U, doubts); row += 8, doubts /= 2)
        redo_doubtful(p, doubts % 2, job.place_of(plan, row), seen_by(row));
}

template <class T, int WIDTH, int WARPS, int TILES, int KEYS>
constexpr tiled_shape shape_of(const char *name) {
    constexpr int ROWS = 16 * TILES * WARPS, BYTES = (ROWS + 2 * KEYS) * PITCH<T, WIDTH>;
    static_assert(BYTES <= 99 * 1024, "the most that a block may have on sm_86, sm_89 and sm_120");
    const mulacc_type type = sizeof(T) == 4              ? MULACC_F32
                             : std::is_same_v<T, __half> ? MULACC_F16
                                                         : MULACC_BF16;
    return {type,       WIDTH, ROWS, KEYS,
            32 * WARPS, BYTES, name, tiled_attention<T, WIDTH, WARPS, TILES, KEYS>};
}

template <class T> tiled_shapes tensor_core_shapes() {
    static const tiled_shape shapes[] = {
        shape_of<T, 32, 1, 1, 64>("mma_16x64x32"),    shape_of<T, 32, 4, 1, 64>("mma_64x64x32"),
        shape_of<T, 32, 4, 2, 64>("mma_128x64x32"),   shape_of<T, 64, 1, 1, 64>("mma_16x64x64"),
        shape_of<T, 64, 4, 1, 64>("mma_64x64x64"),    shape_of<T, 64, 4, 2, 64>("mma_128x64x64"),
        shape_of<T, 96, 4, 1, 64>("mma_64x64x96"),    shape_of<T, 96, 4, 2, 64>("mma_128x64x96"),
        shape_of<T, 128, 1, 1, 64>("mma_16x64x128"),  shape_of<T, 128, 4, 1, 64>("mma_64x64x128"),
        shape_of<T, 128, 4, 2, 64>("mma_128x64x128"), shape_of<T, 256, 1, 1, 32>("mma_16x32x256"),
        shape_of<T, 256, 4, 1, 64>("mma_64x64x256")};
    return {shapes, shapes + std::size(shapes)};
}

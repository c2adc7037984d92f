// Multiplies a few rows by quantised weights with mma.sync, on any GPU.
//
// Each warp has a ring of stages of its own in shared memory, for chunks of 32 positions and of the
// rows. An f32 activation goes as three bf16 parts, and an entry of a table as two or three.
#include "backends/cuda/gemm/weights_codes.cuh"

namespace {

constexpr int STRIPS = MMA_POSITIONS / 16;

// Splits two floats into three pairs of bf16, whose sums they are.
DEVICE void split(float low, float high, uint32_t (&part)[3]) {
    UNROLL
    for (uint32_t &pair : part) {
        pair = __byte_perm(__float_as_uint(low), __float_as_uint(high), 0x7632);
        low -= __uint_as_float(pair << 16);
        high -= __uint_as_float(pair & 0xffff0000);
    }
}

// Copies a chunk of the tile's rows element by element, with zeros past the end of k.
template <class Bits>
__device__ __noinline__ void gather_rows(const weights_product &p, const tile_grid &grid, char *to,
                                         int pitch, int rows, int first) {
    const place at = grid.corner(blockIdx.x);
    const char *from = p.a.data + offset_of(p.a, {at.row, 0, {at.batch[0], at.batch[1]}});
    ROLLED
    for (int row = 0; row < rows; row++) {
        Bits v[CHUNK / 32];
        UNROLL
        for (int i = 0, step = first + threadIdx.x % 32; i < CHUNK / 32; i++, step += 32)
            v[i] = step < p.w.k
                       ? *reinterpret_cast<const Bits *>(from + row * p.a.row + step * p.a.column)
                       : 0;
        UNROLL
        for (int i = 0; i < CHUNK / 32; i++)
            reinterpret_cast<Bits *>(to + row * pitch)[32 * i + threadIdx.x % 32] = v[i];
    }
}

template <coding KIND, class X, int DOWN, bool BY_CHUNKS> struct warp_product {
    static constexpr bool WIDE = sizeof(X) == 4, F16 = std::is_same_v<X, __half>;
    using T = std::conditional_t<F16, __half, __nv_bfloat16>;
    using P = pairs<T>;
    using Strip = strip_decoder<KIND, T, false>;
    static constexpr int PARTS = WIDE ? 3 : 1, ENTRY_PARTS = KIND != coding::TABLE ? 1 : 2 + WIDE;
    static constexpr int PITCH = row_bytes(KIND, sizeof(X)), SCALES_AT = STRIPS * strip_bytes(KIND),
                         ROWS_AT = SCALES_AT + scale_bytes(KIND, BY_CHUNKS, 2);
    static constexpr int SPAN = BY_CHUNKS ? FRAGMENTS : smallest_group(KIND) / 16; // of a group
    static constexpr int HALVES = BY_CHUNKS ? 1 : 2;

    const weights_product &p;
    const tile_grid &grid;
    const int rows;
    float (&total)[STRIPS][DOWN][4];

    // Returns where a lane starts to read 8 rows. Rows past the edge repeat the last.
    DEVICE int start_of_rows(int first_row) const {
        const int lane = threadIdx.x % 32;
        const bool as_matrices = is_woven(KIND) && !WIDE;
        return ROWS_AT + min(first_row + (as_matrices ? lane % 8 : lane / 4), rows - 1) * PITCH +
               (as_matrices ? lane / 8 * 16 : Strip::first_step() * sizeof(X));
    }

    // Loads the two fragments of a slice of 32 steps, for 8 rows.
    DEVICE void load_rows(const char *start, int slice, uint2 (&x)[2][PARTS]) const {
        const X *own = reinterpret_cast<const X *>(start);
        if constexpr (WIDE) {
            UNROLL
            for (int i = 0; i < 4; i++) {
                uint32_t part[PARTS];
                split(own[Strip::step_of(2 * slice + i / 2, i % 2 * 2)],
                      own[Strip::step_of(2 * slice + i / 2, i % 2 * 2 + 1)], part);
                UNROLL
                for (int j = 0; j < PARTS; j++)
                    (i % 2 ? x[i / 2][j].y : x[i / 2][j].x) = part[j];
            }
        } else if constexpr (is_woven(KIND)) {
            const uint4 v = load_four(start + 64 * slice);
            x[0][0] = {v.x, v.y}, x[1][0] = {v.z, v.w};
        } else if constexpr (KIND == coding::BYTES) {
            UNROLL
            for (int i = 0; i < 2; i++)
                x[i][0] = *reinterpret_cast<const uint2 *>(own + Strip::step_of(2 * slice + i, 0));
        } else {
            const uint4 v = *reinterpret_cast<const uint4 *>(own + Strip::step_of(2 * slice, 0));
            x[0][0] = {v.x, v.y}, x[1][0] = {v.z, v.w};
        }
    }

    // Returns the parts of the lane's entry of the table, two to a word.
    DEVICE uint2 table_parts() const {
        const float entry = p.w.table[threadIdx.x % 16] / (F16 ? p.w.table_unit : 1),
                    rest = entry - P::rounded(entry);
        return {pack_pair<T>(entry, rest), pack_pair<T>(rest - P::rounded(rest), 0)};
    }

    DEVICE void decode(const Strip &strip, int fragment, uint4 terms, uint2 table,
                       uint32_t (&w)[ENTRY_PARTS][4]) const {
        UNROLL
        for (int i = 0; i < 4; i++) {
            if constexpr (KIND == coding::TABLE) {
                UNROLL
                for (int part = 0; part < ENTRY_PARTS; part += 2) {
                    const uint2 v = strip.entries(fragment, i % 2, i / 2, part ? table.y : table.x);
                    w[part][i] = __byte_perm(v.x, v.y, 0x5410);
                    if (part == 0)
                        w[1][i] = __byte_perm(v.x, v.y, 0x7632);
                }
            } else {
                const uint32_t middle = Strip::zero_bits(1 << (bits_in(KIND) - 1)) * BOTH;
                w[0][i] = strip.levels(fragment, i % 2, i / 2,
                                       is_woven(KIND) ? middle
                                       : i % 2        ? terms.w
                                                      : terms.y);
            }
        }
    }

    // An offset multiplies the sum of its group's activations, which a fragment of ones gives.
    DEVICE void multiply(const char *stage, const typename Strip::constants &constants,
                         const int (&row_starts)[DOWN], const uint4 *all_terms, uint2 table) {
        const Strip strips[] = {{constants, stage}, {constants, stage + strip_bytes(KIND)}};
        constexpr uint32_t ONES = P::ONE * BOTH;
        uint2 x[DOWN][2][PARTS];
        UNROLL
        for (int group = 0; group < FRAGMENTS / SPAN; group++) {
            float sum[STRIPS][DOWN][4] = {}, plain_sum[DOWN][4] = {};
            uint4 terms[STRIPS];
            UNROLL
            for (int j = 0; j < STRIPS; j++)
                terms[j] = all_terms[(group * STRIPS + j) * 8];
            UNROLL
            for (int f = group * SPAN; f < (group + 1) * SPAN; f++) {
                UNROLL
                for (int i = 0; i < DOWN; i++) {
                    if (f % 2 == 0)
                        load_rows(stage + row_starts[i], f / 2, x[i]);
                    UNROLL
                    for (int part = PARTS - 1; part >= 0 && has_offsets(KIND); part--)
                        multiply_add<F16>(plain_sum[i], {ONES, ONES, ONES, ONES},
                                          x[i][f % 2][part]);
                }
                UNROLL
                for (int j = 0; j < STRIPS; j++) {
                    uint32_t w[ENTRY_PARTS][4];
                    decode(strips[j], f, terms[j], table, w);
                    // The small products go first, and those below f32's precision not at all.
                    UNROLL
                    for (int e = ENTRY_PARTS - 1; e >= 0; e--)
                        for (int part = min(PARTS - 1, 2 - e); part >= 0; part--)
                            for (int i = 0; i < DOWN; i++)
                                multiply_add<F16>(sum[j][i], {w[e][0], w[e][1], w[e][2], w[e][3]},
                                                  x[i][f % 2][part]);
                }
            }
            UNROLL
            for (int j = 0; j < STRIPS; j++)
                for (int i = 0; i < DOWN; i++)
                    for (int r = 0; r < 4; r++) {
                        float &t = total[j][i][r];
                        t = fmaf(__uint_as_float(r < 2 ? terms[j].x : terms[j].z), sum[j][i][r], t);
                        if (has_offsets(KIND))
                            t = fmaf(__uint_as_float(r < 2 ? terms[j].y : terms[j].w),
                                     plain_sum[i][r], t);
                    }
        }
    }

    // The warp starts at chunk `start`, and `memory` is its own. Lane i has position i's scales.
    DEVICE void run(const mma_sharing &s, code_loader &codes, scale_reader &scales, const char *a,
                    int start, char *memory) {
        constexpr int PIECES = CHUNK * sizeof(X) / 16, AT_ONCE = 32 / PIECES,
                      GROUPS = FRAGMENTS / SPAN;
        const int warps = blockDim.x / 32, lane = threadIdx.x % 32;
        const auto copy_weights = [&](int offset, int chunk) {
            codes.copy<KIND, STRIPS>(offset, warps);
            scales.copy<KIND, BY_CHUNKS, HALVES>(p.w, offset + SCALES_AT, chunk * CHUNK);
        };
        ROLLED
        for (int i = 0; i < s.stages && start + i * warps < s.chunks; i++)
            copy_weights(i * s.stage_bytes, start + i * warps);

        a += lane / PIECES * p.a.row + (start * PIECES + lane % PIECES) * 16;
        const uint32_t rows_to =
            kept(shared_address(memory) + ROWS_AT + lane / PIECES * PITCH + lane % PIECES * 16);
        const int own_rows = kept(rows - lane / PIECES);
        const auto copy_rows = [&](int offset, int chunk) {
            if (chunk < s.dense_chunks) {
                if (own_rows > 0)
                    copy_async(rows_to + offset, a, 16);
                const char *from = a;
                ROLLED
                for (int row = AT_ONCE; row < rows; row += AT_ONCE)
                    if (from += AT_ONCE * p.a.row; row < own_rows)
                        copy_async(rows_to + offset + row * PITCH, from, 16);
                a += warps * PIECES * 16;
            } else {
                gather_rows<std::conditional_t<WIDE, uint32_t, uint16_t>>(
                    p, grid, memory + offset + ROWS_AT, PITCH, rows, chunk * CHUNK);
            }
        };
        const typename Strip::constants constants(p.w);
        const uint2 table = KIND == coding::TABLE ? table_parts() : uint2{};
        const int ring = s.stages * s.stage_bytes, stored = kept(ring + 8 * lane),
                  loaded = kept(ring + lane / 4 * 16);
        int row_starts[DOWN];
        UNROLL
        for (int i = 0; i < DOWN; i++)
            row_starts[i] = kept(start_of_rows(8 * i));
        await_inputs();
        // The first turns only fill the ring.
        ROLLED
        for (int turn = 0, next = start, offset = 0;; turn++, next += warps) {
            if (next < s.chunks) {
                copy_rows(offset, next);
                if (turn >= s.stages)
                    copy_weights(offset, next);
            }
            commit_copies();
            offset = offset + s.stage_bytes == ring ? 0 : offset + s.stage_bytes;
            if (turn < s.stages - 1)
                continue;
            if (s.stages == MOST_MMA_STAGES)
                await_copies<MOST_MMA_STAGES - 1>();
            else
                await_copies<FEWEST_MMA_STAGES - 1>();
            group_terms terms[GROUPS];
            scales.interpret<KIND, GROUPS / HALVES, HALVES>(p.w, offset + SCALES_AT, terms);
            UNROLL
            for (int j = 0; j < GROUPS; j++)
                reinterpret_cast<uint2 *>(memory + stored)[j * MMA_POSITIONS] =
                    exact_terms<KIND, T>(p.w, terms[j]);
            __syncwarp();
            multiply(memory + offset, constants, row_starts,
                     reinterpret_cast<const uint4 *>(memory + loaded), table);
            __syncwarp();
            if (next - (s.stages - 2) * warps >= s.chunks)
                break;
        }
    }
};

template <class X, int DOWN>
__global__ __maxnreg__(mma_registers(sizeof(X), 8 * DOWN)) void weights_kernel(
    const __grid_constant__ tile_grid grid, const __grid_constant__ mma_sharing s,
    const __grid_constant__ weights_product p, const __grid_constant__ quad_writer writer) {
    extern __shared__ __align__(16) char memory[];
    place at = grid.corner(blockIdx.x);
    if (!find_expert(p.experts, at))
        return;
    const int rows = min(p.m - static_cast<int>(at.row), 8 * DOWN);
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    char *own = memory + warp * s.warp_bytes;
    code_loader codes(p, at, warp, own);
    scale_reader scales(p, {0, at.column + threadIdx.x % 32, {at.batch[0], at.batch[1]}}, own);
    const char *a = p.a.data + offset_of(p.a, {at.row, 0, {at.batch[0], at.batch[1]}});
    float total[STRIPS][DOWN][4] = {};
    if (!p.is_ready)
        await_kernel_ahead();
    with_coding(p.w.kind, [&](auto kind) {
        constexpr coding KIND = decltype(kind)::value;
        // Three parts make a long run of sums, each of which the Tensor Cores round toward zero.
        if constexpr (is_linear(KIND) && sizeof(X) == 2) {
            if (scales_by_chunks(p.w))
                return warp_product<KIND, X, DOWN, true>{p, grid, rows, total}.run(s, codes, scales,
                                                                                   a, warp, own);
        }
        warp_product<KIND, X, DOWN, false>{p, grid, rows, total}.run(s, codes, scales, a, warp,
                                                                     own);
    });
    scales.report(p);
    write_sums(total, memory, s.warp_bytes, writer, at, mend_by_values{&p});
}

} // namespace

mulacc_status run_weights_mma(const session &s, const weights_product &p, const mma_sharing &how,
                              const epilogue &e) {
    const bool f16 = p.a.type == MULACC_F16;
    const auto kernel = !is_half(p.a.type) ? weights_kernel<float, 1>
                        : how.rows == 8
                            ? (f16 ? weights_kernel<__half, 1> : weights_kernel<__nv_bfloat16, 1>)
                            : (f16 ? weights_kernel<__half, 2> : weights_kernel<__nv_bfloat16, 2>);
    const tile_grid grid(p.m, p.w.lines, p.batch, how.rows, MMA_POSITIONS);
    return launch(s, kernel, {grid.count, 32 * how.warps, how.warps * how.warp_bytes}, grid, how, p,
                  quad_writer(e));
}

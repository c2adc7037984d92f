// Multiplies a few rows by quantised weights with mma.sync, on any GPU.
//
// Each warp has a ring of stages of its own in shared memory, for chunks of 32 positions and of the
// rows, which it fills by cp.async.
#include "backends/cuda/gemm/weights_warp.cuh"

namespace {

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

// What a warp copies. `ring` has its codes, and `memory` the rest that is its own.
struct warp_inputs {
    code_loader<STRIPS> codes;
    scale_loader<MMA_POSITIONS> scales;
    const char *a;
    int rows;
    uint32_t ring, memory;
};

// Warp i starts at chunk i.
template <coding KIND, class X, int DOWN, bool BY_CHUNKS>
DEVICE void multiply_chunks(const weights_product &p, const tile_grid &grid, const mma_sharing &s,
                            const warp_inputs &in, int warp, warp_sums<DOWN> &sums) {
    constexpr int PITCH = row_bytes(KIND, sizeof(X)), CODES = STRIPS * strip_bytes(KIND);
    constexpr int PIECES = CHUNK * sizeof(X) / 16, AT_ONCE = 32 / PIECES;
    const int lane = threadIdx.x % 32;
    const uint32_t codes_to = kept(in.ring + in.codes.own_offset<KIND>()),
                   scales_to = kept(in.memory + 4 * lane);
    const auto copy_weights = [&](int stage, int chunk) {
        in.codes.copy<KIND>(codes_to + stage * CODES, chunk);
        in.scales.copy(p, scales_to + stage * s.stage_bytes, chunk);
    };
    ROLLED
    for (int i = 0; i < s.stages && warp + i * s.warps < s.chunks; i++)
        copy_weights(i, warp + i * s.warps);

    const char *const a = kept(in.a + lane / PIECES * p.a.row + lane % PIECES * 16);
    const uint32_t rows_at = in.memory + p.staged.bytes,
                   rows_to = kept(rows_at + lane / PIECES * PITCH + lane % PIECES * 16);
    const int own_rows = kept(in.rows - lane / PIECES);
    const auto copy_rows = [&](int stage, int chunk) {
        const int offset = stage * s.stage_bytes;
        if (chunk >= s.dense_chunks)
            return gather_rows<std::conditional_t<sizeof(X) == 4, uint32_t, uint16_t>>(
                p, grid, static_cast<char *>(__cvta_shared_to_generic(rows_at + offset)), PITCH,
                in.rows, chunk * CHUNK);
        const char *from = moved(a, chunk, PIECES * 16);
        if (own_rows > 0)
            copy_async(rows_to + offset, from, 16);
        ROLLED
        for (int row = AT_ONCE; row < in.rows; row += AT_ONCE)
            if (from += AT_ONCE * p.a.row; row < own_rows)
                copy_async(rows_to + offset + row * PITCH, from, 16);
    };
    const warp_product<KIND, X, DOWN, BY_CHUNKS> product(p, 0, 1, in.rows, PITCH,
                                                         in.memory + s.stages * s.stage_bytes);
    await_inputs();
    // The first turns only fill the ring.
    ROLLED
    for (int turn = 0, next = warp, stage = 0;; turn++, next += s.warps) {
        if (next < s.chunks) {
            copy_rows(stage, next);
            if (turn >= s.stages)
                copy_weights(stage, next);
        }
        commit_copies();
        stage = stage + 1 == s.stages ? 0 : stage + 1;
        if (turn < s.stages - 1)
            continue;
        if (s.stages == MOST_MMA_STAGES)
            await_copies<MOST_MMA_STAGES - 1>();
        else
            await_copies<FEWEST_MMA_STAGES - 1>();
        __syncwarp();
        const uint32_t own = in.memory + stage * s.stage_bytes;
        product.multiply(in.ring + stage * CODES, own, own + p.staged.bytes, sums);
        __syncwarp();
        if (next - (s.stages - 2) * s.warps >= s.chunks)
            break;
    }
}

template <class X, int DOWN>
__global__ __maxnreg__(mma_registers(sizeof(X), 8 * DOWN)) void weights_kernel(
    const __grid_constant__ tile_grid grid, const __grid_constant__ mma_sharing s,
    const __grid_constant__ weights_product p, const __grid_constant__ quad_writer writer) {
    extern __shared__ __align__(1024) char memory[];
    place at = grid.corner(blockIdx.x);
    if (!find_expert(p.experts, at))
        return;
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0),
              ring_bytes = s.stages * STRIPS * strip_bytes(p.w.kind);
    const warp_inputs in = {{p, at},
                            {p, at},
                            p.a.data + offset_of(p.a, {at.row, 0, {at.batch[0], at.batch[1]}}),
                            min(p.m - static_cast<int>(at.row), 8 * DOWN),
                            shared_address(memory) + warp * ring_bytes,
                            shared_address(memory) + s.warps * ring_bytes + warp * s.warp_bytes};
    warp_sums<DOWN> sums;
    if (!p.is_ready)
        await_kernel_ahead();
    with_loop<X>(p.w, [&](auto kind, auto by_chunks) {
        multiply_chunks<kind.value, X, DOWN, by_chunks.value>(p, grid, s, in, warp, sums);
    });
    sums.report(p, at);
    write_sums(sums.total, memory, ring_bytes, writer, at, mend_by_values{&p});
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
    weights_product own = p;
    own.staged = how.scales;
    const int warp_bytes = how.stages * STRIPS * strip_bytes(p.w.kind) + how.warp_bytes;
    return launch(s, kernel, {grid.count, 32 * how.warps, how.warps * warp_bytes}, grid, how, own,
                  quad_writer(e));
}

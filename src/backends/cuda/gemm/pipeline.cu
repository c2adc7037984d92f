// Multiplies matrices on the wgmma pipeline.
#include "backends/cuda/gemm/gated_writer.cuh"
#include "backends/cuda/gemm/pipeline_launch.cuh"

namespace {

struct matrix_loader {
    CUtensorMap map[2];
    struct {
        bool mn_major;
        int in_batch[2]; // 0 along an axis where it broadcasts
    } side[2];
    int depth;  // of a block, in elements
    int a_rows; // of a box; the rest of a slab gives results that are never written
    int gates;  // how many of B's lines, or 0 if the product is not gated

    template <int M, int N> DEVICE int bytes() const { return (M / 64 * a_rows + N) * 128; }

    DEVICE void prefetch() const {
        prefetch_map(map[0]);
        prefetch_map(map[1]);
    }

    DEVICE int4 corner(int which, int64_t line, int block, const place &at) const {
        const int2 own = side[which].mn_major ? int2{static_cast<int>(line), block * depth}
                                              : int2{block * depth, static_cast<int>(line)};
        return {own.x, own.y, at.batch[0] * side[which].in_batch[0],
                at.batch[1] * side[which].in_batch[1]};
    }

    template <int M, int N>
    DEVICE void load(uint32_t stage, uint32_t barrier, const place &at, int block, int cluster,
                     int rank) const {
        UNROLL
        for (int i = 0; i < M / 64; i++)
            load_box(stage + i * SLAB, map[0], corner(0, at.row + 64 * i, block, at), barrier,
                     false);
        load_shared<N>(stage + M * 128, map[1], barrier, cluster, rank, [&](int line) {
            const int position = static_cast<int>(at.column) + line;
            return corner(1, gates ? gated_column<64>(position, gates) : position, block, at);
        });
    }
};

mulacc_status run_gated_tiles(const session &s, const schedule &plan, int tile,
                              const matrix_loader &loader, const epilogue &e) {
    gated_writer writer = {};
    TRY(prepare_writer(writer, plan, e));
    if (plan.kind == instruction::INTEGER)
        return tile ? run_tile<2, uint32_t>(s, plan, loader, writer)
                    : run_tile<0, uint32_t>(s, plan, loader, writer);
    return tile ? run_tile<2, float>(s, plan, loader, writer)
                : run_tile<0, float>(s, plan, loader, writer);
}

} // namespace

mulacc_status run_pipeline(const session &s, const operands &f, instruction kind, int tile,
                           int cluster, const epilogue &e) {
    const bool integers = kind == instruction::INTEGER;
    matrix_loader loader = {};
    loader.depth = 128 / bytes_of(f.a.type);
    loader.a_rows =
        f.a.mn_major ? 64 : static_cast<int>(std::min<int64_t>(round_up(f.a.lines, 8), 64));
    loader.gates = f.gated ? static_cast<int>(e.n) : 0;
    schedule plan = {0,
                     0,
                     {f.batch[0], f.batch[1]},
                     0,
                     cluster,
                     static_cast<int>(div_up(f.k, loader.depth)),
                     static_cast<int>(f.chunk / loader.depth),
                     kind,
                     0,
                     f.span,
                     {f.passed}};
    for (int i = 0; i < 2; i++) {
        operand m = i ? f.b : f.a;
        loader.side[i] = {m.mn_major, {m.batch[0] != 0, m.batch[1] != 0}};
        plan.form |= (integers ? m.type == MULACC_U8 : m.mn_major) << i;
        m.row = m.mn_major ? m.column : m.row;
        TRY(map_of(&loader.map[i], m, m.mn_major ? f.k : m.lines, m.mn_major ? m.lines : f.k,
                   f.batch, kind == instruction::TF32,
                   i ? shared_box_rows(tile, cluster) : loader.a_rows));
    }
    return f.gated ? run_gated_tiles(s, plan, tile, loader, e)
                   : run_tiles(s, plan, tile, loader, e);
}

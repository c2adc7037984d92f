// Multiplies matrices on the wgmma pipeline.
#include "backends/cuda/gemm/gated_writer.cuh"
#include "backends/cuda/gemm/matrix_loader.cuh"

namespace {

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

int resident_fours(const session &s) {
    static std::atomic<int> known[MOST_GPUS]; // each plus 1
    if (const int count = known[s.on->index])
        return count - 1;
    // Every tile takes a whole SM, so one of them stands for all.
    using Ring = ring<128, 256>;
    const auto kernel = pipeline_kernel<128, 256, float, narrowing_loader, tile_writer>;
    cudaLaunchAttribute size = {};
    size.id = cudaLaunchAttributeClusterDimension;
    size.val.clusterDim = {4, 1, 1};
    const cudaLaunchConfig_t config = {dim3(4), dim3(Ring::THREADS), Ring::BYTES, nullptr, &size,
                                       1};
    const relaxed_capture permitted;
    int count = 0;
    if (allow_shared_memory(s, reinterpret_cast<const void *>(kernel), Ring::BYTES) ||
        status_of(cudaOccupancyMaxActiveClusters(&count, kernel, &config)))
        return 0;
    known[s.on->index] = count + 1;
    return count;
}

mulacc_status run_pipeline(const session &s, const operands &f, instruction kind, const tiling &how,
                           char *passed, const epilogue &e) {
    const tile_size tile = PIPELINE_TILES[how.tile];
    narrowing_loader loader = {};
    loader.depth = 128 / bytes_of(f.a.type);
    loader.gates = f.gated ? static_cast<int>(e.n) : 0;
    const int stacked = how.cluster / how.abreast;
    schedule plan = {};
    std::copy_n(f.batch, 2, plan.batch);
    plan.cluster = how.cluster;
    plan.abreast = how.abreast;
    plan.wave = how.cluster == 4 ? resident_fours(s) : 0;
    plan.narrower = how.narrower;
    plan.blocks = static_cast<int>(div_up(f.k, loader.depth));
    plan.chunk = static_cast<int>(f.chunk / loader.depth);
    plan.kind = kind;
    plan.span = how.span;
    plan.passed = {passed};
    for (int i = 0; i < 2; i++) {
        operand m = i ? f.b : f.a;
        const int parts = i ? stacked : how.abreast;
        const int lines =
            static_cast<int>(std::min<int64_t>(i ? tile.n - how.narrower : tile.m, m.lines));
        const bool by_slabs = m.mn_major || (i && f.gated);
        const int boxes = !by_slabs      ? 1
                          : i && f.gated ? tile.n / 64
                                         : div_up(lines, 64),
                  rows = by_slabs ? 64 / parts : round_up(div_up(lines, parts), 8);
        loader.side[i] = {
            m.mn_major, {m.batch[0] != 0, m.batch[1] != 0}, static_cast<int>(m.lines), boxes, {},
            {}};
        for (int rank = 0; rank < how.cluster; rank++) {
            loader.side[i].first[rank] = rows * (i ? rank % stacked : rank / stacked);
            for (int other = 0; other < how.cluster && parts > 1; other++)
                loader.side[i].sharers[rank] |=
                    (i ? other / stacked == rank / stacked : other % stacked == rank % stacked)
                    << other;
        }
        loader.stage_bytes += parts * boxes * rows * 128;
        plan.form |= (kind == instruction::INTEGER ? m.type == MULACC_U8 : m.mn_major) << i;
        m.row = m.mn_major ? m.column : m.row;
        TRY(map_of(&loader.map[i], m, m.mn_major ? f.k : m.lines, m.mn_major ? m.lines : f.k,
                   f.batch, kind == instruction::TF32, rows));
    }
    if (how.tile >= FIRST_FLAT_TILE)
        return run_flat_tiles(s, plan, how.tile, loader, e);
    return f.gated ? run_gated_tiles(s, plan, how.tile, loader, e)
                   : run_tiles(s, plan, how.tile, loader, e);
}

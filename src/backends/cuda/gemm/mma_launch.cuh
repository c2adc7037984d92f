// Launches the mma.sync kernel, for any loader.
#pragma once

#include "backends/cuda/gemm/mma_kernel.cuh"

template <class Loader, class V> constexpr bool has_any_loop() {
    bool any = false;
    for (int loop = 0; loop < MMA_LOOPS; loop++)
        any |= has_loop<Loader, V, 32>(static_cast<instruction>(loop / 4), loop % 4);
    return any;
}

template <int TILE, class V, class Loader>
mulacc_status run_mma_tile(const session &s, mma_schedule plan, const Loader &loader,
                           const epilogue &e) {
    if constexpr (has_any_loop<Loader, V>()) {
        using Shape = mma_shape<MMA_TILES[TILE].m, MMA_TILES[TILE].n>;
        const int64_t tiles = plan.cover(e, Shape::M, Shape::N);
        plan.stages =
            std::clamp(plan.chunk ? plan.chunk : plan.blocks, 2, mma_residence(*s.on, TILE).stages);
        return launch(s, mma_kernel<TILE, V, Loader>,
                      {tiles, Shape::THREADS, plan.stages * Shape::STAGE}, plan, loader,
                      mma_writer_of(e, std::is_integral_v<V>));
    } else {
        return FAIL(MULACC_ERROR_UNSUPPORTED, "this mma.sync loader does not take these types");
    }
}

// Fills in the plan's counts of tiles and stages.
template <class Loader>
mulacc_status run_mma_tiles(const session &s, const mma_schedule &plan, int tile,
                            const Loader &loader, const epilogue &e) {
    using runner = decltype(&run_mma_tile<0, float, Loader>);
    static const runner floats[] = {run_mma_tile<0, float>, run_mma_tile<1, float>,
                                    run_mma_tile<2, float>, run_mma_tile<3, float>};
    static const runner whole[] = {run_mma_tile<1, uint32_t>, run_mma_tile<3, uint32_t>};
    return (plan.kind == instruction::INTEGER ? whole[tile / 2] : floats[tile])(s, plan, loader, e);
}

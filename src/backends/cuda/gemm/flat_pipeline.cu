// Multiplies matrices on the wgmma pipeline's wide tiles of 64 rows.
#include "backends/cuda/gemm/matrix_loader.cuh"

mulacc_status run_flat_tiles(const session &s, const schedule &plan, int tile,
                             const narrowing_loader &loader, const epilogue &e) {
    using runner = decltype(&run_tile<FIRST_FLAT_TILE, float, narrowing_loader, tile_writer>);
    static const runner tiles[] = {run_tile<FIRST_FLAT_TILE, float>,
                                   run_tile<FIRST_FLAT_TILE + 1, float>,
                                   run_tile<FIRST_FLAT_TILE + 2, float>};
    tile_writer writer = {};
    TRY(prepare_writer(writer, plan, e));
    return tiles[tile - FIRST_FLAT_TILE](s, plan, loader, writer);
}

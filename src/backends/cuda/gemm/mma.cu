// Multiplies matrices on the mma.sync kernel.
#include "backends/cuda/gemm/mma_matrices.cuh"

mulacc_status run_mma(const session &s, const operands &f, instruction kind, int tile,
                      const epilogue &e) {
    return run_mma_tiles(s, schedule_of(f, kind), tile, aligned_loader{f}, e);
}

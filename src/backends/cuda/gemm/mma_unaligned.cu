// Multiplies 16-bit and TF32 matrices of any strides and alignment on the mma.sync kernel.
#include "backends/cuda/gemm/mma_words.cuh"

mulacc_status run_unaligned_mma(const session &s, const operands &f, instruction kind,
                                const epilogue &e) {
    return run_mma_tile<SMALLEST_MMA_TILE, float>(s, schedule_of(f, kind), unaligned_loader_of(f),
                                                  e);
}

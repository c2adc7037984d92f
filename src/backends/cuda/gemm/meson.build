cuda_sources += [
  'gemm/complex',
  'gemm/doubles',
  'gemm/doubles_tiling',
  'gemm/flat_pipeline',
  'gemm/gemm',
  'gemm/mma',
  'gemm/mma_tiling',
  'gemm/mma_unaligned',
  'gemm/pipeline',
  'gemm/simple',
  'gemm/small',
  'gemm/stage',
  'gemm/tiling',
]

# These are for a few rows, and for quantised weights.
cuda_sources += [
  'gemm/few_rows',
  'gemm/weights',
  'gemm/weights_hopper',
  'gemm/weights_mma',
  'gemm/weights_sharing',
  'gemm/weights_widen',
]

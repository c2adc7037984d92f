cuda_sources += [
  'gemm/doubles',
  'gemm/gemm',
  'gemm/pipeline',
  'gemm/simple',
  'gemm/stage',
  'gemm/tiling',
]

# These are for a few rows, and for quantised weights.
cuda_sources += [
  'gemm/few_rows',
  'gemm/weights',
]

cuda_sources += [
  'gemm/doubles',
  'gemm/few_rows',
  'gemm/few_rows_hopper',
  'gemm/gemm',
  'gemm/pipeline',
  'gemm/simple',
  'gemm/stage',
  'gemm/tiling',
  'gemm/weights',
]

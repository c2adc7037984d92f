cuda_sources += [
  'gemm/complex',
  'gemm/complex_teams',
  'gemm/complex_thin',
  'gemm/doubles',
  'gemm/doubles_tiling',
  'gemm/floats',
  'gemm/gemm',
  'gemm/grouped',
  'gemm/grouped_bands',
  'gemm/grouped_pipeline',
  'gemm/mma',
  'gemm/mma_tiling',
  'gemm/mma_unaligned',
  'gemm/pipeline',
  'gemm/shaped_pipeline',
  'gemm/shaped_short_pipeline',
  'gemm/shaped_tall_pipeline',
  'gemm/shaped_tiling',
  'gemm/shaped_wide_pipeline',
  'gemm/simple',
  'gemm/small',
  'gemm/stage',
  'gemm/tiling',
]

# These are for FP8.
cuda_sources += [
  'gemm/fp8',
  'gemm/fp8_few_rows',
  'gemm/fp8_pipeline',
  'gemm/fp8_simple',
  'gemm/fp8_tiling',
  'gemm/fp8_widened',
]

# These are for a few rows, and for quantised weights.
cuda_sources += [
  'gemm/few_rows',
  'gemm/weights',
  'gemm/weights_boxes',
  'gemm/weights_hopper',
  'gemm/weights_mma',
  'gemm/weights_sharing',
  'gemm/weights_stream_hopper',
  'gemm/weights_tiles',
  'gemm/weights_widen',
]

core_sources += files('block_matrix.c', 'convert.c', 'device.c', 'kernels/list.c', 'quantised.c', 'scales.c', 'walk.c')

format_kernels = files('kernels/blocks.c', 'kernels/convert.c', 'kernels/transpose.c', 'kernels/values.c')
foreach variant : variants
  if variant['kind'] == 'real' and variant['bits'] == 32
    kernel_rows += variant + {'table': 'conversion', 'sources': format_kernels}
  endif
endforeach

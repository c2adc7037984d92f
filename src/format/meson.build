core_sources += files('coded.c', 'convert.c', 'device.c', 'kernels/list.c', 'scales.c', 'walk.c')

format_kernels = files('kernels/convert.c', 'kernels/transpose.c', 'kernels/values.c')
foreach variant : variants
  if variant['kind'] == 'real' and variant['bits'] == 32
    kernel_rows += variant + {'table': 'precision', 'sources': format_kernels}
  endif
endforeach

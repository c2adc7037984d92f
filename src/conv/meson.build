core_sources += files(
  'api.c',
  'box.c',
  'device.c',
  'filter_gradient.c',
  'gradient_api.c',
  'implicit.c',
  'kernels/list.c',
  'lanes.c',
  'phases.c',
  'planar.c',
  'pointwise.c',
  'schedule.c',
  'select.c',
  'spectral.c',
  'validate.c',
  'weights.c',
  'winograd.c',
)

conv_real = files('kernels/lanes.c', 'kernels/move.c', 'kernels/planar.c', 'kernels/winograd.c')
foreach variant : variants
  if variant['kind'] != 'paired'
    sources = files('kernels/tile.c') + (variant['kind'] == 'real' ? conv_real : [])
    kernel_rows += variant + {'table': 'conv', 'sources': sources}
  endif
endforeach

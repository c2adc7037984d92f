core_sources += files(
  'algorithms/depthwise.c',
  'algorithms/fft.c',
  'algorithms/implicit.c',
  'algorithms/planar.c',
  'algorithms/pointwise.c',
  'algorithms/winograd.c',
  'api.c',
  'device.c',
  'export.c',
  'filter_gradient.c',
  'gradient_api.c',
  'gradient_block.c',
  'gradient_plan.c',
  'input.c',
  'kernels/list.c',
  'output.c',
  'phases.c',
  'run.c',
  'scatter.c',
  'schedule.c',
  'select.c',
  'select_direct.c',
  'short_epilogue.c',
  'staging.c',
  'validate.c',
  'weights.c',
)

conv_base = files(
  'kernels/depthwise.c',
  'kernels/finish.c',
  'kernels/gradient_lanes.c',
  'kernels/planar.c',
  'kernels/reorder.c',
  'kernels/winograd.c',
)
foreach variant : amx_variants
  kernel_rows += variant + {'table': 'conv', 'sources': files('kernels/amx.c')}
endforeach
# GCC would compute a tile's pointers and counts in vector registers, which delays each short tile.
conv_flags = cc.get_supported_arguments('-fno-tree-slp-vectorize')
foreach variant : variants
  if variant['kind'] != 'paired'
    sources = files('kernels/implicit.c') + (variant['kind'] == 'real' ? conv_base : [])
    has_narrow = variant.get('bits', 0) == 32 and not variant['isa'].startswith('scalar')
    has_narrow = has_narrow or variant['name'] == 'avx512_bf16'
    sources += has_narrow ? files('kernels/narrow_depthwise.c') : []
    sources += variant.get('dot', 'bf16') == 'bf16' ? files('kernels/gradient.c') : []
    kernel_rows += variant + {'table': 'conv', 'sources': sources, 'flags': variant['flags'] + conv_flags}
  endif
endforeach

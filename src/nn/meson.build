core_sources += files(
  'attention.c',
  'attention_api.c',
  'axes.c',
  'batch_norm.c',
  'call.c',
  'careful.c',
  'device.c',
  'gather.c',
  'kernels/list.c',
  'map.c',
  'normalize.c',
  'pool.c',
  'pool_scatter.c',
  'reduce.c',
  'top_k.c',
)

nn_kernels = files(
  'kernels/attention.c',
  'kernels/map.c',
  'kernels/move.c',
  'kernels/normalize.c',
  'kernels/pool.c',
  'kernels/random.c',
  'kernels/reduce.c',
  'kernels/top_k.c',
)
foreach variant : variants
  if variant['kind'] == 'real' and variant['bits'] == 32
    kernel_rows += variant + {'table': 'nn', 'sources': nn_kernels}
  endif
endforeach

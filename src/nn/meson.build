core_sources += files(
  'attention/api.c',
  'attention/attention.c',
  'axes.c',
  'call.c',
  'device.c',
  'elementwise/api.c',
  'elementwise/random.c',
  'elementwise/run.c',
  'f64_fallback.c',
  'index/gather_scatter.c',
  'index/top_k.c',
  'kernels/list.c',
  'norm/api.c',
  'norm/batch_norm.c',
  'pool/api.c',
  'pool/max_gradient.c',
  'reduce/api.c',
)

nn_kernels = files(
  'attention/kernels/online_softmax.c',
  'elementwise/kernels/elementwise.c',
  'elementwise/kernels/random.c',
  'index/kernels/top_k.c',
  'kernels/load_store.c',
  'norm/kernels/normalize.c',
  'pool/kernels/pool.c',
  'reduce/kernels/reduce.c',
)
foreach variant : variants
  if variant['kind'] == 'real' and variant['bits'] == 32
    kernel_rows += variant + {'table': 'nn', 'sources': nn_kernels}
  endif
endforeach

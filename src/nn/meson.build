core_sources += files(
  'attention/api.c',
  'attention/cache.c',
  'attention/checks.c',
  'attention/device.c',
  'attention/f64_fallback.c',
  'attention/few_rows.c',
  'attention/gradient_api.c',
  'attention/kernels/sweep_list.c',
  'attention/many_rows.c',
  'attention/mask.c',
  'attention/plan.c',
  'attention/products.c',
  'attention/sequence.c',
  'attention/sweep/attend.c',
  'attention/sweep/gradient.c',
  'attention/sweep/plan.c',
  'attention/sweep/tiles.c',
  'attention/task.c',
  'call.c',
  'device.c',
  'elementwise/api.c',
  'elementwise/random.c',
  'elementwise/run.c',
  'f64_fallback.c',
  'index/gather_scatter.c',
  'index/indexed_copy.c',
  'index/top_k.c',
  'kernels/list.c',
  'norm/api.c',
  'norm/batch_norm.c',
  'norm/batch_norm_api.c',
  'norm/device.c',
  'norm/run.c',
  'pool/api.c',
  'pool/geometry.c',
  'pool/max_gradient.c',
  'pool/run.c',
  'pool/slabs.c',
  'reduce/api.c',
  'reduce/run.c',
  'rope/api.c',
  'rope/run.c',
  'slices.c',
)

nn_kernels = files(
  'attention/kernels/online_softmax.c',
  'attention/kernels/tiles.c',
  'elementwise/kernels/elementwise.c',
  'elementwise/kernels/random.c',
  'index/kernels/top_k.c',
  'kernels/descriptor.c',
  'kernels/load_store.c',
  'kernels/statistics.c',
  'norm/kernels/normalize.c',
  'pool/kernels/pool.c',
  'pool/kernels/slab.c',
  'reduce/kernels/reduce.c',
  'rope/kernels/rope.c',
)
foreach variant : variants
  if variant['kind'] == 'real' and variant['bits'] == 32
    kernel_rows += variant + {'table': 'nn', 'sources': nn_kernels, 'flags': variant['flags'] + compact_if_sanitized}
  endif
  if variant['kind'] == 'real'
    kernel_rows += variant + {'table': 'sweep', 'sources': files('attention/kernels/sweep.c')}
  endif
endforeach

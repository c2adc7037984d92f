cuda_sources += [
  'runtime/memory',
  'runtime/runtime',
]

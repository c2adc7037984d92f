cuda_sources += [
  'conv/conv',
  'conv/direct',
  'conv/gather',
  'conv/pipeline',
]

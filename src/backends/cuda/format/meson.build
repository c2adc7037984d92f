cuda_sources += [
  'format/convert',
]

cuda_sources += [
  'format/blocks',
  'format/convert',
  'format/fp8',
  'format/unpack',
]

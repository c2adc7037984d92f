cuda_sources += [
  'format/blocks',
  'format/convert',
  'format/unpack',
]

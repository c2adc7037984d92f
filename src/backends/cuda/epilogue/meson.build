cuda_sources += [
  'epilogue/epilogue',
]

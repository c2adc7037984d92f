cuda_sources += [
  'fft/fft',
  'fft/global_pass',
  'fft/hopper',
]

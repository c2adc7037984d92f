cuda_sources += [
  'fft/fft',
  'fft/general_f32',
  'fft/general_f64',
  'fft/global_pass',
  'fft/move',
  'fft/overlap_add',
  'fft/plain_f32_hopper',
  'fft/plain_f64_hopper',
  'fft/ported_f32_hopper',
  'fft/power_of_two_f32',
  'fft/power_of_two_f64',
]

# Programs written against other libraries' headers, and linked to ours.
fftw = executable(
  'fftw',
  'fftw.c',
  link_with: libmulacc_fftw,
  dependencies: [dependency('criterion'), dependency('fftw3l'), cc.find_library('m')],
)
test('fftw', fftw, args: '--jobs=1', suite: 'compat')

# A program written against FFTW's header, and linked to our library.
fftw = executable(
  'fftw',
  'fftw.c',
  link_with: libmulacc_fftw,
  dependencies: [dependency('criterion'), dependency('fftw3l'), dependency('threads'), cc.find_library('m')],
)
test('fftw', fftw, args: '--jobs=1', suite: ['compat', 'fftw'])

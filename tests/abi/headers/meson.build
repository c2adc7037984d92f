# Each public header must compile alone, as strict C11 and C++17. A failure stops the build.
foreach header : ['blas/cblas', 'conv', 'convert', 'device', 'epilogue', 'fft', 'gemm', 'mulacc', 'nn', 'runtime', 'signal', 'tensor']
  strict = ['-Wpedantic', '-Wshadow', '-Werror', '-DHEADER="mulacc/@0@.h"'.format(header)]
  static_library(
    header.underscorify() + '-alone',
    'alone.c',
    'alone.cpp',
    c_args: strict + ['-U_GNU_SOURCE'],
    cpp_args: strict,
    include_directories: public_include,
  )
endforeach

subdir('blas')
subdir('fftw')

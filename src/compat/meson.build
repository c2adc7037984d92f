# Other libraries' interfaces. Each takes what it needs from the core, and exports only its own names.
compat_link_args = library_link_args + ['-Wl,--exclude-libs,libmulacc.a']

fftw_precisions = []
foreach bits : ['32', '64']
  fftw_precisions += static_library(
    'fftw_f' + bits,
    'fftw/plan.c',
    'fftw/planners.c',
    'fftw/services.c',
    c_args: '-DREAL_BITS=' + bits,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
  )
endforeach
libmulacc_fftw = shared_library(
  'mulacc_fftw',
  link_whole: fftw_precisions,
  link_with: core,
  link_args: compat_link_args,
  dependencies: core_dependencies,
  version: meson.project_version(),
  install: true,
)

subdir('blas')

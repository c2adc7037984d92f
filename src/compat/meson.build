# Other libraries' interfaces. Each takes what it needs from the core, and exports only its own names.
compat_link_args = library_link_args + ['-Wl,--exclude-libs,libmulacc.a']

# The drop-ins have the names that programs were linked against, in a folder where they replace nothing.
drop_in_dir = get_option('libdir') / 'mulacc'

fftw_precisions = []
foreach bits : ['32', '64']
  fftw_precisions += static_library(
    'fftw_f' + bits,
    'fftw/fortran.c',
    'fftw/plan.c',
    'fftw/planners.c',
    'fftw/services.c',
    'fftw/split.c',
    'fftw/wisdom.c',
    c_args: '-DREAL_BITS=' + bits,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
  )
endforeach
fftw_recipe = {
  'link_whole': fftw_precisions,
  'link_with': core,
  'link_args': compat_link_args,
  'dependencies': core_dependencies,
  'install': true,
}
libmulacc_fftw = shared_library('mulacc_fftw', version: meson.project_version(), kwargs: fftw_recipe)

# Each has both precisions, so a program that links the two runs on one copy, with one set of threads.
fftw_drop_ins = []
foreach name : ['fftw3', 'fftw3f']
  drop_in = shared_library(name, soversion: '3', install_dir: drop_in_dir, kwargs: fftw_recipe)
  fftw_drop_ins += drop_in
  foreach suffix : ['_threads', '_omp']
    fftw_drop_ins += shared_library(
      name + suffix,
      'fftw/threads_library.c',
      c_args: '-DREAL_BITS=' + (name == 'fftw3' ? '64' : '32'),
      include_directories: private_include,
      link_with: drop_in,
      soversion: '3',
      install: true,
      install_dir: drop_in_dir,
      install_rpath: '$ORIGIN',
    )
  endforeach
endforeach

subdir('blas')

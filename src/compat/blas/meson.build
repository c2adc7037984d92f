# The exported routines, and the algorithms of src/linalg behind them, once for each element type.
blas_parts = kernels_outside_core
foreach letter, type_flags : linalg_types
  blas_parts += static_library(
    'blas_' + letter,
    'interface1.c',
    'interface2.c',
    'interface3.c',
    linalg_sources,
    c_args: [type_flags, no_merged_tests],
    override_options: kernel_options,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
  )
endforeach
blas_parts += static_library(
  'blas_shared',
  'callers.c',
  'errors.c',
  'state.c',
  linalg_shared_sources,
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
)

blas_recipe = {
  'link_whole': blas_parts,
  'link_with': core,
  'link_args': compat_link_args,
  'dependencies': [core_dependencies, dependency('dl')],
  'install': true,
}
libmulacc_blas = shared_library('mulacc_blas', version: meson.project_version(), kwargs: blas_recipe)
libblas = shared_library('blas', soversion: '3', install_dir: drop_in_dir, kwargs: blas_recipe)

import('pkgconfig').generate(
  libmulacc_blas,
  name: 'mulacc-blas',
  filebase: 'mulacc-blas',
  description: 'BLAS and CBLAS on mulacc',
  subdirs: 'mulacc/blas',
)

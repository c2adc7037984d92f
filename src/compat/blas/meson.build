# Every routine is compiled once for each element type, and its kernels also for each instruction set.
blas_kernel_sources = files('kernels/panel.c', 'kernels/substitute.c', 'kernels/vector.c')
blas_type_flags = {}
blas_parts = []
foreach letter, traits : {'s': [32, 1], 'd': [64, 1], 'c': [32, 2], 'z': [64, 2]}
  type_flags = ['-DLETTER=' + letter, '-DREAL_BITS=@0@'.format(traits[0]), '-DPARTS=@0@'.format(traits[1])]
  blas_type_flags += {letter: type_flags}
  blas_parts += static_library(
    'blas_' + letter,
    'columns.c',
    'interface1.c',
    'interface2.c',
    'interface3.c',
    'level1.c',
    'level2.c',
    'level3.c',
    'rotation.c',
    'triangular.c',
    c_args: [type_flags, no_merged_tests],
    override_options: kernel_options,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
  )
  foreach isa, flags : isa_flags
    if not isas[isa].get('only_reproducible', false)
      blas_parts += static_library(
        'blas_@0@_@1@'.format(isa, letter),
        blas_kernel_sources,
        c_args: [flags, type_flags, '-DVARIANT=@0@_@1@'.format(isa, letter)],
        override_options: kernel_options,
        include_directories: private_include,
        gnu_symbol_visibility: 'hidden',
      )
    endif
  endforeach
endforeach
blas_parts += static_library(
  'blas_shared',
  'callers.c',
  'errors.c',
  'runtime.c',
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

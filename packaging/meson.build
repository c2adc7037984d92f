# How other builds find mulacc: installed headers, pkg-config, CMake, and as a meson subproject.
install_subdir('../include/mulacc', install_dir: get_option('includedir'))

static_link_args = ['-pthread', '-lm']

import('pkgconfig').generate(
  name: 'mulacc',
  description: 'Fast matrix products, convolutions and Fourier transforms',
  libraries: ['-L${libdir}', '-lmulacc'],
  libraries_private: static_link_args,
)

major = meson.project_version().split('.')[0]
foreach name : ['mulaccConfig.cmake', 'mulaccConfigVersion.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    configuration: {
      'VERSION': meson.project_version(),
      'MAJOR': major,
      'LIBDIR': get_option('prefix') / get_option('libdir'),
      'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      'STATIC_LINK_ARGS': ';'.join(static_link_args),
    },
    format: 'cmake@',
    install_dir: get_option('libdir') / 'cmake/mulacc',
    install_tag: 'devel',
  )
endforeach

meson.override_dependency('mulacc', mulacc_dep, static: false)
meson.override_dependency(
  'mulacc',
  declare_dependency(link_with: core, include_directories: public_include),
  static: true,
)

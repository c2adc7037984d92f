project(
  'mulacc',
  'c',
  version: '1.0.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'buildtype=release', 'warning_level=2'],
)

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', language: 'c')
public_include = include_directories('include')

subdir('src')
if get_option('python')
  subdir('python')
else
  subdir('packaging')
endif
if get_option('ggml_source') != ''
  subdir('integrations/ggml')
endif
assert(get_option('compat') or not (get_option('tests') or get_option('bench')), 'the tests and benchmarks need -Dcompat=true')
assert(get_option('openmp') or not get_option('tests'), 'the tests need -Dopenmp=true, and link the other way themselves')
if (get_option('tests') or get_option('bench')) and not meson.is_cross_build()
  add_languages('cpp', native: false)
endif
if get_option('tests')
  subdir('tests')
  if not meson.is_cross_build()
    subdir('examples')
  endif
endif
if get_option('bench')
  subdir('bench')
endif

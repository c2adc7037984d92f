private_include = [public_include, include_directories('.')]
core_dependencies = [dependency('threads'), cc.find_library('m')]
subdir('simd')

# Each folder adds its plain sources, and a row for each of its kernels, in order of preference. A
# row is a variant with two more keys. Its `sources` are compiled with the variant's flags, and
# define the descriptor mla_TABLE_NAME, which joins the `table`. With 'in_core': false it stays out
# of libmulacc, and is built only for the libraries that link it.
core_sources = []
kernel_rows = []
foreach folder : ['base', 'runtime', 'device', 'format', 'epilogue', 'gemm', 'fft', 'conv', 'linalg', 'signal', 'nn']
  subdir(folder)
endforeach

# Under the sanitizers, more optimisation and full debug information would take minutes.
kernel_options = get_option('b_sanitize') == 'none' ? ['optimization=2'] : ['debug=false']
kernels = []
kernels_outside_core = []
tables = {}
foreach row : kernel_rows
  descriptor = row['table'] + '_' + row['name']
  tables += {row['table']: tables.get(row['table'], []) + ['mla_' + descriptor]}
  kernel = static_library(
    descriptor,
    row['sources'],
    c_args: row['flags'] + ['-DVARIANT=' + row['name']],
    override_options: kernel_options,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
    build_by_default: false,
  )
  if row.get('in_core', true)
    kernels += kernel
  else
    kernels_outside_core += kernel
  endif
endforeach

# Each kernels/list.c makes its table from these.
kernel_tables = configuration_data()
foreach table, descriptors : tables
  kernel_tables.set(table.to_upper() + '_KERNELS', ', '.join(descriptors))
  kernel_tables.set(table.to_upper() + '_KERNEL_ADDRESSES', '&' + ', &'.join(descriptors))
endforeach
configure_file(output: 'kernel_tables.h', configuration: kernel_tables)

# See gemm/run/shortcut.h.
no_merged_tests = cc.get_id() == 'gcc' ? ['--param=logical-op-non-short-circuit=0'] : []

has_test_backend = get_option('tests') and not meson.is_cross_build()
is_installed = not get_option('python')
core = static_library(
  'mulacc',
  core_sources,
  c_args: no_merged_tests + (has_test_backend ? ['-DWITH_TEST_BACKEND'] : []),
  # The ABI test reads the types from the debug information.
  override_options: ['optimization=2'] + (get_option('tests') ? ['debug=true'] : []),
  include_directories: private_include,
  dependencies: core_dependencies,
  link_whole: kernels,
  gnu_symbol_visibility: 'hidden',
  install: is_installed,
)

# Never unloaded, because threads run its code between calls and as they end.
library_link_args = ['-Wl,-z,nodelete']
libmulacc = shared_library(
  'mulacc',
  link_whole: core,
  link_args: library_link_args + ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  dependencies: core_dependencies,
  version: meson.project_version(),
  install: is_installed,
)

# What every back end's plug-in links: the handshake, and the plans that back ends share.
plug_in_support = static_library(
  'plug_in_support',
  'conv/device_plan.c',
  'device/plug_in.c',
  'fft/passes/complex.c',
  'fft/passes/convolution.c',
  'fft/passes/planner.c',
  'fft/passes/real.c',
  'fft/passes/short_time.c',
  'fft/passes/transform.c',
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
  build_by_default: false,
)

# Plug-ins are linked here, because the library opens them from its own folder.
subdir('backends/cuda')
if has_nvcc
  custom_target(
    # nvcc cannot read the thin archive that meson makes.
    input: [cuda_objects, plug_in_support.extract_all_objects(recursive: false)],
    output: 'libmulacc_cuda.so',
    command: [nvcc, hopper, '-shared', '-Xlinker=--exclude-libs=ALL,-z,nodelete', '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
    install: true,
    install_dir: get_option('python') ? import('python').find_installation(pure: false).get_install_dir() / 'mulacc' : get_option('libdir'),
    install_tag: get_option('python') ? 'python-runtime' : 'runtime',
  )
endif
if has_test_backend
  subdir('backends/test')
  shared_library(
    'mulacc_test',
    test_backend_sources,
    include_directories: private_include,
    link_with: [plug_in_support, libmulacc],
    dependencies: core_dependencies,
    gnu_symbol_visibility: 'hidden',
  )
endif

# The Python package's helper is linked here too, so that a build folder can serve the package.
libmulacc_python = shared_library(
  'mulacc_python',
  '../integrations/python/autograd.c',
  '../integrations/python/entries.c',
  '../integrations/python/key.c',
  '../integrations/python/program.c',
  '../integrations/python/repeat.c',
  '../integrations/python/result.c',
  gnu_symbol_visibility: 'hidden',
)

# So is what stands under PyTorch, whose exceptions pass through its frames. The package loads
# libmulacc first, which satisfies the link whatever that file is called.
torch_sources = []
foreach name : ['attention', 'convolution', 'entry', 'fft', 'host', 'operand', 'operator', 'products', 'slot', 'speed']
  torch_sources += '../integrations/torch' / name + '.c'
endforeach
libmulacc_torch = shared_library(
  'mulacc_torch',
  torch_sources,
  c_args: '-fexceptions',
  include_directories: public_include,
  link_with: libmulacc,
  link_args: library_link_args,
  dependencies: core_dependencies,
  gnu_symbol_visibility: 'hidden',
)

if is_installed and get_option('compat')
  subdir('compat')
endif

mulacc_dep = declare_dependency(link_with: libmulacc, include_directories: public_include)
mulacc_internal_dep = declare_dependency(
  link_with: core,
  include_directories: private_include,
  dependencies: core_dependencies,
)

private_include = [public_include, include_directories('.')]
core_dependencies = [dependency('openmp'), dependency('threads'), cc.find_library('m')]

# Each kernel file is compiled once for each instruction set and type. Only those objects may
# contain the instructions: the rest of the library runs on any CPU of the architecture.
isa_flags = {'scalar': []}
if host_machine.cpu_family() == 'x86_64'
  isa_flags += {
    'scalar_unfused': [],
    'avx2': ['-mavx2', '-mfma', '-mf16c'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma', '-mf16c'],
  }
elif host_machine.cpu_family() == 'aarch64'
  isa_flags += {'neon': []}
endif

# The kernels unroll by pragma, and need every register. GCC's -O3 would clone their loops for each
# stride, and these passes would hoist loads, constants and addresses until the sums spill.
kernel_flags = cc.get_supported_arguments(
  '-fno-schedule-insns',
  '-fno-move-loop-invariants',
  '-fno-tree-loop-im',
  '-fno-tree-slsr',
  '-Wno-pass-failed', # Clang reports loops that it could not unroll in code that it then removes
)

kernels = []
foreach isa, flags : isa_flags
  foreach bits : ['32', '64']
    variant = isa + '_f' + bits
    kernels += static_library(
      variant,
      'gemm/kernels/dot.c',
      'gemm/kernels/finish.c',
      'gemm/kernels/pack.c',
      'gemm/kernels/tile.c',
      c_args: flags + kernel_flags + [
        '-DISA_' + isa.to_upper(),
        '-DREAL_BITS=' + bits,
        '-DVARIANT=' + variant,
        '-DVARIANT_NAME="' + variant + '"',
      ],
      override_options: ['optimization=2'],
      include_directories: private_include,
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

# See gemm/shortcut.h.
no_merged_tests = cc.get_id() == 'gcc' ? ['--param=logical-op-non-short-circuit=0'] : []

core = static_library(
  'core',
  'gemm/api.c',
  'gemm/driver.c',
  'gemm/kernels/list.c',
  'gemm/packed.c',
  'gemm/select.c',
  'gemm/validate.c',
  'runtime/context.c',
  'runtime/cpu.c',
  'runtime/error.c',
  'runtime/overlap.c',
  'runtime/parallel.c',
  'runtime/quota.c',
  'runtime/scratch.c',
  'runtime/settings.c',
  'runtime/tensor.c',
  'runtime/trace.c',
  c_args: ['-DMULACC_VERSION="' + meson.project_version() + '"', no_merged_tests],
  override_options: ['optimization=2'],
  include_directories: private_include,
  dependencies: core_dependencies,
  link_whole: kernels,
  gnu_symbol_visibility: 'hidden',
)

# Never unloaded, because threads keep a destructor for their arenas.
library_link_args = ['-Wl,-z,nodelete']
libmulacc = shared_library(
  'mulacc',
  link_whole: core,
  link_args: library_link_args,
  dependencies: core_dependencies,
  install: not get_option('python'),
)
if not get_option('python')
  install_subdir(meson.project_source_root() / 'include/mulacc', install_dir: get_option('includedir'))
endif

mulacc_dep = declare_dependency(link_with: libmulacc, include_directories: public_include)
mulacc_internal_dep = declare_dependency(
  link_with: core,
  include_directories: private_include,
  dependencies: core_dependencies,
)

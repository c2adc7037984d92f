# Criterion suites against the public API. Criterion gives each test a fresh process.
dependencies = [dependency('criterion'), dependency('threads'), support_dep]

runner = static_library('runner', 'assertions.c', 'callers.c', 'main.c', dependencies: dependencies)

api = executable(
  'api',
  'activations.c',
  'bad_input.c',
  'context.c',
  'conv.c',
  'conv_refused.c',
  'device.c',
  'edge_cases.c',
  'environment.c',
  'epilogue.c',
  'extremes.c',
  'fft.c',
  'low_precision.c',
  'low_precision_refused.c',
  'nn_refused.c',
  'packed.c',
  'reproducible.c',
  'shapes.c',
  'signal_refused.c',
  'struct_size.c',
  'workspace.c',
  c_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [dependencies, mulacc_dep],
  link_whole: runner,
)

# Linked statically, so that allocations.c can stand between the library and the allocator.
wrapped = []
foreach function : ['aligned_alloc', 'calloc', 'free', 'malloc']
  wrapped += '-Wl,--wrap=' + function
endforeach
process = executable(
  'process',
  'allocations.c',
  'conv_threads.c',
  'every_operator.c',
  'fft_threads.c',
  'float_mode.c',
  'limits.c',
  'machines.c',
  'memory.c',
  'nn_threads.c',
  'operators.c',
  'small_calls.c',
  'splits.c',
  'threads.c',
  dependencies: [dependencies, dependency('openmp'), mulacc_internal_dep],
  link_args: wrapped,
  link_with: blas_parts,
  link_whole: runner,
)

endurance = executable(
  'endurance',
  'allocations.c',
  'endurance.c',
  'operators.c',
  dependencies: [dependencies, mulacc_internal_dep],
  link_args: wrapped,
  link_whole: runner,
)

levels = {'x86_64': ['scalar', 'avx2', 'avx512'], 'aarch64': ['scalar', 'neon']}
# meson already runs one executable a core.
common = {'args': ['--jobs=1', '--timeout=300'], 'timeout': 1800}
test('api', api, suite: 'uncapped', kwargs: common)
test('process', process, suite: 'uncapped', kwargs: common)
test('endurance', endurance, suite: 'endurance', kwargs: common)
foreach isa : levels[host_machine.cpu_family()]
  test('api-' + isa, api, env: {'MULACC_ISA': isa}, suite: 'levels', kwargs: common)
  test('process-' + isa, process, env: {'MULACC_ISA': isa}, suite: 'levels', kwargs: common)
endforeach

# OpenMP reads these when it is loaded, so a test cannot set them for itself.
foreach name, value : {'OMP_DYNAMIC': 'true', 'OMP_STACKSIZE': '128K', 'OMP_THREAD_LIMIT': '1'}
  test('process-@0@=@1@'.format(name, value), process, env: {name: value}, suite: 'openmp', kwargs: common)
endforeach

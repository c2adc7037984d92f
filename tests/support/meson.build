# References and random calls, for the check executable and the Criterion suites.
support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'convolution.c',
    'convolution_reference.c',
    'element.c',
    'network.c',
    'network_attention.c',
    'network_attention_gradient.c',
    'network_training.c',
    'network_windows.c',
    'operand.c',
    'product.c',
    'quantized.c',
    'reference.c',
    'signals.c',
    'transform.c',
    include_directories: support_include,
  ),
  include_directories: support_include,
  dependencies: cc.find_library('m'),
)
if meson.is_cross_build()
  subdir_done()
endif

criterion_deps = [dependency('criterion'), dependency('threads'), support_dep]
runner = static_library('runner', 'assertions.c', 'callers.c', 'runner.c', dependencies: criterion_deps)

# A suite of the public API, on the shared library.
api_recipe = {
  'c_args': '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  'dependencies': [criterion_deps, mulacc_dep],
  'link_whole': runner,
}

# A suite about the process: its threads and memory. It is linked statically, so that allocations.c
# can stand between the library and the allocator.
wrapped = []
foreach function : ['aligned_alloc', 'calloc', 'free', 'malloc']
  wrapped += '-Wl,--wrap=' + function
endforeach
process_recipe = {
  'dependencies': [criterion_deps, dependency('openmp'), mulacc_internal_dep],
  'link_args': wrapped,
  'link_with': blas_parts,
  'link_whole': [runner, static_library('process', 'allocations.c', 'operators.c', dependencies: criterion_deps)],
}

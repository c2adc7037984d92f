# The C tests. A cross build has only the plain check executable: Criterion's test processes would
# leave the emulator and pass on the host's CPU.
support_include = [private_include, include_directories('.')]
support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'support/convolution.c',
    'support/convolution_reference.c',
    'support/element.c',
    'support/network.c',
    'support/network_windows.c',
    'support/operand.c',
    'support/product.c',
    'support/quantized.c',
    'support/reference.c',
    'support/signals.c',
    'support/transform.c',
    include_directories: support_include,
  ),
  include_directories: support_include,
  dependencies: cc.find_library('m'),
)

subdir('check')

if not meson.is_cross_build()
  subdir('abi')
  subdir('api')
  subdir('compat')
  subdir('fuzz')
  subdir('headers')
endif

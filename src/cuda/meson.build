# The CUDA plug-in. nvcc is run directly, because each file has its own targets.
cuda_flags = [
  '-std=c++17', '-O3', '--expt-relaxed-constexpr',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra',
  '-I' + meson.project_source_root() / 'include', '-I' + meson.project_source_root() / 'src',
]
# Drivers before 12.4 cannot read this compression, and a build for CUDA 12 must load on them.
if not run_command(nvcc, '--version', check: true).stdout().contains('release 12.')
  cuda_flags += '--compress-mode=size'
endif
if get_option('werror')
  cuda_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
hopper = ['-gencode=arch=compute_90a,code=sm_90a']
portable = (get_option('lean_cuda') ? [] : hopper) + ['-gencode=arch=compute_80,code=[sm_80,compute_80]']

cuda_objects = []
foreach name : [
  'attention',
  'backend',
  'conv',
  'conv_direct',
  'conv_gather',
  'conv_pipeline',
  'convert',
  'doubles',
  'epilogue',
  'fft',
  'fft_hopper',
  'fft_trip',
  'gemm',
  'groups',
  'memory',
  'pipeline',
  'pool',
  'runtime',
  'simple',
  'stage',
  'tiling',
  'weights',
]
  targets = name.endswith('pipeline') or name.endswith('hopper') ? hopper : portable
  cuda_objects += custom_target(
    name + '.o',
    input: name + '.cu',
    output: name + '.o',
    depfile: name + '.d',
    command: [nvcc, cuda_flags, targets, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

# The CUDA plug-in. nvcc is run directly, because each file has its own targets.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda').disable_auto_if(meson.is_cross_build()))
# The option came with version 12.8.
has_nvcc = nvcc.found() and run_command(nvcc, '--help', check: false).stdout().contains('--compress-mode')
get_option('cuda').require(has_nvcc, error_message: 'the plug-in needs nvcc 12.8 or later')
if not has_nvcc
  subdir_done()
endif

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

cuda_sources = ['backend']
foreach family : ['conv', 'epilogue', 'fft', 'format', 'gemm', 'nn', 'runtime']
  subdir(family)
endforeach

cuda_objects = []
foreach name : cuda_sources
  targets = name.endswith('pipeline') or name.endswith('hopper') ? hopper : portable
  cuda_objects += custom_target(
    input: name + '.cu',
    output: name.underscorify() + '.o',
    depfile: name.underscorify() + '.d',
    command: [nvcc, cuda_flags, targets, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

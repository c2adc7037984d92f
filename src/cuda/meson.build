# The CUDA plug-in. nvcc is run directly, because each file has its own targets.
cuda_flags = [
  '-std=c++17', '-O3', '--expt-relaxed-constexpr', version_flag,
  '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra',
  '--compress-mode=size',
  '-I' + meson.project_source_root() / 'include', '-I' + meson.project_source_root() / 'src',
]
if get_option('werror')
  cuda_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif
hopper = ['-gencode=arch=compute_90a,code=sm_90a']
portable = hopper + ['-gencode=arch=compute_80,code=[sm_80,compute_80]']

cuda_objects = []
foreach name : ['convert', 'doubles', 'epilogue', 'gemm', 'pipeline', 'runtime', 'simple', 'stage', 'weights']
  cuda_objects += custom_target(
    name + '.o',
    input: name + '.cu',
    output: name + '.o',
    depfile: name + '.d',
    command: [nvcc, cuda_flags, name == 'pipeline' ? hopper : portable, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach

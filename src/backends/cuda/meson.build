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

known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
architectures = get_option('gpu_architectures')
foreach name : architectures
  if 'sm_' + name not in known or name.to_int() < 80
    error(f'gpu_architectures has "@name@"; each must be a number from 80 on that `nvcc --list-gpu-code` lists, such as 89')
  endif
endforeach
nvidia_smi = find_program('nvidia-smi', required: false)
if architectures.length() == 0 and nvidia_smi.found()
  present = run_command(nvidia_smi, '--query-gpu=compute_cap', '--format=csv,noheader', check: false)
  foreach name : present.stdout().replace('.', '').split()
    if 'sm_' + name in known and name.to_int() >= 80 and name not in architectures
      architectures += name
    endif
  endforeach
endif
if architectures.length() == 0
  # A GPU runs the machine code of any earlier one with the same major version.
  architectures = ['80', '90', '100', '120']
endif
summary('CUDA architectures', architectures, list_sep: ', ')

# Every GPU but Hopper runs what is written for sm_80, and its PTX serves those that are not named.
# Hopper's own files are always linked, but without that architecture they never run.
hopper = ['-gencode=arch=compute_90a,code=' + ('90' in architectures ? 'sm_90a' : 'compute_90a')]
codes = ['compute_80']
foreach name : architectures
  codes += name == '90' ? [] : ['sm_' + name]
endforeach
portable = ('90' in architectures ? hopper : []) + ['-gencode=arch=compute_80,code=[' + ','.join(codes) + ']']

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

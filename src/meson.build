private_include = [public_include, include_directories('.')]
core_dependencies = [dependency('threads'), cc.find_library('m')]

# Each kernel file is compiled once for each instruction set and type. Only those objects may
# contain the instructions: the rest of the library runs on any CPU of the architecture.
isa_flags = {'scalar': []}
if host_machine.cpu_family() == 'x86_64'
  # On Zen 3 a short loop that straddles a cache line is up to a fifth slower. Without this, the
  # size of unrelated code decides which loops do.
  aligned_loops = cc.get_supported_arguments('-falign-loops=64')
  isa_flags += {
    'scalar_unfused': [],
    'avx2': ['-mavx2', '-mfma', '-mf16c'] + aligned_loops,
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma', '-mf16c'] + aligned_loops,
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

# Word kernels, each named for its instruction set and for its dot product in simd/dot.h.
word_flags = {'scalar_s16': []}
if host_machine.cpu_family() == 'x86_64'
  word_flags += {
    'avx2_s16': [],
    'avx2_vnni': ['-mavxvnni'],
    'avx512_s16': [],
    'avx512_vnni': ['-mavx512vnni'],
    'avx512_bf16': ['-mavx512bf16'],
  }
elif host_machine.cpu_family() == 'aarch64'
  word_flags += {
    'neon_s16': [],
    'neon_sdot': ['-march=armv8.2-a+dotprod'],
    'neon_i8mm': ['-march=armv8.2-a+dotprod+i8mm'],
    'neon_bf16': ['-march=armv8.2-a+bf16'],
  }
endif

gemm_sources = files(
  'gemm/kernels/complex.c',
  'gemm/kernels/dot.c',
  'gemm/kernels/finish.c',
  'gemm/kernels/pack.c',
  'gemm/kernels/tile.c',
)
real_sources = gemm_sources + files(
  'conv/kernels/lanes.c',
  'conv/kernels/move.c',
  'conv/kernels/planar.c',
  'conv/kernels/tile.c',
  'conv/kernels/winograd.c',
)
butterfly_sources = files(
  'fft/kernels/fold.c',
  'fft/kernels/odd.c',
  'fft/kernels/open.c',
  'fft/kernels/passes.c',
)
fft_sources = butterfly_sources + files('fft/kernels/move.c', 'fft/kernels/steps.c')
fft_sources += files('signal/kernels/signal.c')
f32_sources = files(
  'gemm/kernels/convert_a.c',
  'gemm/kernels/finish_mixed.c',
  'gemm/kernels/finish_usual.c',
  'gemm/kernels/narrow.c',
  'gemm/kernels/store_b.c',
  'nn/kernels/attention.c',
  'nn/kernels/map.c',
  'nn/kernels/move.c',
  'nn/kernels/normalize.c',
  'nn/kernels/pool.c',
  'nn/kernels/random.c',
  'nn/kernels/reduce.c',
  'nn/kernels/top_k.c',
  'precision/kernels/convert.c',
  'precision/kernels/transpose.c',
  'precision/kernels/values.c',
)

# A variant's name: its sources, and its flags.
variants = {}
foreach isa, flags : isa_flags
  flags += kernel_flags + ['-DISA_' + isa.to_upper()]
  # The fused portable kernels of x86 serve only `reproducible`, which an FFT does not offer.
  sources = real_sources + (isa + '_unfused' in isa_flags ? [] : fft_sources)
  if isa == 'neon'
    sources += files('fft/kernels/single.c')
  endif
  variants += {
    isa + '_f32': [sources + f32_sources, flags + ['-DREAL_BITS=32']],
    isa + '_f64': [sources, flags + ['-DREAL_BITS=64']],
  }
  if isa.startswith('avx')
    sources = butterfly_sources + files('fft/kernels/paired.c', 'fft/kernels/whole.c')
    sources += (isa == 'avx2' ? files('fft/kernels/single.c') : [])
    paired = ['-DPAIRED'] + cc.get_supported_arguments('-fno-tree-ter') # keeps the source's order
    variants += {
      isa + '_cf32': [sources, flags + paired + ['-DREAL_BITS=32']],
      isa + '_cf64': [sources, flags + paired + ['-DREAL_BITS=64']],
    }
  endif
  foreach name, more_flags : word_flags
    dot = name.split('_')[1]
    if name == isa + '_' + dot
      sources = files('conv/kernels/tile.c', 'gemm/kernels/words.c')
      sources += (dot == 'bf16' ? [] : files('gemm/kernels/groups.c'))
      variants += {name: [sources, flags + more_flags + ['-DREAL_BITS=32', '-DDOT_' + dot.to_upper()]]}
    endif
  endforeach
endforeach

# Under the sanitizers, more optimisation and full debug information would take minutes.
kernel_options = get_option('b_sanitize') == 'none' ? ['optimization=2'] : ['debug=false']
kernels = []
foreach name, variant : variants
  kernels += static_library(
    name,
    variant[0],
    c_args: variant[1] + ['-DVARIANT=' + name],
    override_options: kernel_options,
    include_directories: private_include,
    gnu_symbol_visibility: 'hidden',
  )
endforeach

# See gemm/shortcut.h.
no_merged_tests = cc.get_id() == 'gcc' ? ['--param=logical-op-non-short-circuit=0'] : []

core_sources = files(
  'conv/api.c',
  'conv/box.c',
  'conv/device.c',
  'conv/filter_gradient.c',
  'conv/gradient_api.c',
  'conv/implicit.c',
  'conv/kernels/list.c',
  'conv/lanes.c',
  'conv/phases.c',
  'conv/planar.c',
  'conv/pointwise.c',
  'conv/schedule.c',
  'conv/select.c',
  'conv/spectral.c',
  'conv/validate.c',
  'conv/weights.c',
  'conv/winograd.c',
  'fft/api.c',
  'fft/builder.c',
  'fft/complex.c',
  'fft/cosine.c',
  'fft/device.c',
  'fft/kernels/list.c',
  'fft/lanes.c',
  'fft/line.c',
  'fft/plan.c',
  'fft/real.c',
  'fft/run.c',
  'fft/table.c',
  'fft/validate.c',
  'gemm/api.c',
  'gemm/device.c',
  'gemm/device_packed.c',
  'gemm/driver.c',
  'gemm/feed.c',
  'gemm/kernels/list.c',
  'gemm/packed.c',
  'gemm/select.c',
  'gemm/select_narrow.c',
  'gemm/small.c',
  'gemm/strassen.c',
  'gemm/strips.c',
  'gemm/structure.c',
  'gemm/tasks.c',
  'gemm/triangle.c',
  'gemm/types.c',
  'gemm/unpack.c',
  'gemm/validate.c',
  'nn/attention.c',
  'nn/attention_api.c',
  'nn/axes.c',
  'nn/batch_norm.c',
  'nn/call.c',
  'nn/careful.c',
  'nn/device.c',
  'nn/gather.c',
  'nn/kernels/list.c',
  'nn/map.c',
  'nn/normalize.c',
  'nn/pool.c',
  'nn/pool_scatter.c',
  'nn/reduce.c',
  'nn/top_k.c',
  'precision/coded.c',
  'precision/convert.c',
  'precision/device.c',
  'precision/kernels/list.c',
  'precision/scales.c',
  'precision/walk.c',
  'runtime/arena.c',
  'runtime/context.c',
  'runtime/cpu.c',
  'runtime/device.c',
  'runtime/error.c',
  'runtime/indices.c',
  'runtime/openmp.c',
  'runtime/overlap.c',
  'runtime/parallel.c',
  'runtime/pool.c',
  'runtime/process.c',
  'runtime/quota.c',
  'runtime/scratch.c',
  'runtime/settings.c',
  'runtime/tensor.c',
  'runtime/trace.c',
  'signal/blocks.c',
  'signal/convolve.c',
  'signal/direct.c',
  'signal/fir.c',
  'signal/frames.c',
  'signal/kernels/list.c',
  'signal/layers.c',
  'signal/outliers.c',
  'signal/polyval.c',
  'signal/stft.c',
  'signal/support.c',
)
is_installed = not get_option('python')
core = static_library(
  'mulacc',
  core_sources,
  c_args: no_merged_tests,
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

nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda').disable_auto_if(meson.is_cross_build()))
# The option came with version 12.8.
has_nvcc = nvcc.found() and run_command(nvcc, '--help', check: false).stdout().contains('--compress-mode')
get_option('cuda').require(has_nvcc, error_message: 'the plug-in needs nvcc 12.8 or later')
if has_nvcc
  subdir('cuda')
  custom_target(
    input: cuda_objects,
    output: 'libmulacc_cuda.so',
    command: [nvcc, hopper, '-shared', '-Xlinker=--exclude-libs=ALL,-z,nodelete', '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
    install: true,
    install_dir: get_option('python') ? import('python').find_installation(pure: false).get_install_dir() / 'mulacc' : get_option('libdir'),
    install_tag: get_option('python') ? 'python-runtime' : 'runtime',
  )
endif

if is_installed and get_option('compat')
  subdir('compat')
endif

mulacc_dep = declare_dependency(link_with: libmulacc, include_directories: public_include)
mulacc_internal_dep = declare_dependency(
  link_with: core,
  include_directories: private_include,
  dependencies: core_dependencies,
)

check_sources = files('blas.c', 'conv.c', 'digest.c', 'fft.c', 'kernels.c', 'main.c', 'nn.c')
check_recipe = {'link_with': blas_parts, 'dependencies': [support_dep, mulacc_internal_dep]}
check = executable('mulacc-check', check_sources, kwargs: check_recipe)
# The transforms' check also runs the signal kernels.
foreach family, suites : {'blas': [], 'conv': [], 'fft': ['signal'], 'gemm': [], 'nn': []}
  test(family + '-check', check, args: family, suite: [family] + suites, timeout: 1800)
endforeach

# QEMU has neither VNNI nor AVX512-BF16. This build swaps those instructions for SIMDe's plain code,
# so that the kernels around them run on any CPU with the vectors. The linker prefers its objects to
# those in the core's archive.
if host_machine.cpu_family() == 'x86_64' and not meson.is_cross_build()
  stand_ins = []
  foreach name : ['avx2_vnni', 'avx512_vnni', 'avx512_bf16']
    flags = ['-DVARIANT=' + name, '-DSTAND_IN="check/stand_in.h"']
    foreach flag : variants[name][1]
      flags += flag in word_flags[name] ? [] : flag
    endforeach
    stand_ins += static_library(
      name + '_stand_in',
      variants[name][0],
      c_args: flags,
      override_options: ['optimization=1', 'debug=false'],
      include_directories: support_include,
      build_by_default: false,
    )
  endforeach
  # Likewise for all of AVX-512, in the FFT, signal and BLAS kernels.
  plain = {}
  foreach name : ['avx512_f32', 'avx512_f64', 'avx512_cf32', 'avx512_cf64']
    flags = []
    foreach flag : variants[name][1]
      flags += flag.startswith('-D') ? flag : []
    endforeach
    plain += {name: ['-DPAIRED' in flags ? variants[name][0] : fft_sources + gemm_sources, flags]}
  endforeach
  foreach letter, flags : blas_type_flags
    plain += {'avx512_' + letter: [blas_kernel_sources, flags + ['-DISA_AVX512']]}
  endforeach
  foreach name, recipe : plain
    stand_ins += static_library(
      name + '_stand_in',
      recipe[0],
      c_args: recipe[1] + ['-DVARIANT=' + name, '-Wno-psabi'],
      override_options: ['optimization=1', 'debug=false'],
      include_directories: [include_directories('plain_avx512'), support_include],
      build_by_default: false,
    )
  endforeach
  executable(
    'mulacc-check-stand-in',
    check_sources,
    c_args: '-DREPLACED=(CPU_AVX_VNNI|CPU_AVX512_VNNI|CPU_AVX512_BF16)',
    link_whole: stand_ins,
    kwargs: check_recipe,
    build_by_default: false,
  )
endif

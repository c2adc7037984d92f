check_sources = files('blas.c', 'block_products.c', 'blocks.c', 'complex.c', 'conv.c', 'conversion.c', 'digest.c', 'encoders.c', 'fft.c', 'kernels.c', 'main.c', 'nn.c', 'planned.c')
subdir('amx')
check_recipe = {'link_with': blas_parts, 'dependencies': [support_dep, mulacc_internal_dep, amx_stand_in_dep]}
subdir('kernels')
check = executable('mulacc-check', check_sources, link_whole: test_kernels, kwargs: check_recipe)
foreach row : test_kernel_rows
  test(row['name'], check, args: ['--kernel', row['name']], suite: 'gemm', timeout: 600)
endforeach
test('unknown-kernel', check, args: ['--kernel', 'none'], suite: 'gemm', should_fail: true)
if host_machine.cpu_family() == 'x86_64'
  skipping = ['--kernel', 'avx2_f32', '--skip-nothing', 'nn']
  test('skipped-kernel', check, args: skipping, env: {'MULACC_ISA': 'scalar'}, suite: 'nn', should_fail: true)
endif
# The transforms' check also runs the signal kernels.
foreach family, suites : {'blas': ['compat'], 'conv': [], 'fft': ['signal'], 'format': [], 'gemm': [], 'nn': []}
  test(family + '-check', check, args: family, suite: [family] + suites, timeout: 1800)
endforeach

# QEMU has neither VNNI nor AVX512-BF16. This build swaps those instructions for SIMDe's plain code,
# so that the kernels around them run on any CPU with the vectors. The linker prefers its objects to
# those in the core's archive.
if host_machine.cpu_family() == 'x86_64' and not meson.is_cross_build()
  stand_ins = []
  plain = {}
  foreach row : kernel_rows
    name = row['table'] + '_' + row['name']
    if row['kind'] == 'dot' and row['dot'] != 's16'
      flags = ['-DVARIANT=' + row['name'], '-DSTAND_IN="check/stand_in.h"']
      foreach flag : row['flags']
        flags += flag in isas[row['isa']]['dots'][row['dot']] ? [] : flag
      endforeach
      stand_ins += static_library(
        name + '_stand_in',
        row['sources'],
        c_args: flags,
        override_options: ['optimization=1', 'debug=false'],
        include_directories: support_include,
        build_by_default: false,
      )
    elif row['isa'] == 'avx512' and row['table'].split('_')[0] in ['fft', 'gemm', 'linalg', 'signal'] and row['kind'] != 'dot'
      # Likewise for all of AVX-512, in the FFT, signal and BLAS kernels.
      flags = ['-DVARIANT=' + row['name']]
      foreach flag : row['flags']
        flags += flag.startswith('-D') ? flag : []
      endforeach
      plain += {name: [row['table'] == 'gemm' ? gemm_real + epilogue_real : row['sources'], flags]}
    endif
  endforeach
  foreach name, recipe : plain
    stand_ins += static_library(
      name + '_stand_in',
      recipe[0],
      c_args: recipe[1] + ['-Wno-psabi'],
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

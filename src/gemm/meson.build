core_sources += files(
  'api.c',
  'device.c',
  'device_packed.c',
  'kernels/list.c',
  'methods/strassen.c',
  'methods/triangle.c',
  'pack/feed.c',
  'pack/packed.c',
  'pack/micropanels.c',
  'pack/structure.c',
  'pack/unpack.c',
  'plan/select.c',
  'plan/select_low_precision.c',
  'plan/tasks.c',
  'run/driver.c',
  'run/small.c',
  'types.c',
  'validate.c',
)

gemm_real = files(
  'kernels/complex.c',
  'kernels/inner_products.c',
  'kernels/pack.c',
  'kernels/fma.c',
)
gemm_f32 = files(
  'kernels/convert_a.c',
  'kernels/widen.c',
  'kernels/store_b.c',
)

# Those for reals come first, because the smallest products search the table too.
foreach variant : variants
  if variant['kind'] == 'real'
    sources = gemm_real + (variant['bits'] == 32 ? gemm_f32 : [])
    kernel_rows += variant + {'table': 'gemm', 'sources': sources}
  endif
endforeach
foreach variant : variants
  if variant['kind'] == 'dot'
    sources = files('kernels/dot_instruction.c') + (variant['dot'] == 'bf16' ? [] : files('kernels/groups.c'))
    kernel_rows += variant + {'table': 'gemm', 'sources': sources}
  endif
endforeach

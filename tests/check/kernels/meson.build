# Kernels that only mulacc-check has. They have shapes and habits that no kernel of the library has,
# to show that nothing outside a kernel assumes them. A row is as in src/gemm/meson.build.
test_kernel_rows = [
  gemm_row['scalar_f32'] + {'name': 'test_32x32', 'sources': files('bf16_32x32.c')},
  gemm_row['scalar_f32'] + {'name': 'test_borrowing', 'sources': files('s8_borrowing.c')},
  gemm_row['scalar_f32'] + {'name': 'test_q4_0', 'sources': files('q4_0_blocks.c')},
  gemm_row['scalar_f32'] + {'name': 'test_5x24', 'sources': files('f32_5x24.c')},
]

test_kernels = []
descriptors = []
foreach row : test_kernel_rows
  descriptors += 'mla_gemm_' + row['name']
  test_kernels += static_library(
    'gemm_' + row['name'],
    row['sources'],
    c_args: row['flags'] + ['-DVARIANT=' + row['name']],
    override_options: kernel_options,
    include_directories: support_include,
  )
endforeach

# The library's table, with those rows first. The linker prefers it to the one in the core's archive.
descriptors += tables['gemm']
configure_file(
  output: 'kernel_tables.h',
  configuration: {
    'GEMM_KERNELS': ', '.join(descriptors),
    'GEMM_KERNEL_ADDRESSES': '&' + ', &'.join(descriptors),
  },
)
test_kernels += static_library('gemm_test_table', gemm_table, include_directories: support_include)

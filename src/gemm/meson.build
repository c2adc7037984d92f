gemm_table = files('kernels/list.c')
core_sources += gemm_table + files(
  'api.c',
  'device.c',
  'device_grouped.c',
  'device_packed.c',
  'grouped_api.c',
  'methods/across.c',
  'methods/complex.c',
  'methods/complex_direct.c',
  'methods/fp8.c',
  'methods/gram.c',
  'methods/grouped.c',
  'methods/methods.c',
  'methods/strassen.c',
  'methods/strips.c',
  'methods/structured.c',
  'methods/triangle.c',
  'pack/micropanels.c',
  'pack/blocks.c',
  'pack/device_blocks.c',
  'pack/encode_blocks.c',
  'pack/export.c',
  'pack/fp8.c',
  'pack/pack_a.c',
  'pack/pack_b.c',
  'pack/packed.c',
  'pack/repack.c',
  'pack/structure.c',
  'pack/unpack.c',
  'plan/choose_kernel.c',
  'plan/layout.c',
  'plan/select.c',
  'plan/select_blocks.c',
  'plan/select_direct.c',
  'plan/select_low_precision.c',
  'plan/select_real.c',
  'plan/tasks.c',
  'recent.c',
  'run/cells.c',
  'run/driver.c',
  'run/items.c',
  'run/parallel.c',
  'run/small.c',
  'types.c',
  'validate.c',
)

gemm_real = files(
  'kernels/across.c',
  'kernels/add.c',
  'kernels/complex.c',
  'kernels/complex_tiles.c',
  'kernels/direct.c',
  'kernels/fma.c',
  'kernels/pack.c',
  'kernels/short_rows.c',
)
gemm_f32 = files(
  'kernels/blocks/floats.c',
  'kernels/convert_a.c',
  'kernels/direct_widening.c',
  'kernels/store_b.c',
  'kernels/widen.c',
)

# The base kernels come first, because the smallest products search the table for them. They are
# still the last resort: selection tries all the rows after them first, in order.
gemm_row = {}
foreach variant : variants
  if variant['kind'] == 'real'
    sources = gemm_real + (variant['bits'] == 32 ? gemm_f32 : [])
    kernel_rows += variant + {'table': 'gemm', 'sources': sources}
    gemm_row += {variant['name']: variant + {'table': 'gemm', 'kind': 'own'}}
  endif
endforeach

# A kernel with a file of its own gets its row here, as docs/dev/adding-a-kernel.md shows.
foreach variant : amx_variants
  kernel_rows += variant + {'table': 'gemm', 'sources': files('kernels/amx.c')}
endforeach

foreach variant : variants
  if variant['kind'] == 'dot'
    sources = files('kernels/direct_words.c', 'kernels/dot_instruction.c')
    sources += variant['dot'] == 'bf16' ? [] : files('kernels/groups.c')
    kernel_rows += variant + {'table': 'gemm', 'sources': sources}
  endif
endforeach

# Weights in a block format, with a quantised A. sdot also serves the CPUs with i8mm. Where x86 has
# no VNNI, a row for small levels comes before the one that takes any.
gemm_blocks = files('kernels/blocks/few_rows.c', 'kernels/blocks/many_rows.c', 'kernels/blocks/quantise_a.c')
foreach variant : variants
  if variant['kind'] == 'dot' and variant['dot'] in ['vnni', 'sdot', 's16']
    row = variant + {'table': 'gemm', 'sources': gemm_blocks, 'flags': variant['flags'] + compact_if_sanitized}
    if variant['dot'] == 's16' and variant['isa'] in ['avx512', 'avx2']
      kernel_rows += row + {'name': variant['isa'] + '_pairs_blocks', 'flags': row['flags'] + ['-DBYTE_PAIRS']}
    endif
    # The portable row serves only CPUs without vectors, so it is compiled for size.
    flags = row['flags'] + (variant['isa'] == 'scalar' ? ['-DCOMPACT'] : [])
    kernel_rows += row + {'name': variant['name'] + '_blocks', 'flags': flags}
  endif
endforeach

# Everything but team.c is compiled once for each element type, under its BLAS letter. Only the BLAS
# libraries link it, so it adds nothing to libmulacc.so.
linalg_sources = files(
  'columns.c',
  'kernels/list.c',
  'level1.c',
  'level2.c',
  'level3.c',
  'rotation.c',
  'select.c',
  'triangular.c',
)
linalg_shared_sources = files('team.c')

linalg_types = {}
foreach letter, traits : {'s': [32, 1], 'd': [64, 1], 'c': [32, 2], 'z': [64, 2]}
  table = 'linalg_' + letter
  type_flags = ['-DLETTER=' + letter, '-DREAL_BITS=@0@'.format(traits[0]), '-DPARTS=@0@'.format(traits[1])]
  linalg_types += {letter: type_flags + ['-DTABLE=' + table.to_upper()]}
  foreach isa, flags : isa_flags
    if not isas[isa].get('only_reproducible', false)
      kernel_rows += {
        'table': table,
        'name': isa,
        'isa': isa,
        'kind': 'real',
        'flags': flags + type_flags,
        'sources': files('kernels/panel.c', 'kernels/substitute.c', 'kernels/vector.c'),
        'in_core': false,
      }
    endif
  endforeach
endforeach

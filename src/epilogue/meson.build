core_sources += files('validate.c')

epilogue_real = files('kernels/complex.c', 'kernels/fused.c', 'kernels/gate.c', 'kernels/orient.c', 'kernels/real.c')
epilogue_f32 = files('kernels/integer.c', 'kernels/mixed.c', 'kernels/mixed_dense.c')
# These loops have registers to spare, and would otherwise make their constants anew for each vector.
against_hoisting = ['-fno-move-loop-invariants', '-fno-tree-loop-im']
foreach variant : variants
  if variant['kind'] == 'real'
    sources = epilogue_real + (variant['bits'] == 32 ? epilogue_f32 : [])
    flags = []
    foreach flag : variant['flags']
      flags += flag in against_hoisting ? [] : flag
    endforeach
    kernel_rows += variant + {'table': 'epilogue', 'sources': sources, 'flags': flags}
  endif
endforeach

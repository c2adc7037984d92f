core_sources += files(
  'blocks.c',
  'convolve.c',
  'direct.c',
  'fir.c',
  'frames.c',
  'kernels/list.c',
  'layers.c',
  'outliers.c',
  'polyval.c',
  'stft.c',
  'support.c',
)

foreach variant : variants
  if variant['kind'] == 'real' and not variant['only_reproducible']
    kernel_rows += variant + {'table': 'signal', 'sources': files('kernels/signal.c')}
  endif
endforeach

# Installs the Python package, with the shared library inside it.
python = import('python').find_installation(pure: false)

python.install_sources(
  'mulacc/__init__.py',
  'mulacc/_abi.py',
  'mulacc/_arrays.py',
  'mulacc/_conv.py',
  'mulacc/_conv_call.py',
  'mulacc/_conv_gradients.py',
  'mulacc/_conv_layers.py',
  'mulacc/_conv_params.py',
  'mulacc/_convert.py',
  'mulacc/_convolve.py',
  'mulacc/_cosine.py',
  'mulacc/_epilogue.py',
  'mulacc/_fft_plan.py',
  'mulacc/_filters.py',
  'mulacc/_fourier.py',
  'mulacc/_gemm.py',
  'mulacc/_gemm_plan.py',
  'mulacc/_library.py',
  'mulacc/_packed.py',
  'mulacc/_quantized.py',
  'mulacc/_runtime.py',
  'mulacc/_stft.py',
  'mulacc/_sums.py',
  'mulacc/_tensor.py',
  'mulacc/_threadpoolctl.py',
  'mulacc/_types.py',
  'mulacc/fft.py',
  'mulacc/py.typed',
  'mulacc/signal.py',
  subdir: 'mulacc',
)

# A copy, because a wheel cannot hold the symbolic links that come with a versioned library.
custom_target(
  'bundled_library',
  input: libmulacc,
  output: 'libmulacc.so',
  command: ['cp', '@INPUT@', '@OUTPUT@'],
  install: true,
  install_dir: python.get_install_dir() / 'mulacc',
  install_tag: 'python-runtime',
)

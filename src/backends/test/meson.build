# The test back end is never installed, and only a library that is built with it knows its name.
test_backend_sources = files(
  'attention.c',
  'backend.c',
  'blocks.c',
  'conv.c',
  'fft.c',
  'format.c',
  'gemm.c',
  'grouped.c',
  'memory.c',
  'nn.c',
  'operands.c',
  'streams.c',
  'training.c',
)

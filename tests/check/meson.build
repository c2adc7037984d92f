check = executable(
  'mulacc-check',
  'digest.c',
  'kernels.c',
  'main.c',
  dependencies: [support_dep, mulacc_internal_dep],
)
test('check', check, suite: 'check', timeout: 600)

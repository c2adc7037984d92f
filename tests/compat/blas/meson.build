# The sanitizer's library must come first in a program that was built without it.
preload = []
if get_option('b_sanitize') != 'none'
  asan = run_command(cc.cmd_array(), '-print-file-name=libasan.so', check: true).stdout().strip()
  preload = ['LD_PRELOAD=' + asan, 'ASAN_OPTIONS=abort_on_error=1:detect_leaks=0']
endif
test(
  'netlib',
  find_program('python3'),
  args: [files('netlib.py'), libblas, preload],
  suite: ['compat', 'blas'],
  timeout: 900,
)

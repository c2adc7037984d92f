# Installs the Python package, with the shared library inside it.
python = import('python').find_installation(pure: false)

install_subdir(
  'mulacc',
  exclude_directories: ['__pycache__', 'nn/__pycache__'],
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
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

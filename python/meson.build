# Installs the Python package, with the shared library inside it.
python = import('python').find_installation(pure: false)

# install_subdir takes no pattern, so each folder's cache of bytecode is left out by its path.
package = meson.current_source_dir() / 'mulacc'
caches = ['__pycache__']
list_folders = 'import os, sys; print(*(os.path.relpath(found[0], sys.argv[1]) for found in os.walk(sys.argv[1])))'
foreach folder : run_command(python, '-c', list_folders, package, check: true).stdout().split()
  caches += folder / '__pycache__'
endforeach
install_subdir(
  'mulacc',
  exclude_directories: caches,
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
)

# Copies, because a wheel cannot hold the symbolic links that come with a versioned library.
foreach name, bundled : {'libmulacc.so': libmulacc, 'libmulacc_python.so': libmulacc_python, 'libmulacc_torch.so': libmulacc_torch}
  custom_target(
    input: bundled,
    output: name,
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: python.get_install_dir() / 'mulacc',
    install_tag: 'python-runtime',
  )
endforeach

# A new system adds its file to os/, and its name here.
os_layers = {'linux': 'os/linux.c'}
assert(host_machine.system() in os_layers, 'src/runtime/os has no file for ' + host_machine.system())

no_openmp = files('no_openmp.c')
core_sources += get_option('openmp') ? files('openmp.c') : no_openmp
core_sources += files(
  'arena.c',
  'context.c',
  'cpu.c',
  'door.c',
  'host_pool.c',
  'own_pool.c',
  'parallel.c',
  'process.c',
  'scratch.c',
  'settings.c',
  'trace.c',
  os_layers[host_machine.system()],
)

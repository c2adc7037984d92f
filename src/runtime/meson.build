core_sources += files(
  'arena.c',
  'context.c',
  'cpu.c',
  'openmp.c',
  'parallel.c',
  'pool.c',
  'process.c',
  'quota.c',
  'scratch.c',
  'settings.c',
  'trace.c',
)

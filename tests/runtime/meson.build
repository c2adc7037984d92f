api_tests += {
  'runtime': files('context.c', 'device.c', 'environment.c', 'extremes.c', 'struct_size.c'),
}
process_tests += {
  'runtime': files(
    'every_operator.c',
    'executors.c',
    'float_mode.c',
    'limits.c',
    'machines.c',
    'memory.c',
    'small_calls.c',
    'splits.c',
    'threads.c',
  ),
}

test('endurance', executable('endurance', 'endurance.c', kwargs: process_recipe), suite: 'endurance', kwargs: criterion_run)

plug_in = shared_module('plug_in', 'plug_in.c', dependencies: mulacc_internal_dep)
test('unload', executable('unload', 'unload.c', dependencies: dependency('threads')), args: plug_in, suite: 'runtime')

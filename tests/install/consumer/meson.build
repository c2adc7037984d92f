project('consumer', 'c')

mulacc = dependency('mulacc', version: '>=1.0', default_options: ['compat=false', 'cuda=disabled'])
executable('shared', 'client.c', dependencies: mulacc)
executable('static', 'client.c', dependencies: dependency('mulacc', static: true))

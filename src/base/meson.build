core_sources += files('axes.c', 'error.c', 'indices.c', 'overlap.c', 'tensor.c')

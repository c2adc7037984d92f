core_sources += files('error.c', 'indices.c', 'overlap.c', 'tensor.c')

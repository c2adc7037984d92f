core_sources += files('api.c', 'device.c', 'registry.c')

core_sources += files('device.c')

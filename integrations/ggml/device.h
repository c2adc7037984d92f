#ifndef MULACC_GGML_DEVICE_H
#define MULACC_GGML_DEVICE_H

#include <ggml-backend.h>

/* Puts the device "mulacc" ahead of ggml's CPU device, which must be loaded. It may be called
 * again. Returns NULL, with mulacc's message, if it has changed nothing. */
ggml_backend_reg_t register_device(void);

#endif

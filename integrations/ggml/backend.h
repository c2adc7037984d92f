#ifndef MULACC_GGML_BACKEND_H
#define MULACC_GGML_BACKEND_H

#include <ggml-backend.h>

/* A back end of `device` that owns ggml's CPU back end `stock`, and is one to ggml's functions.
 * Returns NULL if `stock` is, or if there is no memory. */
ggml_backend_t wrap_backend(ggml_backend_t stock, ggml_backend_dev_t device);

#endif

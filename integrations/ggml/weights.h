/* The buffer type for weights. A tensor in it is held either packed or as ggml's bytes.
 *
 * A whole tensor is packed as it is set, and one that is set in parts when it is first used. If a
 * graph then uses it in a way that only ggml can run, it is handed back: its bytes are restored at
 * tensor->data, and stay there. */
#ifndef MULACC_GGML_WEIGHTS_H
#define MULACC_GGML_WEIGHTS_H

#include <ggml-backend-impl.h>
#include <mulacc/mulacc.h>
#include <stdatomic.h>

extern struct ggml_backend_buffer_type weights_buffer_type;

/* A context of one thread, for work outside a graph. */
extern mulacc_context *serial_context;

/* Call this once, before the rest. */
bool start_weights(ggml_backend_dev_t device);

/* Whether the type and shape are worth packing, as one matrix or as a stack of experts. */
bool is_packable(const struct ggml_tensor *tensor);

/* A weight's rows, in matrices that are its experts or else its slices. Most weights are one slice.
 * A graph holds a reference while it runs, since another context may hand the weight back. */
struct packing {
    atomic_int references;
    int64_t count;
    int64_t rows; /* of each matrix, but that the last slice may have fewer */
    const mulacc_tensor **tensors;
    mulacc_packed *matrices[];
};

/* Returns NULL unless `tensor` is a whole weight of this buffer type that is, or can be, packed. */
struct packing *borrow_packing(const struct ggml_tensor *tensor);

/* Does nothing for NULL. */
void release_packing(struct packing *packing);

/* Makes the data of any tensor or view fit for ggml to read and write. Fails only for memory. */
bool hand_back(const struct ggml_tensor *tensor);

#endif

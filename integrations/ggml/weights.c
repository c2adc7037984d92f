#include "weights.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "operand.h"
#include "pages.h"

mulacc_context *serial_context;

/* ---- Formats ---- */

/* mulacc's name for each of ggml's block formats that it knows, and otherwise "". */
static char format_names[GGML_TYPE_COUNT][16];

/* Asks the library, by packing one block. So the two also agree on the block's size. */
static void find_format(enum ggml_type type) {
    static const char zeros[1024];
    char *name = format_names[type];
    const char *own = ggml_type_name(type);
    const size_t bytes = ggml_type_size(type);
    if (!own || !ggml_is_quantized(type) || strlen(own) >= sizeof *format_names ||
        bytes > sizeof zeros)
        return;
    for (int i = 0; own[i]; i++)
        name[i] = (char)tolower((unsigned char)own[i]);
    mulacc_packed *block = NULL;
    if (mulacc_pack_blocks(serial_context, zeros, bytes, name, 1, ggml_blck_size(type), NULL,
                           &block) != MULACC_OK)
        name[0] = '\0';
    mulacc_packed_destroy(block);
}

/* Anything narrower would be mostly the padding of a micro-panel. */
enum { LEAST_SIZE = 16 };

bool is_packable(const struct ggml_tensor *tensor) {
    return (float_type(tensor) || format_names[tensor->type][0]) && tensor->ne[0] >= LEAST_SIZE &&
           tensor->ne[1] >= LEAST_SIZE && tensor->ne[2] && tensor->ne[3] == 1 &&
           ggml_is_contiguous(tensor);
}

/* ---- Packing ---- */

void release_packing(struct packing *packing) {
    if (!packing || atomic_fetch_sub(&packing->references, 1) > 1)
        return;
    for (int64_t i = 0; i < packing->count; i++)
        mulacc_packed_destroy(packing->matrices[i]);
    free(packing->tensors);
    free(packing);
}

static size_t bytes_of_rows(const struct ggml_tensor *tensor, int64_t rows) {
    return ggml_row_size(tensor->type, tensor->ne[0]) * rows;
}

/* A matrix is resident twice while it is packed. llama.cpp sets the embeddings and the output layer
 * first, so that raises the peak only if they are over a third of the weights each. Such a matrix
 * is cut into slices of whole micro-panels, unless it is too small to matter. */
static int64_t rows_of_a_matrix(const struct ggml_tensor *tensor) {
    enum { LEAST_SLICED_BYTES = 16 << 20, SLICES = 16, ROW_UNIT = 64 };
    const size_t bytes = ggml_nbytes(tensor);
    if (tensor->ne[2] > 1 || bytes < LEAST_SLICED_BYTES || bytes <= tensor->buffer->size / 3)
        return tensor->ne[1];
    return GGML_PAD((tensor->ne[1] + SLICES - 1) / SLICES, ROW_UNIT);
}

struct buffer {
    void *base; /* Only the pages of weights that are not packed are ever touched. */
    struct weight *weights;
    struct arena arena;
    mulacc_context *packer;      /* which allocates there */
    _Atomic(void *) latest_file; /* the start of the mapping that a tensor last came from */
};

static mulacc_status pack_matrix(const struct ggml_tensor *tensor, const char *bytes, int64_t n,
                                 mulacc_packed **result) {
    const mulacc_context *packer = ((struct buffer *)tensor->buffer->context)->packer;
    const int64_t k = tensor->ne[0];
    if (!float_type(tensor))
        return mulacc_pack_blocks(packer, bytes, bytes_of_rows(tensor, n),
                                  format_names[tensor->type], n, k, NULL, result);
    const mulacc_tensor b = mulacc_strided_matrix(bytes, float_type(tensor), k, n, 1, k);
    return mulacc_pack(packer, &b, NULL, NULL, result);
}

/* `file` is the mapping that holds `bytes`, if any. Returns NULL if there is no memory. */
static struct packing *pack(const struct ggml_tensor *tensor, const char *bytes,
                            struct mapping file) {
    const int64_t rows = rows_of_a_matrix(tensor), count = (ggml_nrows(tensor) + rows - 1) / rows;
    struct packing *packing = calloc(1, sizeof *packing + count * sizeof(void *));
    if (!packing)
        return NULL;
    atomic_init(&packing->references, 1);
    packing->rows = rows;
    packing->tensors = calloc(count, sizeof(void *));
    for (int64_t i = 0; packing->tensors && i < count; i++, bytes += bytes_of_rows(tensor, rows)) {
        const int64_t n = i + 1 < count ? rows : ggml_nrows(tensor) - i * rows;
        if (pack_matrix(tensor, bytes, n, &packing->matrices[i]))
            break;
        packing->tensors[packing->count++] = mulacc_packed_tensor(packing->matrices[i]);
        evict_pages(file, bytes, bytes_of_rows(tensor, n));
    }
    if (packing->count == count)
        return packing;
    release_packing(packing);
    return NULL;
}

static bool unpack(const struct ggml_tensor *tensor, const struct packing *packing, char *bytes) {
    for (int64_t i = 0; i < packing->count; i++, bytes += bytes_of_rows(tensor, packing->rows)) {
        const int64_t n = packing->tensors[i]->size[1];
        const mulacc_tensor rows = mulacc_matrix(bytes, float_type(tensor), n, tensor->ne[0]);
        if (rows.type ? mulacc_unpack(serial_context, packing->matrices[i], 1, NULL, &rows, NULL)
                      : mulacc_packed_export_blocks(serial_context, packing->matrices[i], bytes,
                                                    bytes_of_rows(tensor, n), NULL))
            return false;
    }
    return true;
}

/* ---- A weight's state, which is the `extra` of its tensor ---- */

struct weight {
    struct weight *next;
    pthread_mutex_t lock;
    struct packing *packing; /* NULL while the bytes are at tensor->data */
    bool stays_unpacked;
};

static const struct ggml_tensor *owner_of(const struct ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

static struct weight *weight_of(const struct ggml_tensor *tensor) {
    return tensor->buffer && tensor->buffer->buft == &weights_buffer_type ? tensor->extra : NULL;
}

static void set_packing(struct weight *weight, struct packing *packing) {
    release_packing(weight->packing);
    weight->packing = packing;
}

static bool restore_bytes(const struct ggml_tensor *owner, struct weight *weight) {
    if (weight->packing && !unpack(owner, weight->packing, owner->data))
        return false;
    set_packing(weight, NULL);
    return true;
}

struct packing *borrow_packing(const struct ggml_tensor *tensor) {
    struct weight *weight = tensor->view_src ? NULL : weight_of(tensor);
    if (!weight)
        return NULL;
    pthread_mutex_lock(&weight->lock);
    if (!weight->packing && !weight->stays_unpacked) {
        weight->packing = pack(tensor, tensor->data, (struct mapping){0});
        weight->stays_unpacked = !weight->packing;
        if (weight->packing)
            discard_pages(tensor->data, ggml_nbytes(tensor));
    }
    struct packing *packing = weight->packing;
    if (packing)
        atomic_fetch_add(&packing->references, 1);
    pthread_mutex_unlock(&weight->lock);
    return packing;
}

bool hand_back(const struct ggml_tensor *tensor) {
    const struct ggml_tensor *owner = owner_of(tensor);
    struct weight *weight = weight_of(owner);
    if (!weight)
        return true;
    pthread_mutex_lock(&weight->lock);
    const bool restored = restore_bytes(owner, weight);
    weight->stays_unpacked |= restored;
    pthread_mutex_unlock(&weight->lock);
    return restored;
}

/* ---- The buffer ---- */

static void free_buffer(ggml_backend_buffer_t self) {
    struct buffer *buffer = self->context;
    for (struct weight *weight = buffer->weights, *next; weight; weight = next) {
        next = weight->next;
        release_packing(weight->packing);
        pthread_mutex_destroy(&weight->lock);
        free(weight);
    }
    mulacc_context_destroy(buffer->packer);
    close_arena(&buffer->arena);
    release_pages(buffer->base, self->size);
    free(buffer);
}

static void *base_of(ggml_backend_buffer_t self) { return ((struct buffer *)self->context)->base; }

static enum ggml_status add_tensor(ggml_backend_buffer_t self, struct ggml_tensor *tensor) {
    if (tensor->view_src)
        return GGML_STATUS_SUCCESS;
    struct buffer *buffer = self->context;
    struct weight *weight = malloc(sizeof *weight);
    if (!weight)
        return GGML_STATUS_ALLOC_FAILED;
    *weight = (struct weight){.next = buffer->weights, .stays_unpacked = !is_packable(tensor)};
    pthread_mutex_init(&weight->lock, NULL);
    tensor->extra = buffer->weights = weight;
    return GGML_STATUS_SUCCESS;
}

static bool is_whole(const struct ggml_tensor *tensor, size_t size) {
    return !tensor->view_src && size == ggml_nbytes(tensor);
}

/* ggml's interface has no way to report that a transfer failed. */
static void require(bool succeeded) {
    if (!succeeded)
        GGML_ABORT("mulacc: %s", mulacc_error_message());
}

/* llama.cpp makes the whole of a mapped file resident before it sets the first tensor. Evicting
 * only what has been packed would therefore peak at the file plus its largest tensor. */
static struct mapping enter_file(struct buffer *buffer, const void *data) {
    const struct mapping file = file_mapping_at(data);
    if (atomic_exchange(&buffer->latest_file, file.start) != file.start)
        evict_pages(file, file.start, file.bytes);
    return file;
}

static void set_tensor(ggml_backend_buffer_t self, struct ggml_tensor *tensor, const void *data,
                       size_t offset, size_t size) {
    struct weight *weight = owner_of(tensor)->extra;
    const struct mapping file = enter_file(self->context, data);
    pthread_mutex_lock(&weight->lock);
    if (is_whole(tensor, size) && !weight->stays_unpacked)
        set_packing(weight, pack(tensor, data, file));
    else
        require(restore_bytes(owner_of(tensor), weight));
    if (weight->packing)
        discard_pages(tensor->data, size);
    else
        memcpy((char *)tensor->data + offset, data, size);
    pthread_mutex_unlock(&weight->lock);
    evict_pages(file, data, size);
}

/* After a part has been read the bytes stay, for the next part, until a product packs them. */
static void get_tensor(ggml_backend_buffer_t self, const struct ggml_tensor *tensor, void *data,
                       size_t offset, size_t size) {
    (void)self;
    struct weight *weight = owner_of(tensor)->extra;
    pthread_mutex_lock(&weight->lock);
    if (weight->packing && is_whole(tensor, size)) {
        require(unpack(tensor, weight->packing, data));
    } else {
        require(restore_bytes(owner_of(tensor), weight));
        memcpy(data, (const char *)tensor->data + offset, size);
    }
    pthread_mutex_unlock(&weight->lock);
}

static void clear(ggml_backend_buffer_t self, uint8_t value) {
    struct buffer *buffer = self->context;
    for (struct weight *weight = buffer->weights; weight; weight = weight->next)
        set_packing(weight, NULL);
    memset(buffer->base, value, self->size);
}

/* ---- The buffer type ---- */

static const char *type_name(ggml_backend_buffer_type_t self) {
    (void)self;
    return "mulacc";
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t self, size_t size) {
    struct buffer *buffer = calloc(1, sizeof *buffer);
    if (!buffer)
        return NULL;
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.threads = 1;
    options.allocate = allocate_in_arena;
    options.release = release_in_arena;
    options.user = &buffer->arena;
    open_arena(&buffer->arena, size);
    if (mulacc_context_create(&options, &buffer->packer) == MULACC_OK)
        buffer->base = reserve_pages(size);
    if (!buffer->base) {
        mulacc_context_destroy(buffer->packer);
        close_arena(&buffer->arena);
        free(buffer);
        return NULL;
    }
    const struct ggml_backend_buffer_i functions = {.free_buffer = free_buffer,
                                                    .get_base = base_of,
                                                    .init_tensor = add_tensor,
                                                    .set_tensor = set_tensor,
                                                    .get_tensor = get_tensor,
                                                    .clear = clear};
    return ggml_backend_buffer_init(self, functions, buffer, size);
}

static size_t alignment(ggml_backend_buffer_type_t self) {
    (void)self;
    return ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
}

struct ggml_backend_buffer_type weights_buffer_type = {
    .iface = {.get_name = type_name, .alloc_buffer = allocate, .get_alignment = alignment}};

bool start_weights(ggml_backend_dev_t device) {
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.threads = 1;
    if (mulacc_context_create(&options, &serial_context) != MULACC_OK)
        return false;
    for (int type = 0; type < GGML_TYPE_COUNT; type++)
        find_format(type);
    weights_buffer_type.device = device;
    return true;
}

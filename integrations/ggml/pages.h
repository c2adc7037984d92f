/* What the plug-in asks of the operating system, so that no weight is resident twice. */
#ifndef MULACC_GGML_PAGES_H
#define MULACC_GGML_PAGES_H

#include <stdatomic.h>
#include <stddef.h>

/* Zeros that take no memory until they are written. Returns NULL on failure. */
void *reserve_pages(size_t bytes);
void release_pages(void *start, size_t bytes);

/* Frees the whole pages in this part of a reservation, whose contents are no longer needed. */
void discard_pages(void *start, size_t bytes);

/* Gives back the free pages inside the C library's heap. The scratch that mulacc keeps between
 * calls may lie above what an ended context has freed, and so stop the heap from shrinking. */
void trim_heap(void);

/* Memory for packed weights, one after another on huge pages. mulacc asks for those only for a
 * matrix that fills one, which an expert or a small model's matrix does not. */
struct arena {
    char *start;
    size_t bytes;
    atomic_size_t used;
};

/* An arena that is full, or that could not be opened, falls back on the heap. */
void open_arena(struct arena *arena, size_t expected_bytes);
void close_arena(struct arena *arena);

/* The allocator of a mulacc_context_options. Released addresses are not used again. */
void *allocate_in_arena(void *arena, size_t bytes, size_t alignment);
void release_in_arena(void *arena, void *memory);

struct mapping {
    void *start;
    size_t bytes;
};

/* The shared, read-only mapping of a file that holds `address`, or else an empty one. */
struct mapping file_mapping_at(const void *address);

/* Takes this part of such a mapping out of the resident set. No data is lost: a later read brings a
 * page back from the page cache or the file. Locked pages stay. */
void evict_pages(struct mapping mapping, const void *start, size_t bytes);

#endif

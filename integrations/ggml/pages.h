/* What the plug-in asks of the operating system, so that no weight is resident twice. */
#ifndef MULACC_GGML_PAGES_H
#define MULACC_GGML_PAGES_H

#include <stddef.h>

/* Zeros that take no memory until they are written. Returns NULL on failure. */
void *reserve_pages(size_t bytes);
void release_pages(void *start, size_t bytes);

/* Frees the whole pages in this part of a reservation, whose contents are no longer needed. */
void discard_pages(void *start, size_t bytes);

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

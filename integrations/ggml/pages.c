#include "pages.h"

#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

void *reserve_pages(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void release_pages(void *start, size_t bytes) { munmap(start, bytes); }

void discard_pages(void *start, size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE), lead = -(uintptr_t)start % page;
    if (bytes >= lead + page)
        madvise((char *)start + lead, (bytes - lead) / page * page, MADV_DONTNEED);
}

void trim_heap(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

void open_arena(struct arena *arena, size_t expected_bytes) {
    const size_t bytes = expected_bytes + expected_bytes / 8;
    arena->start = reserve_pages(bytes);
    arena->bytes = arena->start ? bytes : 0;
    atomic_init(&arena->used, 0);
    /* Only what is sure to be filled, so that no unused tail becomes resident. */
    if (arena->start)
        madvise(arena->start, expected_bytes, MADV_HUGEPAGE);
}

void close_arena(struct arena *arena) {
    if (arena->start)
        release_pages(arena->start, arena->bytes);
}

/* Each allocation has its size just before it. */
void *allocate_in_arena(void *arena, size_t bytes, size_t alignment) {
    struct arena *self = arena;
    const size_t taken = sizeof bytes + alignment + bytes;
    const size_t at = atomic_fetch_add(&self->used, taken);
    if (at + taken > self->bytes)
        return aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
    char *memory = self->start + at + sizeof bytes;
    memory += -(uintptr_t)memory % alignment;
    memcpy(memory - sizeof bytes, &bytes, sizeof bytes);
    return memory;
}

void release_in_arena(void *arena, void *memory) {
    const struct arena *self = arena;
    if ((uintptr_t)memory - (uintptr_t)self->start >= self->bytes) {
        free(memory);
        return;
    }
    size_t bytes;
    memcpy(&bytes, (char *)memory - sizeof bytes, sizeof bytes);
    discard_pages(memory, bytes);
}

struct mapping file_mapping_at(const void *address) {
    struct mapping found = {NULL, 0};
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return found;
    const uintptr_t at = (uintptr_t)address;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest;
        const uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);
        if (at >= end)
            continue;
        /* A private mapping may hold changes that its file lacks, even if it is read-only now. */
        if (at >= start && strncmp(rest, " r--s ", 6) == 0)
            found = (struct mapping){(char *)address - (at - start), end - start};
        break;
    }
    free(line);
    fclose(maps);
    return found;
}

/* A fault maps a page's neighbours too, up to a huge page of them. */
void evict_pages(struct mapping mapping, const void *start, size_t bytes) {
    if (!mapping.bytes)
        return;
    const size_t offset = (const char *)start - (const char *)mapping.start;
    const size_t from = offset / HUGE_PAGE * HUGE_PAGE;
    const size_t to = ((offset + bytes) / HUGE_PAGE + 1) * HUGE_PAGE;
    madvise((char *)mapping.start + from, (to < mapping.bytes ? to : mapping.bytes) - from,
            MADV_DONTNEED);
}

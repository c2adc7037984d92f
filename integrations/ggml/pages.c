#include "pages.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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
enum { NEIGHBOURHOOD = 2 << 20 };

void evict_pages(struct mapping mapping, const void *start, size_t bytes) {
    if (!mapping.bytes)
        return;
    const size_t offset = (const char *)start - (const char *)mapping.start;
    const size_t from = offset / NEIGHBOURHOOD * NEIGHBOURHOOD;
    const size_t to = ((offset + bytes) / NEIGHBOURHOOD + 1) * NEIGHBOURHOOD;
    madvise((char *)mapping.start + from, (to < mapping.bytes ? to : mapping.bytes) - from,
            MADV_DONTNEED);
}

/* The memory that calls are given: heap blocks of exactly the size claimed, and watched. */
#ifndef FUZZ_MEMORY_H
#define FUZZ_MEMORY_H

#include "input.h"

struct block {
    char *bytes, *before;
    size_t size;
    bool is_result; /* a call that succeeds may write all of it */
};

/* These last until free_blocks. A new block holds a pattern. */
struct block *new_block(size_t size);
void *copy_of(const void *bytes, size_t size);

/* Scratch that starts `offset` bytes past a cache line. It replaces the previous one. */
void *new_workspace(size_t offset, size_t size);

/* Where a call is to put a result; NULL if perturbed. */
void *result(size_t size);

/* A copy of a struct that starts with its size. If perturbed it is NULL, or has another size. */
void *sized(const void *original, bool is_result);

void remember_blocks(void);

/* Whether each is as remembered, or a result that may have been written. */
bool blocks_are_intact(bool but_for_results);

void free_blocks(void);

/* A context's allocator. `user` points to the number of allocations before one that fails. */
void *allocate_exactly(void *user, size_t size, size_t alignment);
void release(void *user, void *memory);

#endif

/* Stands between the executable and the allocator. */
#include "allocations.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

static atomic_int allocations, first_failure, last_failure;
static atomic_long blocks;

static bool allowed(void) {
    const int number = ++allocations;
    return number < first_failure || number > last_failure;
}

static void *counted(void *memory) {
    blocks += memory != NULL;
    return memory;
}

/* The linker's --wrap sends the calls here, and fixes these names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
void *__real_aligned_alloc(size_t alignment, size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_malloc(size_t size);
void __real_free(void *memory);

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return allowed() ? counted(__real_aligned_alloc(alignment, size)) : NULL;
}
void *__wrap_calloc(size_t count, size_t size) {
    return allowed() ? counted(__real_calloc(count, size)) : NULL;
}
void *__wrap_malloc(size_t size) { return allowed() ? counted(__real_malloc(size)) : NULL; }
void __wrap_free(void *memory) {
    blocks -= memory != NULL;
    __real_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

void fail_allocations(int first, int last) {
    allocations = 0;
    first_failure = first;
    last_failure = last;
}

void count_allocations(void) { fail_allocations(0, 0); }
int allocation_count(void) { return allocations; }
long blocks_in_use(void) { return blocks; }

/* The memory that calls are given: heap blocks of exactly the size claimed, and watched. */
#include "memory.h"

#include <stdlib.h>
#include <string.h>

static struct block blocks[256];
static int count;
static void *workspace;

struct block *new_block(size_t size) {
    ASSUME(count < COUNT(blocks));
    /* AddressSanitizer would give a byte for none, so an empty block lies past one. */
    char *bytes = malloc(size + !size), *before = malloc(size + 1);
    ASSUME(bytes && before);
    memset(bytes, 0xa5, size);
    blocks[count] = (struct block){bytes + !size, before, size, false};
    return &blocks[count++];
}

void *copy_of(const void *bytes, size_t size) {
    return memcpy(new_block(size)->bytes, bytes, size);
}

void *new_workspace(size_t offset, size_t size) {
    free(workspace);
    if (posix_memalign(&workspace, CACHE_LINE, offset + size))
        abort();
    return (char *)workspace + offset;
}

void *result(size_t size) {
    struct block *block = new_block(size);
    block->is_result = true;
    return perturbs() ? NULL : block->bytes;
}

void *sized(const void *original, bool is_result) {
    uint32_t size;
    memcpy(&size, original, sizeof size);
    const uint32_t claimed =
        perturbs() ? ONE_OF(uint32_t, 0, 4, size - 1, size - 8, size + 1, size + 8, 4096, ~0U)
                   : size;
    struct block *block = new_block(claimed == ~0U ? size : max64(claimed, sizeof size));
    block->is_result = is_result;
    memset(block->bytes, claimed != size && one_in(4), block->size);
    memcpy(block->bytes, original, min64(size, (int64_t)block->size));
    memcpy(block->bytes, &claimed, sizeof claimed);
    return perturbs() && one_in(2) ? NULL : block->bytes;
}

void remember_blocks(void) {
    for (const struct block *b = blocks; b < blocks + count; b++)
        memcpy(b->before, b->bytes, b->size);
}

bool blocks_are_intact(bool but_for_results) {
    for (const struct block *b = blocks; b < blocks + count; b++)
        if (!(but_for_results && b->is_result) && memcmp(b->before, b->bytes, b->size) != 0)
            return false;
    return true;
}

void free_blocks(void) {
    free(workspace);
    workspace = NULL;
    while (count) {
        const struct block *b = &blocks[--count];
        free(b->bytes - !b->size);
        free(b->before);
    }
}

/* The limits keep plans quick to make. The library's own requests include its arenas. */
enum { LARGEST_OBJECT = MIB, LARGEST_ARENA = 4 * MIB };

void *allocate_exactly(void *user, size_t size, size_t alignment) {
    void *memory;
    ASSUME(size <= PTRDIFF_MAX / 2);
    if (--*(int *)user == -1 || size > LARGEST_OBJECT || posix_memalign(&memory, alignment, size))
        return NULL;
    return memory;
}

void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl*): the linker's name */
void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    void *memory;
    return size > LARGEST_ARENA || posix_memalign(&memory, alignment, size) ? NULL : memory;
}

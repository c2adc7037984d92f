/* The test back end's memory. A block's bytes come from malloc, but its address is a number that no
 * process can map and no other block ever gets. So a host that touches it crashes at once, and a
 * job can tell that it has been freed. */
#include "backends/test/runtime.h"

#include <stdlib.h>
#include <string.h>

/* Blocks are this far apart at least, so an address a little outside one is in none. */
enum { SPACING = 4 * KIB };

struct block {
    uintptr_t address;
    int64_t bytes;
    int32_t device;
    char *storage;
};

static struct block *blocks; /* the live ones, in the order of their addresses */
static size_t count, capacity;
static uintptr_t next_address = (uintptr_t)1 << 54;
static int64_t used[DEVICES];

static int compare(const void *address, const void *element) {
    const struct block *b = element;
    return (uintptr_t)address < b->address ? -1 : (uintptr_t)address >= b->address + b->bytes;
}

static struct block *block_at(const void *address) {
    return count && address ? bsearch(address, blocks, count, sizeof *blocks, compare) : NULL;
}

void *mla_new_block(int32_t device, int64_t bytes) {
    if (bytes > DEVICE_BYTES - used[device])
        return NULL;
    if (count == capacity) {
        struct block *more = realloc(blocks, (2 * capacity + 1) * sizeof *blocks);
        if (!more)
            return NULL;
        blocks = more;
        capacity = 2 * capacity + 1;
    }
    char *storage = malloc(bytes);
    if (!storage)
        return NULL;
    blocks[count] = (struct block){next_address, bytes, device, memset(storage, 0xff, bytes)};
    next_address += round_up(bytes, SPACING) + SPACING;
    used[device] += bytes;
    return (void *)blocks[count++].address; /* NOLINT(performance-no-int-to-ptr) */
}

void mla_free_block(void *address) {
    struct block *b = block_at(address);
    if (!b)
        return;
    used[b->device] -= b->bytes;
    free(b->storage);
    memmove(b, b + 1, (size_t)(blocks + --count - b) * sizeof *b);
}

int32_t mla_owner_of(const void *address) {
    const struct block *b = block_at(address);
    return b ? b->device : -1;
}

void *mla_storage_of(const void *address) {
    const struct block *b = block_at(address);
    return b ? b->storage + ((uintptr_t)address - b->address) : NULL;
}

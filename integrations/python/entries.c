#include "entries.h"

#include <string.h>

/* A step of a large model has a few hundred keys. Two that share a slot only take turns in it. */
enum { SLOT_BITS = 11, SLOTS = 1 << SLOT_BITS };

/* A slot holds a reference to each of its objects. The GIL guards it. */
static struct slot {
    struct entry entry;
    struct object *key;
    const char *words;
    size_t bytes;
} slots[SLOTS];

static struct slot *slot_for(const struct key *key) {
    uint64_t hash = 0;
    for (unsigned i = 0; i < key->size; i++)
        hash = (hash << 11 | hash >> 53) + key->words[i];
    return &slots[(hash ^ hash >> 32) * UINT64_C(0x9E3779B97F4A7C15) >> (64 - SLOT_BITS)];
}

/* Releasing an object may run Python, so the slot is whole before that. */
static void replace(const struct host *host, struct slot *slot, struct slot with) {
    const struct slot old = *slot;
    *slot = with;
    host->python.release(old.entry.tuple);
    host->python.release(old.key);
}

static bool holds(const struct slot *slot, const struct key *key) {
    const size_t bytes = key->size * sizeof *key->words;
    return slot->bytes == bytes && !memcmp(slot->words, key->words, bytes);
}

static void fill(const struct host *host, struct slot *slot, const struct key *key) {
    const struct python *python = &host->python;
    const size_t size = key->size * sizeof *key->words;
    struct object *bytes = python->new_bytes((const char *)key->words, (intptr_t)size);
    struct object *tuple = bytes ? python->dict_item(host->programs, bytes) : NULL;
    if (!tuple) {
        python->clear_error();
        python->release(bytes);
        return;
    }
    const void *program = python->bytes_data(python->tuple.item(tuple, 0));
    const struct entry entry = {tuple, program, python->tuple.size(tuple) - FIRST_OWNER};
    python->retain(tuple);
    replace(host, slot, (struct slot){entry, bytes, python->bytes_data(bytes), size});
}

struct entry mla_find_entry(const struct host *host, const struct key *key) {
    struct slot *slot = slot_for(key);
    if (holds(slot, key))
        return slot->entry;
    fill(host, slot, key);
    return holds(slot, key) ? slot->entry : (struct entry){0};
}

void mla_python_empty_cache(void) {
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
        if (slot->key)
            replace(&mla_python_host, slot, (struct slot){0});
    }
}

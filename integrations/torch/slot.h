/* A slot is a word of a loaded library that holds the address of a function, and through which the
 * library calls it. Writing another address there sends those calls elsewhere, at no cost to each,
 * and writing the first one back undoes that. No other library is affected. */
#ifndef MLA_TORCH_SLOT_H
#define MLA_TORCH_SLOT_H

#include <stdbool.h>

typedef void any_function(void);

struct slot {
    any_function *_Atomic *word; /* NULL until it is found */
    any_function *original;
    bool is_read_only; /* The loader has protected its page. */
};

/* Finds the entry of the global offset table through which `library` calls its own `symbol`. There
 * is none if the library was linked to call it directly. */
bool find_linked_slot(void *library, const char *symbol, struct slot *slot);

/* Finds where one of PyTorch's dispatch stubs, which has been called once, looks for its kernel. It
 * has a variable for each instruction set, whose symbol starts with `kernels`, and takes the best
 * one up to `isa`. */
bool find_stub_slot(void *library, const char *stub, const char *kernels, int isa,
                    struct slot *slot);

/* Other threads may be calling through the slot meanwhile. */
bool write_slot(const struct slot *slot, any_function *function);

#endif

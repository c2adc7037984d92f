#include "slot.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void *pointer_to(uintptr_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): ELF's tables hold integers */
}

static uintptr_t page_of(uintptr_t address) { return address & -(uintptr_t)getpagesize(); }

static uintptr_t dynamic_entry(const struct link_map *map, int64_t tag) {
    for (const Elf64_Dyn *entry = map->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc adds the library's base to these entries as it loads it, and other loaders do not. */
static const void *dynamic_table(const struct link_map *map, int64_t tag) {
    const uintptr_t address = dynamic_entry(map, tag);
    return pointer_to(address < map->l_addr ? map->l_addr + address : address);
}

static int protects(struct dl_phdr_info *library, size_t size, void *word) {
    (void)size;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &library->dlpi_phdr[i];
        const uintptr_t start = library->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_GNU_RELRO && (uintptr_t)word >= page_of(start) &&
            (uintptr_t)word < page_of(start + segment->p_memsz))
            return 1;
    }
    return 0;
}

bool find_linked_slot(void *library, const char *symbol, struct slot *slot) {
    struct link_map *map;
    void *own = dlsym(library, symbol);
    if (!own || dlinfo(library, RTLD_DI_LINKMAP, &map))
        return false;
    const Elf64_Rela *relocations = dynamic_table(map, DT_JMPREL);
    const Elf64_Sym *symbols = dynamic_table(map, DT_SYMTAB);
    const char *names = dynamic_table(map, DT_STRTAB);
    const size_t count = dynamic_entry(map, DT_PLTRELSZ) / sizeof *relocations;
    for (size_t i = 0; i < count; i++) {
        /* Comparing the addresses first leaves megabytes of names unread. */
        const Elf64_Sym *entry = &symbols[ELF64_R_SYM(relocations[i].r_info)];
        if (map->l_addr + entry->st_value != (uintptr_t)own ||
            strcmp(names + entry->st_name, symbol) != 0)
            continue;
        void *word = pointer_to(map->l_addr + relocations[i].r_offset);
        /* Until its first use the word leads to the loader, which would write over it. So the
         * original is looked up as the loader would: a preloaded library comes first. */
        void *first = dlsym(RTLD_DEFAULT, symbol);
        memcpy(&slot->original, first ? &first : &own, sizeof slot->original);
        slot->word = word;
        slot->is_read_only = dl_iterate_phdr(protects, word);
        return true;
    }
    return false;
}

/* A stub's first member keeps its choice, which finding the kernel there confirms. PyTorch 2.11
 * leaves that empty, and reads the kernel's variable for each call. */
bool find_stub_slot(void *library, const char *stub, const char *kernels, int isa,
                    struct slot *slot) {
    enum { ISAS = 3 };
    static const char *const endings[ISAS] = {"7DEFAULTE", "4AVX2E", "6AVX512E"};
    any_function *_Atomic *choice = dlsym(library, stub);
    for (; choice && isa >= 0 && isa < ISAS; isa--) {
        char symbol[256];
        snprintf(symbol, sizeof symbol, "%s%s", kernels, endings[isa]);
        any_function *_Atomic *kernel = dlsym(library, symbol);
        if (kernel && *kernel && (!*choice || *choice == *kernel)) {
            *slot = (struct slot){*choice ? choice : kernel, *kernel, false};
            return true;
        }
    }
    return false;
}

bool write_slot(const struct slot *slot, any_function *function) {
    void *page = pointer_to(page_of((uintptr_t)slot->word));
    if (slot->is_read_only && mprotect(page, 1, PROT_READ | PROT_WRITE))
        return false;
    *slot->word = function;
    if (slot->is_read_only)
        (void)mprotect(page, 1, PROT_READ);
    return true;
}

/* What the Python package calls, from one thread at a time. */
#include <dlfcn.h>

#include "operand.h"
#include "speed.h"

EXPORTED struct aten_operator *const mla_torch_operators[] = {
    &mm_operator,
    &addmm_operator,
    &addmm_activation_operator,
    &bmm_operator,
    &baddbmm_operator,
    &addmv_operator,
    &convolution_operator,
    &convolution_backward_operator,
    &attention_operator,
    &attention_backward_operator,
    &fft_c2c_operator,
    &fft_r2c_operator,
    &fft_c2r_operator,
    NULL,
};

static void *library;
static int isa;

/* Finds PyTorch among the loaded libraries. `pytorchs_isa` is 2 if it uses AVX-512, 1 for AVX2 and
 * else 0. Returns NULL, or the name of what is missing. */
EXPORTED const char *mla_torch_start(int pytorchs_isa) {
    static const char name[] = "libtorch_cpu.so";
    isa = pytorchs_isa;
    look_at_cpu();
    library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    const char *missing = library ? find_host(library) : name;
    return missing || start_operands() ? missing : "memory";
}

/* Sends an operator's calls to mulacc, or back to PyTorch. Returns false if it has no slot. */
EXPORTED bool mla_torch_switch(struct aten_operator *switched, bool on) {
    struct slot *slot = &switched->slot;
    if (!slot->word && switched->kernels)
        find_stub_slot(library, switched->symbol, switched->kernels, isa, slot);
    else if (!slot->word)
        find_linked_slot(library, switched->symbol, slot);
    return slot->word && write_slot(slot, on ? switched->ours : slot->original);
}

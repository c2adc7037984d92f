/* What the Python package calls, from one thread at a time. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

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

static const char *explain(const char *before, const char *name, const char *after) {
    static char text[256];
    snprintf(text, sizeof text, "%s%s%s", before, name, after);
    return text;
}

/* Finds PyTorch among the loaded libraries. `pytorchs_isa` is 2 if it uses AVX-512, 1 for AVX2 and
 * else 0. Returns NULL, or why nothing can be served. */
EXPORTED const char *mla_torch_start(int pytorchs_isa) {
    mulacc_info info = MULACC_INFO_INIT;
    if (mulacc_get_info(NULL, &info) != MULACC_OK)
        return mulacc_error_message();
    if (strcmp(info.isa, "avx2") != 0 && strcmp(info.isa, "avx512") != 0)
        return explain("mulacc's ", info.isa, " kernels are not known to be faster");
    static const char name[] = "libtorch_cpu.so";
    library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    const char *missing = library ? find_host(library) : name;
    if (missing)
        return explain("it has no ", missing, "");
    isa = pytorchs_isa;
    look_at_cpu();
    return start_operands() ? NULL : "there is no memory";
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

/* Criterion assertions about products. */
#include "assertions.h"

#include <ctype.h>
#include <string.h>

mulacc_tensor product_result(product p) {
    int last = p.out.rank - 1;
    layout order = p.out.stride[last] > p.out.stride[last - 1] ? TRANSPOSED : ROW_MAJOR;
    const mulacc_quantization *quantization = p.out.quantization;
    p.out = operand(p.out.type, shape_of(&p.out), order, UNSET);
    p.out.quantization = quantization;
    assert_ok(product_run(&p));
    return p.out;
}

void product_check(const product *p) {
    const char *fault = product_fault(p, product_run);
    cr_assert(!fault, "%s\n%s", fault, product_text(p));
}

static bool has_word(const char *text, const char *word) {
    for (const char *at = strstr(text, word); at; at = strstr(at + 1, word))
        if ((at == text || !isalnum(at[-1])) && !isalnum(at[strlen(word)]))
            return true;
    return false;
}

void assert_refused(mulacc_status status, mulacc_status expected, const char *word) {
    const char *message = mulacc_error_message();
    cr_assert(status == expected, "status %d, not %d, for a bad '%s'; the latest message is \"%s\"",
              status, expected, word, message);
    cr_assert(has_word(message, word), "\"%s\" does not name '%s'", message, word);
}

void product_refused(const product *p, mulacc_status expected, const char *word) {
    mulacc_choice choice;
    assert_refused(product_query(p, &choice), expected, word);
    snapshot before = p->out.data ? snapshot_take(&p->out) : (snapshot){0};
    assert_refused(product_run(p), expected, word);
    cr_assert(!p->out.data || snapshot_holds(&before, NULL), "a refused call wrote to the output");
}

const mulacc_context *context_with(int threads, const char *isa) {
    /* Static, so that they do not count as leaks. */
    static mulacc_context *contexts[256];
    static int used;
    cr_assert(used < COUNT(contexts));
    mulacc_context_options options = MULACC_CONTEXT_OPTIONS_INIT;
    options.threads = threads;
    options.isa = isa;
    assert_ok(mulacc_context_create(&options, &contexts[used]));
    return contexts[used++];
}

mulacc_tensor unmapped(mulacc_type type, shape extent, uintptr_t place) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return mulacc_dense((void *)(place << 61), type, extent.rank, extent.size);
}

mulacc_tensor with_strides(mulacc_tensor t, int64_t stride) {
    for (int axis = 0; axis < t.rank; axis++)
        t.stride[axis] = stride;
    return t;
}
